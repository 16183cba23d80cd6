//! The thread that posts what the station has to say.

use std::collections::HashMap;
use std::time::Instant;

use seal_core::link::{MAX_RECORDS, Machine, Outgoing, queue_tag};
use seal_core::{Direction, PublicIdentity};

use super::capture::MAX_OUTPUT_RECORD;
use super::host::{FAREWELL, Shared, State};

use crate::Result;
use crate::relay::{Backoff, Call, Trouble, post_body};

pub fn post_for_ever(shared: &Shared) -> ! {
    // One operator's full queue must not hold up the others.
    let mut backoffs = HashMap::<PublicIdentity, Backoff>::new();

    let mut size = MessageSize { limit: MAX_RECORDS, ceiling: MAX_RECORDS };
    loop {
        let (operator, message, sealed) = next_message(shared, size.limit);
        let backoff = backoffs.entry(operator).or_default();
        let posted = sealed.map_err(|failure| Trouble::Unreachable(failure.cause)).and_then(|(url, body)| {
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
                if let State { leaving: Some((_, latest)), is_hurried: false, .. } = &mut *state
                    && message.is_data()
                {
                    *latest = Instant::now() + FAREWELL;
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
        state.posting = false;
        shared.notify();
    }
}

/// Waits until a message is due, and seals it.
fn next_message(shared: &Shared, limit: usize) -> (PublicIdentity, Outgoing, Result<(String, Vec<u8>)>) {
    let mut guard = shared.lock();
    loop {
        let state = &mut *guard;
        let settling = state.running.as_ref().and_then(|running| running.settling());
        if settling.is_none()
            && let Some((operator, message)) = state.station.transmit(&mut state.host, limit, shared.now())
        {
            state.posting = true;
            let sealed = seal(shared, state, &operator, &message);
            return (operator, message, sealed);
        }
        let deadline =
            settling.or_else(|| state.station.deadline(&mut state.host, limit).map(|time| shared.instant(time)));
        guard = shared.wait(guard, deadline);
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
