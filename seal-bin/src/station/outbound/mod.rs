//! The thread that posts what the station has to say.

mod batch;

use std::collections::HashMap;
use std::time::Instant;

use seal_core::link::{MAX_RECORDS, Machine, Outgoing, queue_tag};
use seal_core::{Direction, PublicIdentity};

use super::capture::MAX_OUTPUT_RECORD;
use super::host::{FAREWELL, Shared, State};
use crate::Result;
use crate::relay::{Backoff, Call, PostBody, Trouble};

/// After a batch fails, this many messages go singly, which also names the trouble.
const SINGLY: u32 = 32;

/// A message that has been taken from the station, with its URL and body.
pub(super) struct Sealed {
    operator: PublicIdentity,
    message: Outgoing,
    pub post: Result<(String, PostBody)>,
}

pub fn post_for_ever(shared: &Shared) -> ! {
    // One operator's full queue must not hold up the others.
    let mut backoffs = HashMap::<PublicIdentity, Backoff>::new();
    let (mut size, mut singly) = (MessageSize { limit: MAX_RECORDS, ceiling: MAX_RECORDS }, 0_u32);
    loop {
        let mut single = Some(next_message(shared, size.limit));
        if let Some(first) = single.take_if(|sealed| singly == 0 && sealed.is_full()) {
            match batch::post_from(shared, first) {
                Ok(left_over) => single = left_over,
                Err(batch::NotTaken) => singly = SINGLY,
            }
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
            && let Some(sealed) = take_due(shared, state, limit, PostBody::default())
        {
            state.posting = true;
            return sealed;
        }
        let deadline =
            settling.or_else(|| state.station.deadline(&mut state.host, limit).map(|time| shared.instant(time)));
        guard = shared.wait(guard, deadline);
    }
}

/// Seals the next message that is due, if any, into `body`.
pub(super) fn take_due(shared: &Shared, state: &mut State, limit: usize, body: PostBody) -> Option<Sealed> {
    let (operator, message) = state.station.transmit(&mut state.host, limit, shared.now())?;
    let tag = (operator != state.host.trusted.anchor().key).then(|| queue_tag(&operator, state.identity.public()));
    let body = body.seal(&message, (&state.identity, &operator), &shared.place, state.host.outbox(&operator));
    let post = body.map(|body| (shared.url.queue(&shared.place, tag, Direction::ToControl), body));
    Some(Sealed { operator, message, post })
}

impl Sealed {
    fn is_full(&self) -> bool {
        self.message.padded_len() > MAX_RECORDS - 2 * MAX_OUTPUT_RECORD
    }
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
