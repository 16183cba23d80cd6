//! Delivery, the same at both ends: what to send, when to ask, and when to send again.
//!
//! Losing this state is harmless. It only decides when things are posted.

use core::ops::Range;

use super::message::{Body, Message, Outgoing, Progress};
use super::outbox::{batch, held, mark_at};
use super::{Fault, Mark, Now, Outbox};
use crate::envelope::Kind;

/// Messages that go out as soon as there is anything to say, before the peer has to be heard from.
const BURST: u16 = 16;
/// Messages after which only the probe timer sends. With that timer's share in the seven days that a
/// relay keeps them, this stays under its queue depth of 256.
const BUDGET: u16 = 160;
/// Bytes that may be sent and not yet reported.
const WINDOW: u64 = 48 << 20;
/// A report waits this many milliseconds for something to travel with, or for `REPORT_EVERY` messages.
const REPORT_DELAY: u64 = 100;
const REPORT_EVERY: u8 = 8;
const STREAM_REPORT_DELAY: u64 = 500;
const STREAM_REPORT_EVERY: u8 = 15;
const FIRST_WAIT: u64 = 1000;
const LONGEST_PROBE_WAIT: u64 = 6 * 3600 * 1000;
/// Probes that are answered with no news slow down too, but only by this many doublings.
const QUIET_PROBES: u8 = 5;
const LONGEST_RESEND_WAIT: u64 = 32 * 1000;

wire_struct! {
    #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
    pub(super) struct Channel {
        /// Everything before this position has been posted.
        sent: u64,
        /// Everything before this position is worth a message of its own.
        pub flush: u64,
        /// Messages posted since the peer last said anything new.
        pub unanswered: u16,
        last_post: u64,
        /// How often the probe timer has fired since then.
        probes: u8,
        pub wants_probe: bool,
        /// The last resend: from where, when, and how many there have been from there.
        resent: Option<(u64, u64, u8)>,
        /// Nothing is posted before this time.
        pub hold: u64,
        /// The newest message heard, and how far the peer last said that it had sent.
        peer_seq: u64,
        peer_sent: u64,
        report_at: Option<u64>,
        unreported: u8,
        pub nonce: u64,
        echo: u64,
    }
}

/// The peer reports a history that this outbox never had, so one of the two has lost state.
pub(super) struct Diverged;

impl Channel {
    /// Takes in a message's progress, where `next` is what this end wants.
    /// Returns whether the message is newer than any before it.
    pub fn hear(
        &mut self,
        outbox: &mut dyn Outbox,
        next: Mark,
        &Message { kind, seq, .. }: &Message<'_>,
        peer: &Progress,
        now: u64,
    ) -> Result<bool, Diverged> {
        // A peer's `seq` goes back if it could not save it, but no replay reports more than was reported.
        let held = held(outbox);
        let reports_more = peer.next.position > held.start;
        if peer.next.position >= held.start {
            self.acknowledge(outbox, held.end, peer, now)?;
        }
        let is_new = seq > self.peer_seq || reports_more;
        let is_asked = kind == Kind::Probe || (peer.nonce != 0 && peer.nonce != self.echo);
        let shows_gap = peer.sent > next.position && self.peer_sent <= next.position;
        // While more is on its way, a report would only cost the sender time.
        let is_streaming = kind == Kind::Data && peer.end > peer.sent && peer.sent <= next.position;
        let (delay, every) =
            if is_streaming { (STREAM_REPORT_DELAY, STREAM_REPORT_EVERY) } else { (REPORT_DELAY, REPORT_EVERY) };
        let owes_answer = kind == Kind::Data || is_asked || shows_gap;
        (self.peer_sent, self.echo) = (peer.sent, peer.nonce);
        if is_new {
            let has_news = kind != Kind::Report || reports_more;
            (self.peer_seq, self.unanswered) = (seq, 0);
            self.probes = if has_news { 0 } else { self.probes.min(QUIET_PROBES) };
            self.unreported = self.unreported.saturating_add(1);
        }
        if owes_answer {
            // A replay gets an answer, since the first may have been lost, but not in a hurry.
            let delay = match is_new {
                true if is_asked || self.unreported >= every => 0,
                true => delay,
                false => FIRST_WAIT,
            };
            self.report_by(now.wrapping_add(delay));
        }
        Ok(is_new)
    }

    fn acknowledge(&mut self, outbox: &mut dyn Outbox, end: u64, peer: &Progress, now: u64) -> Result<(), Diverged> {
        let position = peer.next.position;
        if position > end || mark_at(outbox, position) != Ok(peer.next) {
            return Err(Diverged);
        }
        outbox.release(peer.next);
        let (due, count) = match self.resent {
            Some((from, at, count)) if from == position => {
                (now >= at.wrapping_add(wait(count, LONGEST_RESEND_WAIT)), count.saturating_add(1))
            }
            _ => (true, 0),
        };
        if peer.gap && due && self.sent > position {
            (self.flush, self.sent, self.resent) = (self.flush.max(self.sent), position, Some((position, now, count)));
        }
        Ok(())
    }

    pub fn report_by(&mut self, time: u64) {
        self.report_at = Some(self.report_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Owes a report to a message that could not be taken in.
    pub fn answer(&mut self, nonce: u64, now: u64) {
        self.echo = nonce;
        self.report_by(now.wrapping_add(REPORT_DELAY));
    }

    pub fn owes_report(&self) -> bool {
        self.report_at.is_some()
    }

    /// Whether a message was posted within the last second.
    pub fn has_just_posted(&self, now: u64) -> bool {
        now.abs_diff(self.last_post) < FIRST_WAIT
    }

    /// Whether everything that the window allows has been posted.
    pub fn is_sent(&self, outbox: &dyn Outbox) -> bool {
        self.sendable(&held(outbox)) == 0
    }

    /// When there will next be something to post, while the outbox `held` those positions. `expecting` keeps the
    /// probe timer running even with nothing outstanding.
    pub fn deadline(&self, held: &Range<u64>, expecting: bool, limit: usize) -> Option<u64> {
        let time = if self.wants_probe || self.data_is_due(held, limit) {
            0
        } else if expecting || !held.is_empty() {
            self.probe_time().min(self.report_at.unwrap_or(u64::MAX))
        } else {
            self.report_at?
        };
        Some(time.max(self.hold))
    }

    /// Once the deadline has come, gives `message` its kind, its progress and up to `limit` bytes of records. If no more
    /// than `whole` bytes are outstanding it carries them all, so that it is of use even if the ones before it are lost.
    pub fn transmit(
        &mut self,
        outbox: &mut dyn Outbox,
        next: Mark,
        expecting: bool,
        (limit, whole): (usize, usize),
        now: Now,
        message: &mut Outgoing,
    ) -> Result<(), Fault> {
        let (base, end) = (outbox.base(), outbox.end().position);
        let timer_fired = (expecting || base.position < end) && now.monotonic >= self.probe_time();
        message.kind = if self.wants_probe || timer_fired { Kind::Probe } else { Kind::Report };
        let mut from = base;
        self.sent = self.sent.max(base.position);
        if !self.is_sent(outbox) {
            // If this fails and the power does too, the peer's report shows it and the epoch ends.
            let _ = outbox.sync();
            if end.saturating_sub(base.position) > whole.min(limit) as u64 {
                from = mark_at(outbox, self.sent)?;
            }
            (message.kind, message.length) = (Kind::Data, batch(outbox, from.position..end, limit)?);
            self.sent = from.position.wrapping_add(message.length as u64);
            if self.unanswered < BURST && !timer_fired {
                self.probes = 0;
            }
        }
        self.count_post(timer_fired, now.monotonic);

        let Self { sent, nonce, echo, .. } = *self;
        let (gap, time) = (self.peer_sent > next.position, now.unix.unwrap_or(0));
        message.body = Body::Flow { progress: Progress { base, sent, end, next, gap, nonce, echo, time }, from };
        Ok(())
    }

    /// Restarts the timers for a message that is about to be posted.
    #[inline(never)]
    pub fn count_post(&mut self, timer_fired: bool, now: u64) {
        self.probes = self.probes.saturating_add(timer_fired.into());
        self.unanswered = self.unanswered.saturating_add(1);
        (self.last_post, self.wants_probe, self.report_at, self.unreported) = (now, false, None, 0);
    }

    /// The relay did not take `message`: try again at `retry_at`.
    pub fn post_failed(&mut self, message: &Outgoing, retry_at: u64) {
        if let (Kind::Data, Body::Flow { from, .. }) = (message.kind, &message.body) {
            (self.flush, self.sent) = (self.flush.max(self.sent), self.sent.min(from.position));
        }
        self.wants_probe |= message.kind == Kind::Probe;
        self.unanswered = self.unanswered.saturating_sub(1);
        self.hold = retry_at;
        self.report_by(retry_at);
    }

    /// Pulls in any time that lies further ahead than it could, as after a clock was set back.
    pub fn rebase(&mut self, now: u64) {
        self.last_post = self.last_post.min(now);
        self.hold = self.hold.min(now.wrapping_add(LONGEST_RESEND_WAIT));
        self.report_at = self.report_at.map(|time| time.min(now.wrapping_add(FIRST_WAIT)));
        self.resent = self.resent.map(|(from, at, count)| (from, at.min(now), count));
    }

    fn sendable(&self, held: &Range<u64>) -> u64 {
        held.end.min(held.start.wrapping_add(WINDOW)).saturating_sub(self.sent.max(held.start))
    }

    /// While nobody is collecting, output waits until it fills a message or its run ends.
    fn data_is_due(&self, held: &Range<u64>, limit: usize) -> bool {
        let waiting = self.sendable(held);
        let is_ripe = waiting >= limit as u64 || self.flush > self.sent.max(held.start);
        waiting > 0 && self.unanswered < if is_ripe { BUDGET } else { BURST }
    }

    #[inline(never)]
    pub fn probe_time(&self) -> u64 {
        self.last_post.wrapping_add(wait(self.probes, LONGEST_PROBE_WAIT))
    }
}

/// One second, doubled `count` times.
fn wait(count: u8, longest: u64) -> u64 {
    u64::from((FIRST_WAIT as u32) << count.min(20)).min(longest)
}
