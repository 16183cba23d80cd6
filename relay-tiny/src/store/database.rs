//! The redb database: a row for each message, with the body if it is small.

use std::io;
use std::path::PathBuf;
use std::sync::{RwLock, RwLockWriteGuard};

use redb::{CompactionMode, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition};
use seal_core::Direction;

use super::overlay::Overlay;
use super::{Id, Message, QueueName, spool};

const CACHE: usize = 128 << 10;
/// Compaction stops reads while it runs, so it waits until there is little to move.
const COMPACT_BELOW_ROWS: u64 = 2048;
/// More than any row takes, with the pages around it.
const ROW_ALLOWANCE: u64 = 64 << 10;

/// By key: (estate, station, direction), id, seq, time accepted, (length, offset in a file), small body.
/// redb writes numbers little-endian on every machine.
type Row<'a> = ((&'a str, &'a str, &'a str), (u64, u64), u64, u64, (u32, Option<u32>), &'a [u8]);
const MESSAGES: TableDefinition<u64, Row<'static>> = TableDefinition::new("messages");

pub struct Database {
    path: PathBuf,
    state: RwLock<State>,
}

enum State {
    Writable(redb::Database),
    /// Open over an [`Overlay`].
    ReadOnly(redb::Database),
    Closed,
}

impl State {
    fn readable(&self) -> Result<&redb::Database, redb::Error> {
        match self {
            Self::Writable(database) | Self::ReadOnly(database) => Ok(database),
            Self::Closed => Err(redb::Error::DatabaseClosed),
        }
    }
}

impl Database {
    pub fn closed(path: PathBuf) -> Self {
        Self { path, state: RwLock::new(State::Closed) }
    }

    /// Opens the file afresh: for writing if the disk allows, or else for reading.
    pub fn reopen(&self) -> Result<(), redb::Error> {
        let mut state = self.exclusive();
        *state = State::Closed;
        let writable = || {
            spool::open_private(&self.path).and_then(|_| spool::sync_name(&self.path))?;
            prepare(builder().create(&self.path)?)
        };
        *state = match writable() {
            Ok(database) => State::Writable(database),
            Err(error) if is_damage(&error) => return Err(error),
            Err(error) => {
                let readable = || prepare(builder().create_with_backend(Overlay::open(&self.path)?)?);
                State::ReadOnly(readable().map_err(|_| error)?)
            }
        };
        Ok(())
    }

    pub fn close(&self) {
        *self.exclusive() = State::Closed;
    }

    pub fn is_writable(&self) -> bool {
        matches!(*self.shared(), State::Writable(_))
    }

    /// Visits every message, in order.
    pub fn scan(&self, mut visit: impl FnMut(QueueName, Message)) -> Result<(), redb::Error> {
        let state = self.shared();
        let table = state.readable()?.begin_read()?.open_table(MESSAGES)?;
        for row in table.iter()? {
            let (key, row) = row?;
            let ((estate, station, direction), (run, serial), seq, accepted, (len, offset), _) = row.value();
            let direction = Direction::parse(direction).ok_or(redb::Error::Corrupted("a row's direction".into()))?;
            let message = Message { key: key.value(), id: Id { run, serial }, seq, accepted, len, offset };
            visit(QueueName { estate: estate.into(), station: station.into(), direction }, message);
        }
        Ok(())
    }

    /// One transaction, on disk when this returns.
    pub fn commit<'a>(
        &self,
        new: impl Iterator<Item = (&'a QueueName, &'a Message, &'a [u8])>,
        removed: &[u64],
    ) -> Result<(), redb::Error> {
        let State::Writable(database) = &*self.shared() else { return Err(redb::Error::PreviousIo) };
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(MESSAGES)?;
        for key in removed {
            table.remove(key)?;
        }
        for (queue, &Message { key, id, seq, accepted, len, offset }, body) in new {
            let queue = (&*queue.estate, &*queue.station, queue.direction.as_str());
            table.insert(key, (queue, (id.run, id.serial), seq, accepted, (len, offset), body))?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    pub fn read_body(&self, key: u64, position: usize, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.shared();
        let mut read = || -> Result<Option<()>, redb::Error> {
            let table = state.readable()?.begin_read()?.open_table(MESSAGES)?;
            let row = table.get(key)?;
            let part = row.as_ref().and_then(|row| row.value().5.get(position..position + buffer.len()));
            Ok(part.map(|part| buffer.copy_from_slice(part)))
        };
        read().map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound.into())
    }

    /// Gives free pages back to the file system, if they are most of the file.
    pub fn compact_if_sparse(&self) -> Result<(), redb::Error> {
        let State::Writable(database) = &mut *self.exclusive() else { return Ok(()) };
        let rows = database.begin_read()?.open_table(MESSAGES)?.len()?;
        if rows < COMPACT_BELOW_ROWS && self.path.metadata()?.len() > (rows + 16) * ROW_ALLOWANCE {
            database.compact(CompactionMode::Balanced)?;
        }
        Ok(())
    }

    fn shared(&self) -> std::sync::RwLockReadGuard<'_, State> {
        self.state.read().expect("a panic ends the process")
    }

    fn exclusive(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().expect("a panic ends the process")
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

/// Makes sure that the table exists, which also shows that a commit works.
fn prepare(database: redb::Database) -> Result<redb::Database, redb::Error> {
    let transaction = database.begin_write()?;
    transaction.open_table(MESSAGES)?;
    transaction.commit()?;
    Ok(database)
}
