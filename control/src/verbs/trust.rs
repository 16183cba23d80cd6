//! `trust show`, `trust add` and `trust revoke`. The station holds the set, and only its answer counts.

use std::path::PathBuf;

use seal_bin::cli::{Args, Verb, print};
use seal_bin::{Failure, Result, keys, trust_file};
use seal_core::link::Order;
use seal_core::trust::{Entry, Operation, TrustedSet};
use seal_core::{Name, PublicIdentity};
use serde_json::json;

use super::{ESTATE, JSON, STATION, WAIT, plant, print_json, session, wait};
use crate::mailbox::Mailbox;
use crate::screen::{say, table};
use crate::session::Session;

pub const SHOW: Verb = Verb {
    name: "trust show",
    synopsis: "[-s STATION]",
    about: "Show who may give a station orders.",
    flags: &[ESTATE, STATION, WAIT, JSON],
    example: "heliograph trust show -s web-01",
    run: show,
};

pub const ADD: Verb = Verb {
    name: "trust add",
    synopsis: "[-s STATION] NAME PUB",
    about: "Let another engineer give a station orders, and print the command for them to run.\n\nPUB is the output of their `heliograph public`.",
    flags: &[ESTATE, STATION, WAIT],
    example: "heliograph trust add -s web-01 alice alice.pub",
    run: add,
};

pub const REVOKE: Verb = Verb {
    name: "trust revoke",
    synopsis: "[-s STATION] NAME",
    about: "Take that back for good. Their running step is cancelled, and none that is queued will start.",
    flags: &[ESTATE, STATION, WAIT],
    example: "heliograph trust revoke -s web-01 alice",
    run: revoke,
};

fn show(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let set = exchange(&mut session(args)?, None, args)??;
    let role = |entry: &Entry| {
        if entry == set.anchor() {
            "anchor"
        } else if entry.is_revoked() {
            "revoked"
        } else {
            "member"
        }
    };
    if args.has("json") {
        let entry = |entry: &Entry| {
            let (name, key, fingerprint) =
                (entry.name.as_str(), entry.key.to_string(), entry.key.fingerprint().to_string());
            json!({"name": name, "role": role(entry), "key": key, "fingerprint": fingerprint, "added_by": entry.added.by(), "revoked_by": entry.is_revoked().then(|| entry.revoked.by())})
        };
        return print_json(&json!({"serial": set.serial(), "entries": set.entries().map(entry).collect::<Vec<_>>()}));
    }
    let row = |entry: &Entry| {
        let event = if entry.is_revoked() { &entry.revoked } else { &entry.added };
        let since = if entry == set.anchor() { "-".into() } else { format!("{} by {}", event.at(), event.by()) };
        vec![entry.name.to_string(), role(entry).into(), entry.key.fingerprint().to_string(), since]
    };
    print(table(
        &[["NAME", "ROLE", "FINGERPRINT", "SINCE"].map(String::from).to_vec()]
            .into_iter()
            .chain(set.entries().map(row))
            .collect::<Vec<_>>(),
    ))
}

fn add(args: &mut Args) -> Result<u8> {
    let name: Name = args.operand("the member's name")?;
    let key = keys::load_peer(
        &args.raw_operand().ok_or_else(|| Failure::misuse("the member's public identity is missing"))?,
    )?;
    args.finish()?;
    let mut session = session(args)?;
    let set = exchange(&mut session, None, args)??;
    if set.active(&key).is_none_or(|entry| entry.name != name) {
        change(&mut session, &set, Operation::Add, name.clone(), key, args)??;
    }
    let (estate, station, peer) = (&session.mailbox.estate, &session.mailbox.station, session.mailbox.lock()?.peer);
    if peer.is_stock {
        say(format_args!(
            "{station} trusts {name}, {}; as v1 does, it sends their logs to its anchor",
            key.fingerprint()
        ));
        return Ok(0);
    }
    let pinned = plant::pinned(&peer, station)?;
    say(format_args!("{station} trusts {name}, {}; give them this command to run", key.fingerprint()));
    let token = if estate.has_opaque_token() {
        String::new()
    } else if peer.member {
        say(format_args!("for TOKEN, the anchor must run: heliograph token {station} --member {key}"));
        " --token TOKEN".into()
    } else {
        format!(" --token {}", plant::member_token(estate, station, &pinned, &key))
    };
    print(format_args!("heliograph station add -e {} {station} {pinned} --member --replace{token}\n", estate.name))
}

fn revoke(args: &mut Args) -> Result<u8> {
    let name: Name = args.operand("the member's name")?;
    args.finish()?;
    let mut session = session(args)?;
    let station = session.mailbox.station.clone();
    let named = |set: &TrustedSet| {
        set.entries().filter(|entry| entry.name == name).min_by_key(|entry| entry.is_revoked()).cloned()
    };
    // Signing against the set as last seen lets a revocation wait at the relay for a station that is away.
    let last_seen = trust_file::load(&last_seen_path(&session)).ok();
    let guess = last_seen.and_then(|set| Some((named(&set).filter(|entry| !entry.is_revoked())?.key, set)));
    let is_done =
        guess.map(|(key, set)| change(&mut session, &set, Operation::Revoke, name.clone(), key, args)).transpose()?;
    if !matches!(is_done, Some(Ok(_))) {
        let set = exchange(&mut session, None, args)??;
        let entry = named(&set).ok_or_else(|| {
            Failure::new(format_args!("{station} has no member {name}")).next("`heliograph trust show` lists them")
        })?;
        if !entry.is_revoked() {
            change(&mut session, &set, Operation::Revoke, name.clone(), entry.key, args)??;
        }
    }
    say(format_args!("{station} has revoked {name}"));
    Ok(0)
}

/// The station's set once it has done as asked, or its refusal.
type Answer = Result<Box<TrustedSet>>;

fn change(
    session: &mut Session,
    set: &TrustedSet,
    operation: Operation,
    name: Name,
    key: PublicIdentity,
    args: &Args,
) -> Result<Answer> {
    let Mailbox { estate, station, is_stock, .. } = &session.mailbox;
    let imported = is_stock.then(|| crate::stock::identity(estate, station)).transpose()?;
    let change = set.propose(operation, name, key, imported.as_ref().unwrap_or(&estate.identity), seal_bin::now());
    let change = change.map_err(|why| {
        Failure::new(format_args!("that change is not allowed: {why}")).next("see `heliograph trust show`")
    })?;
    exchange(session, Some(&change.to_string()), args)
}

fn exchange(session: &mut Session, change: Option<&str>, args: &Args) -> Result<Answer> {
    let unreadable = |why| {
        Failure::new(format_args!("the station's trusted set is unreadable: {why}"))
            .next("run `heliograph-station check` there")
    };
    Ok(session.try_asking(&Order::Trust { change }, None, wait(args)?)?.and_then(|reply| {
        let set = Box::new(TrustedSet::parse(&reply).map_err(unreadable)?);
        trust_file::save(&set, &last_seen_path(session)).map(|()| set)
    }))
}

fn last_seen_path(session: &Session) -> PathBuf {
    session.mailbox.estate.links_dir.join(session.mailbox.station.as_str()).join("trusted-set")
}
