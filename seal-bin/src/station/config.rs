//! What the owner has decided: the command line, the environment and the files of the station's
//! directory, which is the current one.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use seal_core::codec::{Raw, digest};
use seal_core::hex::Hex;
use seal_core::link::Place;
use seal_core::trust::TrustedSet;
use seal_core::{Identity, PublicIdentity, Utc};

use crate::relay::{RelayUrl, check_token};
use crate::settings::Settings;
use crate::{Because, Failure, Result, files, keys, trust_file};

pub const SETTINGS: &str = "station.env";
/// Holds the one-time secret until control confirms the enrolment.
pub const PENDING: &str = "station.pending";
/// A token that control sent, and the hash of the configured one that it replaces.
pub const NEW_TOKEN: &str = "station.token";
pub const STATE: &str = "state";

/// The command line.
#[derive(Clone, Default)]
pub struct Options {
    /// The `heliograph-station` script.
    pub carrier: PathBuf,
    pub allow_actions: bool,
    pub allow_scripts: bool,
    pub allow_root: bool,
    pub run_as: Option<String>,
    pub spool: Option<u64>,
    pub once: bool,
}

/// The settings. Each is read on its own, so that `check` can report them all.
pub struct Config(Settings);

impl Config {
    pub fn load() -> Result<Self> {
        let config = Self(Settings::load(SETTINGS.as_ref())?);
        match config.get("TRANSPORT") {
            Some(other) if !other.eq_ignore_ascii_case("relay") => {
                Err(Failure::misuse(format_args!("TRANSPORT is {other}, and this station has only the relay"))
                    .next("set TRANSPORT=relay"))
            }
            _ => Ok(config),
        }
    }

    /// The environment comes before the file.
    pub fn get(&self, name: &str) -> Option<String> {
        let set = std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        set.or_else(|| self.0.get(name).map(String::from))
    }

    pub fn url(&self) -> Result<RelayUrl> {
        self.parsed("RELAY_URL")
    }

    pub fn place(&self) -> Result<Place> {
        Ok(Place { estate: self.parsed("RELAY_ESTATE")?, station: self.parsed("RELAY_STATION")? })
    }

    pub fn key_path(&self) -> Result<PathBuf> {
        self.required("RELAY_IDENTITY").map(PathBuf::from)
    }

    pub fn identity(&self) -> Result<Identity> {
        keys::load_identity(&self.key_path()?)
    }

    /// Where the next key waits while it is being rotated in.
    pub fn next_key_path(&self) -> Result<PathBuf> {
        let mut path = self.key_path()?.into_os_string();
        path.push(".next");
        Ok(path.into())
    }

    pub fn peer(&self) -> Result<PublicIdentity> {
        keys::load_peer(self.required("RELAY_PEER")?.as_ref())
    }

    /// The token that control last sent, unless the owner has configured another since.
    pub fn token(&self) -> Result<String> {
        let (configured, sent) = (self.required("RELAY_TOKEN")?, Settings::load(NEW_TOKEN.as_ref())?);
        let sent = sent.get("RELAY_TOKEN").filter(|_| sent.get("REPLACES") == Some(&hash(&configured)));
        check_token(sent.unwrap_or(&configured)).map(String::from)
    }

    pub fn replace_token(&self, token: &str) -> Result<()> {
        let mut sent = Settings::default();
        sent.set("RELAY_TOKEN", Some(check_token(token)?));
        sent.set("REPLACES", Some(hash(&self.required("RELAY_TOKEN")?)));
        files::replace(NEW_TOKEN.as_ref(), sent.to_text().as_bytes()).cannot("write", NEW_TOKEN.as_ref())
    }

    pub fn trust_path(&self) -> PathBuf {
        self.get("TRUST_SET").unwrap_or_else(|| "trusted-set".into()).into()
    }

    /// Who may give orders. Until there is a file, that is `RELAY_PEER` alone.
    pub fn trusted(&self) -> Result<Box<TrustedSet>> {
        let (path, Place { estate, station }, peer) = (self.trust_path(), self.place()?, self.peer()?);
        if self.get("TRUST_SET").is_none() && matches!(path.try_exists(), Ok(false)) {
            let anchor = "anchor".parse().map_err(Failure::new)?;
            return Ok(Box::new(TrustedSet::new(estate, station, anchor, peer, Utc::from_unix(0))));
        }
        let set = trust_file::load(&path)?;
        if (set.estate(), set.station()) != (&estate, &station) {
            let cause = format!("{} is the trusted set of {}/{}", path.display(), set.estate(), set.station());
            return Err(Failure::misuse(cause).next("correct TRUST_SET, or remove that file"));
        }
        if set.anchor().key != peer {
            let next = format!(
                "if RELAY_PEER is right, run: heliograph-seal trust anchor --set {} --anchor {peer}",
                path.display()
            );
            return Err(Failure::misuse(format_args!("RELAY_PEER is not the anchor of {}", path.display())).next(next));
        }
        Ok(set.into())
    }

    /// The one-time secret, while the enrolment is unconfirmed.
    pub fn pending(&self) -> Result<Option<[u8; 16]>> {
        Ok(Settings::load(Path::new(PENDING))?.get("SECRET").and_then(|secret| seal_core::hex::parse(secret.chars())))
    }

    fn required(&self, name: &str) -> Result<String> {
        self.get(name).ok_or_else(|| {
            Failure::misuse(format_args!("{name} is not set")).next(format_args!(
                "run `heliograph-station enrol CODE` in this directory, or set it in the environment or in {SETTINGS}"
            ))
        })
    }

    fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.required(name)?.parse().map_err(|why| {
            Failure::misuse(format_args!("cannot use {name}: {why}")).next(format_args!("correct {name}"))
        })
    }
}

fn hash(token: &str) -> String {
    Hex(&digest(&Raw(token.as_bytes()))).to_string()
}
