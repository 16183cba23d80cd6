//! Registering a stock station: from a stock control's files, which are only read, or by hand.

use std::fs;
use std::path::{Path, PathBuf};

use seal_bin::cli::{Args, Flag, Verb};
use seal_bin::relay::RelayUrl;
use seal_bin::{Because, Failure, Result, files, keys, trust_file};
use seal_core::Name;
use seal_core::trust::TrustedSet;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ledger::{self, Ledger};
use super::{beside_settings, identity, trusted_set};
use crate::estate::{Estate, xdg_root};
use crate::link::Link;
use crate::peer::Peer;
use crate::screen::say;

pub const V1: Flag = Flag::switch("v1", "it is one of stock heliograph's stations");
pub const SET: Flag = Flag::with("set", "FILE", "with --v1, a copy of its trusted set");
pub const LAST_SEQ: Flag = Flag::with("last-seq", "N", "with --v1, the highest request number that it has seen");

pub const IMPORT: Verb = Verb {
    name: "import",
    synopsis: "NAME [--from DIR] [--token TOKEN]",
    about: "Take over a station from stock heliograph's control, with its keys and counters.\n\n\
        NAME is what stock's `estates` lists. Stock's files are only read.",
    flags: &[
        Flag::with("from", "DIR", "stock's directory (default ~/.config/heliograph)"),
        Flag::with("token", "TOKEN", "control's relay token (default $HELIOGRAPH_RELAY_TOKEN); - reads it from stdin"),
    ],
    example: "heliograph import payments",
    run: import,
};

/// Stock's `estates/NAME.json`, which describes one station.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StockEstate {
    transport: String,
    dir: String,
    scope: String,
    relay_estate: String,
    identity: PathBuf,
    peer: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counters {
    out_seq: u64,
    seen_seq: u64,
}

/// What `station add` does beyond pinning the key. Returns whether the station is a stock one.
pub fn add(estate: &Estate, station: &Name, old: &Peer, is_same_key: bool, args: &Args) -> Result<bool> {
    let is_stock = args.has("v1");
    if let Some(flag) = [SET.long, LAST_SEQ.long].into_iter().find(|flag| args.has(flag) && !is_stock) {
        return Err(Failure::misuse(format_args!("--{flag} needs --v1")));
    } else if is_stock && args.has("member") {
        return Err(Failure::misuse("a stock station replies only to its anchor, so --member cannot go with --v1"));
    } else if is_same_key && old.is_stock != is_stock && !args.has("replace") {
        return Err(Failure::new(format_args!("{station} is registered as {}", if is_stock { "v2" } else { "v1" }))
            .next("add --replace if it now speaks the other"));
    }
    if is_stock {
        let counters = Counters { out_seq: args.parsed("last-seq", str::parse)?.unwrap_or(0), seen_seq: 0 };
        let set = args.path("set").map(|path| load_set(path, &estate.name, station)).transpose()?;
        settle(estate, station, is_same_key && old.is_stock, &counters, set.as_deref())?;
    }
    Ok(is_stock)
}

fn import(args: &mut Args) -> Result<u8> {
    let name: Name = args.operand("the name of stock's estate")?;
    args.finish()?;
    let root = args.path("from").map(PathBuf::from).or_else(|| xdg_root("XDG_CONFIG_HOME", ".config"));
    let root = root.ok_or_else(|| Failure::misuse("there is no home directory").next("give --from DIR"))?;
    let path = root.join(format!("estates/{name}.json"));
    let stock: StockEstate = read_json(&path)?;
    let invalid = |key: &str, why: &dyn std::fmt::Display| {
        Failure::new(format_args!("`{key}` in {}: {why}", path.display())).next("see stock's `heliograph estates`")
    };
    if stock.transport != "relay" {
        return Err(invalid("transport", &"only an estate on a relay can be imported"));
    }
    let url: RelayUrl = stock.dir.parse().map_err(|why| invalid("dir", &why))?;
    let estate_name: Name = stock.relay_estate.parse().map_err(|why| invalid("relay_estate", &why))?;
    let station: Name = stock.scope.parse().map_err(|why| invalid("scope", &why))?;
    // The directory may have been copied from another machine, where its paths meant something.
    let find = |stated: &Path, usual: &str| {
        Some(root.join(stated)).filter(|path| path.is_file()).unwrap_or(root.join(format!("keys/{name}.{usual}")))
    };
    let me = keys::load_identity(&find(&stock.identity, "identity.json"))?;
    let key = keys::load_peer(find(&stock.peer, "peer").as_os_str())?;
    let (counters, set) = (root.join(format!("state/{name}.relay-state.json")), find("".as_ref(), "trusted-set"));
    let counters = if counters.exists() { read_json(&counters)? } else { Counters::default() };
    let set = set.exists().then(|| load_set(&set, &estate_name, &station)).transpose()?;
    let from_environment = std::env::var("HELIOGRAPH_RELAY_TOKEN").ok().filter(|token| !token.trim().is_empty());
    let token = crate::verbs::token(args)?.or(from_environment).ok_or_else(|| {
        Failure::misuse("control's relay token is missing").next("set HELIOGRAPH_RELAY_TOKEN, or give --token -")
    })?;
    let token = seal_bin::relay::check_token(&token)?;

    let estate = if Estate::all()?.contains(&estate_name) {
        Estate::open(Some(estate_name.as_str()))?
    } else {
        Estate::init(&estate_name, &url, Some(token), Some(&me))?
    };
    if estate.url != url {
        return Err(Failure::new(format_args!("{estate_name} uses {} here, and {url} in stock's files", estate.url))
            .next("import it under another HELIOGRAPH_HOME"));
    }
    let link = Link::lock(&estate, &station)?;
    let is_known = estate.peer_path(&station).exists();
    let is_same =
        link.peer.is_stock && link.peer.key == Some(key) && identity(&estate, &station)?.public() == me.public();
    if is_known && !is_same {
        return Err(Failure::new(format_args!("{estate_name} already has another station called {station}"))
            .next("import it under another HELIOGRAPH_HOME"));
    }
    // Stock's copy may be older than ours by now.
    let ours = trusted_set(&estate, &station)?.filter(|_| is_known).map(|set| set.serial());
    settle(&estate, &station, is_known, &counters, set.as_deref().filter(|set| Some(set.serial()) > ours))?;
    if identity(&estate, &station)?.public() != me.public() {
        keys::save(&me, &beside_settings(&estate, &station, "key"))?;
    }
    let control_token = Some(token.into()).filter(|token| *token != estate.own_token());
    Peer { key: Some(key), is_stock: true, control_token, ..link.peer.clone() }.save(&estate, &station)?;
    say(Failure::new(format_args!(
        "{station} of {estate_name} is pinned as v1, with the fingerprint {}",
        key.fingerprint()
    ))
    .next("use only this control with it from now on: two would take each other's replies and numbers"));
    Ok(0)
}

/// Counters only ever rise. For a station that is new, whatever its name's last holder left is cleared first.
fn settle(
    estate: &Estate,
    station: &Name,
    is_known: bool,
    counters: &Counters,
    set: Option<&TrustedSet>,
) -> Result<()> {
    let (directory, copy) = (ledger::directory(estate, station), beside_settings(estate, station, "trusted-set"));
    if !is_known {
        let _ = (fs::remove_dir_all(directory), fs::remove_file(&copy));
    }
    let mut ledger = Ledger::load(estate, station)?;
    if !is_known || ledger.sent.is_some() {
        ledger.sent = ledger.sent.max(Some(counters.out_seq));
    }
    ledger.seen = ledger.seen.max(counters.seen_seq);
    ledger.save(estate, station)?;
    set.map_or(Ok(()), |set| files::replace(&copy, set.to_string().as_bytes()).cannot("write", &copy))
}

fn load_set(path: &Path, estate: &Name, station: &Name) -> Result<Box<TrustedSet>> {
    let set = Box::new(trust_file::load(path)?);
    if (set.estate(), set.station()) == (estate, station) {
        return Ok(set);
    }
    Err(Failure::new(format_args!("{} is the set of {} in {}", path.display(), set.station(), set.estate()))
        .next(format_args!("give the set of {station} in {estate}")))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&files::read_text(path)?).map_err(|why| {
        Failure::new(format_args!("cannot use {}: {why}", path.display())).next("mend it, or restore it from a backup")
    })
}
