//! A small write-ahead log in front of the database.
//!
//! A redb commit writes eight scattered pages for one short message, and the sync takes three times
//! as long as for one. So a commit goes here as one write, and redb takes many commits at once.
//! The file has two halves, so that one can be written while redb takes in the other.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::spool;

const HALF: usize = 1 << 20;
const SIZE: usize = 2 * HALF;
/// Each record starts a block, so a torn write cannot damage the one before.
const BLOCK: usize = 4 << 10;
/// A record is the length of its changes (4 bytes), their checksum and the changes.
const CHECKSUM: usize = 16;
const HEADER: usize = 4 + CHECKSUM;

/// A key (8 bytes), the length of its row (4 bytes) and the row, which is empty for a deletion.
/// Numbers are little-endian.
pub type Change<'a> = (u64, &'a [u8]);

/// A generation is the records of one half. Its number is part of each checksum, so older records need
/// no erasing. The database names the first that it has not taken in. Numbers count from a random start.
pub struct Log {
    file: File,
    generation: u64,
    half: usize,
    end: usize,
}

impl Log {
    /// Starts a generation. The file is filled once, so that no later write has to find room.
    pub fn start(path: &Path, generation: u64) -> io::Result<Self> {
        let file = spool::open_private(path)?;
        if file.metadata()?.len() < SIZE as u64 {
            (0..SIZE).step_by(BLOCK).try_for_each(|offset| file.write_all_at(&[0; BLOCK], offset as u64))?;
            file.sync_all().and_then(|()| spool::sync_name(path))?;
        }
        Ok(Self { file, generation, half: 0, end: 0 })
    }

    /// Starts the next generation over the one before this, and returns its number.
    pub fn turn(&mut self) -> u64 {
        (self.generation, self.half, self.end) = (self.generation.wrapping_add(1), HALF - self.half, 0);
        self.generation
    }

    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// Puts the changes on disk as one record, and says whether they fitted.
    pub fn append<'a>(&mut self, changes: impl Iterator<Item = Change<'a>>) -> io::Result<bool> {
        let mut record = vec![0; HEADER];
        for (key, row) in changes {
            record.extend(key.to_le_bytes().into_iter().chain((row.len() as u32).to_le_bytes()));
            record.extend_from_slice(row);
            if self.end + record.len() > HALF {
                return Ok(false);
            }
        }
        let (header, changes) = record.split_at_mut(HEADER);
        header[..4].copy_from_slice(&(changes.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&checksum(self.generation, changes));
        if !changes.is_empty() {
            record.resize(record.len().next_multiple_of(BLOCK), 0);
            self.file.write_all_at(&record, (self.half + self.end) as u64).and_then(|()| self.file.sync_data())?;
            self.end += record.len();
        }
        Ok(true)
    }
}

/// Visits the changes of a generation and the next in order, each up to its first record that is torn or older.
pub fn replay(path: &Path, generation: u64, mut visit: impl FnMut(Change<'_>)) -> io::Result<()> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    for generation in [generation, generation.wrapping_add(1)] {
        for mut offset in [0, HALF] {
            while let Some(record) = read_record(&file, offset, generation)? {
                offset += (HEADER + record.len()).next_multiple_of(BLOCK);
                let mut rest = &record[..];
                std::iter::from_fn(|| next_change(&mut rest)).for_each(&mut visit);
            }
        }
    }
    Ok(())
}

fn read_record(file: &File, offset: usize, generation: u64) -> io::Result<Option<Vec<u8>>> {
    let room = (file.metadata()?.len().min(SIZE as u64) as usize).checked_sub(offset + HEADER);
    let Some(room) = room else { return Ok(None) };
    let mut header = [0; HEADER];
    file.read_exact_at(&mut header, offset as u64)?;
    let [a, b, c, d, expected @ ..] = header;
    let mut changes = vec![0; (u32::from_le_bytes([a, b, c, d]) as usize).min(room)];
    file.read_exact_at(&mut changes, (offset + HEADER) as u64)?;
    Ok((checksum(generation, &changes) == expected).then_some(changes))
}

fn next_change<'a>(rest: &mut &'a [u8]) -> Option<Change<'a>> {
    let key = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
    let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    Some((key, rest.split_off(..len as usize)?))
}

fn checksum(generation: u64, changes: &[u8]) -> [u8; CHECKSUM] {
    Sha256::new().chain_update(generation.to_le_bytes()).chain_update(changes).finalize().as_chunks().0[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(path: &Path, generation: u64) -> Vec<u64> {
        let mut keys = Vec::new();
        replay(path, generation, |(key, _)| keys.push(key)).unwrap();
        keys
    }

    #[test]
    fn replay_stops_at_a_torn_record_and_at_an_older_generation() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let mut log = Log::start(&path, 1).unwrap();
        for key in 1..=3 {
            assert!(log.append([(key, &[7; 5000][..])].into_iter()).unwrap());
        }
        assert_eq!(keys(&path, 1), [1, 2, 3]);
        log.turn();
        assert!(log.append([(9, &[][..])].into_iter()).unwrap());
        assert_eq!(keys(&path, 1), [1, 2, 3, 9]);
        log.turn();
        assert!(log.append([(4, &[7; 5000][..]), (5, &[][..])].into_iter()).unwrap());
        assert_eq!(keys(&path, 2), [9, 4, 5]);
        assert!(log.append([(6, &[7; 5000][..])].into_iter()).unwrap());
        log.file.write_all_at(&[0; 512], 3 * BLOCK as u64).unwrap();
        assert_eq!(keys(&path, 3), [4, 5]);
        assert!(!log.append([(7, &vec![7; HALF][..])].into_iter()).unwrap());
    }
}
