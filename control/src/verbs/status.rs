//! `status`, `stations` and `steps`.

use std::time::Duration;

use seal_bin::cli::{Args, Flag, Verb, print};
use seal_bin::failure::Harmless;
use seal_bin::{Failure, Result};
use seal_core::Name;
use seal_core::link::{Activity, Order};
use serde::{Deserialize, Serialize};

use super::{ESTATE, JSON, STATION, WAIT, estate, named_station, print_json, session, wait};
use crate::estate::Estate;
use crate::fleet::{self, DEFAULT_PARALLEL};
use crate::logs::{Index, Record};
use crate::screen::{self, say, table};
use crate::session::Session;
use crate::stock;

const PING: Flag = Flag::switch("ping", "ask now, and tell an idle station from a dead one");
const PING_PATIENCE: Duration = Duration::from_secs(5);

pub const STATUS: Verb = Verb {
    name: "status",
    synopsis: "[-s STATION] [--ping]",
    about: "Show how a station is, what it has yet to answer, and its last run.",
    flags: &[ESTATE, STATION, PING, JSON],
    example: "heliograph status -s web-01",
    run: status,
};

pub const STATIONS: Verb = Verb {
    name: "stations",
    synopsis: "[--ping]",
    about: "List the estate's stations.\n\nA * marks a fingerprint that nobody has read back with `station verify`.",
    flags: &[ESTATE, PING, JSON],
    example: "heliograph stations --ping",
    run: stations,
};

pub const STEPS: Verb = Verb {
    name: "steps",
    synopsis: "[-s STATION]",
    about: "List the steps that a station offers.",
    flags: &[ESTATE, STATION, WAIT, JSON],
    example: "heliograph steps -s web-01",
    run: steps,
};

/// What is known of one station. Times are Unix milliseconds.
#[derive(Serialize)]
struct Report {
    name: String,
    state: &'static str,
    /// The time in its newest signed message, or of the newest ping that it answered.
    last_heard: Option<u64>,
    version: Option<String>,
    architecture: Option<String>,
    actions: Option<bool>,
    scripts: Option<bool>,
    fingerprint: Option<String>,
    read_back: bool,
    /// Deliveries that were refused, here and at the station.
    rubbish: u64,
    station_rubbish: u32,
    problems: Vec<String>,
    unanswered: Vec<Record>,
}

impl Report {
    fn gather(session: &mut Session, ping: bool) -> Result<Self> {
        let mut problems = Vec::new();
        let is_revoked = session.mailbox.lock()?.peer.revoked;
        let reached = if is_revoked { Ok(()) } else { session.collect_waiting().map_err(Failure::from) };
        let is_alive = if ping && reached.is_ok() && !session.mailbox.is_stock {
            Some(session.ping(PING_PATIENCE)?)
        } else {
            None
        };
        match reached {
            Ok(()) => session.finish()?,
            Err(failure) => problems.push(format!("this may be out of date: {}", failure.cause)),
        }

        let (link, shelf) = (session.mailbox.lock()?, session.mailbox.shelf());
        let (peer, status) = (&link.peer, link.control.status());
        let state = match status.map(|status| status.activity) {
            _ if peer.revoked => "revoked",
            _ if peer.key.is_none() => "not enrolled",
            Some(Activity::Stopped) => "stopped",
            _ if is_alive == Some(false) => "not answering",
            None => "never heard",
            Some(_) if status.is_some_and(|status| status.pending) && is_alive.is_none() => "enrolled",
            Some(Activity::Idle) => "idle",
            Some(Activity::Running) => "running",
            Some(Activity::AwaitingTime) => "needs the time",
        };
        problems
            .extend(status.and_then(|status| status.fault).map(|fault| format!("it cannot record requests: {fault}")));
        problems.extend(
            (state == "needs the time")
                .then(|| "its clock is behind, so a request waits until you run `heliograph watch`".into()),
        );
        problems.extend(peer.refused.clone().into_iter().chain(link.last_refusal().map(|why| why.replace('\n', "; "))));
        let mut report = Self {
            name: session.mailbox.station.to_string(),
            state,
            last_heard: link
                .control
                .station_time()
                .filter(|&time| time <= seal_bin::unix_millis() + 300_000)
                .max(link.control.alive_at()),
            version: status.map(|status| status.version.to_string()),
            architecture: status.map(|status| status.architecture.to_string()),
            actions: status.map(|status| status.actions),
            scripts: status.map(|status| status.scripts),
            fingerprint: peer.key.map(|key| key.fingerprint().to_string()),
            read_back: peer.read_back,
            rubbish: link.control.rubbish(),
            station_rubbish: status.map_or(0, |status| status.rubbish),
            problems,
            unanswered: link.control.open().filter_map(|id| shelf.record(id).transpose()).collect::<Result<_>>()?,
        };
        if peer.is_stock && !peer.revoked {
            let said = stock::summary(&session.mailbox)?;
            (report.state, report.last_heard, report.actions) = (said.state, said.heard, said.actions);
            report.version = Some("v1".into());
            let problems = said.problem.into_iter().chain(ping.then(|| stock::cannot(&shelf.station, "ping")));
            report.problems.extend(problems.map(|problem| problem.cause));
            report.unanswered = said.unanswered.into_iter().filter_map(|id| shelf.existing(id).ok()).collect();
        }
        Ok(report)
    }

    fn row(&self) -> Vec<String> {
        let heard = self.last_heard.map(|time| screen::span(seal_bin::unix_millis().saturating_sub(time)) + " ago");
        let actions = self.actions.map(|actions| {
            if self.scripts == Some(true) {
                "scripts"
            } else if actions {
                "allowed"
            } else {
                "no"
            }
            .to_owned()
        });
        let fingerprint =
            self.fingerprint.clone().map(|fingerprint| fingerprint + if self.read_back { "" } else { " *" });
        let cells = [
            Some(self.name.clone()),
            Some(self.state.into()),
            heard,
            self.version.clone(),
            self.architecture.clone(),
            actions,
            fingerprint,
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).to_vec()
    }
}

const HEADING: [&str; 7] = ["STATION", "STATE", "LAST HEARD", "VERSION", "ARCH", "ACTIONS", "FINGERPRINT"];

fn stations(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let estate = estate(args)?;
    let reports = reports(&estate, &estate.stations(), args)?;
    if args.has("json") {
        return print_json(&reports);
    }
    print(table(
        &[HEADING.map(String::from).to_vec()].into_iter().chain(reports.iter().map(Report::row)).collect::<Vec<_>>(),
    ))?;
    for report in &reports {
        report.problems.iter().for_each(|problem| say(format_args!("{}: {}", report.name, Harmless(problem))));
    }
    if reports.iter().any(|report| report.fingerprint.is_some() && !report.read_back) {
        say("* nobody has read this fingerprint back; see `heliograph station verify --help`");
    }
    Ok(0)
}

fn reports(estate: &std::sync::Arc<Estate>, stations: &[Name], args: &Args) -> Result<Vec<Report>> {
    // Silent stations all cost the same few seconds, so more of them wait at once.
    let (ping, parallel) = (args.has("ping"), if args.has("ping") { 4 * DEFAULT_PARALLEL } else { DEFAULT_PARALLEL });
    fleet::each(estate, stations, parallel, |session| Report::gather(session, ping)).into_iter().collect()
}

fn status(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let estate = estate(args)?;
    let Some(station) = named_station(&estate, args)?.or_else(|| estate.station(None).ok()) else {
        return stations(args);
    };
    let report = reports(&estate, std::slice::from_ref(&station), args)?.remove(0);
    let index = Index::load(&estate)?;
    let last = index
        .runs(&estate, Some(&station), "")
        .rev()
        .filter_map(|(shelf, id)| shelf.existing(id).ok())
        .find(|record| record.outcome.is_some());
    if args.has("json") {
        let mut value = serde_json::to_value(&report).map_err(Failure::new)?;
        value["last"] = serde_json::to_value(&last).map_err(Failure::new)?;
        return print_json(&value);
    }
    let mut rows: Vec<Vec<String>> =
        HEADING.iter().zip(report.row()).map(|(name, value)| vec![name.to_lowercase(), value]).collect();
    let run = |record: &Record| format!("{}  {}  {}", record.id, record.state(), record.request());
    rows.push(vec![
        "rubbish".into(),
        format!("{} refused here, {} at the station", report.rubbish, report.station_rubbish),
    ]);
    rows.extend(report.problems.iter().map(|problem| vec!["problem".into(), problem.clone()]));
    rows.extend(last.iter().map(|record| vec!["last run".into(), run(record)]));
    rows.extend(report.unanswered.iter().map(|record| vec!["unanswered".into(), run(record)]));
    print(table(&rows))
}

#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
struct Step {
    name: String,
    mode: Option<String>,
    description: String,
    env: Vec<String>,
    /// Why it cannot run as things stand.
    refused: Option<String>,
}

fn steps(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let reply = session(args)?.ask(&Order::ListSteps, None, wait(args)?)?;
    let steps: Vec<Step> = serde_json::from_str(&reply).map_err(|error| {
        Failure::new(format_args!("the station's list is unreadable: {error}"))
            .next("compare its version with this one")
    })?;
    if args.has("json") {
        return print_json(&steps);
    }
    let row = |step: Step| {
        let about =
            step.refused.map_or(step.description.clone(), |why| format!("{} [cannot run: {why}]", step.description));
        vec![
            step.name,
            step.mode.unwrap_or("-".into()),
            if step.env.is_empty() { "-".into() } else { step.env.join(" ") },
            about.trim().into(),
        ]
    };
    print(table(
        &[["STEP", "MODE", "VARIABLES", "DESCRIPTION"].map(String::from).to_vec()]
            .into_iter()
            .chain(steps.into_iter().map(row))
            .collect::<Vec<_>>(),
    ))
}
