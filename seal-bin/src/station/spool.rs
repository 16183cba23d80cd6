//! One operator's outbox on disk: a run of 1 MiB segment files, named by number and used again.
//!
//! A few segments always exist with their blocks allocated, so a log still flows on a full disk.
//! If the disk stops taking writes altogether, records go on in memory.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use seal_core::codec::{Decode, Encode, Raw, Sink, length_of};
use seal_core::link::{Fault, MAX_RECORDS, Mark, Outbox};

use crate::twin::Twin;
use crate::{Result, files};

const SEGMENT: u64 = 1 << 20;
/// Segments that are kept even when empty.
const RESERVE: usize = 3;
/// Emptied segments that are kept while a log is flowing, since reuse is cheaper than allocation.
const SPARE: usize = 16;
const IN_MEMORY: usize = 2 << 20;
/// No spool gets this far, so a position beyond it is damage, and no sum of positions overflows.
const FURTHEST: u64 = 1 << 62;

pub struct Spool {
    directory: PathBuf,
    bound: u64,
    base: Mark,
    end: Mark,
    base_file: Twin,
    /// Segments below this number hold nothing that a restart would look for.
    first_needed: u64,
    segments: BTreeSet<u64>,
    unsynced: BTreeSet<u64>,
    names_unsynced: bool,
    /// The newest bytes, if the disk would not take them.
    in_memory: Option<VecDeque<u8>>,
    /// The record that is being appended. The buffer is kept, since a release's allocator would map each afresh.
    newest: Vec<u8>,
}

impl Spool {
    /// Opens the outbox in `directory`, keeping every record up to the first that fails its check.
    pub fn open(directory: &Path, bound: u64) -> Result<Self> {
        let (base_file, base) = Twin::open(&directory.join("base"), 4096)?;
        let names = fs::read_dir(directory).into_iter().flatten().flatten();
        let segments: BTreeSet<u64> = names.filter_map(|entry| segment_number(entry.file_name().to_str()?)).collect();
        // With no base the records cannot be found. Starting beyond them declares them given up.
        let beyond = Mark { position: segments.last().map_or(0, |last| (last + 1) * SEGMENT), ..Mark::default() };
        let base =
            base.and_then(|base| Mark::decode_all(&base)).filter(|base| base.position < FURTHEST).unwrap_or(beyond);
        let (unsynced, directory) = (BTreeSet::new(), directory.into());
        let mut spool = Self {
            directory,
            bound,
            base,
            end: base,
            base_file,
            first_needed: 0,
            segments,
            unsynced,
            names_unsynced: true,
            in_memory: None,
            newest: Vec::new(),
        };
        while let Some(end) = spool.check_record() {
            spool.end = end;
        }
        // What a killed process wrote may still be only in the page cache.
        spool.unsynced =
            spool.segments.range(base.position / SEGMENT..=spool.end.position / SEGMENT).copied().collect();
        spool.save_base(true);
        (spool.end.position / SEGMENT..).take(RESERVE).all(|number| spool.provide(number));
        Ok(spool)
    }

    /// Bytes that the operator has not yet reported.
    pub fn backlog(&self) -> u64 {
        self.end.position - self.base.position
    }

    fn check_record(&self) -> Option<Mark> {
        let mut length = [0; 4];
        self.read_disk(self.end.position, &mut length).ok()?;
        let length = Some(u32::from_be_bytes(length) as usize).filter(|&length| length <= MAX_RECORDS)?;
        let mut record = vec![0; length + 8];
        self.read_disk(self.end.position + 4, &mut record).ok()?;
        Some(self.end.after(&Raw(&record[..length]))).filter(|end| end.chain == record[length..])
    }

    fn save_base(&mut self, durable: bool) {
        if self.base_file.save(&self.base, durable).is_ok() && durable {
            self.first_needed = self.base.position / SEGMENT;
        }
    }

    /// Makes sure that a segment exists, and says whether it does.
    fn provide(&mut self, number: u64) -> bool {
        if self.segments.contains(&number) {
            return true;
        }
        let provided = match self.segments.first().copied().filter(|&spare| spare < self.first_needed) {
            Some(spare) => fs::rename(self.path(spare), self.path(number)).is_ok() && self.segments.remove(&spare),
            None => (self.segments.len() < RESERVE || self.disk_has_room()) && self.allocate(number),
        };
        self.names_unsynced |= provided;
        provided && self.segments.insert(number)
    }

    fn allocate(&self, number: u64) -> bool {
        let allocated = files::open_private(&self.path(number)).and_then(|file| files::reserve(&file, SEGMENT));
        allocated.inspect_err(|_| drop(fs::remove_file(self.path(number)))).is_ok()
    }

    /// The spool leaves the machine a tenth of its disk, or 256 MiB if that is less.
    fn disk_has_room(&self) -> bool {
        rustix::fs::statvfs(&self.directory).is_ok_and(|disk| {
            disk.f_bavail * disk.f_frsize > (disk.f_blocks * disk.f_frsize / 10).min(256 << 20) + SEGMENT
        })
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(number.to_string())
    }

    fn read_disk(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        pieces(position, buffer.len()).try_for_each(|(number, offset, range)| {
            File::open(self.path(number))?.read_exact_at(&mut buffer[range], offset)
        })
    }

    fn write_newest(&mut self) -> io::Result<()> {
        pieces(self.end.position, self.newest.len()).try_for_each(|(number, offset, range)| {
            self.unsynced.insert(number);
            File::options().write(true).open(self.path(number))?.write_all_at(&self.newest[range], offset)
        })
    }

    /// The position at which the bytes in memory start.
    fn disk_end(&self) -> u64 {
        self.end.position - self.in_memory.as_ref().map_or(0, VecDeque::len) as u64
    }
}

impl Outbox for Spool {
    fn base(&self) -> Mark {
        self.base
    }

    fn end(&self) -> Mark {
        self.end
    }

    fn room(&mut self) -> u64 {
        let (first, offset) = (self.end.position / SEGMENT, self.end.position % SEGMENT);
        let on_disk = ((first..first + 2).take_while(|&number| self.provide(number)).count() as u64 * SEGMENT)
            .saturating_sub(offset);
        if on_disk < SEGMENT && self.backlog() == 0 {
            self.in_memory.get_or_insert_default();
        }
        let room = self.in_memory.as_ref().map_or(on_disk, |held| IN_MEMORY.saturating_sub(held.len()) as u64);
        room.min(self.bound.saturating_sub(self.backlog()))
    }

    fn append(&mut self, record: &dyn Encode, end: Mark) -> Result<(), Fault> {
        if length_of(record) as u64 > self.room() {
            return Err(Fault::Full);
        }
        self.newest.clear();
        record.encode(&mut |part: &[u8]| self.newest.extend_from_slice(part));
        if self.in_memory.is_some() || self.write_newest().is_err() {
            self.in_memory.get_or_insert_default().extend(&self.newest);
        }
        self.end = end;
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Fault> {
        while let Some(number) = self.unsynced.pop_first() {
            File::open(self.path(number)).and_then(|file| file.sync_data()).map_err(fault)?;
        }
        if std::mem::take(&mut self.names_unsynced) { files::sync_dir(&self.directory).map_err(fault) } else { Ok(()) }
    }

    fn read(&self, position: u64, length: usize, out: &mut dyn Sink) -> Result<(), Fault> {
        let on_disk = self.disk_end().saturating_sub(position).min(length as u64) as usize;
        let mut buffer = [0; 64 << 10];
        for start in (0..on_disk).step_by(buffer.len()) {
            let length = buffer.len().min(on_disk - start);
            let part = &mut buffer[..length];
            self.read_disk(position + start as u64, part).map_err(fault)?;
            out.put(part);
        }
        if let Some(held) = &self.in_memory {
            let skipped = position.saturating_sub(self.disk_end()) as usize;
            out.put(&held.iter().skip(skipped).take(length - on_disk).copied().collect::<Vec<_>>());
        }
        Ok(())
    }

    fn release(&mut self, base: Mark) {
        if base == self.base {
            return;
        }
        let released = base.position.saturating_sub(self.disk_end()) as usize;
        self.in_memory.iter_mut().for_each(|held| drop(held.drain(..released)));
        // Once it is empty, the disk gets another try.
        let was_in_memory = self.in_memory.take_if(|_| base == self.end).is_some();
        self.base = base;
        self.save_base(was_in_memory || base.position / SEGMENT > self.first_needed);
        self.unsynced.retain(|&number| number >= self.first_needed);
        let spare = if self.backlog() == 0 { 0 } else { SPARE };
        while self.segments.len() > RESERVE && self.segments.range(..self.first_needed).count() > spare {
            let _ = self.segments.pop_first().map(|number| fs::remove_file(self.path(number)));
        }
    }
}

/// `None` for a stray file, whose name the spool would not have chosen.
fn segment_number(name: &str) -> Option<u64> {
    name.parse().ok().filter(|&number: &u64| number.to_string() == name && number < FURTHEST / SEGMENT - 1)
}

/// Splits a range of positions at segment boundaries: the segment, the offset in it, and the part of the range.
fn pieces(position: u64, length: usize) -> impl Iterator<Item = (u64, u64, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, at) = (done, position + done as u64);
        done = length.min(start + (SEGMENT - at % SEGMENT) as usize);
        (start < length).then_some((at / SEGMENT, at % SEGMENT, start..done))
    })
}

pub fn fault(error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => Fault::Full,
        io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied => Fault::ReadOnly,
        _ => Fault::Failed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(spool: &mut Spool, body: &[u8]) -> Mark {
        let end = spool.end().after(&Raw(body));
        spool.append(&(body, end.chain), end).map(|()| end).unwrap()
    }

    fn held(spool: &Spool) -> Vec<u8> {
        let mut bytes = Vec::new();
        spool.read(spool.base().position, spool.backlog() as usize, &mut |part: &[u8]| bytes.extend(part)).unwrap();
        bytes
    }

    #[test]
    fn records_survive_a_restart_across_reused_segments_whose_old_contents_are_not_read() {
        let directory = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(directory.path(), u64::MAX).unwrap();
        let mut marks = Vec::new();
        for number in 0..120_u8 {
            // Records of 64 KiB in all, so that a reused segment has an old one starting at every new end.
            marks.push(push(&mut spool, &vec![number; (64 << 10) - 12]));
            spool.release(marks[usize::from(number).saturating_sub(20)]);
            let reopened = (number % 7 == 0).then(|| Spool::open(directory.path(), u64::MAX).unwrap());
            if let Some(reopened) = reopened {
                assert_eq!(
                    (reopened.base(), reopened.end(), held(&reopened)),
                    (spool.base(), spool.end(), held(&spool))
                );
                spool = reopened;
            }
        }
        spool.release(spool.end());
        assert_eq!(spool.segments.len(), RESERVE);
    }

    #[test]
    fn a_stray_file_or_an_impossible_base_costs_no_later_record() {
        for stray in ["01", "+0", "18446744073709551615"] {
            let directory = tempfile::tempdir().unwrap();
            fs::write(directory.path().join(stray), "").unwrap();
            let base = Mark { position: u64::MAX, ..Mark::default() };
            Twin::open(&directory.path().join("base"), 0).unwrap().0.save(&base, true).unwrap();
            let end = push(&mut Spool::open(directory.path(), u64::MAX).unwrap(), b"kept");
            assert_eq!(Spool::open(directory.path(), u64::MAX).unwrap().end(), end);
        }
    }

    #[test]
    fn a_torn_record_ends_the_outbox_and_a_lost_base_gives_everything_up() {
        let directory = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(directory.path(), u64::MAX).unwrap();
        let (whole, torn) = (push(&mut spool, b"whole"), push(&mut spool, b"torn"));
        File::options().write(true).open(spool.path(0)).unwrap().write_all_at(b"T", whole.position + 4).unwrap();
        assert_eq!(Spool::open(directory.path(), u64::MAX).unwrap().end(), whole);

        ["base.a", "base.b"].iter().for_each(|copy| fs::write(directory.path().join(copy), "").unwrap());
        let fresh = Spool::open(directory.path(), u64::MAX).unwrap();
        assert!(fresh.base().position > torn.position && fresh.backlog() == 0);
    }
}
