//! The thread that posts what the station has to say.

use std::collections::HashMap;
use std::thread;
use std::time::Instant;

use seal_core::link::{MAX_RECORDS, Machine, Outgoing, queue_tag};
use seal_core::{Direction, PublicIdentity};
use tempfile::TempPath;

use super::capture::MAX_OUTPUT_RECORD;
use super::host::{FAREWELL, Shared, State};

use crate::Result;
use crate::relay::{Backoff, Call, Trouble, post_body};

/// The most messages for one run of curl.
const BATCH: usize = 12;
/// After a batch fails, this many messages go singly, which also names the trouble.
const SINGLY: u32 = 32;

/// A message that has been taken from the station, with its URL and body.
struct Sealed {
    operator: PublicIdentity,
    message: Outgoing,
    post: Result<(String, Vec<u8>)>,
}

/// Messages for one operator, in files for one run of curl.
struct Batch {
    operator: PublicIdentity,
    queue: String,
    messages: Vec<Outgoing>,
    files: Vec<TempPath>,
    /// 0 or [`BATCH`], so that two batches in a row use different files.
    first_file: usize,
}

pub fn post_for_ever(shared: &Shared) -> ! {
    // One operator's full queue must not hold up the others.
    let mut backoffs = HashMap::<PublicIdentity, Backoff>::new();
    let (mut size, mut singly) = (MessageSize { limit: MAX_RECORDS, ceiling: MAX_RECORDS }, 0_u32);
    loop {
        let mut single = Some(next_message(shared, size.limit));
        if let Some(first) = single.take_if(|sealed| singly == 0 && sealed.is_full()) {
            let worked;
            (worked, single) = post_batches(shared, first);
            singly = if worked { 0 } else { SINGLY };
        }
        if let Some(sealed) = single {
            singly = singly.saturating_sub(1);
            post_one(shared, backoffs.entry(sealed.operator).or_default(), &mut size, sealed);
        }
        shared.update(|state| state.posting = false);
    }
}

fn post_one(
    shared: &Shared,
    backoff: &mut Backoff,
    size: &mut MessageSize,
    Sealed { operator, message, post }: Sealed,
) {
    let posted = post.map_err(|failure| Trouble::Unreachable(failure.cause)).and_then(|(url, body)| {
        shared
            .carrier
            .post(&url, &body, 202)
            .inspect(|()| size.carried())
            .inspect_err(|trouble| size.failed(trouble, body.len()))
    });
    shared.note(Call::Post, posted.as_ref().err());
    let mut state = shared.lock();
    match posted {
        Ok(()) => {
            backoff.succeeded();
            if message.is_data() {
                allow_more_time(&mut state);
            }
        }
        Err(trouble) => {
            let retry_at = shared.now().monotonic + backoff.failed(&trouble).as_millis() as u64;
            state.station.post_failed(&operator, &message, retry_at);
            if let Some((_, latest)) = state.leaving.as_mut().filter(|_| backoff.is_persistent()) {
                *latest = Instant::now();
            }
        }
    }
}

/// Posts `first` and the full messages that are due behind it, sealing one batch while another is on its way.
/// Says whether that worked, and gives back any message that it took and did not post.
fn post_batches(shared: &Shared, first: Sealed) -> (bool, Option<Sealed>) {
    let (mut batch, mut next) = Batch::stage(shared, first, 0);
    loop {
        let (worked, following) = thread::scope(|scope| {
            let posting = scope.spawn(|| batch.post(shared));
            let following = next.take_if(|next| next.is_full()).map(|first| {
                let following;
                (following, next) = Batch::stage(shared, first, BATCH - batch.first_file);
                following
            });
            (posting.join().unwrap_or(false), following)
        });
        let mut state = shared.lock();
        if !worked {
            let batches = [&batch].into_iter().chain(&following);
            let staged = batches.flat_map(|batch| batch.messages.iter().map(|message| (&batch.operator, message)));
            for (operator, message) in staged.chain(next.iter().map(|next| (&next.operator, &next.message))) {
                state.station.post_failed(operator, message, 0);
            }
            return (false, None);
        }
        allow_more_time(&mut state);
        drop(state);
        let Some(following) = following else { return (true, next) };
        batch = following;
    }
}

impl Batch {
    /// Stages `first` and what is due behind it for the same operator. Gives back a message that it took and left out.
    fn stage(shared: &Shared, first: Sealed, first_file: usize) -> (Self, Option<Sealed>) {
        let (messages, files, queue) = Default::default();
        let (mut batch, mut next) =
            (Self { operator: first.operator, queue, messages, files, first_file }, Some(first));
        while let Some(sealed) = next.take_if(|next| next.operator == batch.operator && batch.files.len() < BATCH) {
            let has_more = sealed.is_full();
            batch.messages.push(sealed.message);
            let Ok((url, body)) = sealed.post else { break };
            let Some(file) = shared.carrier.stage(first_file + batch.files.len(), &body) else { break };
            batch.files.push(file);
            batch.queue = url;
            drop(body);
            next = has_more.then(|| take_due(shared, &mut shared.lock(), MAX_RECORDS)).flatten();
        }
        (batch, next)
    }

    fn post(&self, shared: &Shared) -> bool {
        self.files.len() == self.messages.len() && shared.carrier.post_files(&self.queue, &self.files)
    }
}

/// A station that is leaving of its own accord stays while its log is still going out.
fn allow_more_time(state: &mut State) {
    if let State { leaving: Some((_, latest)), is_hurried: false, .. } = state {
        *latest = Instant::now() + FAREWELL;
    }
}

/// Waits until a message is due.
fn next_message(shared: &Shared, limit: usize) -> Sealed {
    let mut guard = shared.lock();
    loop {
        let state = &mut *guard;
        let settling = state.running.as_ref().and_then(|running| running.settling());
        if settling.is_none()
            && let Some(sealed) = take_due(shared, state, limit)
        {
            state.posting = true;
            return sealed;
        }
        let deadline =
            settling.or_else(|| state.station.deadline(&mut state.host, limit).map(|time| shared.instant(time)));
        guard = shared.wait(guard, deadline);
    }
}

fn take_due(shared: &Shared, state: &mut State, limit: usize) -> Option<Sealed> {
    let (operator, message) = state.station.transmit(&mut state.host, limit, shared.now())?;
    Some(Sealed { post: seal(shared, state, &operator, &message), operator, message })
}

impl Sealed {
    fn is_full(&self) -> bool {
        self.message.padded_len() > MAX_RECORDS - 2 * MAX_OUTPUT_RECORD
    }
}

/// The URL and the body to post.
pub fn seal(
    shared: &Shared,
    state: &mut State,
    operator: &PublicIdentity,
    message: &Outgoing,
) -> Result<(String, Vec<u8>)> {
    let tag = (*operator != state.host.trusted.anchor().key).then(|| queue_tag(operator, state.identity.public()));
    let body = post_body(message, &state.identity, operator, &shared.place, state.host.outbox(operator))?;
    Ok((shared.url.queue(&shared.place, tag, Direction::ToControl), body))
}

/// Messages shrink when large ones do not get through, as with a proxy that limits size or time.
struct MessageSize {
    limit: usize,
    ceiling: usize,
}

impl MessageSize {
    fn carried(&mut self) {
        self.limit = (self.limit + self.limit / 4).min(self.ceiling);
    }

    fn failed(&mut self, trouble: &Trouble, length: usize) {
        if length > MAX_OUTPUT_RECORD && !matches!(trouble, Trouble::Full(_) | Trouble::Token(_)) {
            self.limit = (self.limit.min(length) / 2).max(MAX_OUTPUT_RECORD);
            self.ceiling = if *trouble == Trouble::TooLarge { self.limit } else { self.ceiling };
        }
    }
}
