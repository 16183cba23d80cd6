//! One estate's settings, and where its files are.
//!
//! Settings, link state and logs are kept apart: settings are backed up, and link state never is.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use seal_bin::cli::{nearest, parse_size};
use seal_bin::relay::{RelayUrl, check_token};
use seal_bin::settings::Settings;
use seal_bin::{Because, Failure, Result, files, keys};
use seal_core::link::Place;
use seal_core::token::{self, Role, Scope};
use seal_core::{Identity, Name};
use wildmatch::WildMatch;

use crate::http::Http;

const SETTINGS: &str = "estate.env";
const KEY: &str = "control.key";
const DEFAULT_MAX_LOGS: u64 = 16 << 30;

pub struct Estate {
    pub name: Name,
    pub url: RelayUrl,
    pub identity: Identity,
    /// The most that one station's logs may take on disk.
    pub max_logs: u64,
    pub http: Http,
    pub settings_dir: PathBuf,
    pub links_dir: PathBuf,
    pub logs_dir: PathBuf,
    /// For a relay that takes only opaque tokens.
    opaque_token: Option<String>,
}

impl Estate {
    /// Creates an estate, or gives an existing one a new relay or token. Its key is never replaced.
    pub fn init(name: &Name, url: &RelayUrl, token: Option<&str>, imported: Option<&Identity>) -> Result<Arc<Self>> {
        let directory = settings_root()?.join(name.as_str());
        let (path, key) = (directory.join(SETTINGS), directory.join(KEY));
        let mut settings = load_versioned(&path)?;
        settings.set("RELAY_URL", Some(url));
        if let Some(token) = token {
            settings.set("RELAY_TOKEN", Some(check_token(token)?));
        }
        if !key.exists() {
            imported.map_or_else(|| keys::generate(&key).map(drop), |identity| keys::save(identity, &key))?;
        }
        save_versioned(&path, settings)?;
        Self::open(Some(name.as_str()))
    }

    /// The estate called `chosen`, or by `HELIOGRAPH_ESTATE`, or else the only one.
    pub fn open(chosen: Option<&str>) -> Result<Arc<Self>> {
        let from_environment = std::env::var("HELIOGRAPH_ESTATE").ok().filter(|name| !name.is_empty());
        let name = choose(
            &Self::all()?,
            chosen.or(from_environment.as_deref()),
            ("estate", "-e"),
            "heliograph init ESTATE --relay URL",
        )?;
        let settings_dir = settings_root()?.join(name.as_str());
        let path = settings_dir.join(SETTINGS);
        let settings = load_versioned(&path)?;
        let invalid = |key: &str, why: &str| {
            Failure::misuse(format_args!("{key} in {}: {why}", path.display())).next("correct it there")
        };
        let url: RelayUrl =
            settings.get("RELAY_URL").unwrap_or_default().parse().map_err(|why| invalid("RELAY_URL", why))?;
        Ok(Arc::new(Self {
            identity: keys::load_identity(&settings_dir.join(KEY))?,
            max_logs: settings
                .get("MAX_LOGS")
                .map_or(Ok(DEFAULT_MAX_LOGS), parse_size)
                .map_err(|why| invalid("MAX_LOGS", why))?,
            opaque_token: settings.get("RELAY_TOKEN").map(check_token).transpose()?.map(String::from),
            http: Http::new(&url)?,
            links_dir: root("XDG_STATE_HOME", ".local/state")?.join("links").join(name.as_str()),
            logs_dir: root("XDG_DATA_HOME", ".local/share")?.join("logs").join(name.as_str()),
            name,
            url,
            settings_dir,
        }))
    }

    pub fn all() -> Result<Vec<Name>> {
        let root = settings_root()?;
        Ok(names_in(&root, "").into_iter().filter(|name| root.join(name.as_str()).join(SETTINGS).exists()).collect())
    }

    pub fn key_path(&self) -> PathBuf {
        self.settings_dir.join(KEY)
    }

    pub fn stations(&self) -> Vec<Name> {
        names_in(&self.settings_dir.join("stations"), ".env")
    }

    /// The station called `chosen`, or else the only one.
    pub fn station(&self, chosen: Option<&str>) -> Result<Name> {
        match chosen.and_then(|name| name.parse().ok()).filter(|name| self.peer_path(name).exists()) {
            Some(name) => Ok(name),
            None => choose(&self.stations(), chosen, ("station", "-s"), "heliograph plant STATION"),
        }
    }

    /// The stations that match any of `patterns`, each of which must match some.
    pub fn stations_matching<'p>(&self, patterns: impl Iterator<Item = &'p str>) -> Result<Vec<Name>> {
        let (all, mut chosen) = (self.stations(), std::collections::BTreeSet::new());
        for pattern in patterns {
            let glob = WildMatch::new(pattern);
            let matching: Vec<Name> = all.iter().filter(|name| glob.matches(name.as_str())).cloned().collect();
            chosen.extend(if matching.is_empty() { vec![self.station(Some(pattern))?] } else { matching });
        }
        Ok(chosen.into_iter().collect())
    }

    pub fn peer_path(&self, station: &Name) -> PathBuf {
        self.settings_dir.join("stations").join(format!("{station}.env"))
    }

    pub fn place(&self, station: &Name) -> Place {
        Place { estate: self.name.clone(), station: station.clone() }
    }

    pub fn has_opaque_token(&self) -> bool {
        self.opaque_token.is_some()
    }

    /// The token that this control shows the relay. A grant is made afresh, and so is stored nowhere.
    pub fn own_token(&self) -> String {
        self.opaque_token.clone().unwrap_or_else(|| self.grant(Role::Control, Scope::Estate, token::NEVER, 0))
    }

    pub fn grant(&self, role: Role, scope: Scope<'_>, expires: u64, serial: u64) -> String {
        let mut text = String::new();
        token::issue(&self.identity, &self.name, role, scope, expires, serial, &mut text)
            .expect("names are short enough for a token");
        text
    }
}

/// Reads one of control's settings files, unless a newer program wrote it.
pub fn load_versioned(path: &Path) -> Result<Settings> {
    let settings = Settings::load(path)?;
    if settings.get("VERSION").is_some_and(|version| version != "1") { Err(Failure::newer(path)) } else { Ok(settings) }
}

pub fn save_versioned(path: &Path, mut settings: Settings) -> Result<()> {
    settings.set("VERSION", Some(1));
    files::ensure(path, settings.to_text().as_bytes()).cannot("write", path)
}

fn choose(all: &[Name], chosen: Option<&str>, (kind, flag): (&str, &str), how_to_add: &str) -> Result<Name> {
    let listed = || {
        all.iter().take(12).map(Name::as_str).chain((all.len() > 12).then_some("...")).collect::<Vec<_>>().join(", ")
    };
    match (all, chosen) {
        ([], _) => Err(Failure::new(format_args!("there is no {kind} yet")).next(how_to_add)),
        ([only], None) => Ok(only.clone()),
        (_, None) => Err(Failure::misuse(format_args!("there is more than one {kind}"))
            .next(format_args!("choose with {flag}: {}", listed()))),
        (_, Some(chosen)) => all.iter().find(|name| name.as_str() == chosen).cloned().ok_or_else(|| {
            let near = nearest(chosen, all.iter().map(Name::as_str));
            Failure::new(format_args!("there is no {kind} {chosen}"))
                .next(near.map_or_else(|| format!("choose from {}", listed()), |near| format!("did you mean {near}?")))
        }),
    }
}

fn names_in(directory: &Path, suffix: &str) -> Vec<Name> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<Name> =
        entries.filter_map(|entry| entry.file_name().to_str()?.strip_suffix(suffix)?.parse().ok()).collect();
    names.sort();
    names
}

fn settings_root() -> Result<PathBuf> {
    Ok(root("XDG_CONFIG_HOME", ".config")?.join("settings"))
}

fn root(xdg_variable: &str, under_home: &str) -> Result<PathBuf> {
    path_variable("HELIOGRAPH_HOME")
        .or_else(|| xdg_root(xdg_variable, under_home))
        .ok_or_else(|| Failure::misuse("there is no home directory").next("set HELIOGRAPH_HOME"))
}

/// Our directory under one of XDG's, whatever `HELIOGRAPH_HOME` says.
pub fn xdg_root(xdg_variable: &str, under_home: &str) -> Option<PathBuf> {
    let chosen = path_variable(xdg_variable).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("heliograph"))
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
