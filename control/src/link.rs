//! One link's state on disk. Any number of commands take turns at it under one kernel lock, and
//! none holds that lock while it waits for the network.

use std::fs::{self, File};
use std::path::PathBuf;

use seal_bin::twin::Twin;
use seal_bin::{Because, Failure, Result, files};
use seal_core::Name;
use seal_core::codec::{Decode, Encode};
use seal_core::link::{Control, Now, Reply, RunId};

use crate::estate::Estate;
use crate::logs::{Filer, Shelf};
use crate::peer::Peer;

pub type State = Control<{ 192 << 10 }>;

/// A link, held locked until this is dropped.
pub struct Link {
    pub peer: Peer,
    pub control: Box<State>,
    pub desk: Desk,
    directory: PathBuf,
    _lock: File,
}

pub struct Desk {
    state: Twin,
    path: PathBuf,
    filer: Filer,
}

/// Control's processes share the calendar clock as their monotonic one.
pub fn now() -> Now {
    let time = seal_bin::unix_millis();
    Now { monotonic: time, unix: Some(time) }
}

impl Link {
    pub fn lock(estate: &Estate, station: &Name) -> Result<Self> {
        let directory = estate.links_dir.join(station.as_str());
        let path = directory.join("lock");
        let lock = files::make_dir(&directory).and_then(|()| files::open_private(&path)).cannot("create", &path)?;
        lock.lock().cannot("lock", &path)?;
        let path = directory.join("state");
        let (state, saved) = Twin::open(&path, 0)?;
        let mut desk = Desk { state, path, filer: Filer::new(Shelf::new(estate, station), estate.max_logs) };
        let control =
            Box::new(saved.and_then(|saved| State::decode_all(&saved)).unwrap_or_else(|| State::new(&mut desk)));
        Ok(Self { peer: Peer::load(estate, station)?, control, desk, directory, _lock: lock })
    }

    /// Forgets the link, as when another machine takes the station's place.
    pub fn reset(&mut self) -> Result<()> {
        *self.control = State::new(&mut self.desk);
        seal_core::link::Desk::save(&mut self.desk, &*self.control, true)
    }

    /// Keeps a verified message whose records start at `position`, until those before it arrive.
    /// The station still has them, so this only saves a resend, and is bounded.
    pub fn keep_early(&self, position: u64, seq: u64, sealed: &[u8]) {
        if self.early().len() < 128 {
            let _ = files::replace(&self.directory.join("early").join(format!("{position}-{seq}")), sealed);
        }
    }

    /// The number and the file of a kept message whose turn has come.
    pub fn due_early(&self) -> Option<(u64, PathBuf)> {
        self.early()
            .into_iter()
            .min()
            .filter(|&(position, ..)| position <= self.control.wanted())
            .map(|(_, seq, path)| (seq, path))
    }

    pub fn forget_early(&self) {
        let _ = fs::remove_dir_all(self.directory.join("early"));
    }

    /// Why the last delivery was refused, unless a good one has come since.
    pub fn last_refusal(&self) -> Option<String> {
        fs::read_to_string(self.directory.join("refusal")).ok()
    }

    pub fn note_refusal(&self, why: Option<&str>) {
        let path = self.directory.join("refusal");
        let _ = why.map_or_else(|| fs::remove_file(&path), |why| files::ensure(&path, why.as_bytes()));
    }

    fn early(&self) -> Vec<(u64, u64, PathBuf)> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (position, seq) = name.to_str()?.split_once('-')?;
            Some((position.parse().ok()?, seq.parse().ok()?, entry.path()))
        };
        fs::read_dir(self.directory.join("early")).into_iter().flatten().flatten().filter_map(parse).collect()
    }
}

impl seal_core::link::Desk for Desk {
    type Error = Failure;

    fn keep(&mut self, reply: Reply<'_>) -> Result<()> {
        self.filer.file(reply)
    }

    fn doubt(&mut self, id: RunId) -> Result<()> {
        self.filer.doubt(id)
    }

    fn save(&mut self, state: &dyn Encode, durable: bool) -> Result<()> {
        self.filer.commit()?;
        self.state.save(state, durable).cannot("write", &self.path)
    }

    fn random(&mut self) -> [u8; 16] {
        seal_bin::random()
    }
}
