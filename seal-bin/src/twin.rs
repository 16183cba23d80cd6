//! State kept in two checked copies, so that a torn, empty or garbled file loses nothing.
//!
//! Each copy is overwritten in place, which works on a full disk. A durable save writes both before
//! it returns, so falling back on either never goes back in time.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use seal_core::codec::{Decode, Encode, Raw, digest, length_of};

use crate::{Failure, Result, files};

const MAGIC: [u8; 3] = *b"HLS";
const VERSION: u8 = 1;

pub struct Twin {
    /// In the order in which they are written: a bad copy first, so that the good one outlasts it.
    paths: [PathBuf; 2],
    generation: u64,
    reserve: u64,
}

impl Twin {
    /// Opens `STEM.a` and `STEM.b`, and returns the newest whole copy. A save keeps `reserve` bytes
    /// of disk for each.
    pub fn open(stem: &Path, reserve: usize) -> Result<(Self, Option<Vec<u8>>)> {
        let mut paths = ["a", "b"].map(|copy| stem.with_extension(copy));
        let [a, b] = [read_copy(&paths[0])?, read_copy(&paths[1])?];
        if a.is_some() && b.is_none() {
            paths.reverse();
        }
        let (generation, state) = a.max(b).unzip();
        Ok((Self { paths, generation: generation.unwrap_or(0), reserve: reserve as u64 }, state))
    }

    /// If not `durable`, a power cut may bring back the last save that was.
    pub fn save(&mut self, state: &dyn Encode, durable: bool) -> io::Result<()> {
        self.generation += 1;
        let mut bytes = crate::encoded(&(MAGIC, VERSION, self.generation, length_of(state) as u32, state));
        bytes.extend(digest(&Raw(&bytes)));
        self.paths.iter().take(if durable { 2 } else { 1 }).try_for_each(|path| {
            let file = File::options().write(true).open(path).or_else(|_| create(path))?;
            if file.metadata()?.len() < self.reserve {
                // Without the reserve, this save may still fit.
                let _ = files::reserve(&file, self.reserve);
            }
            file.write_all_at(&bytes, 0)?;
            if durable { file.sync_data() } else { Ok(()) }
        })
    }
}

fn create(path: &Path) -> io::Result<File> {
    files::make_dir(files::parent(path))?;
    let file = files::open_private(path)?;
    files::sync_dir(files::parent(path)).map(|()| file)
}

/// The generation and state in one copy, if it is whole.
fn read_copy(path: &Path) -> Result<Option<(u64, Vec<u8>)>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(Failure::io("read", path, &error)),
        read => read.unwrap_or_default(),
    };
    let fields = <(([u8; 3], u8, u64, &[u8]), [u8; 32])>::decode(&mut &bytes[..]);
    match fields.filter(|(fields, checksum)| digest(fields) == *checksum) {
        Some(((MAGIC, VERSION, generation, state), _)) => Ok(Some((generation, state.to_vec()))),
        Some(_) => Err(Failure::newer(path)),
        None => Ok(None),
    }
}
