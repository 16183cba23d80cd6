//! `init`, `public` and `estates`.

use seal_bin::cli::{Args, Flag, Verb, print};
use seal_bin::relay::RelayUrl;
use seal_bin::{Failure, Result, files};
use seal_core::Name;
use serde_json::json;

use super::{ESTATE, JSON, estate, print_json};
use crate::estate::Estate;
use crate::screen::{say, table};

pub const INIT: Verb = Verb {
    name: "init",
    synopsis: "ESTATE --relay URL [--token TOKEN]",
    about: "Make an estate and its key, and print the line that the relay needs.\n\nRun again, it changes the relay and keeps the key.",
    flags: &[
        Flag::with("relay", "URL", "the relay's https:// address"),
        Flag::with("token", "TOKEN", "for a relay with opaque tokens, control's; - reads it from stdin"),
    ],
    example: "heliograph init payments --relay https://relay.example.com",
    run: init,
};

pub const PUBLIC: Verb = Verb {
    name: "public",
    synopsis: "[--fingerprint]",
    about: "Print control's public identity.",
    flags: &[ESTATE, Flag::switch("fingerprint", "print its fingerprint instead")],
    example: "heliograph public > control.pub",
    run: public,
};

pub const ESTATES: Verb = Verb {
    name: "estates",
    synopsis: "[--json]",
    about: "List the estates on this machine.",
    flags: &[JSON],
    example: "heliograph estates",
    run: estates,
};

fn init(args: &mut Args) -> Result<u8> {
    let name: Name = args.operand("the estate's name")?;
    args.finish()?;
    // A URL may hold a password by mistake, so it is not repeated.
    let url = args
        .required("relay")?
        .to_string_lossy()
        .parse::<RelayUrl>()
        .map_err(|why| Failure::misuse(format_args!("cannot use --relay: {why}")))?;
    let estate = Estate::init(&name, &url, token(args)?.as_deref(), None)?;
    say(format_args!("{name} uses {url}; control's fingerprint is {}", estate.identity.public().fingerprint()));
    say(format_args!("back up {}: it holds the key, and all else can be rebuilt", estate.settings_dir.display()));
    if estate.has_opaque_token() {
        say("the relay needs no change; next, run `heliograph plant STATION --token STATION_TOKEN`");
        return Ok(0);
    }
    say("give the relay this line, which holds no secret; then run `heliograph plant STATION`");
    print(format_args!("HELIOGRAPH_RELAY_ESTATES={name}:{}\n", estate.identity.public()))
}

/// The value of `--token`.
pub fn token(args: &Args) -> Result<Option<String>> {
    let token = match args.text("token")? {
        Some("-") => files::text_from(std::io::stdin(), "the token".as_ref())?.to_string(),
        Some(token) => token.to_owned(),
        None => return Ok(None),
    };
    seal_bin::relay::check_token(&token).map(|token| Some(token.into()))
}

fn public(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let public = *estate(args)?.identity.public();
    if args.has("fingerprint") {
        print(format_args!("{}\n", public.fingerprint()))
    } else {
        print(format_args!("{public}\n"))
    }
}

fn estates(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let estates = Estate::all()?.iter().map(|name| Estate::open(Some(name.as_str()))).collect::<Result<Vec<_>>>()?;
    let facts = estates.iter().map(|estate| {
        (
            estate.name.to_string(),
            estate.stations().len(),
            estate.url.to_string(),
            estate.identity.public().fingerprint().to_string(),
        )
    });
    if args.has("json") {
        return print_json(&facts.map(|(name, stations, relay, fingerprint)| json!({"name": name, "stations": stations, "relay": relay, "fingerprint": fingerprint})).collect::<Vec<_>>());
    }
    let heading = ["ESTATE", "STATIONS", "RELAY", "FINGERPRINT"].map(String::from).to_vec();
    print(table(
        &[heading]
            .into_iter()
            .chain(
                facts.map(|(name, stations, relay, fingerprint)| vec![name, stations.to_string(), relay, fingerprint]),
            )
            .collect::<Vec<_>>(),
    ))
}
