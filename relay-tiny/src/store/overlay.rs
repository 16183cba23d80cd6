//! A database file whose writes stay in memory.
//!
//! After a failed write, redb serves nothing until it has been reopened and has repaired itself,
//! which means writing. Over this back end it can, so reads go on while the disk takes no writes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use redb::{BackendError, StorageBackend};

use crate::lock;

#[derive(Debug)]
pub struct Overlay {
    file: File,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    len: u64,
    /// How much of the file still shows through.
    file_len: u64,
    /// Oldest first. A repair makes few.
    writes: Vec<(u64, Vec<u8>)>,
}

impl Overlay {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Ok(Self { file, changes: Mutex::new(Changes { len, file_len: len, writes: Vec::new() }) })
    }
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(lock(&self.changes).len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let changes = lock(&self.changes);
        let end = offset + out.len() as u64;
        let (on_disk, beyond) = out.split_at_mut((changes.file_len.clamp(offset, end) - offset) as usize);
        self.file.read_exact_at(on_disk, offset)?;
        beyond.fill(0);
        for (start, data) in &changes.writes {
            let (from, to) = (offset.max(*start), end.min(start + data.len() as u64));
            if from < to {
                let within = |base: u64| (from - base) as usize..(to - base) as usize;
                out[within(offset)].copy_from_slice(&data[within(*start)]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut changes = lock(&self.changes);
        (changes.len, changes.file_len) = (len, changes.file_len.min(len));
        for (start, data) in &mut changes.writes {
            data.truncate(len.saturating_sub(*start).try_into().unwrap_or(usize::MAX));
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        lock(&self.changes).writes.push((offset, data.into()));
        Ok(())
    }
}
