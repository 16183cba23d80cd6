//! The one thread that writes the database. Whatever arrives during a commit shares the next one.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::database::{self, Database};
use super::index::Index;
use super::spool::Spool;
use super::{Body, Message, Reservation, Store};
use crate::refusal::Refusal;
use crate::{lock, log, metrics};

/// How long a deletion waits for a post to share its commit with.
const LINGER: Duration = Duration::from_millis(10);
/// The pause before a failed disk is tried again, and before an idle database is tidied.
const REST: Duration = Duration::from_secs(1);

pub type Done = Box<dyn FnOnce(Result<&Message, Refusal>) + Send>;

pub enum Job {
    Append(Append),
    Remove(Vec<Message>),
    Close(Sender<()>),
}

pub struct Append {
    pub room: Reservation,
    pub message: Message,
    pub body: Body,
    pub done: Done,
}

struct Journal<'a> {
    store: &'a Store,
    next_key: u64,
    appends: Vec<Append>,
    /// Dropped once the database is closed.
    closing: Option<Sender<()>>,
    /// Rows that are no longer in the index.
    removed: Vec<u64>,
    commit_at: Option<Instant>,
    tidy_at: Option<Instant>,
    /// Set while the disk is failing.
    retry_at: Option<Instant>,
}

/// Opens the database and fills `index` from it. Returns the next free key too.
pub fn recover(spool: &Spool, index: &mut Index) -> Result<(Database, u64), redb::Error> {
    let database = Database::closed(spool.root());
    match database.reopen() {
        Err(error) if database::is_damage(&error) => {
            spool.set_aside(error)?;
            database.reopen()?;
        }
        result => result?,
    }
    let (mut next_key, mut files) = (0, HashSet::new());
    database.scan(|queue, message| {
        next_key = message.key + 1;
        let queue = Arc::new(queue);
        let bytes = u64::from(message.offset.unwrap_or(0)) + u64::from(message.len);
        index.reserve_regardless(&queue, bytes);
        index.insert(&queue, message, bytes);
        if message.offset.is_none() {
            return;
        }
        // A missing file is a deletion that a crash cut short. Other faults show when it is read.
        if spool.body_path(message.id).try_exists().unwrap_or(true) {
            files.insert(message.id);
        } else {
            index.discard(&queue, message.key);
        }
    })?;
    spool.remove_bodies_except(&files)?;
    Ok((database, next_key))
}

pub fn run(store: &Store, jobs: &Receiver<Job>, next_key: u64) {
    let retry_at = (!store.database.is_writable()).then(Instant::now);
    metrics::SPOOL_WRITABLE.set(retry_at.is_none().into());
    let (appends, removed, closing, commit_at, tidy_at) = Default::default();
    let mut journal = Journal { store, next_key, appends, removed, closing, commit_at, tidy_at, retry_at };
    while journal.closing.is_none() {
        journal.receive(jobs);
        journal.work();
    }
    journal.commit();
    store.database.close();
}

impl Journal<'_> {
    /// Waits for a job or the next deadline, and takes every job that there is.
    fn receive(&mut self, jobs: &Receiver<Job>) {
        let first = match self.retry_at.or(self.commit_at).or(self.tidy_at) {
            Some(at) => jobs.recv_timeout(at.saturating_duration_since(Instant::now())).ok(),
            None => jobs.recv().ok(),
        };
        for job in first.into_iter().chain(jobs.try_iter()) {
            match job {
                Job::Append(append) => self.appends.push(append),
                Job::Remove(messages) => self.remove(&messages),
                Job::Close(closed) => self.closing = Some(closed),
            }
        }
    }

    fn work(&mut self) {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
        if is_due(self.retry_at) {
            self.retry();
        }
        if !self.appends.is_empty() || is_due(self.commit_at) {
            self.commit();
        } else if is_due(self.tidy_at) {
            self.tidy();
        }
    }

    /// Files go first, since on a full disk the commit may need their room.
    fn remove(&mut self, messages: &[Message]) {
        for message in messages {
            if message.offset.is_some() {
                let _ = fs::remove_file(self.store.spool.body_path(message.id));
            }
            self.removed.push(message.key);
            self.commit_at.get_or_insert_with(|| Instant::now() + LINGER);
        }
    }

    fn commit(&mut self) {
        let mut appends = std::mem::take(&mut self.appends);
        if self.retry_at.is_some() {
            return refuse(appends);
        }
        for append in &mut appends {
            append.message.key = self.next_key;
            self.next_key += 1;
        }
        let rows = appends.iter().map(|Append { room, message, body, .. }| match body {
            Body::Inline(text) => (&*room.queue, message, &text[..]),
            Body::File { .. } => (&*room.queue, message, &[][..]),
        });
        if let Err(error) = self.store.database.commit(rows, &self.removed) {
            // The commit may have reached the disk all the same, and what is refused must not return.
            self.removed.extend(appends.iter().map(|append| append.message.key));
            refuse(appends);
            return self.fail("commit", &error);
        }
        metrics::COMMITS.add(1);
        (self.removed, self.commit_at, self.tidy_at) = (Vec::new(), None, Some(Instant::now() + REST));
        for Append { mut room, message, mut body, done } in appends {
            if let Body::File { file, .. } = &mut body {
                file.keep();
            }
            let bytes = room.bytes.take().unwrap_or_default();
            lock(&self.store.index).insert(&room.queue, message, bytes);
            done(Ok(&message));
        }
    }

    fn tidy(&mut self) {
        self.tidy_at = None;
        if let Err(error) = self.store.database.tidy() {
            self.fail("tidy", &error);
        }
    }

    fn fail(&mut self, doing: &str, error: &redb::Error) {
        log::event("spool-error").with("doing", doing).with("error", error.to_string()).emit();
        metrics::SPOOL_WRITABLE.set(0);
        self.reopen();
        (self.retry_at, self.tidy_at) = (Some(Instant::now() + REST), None);
    }

    fn retry(&mut self) {
        if !self.store.database.is_writable() && self.store.spool.takes_writes() {
            self.reopen();
        }
        self.retry_at = (!self.store.database.is_writable()).then(|| Instant::now() + REST);
        if self.retry_at.is_none() {
            self.commit_at = Some(Instant::now());
            metrics::SPOOL_WRITABLE.set(1);
            log::event("spool-recovered").emit();
        }
    }

    fn reopen(&self) {
        if let Err(error) = self.store.database.reopen() {
            log::event("spool-error").with("doing", "reopen").with("error", error.to_string()).emit();
        }
    }
}

fn refuse(appends: Vec<Append>) {
    for Append { room, body, done, .. } in appends {
        drop((room, body));
        done(Err(Refusal::NotDurable));
    }
}
