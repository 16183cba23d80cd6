//! A station's life as control sees it: planted or added, verified, rotated, revoked.

use std::sync::Arc;
use std::time::Duration;

use seal_bin::cli::{Args, Flag, Verb, parse_duration, print};
use seal_bin::{Failure, Result, keys};
use seal_core::codec::{Raw, digest};
use seal_core::hex::Hex;
use seal_core::link::{Code, Order, queue_tag};
use seal_core::token::{self, Role, Scope};
use seal_core::{Fingerprint, Name, PublicIdentity};

use super::{ESTATE, STATION, WAIT, bundle, estate, session, session_with, setup, wait};
use crate::estate::Estate;
use crate::link::Link;
use crate::peer::Peer;
use crate::screen::say;
use crate::session::Session;
use crate::stock::register;

const REPLACE: Flag = Flag::switch("replace", "forget the key that this station has now");
const LONGEST_CODE: Duration = Duration::from_secs(7 * 86_400);

pub const PLANT: Verb = Verb {
    name: "plant",
    synopsis: "STATION [--bundle DIR]",
    about: "Print the code that enrols a new station.\n\nThe code is a secret until it has been used. Any earlier code for that station stops working.",
    flags: &[
        ESTATE,
        Flag::with("expires", "DURATION", "how long the code lasts (default 24h, at most 7d)"),
        Flag::with("token", "TOKEN", "for a relay with opaque tokens, the station's; - reads it from stdin"),
        REPLACE,
        Flag::with("bundle", "DIR", "also write all that the operator needs into this new directory"),
        Flag::with("steps", "DIR", "the steps to put in the bundle (default ./steps, if there is one)"),
        Flag::with("arch", "ARCH", "the station's processor, if its release archive is unpacked beside this one's"),
        Flag::with("seal", "FILE", "the heliograph-seal to put in the bundle"),
    ],
    example: "heliograph plant web-01",
    run: plant,
};

pub const ADD: Verb = Verb {
    name: "station add",
    synopsis: "STATION PUB [--member] [--token TOKEN]",
    about: "Pin a station's public identity by hand.",
    flags: &[
        ESTATE,
        Flag::switch("member", "another engineer planted it, and has added you with `trust add`"),
        Flag::with("token", "TOKEN", "with --member, yours; else the station's opaque one; - reads it from stdin"),
        REPLACE,
        register::V1,
        register::SET,
        register::LAST_SEQ,
    ],
    example: "heliograph station add sql01 station.pub",
    run: add,
};

pub const VERIFY: Verb = Verb {
    name: "station verify",
    synopsis: "STATION FINGERPRINT",
    about: "Check the fingerprint that a station's operator reads back, and record that.",
    flags: &[ESTATE],
    example: "heliograph station verify web-01 4d10-d1dc-9ba9-2f6c-0b1e-77aa-c3d4-9e02",
    run: verify,
};

pub const REVOKE: Verb = Verb {
    name: "station revoke",
    synopsis: "STATION",
    about: "Stop trusting a station, and print the line that shuts it out of the relay.",
    flags: &[ESTATE],
    example: "heliograph station revoke web-01",
    run: revoke,
};

pub const TOKEN: Verb = Verb {
    name: "token",
    synopsis: "STATION [--member PUB]",
    about: "Print a station's relay token.",
    flags: &[ESTATE, Flag::with("member", "PUB", "print this engineer's token for that station instead")],
    example: "heliograph token sql01",
    run: print_token,
};

pub const ROTATE: Verb = Verb {
    name: "rotate",
    synopsis: "[-s STATION] [--only key|token]",
    about: "Give a station a new key and a new token, without visiting it.\n\nIf it is interrupted, run it again.",
    flags: &[
        ESTATE,
        STATION,
        Flag::with("only", "WHAT", "key or token"),
        Flag::with("token", "TOKEN", "for a relay with opaque tokens, the new one; - reads it from stdin"),
        WAIT,
    ],
    example: "heliograph rotate -s web-01",
    run: rotate,
};

fn plant(args: &mut Args) -> Result<u8> {
    let (estate, station) = named(args)?;
    args.finish()?;
    let life = args.parsed("expires", parse_duration)?.unwrap_or(Duration::from_secs(86_400));
    if life > LONGEST_CODE {
        return Err(Failure::misuse("a code lasts at most 7d, as its token does"));
    }
    let bundle = bundle::Bundle::gather(args)?;
    let (issued, secret) = (seal_bin::unix_millis() / 1000, seal_bin::random());
    let expires = issued + life.as_secs();
    let (mut link, mut peer) = vacancy(&estate, &station, None, args)?;
    peer.code = Some((secret, expires));
    peer.other.set("CODE_ISSUED", Some(issued));
    let (relay, token) = (estate.url.to_string(), peer.code_token(&estate, &station)?.unwrap_or_default());
    let code = Code {
        relay: &relay,
        estate: estate.name.clone(),
        station: station.clone(),
        token: &token,
        control: *estate.identity.public(),
        secret,
        expires,
    };
    let mut text = String::new();
    code.write(&mut [0; 8192], &mut text).map_err(|_| Failure::misuse("the relay's URL or the token is too long"))?;
    bundle.map_or(Ok(()), |bundle| bundle.write(&station))?;
    link.reset()?;
    peer.save(&estate, &station)?;
    say(format_args!(
        "on {station}, in an empty directory, run `heliograph-station enrol CODE` with this code before {}",
        crate::screen::time(expires * 1000)
    ));
    print(text + "\n")
}

fn add(args: &mut Args) -> Result<u8> {
    let (estate, station) = named(args)?;
    let key = keys::load_peer(
        &args.raw_operand().ok_or_else(|| Failure::misuse("the station's public identity is missing"))?,
    )?;
    args.finish()?;
    if key == *estate.identity.public() {
        return Err(Failure::misuse("that is control's own key")
            .next("give the output of `heliograph-seal public` at the station"));
    }
    let (mut link, peer) = vacancy(&estate, &station, Some(key), args)?;
    let is_stock = register::add(&estate, &station, &link.peer, link.peer.key == Some(key), args)?;
    if link.peer.key != Some(key) || link.peer.is_stock != is_stock {
        link.reset()?;
    }
    Peer { key: Some(key), member: args.has("member"), is_stock, ..peer }.save(&estate, &station)?;
    say(format_args!("{station} is pinned, with the fingerprint {}", key.fingerprint()));
    Ok(0)
}

/// The settings for a station that is about to get `key`, unless it has another and nobody said `--replace`.
fn vacancy(estate: &Estate, station: &Name, key: Option<PublicIdentity>, args: &Args) -> Result<(Link, Peer)> {
    let token = setup::token(args)?;
    let link = Link::lock(estate, station)?;
    let old = &link.peer;
    let peer = if old.key.is_some() && old.key == key && !old.revoked {
        Peer { token: token.or(old.token.clone()), ..old.clone() }
    } else if (old.key.is_some() || old.revoked) && !args.has("replace") {
        return Err(Failure::new(format_args!("{station} already has a key"))
            .next("choose another name, or add --replace if that machine is gone"));
    } else {
        Peer { token, serial: old.serial + u64::from(estate.peer_path(station).exists()), ..Peer::default() }
    };
    Ok((link, peer))
}

fn verify(args: &mut Args) -> Result<u8> {
    let (estate, station) = existing(args)?;
    let typed: Vec<String> =
        std::iter::from_fn(|| args.raw_operand()).map(|word| word.to_string_lossy().into_owned()).collect();
    let typed = Fingerprint::parse(&typed.concat()).ok_or_else(|| {
        Failure::misuse("a fingerprint is 32 hex digits").next("`heliograph-station check` shows it at the station")
    })?;
    if Peer::load(&estate, &station)?.key.is_none() {
        session_with(&estate, &station)?.sync()?;
    }
    let mut link = Link::lock(&estate, &station)?;
    let pinned = pinned(&link.peer, &station)?.fingerprint();
    if pinned != typed {
        return Err(Failure::new(format_args!("that is not the fingerprint pinned for {station}, which is {pinned}"))
            .next(format_args!(
                "read it again; if they differ, somebody else enrolled: heliograph plant {station} --replace"
            )));
    }
    link.peer.read_back = true;
    link.peer.save(&estate, &station)?;
    say(format_args!("that is {station}"));
    Ok(0)
}

fn revoke(args: &mut Args) -> Result<u8> {
    let (estate, station) = existing(args)?;
    args.finish()?;
    let mut link = Link::lock(&estate, &station)?;
    link.peer.revoked = true;
    link.peer.save(&estate, &station)?;
    say(format_args!("nothing more is sent to {station} or believed from it"));
    if link.peer.member { Ok(0) } else { print_revocation(&estate, &station, &link.peer) }
}

fn print_token(args: &mut Args) -> Result<u8> {
    let (estate, station) = named(args)?;
    args.finish()?;
    let peer = Peer::load(&estate, &station)?;
    if peer.revoked {
        return Err(Failure::new(format_args!("{station} has been revoked"))
            .next("pin its new key with `heliograph station add --replace`"));
    }
    let token = match args.value("member").map(keys::load_peer).transpose()? {
        Some(member) => peer.station_token(&estate, &station).and(Ok(member_token(
            &estate,
            &station,
            &pinned(&peer, &station)?,
            &member,
        )))?,
        None => peer.station_token(&estate, &station)?,
    };
    print(token + "\n")
}

pub fn member_token(estate: &Estate, station: &Name, key: &PublicIdentity, member: &PublicIdentity) -> String {
    estate.grant(Role::Control, Scope::Member(station, queue_tag(member, key)), token::NEVER, 0)
}

fn rotate(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let only = args
        .parsed("only", |what| ["key", "token"].into_iter().find(|known| *known == what).ok_or("it is key or token"))?;
    let (mut session, patience) = (session(args)?, wait(args)?);
    let (estate, station) = (session.mailbox.estate.clone(), session.mailbox.station.clone());
    if session.mailbox.is_stock {
        return Err(crate::stock::cannot(&station, "rotate a key or a token"));
    }
    let opaque = setup::token(args)?;
    let old = session.mailbox.lock()?.peer;
    old.station_token(&estate, &station)?;
    if only != Some("key") && old.token.is_some() && opaque.is_none() {
        return Err(Failure::misuse("this station has an opaque token")
            .next("add a new one to the relay and give it with --token, or add --only key"));
    }
    if only != Some("token") {
        rotate_key(&mut session, patience)?;
    }
    if only == Some("key") {
        return Ok(0);
    }
    let token =
        Peer { serial: old.serial + 1, token: opaque.clone(), ..old.clone() }.station_token(&estate, &station)?;
    // A token that the relay refuses would cut the station off for good.
    let preflight = estate.url.preflight(&estate.place(&station));
    estate.http.get(&preflight, Some(&token), |_| Ok(())).map_err(|trouble| trouble.failure())?;
    session.ask(&Order::Token { token: &token }, None, patience)?;
    let mut link = session.mailbox.lock()?;
    (link.peer.serial, link.peer.token) = (old.serial + 1, opaque);
    link.peer.other.set("CODE_ISSUED", None::<u64>);
    link.peer.save(&estate, &station)?;
    say(format_args!("{station} has a new token"));
    print_revocation(&estate, &station, &old)
}

/// The station keeps both keys until a message comes for the new one, so a crash at any point strands nothing.
fn rotate_key(session: &mut Session, patience: Duration) -> Result<()> {
    let (estate, station) = (session.mailbox.estate.clone(), session.mailbox.station.clone());
    let key = keys::parse_peer(&session.ask(&Order::NextKey, None, patience)?, "the station's new key")?;
    let mut link = session.mailbox.lock()?;
    link.peer.key = Some(key);
    link.peer.save(&estate, &station)?;
    drop(link);
    let state = if session.ping(patience)? { "has" } else { "will take, at its next message," };
    say(Failure::new(format_args!("{station} {state} a new key, {}", key.fingerprint())).next(
        "back up the settings again; for each member, `heliograph trust add` prints the line that pins the new key",
    ));
    Ok(())
}

fn print_revocation(estate: &Estate, station: &Name, peer: &Peer) -> Result<u8> {
    let tokens = peer.code_token(estate, station)?.into_iter().chain([peer.station_token(estate, station)?]);
    let mut hashes: Vec<String> = tokens.map(|token| Hex(&digest(&Raw(token.as_bytes()))).to_string()).collect();
    hashes.dedup();
    say("to revoke its old tokens, add this to the relay's settings and reload it");
    print(format_args!("HELIOGRAPH_RELAY_REVOKED={}\n", hashes.join(",")))
}

fn named(args: &mut Args) -> Result<(Arc<Estate>, Name)> {
    let station = args.operand("the station's name")?;
    Ok((estate(args)?, station))
}

fn existing(args: &mut Args) -> Result<(Arc<Estate>, Name)> {
    let (estate, station) = named(args)?;
    estate.station(Some(station.as_str())).map(|station| (estate, station))
}

pub fn pinned(peer: &Peer, station: &Name) -> Result<PublicIdentity> {
    peer.key.ok_or_else(|| {
        Failure::new(format_args!("{station} has not enrolled yet")).next("run `heliograph-station enrol CODE` there")
    })
}
