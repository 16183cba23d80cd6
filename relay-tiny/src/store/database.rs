//! A row for each message, with the body if it is small: in redb, or until the next checkpoint in the
//! write-ahead log and in memory.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use redb::{CompactionMode, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition, Value};
use seal_core::Direction;

use super::ahead::{self, Change, Log};
use super::overlay::Overlay;
use super::{Id, Message, QueueName, spool};
use crate::lock;

const CACHE: usize = 128 << 10;
/// Compaction stops reads while it runs, so it waits until there is little to move.
const COMPACT_BELOW_ROWS: u64 = 2048;
/// More than any row takes, with the pages around it.
const ROW_ALLOWANCE: u64 = 64 << 10;

/// (estate, station, direction), id, seq, time accepted, (length, offset in a file), small body.
/// redb's encoding of it is the same on every machine.
type Row<'a> = ((&'a str, &'a str, &'a str), (u64, u64), u64, u64, (u32, Option<u32>), &'a [u8]);
const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("messages");
/// Under key 0, the generation of the log that comes after what redb holds. Its type is that of
/// [`ROWS`] because each further type of table adds much code.
const GENERATION: TableDefinition<u64, &[u8]> = TableDefinition::new("generation");

/// Any thread may read. Only the journal's writes.
pub struct Database {
    path: PathBuf,
    log_path: PathBuf,
    state: RwLock<State>,
    /// `None` while the disk takes no writes, when redb is open over an [`Overlay`] or not at all.
    log: Mutex<Option<Log>>,
}

#[derive(Default)]
struct State {
    redb: Option<redb::Database>,
    /// What the log holds, by key.
    recent: BTreeMap<u64, Vec<u8>>,
}

impl Database {
    pub fn closed(root: &Path) -> Self {
        let [path, log_path] = spool::DATABASE_FILES.map(|name| root.join(name));
        Self { path, log_path, state: RwLock::default(), log: Mutex::new(None) }
    }

    /// Starts afresh from what is on disk: for writing if the disk allows, or else for reading.
    pub fn reopen(&self) -> Result<(), redb::Error> {
        let (mut log, mut state) = (lock(&self.log), self.exclusive());
        (*log, *state) = Default::default();
        let writable = || -> Result<_, redb::Error> {
            spool::open_private(&self.path).and_then(|_| spool::sync_name(&self.path))?;
            let (state, generation) = self.recover(builder().create(&self.path)?)?;
            Ok((state, Some(Log::start(&self.log_path, generation)?)))
        };
        let readable = || self.recover(builder().create_with_backend(Overlay::open(&self.path)?)?);
        (*state, *log) = match writable() {
            Err(error) if !is_damage(&error) => (readable().map_err(|_| error)?.0, None),
            result => result?,
        };
        Ok(())
    }

    pub fn close(&self) {
        (*lock(&self.log), *self.exclusive()) = Default::default();
    }

    pub fn is_writable(&self) -> bool {
        lock(&self.log).is_some()
    }

    /// Visits every message in order, straight after [`Self::reopen`].
    pub fn scan(&self, mut visit: impl FnMut(QueueName, Message)) -> Result<(), redb::Error> {
        let state = self.shared();
        let table = state.redb()?.begin_read()?.open_table(ROWS)?;
        for row in table.iter()? {
            let (key, row) = row?;
            let ((estate, station, direction), (run, serial), seq, accepted, (len, offset), _) =
                Row::from_bytes(row.value());
            let direction = Direction::parse(direction).ok_or(redb::Error::Corrupted("a row's direction".into()))?;
            let message = Message { key: key.value(), id: Id { run, serial }, seq, accepted, len, offset };
            visit(QueueName { estate: estate.into(), station: station.into(), direction }, message);
        }
        Ok(())
    }

    /// All of it is on disk when this returns. After an error, reopen.
    pub fn commit<'a>(
        &self,
        new: impl Iterator<Item = (&'a QueueName, &'a Message, &'a [u8])>,
        removed: &[u64],
    ) -> Result<(), redb::Error> {
        let rows = new.map(|(queue, &Message { key, id, seq, accepted, len, offset }, body)| {
            let queue = (&*queue.estate, &*queue.station, queue.direction.as_str());
            (key, Row::as_bytes(&(queue, (id.run, id.serial), seq, accepted, (len, offset), body)))
        });
        let changes: Vec<_> = removed.iter().map(|&key| (key, Vec::new())).chain(rows).collect();
        let mut log = lock(&self.log);
        let log = log.as_mut().ok_or(redb::Error::PreviousIo)?;
        let logged = log.append(changes.iter().map(|(key, row)| (*key, &row[..])))?;
        self.exclusive().recent.extend(changes);
        if logged { Ok(()) } else { self.checkpoint(log) }
    }

    pub fn read_body(&self, key: u64, position: usize, buffer: &mut [u8]) -> io::Result<()> {
        let mut copy = |row: &[u8]| {
            let body = (!row.is_empty()).then(|| Row::from_bytes(row).5)?;
            body.get(position..position + buffer.len()).map(|part| buffer.copy_from_slice(part))
        };
        let state = self.shared();
        let mut read = || -> Result<_, redb::Error> {
            Ok(match state.recent.get(&key) {
                Some(row) => copy(row),
                None => state.redb()?.begin_read()?.open_table(ROWS)?.get(key)?.and_then(|row| copy(row.value())),
            })
        };
        read().map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound.into())
    }

    /// For a quiet moment: empties the log, and gives free pages back if they are most of the file.
    pub fn tidy(&self) -> Result<(), redb::Error> {
        let mut log = lock(&self.log);
        let Some(log) = log.as_mut() else { return Ok(()) };
        if !log.is_empty() {
            self.checkpoint(log)?;
        }
        let Some(redb) = &mut self.exclusive().redb else { return Ok(()) };
        let rows = redb.begin_read()?.open_table(ROWS)?.len()?;
        if rows < COMPACT_BELOW_ROWS && self.path.metadata()?.len() > (rows + 16) * ROW_ALLOWANCE {
            redb.compact(CompactionMode::Balanced)?;
        }
        Ok(())
    }

    fn checkpoint(&self, log: &mut Log) -> Result<(), redb::Error> {
        log.restart(self.shared().write_recent()?);
        self.exclusive().recent.clear();
        Ok(())
    }

    /// Moves what the log holds into redb, and returns the next generation.
    fn recover(&self, redb: redb::Database) -> Result<(State, u64), redb::Error> {
        let mut recent = BTreeMap::new();
        let stored = redb.begin_write()?.open_table(GENERATION)?.get(0)?.map(|bytes| u64::from_bytes(bytes.value()));
        if let Some(generation) = stored {
            ahead::replay(&self.log_path, generation, |(key, row): Change<'_>| _ = recent.insert(key, row.to_vec()))?;
        }
        let mut state = State { redb: Some(redb), recent };
        let generation = state.write_recent()?;
        state.recent.clear();
        Ok((state, generation))
    }

    fn shared(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().expect("a panic ends the process")
    }

    fn exclusive(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().expect("a panic ends the process")
    }
}

impl State {
    fn redb(&self) -> Result<&redb::Database, redb::Error> {
        self.redb.as_ref().ok_or(redb::Error::DatabaseClosed)
    }

    /// One transaction takes in the recent changes and names the log's next generation.
    fn write_recent(&self) -> Result<u64, redb::Error> {
        let generation = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let transaction = self.redb()?.begin_write()?;
        transaction.open_table(GENERATION)?.insert(0, &generation.to_le_bytes()[..])?;
        let mut rows = transaction.open_table(ROWS)?;
        for (key, _) in self.recent.iter().filter(|(_, row)| row.is_empty()) {
            rows.remove(key)?;
        }
        // Keys only rise, and a cursor at the end builds each page once.
        let mut end = rows.upper_bound_mut(Bound::<u64>::Unbounded)?;
        for (key, row) in self.recent.iter().filter(|(_, row)| !row.is_empty()) {
            end.insert_before(key, &row[..])?;
        }
        end.close()?;
        drop(rows);
        transaction.commit()?;
        Ok(generation)
    }
}

/// Whether the file's contents are at fault, and not the disk or the permissions.
pub fn is_damage(error: &redb::Error) -> bool {
    match error {
        redb::Error::Io(error) => matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof),
        error => matches!(error, redb::Error::Corrupted(_)),
    }
}

fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_cache_size(CACHE).set_check_integrity_on_open(true);
    builder
}
