//! The relay's settings. They are read whole, at start-up and on SIGHUP, and take effect only if all are good.

mod limits;
mod source;

use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

use crate::auth::{Entries, Keys};
use crate::failure::Failure;
use crate::log;
pub use limits::Limits;
use source::{PREFIX, Source};

pub struct Settings {
    pub places: Places,
    pub keys: Keys,
    pub limits: Limits,
}

/// What only a restart can change.
#[derive(Clone, PartialEq, Eq)]
pub struct Places {
    pub address: String,
    pub metrics: Metrics,
    pub spool: PathBuf,
}

/// Where `/metrics` is served.
#[derive(Clone, PartialEq, Eq)]
pub enum Metrics {
    Nowhere,
    Public,
    At(String),
}

impl Settings {
    pub fn read(file: Option<&Path>) -> Result<Self, Failure> {
        let mut source = Source::read(file)?;
        if source.take("AUTHORISER").is_some() {
            return Err(Failure::misuse(
                format!("{PREFIX}AUTHORISER is set, and this relay calls no remote authoriser"),
                format!("unset it, and use {PREFIX}ESTATES, or {PREFIX}LEASE_KEY for grants that a service signs"),
            ));
        }
        let entries = Entries {
            estates: source.take("ESTATES"),
            stations: source.take("STATIONS"),
            lease_key: source.take("LEASE_KEY"),
            revoked: source.take("REVOKED"),
            hosted: hosted(source.take("HOSTED"))?,
        };
        let places = Places {
            address: address(&mut source),
            metrics: match source.take("METRICS_ADDR") {
                None => Metrics::Nowhere,
                Some(word) if word.eq_ignore_ascii_case("public") => Metrics::Public,
                Some(address) => Metrics::At(address),
            },
            spool: spool(source.take("SPOOL"))?,
        };
        let limits = Limits::read(&mut source, getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX))?;
        for name in source.finish()?.into_iter().filter(|name| name != "CONFIG") {
            log::event("unknown-setting").with("name", format!("{PREFIX}{name}")).emit();
        }
        Ok(Self { places, keys: entries.keys()?, limits })
    }

    /// The address alone, for a health check that may not have the other settings.
    pub fn read_address(file: Option<&Path>) -> Result<String, Failure> {
        Source::read(file).map(|mut source| address(&mut source))
    }
}

fn address(source: &mut Source) -> String {
    source.take("ADDR").unwrap_or_else(|| ":8080".into())
}

/// A misspelt yes must not leave estate-wide tokens working.
fn hosted(value: Option<String>) -> Result<bool, Failure> {
    match value.map(|value| value.to_ascii_lowercase()).as_deref() {
        Some("1" | "true" | "yes" | "on") => Ok(true),
        Some("0" | "false" | "no" | "off") | None => Ok(false),
        Some(_) => Err(Failure::misuse(format!("{PREFIX}HOSTED is neither on nor off"), "set it to on or off")),
    }
}

/// With no setting: the directory that systemd gave the service, or else the user's own for state.
fn spool(setting: Option<String>) -> Result<PathBuf, Failure> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let usual = || variable("STATE_DIRECTORY").or_else(|| Some(state()?.join("heliograph-relay")));
    let chosen = setting.map(PathBuf::from).or_else(usual).unwrap_or_else(|| "/var/lib/heliograph-relay".into());
    std::path::absolute(&chosen).map_err(|error| {
        Failure::misuse(format!("cannot find the spool: {error}"), format!("make {PREFIX}SPOOL absolute"))
    })
}
