//! A request's life at a station: its start, its output and its answer.

use super::ledger::{ANSWER_ROOM, Entry, Link, Phase};
use super::{Machine, Station};
use crate::codec::{Decode, Reader, copy};
use crate::link::outbox::push;
use crate::link::{Activity, Fault, MAX_RECORDS, Now, Outcome, RECORD_OVERHEAD, Reply, Request, RunId};
use crate::{PublicIdentity, Verified};

/// Milliseconds within which control must answer a challenge, and for which the answer holds.
pub(super) const CHALLENGE_LIFE: u64 = 60_000;
/// Milliseconds by which a station's clock may trail a request's issue time and still be believed.
const CLOCK_SLACK: u64 = 300_000;
const OUTPUT_OVERHEAD: usize = 1 + 8 + 8 + 8 + 4 + RECORD_OVERHEAD;
const ENDED_OVERHEAD: usize = 1 + 8 + 8 + 9 + 2 + 4 + RECORD_OVERHEAD;

/// A request whose turn has come. That it has started is already saved.
#[derive(Debug)]
pub struct Job<'a> {
    /// What to do.
    pub request: Verified<Request<'a>>,
    /// Where its output and its answer go.
    pub run: Run,
}

/// A request that has started. Only [`Station::finish`] disposes of one.
#[derive(Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Clone))]
#[must_use = "every request gets an answer"]
pub struct Run {
    operator: PublicIdentity,
    link: u8,
    id: RunId,
    length: u64,
}

impl Run {
    /// Who asked.
    pub fn operator(&self) -> &PublicIdentity {
        &self.operator
    }

    /// The request's id.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// Gives up `length` bytes of output. The reader is told where and how many.
    pub fn cut(&mut self, length: usize) {
        self.length = self.length.saturating_add(length as u64);
    }

    fn is(&self, entry: &Entry) -> bool {
        entry.link == self.link && entry.id == self.id && entry.has_started()
    }
}

impl<const LINKS: usize, const QUEUE: usize, const BYTES: usize> Station<LINKS, QUEUE, BYTES> {
    /// The next request to carry out, copied into `buffer`, which must hold the largest that this
    /// station takes. Orders that act on receipt come first; a step comes only while none is running.
    pub fn start<'b>(&mut self, machine: &mut dyn Machine, buffer: &'b mut [u8], now: Now) -> Option<Job<'b>> {
        let chosen = self.drop_untrusted(machine).and_then(|()| self.choose(machine, now));
        let job = chosen.ok().flatten().and_then(|index| self.begin(machine, index, buffer, now));
        self.write_answers(machine, now);
        job
    }

    /// Adds as much of `bytes` to the log as there is room for, in the outbox and in one message, and
    /// returns how much that was. Room comes back as control reports.
    pub fn output(&mut self, machine: &mut dyn Machine, run: &mut Run, bytes: &[u8], time: Option<u64>) -> usize {
        let outbox = machine.outbox(&run.operator);
        // One more answer's room lets a stop in behind a step that has filled the outbox.
        let room = spare(outbox.room(), self.ledger.reserved(run.link).saturating_add(ANSWER_ROOM));
        let bytes = bytes.get(..room.saturating_sub(OUTPUT_OVERHEAD)).unwrap_or(bytes);
        let reply = Reply::Output { id: run.id, time: time.unwrap_or(0), offset: run.length, bytes };
        if bytes.is_empty() || push(outbox, &reply).is_err() {
            return 0;
        }
        run.length = run.length.wrapping_add(bytes.len() as u64);
        bytes.len()
    }

    /// Whether `run` should be ended: it was cancelled, or its author was revoked.
    pub fn is_cancelled(&self, run: &Run) -> bool {
        self.ledger.inbox.iter().any(|entry| run.is(entry) && matches!(entry.phase, Phase::Started { cancelled: true }))
    }

    /// Whether no request is waiting or running.
    pub fn is_idle(&self) -> bool {
        self.ledger.inbox.iter().all(|entry| matches!(entry.phase, Phase::Settled { .. }))
    }

    /// Answers a request that has started. `detail` is for people, and is left out if there is no room.
    pub fn finish(&mut self, machine: &mut dyn Machine, run: Run, outcome: Outcome, detail: &str, now: Now) {
        if let Some(index) = self.ledger.inbox.iter().position(|entry| run.is(entry)) {
            // Not saved first: a crash here adds an "interrupted", which is as safe and comes second.
            self.ledger.advance(index, Phase::Settled { outcome, length: Some(run.length) });
            if self.write_answer(machine, index, detail, now).is_some() {
                self.save(machine);
            }
        }
    }

    /// Moves the answers that are decided from the inbox to their outboxes.
    pub(super) fn write_answers(&mut self, machine: &mut dyn Machine, now: Now) {
        let (before, mut index) = (self.ledger.inbox.len(), 0_usize);
        while index < self.ledger.inbox.len() {
            if self.write_answer(machine, index, "", now).is_none() {
                index = index.saturating_add(1);
            }
        }
        if self.ledger.inbox.len() != before {
            self.save(machine);
        }
    }

    fn write_answer(&mut self, machine: &mut dyn Machine, index: usize, detail: &str, now: Now) -> Option<()> {
        let Entry { link, id, phase: Phase::Settled { outcome, length }, .. } = *self.ledger.inbox.get(index)? else {
            return None;
        };
        let operator = self.ledger.operator(link)?;
        let outbox = machine.outbox(operator);
        let room = spare(outbox.room(), self.ledger.reserved(link).saturating_sub(ANSWER_ROOM));
        let detail = if room >= ENDED_OVERHEAD.saturating_add(detail.len()) { detail } else { "" };
        push(outbox, &Reply::Ended { id, time: now.unix.unwrap_or(0), length, outcome, detail }).ok()?;
        // If the answer is lost all the same, control finds the request in doubt.
        let _ = outbox.sync();
        machine.answered(operator, id, outcome, detail);
        self.sessions.get_mut(usize::from(link))?.flush(machine, operator);
        let mut position = 0..;
        self.ledger.inbox.retain(|_| position.next() != Some(index));
        Some(())
    }

    fn drop_untrusted(&mut self, machine: &mut dyn Machine) -> Result<(), Fault> {
        for link in 0..self.ledger.links.len() as u8 {
            let is_untrusted = self.ledger.operator(link).is_some_and(|operator| !machine.trusts(operator));
            if is_untrusted && self.ledger.inbox.iter().any(|entry| entry.link == link) {
                self.commit(machine, &mut |ledger| {
                    ledger.end_where(Outcome::Untrusted, true, &|entry| entry.link == link)
                })?;
            }
        }
        Ok(())
    }

    /// Finds the entry to start, and answers on the way those that have expired.
    fn choose(&mut self, machine: &mut dyn Machine, now: Now) -> Result<Option<usize>, Fault> {
        for steps in [false, true] {
            for index in 0..self.ledger.inbox.len() {
                let Some((link, issued, expires)) = self.ready(index, steps) else { continue };
                if self
                    .ledger
                    .operator(link)
                    .is_none_or(|operator| machine.outbox(operator).room() < ANSWER_ROOM as u64)
                {
                    continue;
                }
                match self.time_for(machine, link, (issued, expires), now) {
                    Some(time) if time <= expires => return Ok(Some(index)),
                    Some(_) => {
                        self.commit(machine, &mut |ledger| ledger.advance(index, Phase::never_ran(Outcome::Expired)))?
                    }
                    None => {}
                }
            }
        }
        Ok(None)
    }

    /// For an entry that nothing but the clock keeps from starting: its link, and its first and last millisecond.
    fn ready(&self, index: usize, steps: bool) -> Option<(u8, u64, u64)> {
        let inbox = &self.ledger.inbox;
        let entry = inbox.get(index).filter(|entry| entry.is_step == steps && entry.is_waiting())?;
        let is_in_the_way = |(position, other): (usize, &Entry)| match other.phase {
            Phase::Started { .. } => steps && other.is_step,
            Phase::Waiting { .. } => steps && other.is_step && other.link == entry.link && position < index,
            Phase::Settled { .. } => false,
        };
        if self.status.activity == Activity::Stopped || inbox.iter().enumerate().any(is_in_the_way) {
            return None;
        }
        let (_, issued, expires) = <(u64, u64, u64)>::read(&mut Reader::new(self.ledger.body(index)?));
        Some((entry.link, millis(issued), millis(expires).saturating_add(999)))
    }

    /// The time, in Unix milliseconds, to hold an expiry against. If it is not known, asks control.
    fn time_for(
        &mut self,
        machine: &mut dyn Machine,
        link: u8,
        (issued, expires): (u64, u64),
        now: Now,
    ) -> Option<u64> {
        let own = now.unix.filter(|time| time.saturating_add(CLOCK_SLACK) >= issued);
        if own.is_some() || expires == Request::NEVER {
            return Some(own.unwrap_or(0));
        }
        let session = self.sessions.get_mut(usize::from(link))?;
        match session.challenge {
            // Counting from the question makes this the latest that it can now be.
            Some((asked, Some(answer))) if now.monotonic.saturating_sub(asked) <= CHALLENGE_LIFE => {
                return Some(answer.saturating_add(now.monotonic.saturating_sub(asked)));
            }
            Some((_, None)) => {}
            _ => {
                // The counts keep it fresh on a board whose generator repeats itself.
                let count = u64::from(self.ledger.boots) << 32 | u64::from(self.messages);
                session.channel.nonce = (u128::from_ne_bytes(machine.random()) as u64 ^ count).max(1);
                (session.challenge, session.channel.wants_probe) = (Some((now.monotonic, None)), true);
            }
        }
        None
    }

    fn begin<'b>(
        &mut self,
        machine: &mut dyn Machine,
        index: usize,
        buffer: &'b mut [u8],
        now: Now,
    ) -> Option<Job<'b>> {
        let Entry { link, id, .. } = *self.ledger.inbox.get(index)?;
        let length = copy(self.ledger.body(index)?, buffer);
        let request = Request::decode_all(buffer.get(..length)?);
        let phase =
            if request.is_some() { Phase::Started { cancelled: false } } else { Phase::never_ran(Outcome::Unreadable) };
        self.commit(machine, &mut |ledger| ledger.advance(index, phase)).ok()?;
        let request = Verified(request?);
        let (&Link { operator, .. }, session) = self.parts(link)?;
        // An answer about the time serves one request.
        session.challenge.take_if(|(_, answer)| answer.is_some());
        let _ = push(machine.outbox(&operator), &Reply::Started { id, time: now.unix.unwrap_or(0) });
        Some(Job { request, run: Run { operator, link, id, length: 0 } })
    }
}

#[inline(never)]
fn millis(seconds: u64) -> u64 {
    seconds.saturating_mul(1000)
}

/// The largest record that fits an outbox's `room` beside what is `reserved`, and fits a message.
fn spare(room: u64, reserved: usize) -> usize {
    usize::try_from(room).unwrap_or(usize::MAX).saturating_sub(reserved).min(MAX_RECORDS)
}
