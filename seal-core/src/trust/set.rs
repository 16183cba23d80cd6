//! The set, its text form and its digest.

use core::fmt;

use super::{Refusal, field, fields};
use crate::codec::{Encode, Sink, digest};
use crate::hex::Hex;
use crate::secret::Text;
use crate::{Name, PublicIdentity, Utc};

/// The most members that a set holds, revoked ones included.
pub const MAX_MEMBERS: usize = 128;

/// The identities that may send requests to one station. `Display` gives its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedSet {
    pub(super) estate: Name,
    pub(super) station: Name,
    pub(super) serial: u64,
    pub(super) written: Option<Utc>,
    pub(super) anchor: Entry,
    pub(super) members: heapless::Vec<Entry, MAX_MEMBERS>,
}

/// The anchor or a member.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Entry {
    pub name: Name,
    pub key: PublicIdentity,
    pub added: Event,
    pub revoked: Event,
}

/// When something was done, and by whom; empty if it was not. Stock hashes both words unchecked,
/// so they are kept as its files have them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    at: Word,
    by: Word,
}

type Word = heapless::String<{ Name::MAX }, u8>;

/// Why some text is not a trusted set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetError {
    /// It is in a version of the format that this code does not know.
    UnknownVersion(u64),
    /// The line with this key is missing or unreadable.
    Line(&'static str),
    /// It has more than [`MAX_MEMBERS`].
    TooManyMembers,
}

impl TrustedSet {
    /// A set with only an anchor. Its digest depends on `now`, so both sides must start from one copy.
    pub fn new(estate: Name, station: Name, name: Name, key: PublicIdentity, now: Utc) -> Self {
        let anchor = Entry::new(name, key, Event::new(now, OPERATOR));
        Self { estate, station, serial: 0, written: Some(now), anchor, members: heapless::Vec::new() }
    }

    /// Reads a set's file. Its `digest` line is only for people.
    pub fn parse(text: &str) -> Result<Self, SetError> {
        fn line<T>(text: &str, key: &'static str, read: impl Fn(&str) -> Option<T>) -> Result<T, SetError> {
            field(text, key).and_then(read).ok_or(SetError::Line(key))
        }
        match line(text, "version", |value| value.parse().ok())? {
            1 => {}
            other => return Err(SetError::UnknownVersion(other)),
        }
        let mut set = Self {
            estate: line(text, "estate", |value| value.parse().ok())?,
            station: line(text, "station", |value| value.parse().ok())?,
            serial: line(text, "serial", |value| value.parse().ok())?,
            written: line(text, "utc", |value| value.parse().ok()).ok(),
            anchor: line(text, "anchor", Entry::parse)?,
            members: heapless::Vec::new(),
        };
        for (_, value) in fields(text).filter(|(key, _)| *key == "member") {
            let member = Entry::parse(value).ok_or(SetError::Line("member"))?;
            set.members.push(member).map_err(|_| SetError::TooManyMembers)?;
        }
        Ok(set)
    }

    /// The estate of the station.
    pub fn estate(&self) -> &Name {
        &self.estate
    }

    /// The station that the set guards.
    pub fn station(&self) -> &Name {
        &self.station
    }

    /// How many times the set has changed.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The entry that no signed change can touch.
    pub fn anchor(&self) -> &Entry {
        &self.anchor
    }

    /// The members in the order added, revoked ones included.
    pub fn members(&self) -> &[Entry] {
        &self.members
    }

    /// The anchor, then the members, revoked ones included.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        core::iter::once(&self.anchor).chain(&self.members)
    }

    /// The entries that may send requests: the anchor, then each member whose signing key is not revoked.
    /// Stock lets a revoked signing key back in beside another encryption key; such an entry is left out.
    pub fn senders(&self) -> impl Iterator<Item = &Entry> {
        let members = self.members.iter().filter(|member| self.revoked(member.key.signing_key()).is_none());
        core::iter::once(&self.anchor).filter(|anchor| !anchor.is_revoked()).chain(members)
    }

    /// The entry under which `key` may send requests, if it may.
    pub fn active(&self, key: &PublicIdentity) -> Option<&Entry> {
        self.senders().find(|entry| entry.key == *key)
    }

    /// The revoked member who had this signing key.
    pub fn revoked(&self, signing_key: &[u8; 32]) -> Option<&Entry> {
        self.members.iter().find(|member| member.is_revoked() && member.key.signing_key() == signing_key)
    }

    /// SHA-256 of everything in the set but the time of its last write.
    pub fn digest(&self) -> [u8; 32] {
        digest(self)
    }

    /// Stock's one-line summary, as in `owner=1d9c-bee3-f830 bob=d096-94e2-2979 REVOKED`.
    pub fn members_line(&self) -> impl fmt::Display {
        MembersLine(self)
    }

    /// Replaces the anchor and keeps the members. Only somebody on the station's machine may ask for this.
    pub fn replace_anchor(&mut self, name: Name, key: PublicIdentity, now: Utc) -> Result<(), Refusal> {
        self.check_newcomer(&name, &key)?;
        self.serial = self.serial.checked_add(1).ok_or(Refusal::WrongSerial)?;
        (self.anchor, self.written) = (Entry::new(name, key, Event::new(now, OPERATOR)), Some(now));
        Ok(())
    }

    pub(super) fn check_newcomer(&self, name: &Name, key: &PublicIdentity) -> Result<(), Refusal> {
        if self.revoked(key.signing_key()).is_some() {
            Err(Refusal::KeyWasRevoked)
        } else if self.members.iter().any(|member| member.key.signing_key() == key.signing_key()) {
            Err(Refusal::KeyTaken)
        } else if self.members.iter().any(|member| member.name == *name && !member.is_revoked()) {
            Err(Refusal::NameTaken)
        } else {
            Ok(())
        }
    }
}

const OPERATOR: &str = "operator";

impl Entry {
    /// Whether a change has revoked it.
    pub fn is_revoked(&self) -> bool {
        !self.revoked.at.is_empty()
    }

    pub(super) fn new(name: Name, key: PublicIdentity, added: Event) -> Self {
        Self { name, key, added, revoked: Event::default() }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let (name, key) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let mut word = || match words.next()? {
            "-" => Some(Word::new()),
            word => word.try_into().ok().filter(|_| word.bytes().all(|byte| byte.is_ascii_graphic())),
        };
        let (added, revoked) = (Event { at: word()?, by: word()? }, Event { at: word()?, by: word()? });
        words.next().is_none().then_some(Self { name, key, added, revoked })
    }
}

impl Event {
    /// The time, or `-`.
    pub fn at(&self) -> &str {
        if self.at.is_empty() { "-" } else { &self.at }
    }

    /// The name of whoever did it, or `-`.
    pub fn by(&self) -> &str {
        if self.by.is_empty() { "-" } else { &self.by }
    }

    pub(super) fn new(at: Utc, by: &str) -> Self {
        Self { at: at.as_str().try_into().unwrap_or_default(), by: by.try_into().unwrap_or_default() }
    }
}

impl Encode for TrustedSet {
    fn encode(&self, out: &mut dyn Sink) {
        (Text("heliograph-trusted-set-v1"), 1_u64, Text(&self.estate), Text(&self.station), self.serial).encode(out);
        (&self.anchor, self.members.len() as u64).encode(out);
        self.members.iter().for_each(|member| member.encode(out));
    }
}

impl Encode for Entry {
    fn encode(&self, out: &mut dyn Sink) {
        let Self { name, key, added, revoked } = self;
        (Text(name), Text(key), (Text(&added.at), Text(&added.by)), (Text(&revoked.at), Text(&revoked.by))).encode(out);
    }
}

impl fmt::Display for TrustedSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version: 1\nestate: {}\nstation: {}\nserial: {}", self.estate, self.station, self.serial)?;
        self.written.iter().try_for_each(|utc| writeln!(f, "utc: {utc}"))?;
        writeln!(f, "digest: {}\nanchor: {}", Hex(&self.digest()), self.anchor)?;
        self.members.iter().try_for_each(|member| writeln!(f, "member: {member}"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, key, added, revoked } = self;
        write!(f, "{name} {key} {} {} {} {}", added.at(), added.by(), revoked.at(), revoked.by())
    }
}

struct MembersLine<'a>(&'a TrustedSet);

impl fmt::Display for MembersLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.entries().enumerate().try_for_each(|(index, entry)| {
            let (gap, mark) = (if index == 0 { "" } else { " " }, if entry.is_revoked() { " REVOKED" } else { "" });
            write!(f, "{gap}{}={}{mark}", entry.name, entry.key.fingerprint().short())
        })
    }
}

impl fmt::Display for SetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownVersion(version) => write!(f, "it is in format version {version}, and this program reads 1"),
            Self::Line(key) => write!(f, "its `{key}:` line is missing or unreadable"),
            Self::TooManyMembers => write!(f, "it has more than {MAX_MEMBERS} members"),
        }
    }
}

impl core::error::Error for SetError {}
