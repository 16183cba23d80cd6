//! What each of a stock station's replies means for the logs. Filing one twice changes nothing.

use seal_bin::{Result, trust_file};
use seal_core::codec::digest;
use seal_core::hex::Hex;
use seal_core::link::{Outcome, Reply, RunId};
use seal_core::trust::{Change, field};

use super::ledger::{Kind, Ledger, Running, keep_last};
use super::log::{Log, millis};
use super::{beside_settings, trusted_set};
use crate::logs::{Filer, Record};
use crate::mailbox::Mailbox;

/// How many missing numbers are remembered, in case they come late.
const MAX_MISSING: u64 = 256;
const PIECE: usize = 256 << 10;

pub struct Clerk<'a> {
    pub ledger: Ledger,
    mailbox: &'a Mailbox,
    filer: Filer,
}

impl<'a> Clerk<'a> {
    pub fn new(mailbox: &'a Mailbox) -> Result<Self> {
        let filer = Filer::new(mailbox.shelf(), mailbox.estate.max_logs);
        Ok(Self { ledger: Ledger::load(&mailbox.estate, &mailbox.station)?, mailbox, filer })
    }

    /// Saves the logs, and then the ledger that says they are saved.
    pub fn commit(mut self) -> Result<()> {
        self.filer.commit()?;
        self.ledger.save(&self.mailbox.estate, &self.mailbox.station)
    }

    /// Takes a verified reply, unless its number has been seen.
    pub fn take(&mut self, seq: u64, kind: &str, text: &[u8]) -> Result<()> {
        let Ledger { seen, missing, .. } = &mut self.ledger;
        if seq > *seen {
            missing.extend((*seen + 1).max(seq.saturating_sub(MAX_MISSING))..seq);
            keep_last(missing, MAX_MISSING as usize);
            *seen = seq;
        } else if missing.extract_if(.., |missing| *missing == seq).count() == 0 {
            return Ok(());
        }
        match kind {
            "status" => self.status(seq, String::from_utf8_lossy(text).chars().take(64 << 10).collect()),
            _ => self.log(seq, &Log::parse(text), kind == "log"),
        }
    }

    /// Answers an order with `text`.
    pub fn confirm(&mut self, id: RunId, text: &str) -> Result<()> {
        self.filer.file(Reply::Output { id, time: 0, offset: 0, bytes: text.as_bytes() })?;
        self.end(id, 0, Outcome::Exited { code: 0 }, "")
    }

    fn status(&mut self, seq: u64, text: String) -> Result<()> {
        let said = |key| field(&text, key).unwrap_or_default();
        let (state, id, time) = (said("state"), run_id(said("id")), millis(said("utc")).unwrap_or(0));
        let is_newest = self.ledger.running.as_ref().is_none_or(|run| run.named_at < seq)
            && self.ledger.seen - seq <= u64::from(state == "cancelled");
        let set = self.follow_trusted_set(said("trust"))?;
        let has_log = self.ledger.running.as_ref().is_some_and(|run| run.id == id && run.has_log);
        let stop = self.ledger.open.iter().rfind(|open| open.kind == Kind::Stop).map(|open| open.id);
        let (note, exit) = (said("note"), said("exit").parse::<i64>().ok());

        let names_a_run = match (state, exit) {
            ("running", _) => {
                self.filer.file(Reply::Started { id, time: millis(said("started")).unwrap_or(time) })?;
                self.amend(id, |record| describe(record, said("step"), said("by")))?;
                true
            }
            ("idle", None) if said("step").is_empty() => self.confirm(id, &set).map(|()| true)?,
            ("undelivered", Some(2..=4)) if said("log") == "<none>" => {
                self.end(id, time, Outcome::Refused, &refusal(note)).map(|()| true)?
            }
            ("idle" | "undelivered", _) => {
                let why = if state == "idle" { "it has not arrived, or is listed apart" } else { note };
                let lost =
                    format!("its log is incomplete ({why}), and v1 cannot resend it; the station has {}", said("log"));
                let outcome = Outcome::Exited { code: exit.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX) };
                self.end(id, millis(said("finished")).unwrap_or(time), outcome, if has_log { "" } else { &lost })?;
                true
            }
            ("cancelled", _) => self.end(id, time, Outcome::Cancelled, "").map(|()| true)?,
            ("refused", _) => self.end(id, time, Outcome::Refused, &refusal(said("reason"))).map(|()| true)?,
            ("stopped", _) if is_newest => stop.map_or(Ok(()), |stop| self.confirm(stop, "")).map(|()| false)?,
            _ => false,
        };
        if let Some(taken) = if state == "stopped" { stop.filter(|_| is_newest) } else { names_a_run.then_some(id) } {
            self.close_up_to(taken, time)?;
        }
        if !is_newest {
            return Ok(());
        }
        if names_a_run || matches!(state, "starting" | "stopped") {
            self.leave_run(names_a_run.then_some(id), time)?;
        }
        if state == "running" {
            self.ledger.running = Some(Running { id, named_at: seq, log_name: said("log").into(), has_log });
        }
        self.ledger.status = text;
        Ok(())
    }

    /// The station has taken `taken`, so it will never take a request that was sent before it.
    fn close_up_to(&mut self, taken: RunId, time: u64) -> Result<()> {
        let count = self.ledger.open.iter().position(|open| open.id == taken).map_or(0, |index| index + 1);
        for open in self.ledger.open.drain(..count).filter(|open| open.id != taken).collect::<Vec<_>>() {
            if self.ledger.missed_since(open.seen) > 0 {
                self.filer.doubt(open.id)?;
            } else {
                self.end(open.id, time, Outcome::Refused, "a newer request took its place\nsend it again")?;
            }
        }
        Ok(())
    }

    /// A status about anything but the run that the station was in means that run is over.
    fn leave_run(&mut self, named: Option<RunId>, time: u64) -> Result<()> {
        match self.ledger.running.take().filter(|run| Some(run.id) != named) {
            Some(run) if self.ledger.missed_since(run.named_at) > 0 => self.filer.doubt(run.id),
            Some(run) => self.end(run.id, time, Outcome::Interrupted, ""),
            None => Ok(()),
        }
    }

    /// A whole log, or a snapshot of one so far.
    fn log(&mut self, seq: u64, log: &Log<'_>, is_whole: bool) -> Result<()> {
        // Another run could hide in a gap of two: this one's last status, and the other's first.
        let is_its_own = |run: &&Running| match log.stamp().filter(|_| run.log_name.contains('/')) {
            Some(stamp) if run.log_name.contains(stamp) => true,
            _ => seq > run.named_at && self.ledger.missed_since(run.named_at) < 2,
        };
        let run = self.ledger.running.as_ref().filter(is_its_own).map(|run| (run.id, run.has_log));
        let id = match run {
            Some((id, false)) => id,
            _ if is_whole => run_id(&format!("log {seq} {}", log.facts)),
            _ => return Ok(()),
        };
        let (mut offset, mut bytes, mut lines) = (0, Vec::new(), log.lines(is_whole).peekable());
        while let Some((time, line)) = lines.next() {
            bytes.extend_from_slice(line);
            if lines.peek().is_none_or(|&(next, _)| next != time) {
                for bytes in bytes.chunks(PIECE) {
                    self.filer.file(Reply::Output { id, time, offset, bytes })?;
                    offset += bytes.len() as u64;
                }
                bytes.clear();
            }
        }
        match self.ledger.running.as_mut().filter(|run| run.id == id) {
            Some(run) => run.has_log = is_whole,
            None => {
                let code = field(&log.facts, "exit code").and_then(|code| code.parse().ok());
                let outcome = code.map_or(Outcome::Interrupted, |code| Outcome::Exited { code });
                self.end(id, 0, outcome, "no status says which request this log is of")?;
            }
        }
        self.amend(id, |record| {
            let said = |key| field(&log.facts, key).unwrap_or_default();
            describe(record, said("STEP"), said("requested by"));
            record.stock_facts.clone_from(&log.facts);
        })
    }

    /// Makes in our copy whichever of our changes gives the set that the station has. Returns the copy.
    fn follow_trusted_set(&mut self, digest: &str) -> Result<String> {
        let Mailbox { estate, station, .. } = self.mailbox;
        let Some(copy) = trusted_set(estate, station)? else { return Ok(String::new()) };
        for change in self.ledger.proposed.iter().filter_map(|lines| Change::parse(lines).ok()?) {
            let mut changed = copy.clone();
            if changed.apply(&change, seal_bin::now()).is_ok() && Hex(&changed.digest()).to_string() == digest {
                trust_file::save(&changed, &beside_settings(estate, station, "trusted-set"))?;
                self.ledger.proposed.clear();
                return Ok(changed.to_string());
            }
        }
        Ok(copy.to_string())
    }

    fn end(&mut self, id: RunId, time: u64, outcome: Outcome, detail: &str) -> Result<()> {
        self.filer.file(Reply::Ended { id, time, length: None, outcome, detail })
    }

    fn amend(&mut self, id: RunId, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.filer.commit()?;
        let shelf = self.mailbox.shelf();
        let Some(mut record) = shelf.record(id)? else { return Ok(()) };
        change(&mut record);
        shelf.save(&record)
    }
}

/// A stock station sends every member's logs to the anchor, whose control did not ask for them.
fn describe(record: &mut Record, step: &str, author: &str) {
    if record.step.is_empty() {
        [record.step, record.author] = [step, author].map(|text| text.chars().take(200).collect());
    }
}

/// Our own ids go as they are. Any other stands for a run of its own, and chooses no path.
fn run_id(text: &str) -> RunId {
    RunId::parse(text).unwrap_or_else(|| RunId { bytes: digest(&text).first_chunk().copied().unwrap_or_default() })
}

fn refusal(reason: &str) -> String {
    format!("{reason}\nan action needs --confirm here, and --allow-actions at the station")
}
