//! A station's end of its links: one inbox, and an epoch and an outbox for each operator.

mod ledger;
mod mail;
mod runs;

use ledger::{Ledger, Link};
pub use runs::{Job, Run};

use super::channel::Channel;
use super::{Fault, Mark, Outbox, Outcome, Request, RunId, Status};
use crate::PublicIdentity;
use crate::codec::{Encode, digest};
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
    /// One for each link that the ledger may hold.
    sessions: [Session; LINKS],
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

impl Session {
    /// Makes all that is in the outbox worth a message.
    fn flush(&mut self, machine: &mut dyn Machine, operator: &PublicIdentity) {
        self.channel.flush = machine.outbox(operator).end().position;
    }
}

impl<const LINKS: usize, const QUEUE: usize, const BYTES: usize> Station<LINKS, QUEUE, BYTES> {
    /// The most bytes that [`Machine::save`] is ever given.
    pub const MAX_STATE: usize = 16 + LINKS * 129 + QUEUE * 22 + BYTES;

    /// Starts from what was last saved. With nothing, or anything unreadable, no epoch is in
    /// service. A request that had started is answered as interrupted.
    pub fn restore(machine: &mut dyn Machine, saved: Option<&[u8]>, status: Status) -> Self {
        let (ledger, sessions) = (Ledger::restore(saved.unwrap_or_default()), [(); LINKS].map(|()| Session::default()));
        let mut station = Self { ledger, sessions, status, messages: 0, turn: 0, enrolling: None };
        for (link, session) in station.ledger.links.iter().zip(&mut station.sessions) {
            session.flush(machine, &link.operator);
        }
        station.save(machine);
        station
    }

    /// Asks `operator` to pin this station's key, over and over until it opens an epoch.
    pub fn enrol(&mut self, machine: &mut dyn Machine, operator: &PublicIdentity, secret: [u8; 16]) {
        self.enrolling = self.link_for(machine, operator).map(|link| (link, secret));
        if let Some((_, session)) = self.enrolling.and_then(|(link, _)| self.parts(link)) {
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

    /// What is saved of a link, and what is not.
    fn parts(&mut self, link: u8) -> Option<(&Link, &mut Session)> {
        self.ledger.links.get(usize::from(link)).zip(self.sessions.get_mut(usize::from(link)))
    }

    /// Saves changes that have already been made.
    fn save(&mut self, machine: &mut dyn Machine) {
        self.status.fault = machine.save(&self.ledger).err();
    }

    /// Changes the ledger, but only if the change can be saved.
    fn commit(
        &mut self,
        machine: &mut dyn Machine,
        change: &mut dyn FnMut(&mut Ledger<LINKS, QUEUE, BYTES>),
    ) -> Result<(), Fault> {
        let mut changed = self.ledger.clone();
        change(&mut changed);
        if digest(&changed) != digest(&self.ledger) {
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
        let Ledger { links, inbox, .. } = &mut self.ledger;
        if links.is_full() {
            let is_unused = |(index, old): &(u8, &mut Link)| {
                !machine.trusts(&old.operator) && inbox.iter().all(|entry| entry.link != *index)
            };
            let (index, old) = (0..u8::MAX).zip(links).find(is_unused)?;
            (*old, *self.sessions.get_mut(usize::from(index))?) = (link, Session::default());
        } else {
            links.push(link).ok()?;
        }
        // An offer that was never saved is merely forgotten by a restart.
        self.save(machine);
        self.ledger.link_of(operator)
    }
}
