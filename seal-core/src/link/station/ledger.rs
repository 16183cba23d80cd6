//! What a station saves: its epochs, how far it has read each link, and its inbox.

use heapless::Vec;

use crate::PublicIdentity;
use crate::codec::{Decode, Encode, Reader, Sink};
use crate::envelope::Epoch;
use crate::link::outbox::remove;
use crate::link::{Mark, Order, Outcome, Request, RunId};

/// Room in an outbox for a start and an answer.
pub(super) const ANSWER_ROOM: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Ledger<const LINKS: usize, const QUEUE: usize, const BYTES: usize> {
    pub boots: u32,
    pub links: Vec<Link, LINKS>,
    /// Requests that have been taken and whose answers are not yet in an outbox, oldest first.
    pub inbox: Vec<Entry, QUEUE>,
    /// The records of those that are waiting, end to end.
    bodies: Vec<u8, BYTES>,
}

wire_struct! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub(super) struct Link {
        pub operator: PublicIdentity,
        pub offer: [u8; 16],
        pub epoch: Option<Epoch>,
        pub next: Mark,
    }
}

wire_struct! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub(super) struct Entry {
        pub link: u8,
        pub id: RunId,
        /// Steps take turns. Other orders act on receipt.
        pub is_step: bool,
        pub phase: Phase,
    }
}

wire_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub(super) enum Phase {
        Waiting { size: u32, } = 0,
        Started { cancelled: bool, } = 1,
        /// Saved before the answer is written, so that no crash lets a refused request run after all.
        Settled { outcome: Outcome, length: Option<u64>, } = 2,
    }
}

impl Entry {
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting { .. })
    }

    pub fn has_started(&self) -> bool {
        matches!(self.phase, Phase::Started { .. })
    }
}

impl Phase {
    pub const fn never_ran(outcome: Outcome) -> Self {
        Self::Settled { outcome, length: Some(0) }
    }

    fn size(&self) -> usize {
        if let Self::Waiting { size } = self { *size as usize } else { 0 }
    }
}

impl<const LINKS: usize, const QUEUE: usize, const BYTES: usize> Ledger<LINKS, QUEUE, BYTES> {
    /// The ledger of a new start: what was `saved`, or an empty one if that is unreadable.
    #[inline(never)]
    pub fn restore(saved: &[u8]) -> Self {
        let input = &mut Reader::new(saved);
        let mut ledger = Self::default();
        (ledger.boots, ledger.links, ledger.inbox) = (u32::read(input), Vec::read(input), Vec::read(input));
        let bodies_fit = ledger.bodies.extend_from_slice(Decode::read(input)).is_ok();
        let links_exist = ledger.inbox.iter().all(|entry| ledger.operator(entry.link).is_some());
        if !(input.is_finished() && bodies_fit && links_exist && ledger.start_of(QUEUE) == ledger.bodies.len()) {
            ledger = Self::default();
        }
        ledger.boots = ledger.boots.saturating_add(1);
        for entry in ledger.inbox.iter_mut().filter(|entry| entry.has_started()) {
            entry.phase = Phase::Settled { outcome: Outcome::Interrupted, length: None };
        }
        ledger
    }

    /// Acts on one record from `link`, whose outbox has `room`. `false` if it has to come again.
    pub fn take(&mut self, link: u8, record: &[u8], room: u64) -> bool {
        let Some(&bytes) = record.first_chunk() else { return true };
        let (id, request) = (RunId { bytes }, &Request::decode_all(record));
        let order = request.as_ref().map(|request| &request.order);
        if matches!(order, Some(Order::Cancel)) {
            self.end_where(Outcome::Withdrawn, true, &|entry| entry.link == link && entry.id == id);
            return true;
        }
        if room < self.reserved(link).saturating_add(ANSWER_ROOM) as u64 {
            return false;
        }
        // Steps leave a quarter of the inbox free, so that a stop or a revocation always gets in.
        let is_step = matches!(order, Some(Order::Step { .. }));
        let (entries, bytes) = if is_step {
            (QUEUE.saturating_sub(QUEUE.div_ceil(4)), BYTES.saturating_sub(BYTES / 4))
        } else {
            (QUEUE, BYTES)
        };
        let unanswered = self.inbox.iter().filter(|entry| !matches!(entry.phase, Phase::Settled { .. })).count();
        let fits = unanswered < entries && self.bodies.len().saturating_add(record.len()) <= bytes;
        if LINKS > 1 && !fits && (!is_step || unanswered == QUEUE) && self.make_way(link) {
            return false;
        }
        let phase = match order {
            None => Phase::never_ran(Outcome::Unreadable),
            Some(_) if !fits => Phase::never_ran(Outcome::Busy),
            Some(_) => Phase::Waiting { size: record.len() as u32 },
        };
        self.inbox.push(Entry { link, id, is_step, phase }).is_ok()
            && self.bodies.extend_from_slice(record.get(..phase.size()).unwrap_or_default()).is_ok()
    }

    /// Answers as busy a waiting order of a link that has more of them than `link`. On a station
    /// with no clock they wait as long as their operator is away, and would keep everybody out.
    fn make_way(&mut self, link: u8) -> bool {
        let is_order = |entry: &Entry| !entry.is_step && entry.is_waiting();
        let orders = |link| self.inbox.iter().filter(|entry| entry.link == link && is_order(entry)).count();
        let own = orders(link);
        let found = self.inbox.iter().rposition(|entry| is_order(entry) && orders(entry.link) > own);
        found.map(|index| self.advance(index, Phase::never_ran(Outcome::Busy))).is_some()
    }

    /// The room that `link`'s outbox keeps for answers. With it no entry depends on its operator
    /// being there to report, and so none can block the inbox that all operators share.
    pub fn reserved(&self, link: u8) -> usize {
        ANSWER_ROOM.saturating_mul(self.inbox.iter().filter(|entry| entry.link == link).count())
    }

    /// Moves `link` to an epoch with a new offer, or out of service. What was waiting in its old epoch will not run.
    pub fn set_epoch(&mut self, link: u8, opened: Option<(Epoch, [u8; 16])>) {
        if let Some(link) = self.links.get_mut(usize::from(link)) {
            (link.epoch, link.next) = (None, Mark::default());
            if let Some((epoch, offer)) = opened {
                (link.epoch, link.offer) = (Some(epoch), offer);
            }
        }
        self.end_where(Outcome::EpochEnded, false, &|entry| entry.link == link);
    }

    /// Answers the chosen entries that are waiting with `outcome`, and perhaps cancels those that have started.
    pub fn end_where(&mut self, outcome: Outcome, cancel_started: bool, chosen: &dyn Fn(&Entry) -> bool) {
        for index in 0..self.inbox.len() {
            match self.inbox.get(index).filter(|entry| chosen(entry)).map(|entry| entry.phase) {
                Some(Phase::Waiting { .. }) => self.advance(index, Phase::never_ran(outcome)),
                Some(Phase::Started { .. }) if cancel_started => {
                    self.advance(index, Phase::Started { cancelled: true })
                }
                _ => {}
            }
        }
    }

    /// Moves an entry on to a phase in which it no longer waits.
    pub fn advance(&mut self, index: usize, phase: Phase) {
        let start = self.start_of(index);
        if let Some(entry) = self.inbox.get_mut(index) {
            remove(&mut self.bodies, start, core::mem::replace(&mut entry.phase, phase).size());
        }
    }

    /// The record of a waiting entry.
    pub fn body(&self, index: usize) -> Option<&[u8]> {
        self.bodies.get(self.start_of(index)..)?.get(..self.inbox.get(index)?.phase.size())
    }

    pub fn operator(&self, link: u8) -> Option<&PublicIdentity> {
        self.links.get(usize::from(link)).map(|link| &link.operator)
    }

    pub fn link_of(&self, operator: &PublicIdentity) -> Option<u8> {
        self.links.iter().position(|link| link.operator == *operator).and_then(|index| u8::try_from(index).ok())
    }

    fn start_of(&self, index: usize) -> usize {
        self.inbox.iter().take(index).fold(0, |sum, entry| sum.saturating_add(entry.phase.size()))
    }
}

impl<const LINKS: usize, const QUEUE: usize, const BYTES: usize> Encode for Ledger<LINKS, QUEUE, BYTES> {
    fn encode(&self, out: &mut dyn Sink) {
        (self.boots, &self.links, &self.inbox, self.bodies.as_slice()).encode(out);
    }
}
