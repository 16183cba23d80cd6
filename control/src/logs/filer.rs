//! Filing a station's replies. It works under that link's lock, and the same reply may come twice.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use seal_bin::{Because, Failure, Result, files};
use seal_core::link::{Reply, RunId};

use super::reader::{ENTRY, Entry, last_entry};
use super::record::IN_DOUBT;
use super::{Record, Shelf};

/// Holds the bytes that this station's logs take. If it is missing, they are measured again.
pub const USED: &str = "used";
/// What a run costs on disk before it has any output.
const RUN_COST: u64 = 12 << 10;

pub struct Filer {
    shelf: Shelf,
    limit: u64,
    used: Option<u64>,
    open: Option<OpenLog>,
}

/// The log that the last reply was for.
struct OpenLog {
    id: RunId,
    record: Record,
    record_changed: bool,
    output: Option<Output>,
}

struct Output {
    out: File,
    times: File,
    stored_entries: u64,
    last: Entry,
    /// Entries for bytes that are written and not yet synced.
    new_entries: Vec<u8>,
}

impl Filer {
    pub fn new(shelf: Shelf, limit: u64) -> Self {
        Self { shelf, limit, used: None, open: None }
    }

    pub fn file(&mut self, reply: Reply<'_>) -> Result<()> {
        // A station with no clock says 0.
        let or_now = |time: u64| if time == 0 { seal_bin::unix_millis() } else { time };
        if self.log(reply.id())?.record.is_answered() {
            return Ok(());
        }
        match reply {
            Reply::Started { id, time } => self
                .change(id, |record| (record.started, record.outcome) = (record.started.or(Some(or_now(time))), None)),
            Reply::Output { id, time, offset, bytes } => self.append(id, or_now(time), offset, bytes),
            Reply::Ended { id, time, length, outcome, detail } => {
                // An empty piece at the end marks output that was cut there.
                length
                    .filter(|&length| length > 0)
                    .map_or(Ok(()), |length| self.append(id, or_now(time), length, &[]))?;
                self.change(id, |record| record.answer(or_now(time), outcome, detail))
            }
        }
    }

    pub fn doubt(&mut self, id: RunId) -> Result<()> {
        self.change(id, |record| record.outcome = record.outcome.take().or(Some(IN_DOUBT.into())))
    }

    /// Makes everything filed so far durable: the output, then its listing, then the record.
    pub fn commit(&mut self) -> Result<()> {
        let Some(OpenLog { id, record, record_changed, output }) = self.open.take() else { return Ok(()) };
        if let Some(Output { out, times, stored_entries, new_entries, .. }) = output {
            let store = || {
                out.sync_data()?;
                times.write_all_at(&new_entries, stored_entries * ENTRY)?;
                times.sync_data()?;
                if stored_entries == 0 { files::sync_dir(&self.shelf.directory) } else { Ok(()) }
            };
            store().cannot("write", &self.shelf.path(id, "out"))?;
        }
        if record_changed {
            self.shelf.save(&record)?;
        }
        let path = self.shelf.directory.join(USED);
        self.used
            .map_or(Ok(()), |used| files::open_private(&path)?.write_all_at(format!("{used:020}").as_bytes(), 0))
            .cannot("write", &path)
    }

    fn change(&mut self, id: RunId, change: impl FnOnce(&mut Record)) -> Result<()> {
        let log = self.log(id)?;
        change(&mut log.record);
        log.record_changed = true;
        Ok(())
    }

    fn append(&mut self, id: RunId, time: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        let (path, held) = (self.shelf.path(id, "out"), self.output(id)?.last);
        let end = offset.saturating_add(bytes.len() as u64);
        if end <= held.offset {
            return Ok(());
        }
        let new = &bytes[held.offset.saturating_sub(offset) as usize..];
        self.charge(new.len() as u64 + ENTRY)?;
        let output = self.output(id)?;
        output.out.write_all_at(new, held.position).cannot("write", &path)?;
        output.last = Entry { offset: end, position: held.position + new.len() as u64, time };
        output.new_entries.extend(seal_bin::encoded(&output.last));
        Ok(())
    }

    fn log(&mut self, id: RunId) -> Result<&mut OpenLog> {
        let log = match self.open.take_if(|log| log.id == id) {
            Some(log) => log,
            None => {
                self.commit()?;
                OpenLog { id, record: self.record(id)?, record_changed: false, output: None }
            }
        };
        Ok(self.open.insert(log))
    }

    fn record(&mut self, id: RunId) -> Result<Record> {
        if let Some(record) = self.shelf.record(id)? {
            return Ok(record);
        }
        self.charge(RUN_COST)?;
        let record = Record::unknown(&self.shelf.station, id);
        self.shelf.save(&record).and_then(|()| self.shelf.list(id)).map(|()| record)
    }

    fn output(&mut self, id: RunId) -> Result<&mut Output> {
        let (out_path, times_path) = (self.shelf.path(id, "out"), self.shelf.path(id, "times"));
        let log = self.log(id)?;
        let output = match log.output.take() {
            Some(output) => output,
            None => {
                let out = files::open_private(&out_path).cannot("write", &out_path)?;
                let times = files::open_private(&times_path).cannot("write", &times_path)?;
                let (stored_entries, last) = last_entry(&times, &times_path)?;
                Output { out, times, stored_entries, last, new_entries: Vec::new() }
            }
        };
        Ok(log.output.insert(output))
    }

    /// At the limit nothing more is taken, so it stays at the station and nothing is lost.
    fn charge(&mut self, bytes: u64) -> Result<()> {
        let directory = &self.shelf.directory;
        let noted = || fs::read_to_string(directory.join(USED)).ok()?.parse().ok();
        let measured = || {
            fs::read_dir(directory)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|entry| entry.metadata().ok())
                .map(|file| file.len().max(RUN_COST / 3))
                .sum()
        };
        let mut used: u64 = self.used.or_else(noted).unwrap_or_else(measured);
        if used.saturating_add(bytes) > self.limit {
            used = if self.used.is_none() { measured() } else { used };
        }
        if used.saturating_add(bytes) > self.limit {
            let cause = format!(
                "the logs of {} have reached their limit of {} MiB; the station keeps the rest",
                self.shelf.station,
                self.limit >> 20
            );
            return Err(
                Failure::new(cause).next("run `heliograph logs prune`, or raise MAX_LOGS in the estate's estate.env")
            );
        }
        self.used = Some(used + bytes);
        Ok(())
    }
}
