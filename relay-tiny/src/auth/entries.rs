//! Reads the settings that say who may call. An error names an entry by its place and never quotes it.

use base64ct::{Base64Unpadded, Encoding};
use seal_core::token::Role;
use seal_core::{PublicIdentity, hex};

use super::{Digest, Estate, Keys, StationToken};
use crate::failure::Failure;

/// The lengths at which a field is more likely a damaged identity than a token.
const LIKE_AN_IDENTITY: std::ops::RangeInclusive<usize> = 80..=92;

/// The settings as they were written.
pub struct Entries {
    pub estates: Option<String>,
    pub stations: Option<String>,
    pub lease_key: Option<String>,
    pub revoked: Option<String>,
    pub hosted: bool,
}

enum Field {
    Identity(PublicIdentity),
    Token(Digest),
}

/// What is wrong with an entry, and what to do.
type Fault = (&'static str, &'static str);

impl Entries {
    pub fn keys(&self) -> Result<Keys, Failure> {
        let mut keys = Keys { hosted: self.hosted, ..Keys::default() };
        each_entry("ESTATES", &self.estates, |entry| keys.add_estate(entry))?;
        each_entry("STATIONS", &self.stations, |entry| keys.add_station(entry))?;
        each_entry("REVOKED", &self.revoked, |entry| {
            let fault =
                ("is not a SHA-256 in hex", "list what `printf %s \"$TOKEN\" | sha256sum` prints, less the dash");
            keys.revoked.insert(Digest(hex::parse(entry.chars()).ok_or(fault)?));
            Ok(())
        })?;
        keys.lease_key = self.lease_key.as_deref().map(lease_key).transpose()?;
        match (keys.estates.is_empty(), keys.station_tokens.is_empty()) {
            (true, true) => Err(Failure::misuse(
                "no estate is set",
                "set HELIOGRAPH_RELAY_ESTATES to the line that `heliograph init` printed, or see --help",
            )),
            (false, false) => Err(Failure::misuse(
                "HELIOGRAPH_RELAY_ESTATES and HELIOGRAPH_RELAY_STATIONS are both set",
                "keep one of them",
            )),
            _ => Ok(keys),
        }
    }
}

impl Keys {
    fn add_estate(&mut self, entry: &str) -> Result<(), Fault> {
        const FORM: &str =
            "write ESTATE:CONTROL_PUB, ESTATE:CONTROL_PUB:STATION_PUB or ESTATE:CONTROL_TOKEN:STATION_TOKEN";
        let (name, control, station) = match fields(entry, FORM)?[..] {
            [name, control] => (name, field(control)?, None),
            [name, control, station] => (name, field(control)?, Some(field(station)?)),
            _ => return Err(("has the wrong number of fields", FORM)),
        };
        let same = ("has the same value for control and station", "give each side its own");
        let estate = match (control, station) {
            (Field::Identity(control), None) => Estate::Signed { control, station: None },
            (Field::Identity(control), Some(Field::Identity(station))) if control == station => return Err(same),
            (Field::Identity(control), Some(Field::Identity(station))) => {
                Estate::Signed { control, station: Some(station) }
            }
            (Field::Token(control), Some(Field::Token(station))) if control == station => return Err(same),
            (Field::Token(control), Some(Field::Token(station))) => Estate::Opaque { control, station },
            (Field::Token(_), None) => {
                return Err(("has one field after the name, and it is no public identity", FORM));
            }
            _ => return Err(("mixes a public identity with a token", FORM)),
        };
        self.estates.insert(name.into(), estate);
        Ok(())
    }

    fn add_station(&mut self, entry: &str) -> Result<(), Fault> {
        const FORM: &str = "write ESTATE:STATION:ROLE:TOKEN, where ROLE is control or station";
        let [estate, station, role, token] = fields(entry, FORM)?[..] else {
            return Err(("has the wrong number of fields", FORM));
        };
        let role = match role.to_ascii_lowercase().as_str() {
            "control" => Role::Control,
            "station" => Role::Station,
            _ => return Err(("has an unknown role", FORM)),
        };
        let Field::Token(digest) = field(token)? else {
            return Err(("has a public identity for a token", "put identities in HELIOGRAPH_RELAY_ESTATES"));
        };
        let listed = self.station_tokens.entry(digest).or_insert(StationToken { role, stations: Vec::new() });
        if listed.role != role {
            return Err(("gives a token both roles", "give each side its own"));
        }
        listed.stations.push((estate.into(), station.into()));
        Ok(())
    }
}

fn each_entry(
    name: &str,
    list: &Option<String>,
    mut add: impl FnMut(&str) -> Result<(), Fault>,
) -> Result<(), Failure> {
    let entries = list.iter().flat_map(|list| list.split([',', '\n'])).map(str::trim).filter(|entry| !entry.is_empty());
    entries.zip(1..).try_for_each(|(entry, place)| {
        add(entry)
            .map_err(|(fault, next)| Failure::misuse(format!("entry {place} of HELIOGRAPH_RELAY_{name} {fault}"), next))
    })
}

fn fields<'a>(entry: &'a str, form: &'static str) -> Result<Vec<&'a str>, Fault> {
    let fields: Vec<_> = entry.split(':').map(str::trim).collect();
    if fields.contains(&"") { Err(("has an empty field", form)) } else { Ok(fields) }
}

fn field(text: &str) -> Result<Field, Fault> {
    let token = match (text.strip_prefix("token="), text.parse()) {
        (Some(token), _) => token,
        (None, Ok(identity)) => return Ok(Field::Identity(identity)),
        (None, Err(_)) if LIKE_AN_IDENTITY.contains(&text.len()) => {
            return Err((
                "has a field that looks like a public identity and is not a valid one",
                "copy it again from `heliograph public`; if it is a secret token, write it as token=VALUE",
            ));
        }
        (None, Err(_)) => text,
    };
    if token.is_empty() || !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(("has a token that is empty or not printable ASCII", "make one with `openssl rand -hex 32`"));
    }
    Ok(Field::Token(Digest::of(token)))
}

fn lease_key(text: &str) -> Result<[u8; 32], Failure> {
    let base64 = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
    let key = hex::parse(text.chars()).or_else(|| Base64Unpadded::decode(base64, &mut [0; 32]).ok()?.try_into().ok());
    key.ok_or_else(|| {
        Failure::misuse(
            "HELIOGRAPH_RELAY_LEASE_KEY is not 32 bytes in hex or base64",
            "give the Ed25519 public key; one of 64 bytes is private and does not belong on a relay",
        )
    })
}
