//! `logs` and `logs prune`.

use std::time::Duration;

use seal_bin::cli::{Args, Flag, Verb, parse_duration, print};
use seal_bin::failure::Harmless;
use seal_bin::{Failure, Result};
use seal_core::Name;
use seal_core::link::RunId;
use serde_json::{Value, json};

use super::{ESTATE, JSON, STATION, estate, named_station, print_json, run, session_with};
use crate::fleet::{self, DEFAULT_PARALLEL};
use crate::link::Link;
use crate::logs::{Index, Piece, Record, Shelf};
use crate::screen::{self, Labeller, Screen, say, table};
use crate::session::Patience;

pub const LOGS: Verb = Verb {
    name: "logs",
    synopsis: "[ID | --last] [--follow | --gaps | --raw]",
    about: "List the logs in the order sent, or show one with a time on each line.\n\nThe start of an id is enough.",
    flags: &[
        ESTATE,
        STATION,
        Flag::switch("last", "the last one sent"),
        Flag::switch("follow", "go on until the run ends").short('f'),
        Flag::switch("raw", "only the output, byte for byte"),
        Flag::switch("gaps", "where the run stalled, and after which line"),
        Flag::with("min", "DURATION", "the shortest stall that --gaps shows (default 10s)"),
        JSON,
    ],
    example: "heliograph logs --last\nheliograph logs 3fa9 --gaps",
    run: logs,
};

pub const PRUNE: Verb = Verb {
    name: "logs prune",
    synopsis: "--older-than DURATION",
    about: "Delete old logs. One that is still unanswered is kept.",
    flags: &[ESTATE, STATION, Flag::with("older-than", "DURATION", "delete those sent longer ago than this")],
    example: "heliograph logs prune --older-than 30d",
    run: prune,
};

/// A run's record, and the file that holds its output.
pub fn describe(shelf: &Shelf, id: RunId, record: &Record) -> Value {
    let (mut value, output) = (json!(record), shelf.path(id, "out"));
    value["output"] = json!(output.exists().then(|| output.to_string_lossy()));
    value
}

fn logs(args: &mut Args) -> Result<u8> {
    if !args.has_operands() && !["last", "follow", "raw", "gaps"].iter().any(|flag| args.has(flag)) {
        return list(args);
    }
    let (estate, station, id) = run::chosen_run(args)?;
    let mut session = session_with(&estate, &station)?;
    let shelf = session.mailbox.shelf();
    if !shelf.existing(id)?.is_answered()
        && let Err(failure) = session.sync()
    {
        say(format_args!("this may be out of date: {failure}"));
    }
    let record = shelf.existing(id)?;
    if args.has("gaps") {
        return gaps(&shelf, id, &record, args);
    } else if args.has("json") {
        return print_json(&describe(&shelf, id, &record));
    }

    let is_raw = args.has("raw");
    let (mut screen, mut labeller, mut text) = (Screen::new(), Labeller::default(), Vec::new());
    if !is_raw {
        let started = record.started.map_or("-".into(), screen::time);
        let facts = [
            ("run", format!("{id} on {station}")),
            ("request", record.request()),
            ("author", record.author.clone()),
            ("sent", screen::time(record.sent)),
            ("started", started),
        ];
        print(fields(&facts) + "\n")?;
    }
    let mut show = |piece: Piece<'_>| {
        if is_raw {
            if piece.cut > 0 {
                say(format_args!("{} bytes of output are missing here", piece.cut));
            }
            return screen.show(piece.bytes);
        }
        text.clear();
        if piece.cut > 0 {
            labeller.end_line(&mut text);
            text.extend(format!("[{} bytes of output are missing here]\n", piece.cut).bytes());
        }
        labeller.push(&format!("{} | ", clock(piece.time)), piece.bytes, &mut text);
        screen.show(&text)
    };
    let record = if args.has("follow") {
        session.resume(id).and_then(|()| session.follow(id, Patience::default(), &mut show))?
    } else {
        shelf.reader(id).read_new(&mut show).map(|_| record)?
    };
    if is_raw {
        record.complaint().inspect(|complaint| say(complaint));
        return Ok(0);
    }
    screen.show(if labeller.mid_line { b"\n" } else { b"" })?;
    let mut facts = vec![("ended", record.ended.map_or("-".into(), screen::time)), ("result", record.state())];
    facts.extend(record.complaint().map(|complaint| ("note", complaint.cause)));
    print(format_args!("\n{}", fields(&facts)))
}

fn list(args: &Args) -> Result<u8> {
    let estate = estate(args)?;
    let named = named_station(&estate, args)?;
    let has_news = |station: &Name| {
        Link::lock(&estate, station).is_ok_and(|link| {
            !link.peer.revoked
                && (link.peer.key.is_none() || link.peer.is_stock || link.control.open().next().is_some())
        })
    };
    let waiting: Vec<Name> =
        named.clone().map_or_else(|| estate.stations(), |station| vec![station]).into_iter().filter(has_news).collect();
    if let Some(failure) =
        fleet::each(&estate, &waiting, DEFAULT_PARALLEL, |session| session.sync()).into_iter().find_map(Result::err)
    {
        say(format_args!("this may be out of date: {failure}"));
    }
    let index = Index::load(&estate)?;
    let runs = index
        .runs(&estate, named.as_ref(), "")
        .map(|(shelf, id)| Ok((shelf.existing(id)?, shelf, id)))
        .collect::<Result<Vec<_>>>()?;
    if args.has("json") {
        return print_json(&runs.iter().map(|(record, shelf, id)| describe(shelf, *id, record)).collect::<Vec<_>>());
    }
    let row = |(record, ..): &(Record, _, _)| {
        let took = record
            .started
            .zip(record.ended)
            .map_or("-".into(), |(started, ended)| screen::span(ended.saturating_sub(started)));
        vec![
            record.id.clone(),
            screen::time(record.sent),
            record.station.clone(),
            record.state(),
            took,
            record.request(),
        ]
    };
    print(table(
        &[["ID", "SENT", "STATION", "RESULT", "TOOK", "REQUEST"].map(String::from).to_vec()]
            .into_iter()
            .chain(runs.iter().map(row))
            .collect::<Vec<_>>(),
    ))
}

/// A stall is blamed on the last line before it, which says what the step was doing.
fn gaps(shelf: &Shelf, id: RunId, record: &Record, args: &Args) -> Result<u8> {
    let shortest = args.parsed("min", parse_duration)?.unwrap_or(Duration::from_secs(10)).as_millis() as u64;
    let (mut stalls, mut previous, mut number, mut line) = (Vec::new(), record.started, 0, Vec::new());
    let mut mid_line = false;
    let mut look = |time: u64, bytes: &[u8]| {
        if let Some(since) = previous.replace(time).filter(|&since| time.saturating_sub(since) >= shortest.max(1)) {
            stalls.push((since, time - since, number, String::from_utf8_lossy(line.trim_ascii_end()).into_owned()));
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut mid_line, !part.ends_with(b"\n")) {
                number += 1_u64;
                line.clear();
            }
            line.extend(part.iter().take(160_usize.saturating_sub(line.len())));
        }
    };
    shelf.reader(id).read_new(&mut |piece| {
        look(piece.time, piece.bytes);
        Ok(())
    })?;
    look(record.ended.unwrap_or_else(seal_bin::unix_millis), &[]);
    if args.has("json") {
        return print_json(&stalls.iter().map(|(since, length, number, line)| json!({"from": since, "milliseconds": length, "line": number, "text": line})).collect::<Vec<_>>());
    }
    if stalls.is_empty() {
        say(format_args!("{id} never stalled for {}", screen::span(shortest)));
        return Ok(0);
    }
    let rows = stalls.into_iter().map(|(since, length, number, line)| {
        vec![
            screen::span(length),
            clock(since),
            number.to_string(),
            if number == 0 { "(before any output)".into() } else { line },
        ]
    });
    print(table(
        &[["STALL", "FROM", "LINE", "TEXT"].map(String::from).to_vec()].into_iter().chain(rows).collect::<Vec<_>>(),
    ))
}

fn prune(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let age = args.parsed("older-than", parse_duration)?.ok_or_else(|| Failure::misuse("--older-than is required"))?;
    let (estate, before) = (estate(args)?, seal_bin::unix_millis().saturating_sub(age.as_millis() as u64));
    let mut count = 0;
    for station in named_station(&estate, args)?.map_or_else(|| estate.stations(), |station| vec![station]) {
        let (_link, shelf) = (Link::lock(&estate, &station)?, Shelf::new(&estate, &station));
        for id in shelf.ids() {
            let record = shelf.existing(id)?;
            if record.outcome.is_some() && record.sent < before {
                shelf.remove(id);
                count += usize::from(!record.step.is_empty());
            }
        }
    }
    Index::tidy(&estate)?;
    say(format_args!("deleted {count} logs"));
    Ok(0)
}

/// The time of day in UTC, to the millisecond.
fn clock(millis: u64) -> String {
    format!("{}.{:03}", &screen::time(millis)[11..19], millis % 1000)
}

fn fields(facts: &[(&str, String)]) -> String {
    facts.iter().map(|(name, value)| format!("{:9}{}\n", format!("{name}:"), Harmless(value))).collect()
}
