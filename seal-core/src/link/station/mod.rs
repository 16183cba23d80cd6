//! A station's end of its links: one inbox, and an epoch and an outbox for each operator.

mod ledger;
mod mail;
mod runs;

use heapless::Vec;
use ledger::{Ledger, Link, Phase};
pub use runs::{Job, Run};

use super::channel::Channel;
use super::{Fault, Mark, Outbox, Outcome, Request, RunId, Status};
use crate::PublicIdentity;
use crate::codec::{Decode, Encode};
use crate::envelope::Epoch;

/// What a station needs from the machine that it runs on.
pub trait Machine {
    /// Replaces the saved state, so that after any crash it reads as the old value or the new one.
    /// Once this has returned `Ok`, the old value must never come back: lose both rather than that.
    fn save(&mut self, state: &dyn Encode) -> Result<(), Fault>;
    /// The replies for one operator.
    fn outbox(&mut self, operator: &PublicIdentity) -> &mut dyn Outbox;
    /// Whether `operator` may give orders now.
    fn trusts(&self, operator: &PublicIdentity) -> bool;
    /// Fresh bytes from a real source of entropy.
    fn random(&mut self) -> [u8; 16];
    /// For an audit record: a request has been saved in the inbox.
    fn taken(&mut self, _operator: &PublicIdentity, _request: &Request<'_>) {}
    /// For an audit record: a request's answer is in the outbox.
    fn answered(&mut self, _operator: &PublicIdentity, _id: RunId, _outcome: Outcome, _detail: &str) {}
}

/// A station with up to `LINKS` operators, and an inbox of `QUEUE` requests in `BYTES` bytes.
///
/// Give it each message with [`receive`](Self::receive). After a batch of those, and after each
/// run, call [`start`](Self::start) until it has nothing. Post what [`transmit`](Self::transmit) returns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Station<const LINKS: usize, const QUEUE: usize, const BYTES: usize> {
    ledger: Ledger<LINKS, QUEUE, BYTES>,
    /// One for each link of the ledger.
    sessions: Vec<Session, LINKS>,
    status: Status,
    messages: u32,
    /// The link that transmitted last, so that each gets its turn.
    turn: u8,
    /// The link whose enrolment is unconfirmed, and its one-time secret.
    enrolling: Option<(u8, [u8; 16])>,
}

/// What a station knows of a link and does not save.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Session {
    channel: Channel,
    /// An epoch to declare dead, and the earliest time for that.
    dead: Option<Epoch>,
    dead_at: u64,
    /// When the time was last asked for, and control's answer in Unix milliseconds.
    challenge: Option<(u64, Option<u64>)>,
}

impl<const LINKS: usize, const QUEUE: usize, const BYTES: usize> Station<LINKS, QUEUE, BYTES> {
    /// The most bytes that [`Machine::save`] is ever given.
    pub const MAX_STATE: usize = 16 + LINKS * 129 + QUEUE * 22 + BYTES;

    /// Starts from what was last saved. With nothing, or anything unreadable, no epoch is in
    /// service. A request that had started is answered as interrupted.
    pub fn restore(machine: &mut dyn Machine, saved: Option<&[u8]>, status: Status) -> Self {
        let mut ledger: Ledger<LINKS, QUEUE, BYTES> = saved.and_then(Ledger::decode_all).unwrap_or_default();
        ledger.boots = ledger.boots.saturating_add(1);
        for entry in ledger.inbox.iter_mut().filter(|entry| matches!(entry.phase, Phase::Started { .. })) {
            entry.phase = Phase::Settled { outcome: Outcome::Interrupted, length: None };
        }
        let mut sessions = Vec::new();
        for link in &ledger.links {
            let mut session = Session::default();
            session.channel.flush = machine.outbox(&link.operator).end().position;
            let _ = sessions.push(session);
        }
        let status = Status { fault: machine.save(&ledger).err(), ..status };
        Self { ledger, sessions, status, messages: 0, turn: 0, enrolling: None }
    }

    /// Asks `operator` to pin this station's key, over and over until it opens an epoch.
    pub fn enrol(&mut self, machine: &mut dyn Machine, operator: &PublicIdentity, secret: [u8; 16]) {
        self.enrolling = self.link_for(machine, operator).map(|link| (link, secret));
        if let Some(session) = self.enrolling.and_then(|(link, _)| self.sessions.get_mut(usize::from(link))) {
            session.channel.wants_probe = true;
        }
    }

    /// The enrolment has been confirmed.
    pub fn enrolled(&mut self) {
        self.enrolling = None;
    }

    /// How often this station has started, as far as its saved state knows.
    pub fn boots(&self) -> u32 {
        self.ledger.boots
    }

    /// Why the state could not be saved, if that failed last time.
    pub fn fault(&self) -> Option<Fault> {
        self.status.fault
    }

    /// Counts a delivery that did not open, and returns how many there have been.
    pub fn count_rubbish(&mut self) -> u32 {
        self.status.rubbish = self.status.rubbish.saturating_add(1);
        self.status.rubbish
    }

    /// Changes the ledger, but only if the change can be saved.
    fn commit(
        &mut self,
        machine: &mut dyn Machine,
        change: &mut dyn FnMut(&mut Ledger<LINKS, QUEUE, BYTES>),
    ) -> Result<(), Fault> {
        let mut changed = self.ledger.clone();
        change(&mut changed);
        if changed != self.ledger {
            self.status.fault = machine.save(&changed).err();
            self.status.fault.map_or(Ok(()), Err)?;
            self.ledger = changed;
        }
        Ok(())
    }

    /// The link to `operator`, made if need be, perhaps in the place of a revoked member's.
    fn link_for(&mut self, machine: &mut dyn Machine, operator: &PublicIdentity) -> Option<u8> {
        if let Some(known) = self.ledger.link_of(operator) {
            return Some(known);
        }
        let link = Link { operator: *operator, offer: machine.random(), epoch: None, next: Mark::default() };
        if self.ledger.links.push(link).is_ok() {
            self.sessions.push(Session::default()).ok()?;
        } else {
            let Ledger { links, inbox, .. } = &mut self.ledger;
            let is_unused =
                |index: u8, old: &Link| !machine.trusts(&old.operator) && inbox.iter().all(|entry| entry.link != index);
            let (_, (old, session)) = (0..=u8::MAX)
                .zip(links.iter_mut().zip(&mut self.sessions))
                .find(|(index, (old, _))| is_unused(*index, old))?;
            (*old, *session) = (link, Session::default());
        }
        // An offer that was never saved is merely forgotten by a restart.
        self.status.fault = machine.save(&self.ledger).err();
        self.ledger.link_of(operator)
    }
}
