//! Reading a log, perhaps while it grows.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use seal_bin::{Because, Result};
use seal_core::codec::Decode;
use seal_core::wire_struct;

pub const ENTRY: u64 = 24;

wire_struct! {
    /// One entry of `ID.times`: where a piece of the log ends, and when the station read it.
    #[derive(Clone, Copy, Default)]
    pub struct Entry {
        /// In the step's output, counting what was cut.
        pub offset: u64,
        /// In `ID.out`.
        pub position: u64,
        pub time: u64,
    }
}

/// Part of a log.
pub struct Piece<'a> {
    /// Bytes that are missing before it.
    pub cut: u64,
    pub time: u64,
    pub bytes: &'a [u8],
}

pub struct Reader {
    out: PathBuf,
    times: PathBuf,
    entries_read: u64,
    last: Entry,
}

impl Reader {
    pub fn new(out: PathBuf, times: PathBuf) -> Self {
        Self { out, times, entries_read: 0, last: Entry::default() }
    }

    /// Gives `show` the pieces stored since the last call. Returns whether there were any.
    pub fn read_new(&mut self, show: &mut dyn FnMut(Piece<'_>) -> Result<()>) -> Result<bool> {
        let times = match File::open(&self.times) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.cannot("read", &self.times)?,
        };
        let (count, before) = (times.metadata().cannot("read", &self.times)?.len() / ENTRY, self.entries_read);
        let (out, mut bytes) = (File::open(&self.out).cannot("read", &self.out)?, Vec::new());
        while self.entries_read < count {
            let entry = read_entry(&times, self.entries_read).cannot("read", &self.times)?;
            // One that a power cut left unwritten is replaced when its piece comes again.
            let Some((length, cut)) = entry.since(self.last) else { break };
            bytes.resize(length, 0);
            out.read_exact_at(&mut bytes, self.last.position).cannot("read", &self.out)?;
            show(Piece { cut, time: entry.time, bytes: &bytes })?;
            (self.last, self.entries_read) = (entry, self.entries_read + 1);
        }
        Ok(self.entries_read > before)
    }
}

impl Entry {
    /// The length of this piece and of the cut before it, if it can follow `previous`.
    fn since(self, previous: Self) -> Option<(usize, u64)> {
        let length = self
            .position
            .checked_sub(previous.position)
            .filter(|&length| length <= seal_core::envelope::MAX_SPAN as u64)?;
        let advance = self.offset.checked_sub(previous.offset).filter(|&advance| advance > 0)?;
        Some((length as usize, advance.checked_sub(length)?))
    }
}

/// How many entries of `times` are whole, and the last of them.
pub fn last_entry(times: &File, path: &Path) -> Result<(u64, Entry)> {
    let mut count = times.metadata().cannot("read", path)?.len() / ENTRY;
    // Only the newest can be torn, and they come back as zeros.
    while count > 0 {
        let entry = read_entry(times, count - 1).cannot("read", path)?;
        if entry.offset > 0 && entry.time > 0 {
            return Ok((count, entry));
        }
        count -= 1;
    }
    Ok((0, Entry::default()))
}

fn read_entry(times: &File, index: u64) -> io::Result<Entry> {
    let mut bytes = [0; ENTRY as usize];
    times.read_exact_at(&mut bytes, index * ENTRY)?;
    Ok(Entry::decode_all(&bytes).unwrap_or_default())
}
