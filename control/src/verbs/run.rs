//! `run`, `send`, `watch`, `cancel` and `stop`.

use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use seal_bin::cli::{Args, Flag, Verb, parse_duration, print};
use seal_bin::{Because, Failure, Result};
use seal_core::Name;
use seal_core::link::{Order, RunId, Vars};

use super::{ESTATE, JSON, STATION, WAIT, estate, named_station, on_ctrl_c, print_json, session, session_with, wait};
use crate::estate::Estate;
use crate::fleet::{self, Campaign, DEFAULT_PARALLEL};
use crate::logs::{Index, NO_ANSWER, Record};
use crate::screen::{self, Screen, say};
use crate::session::{DEFAULT_LIFE, Event, Patience, SILENCE, Session};

const MAX_SCRIPT: u64 = 64 << 10;

const STATIONS: Flag =
    Flag::with("station", "NAMES", "a station, or several: a list with commas, or a pattern such as 'web-*'")
        .short('s');
const ALL: Flag = Flag::switch("all", "every station of the estate");
const CONFIRM: Flag = Flag::switch("confirm", "the step may be an action, which changes things");
const SCRIPT: Flag = Flag::with("script", "FILE", "send this script in place of a STEP; it is an action");
const TIMEOUT: Flag = Flag::with("timeout", "DURATION", "end the step if it runs longer than this");
const EXPIRES: Flag = Flag::with("expires", "DURATION", "do not start it later than this (default 24h)");
const GIVE_UP: Flag =
    Flag::with("wait", "DURATION", "stop waiting after this long, with exit code 254; the request stands");

pub const RUN: Verb = Verb {
    name: "run",
    synopsis: "[-s STATIONS] STEP [NAME=VALUE ...]",
    about: "Run a step, show its output as it comes, and exit with its code.\n\n\
        Ctrl-C cancels it. If the step gave no code: 124 timed out, 125 refused, 130 cancelled,\n\
        251 interrupted, 252 expired, 253 in doubt, 254 no answer.",
    flags: &[
        ESTATE,
        STATIONS,
        ALL,
        CONFIRM,
        SCRIPT,
        TIMEOUT,
        EXPIRES,
        GIVE_UP,
        Flag::with("parallel", "N", "with several stations, how many run at once (default 64)"),
        Flag::with("max-failures", "N", "with several stations, start no more after this many fail"),
        JSON,
    ],
    example: "heliograph run -s web-01 net-probe HOSTS='db1 db2' PORTS=5432\nheliograph run -s 'web-*' disk",
    run,
};

pub const SEND: Verb = Verb {
    name: "send",
    synopsis: "[-s STATIONS] STEP [NAME=VALUE ...]",
    about: "Queue a step at the relay, print its id and return.",
    flags: &[ESTATE, STATIONS, ALL, CONFIRM, SCRIPT, TIMEOUT, EXPIRES, JSON],
    example: "heliograph send -s web-01 capture --timeout 1h",
    // No step has an exit code yet, so a refusal is an ordinary failure.
    run: |args| send(args).map_err(|failure| if failure.code > 2 { failure.code(1) } else { failure }),
};

pub const WATCH: Verb = Verb {
    name: "watch",
    synopsis: "[ID]",
    about: "Show a run's output from its start until it ends, and exit as `run` does.\n\nWithout an id it is the last one sent. Ctrl-C leaves it running.",
    flags: &[ESTATE, STATION, GIVE_UP, JSON],
    example: "heliograph watch 3fa9",
    run: watch,
};

pub const CANCEL: Verb = Verb {
    name: "cancel",
    synopsis: "[ID]",
    about: "End a running step, or withdraw one that is queued.\n\nWithout an id it is the last one sent that is still unanswered.",
    flags: &[ESTATE, STATION, WAIT],
    example: "heliograph cancel 3fa9",
    run: cancel,
};

pub const STOP: Verb = Verb {
    name: "stop",
    synopsis: "[-s STATION]",
    about: "Stop a station, cancelling any step that is running. Only somebody at the machine can start it again.",
    flags: &[ESTATE, STATION, WAIT],
    example: "heliograph stop -s web-01",
    run: stop,
};

/// A step as it was typed.
struct Wanted {
    name: Name,
    script: Option<Vec<u8>>,
    vars: Vec<u8>,
    confirmed: bool,
    timeout: u32,
    life: Duration,
}

impl Wanted {
    fn parse(args: &mut Args) -> Result<Self> {
        let script = args.path("script").map(read_script).transpose()?;
        let name = match args.path("script") {
            Some(path) => path
                .file_stem()
                .and_then(|stem| stem.to_str()?.parse().ok())
                .map_or_else(|| "script".parse(), Ok)
                .map_err(Failure::misuse)?,
            None => step_name(&args.operand::<String>("the step's name")?)?,
        };
        let (mut vars, mut confirmed) = (Vec::new(), args.has("confirm"));
        while let Some(word) = args.raw_operand() {
            let (shown, word) = (word.display().to_string(), word.into_vec());
            let pair = word
                .iter()
                .position(|&byte| byte == b'=')
                .and_then(|at| Some((str::from_utf8(&word[..at]).ok()?, &word[at + 1..])));
            let pair = pair.filter(|(name, _)| seal_bin::settings::is_variable_name(name));
            let pair = pair.ok_or_else(|| {
                Failure::misuse(format_args!("`{shown}` is not NAME=VALUE"))
                    .next("quote a value that has spaces, as in HOSTS='db1 db2'")
            })?;
            // Stock heliograph's way to confirm.
            confirmed |= pair == ("CONFIRM", b"yes");
            vars.extend(seal_bin::encoded(&pair));
        }
        let timeout = args.parsed("timeout", parse_duration)?.map_or(0, |timeout| timeout.as_secs() as u32);
        let life = args.parsed("expires", parse_duration)?.unwrap_or(DEFAULT_LIFE);
        if life.is_zero() {
            return Err(Failure::misuse("every request expires, so --expires cannot be 0")
                .next("give a long time, such as 30d"));
        }
        Ok(Self { name, script, vars, confirmed, timeout, life })
    }

    fn order(&self) -> Order<'_> {
        let vars = Vars::new(&self.vars).unwrap_or_default();
        Order::Step {
            name: self.name.clone(),
            script: self.script.as_deref(),
            vars,
            confirmed: self.confirmed,
            timeout: self.timeout,
        }
    }
}

/// A shell completes `steps/disk.sh`, which means the step `disk`.
fn step_name(typed: &str) -> Result<Name> {
    let name = typed.trim_start_matches("./").strip_prefix("steps/").unwrap_or(typed);
    name.parse().map_err(|why| {
        Failure::new(format_args!("`{typed}` is not a step's name: {why}"))
            .next("only what is in the station's steps/ or built in can run; `heliograph steps` lists those")
            .code(crate::logs::REFUSED)
    })
}

fn read_script(path: &Path) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SCRIPT + 1).read_to_end(&mut script))
        .cannot("read", path)?;
    if script.len() as u64 > MAX_SCRIPT {
        return Err(Failure::new(format_args!("{} is larger than 64 KiB", path.display()))
            .next("have the station's owner put it in steps/"));
    }
    Ok(script)
}

/// The stations chosen, and whether they were chosen as a fleet, however many that came to.
fn targets(estate: &Estate, args: &Args) -> Result<(Vec<Name>, bool)> {
    let typed: Vec<String> = args.values("station").map(|names| names.to_string_lossy().into_owned()).collect();
    let patterns: Vec<&str> =
        typed.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty()).collect();
    match patterns[..] {
        [_, ..] if args.has("all") => Err(Failure::misuse("give -s or --all, not both")),
        [] if !typed.is_empty() => Err(Failure::misuse("-s names no station")),
        [] if !args.has("all") => Ok((vec![estate.station(None)?], false)),
        [one] if !one.contains(['*', '?']) => Ok((vec![estate.station(Some(one))?], false)),
        _ => {
            let mut stations =
                estate.stations_matching(patterns.iter().copied().chain(args.has("all").then_some("*")))?;
            stations.retain(|station| !crate::peer::Peer::load(estate, station).is_ok_and(|peer| peer.revoked));
            Ok((stations, true))
        }
    }
}

fn run(args: &mut Args) -> Result<u8> {
    let (wanted, wait) = (Wanted::parse(args)?, args.parsed("wait", parse_duration)?);
    let parallel =
        args.parsed("parallel", str::parse::<std::num::NonZero<usize>>)?.map_or(DEFAULT_PARALLEL, usize::from);
    let max_failures = args.parsed("max-failures", str::parse::<std::num::NonZero<usize>>)?.map(usize::from);
    let estate = estate(args)?;
    let (stations, is_fleet) = targets(&estate, args)?;
    if is_fleet {
        return Campaign {
            order: wanted.order(),
            life: wanted.life,
            parallel,
            max_failures,
            wait,
            as_json: args.has("json"),
        }
        .run(&estate, &stations);
    }
    let mut session = session_with(&estate, &stations[0])?;
    let (sender, until) = (session.sender(), wait.map(|wait| Instant::now() + wait));
    on_ctrl_c(move || drop(sender.send(Event::Interrupted)))?;
    let id = session.submit(&wanted.order(), Some(wanted.life), until).map_err(not_the_steps)?;
    show(&mut session, id, until, args.has("json"))
}

fn send(args: &mut Args) -> Result<u8> {
    let wanted = Wanted::parse(args)?;
    let estate = estate(args)?;
    let (stations, is_fleet) = targets(&estate, args)?;
    let results = fleet::each(&estate, &stations, DEFAULT_PARALLEL, |session| {
        let id = session.submit(&wanted.order(), Some(wanted.life), Some(Instant::now() + SILENCE))?;
        session.see_queued(id).map(|()| id)
    });
    let mut code = 0;
    for (station, result) in stations.iter().zip(results) {
        code |= match result {
            Ok(id) if args.has("json") => {
                print_json(&serde_json::json!({"id": id.to_string(), "station": station.as_str()}))?
            }
            Ok(id) if is_fleet => print(format_args!("sent {id} {station}\n"))?,
            Ok(id) => print(format_args!("sent {id}\n"))?,
            Err(failure) if is_fleet => {
                say(format_args!("{station}: {failure}"));
                1
            }
            Err(failure) => return Err(failure),
        };
    }
    Ok(code)
}

fn watch(args: &mut Args) -> Result<u8> {
    let (estate, station, id) = chosen_run(args)?;
    let until = args.parsed("wait", parse_duration)?.map(|wait| Instant::now() + wait);
    let mut session = session_with(&estate, &station)?;
    session.resume(id)?;
    show(&mut session, id, until, args.has("json"))
}

fn show(session: &mut Session, id: RunId, until: Option<Instant>, as_json: bool) -> Result<u8> {
    let (mut screen, mut total, mut shown_at) = (Screen::new(), 0, Instant::now());
    let followed = session.follow(id, Patience { until, ..Patience::default() }, &mut |piece| {
        if piece.cut > 0 {
            say(format_args!(
                "{} bytes of output are missing after byte {total}: the station had no room for them, or lost them",
                piece.cut
            ));
        }
        total += piece.bytes.len();
        if (as_json || !screen.is_terminal()) && total >= 1 << 20 && shown_at.elapsed() > Duration::from_millis(250) {
            screen::progress(format_args!("{} MiB received", total >> 20));
            shown_at = Instant::now();
        }
        if as_json { Ok(()) } else { screen.show(piece.bytes) }
    });
    drop(screen);
    screen::clear_progress();
    let record = followed.map_err(not_the_steps)?;
    if as_json {
        print_json(&super::logs::describe(&session.mailbox.shelf(), id, &record))?;
    }
    record.complaint().inspect(|complaint| say(complaint));
    Ok(record.exit_code())
}

/// An exit code of 1 would pass for the step's.
fn not_the_steps(failure: Failure) -> Failure {
    if failure.code == 1 { failure.code(NO_ANSWER) } else { failure }
}

fn cancel(args: &mut Args) -> Result<u8> {
    let estate = estate(args)?;
    let (prefix, named) = (args.optional::<String>("the run's id")?, named_station(&estate, args)?);
    args.finish()?;
    let is_open =
        |(shelf, id): &(crate::logs::Shelf, RunId)| shelf.existing(*id).is_ok_and(|record| record.outcome.is_none());
    let index = Index::load(&estate)?;
    let newest_open =
        index.runs(&estate, named.as_ref(), "").rev().take(if prefix.is_none() { 1000 } else { 0 }).find(is_open);
    let (station, id) = newest_open.map_or_else(
        || Index::find(&estate, named.as_ref(), prefix.as_deref()),
        |(shelf, id)| Ok((shelf.station, id)),
    )?;

    let mut session = session_with(&estate, &station)?;
    if !session.mailbox.shelf().existing(id)?.is_answered() {
        session.cancel(session.mailbox.lock()?, id)?;
    }
    let patience = Patience { until: Some(Instant::now() + wait(args)?), while_answering: !args.has("wait") };
    let record: Record = session.follow(id, patience, &mut |_| Ok(())).map_err(crate::session::sent_but)?;
    match (record.outcome.as_deref(), record.complaint()) {
        (Some("cancelled" | "withdrawn"), Some(complaint)) => {
            say(complaint);
            Ok(0)
        }
        (None, _) => Err(Failure::new(format_args!("{station} has not confirmed, so {id} may still run"))
            .next(format_args!("the cancellation stays queued; `heliograph watch {id}` shows what comes of it"))),
        (Some(_), _) => {
            Err(Failure::new(format_args!("{id} was not cancelled, because it had already ended: {}", record.state()))
                .next(format_args!("heliograph logs {id}")))
        }
    }
}

fn stop(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let mut session = session(args)?;
    session.ask(&Order::Stop, Some(DEFAULT_LIFE), wait(args)?)?;
    say(format_args!("{} has stopped", session.mailbox.station));
    Ok(0)
}

/// The run that the operand names, or the last one sent.
pub fn chosen_run(args: &mut Args) -> Result<(Arc<Estate>, Name, RunId)> {
    let prefix = args.optional::<String>("the run's id")?;
    args.finish()?;
    let estate = estate(args)?;
    let (station, id) = Index::find(&estate, named_station(&estate, args)?.as_ref(), prefix.as_deref())?;
    Ok((estate, station, id))
}
