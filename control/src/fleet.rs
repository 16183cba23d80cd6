//! Doing one thing at many stations at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use seal_bin::{Failure, Result, cli};
use seal_core::Name;

use seal_core::link::Order;
use sha2::{Digest, Sha256};

use crate::estate::Estate;
use crate::logs::Record;
use crate::mailbox::Mailbox;
use crate::screen::{self, Labeller, Screen};
use crate::session::{Event, Patience, SILENCE, Session};

pub const DEFAULT_PARALLEL: usize = 64;
/// A longer line is broken, so that one station's cannot hold up its output or fill memory.
const LONGEST_LINE: usize = 64 << 10;

/// Calls `work` with a session for each station, `parallel` at a time, and returns the results in order.
pub fn each<T: Send>(
    estate: &Arc<Estate>,
    stations: &[Name],
    parallel: usize,
    work: impl Fn(&mut Session) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let worker = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(station) = stations.get(index) else { return };
            let result = Mailbox::new(estate, station).and_then(|mailbox| {
                let mut session = Session::new(mailbox);
                if stations.len() > 1 {
                    (session.is_one_of_many, session.tick) = (true, Duration::from_millis(250));
                }
                work(&mut session)
            });
            results.lock().unwrap().insert(index, result);
        }
    };
    seal_bin::files::allow_many_open();
    thread::scope(|scope| {
        for _ in 1..parallel.min(stations.len()) {
            // A thread that cannot be had only costs speed.
            let _ = seal_bin::link_thread().spawn_scoped(scope, worker);
        }
        worker();
    });
    results.into_inner().unwrap().into_values().collect()
}

/// A step to run on many stations.
pub struct Campaign<'a> {
    pub order: Order<'a>,
    pub life: Duration,
    pub parallel: usize,
    /// After this many failures, no more stations are started.
    pub max_failures: Option<usize>,
    /// How long to wait in all. Without it, a silent station is left with its request queued.
    pub wait: Option<Duration>,
    pub as_json: bool,
}

#[derive(Default)]
struct Tally {
    running: BTreeMap<Name, Sender<Event>>,
    done: usize,
    failed: usize,
    is_interrupted: bool,
}

impl Campaign<'_> {
    /// Returns 0 only if the step exited 0 everywhere.
    pub fn run(&self, estate: &Arc<Estate>, stations: &[Name]) -> Result<u8> {
        let tally = Arc::new(Mutex::new(Tally::default()));
        let signalled = tally.clone();
        crate::verbs::on_ctrl_c(move || {
            let mut tally = signalled.lock().unwrap();
            tally.is_interrupted = true;
            tally.running.values().for_each(|session| drop(session.send(Event::Interrupted)));
        })?;
        let until = self.wait.map(|wait| Instant::now() + wait);
        let width = stations.iter().map(|name| name.as_str().len()).max().unwrap_or(0);
        let results = each(estate, stations, self.parallel, |session| {
            let station = session.mailbox.station.clone();
            {
                let mut tally = tally.lock().unwrap();
                if tally.is_interrupted || self.max_failures.is_some_and(|most| tally.failed >= most) {
                    return Err(Failure::new("not started"));
                }
                tally.running.insert(station.clone(), session.sender());
            }
            let result = self.run_one(session, until, &format!("{station:width$} | "));
            let mut tally = tally.lock().unwrap();
            tally.running.remove(&station);
            tally.done += 1;
            tally.failed += usize::from(
                !result.as_ref().is_ok_and(|(record, _)| record.exit == Some(0) || record.outcome.is_none()),
            );
            screen::progress(format_args!(
                "{} of {} done, {} failed, {} running",
                tally.done,
                stations.len(),
                tally.failed,
                tally.running.len()
            ));
            result
        });
        screen::clear_progress();
        self.summarise(stations, &results)?;
        Ok(results.iter().any(|result| !result.as_ref().is_ok_and(|(record, _)| record.exit == Some(0))).into())
    }

    /// The record, and a hash of the output.
    fn run_one(&self, session: &mut Session, until: Option<Instant>, label: &str) -> Result<(Record, [u8; 32])> {
        let id = session.submit(&self.order, Some(self.life), until.or(Some(Instant::now() + SILENCE)))?;
        session.see_queued(id)?;
        let (mut screen, mut labeller, mut lines) = (Screen::new(), Labeller::default(), Vec::new());
        let mut hash = Sha256::new();
        let record = session.follow(id, Patience { until, while_answering: until.is_none() }, &mut |piece| {
            hash.update(piece.bytes);
            if piece.cut > 0 {
                screen::say(format_args!("{label}{} bytes of output are missing here", piece.cut));
            }
            if self.as_json {
                return Ok(());
            }
            labeller.push(label, piece.bytes, &mut lines);
            if lines.len() - lines.iter().rposition(|&byte| byte == b'\n').unwrap_or(0) > LONGEST_LINE {
                labeller.end_line(&mut lines);
            }
            let whole = lines.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            screen.show(lines.drain(..whole).as_slice())
        })?;
        labeller.end_line(&mut lines);
        screen.show(&lines).map(|()| (record, hash.finalize().into()))
    }

    fn summarise(&self, stations: &[Name], results: &[Result<(Record, [u8; 32])>]) -> Result<u8> {
        // Stations are alike if their outcome and their output are.
        let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
        let mut numbers = BTreeMap::new();
        let mut entries = Vec::new();
        for (station, result) in stations.iter().zip(results) {
            let (state, hash) = match result {
                Ok((record, hash)) => {
                    (record.detail.lines().take(1).fold(record.state(), |state, why| state + ": " + why), *hash)
                }
                Err(failure) => (failure.cause.replace(station.as_str(), "it"), [0; 32]),
            };
            let number = *numbers.entry((state.clone(), hash)).or_insert_with(|| {
                groups.push((state, Vec::new()));
                groups.len() - 1
            });
            groups[number].1.push(station.as_str());
            let (record, error) =
                (result.as_ref().ok().map(|(record, _)| record), result.as_ref().err().map(|failure| &failure.cause));
            entries.push(
                serde_json::json!({"station": station.as_str(), "group": number + 1, "run": record, "error": error}),
            );
        }
        if self.as_json {
            return cli::print_json(&entries);
        }
        let heading = ["GROUP", "COUNT", "RESULT", "STATIONS"].map(String::from).to_vec();
        let rows = groups.iter().zip(1..).map(|((state, names), number): (_, u32)| {
            vec![number.to_string(), names.len().to_string(), state.clone(), names.join(" ")]
        });
        let table = screen::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>());
        screen::say(format_args!(
            "{} stations; those in one group gave the same output\n{}",
            stations.len(),
            table.trim_end()
        ));
        Ok(0)
    }
}
