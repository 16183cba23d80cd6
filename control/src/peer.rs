//! What control has settled about one station. Change it only under that station's [`Link`](crate::link::Link).

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use seal_bin::settings::Settings;
use seal_bin::{Failure, Result};
use seal_core::hex::{self, Hex};
use seal_core::token::{self, Role, Scope};
use seal_core::{Name, PublicIdentity};

use crate::estate::{Estate, load_versioned, save_versioned};

#[derive(Clone, Default)]
pub struct Peer {
    /// The pinned identity; `None` until it enrols.
    pub key: Option<PublicIdentity>,
    /// The secret of its enrolment code, and when that lapses in Unix seconds.
    pub code: Option<([u8; 16], u64)>,
    /// Why an enrolment with that code was refused.
    pub refused: Option<String>,
    /// Whether somebody has read its fingerprint back.
    pub read_back: bool,
    pub revoked: bool,
    /// Whether we are a member of its trusted set, and not its anchor.
    pub member: bool,
    /// The station's opaque token; for a member, the token that the anchor gave us.
    pub token: Option<String>,
    /// Counts its grants, so that each can be revoked alone.
    pub serial: u64,
    /// Whether it is one of stock heliograph's, and so is spoken to in v1.
    pub is_stock: bool,
    /// Our own token for it, if an import brought one that is not the estate's.
    pub control_token: Option<String>,
    /// Settings that other code owns, kept as they are.
    pub other: Settings,
}

impl Peer {
    pub fn load(estate: &Estate, station: &Name) -> Result<Self> {
        let path = estate.peer_path(station);
        let other = load_versioned(&path)?;
        let secret = other.get("CODE_SECRET").and_then(|secret| hex::parse(secret.chars()));
        Ok(Self {
            key: parsed(&other, "KEY", &path)?,
            code: secret.zip(parsed(&other, "CODE_EXPIRES", &path)?),
            refused: parsed(&other, "REFUSED", &path)?,
            read_back: parsed(&other, "READ_BACK", &path)?.unwrap_or(false),
            revoked: parsed(&other, "REVOKED", &path)?.unwrap_or(false),
            member: parsed(&other, "MEMBER", &path)?.unwrap_or(false),
            token: parsed(&other, "TOKEN", &path)?,
            serial: parsed(&other, "SERIAL", &path)?.unwrap_or(0),
            is_stock: parsed(&other, "V1", &path)?.unwrap_or(false),
            control_token: parsed(&other, "CONTROL_TOKEN", &path)?,
            other,
        })
    }

    pub fn save(&self, estate: &Estate, station: &Name) -> Result<()> {
        let mut settings = self.other.clone();
        settings.set("KEY", self.key);
        settings.set("CODE_SECRET", self.code.as_ref().map(|(secret, _)| Hex(secret)));
        settings.set("CODE_EXPIRES", self.code.map(|(_, expires)| expires));
        settings.set("REFUSED", self.refused.as_ref());
        settings.set("READ_BACK", self.read_back.then_some(true));
        settings.set("REVOKED", self.revoked.then_some(true));
        settings.set("MEMBER", self.member.then_some(true));
        settings.set("TOKEN", self.token.as_ref());
        settings.set("SERIAL", Some(self.serial));
        settings.set("V1", self.is_stock.then_some(true));
        settings.set("CONTROL_TOKEN", self.control_token.as_ref());
        save_versioned(&estate.peer_path(station), settings)
    }

    /// The station's lasting token.
    pub fn station_token(&self, estate: &Estate, station: &Name) -> Result<String> {
        self.token_until(estate, station, token::NEVER)
    }

    /// The token in its enrolment code, which lasts seven days.
    pub fn code_token(&self, estate: &Estate, station: &Name) -> Result<Option<String>> {
        let issued = self.other.get("CODE_ISSUED").and_then(|time| time.parse::<u64>().ok());
        issued.map(|issued| self.token_until(estate, station, issued + 7 * 86_400)).transpose()
    }

    fn token_until(&self, estate: &Estate, station: &Name, expires: u64) -> Result<String> {
        match &self.token {
            _ if self.member => Err(Failure::new(format_args!("only the anchor of {station} can do that"))
                .next("ask the engineer who planted it")),
            Some(opaque) => Ok(opaque.clone()),
            None if estate.has_opaque_token() => Err(Failure::misuse("this estate's relay takes only opaque tokens")
                .next("give the station's token with --token to `plant` or `station add`")),
            None => Ok(estate.grant(Role::Station, Scope::Station(station), expires, self.serial)),
        }
    }
}

fn parsed<T: FromStr<Err: Display>>(settings: &Settings, key: &str, path: &Path) -> Result<Option<T>> {
    let invalid = |why| {
        Failure::new(format_args!("{key} in {}: {why}", path.display()))
            .next("correct it, or restore the file from a backup")
    };
    settings.get(key).map(str::parse).transpose().map_err(invalid)
}
