//! What a token may do. Only hashes of tokens are kept, and only hashes are compared.

mod entries;

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Mutex;

use seal_core::token::{self, Access, Grant, Role, Token};
use seal_core::{Direction, PublicIdentity};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use crate::refusal::Refusal;
use crate::store::QueueName;
use crate::{lock, log};
pub use entries::Entries;

/// Where a stock station tries its token as it starts.
const PREFLIGHT: &str = "~heliograph-preflight";
/// The longest life of a grant that the lease key signed, in seconds.
const MAX_LEASE_SPAN: u64 = 15 * 60;
/// Signatures remembered, which is a little over 1 MiB.
const MAX_VERIFIED: usize = 28_000;

#[derive(Default)]
pub struct Keys {
    estates: HashMap<Box<str>, Estate>,
    station_tokens: HashMap<Digest, StationToken>,
    lease_key: Option<[u8; 32]>,
    revoked: HashSet<Digest>,
    hosted: bool,
    /// A signature takes longer to check than all the rest of a request.
    verified: Mutex<HashMap<Digest, Signer>>,
}

enum Estate {
    Opaque { control: Digest, station: Digest },
    Signed { control: PublicIdentity, station: Option<PublicIdentity> },
}

struct StationToken {
    role: Role,
    /// Estate and station.
    stations: Vec<(Box<str>, Box<str>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signer {
    Estate,
    LeaseKey,
}

/// The SHA-256 of a token.
#[derive(Clone, Copy, Eq)]
struct Digest([u8; 32]);

/// Leave to make one call.
pub struct Permit {
    /// Tells one token from another.
    pub holder: u64,
    /// When the token lapses, in Unix seconds.
    pub expires: Option<u64>,
    /// The call is the stock preflight, by a token that does not cover that name: it may see nothing.
    pub preflight_only: bool,
}

impl Keys {
    /// Judges the `Authorization` header of a call.
    pub fn authorise(&self, header: Option<&str>, queue: &QueueName, access: Access) -> Result<Permit, Refusal> {
        let text = header.and_then(|header| header.strip_prefix("Bearer ")).map(str::trim);
        let text = text.filter(|text| !text.is_empty()).ok_or(Refusal::NoCredential)?;
        let digest = Digest::of(text);
        if self.revoked.contains(&digest) {
            return Err(Refusal::Revoked);
        }
        let holder = u64::from_le_bytes(digest.0.as_chunks().0[0]);
        let permit = Permit { holder, expires: None, preflight_only: false };
        if let Some(role) = self.estates.get(&queue.estate).and_then(|estate| estate.opaque_role(digest)) {
            require(!self.hosted, Refusal::EstateWide)?;
            return require(allows(role, access, queue.direction), Refusal::WrongDirection).map(|()| permit);
        }
        if let Some(StationToken { role, stations }) = self.station_tokens.get(&digest) {
            let in_estate = || stations.iter().filter(|(estate, _)| *estate == queue.estate);
            require(in_estate().next().is_some() && allows(*role, access, queue.direction), Refusal::OutOfScope)?;
            let covered = in_estate()
                .any(|(_, listed)| token::covers(listed.as_bytes(), queue.station.as_bytes(), access, queue.direction));
            return permit.within(covered, queue, access).ok_or(Refusal::OutOfScope);
        }
        let token = Token::parse(text).ok_or(Refusal::BadCredential)?;
        require(!(self.hosted && token.unverified().is_estate_wide()), Refusal::EstateWide)?;
        let signer = self.signer(&token, digest).ok_or(Refusal::Unverifiable)?;
        judge_grant(token.unverified(), signer, permit, queue, access)
    }

    /// Logs how each estate is authenticated.
    pub fn describe(&self) {
        let line = |estate: &str, how: &str| log::event("estate").with("estate", estate).with("authenticated_by", how);
        for (name, estate) in &self.estates {
            match estate {
                Estate::Opaque { .. } => line(name, "opaque tokens"),
                Estate::Signed { control, station } => line(name, "signed grants")
                    .with("control", control.fingerprint().to_string())
                    .with("station", station.map(|station| station.fingerprint().to_string())),
            }
            .emit();
        }
        let listed = self.station_tokens.values().flat_map(|token| &token.stations).map(|(estate, _)| estate);
        listed.collect::<HashSet<_>>().into_iter().for_each(|estate| line(estate, "per-station tokens").emit());
        let line = log::event("tokens").with("revoked", self.revoked.len()).with("hosted", self.hosted);
        line.with("lease_key", self.lease_key.is_some()).emit();
    }

    /// Who signed a token, among those who may grant what it claims.
    fn signer(&self, token: &Token<'_>, digest: Digest) -> Option<Signer> {
        if let Some(&signer) = lock(&self.verified).get(&digest) {
            return Some(signer);
        }
        let claims = token.unverified();
        let estate = str::from_utf8(claims.estate()).ok().and_then(|name| self.estates.get(name));
        let estate_keys = match (estate, claims.role()) {
            (Some(Estate::Signed { control, .. }), Some(Role::Control)) => [Some(control), None],
            (Some(Estate::Signed { control, station }), Some(Role::Station)) => [Some(control), station.as_ref()],
            _ => [None, None],
        };
        let estate_keys = estate_keys.into_iter().flatten().map(|identity| (identity.signing_key(), Signer::Estate));
        let mut keys = estate_keys.chain(self.lease_key.iter().map(|key| (key, Signer::LeaseKey)));
        let (_, signer) = keys.find(|(key, _)| token.verify(key).is_some())?;
        let mut verified = lock(&self.verified);
        if verified.len() >= MAX_VERIFIED {
            verified.clear();
        }
        verified.insert(digest, signer);
        Some(signer)
    }
}

/// Judges a grant that `signer` is known to have signed.
fn judge_grant(
    grant: &Grant,
    signer: Signer,
    permit: Permit,
    queue: &QueueName,
    access: Access,
) -> Result<Permit, Refusal> {
    let current = (grant.not_before..grant.expires).contains(&crate::unix_time().as_secs());
    require(
        current && (signer == Signer::Estate || grant.expires - grant.not_before <= MAX_LEASE_SPAN),
        Refusal::Expired,
    )?;
    let outside = if signer == Signer::Estate { Refusal::OutOfScope } else { Refusal::BadCredential };
    require(grant.estate() == queue.estate.as_bytes(), outside)?;
    let wrong_way = if signer == Signer::Estate && grant.is_estate_wide() { Refusal::WrongDirection } else { outside };
    require(grant.allows(access, queue.direction), wrong_way)?;
    let covered = grant.covers(queue.station.as_bytes(), access, queue.direction);
    Permit { expires: Some(grant.expires), ..permit }.within(covered, queue, access).ok_or(outside)
}

impl Permit {
    fn within(self, covered: bool, queue: &QueueName, access: Access) -> Option<Self> {
        let preflight = &*queue.station == PREFLIGHT && access == Access::Read;
        (covered || preflight).then_some(Self { preflight_only: !covered, ..self })
    }
}

impl Estate {
    fn opaque_role(&self, token: Digest) -> Option<Role> {
        let Self::Opaque { control, station } = *self else { return None };
        (token == control).then_some(Role::Control).or((token == station).then_some(Role::Station))
    }
}

impl Digest {
    fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

fn allows(role: Role, access: Access, direction: Direction) -> bool {
    (direction == role.writes()) == (access == Access::Write)
}

fn require(holds: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise) }
}
