//! Grants: relay tokens in stock's `hl1.` format, signed by an identity that the relay knows.
//!
//! A token keeps strangers off a relay. It protects no content.

use base64ct::{Base64UrlUnpadded, Encoding};

use crate::identity::verify;
use crate::json::Json;
use crate::{Direction, Verified};

/// The longest token, in bytes.
pub const MAX_TOKEN: usize = 4096;
/// The end of the year 9999, which is how a grant says that it does not lapse.
pub const NEVER: u64 = 253_402_300_799;

const PREFIX: &str = "hl1.";
const MAX_PAYLOAD: usize = MAX_TOKEN / 4 * 3;

/// Which end of a link a token serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Writes requests and reads replies.
    Control,
    /// Reads requests and writes replies.
    Station,
}

impl Role {
    /// The direction that this role writes. It reads the other.
    pub const fn writes(self) -> Direction {
        match self {
            Self::Control => Direction::ToStation,
            Self::Station => Direction::ToControl,
        }
    }
}

/// What a call does to a queue. Acknowledging a lease is reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Poll or acknowledge.
    Read,
    /// Post.
    Write,
}

/// A well-formed token whose signature has not been checked.
pub struct Token<'a> {
    signed: &'a str,
    signature: [u8; 64],
    grant: Grant,
}

/// What a token claims.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The estate, then each station.
    names: Names,
    estate_wide: bool,
    reads: Directions,
    writes: Directions,
    /// The first moment of validity, in Unix seconds.
    pub not_before: u64,
    /// The first moment at which it has lapsed, in Unix seconds.
    pub expires: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Directions {
    to_station: bool,
    to_control: bool,
}

impl<'a> Token<'a> {
    /// `None` if `text` is not in the `hl1.` format.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (signed, signature_text) =
            text.strip_prefix(PREFIX).filter(|_| text.len() <= MAX_TOKEN)?.split_once('.')?;
        let mut signature = [0; 64];
        crate::identity::decode_text(signature_text, &mut signature).ok()?;
        let grant = Grant::parse(Base64UrlUnpadded::decode(signed, &mut [0; MAX_PAYLOAD]).ok()?)?;
        Some(Self { signed, signature, grant })
    }

    /// The claims as anybody could have written them: for choosing a key, or for a diagnosis.
    pub fn unverified(&self) -> &Grant {
        &self.grant
    }

    /// The grant, if `signing_key` signed it. The caller still checks its times.
    pub fn verify(&self, signing_key: &[u8; 32]) -> Option<Verified<Grant>> {
        verify(signing_key, self.signed.as_bytes(), &self.signature).then(|| Verified(self.grant.clone()))
    }
}

impl Grant {
    /// The estate that it names.
    pub fn estate(&self) -> &[u8] {
        self.names.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Whether it covers every station of its estate.
    pub fn is_estate_wide(&self) -> bool {
        self.estate_wide
    }

    /// Its role, if its directions are exactly those of one.
    pub fn role(&self) -> Option<Role> {
        [Role::Control, Role::Station].into_iter().find(|role| {
            self.writes == Directions::only(role.writes()) && self.reads == Directions::only(role.writes().reverse())
        })
    }

    /// Whether it allows `access` to queues of `direction`.
    pub fn allows(&self, access: Access, direction: Direction) -> bool {
        let allowed = if access == Access::Read { self.reads } else { self.writes };
        if direction == Direction::ToStation { allowed.to_station } else { allowed.to_control }
    }

    /// Whether it covers the queues under the path segment `queue`; see [`covers`].
    pub fn covers(&self, queue: &[u8], access: Access, direction: Direction) -> bool {
        let mut stations = self.names.split(|&byte| byte == 0).skip(1).filter(|name| !name.is_empty());
        self.estate_wide || stations.any(|listed| covers(listed, queue, access, direction))
    }

    fn parse(payload: &[u8]) -> Option<Self> {
        let mut grant = Self::default();
        let (mut estate, mut stations, mut not_before, mut expires) = (Names::new(), Names::new(), None, None);
        let mut json = Json::new(payload);
        json.object(|json, key| match key {
            b"e" => {
                estate.clear();
                read_name(json, &mut estate);
            }
            b"s" | b"r" | b"w" if json.peek() == b'n' => json.skip(),
            b"s" => json.array(|json| read_name(json, &mut stations)),
            b"a" => grant.estate_wide = json.is_true(),
            b"r" => grant.reads.read(json),
            b"w" => grant.writes.read(json),
            b"nbf" => not_before = json.number(),
            b"exp" => expires = json.number(),
            _ => json.skip(),
        });
        json.require(!estate.is_empty() && estate.extend_from_slice(&stations).is_ok());
        json.finish().ok()?;
        Some(Self { names: estate, not_before: not_before?, expires: expires?, ..grant })
    }
}

/// Whether a token for the station `listed` reaches the queues under the path segment `queue`.
///
/// Members read replies from queues of their own, `STATION~TAG`. A station writes to all of those,
/// and a member who is listed with a tag reads only that one and posts to the plain name.
pub fn covers(listed: &[u8], queue: &[u8], access: Access, direction: Direction) -> bool {
    let is_tagged = |tagged: &[u8], plain: &[u8]| matches!(tagged.strip_prefix(plain), Some([b'~', ..]));
    listed == queue
        || match (access, direction) {
            (Access::Write, Direction::ToControl) => is_tagged(queue, listed),
            (Access::Write, Direction::ToStation) => is_tagged(listed, queue),
            (Access::Read, _) => false,
        }
}

/// Names end to end, each followed by a zero byte.
type Names = heapless::Vec<u8, MAX_PAYLOAD, u16>;

fn read_name(json: &mut Json<&[u8]>, names: &mut Names) {
    let mut buffer = [0; 255];
    let name = json.string(&mut buffer).unwrap_or_default();
    json.require(
        !name.is_empty() && !name.contains(&0) && names.extend_from_slice(name).is_ok() && names.push(0).is_ok(),
    );
}

impl Directions {
    fn only(direction: Direction) -> Self {
        Self { to_station: direction == Direction::ToStation, to_control: direction == Direction::ToControl }
    }

    fn read(&mut self, json: &mut Json<&[u8]>) {
        json.array(|json| match json.string(&mut [0; 3]).as_deref() {
            Some(b"c2s") => self.to_station = true,
            Some(b"s2c") => self.to_control = true,
            _ => json.require(false),
        });
    }
}

#[cfg(feature = "secrets")]
pub use issue::{Scope, issue};

#[cfg(feature = "secrets")]
mod issue {
    use core::fmt::{self, Write};

    use super::{Base64UrlUnpadded, Encoding, PREFIX, Role};
    use crate::hex::Hex;
    use crate::{Identity, Name};

    /// The queues that a new grant covers.
    #[derive(Clone, Copy, Debug)]
    pub enum Scope<'a> {
        /// Every station of the estate.
        Estate,
        /// One station.
        Station(&'a Name),
        /// One member's replies from one station, by the tag of their link.
        Member(&'a Name, [u8; 8]),
    }

    /// Writes a token to `out`. It is valid from the start of time, so that no clock can be too slow
    /// for it. `serial` tells apart tokens that are otherwise alike, so that one can be revoked alone.
    pub fn issue(
        signer: &Identity,
        estate: &Name,
        role: Role,
        scope: Scope<'_>,
        expires: u64,
        serial: u64,
        out: &mut dyn Write,
    ) -> fmt::Result {
        let mut json = heapless::String::<288>::new();
        write!(json, r#"{{"e":"{estate}","#)?;
        match scope {
            Scope::Estate => write!(json, r#""a":true"#),
            Scope::Station(station) => write!(json, r#""s":["{station}"]"#),
            Scope::Member(station, tag) => write!(json, r#""s":["{station}~{}"]"#, Hex(&tag)),
        }?;
        let (writes, reads) = (role.writes().as_str(), role.writes().reverse().as_str());
        write!(json, r#","r":["{reads}"],"w":["{writes}"],"nbf":0,"exp":{expires},"ep":{serial}}}"#)?;
        let (mut payload, mut signature) = ([0; 384], [0; 86]);
        let payload = Base64UrlUnpadded::encode(json.as_bytes(), &mut payload).map_err(|_| fmt::Error)?;
        let signature =
            Base64UrlUnpadded::encode(&signer.sign(payload.as_bytes()), &mut signature).map_err(|_| fmt::Error)?;
        write!(out, "{PREFIX}{payload}.{signature}")
    }
}
