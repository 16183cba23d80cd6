//! A row for each message, with the body if it is small: in redb, or until the next checkpoint in the
//! write-ahead log and in memory.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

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

/// Rows by key. An empty one is a deletion.
type Changes = BTreeMap<u64, Vec<u8>>;

/// Any thread may read. Locks are taken in the order of the fields.
pub struct Database {
    path: PathBuf,
    log_path: PathBuf,
    /// `None` while the disk takes no writes, when redb is open over an [`Overlay`] or not at all.
    log: Mutex<Option<Log>>,
    checkpointing: Mutex<()>,
    redb: RwLock<Option<redb::Database>>,
    logged: Mutex<Logged>,
}

/// What the log holds and redb does not.
#[derive(Default)]
struct Logged {
    current: Changes,
    /// The log's other half, and the generation that follows it.
    earlier: Option<(Arc<Changes>, u64)>,
}

impl Database {
    pub fn closed(root: &Path) -> Self {
        let [path, log_path] = spool::DATABASE_FILES.map(|name| root.join(name));
        let (log, checkpointing, redb, logged) = Default::default();
        Self { path, log_path, log, checkpointing, redb, logged }
    }

    /// Starts afresh from what is on disk: for writing if the disk allows, or else for reading.
    pub fn reopen(&self) -> Result<(), redb::Error> {
        let (mut log, mut redb) = (lock(&self.log), self.exclusive());
        (*log, *redb, *lock(&self.logged)) = Default::default();
        let writable = || -> Result<_, redb::Error> {
            spool::open_private(&self.path).and_then(|_| spool::sync_name(&self.path))?;
            let (redb, generation) = self.recover(builder().create(&self.path)?)?;
            Ok((Some(redb), Some(Log::start(&self.log_path, generation)?)))
        };
        let readable = || self.recover(builder().create_with_backend(Overlay::open(&self.path)?)?);
        (*redb, *log) = match writable() {
            Err(error) if !is_damage(&error) => (Some(readable().map_err(|_| error)?.0), None),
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
        let redb = self.shared();
        let table = open(&redb)?.begin_read()?.open_table(ROWS)?;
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

    /// All of it is on disk when this returns. Says whether a [`Self::checkpoint`] has fallen due.
    /// After an error, reopen.
    pub fn commit<'a>(
        &self,
        new: impl Iterator<Item = (&'a QueueName, &'a Message, &'a [u8])>,
        removed: &[u64],
    ) -> Result<bool, redb::Error> {
        let rows = new.map(|(queue, &Message { key, id, seq, accepted, len, offset }, body)| {
            let queue = (&*queue.estate, &*queue.station, queue.direction.as_str());
            (key, Row::as_bytes(&(queue, (id.run, id.serial), seq, accepted, (len, offset), body)))
        });
        let changes: Vec<_> = removed.iter().map(|&key| (key, Vec::new())).chain(rows).collect();
        let mut log = lock(&self.log);
        let log = log.as_mut().ok_or(redb::Error::PreviousIo)?;
        let append = |log: &mut Log| log.append(changes.iter().map(|(key, row)| (*key, &row[..])));
        let was_full = !append(log)?;
        if was_full {
            self.turn(log)?;
        }
        let is_too_long = was_full && !append(log)?;
        lock(&self.logged).current.extend(changes);
        if is_too_long {
            self.turn(log).and_then(|()| self.checkpoint())?;
        }
        Ok(was_full)
    }

    pub fn read_body(&self, key: u64, position: usize, buffer: &mut [u8]) -> io::Result<()> {
        let mut copy = |row: &[u8]| {
            let body = (!row.is_empty()).then(|| Row::from_bytes(row).5)?;
            body.get(position..position + buffer.len()).map(|part| buffer.copy_from_slice(part))
        };
        let redb = self.shared();
        let mut read = || -> Result<_, redb::Error> {
            if let Some(row) = lock(&self.logged).get(key) {
                return Ok(copy(row));
            }
            Ok(open(&redb)?.begin_read()?.open_table(ROWS)?.get(key)?.and_then(|row| copy(row.value())))
        };
        read().map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound.into())
    }

    /// Moves the log's earlier half into redb. Commits go on meanwhile.
    pub fn checkpoint(&self) -> Result<(), redb::Error> {
        let (_alone, redb) = (lock(&self.checkpointing), self.shared());
        let Some((changes, next)) = lock(&self.logged).earlier.clone() else { return Ok(()) };
        take_in(open(&redb)?, &changes, next)?;
        lock(&self.logged).earlier = None;
        Ok(())
    }

    /// For a quiet moment: empties the log, and gives free pages back if they are most of the file.
    pub fn tidy(&self) -> Result<(), redb::Error> {
        let mut log = lock(&self.log);
        let Some(log) = log.as_mut() else { return Ok(()) };
        if !log.is_empty() {
            self.turn(log).and_then(|()| self.checkpoint())?;
        }
        let Some(redb) = &mut *self.exclusive() else { return Ok(()) };
        let rows = redb.begin_read()?.open_table(ROWS)?.len()?;
        if rows < COMPACT_BELOW_ROWS && self.path.metadata()?.len() > (rows + 16) * ROW_ALLOWANCE {
            redb.compact(CompactionMode::Balanced)?;
        }
        Ok(())
    }

    /// Moves on to the log's other half, once redb has what is there.
    fn turn(&self, log: &mut Log) -> Result<(), redb::Error> {
        self.checkpoint()?;
        let mut logged = lock(&self.logged);
        logged.earlier = Some((std::mem::take(&mut logged.current).into(), log.turn()));
        Ok(())
    }

    /// Moves what the log holds into redb, and returns the next generation.
    fn recover(&self, redb: redb::Database) -> Result<(redb::Database, u64), redb::Error> {
        let mut changes = Changes::new();
        let stored = redb.begin_write()?.open_table(GENERATION)?.get(0)?.map(|bytes| u64::from_bytes(bytes.value()));
        if let Some(generation) = stored {
            ahead::replay(&self.log_path, generation, |(key, row): Change<'_>| _ = changes.insert(key, row.to_vec()))?;
        }
        let generation = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        take_in(&redb, &changes, generation).map(|()| (redb, generation))
    }

    fn shared(&self) -> RwLockReadGuard<'_, Option<redb::Database>> {
        self.redb.read().expect("a panic ends the process")
    }

    fn exclusive(&self) -> RwLockWriteGuard<'_, Option<redb::Database>> {
        self.redb.write().expect("a panic ends the process")
    }
}

impl Logged {
    fn get(&self, key: u64) -> Option<&Vec<u8>> {
        self.current.get(&key).or_else(|| self.earlier.as_ref()?.0.get(&key))
    }
}

fn open(redb: &Option<redb::Database>) -> Result<&redb::Database, redb::Error> {
    redb.as_ref().ok_or(redb::Error::DatabaseClosed)
}

/// One transaction takes in `changes` and names the generation that follows them.
fn take_in(redb: &redb::Database, changes: &Changes, next: u64) -> Result<(), redb::Error> {
    let transaction = redb.begin_write()?;
    transaction.open_table(GENERATION)?.insert(0, &next.to_le_bytes()[..])?;
    let mut rows = transaction.open_table(ROWS)?;
    for (key, _) in changes.iter().filter(|(_, row)| row.is_empty()) {
        rows.remove(key)?;
    }
    // Keys only rise, and a cursor at the end builds each page once.
    let mut end = rows.upper_bound_mut(Bound::<u64>::Unbounded)?;
    for (key, row) in changes.iter().filter(|(_, row)| !row.is_empty()) {
        end.insert_before(key, &row[..])?;
    }
    end.close()?;
    drop(rows);
    Ok(transaction.commit()?)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Commits messages of 100 KB, of which half the log holds ten. Says whether a checkpoint fell due.
    fn commit(database: &Database, keys: std::ops::Range<u64>) -> bool {
        let queue = QueueName { estate: "e".into(), station: "s".into(), direction: Direction::ToStation };
        let message = |key| Message { key, id: Id { run: 1, serial: key }, seq: 1, accepted: 0, len: 1, offset: None };
        let rows = Vec::from_iter(keys.map(|key| (message(key), vec![key as u8; 100_000])));
        database.commit(rows.iter().map(|(message, body)| (&queue, message, &body[..])), &[]).unwrap()
    }

    #[test]
    fn nothing_is_lost_if_a_checkpoint_is_late_or_a_commit_is_longer_than_the_log() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::closed(directory.path());
        database.reopen().unwrap();
        for ends in [&[0, 8, 16][..], &[16, 24, 32, 40, 48], &[48, 50, 80]] {
            let due = Vec::from_iter(ends.windows(2).map(|pair| commit(&database, pair[0]..pair[1])));
            assert!(!due[0] && due[1..].iter().all(|&due| due));
            for _before_and_after in 0..2 {
                for key in 0..ends[ends.len() - 1] {
                    let mut last = [0];
                    database.read_body(key, 99_999, &mut last).unwrap();
                    assert_eq!(last, [key as u8]);
                }
                database.reopen().unwrap();
            }
        }
    }
}
