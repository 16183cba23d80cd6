//! Writes to the database, one commit at a time. Whoever has posts commits them. A thread of the
//! journal's own makes the checkpoints, commits the deletions that no post takes along, and nurses a
//! failing disk.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::database::{self, Database};
use super::index::Index;
use super::spool::Spool;
use super::{Body, Message, Post, Store};
use crate::refusal::Refusal;
use crate::{lock, log, metrics};

/// How long a deletion waits for a post to share its commit with.
const LINGER: Duration = Duration::from_millis(10);
/// The pause before a failed disk is tried again, and before an idle database is tidied.
const REST: Duration = Duration::from_secs(1);

pub enum Job {
    Remove(Vec<Message>),
    /// A checkpoint is due, or there is a deadline where there was none.
    Look,
    /// The sender is dropped once the database is closed.
    Close(Sender<()>),
}

pub struct Journal {
    next_key: u64,
    /// Rows that are no longer in the index.
    removed: Vec<u64>,
    commit_at: Option<Instant>,
    tidy_at: Option<Instant>,
    /// Set while the disk is failing.
    retry_at: Option<Instant>,
}

/// Opens the database and fills `index` from it.
pub fn recover(spool: &Spool, index: &mut Index) -> Result<(Database, Journal), redb::Error> {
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
    let retry_at = (!database.is_writable()).then(Instant::now);
    metrics::SPOOL_WRITABLE.set(retry_at.is_none().into());
    Ok((database, Journal { next_key, removed: Vec::new(), commit_at: None, tidy_at: None, retry_at }))
}

/// The journal's own thread.
pub fn run(store: &Store, jobs: &Receiver<Job>) {
    loop {
        let deadline = lock(&store.journal).work(store);
        let first = match deadline {
            Some(at) => jobs.recv_timeout(at.saturating_duration_since(Instant::now())).ok(),
            None => jobs.recv().ok(),
        };
        let (mut removed, mut closing) = (Vec::new(), None);
        for job in first.into_iter().chain(jobs.try_iter()) {
            match job {
                Job::Remove(messages) => removed.extend(messages),
                Job::Look => {}
                Job::Close(closed) => closing = Some(closed),
            }
        }
        // Files go first, since on a full disk the commit may need their room.
        for message in removed.iter().filter(|message| message.offset.is_some()) {
            let _ = fs::remove_file(store.spool.body_path(message.id));
        }
        let checkpoint = store.database.checkpoint();
        let mut journal = lock(&store.journal);
        if let Err(error) = checkpoint {
            journal.fail(store, "checkpoint", &error);
        }
        journal.remove(&removed);
        if closing.is_some() {
            let _ = journal.commit(store, Vec::new());
            store.database.close();
            // The lock is kept, so that no late post opens the database again.
            return std::mem::forget(journal);
        }
    }
}

impl Journal {
    /// Puts all of `posts` on disk and in their queues, or none.
    pub fn post(&mut self, store: &Store, posts: Vec<Post>) -> Result<Vec<Message>, Refusal> {
        if self.deadline().is_none() {
            let _ = store.jobs.send(Job::Look);
        }
        self.commit(store, posts)
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry_at.or(self.commit_at).or(self.tidy_at)
    }

    /// Does what is due, and says when to look again.
    fn work(&mut self, store: &Store) -> Option<Instant> {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
        if is_due(self.retry_at) {
            self.retry(store);
        }
        if is_due(self.commit_at) {
            let _ = self.commit(store, Vec::new());
        } else if is_due(self.tidy_at) {
            self.tidy(store);
        }
        self.deadline()
    }

    fn remove(&mut self, messages: &[Message]) {
        for message in messages {
            self.removed.push(message.key);
            self.commit_at.get_or_insert_with(|| Instant::now() + LINGER);
        }
    }

    fn commit(&mut self, store: &Store, posts: Vec<Post>) -> Result<Vec<Message>, Refusal> {
        if self.retry_at.is_some() {
            return Err(Refusal::NotDurable);
        }
        let messages = Vec::from_iter(posts.iter().zip(self.next_key..).map(|(post, key)| store.describe(post, key)));
        self.next_key += posts.len() as u64;
        let rows = posts.iter().zip(&messages).map(|(Post { room, body, .. }, message)| match body {
            Body::Inline(text) => (&*room.queue, message, &text[..]),
            Body::File { .. } => (&*room.queue, message, &[][..]),
        });
        match store.database.commit(rows, &self.removed) {
            Ok(false) => {}
            Ok(true) => _ = store.jobs.send(Job::Look),
            Err(error) => {
                // The commit may have reached the disk all the same, and what is refused must not return.
                self.removed.extend(messages.iter().map(|message| message.key));
                drop(posts);
                self.fail(store, "commit", &error);
                return Err(Refusal::NotDurable);
            }
        }
        metrics::COMMITS.add(1);
        (self.removed, self.commit_at, self.tidy_at) = (Vec::new(), None, Some(Instant::now() + REST));
        for (Post { mut room, mut body, .. }, &message) in posts.into_iter().zip(&messages) {
            if let Body::File { file, .. } = &mut body {
                file.keep();
            }
            let bytes = room.bytes.take().unwrap_or_default();
            lock(&store.index).insert(&room.queue, message, bytes);
        }
        Ok(messages)
    }

    fn tidy(&mut self, store: &Store) {
        self.tidy_at = None;
        if let Err(error) = store.database.tidy() {
            self.fail(store, "tidy", &error);
        }
    }

    fn fail(&mut self, store: &Store, doing: &str, error: &redb::Error) {
        log::event("spool-error").with("doing", doing).with("error", error.to_string()).emit();
        metrics::SPOOL_WRITABLE.set(0);
        reopen(&store.database);
        (self.retry_at, self.tidy_at) = (Some(Instant::now() + REST), None);
    }

    fn retry(&mut self, store: &Store) {
        if !store.database.is_writable() && store.spool.takes_writes() {
            reopen(&store.database);
        }
        self.retry_at = (!store.database.is_writable()).then(|| Instant::now() + REST);
        if self.retry_at.is_none() {
            self.commit_at = Some(Instant::now());
            metrics::SPOOL_WRITABLE.set(1);
            log::event("spool-recovered").emit();
        }
    }
}

fn reopen(database: &Database) {
    if let Err(error) = database.reopen() {
        log::event("spool-error").with("doing", "reopen").with("error", error.to_string()).emit();
    }
}
