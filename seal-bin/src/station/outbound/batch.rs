//! A large log goes out many messages to one curl, whose start costs more than a megabyte does.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{io, mem, thread};

use seal_core::PublicIdentity;
use seal_core::link::{MAX_RECORDS, Outgoing};
use tempfile::TempPath;

use super::{Sealed, allow_more_time, take_due};
use crate::files;
use crate::station::config::STATE;
use crate::station::host::Shared;

/// The most messages for one run of curl.
const BATCH: usize = 12;

/// A batch did not get through. Every message that had been taken is due again.
pub struct NotTaken;

/// Posts `first` and the full messages that are due behind it, sealing one batch while the last is on its way.
/// Gives back a message that it took and that belongs in no batch.
pub fn post_from(shared: &Shared, first: Sealed) -> Result<Option<Sealed>, NotTaken> {
    let (mut posting, mut filling, mut next) = (Batch::new(0), Batch::new(BATCH), Some(first));
    filling.fill(shared, &mut next);
    while !filling.messages.is_empty() {
        mem::swap(&mut posting, &mut filling);
        let was_taken = thread::scope(|scope| {
            let post = scope.spawn(|| posting.post(shared));
            filling.fill(shared, &mut next);
            post.join().unwrap_or(false)
        });
        let mut state = shared.lock();
        if !was_taken {
            let left_over = next.map(|next| (next.operator, next.message));
            for (operator, message) in posting.messages.iter().chain(&filling.messages).chain(&left_over) {
                state.station.post_failed(operator, message, 0);
            }
            return Err(NotTaken);
        }
        allow_more_time(&mut state);
    }
    Ok(next)
}

/// Messages for one operator, in files for one run of curl.
struct Batch {
    queue: String,
    messages: Vec<(PublicIdentity, Outgoing)>,
    /// Whether each message is in its file.
    is_whole: bool,
    /// Overwritten batch after batch, which costs much less than new files do, and deleted on drop.
    files: Vec<TempPath>,
    first_file: usize,
}

impl Batch {
    fn new(first_file: usize) -> Self {
        Self { queue: String::new(), messages: Vec::new(), is_whole: true, files: Vec::new(), first_file }
    }

    /// Starts afresh with `next`, if that is full, and what is due behind it. Leaves there a message that does not belong.
    fn fill(&mut self, shared: &Shared, next: &mut Option<Sealed>) {
        self.messages.clear();
        while let Some(sealed) = next.take_if(|next| self.has_place_for(next)) {
            let has_more = sealed.is_full();
            let staged = sealed.post.ok().and_then(|(queue, body)| self.stage(queue, &body).ok().map(|()| body));
            self.messages.push((sealed.operator, sealed.message));
            self.is_whole = staged.is_some();
            *next =
                staged.filter(|_| has_more).and_then(|body| take_due(shared, &mut shared.lock(), MAX_RECORDS, body));
        }
    }

    fn has_place_for(&self, sealed: &Sealed) -> bool {
        match self.messages.first() {
            Some((operator, _)) => *operator == sealed.operator && self.messages.len() < BATCH,
            None => sealed.is_full(),
        }
    }

    /// Puts `body` in the next message's file.
    fn stage(&mut self, queue: String, body: &[u8]) -> io::Result<()> {
        let index = self.messages.len();
        if index == self.files.len() {
            // A fixed name, so that what a crash leaves is used again and not added to.
            let name = format!("post-{}", self.first_file + index);
            self.files.push(TempPath::try_from_path(Path::new(STATE).join(name))?);
        }
        self.queue = queue;
        // Not emptied first: ext4 would then write it to the disk when it is closed.
        let file = files::open_private(&self.files[index])?;
        file.write_all_at(body, 0).and_then(|()| file.set_len(body.len() as u64))
    }

    fn post(&self, shared: &Shared) -> bool {
        self.is_whole && shared.carrier.post_files(&self.queue, &self.files[..self.messages.len()])
    }
}
