//! Signed changes to a set, and the checks that stand between one and the set.

use core::fmt;

use base64ct::{Base64UrlUnpadded, Encoding};

use super::{Entry, Event, MAX_MEMBERS, TrustedSet, field, fields};
use crate::codec::{Encode, encode_into};
use crate::hex::{self, Hex};
use crate::identity::{TEXT_LEN, decode_text, verify};
use crate::secret::{Text, document};
use crate::{Identity, Name, PublicIdentity, Utc};

const DOMAIN: &str = "heliograph-trusted-set-change-v1";
/// Room for what is signed when every name is as long as it can be.
const MAX_SIGNED: usize = 704;

/// One addition or revocation. Nothing in it is to be believed until a set has taken it.
/// `Display` gives its `trust-*` lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    estate: Name,
    station: Name,
    serial: u64,
    previous: [u8; 32],
    /// Absent, it means the time at which the change is applied.
    utc: Option<Utc>,
    /// What is done.
    pub operation: Operation,
    /// The name and key that it is done to.
    pub subject: (Name, PublicIdentity),
    /// The name and key of whoever signed.
    pub author: (Name, PublicIdentity),
    signature: [u8; 64],
}

/// What a change does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Operation {
    Add,
    Revoke,
}

/// Why a change was refused. The set is then as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Display` explains each")]
pub enum Refusal {
    Malformed(&'static str),
    OtherStation,
    WrongSerial,
    OtherSet,
    UnknownAuthor,
    RevokedAuthor,
    MisnamedAuthor,
    BadSignature,
    Anchor,
    KeyTaken,
    KeyWasRevoked,
    NameTaken,
    NotAMember,
    Full,
}

impl TrustedSet {
    /// Makes and signs the next change to this set, if the set would take it.
    pub fn propose(
        &self,
        operation: Operation,
        name: Name,
        key: PublicIdentity,
        author: &Identity,
        now: Utc,
    ) -> Result<Change, Refusal> {
        let mut change = Change {
            estate: self.estate.clone(),
            station: self.station.clone(),
            serial: self.serial.saturating_add(1),
            previous: self.digest(),
            utc: Some(now),
            operation,
            subject: (name, key),
            author: (self.author(author.public())?.name.clone(), *author.public()),
            signature: [0; 64],
        };
        change.sign(author);
        self.check(&change).map(|()| change)
    }

    /// Says whether [`apply`](Self::apply) would take `change`.
    pub fn check(&self, change: &Change) -> Result<(), Refusal> {
        let need = |holds: bool, refusal| if holds { Ok(()) } else { Err(refusal) };
        let ((author_name, author_key), (name, key)) = (&change.author, &change.subject);
        need(change.estate == self.estate && change.station == self.station, Refusal::OtherStation)?;
        need(self.serial.checked_add(1) == Some(change.serial), Refusal::WrongSerial)?;
        need(change.previous == self.digest(), Refusal::OtherSet)?;
        need(self.author(author_key)?.name == *author_name, Refusal::MisnamedAuthor)?;
        need(change.is_signed(), Refusal::BadSignature)?;
        need(*name != self.anchor.name && *key != self.anchor.key, Refusal::Anchor)?;
        match change.operation {
            Operation::Add => {
                need(key.signing_key() != self.anchor.key.signing_key(), Refusal::Anchor)?;
                self.check_newcomer(name, key)?;
                need(!self.members.is_full(), Refusal::Full)
            }
            Operation::Revoke => {
                need(self.members.iter().any(|member| member.key == *key && !member.is_revoked()), Refusal::NotAMember)
            }
        }
    }

    /// Checks `change`, then makes it.
    pub fn apply(&mut self, change: &Change, now: Utc) -> Result<(), Refusal> {
        self.check(change)?;
        let (event, (name, key)) = (Event::new(change.utc.unwrap_or(now), change.author.0.as_str()), &change.subject);
        match change.operation {
            Operation::Add => self.members.push(Entry::new(name.clone(), *key, event)).map_err(|_| Refusal::Full)?,
            Operation::Revoke => {
                let found = self.members.iter_mut().find(|member| member.key == *key && !member.is_revoked());
                found.ok_or(Refusal::NotAMember)?.revoked = event;
            }
        }
        (self.serial, self.written) = (change.serial, Some(now));
        Ok(())
    }

    fn author(&self, key: &PublicIdentity) -> Result<&Entry, Refusal> {
        let known = self.entries().any(|entry| entry.key == *key);
        self.active(key).ok_or(if known { Refusal::RevokedAuthor } else { Refusal::UnknownAuthor })
    }
}

impl Change {
    /// Reads the `trust-*` lines of `text`, which may be a whole request. `None` if it has no such line.
    pub fn parse(text: &str) -> Result<Option<Self>, Refusal> {
        fn line<T>(text: &str, key: &'static str, read: impl Fn(&str) -> Option<T>) -> Result<T, Refusal> {
            read(field(text, key).unwrap_or_default()).ok_or(Refusal::Malformed(key))
        }
        fn party(value: &str) -> Option<(Name, PublicIdentity)> {
            let (name, key) = value.split_once(char::is_whitespace)?;
            name.parse().ok().zip(key.trim().parse().ok())
        }
        if !fields(text).any(|(key, _)| key.starts_with("trust-")) {
            return Ok(None);
        }
        line(text, "trust-version", |value| (value == "1").then_some(()))?;
        Ok(Some(Self {
            estate: line(text, "trust-estate", |value| value.parse().ok())?,
            station: line(text, "trust-station", |value| value.parse().ok())?,
            serial: line(text, "trust-serial", |value| value.parse().ok())?,
            previous: line(text, "trust-prev", |value| hex::parse(value.chars()))?,
            utc: line(text, "trust-utc", |value| match value {
                "" => Some(None),
                _ => value.parse().ok().map(Some),
            })?,
            operation: line(text, "trust-op", |value| {
                [Operation::Add, Operation::Revoke].into_iter().find(|operation| operation.as_str() == value)
            })?,
            subject: line(text, "trust-subject", party)?,
            author: line(text, "trust-author", party)?,
            signature: line(text, "trust-sig", |value| {
                let mut signature = [0; 64];
                decode_text(value, &mut signature).ok().map(|()| signature)
            })?,
        }))
    }

    /// The serial of the set once it has taken this change.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub(super) fn sign(&mut self, author: &Identity) {
        self.signature = author.sign(self.signed(&mut [0; MAX_SIGNED]).unwrap_or_default());
    }

    fn is_signed(&self) -> bool {
        let key = self.author.1.signing_key();
        self.signed(&mut [0; MAX_SIGNED]).is_some_and(|signed| verify(key, signed, &self.signature))
    }

    fn signed<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        encode_into(&document(DOMAIN, self.body()), buffer).map(|signed| &*signed)
    }

    pub(super) fn body(&self) -> impl Encode {
        let Self { subject, author, .. } = self;
        (
            (1_u64, Text(&self.estate), Text(&self.station), self.serial),
            (Text(Hex(&self.previous)), Text(self.time()), Text(self.operation.as_str())),
            (Text(&subject.0), Text(&subject.1), Text(&author.0), Text(&author.1)),
        )
    }

    fn time(&self) -> &str {
        self.utc.as_ref().map_or("", Utc::as_str)
    }
}

impl Operation {
    /// `add` or `revoke`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Revoke => "revoke",
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { estate, station, serial, subject, author, .. } = self;
        let mut buffer = [0; TEXT_LEN];
        let signature = Base64UrlUnpadded::encode(&self.signature, &mut buffer).map_err(|_| fmt::Error)?;
        writeln!(f, "trust-version: 1\ntrust-estate: {estate}\ntrust-station: {station}\ntrust-serial: {serial}")?;
        writeln!(f, "trust-prev: {}\ntrust-utc: {}", Hex(&self.previous), self.time())?;
        writeln!(f, "trust-op: {}\ntrust-subject: {} {}", self.operation.as_str(), subject.0, subject.1)?;
        writeln!(f, "trust-author: {} {}\ntrust-sig: {signature}", author.0, author.1)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed(key) => return write!(f, "the change's `{key}:` line is missing or unreadable"),
            Self::OtherStation => "the change is for another estate or station",
            Self::WrongSerial => "the change's serial is not the next one: it is a replay, or the two sets differ",
            Self::OtherSet => "the change was made to a set with another digest",
            Self::UnknownAuthor => "the author's key is not in the set",
            Self::RevokedAuthor => "the author's key is revoked",
            Self::MisnamedAuthor => "the author's key is in the set under another name",
            Self::BadSignature => "the signature is not the author's",
            Self::Anchor => "that name or key is the anchor's, and the anchor changes only on the station's machine",
            Self::KeyTaken => "a member already has that signing key",
            Self::KeyWasRevoked => "that signing key was revoked, and a revoked key never returns",
            Self::NameTaken => "an active member already has that name",
            Self::NotAMember => "no active member has that key",
            Self::Full => return write!(f, "the set already has {MAX_MEMBERS} members, revoked ones included"),
        })
    }
}

impl core::error::Error for Refusal {}
