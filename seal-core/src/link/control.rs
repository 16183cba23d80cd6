//! Control's end of a link.

use super::channel::Channel;
use super::message::Body;
use super::outbox::{held, push};
use super::{
    Enrolment, Mark, MemoryOutbox, Message, Now, Order, Outbox, Outgoing, RECORD_OVERHEAD, Reply, Request, RunId,
    Status,
};
use crate::Verified;
use crate::codec::{Decode, Encode, Reader, Sink};
use crate::envelope::Epoch;

/// The most requests that may await an answer on one link.
pub const MAX_OPEN: usize = 96;
/// Unanswered messages after which [`Control::ping`] leaves it to the timer.
const PING_BUDGET: u16 = 64;
/// Outstanding requests of up to this many bytes are repeated in every message.
const REPEATED: usize = 16 << 10;
const CANCEL_SIZE: usize = 8 + 8 + 8 + 1 + RECORD_OVERHEAD;

/// Control's storage and randomness. After an error, drop the [`Control`] and load it again.
pub trait Desk {
    /// Why storage failed.
    type Error;
    /// Files a reply in its log. The same reply may come again after a crash or a new epoch.
    fn keep(&mut self, reply: Reply<'_>) -> Result<(), Self::Error>;
    /// Records that nobody will say what became of a request. A later [`Reply::Ended`] overrides it.
    fn doubt(&mut self, id: RunId) -> Result<(), Self::Error>;
    /// Saves the link's state. If `durable`, first everything kept so far and then the state must
    /// be safe from a power cut; otherwise the last durable state may come back instead.
    fn save(&mut self, state: &dyn Encode, durable: bool) -> Result<(), Self::Error>;
    /// Fresh random bytes.
    fn random(&mut self) -> [u8; 16];
}

/// Control's end of one link, with an outbox of `N` bytes.
///
/// All of it is saved, timers included, so that short-lived processes can take turns at it under a
/// lock. They must share one monotonic clock; the calendar clock will do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Control<const N: usize> {
    state: State,
    outbox: MemoryOutbox<N>,
}

wire_struct! {
    #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
    struct State {
        epoch: Epoch,
        /// Whether the station has been heard in this epoch.
        confirmed: bool,
        next: Mark,
        seq: u64,
        channel: Channel,
        /// Unanswered requests, oldest first, and where each ends; 0 for one from an earlier epoch.
        open: heapless::Vec<(RunId, u64), MAX_OPEN>,
        status: Option<Status>,
        /// The station's clock in its newest message, in Unix milliseconds, or 0.
        station_time: u64,
        /// When the newest ping that the station has answered was made.
        alive_at: Option<u64>,
        rubbish: u64,
    }
}

/// What came of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// Whatever was new in it has been saved.
    Taken,
    /// Its records start beyond what is wanted. Offer it again once [`Control::wanted`] reaches this position.
    Early(u64),
    /// It belongs to no current epoch, and changed nothing.
    Stale,
    /// A station says that it has no epoch. That may be a replay, but is worth a ping.
    Greeting,
    /// The station's first offer has arrived.
    Bound,
    /// The epoch has ended, because one end lost its state.
    StateLost,
    /// The epoch has ended, because another with the same key took its place.
    Replaced,
}

/// Why a request was not taken. Nothing was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubmitError<E> {
    /// The station has not yet made an offer.
    Unbound,
    /// It is larger than the station takes, which is this many bytes.
    TooLarge(usize),
    /// Too many requests are unanswered.
    Full,
    /// Saving failed.
    Desk(E),
}

impl<const N: usize> Control<N> {
    /// A link with no state. It probes for an offer.
    pub fn new(desk: &mut impl Desk) -> Self {
        let mut control = Self { state: State::default(), outbox: MemoryOutbox::default() };
        control.begin_epoch([0; 16], desk.random());
        control
    }

    /// A link to a station whose enrolment has just been accepted.
    pub fn enrolled<D: Desk>(desk: &mut D, enrolment: &Verified<Enrolment>) -> Result<Self, D::Error> {
        let mut control = Self::new(desk);
        control.state.epoch.offer = enrolment.offer;
        control.state.status = Some(enrolment.status.clone());
        desk.save(&control, true).map(|()| control)
    }

    /// Numbers `request` and stores it in the outbox.
    pub fn submit<D: Desk>(&mut self, desk: &mut D, request: &Request<'_>) -> Result<(), SubmitError<D::Error>> {
        let (size, is_cancel) = (request.encoded_len().saturating_add(RECORD_OVERHEAD), request.order == Order::Cancel);
        // Every open request keeps room for its cancellation.
        let reserved = if is_cancel { 0 } else { self.state.open.len().saturating_add(1).saturating_mul(CANCEL_SIZE) };
        if !self.is_bound() {
            return Err(SubmitError::Unbound);
        } else if size > self.limit() {
            return Err(SubmitError::TooLarge(self.limit()));
        } else if self.outbox.room() < size.saturating_add(reserved) as u64 || (self.state.open.is_full() && !is_cancel)
        {
            return Err(SubmitError::Full);
        }
        push(&mut self.outbox, request).map_err(|_| SubmitError::Full)?;
        let end = self.outbox.end().position;
        self.state.channel.flush = end;
        if !is_cancel {
            self.state.open.push((request.id, end)).map_err(|_| SubmitError::Full)?;
        }
        desk.save(self, true).map_err(SubmitError::Desk)
    }

    /// Waits again for a request that was sent before this link's state was lost.
    pub fn adopt<D: Desk>(&mut self, desk: &mut D, id: RunId) -> Result<(), D::Error> {
        if self.open().any(|open| open == id) || self.state.open.insert(0, (id, 0)).is_err() {
            return Ok(());
        }
        desk.save(self, false)
    }

    /// Takes in a message that was opened with this link's station as the pinned sender.
    pub fn receive<D: Desk>(
        &mut self,
        desk: &mut D,
        message: &Verified<Message<'_>>,
        now: Now,
    ) -> Result<Receipt, D::Error> {
        let (state, Some(status)) = (&mut self.state, &message.status) else { return Ok(Receipt::Stale) };
        let (progress, from) = match message.body {
            Body::Dead { .. } if message.epoch == Epoch::default() && !state.channel.has_just_posted(now.monotonic) => {
                return Ok(Receipt::Greeting);
            }
            _ if message.epoch != state.epoch => return Ok(Receipt::Stale),
            Body::Flow { progress, from } => (progress, from),
            Body::Dead { offer, replaced } => {
                let was = (state.epoch.offer != [0; 16], state.confirmed && replaced);
                state.status = Some(status.clone());
                // A station that cannot save repeats its offer: this epoch may yet open.
                if offer == state.epoch.offer {
                    return desk.save(self, false).map(|()| Receipt::Taken);
                }
                self.begin_epoch(offer, desk.random());
                desk.save(self, true)?;
                return Ok(match was {
                    (false, _) => Receipt::Bound,
                    (true, false) => Receipt::StateLost,
                    (true, true) => Receipt::Replaced,
                });
            }
            Body::Enrol { .. } | Body::Reject { .. } => return Ok(Receipt::Stale),
        };

        let before = (state.next, state.open.len());
        if progress.base.position > state.next.position {
            // The station declares those records given up. The logs' offsets show what is missing.
            state.next = progress.base;
        }
        for (record, after) in message.records.following(state.next) {
            match Reply::decode_all(record) {
                Some(reply) => {
                    desk.keep(reply)?;
                    state.open.retain(|&(id, _)| !matches!(reply, Reply::Ended { id: ended, .. } if ended == id));
                }
                None => state.rubbish = state.rubbish.saturating_add(1),
            }
            state.next = after;
        }
        let Ok(is_new) = state.channel.hear(&mut self.outbox, state.next, message, &progress, now.monotonic) else {
            self.begin_epoch([0; 16], desk.random());
            return desk.save(self, true).map(|()| Receipt::StateLost);
        };
        let answers_ping = progress.echo != 0 && progress.echo == state.channel.nonce;
        if is_new || answers_ping {
            (state.status, state.station_time, state.confirmed) = (Some(status.clone()), progress.time, true);
        }
        if answers_ping {
            (state.alive_at, state.channel.nonce) = (Some(progress.echo), 0);
        }
        if progress.end <= state.next.position {
            state.doubt_unheld(desk, status.oldest, progress.next.position)?;
        }
        let is_early = !message.records.bytes.is_empty() && from.position > state.next.position;
        let durable = before != (state.next, state.open.len());
        desk.save(self, durable)?;
        Ok(if is_early { Receipt::Early(from.position) } else { Receipt::Taken })
    }

    /// Counts a delivery that did not open.
    pub fn count_rubbish<D: Desk>(&mut self, desk: &mut D, count: u64) -> Result<(), D::Error> {
        self.state.rubbish = self.state.rubbish.saturating_add(count);
        desk.save(self, false)
    }

    /// Asks the station to answer now; see [`alive_at`](Self::alive_at). A station that has long
    /// been silent is left to the timer, so that its queue does not fill.
    pub fn ping<D: Desk>(&mut self, desk: &mut D, now: Now) -> Result<(), D::Error> {
        if self.state.channel.unanswered < PING_BUDGET {
            (self.state.channel.nonce, self.state.channel.wants_probe) = (now.monotonic.max(1), true);
        }
        desk.save(self, false)
    }

    /// Brings forward any report that is waiting, for a process that is about to exit.
    pub fn hurry(&mut self) {
        if self.state.channel.owes_report() {
            self.state.channel.report_by(0);
        }
    }

    /// The next message to post, if one is due. Seal it with [`outbox`](Self::outbox).
    pub fn transmit<D: Desk>(&mut self, desk: &mut D, now: Now) -> Result<Option<Outgoing>, D::Error> {
        let (expecting, limits) = (self.is_expecting(), (self.limit(), REPEATED));
        self.state.channel.rebase(now.monotonic);
        let is_due = self.deadline().is_some_and(|time| time <= now.monotonic);
        let State { epoch, next, channel, seq, .. } = &mut self.state;
        let mut message = Outgoing { epoch: *epoch, ..Outgoing::blank(seq.saturating_add(1), None) };
        if !is_due || channel.transmit(&mut self.outbox, *next, expecting, limits, now, &mut message).is_err() {
            return Ok(None);
        }
        *seq = message.seq;
        desk.save(self, false).map(|()| Some(message))
    }

    /// The relay did not take `message`: try again at `retry_at`.
    pub fn post_failed<D: Desk>(&mut self, desk: &mut D, message: &Outgoing, retry_at: u64) -> Result<(), D::Error> {
        if message.epoch == self.state.epoch {
            self.state.channel.post_failed(message, retry_at);
        }
        desk.save(self, false)
    }

    /// When [`transmit`](Self::transmit) will next have something.
    pub fn deadline(&self) -> Option<u64> {
        self.state.channel.deadline(&held(&self.outbox), self.is_expecting(), self.limit())
    }

    /// The requests that the station has not reported.
    pub fn outbox(&self) -> &dyn Outbox {
        &self.outbox
    }

    /// Whether the station has made an offer, so that requests can be submitted.
    pub fn is_bound(&self) -> bool {
        self.state.epoch.offer != [0; 16]
    }

    /// Whether every request has been handed out for posting.
    pub fn is_sent(&self) -> bool {
        self.state.channel.is_sent(&self.outbox)
    }

    /// The requests that await an answer, oldest first.
    pub fn open(&self) -> impl Iterator<Item = RunId> {
        self.state.open.iter().map(|&(id, _)| id)
    }

    /// Whether `id` is still in the outbox, so that the station may not have it.
    pub fn is_undelivered(&self, id: RunId) -> bool {
        self.state.open.iter().any(|&(open, end)| open == id && end > self.outbox.base().position)
    }

    /// The position of the next record wanted from the station.
    pub fn wanted(&self) -> u64 {
        self.state.next.position
    }

    /// The newest status heard.
    pub fn status(&self) -> Option<&Status> {
        self.state.status.as_ref()
    }

    /// The station's clock when it sealed that status, in Unix milliseconds.
    pub fn station_time(&self) -> Option<u64> {
        Some(self.state.station_time).filter(|&time| time != 0)
    }

    /// The station was running at some moment after this time. No replay can move it.
    pub fn alive_at(&self) -> Option<u64> {
        self.state.alive_at
    }

    /// Deliveries refused on this link.
    pub fn rubbish(&self) -> u64 {
        self.state.rubbish
    }

    /// Drops every unreported request, since one that is in doubt is never sent again.
    fn begin_epoch(&mut self, offer: [u8; 16], value: [u8; 16]) {
        let state = &mut self.state;
        let nonce = state.channel.nonce;
        (state.epoch, state.confirmed, state.next, state.channel) =
            (Epoch { offer, value }, false, Mark::default(), Channel::default());
        (state.channel.nonce, state.channel.wants_probe) = (nonce, true);
        state.open.iter_mut().for_each(|(_, end)| *end = 0);
        self.outbox = MemoryOutbox::default();
    }

    fn is_expecting(&self) -> bool {
        !self.state.confirmed || !self.state.open.is_empty()
    }

    fn limit(&self) -> usize {
        self.status().map_or(0, |status| status.max_records as usize).min(N / 2)
    }
}

impl State {
    /// Called with everything that the station had written in hand. A request that it had taken
    /// (`taken` covers it), was not holding and had not answered will never be answered.
    fn doubt_unheld<D: Desk>(&mut self, desk: &mut D, oldest_held: Option<RunId>, taken: u64) -> Result<(), D::Error> {
        if oldest_held.is_some_and(|held| self.open.iter().all(|&(id, _)| id != held)) {
            return Ok(());
        }
        while let Some(&(id, end)) = self.open.first()
            && Some(id) != oldest_held
            && end <= taken
        {
            desk.doubt(id)?;
            self.open.retain(|&(open, _)| open != id);
        }
        Ok(())
    }
}

impl<const N: usize> Encode for Control<N> {
    fn encode(&self, out: &mut dyn Sink) {
        (&self.state, &self.outbox).encode(out);
    }
}

impl<const N: usize> Decode<'_> for Control<N> {
    fn read(input: &mut Reader<'_>) -> Self {
        Self { state: State::read(input), outbox: Decode::read(input) }
    }
}
