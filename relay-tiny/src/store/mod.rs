//! The queues. An index in memory says what is where, and the journal keeps its copy on disk.
//!
//! A message enters the index only after its commit, so nothing is delivered that a crash could lose.

mod ahead;
mod database;
mod index;
mod journal;
mod overlay;
mod quota;
mod spool;

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

use seal_core::Direction;

use crate::failure::Failure;
use crate::refusal::Refusal;
use crate::{lock, log, metrics};
use database::Database;
use index::Index;
pub use index::Read;
use journal::{Job, Journal};
pub use quota::Limits;
pub use spool::BodyFile;
use spool::Spool;

/// The longest that an expired message stays on disk if nobody touches its queue.
const SWEEP: Duration = Duration::from_secs(60);

pub struct Store {
    index: Mutex<Index>,
    lease_taken: Condvar,
    database: Database,
    spool: Spool,
    journal: Mutex<Journal>,
    jobs: mpsc::Sender<Job>,
    /// Random at each start, so that no id repeats even if the spool was lost or restored.
    run: u64,
    serial: AtomicU64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueName {
    pub estate: Box<str>,
    pub station: Box<str>,
    pub direction: Direction,
}

/// Names a message or a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    run: u64,
    serial: u64,
}

/// A message, less its body.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Its place in the order of acceptance.
    key: u64,
    pub id: Id,
    pub seq: u64,
    /// Unix time, in milliseconds.
    pub accepted: u64,
    /// Of the body, which is kept as base64.
    pub len: u32,
    /// Where the body starts in its file. `None` if it is in the database.
    offset: Option<u32>,
}

/// A new message, ready to commit.
pub struct Post {
    pub room: Reservation,
    pub seq: u64,
    pub body: Body,
}

/// The base64 text of a new message.
pub enum Body {
    Inline(Vec<u8>),
    File { file: BodyFile, offset: u32, len: u32 },
}

/// Room for one message in a queue and on disk. Dropping it gives the room back.
pub struct Reservation {
    store: Arc<Store>,
    queue: Arc<QueueName>,
    /// `None` once a message has taken the room over.
    bytes: Option<u64>,
}

/// Messages hidden from other readers. They return if this is dropped before [`Self::delivered`].
pub struct Taken {
    store: Arc<Store>,
    pub queue: Arc<QueueName>,
    pub lease: Id,
    pub messages: Vec<Message>,
    awaits_ack: bool,
    delivered: bool,
}

/// A reader's place in line for a queue. Dropping it passes on a wake-up that it did not use.
pub struct Waiting {
    store: Arc<Store>,
    queue: Arc<QueueName>,
    ticket: u64,
}

pub enum Found {
    Messages(Taken),
    Nothing(Option<Waiting>),
}

impl Store {
    pub fn open(path: &Path, limits: Limits) -> Result<Arc<Self>, Failure> {
        let spool = Spool::open(path)?;
        let (jobs, waiting) = mpsc::channel();
        let mut index = Index::new(limits, jobs.clone());
        let (database, journal) = journal::recover(&spool, &mut index).map_err(|error| spool::unusable(path, error))?;
        let run = getrandom::u64().map_err(|error| Failure::runtime(format!("no randomness: {error}"), "try again"))?;
        let (index, lease_taken, serial) = (Mutex::new(index), Condvar::new(), AtomicU64::new(1));
        let store =
            Arc::new(Self { index, lease_taken, database, spool, journal: Mutex::new(journal), jobs, run, serial });
        let (for_journal, for_timers) = (store.clone(), store.clone());
        crate::spawn("journal", move || journal::run(&for_journal, &waiting))
            .and_then(|()| crate::spawn("timers", move || for_timers.keep_time()))
            .map_err(|error| Failure::runtime(format!("cannot start a thread: {error}"), "raise the limit on tasks"))?;
        Ok(store)
    }

    pub fn set_limits(&self, limits: Limits) {
        lock(&self.index).quota.limits = limits;
    }

    /// A directory that is cleared at each start.
    pub fn scratch_directory(&self) -> &Path {
        self.spool.bodies()
    }

    pub fn reserve(self: &Arc<Self>, queue: Arc<QueueName>, bytes: u64) -> Result<Reservation, Refusal> {
        let free = self.spool.free_bytes();
        lock(&self.index).reserve(&queue, bytes, free)?;
        Ok(Reservation { store: self.clone(), queue, bytes: Some(bytes) })
    }

    pub fn new_body_file(&self) -> BodyFile {
        self.spool.body_file(self.new_id())
    }

    /// Waits until `posts` are on disk and in their queues. They share one commit.
    pub fn post(&self, posts: Vec<Post>) -> Result<Vec<Message>, Refusal> {
        lock(&self.journal).post(self, posts)
    }

    /// Takes what `read` asks for. If there is nothing, `wake` runs when there may be.
    pub fn take(self: &Arc<Self>, queue: Arc<QueueName>, read: Read, wake: Option<index::Wake>) -> Found {
        let (store, lease) = (self.clone(), self.new_id());
        let mut index = lock(&self.index);
        let messages = index.take(&queue, lease.serial, read);
        if messages.is_empty() {
            return Found::Nothing(wake.map(|wake| Waiting { ticket: index.wait(&queue, wake), store, queue }));
        }
        if read.lease.is_some() && index.advance_alarm() {
            self.lease_taken.notify_one();
        }
        Found::Messages(Taken { store, queue, lease, messages, awaits_ack: read.lease.is_some(), delivered: false })
    }

    /// Deletes the messages of a lease, and counts them.
    pub fn ack(&self, queue: &QueueName, lease: &str) -> Result<usize, Refusal> {
        let lease = Id::parse(lease).filter(|lease| lease.run == self.run);
        lease.and_then(|lease| lock(&self.index).ack(queue, lease.serial)).ok_or(Refusal::NoSuchLease)
    }

    /// Commits the deletions that are outstanding, or gives up at `deadline`.
    pub fn close(&self, deadline: Instant) {
        let (closed, wait) = mpsc::channel();
        let _ = self.jobs.send(Job::Close(closed));
        let _ = wait.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }

    fn describe(&self, post: &Post, key: u64) -> Message {
        let (id, offset, len) = match &post.body {
            Body::Inline(text) => (self.new_id(), None, text.len() as u32),
            Body::File { file, offset, len } => (file.id, Some(*offset), *len),
        };
        Message { key, id, seq: post.seq, accepted: crate::unix_time().as_millis() as u64, len, offset }
    }

    fn new_id(&self) -> Id {
        Id { run: self.run, serial: self.serial.fetch_add(1, Relaxed) }
    }

    /// Ends leases on time, so that held polls get their messages, and sweeps out expired messages.
    fn keep_time(&self) {
        let mut index = lock(&self.index);
        let mut sweep_at = Instant::now();
        loop {
            let now = Instant::now();
            if sweep_at <= now {
                index.sweep();
                sweep_at = now + SWEEP.min(index.quota.limits.retention);
            }
            index.lapse_leases(now);
            index.alarm = sweep_at;
            index.advance_alarm();
            let patience = index.alarm.saturating_duration_since(now);
            index = self.lease_taken.wait_timeout(index, patience).expect("a panic ends the process").0;
        }
    }
}

impl Reservation {
    pub fn queue(&self) -> &Arc<QueueName> {
        &self.queue
    }

    /// Makes sure that the room is at least `bytes`.
    pub fn cover(&mut self, bytes: u64) -> Result<(), Refusal> {
        if let Some(held) = self.bytes.as_mut().filter(|held| **held < bytes) {
            let free = self.store.spool.free_bytes();
            lock(&self.store.index).quota.grow(&self.queue, *held, bytes, free)?;
            *held = bytes;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(bytes) = self.bytes {
            lock(&self.store.index).unreserve(&self.queue, bytes);
        }
    }
}

impl Taken {
    /// Fills `buffer` with part of a message's body. A message that proves damaged is dropped, so
    /// that it cannot block its queue.
    pub fn read_body(&self, message: &Message, position: usize, buffer: &mut [u8]) -> io::Result<()> {
        let result = match message.offset {
            None => self.store.database.read_body(message.key, position, buffer),
            Some(offset) => File::open(self.store.spool.body_path(message.id))
                .and_then(|file| file.read_exact_at(buffer, u64::from(offset) + position as u64)),
        };
        result.inspect_err(|error| {
            let gone = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof);
            if !gone {
                log::event("spool-error").with("doing", "read").with("error", error.to_string()).emit();
            } else if lock(&self.store.index).discard(&self.queue, message.key) {
                report_damage(&self.queue, message.id);
            }
        })
    }

    /// A plain read's messages are deleted now, and a leased read's wait for their ack.
    pub fn delivered(mut self) {
        self.delivered = true;
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let mut index = lock(&self.store.index);
        match (self.delivered, self.awaits_ack) {
            (false, _) => index.release(&self.queue, self.lease.serial),
            (true, false) => _ = index.collect(&self.queue, self.lease.serial),
            (true, true) => {}
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.store.index).stop_waiting(&self.queue, self.ticket);
    }
}

impl QueueName {
    /// A log line about this queue.
    pub fn event(&self, name: &str) -> log::Line {
        log::event(name)
            .with("estate", &self.estate)
            .with("station", &self.station)
            .with("dir", self.direction.as_str())
    }
}

impl Id {
    fn parse(text: &str) -> Option<Self> {
        let (run, serial) = text.split_once('-')?;
        let id = Self { run: u64::from_str_radix(run, 16).ok()?, serial: serial.parse().ok()? };
        (id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.run, self.serial)
    }
}

fn report_damage(queue: &QueueName, id: Id) {
    metrics::DAMAGED.add(1);
    queue.event("damaged").with("id", id.to_string()).emit();
}
