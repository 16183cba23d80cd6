//! A station's messages, in and out.

use super::ledger::{Ledger, Link};
use super::runs::CHALLENGE_LIFE;
use super::{Machine, Session, Station};
use crate::codec::Decode;
use crate::envelope::Kind;
use crate::link::message::{Body, Progress};
use crate::link::outbox::held;
use crate::link::{Activity, Message, Now, Outgoing, Rejection, Request, Status};
use crate::{PublicIdentity, Verified};

/// Milliseconds between two declarations that an epoch is dead.
const DEAD_INTERVAL: u64 = 250;

impl<const LINKS: usize, const QUEUE: usize, const BYTES: usize> Station<LINKS, QUEUE, BYTES> {
    /// Takes in a message. Any requests in it are saved in the inbox, and none is started.
    /// Fails only if control has refused this station's enrolment.
    pub fn receive(
        &mut self,
        machine: &mut dyn Machine,
        message: &Verified<Message<'_>>,
        now: Now,
    ) -> Result<(), Rejection> {
        let index = machine.trusts(&message.sender).then(|| self.link_for(machine, &message.sender)).flatten();
        let Some((index, link)) = index.and_then(|index| Some((index, self.ledger.links.get(usize::from(index))?)))
        else {
            self.count_rubbish();
            return Ok(());
        };
        let (takes_offer, is_current) =
            (message.epoch.offer == link.offer, link.epoch.as_ref() == Some(&message.epoch));
        match &message.body {
            // It names the secret, so that a refusal of an old code cannot end a new enrolment.
            Body::Reject { why } if takes_offer && self.secret_for(index) == Some(&message.epoch.value) => {
                return Err(*why);
            }
            Body::Flow { progress, .. } => {
                if is_current || (takes_offer && self.open_epoch(machine, index, message, now).is_some()) {
                    self.follow(machine, index, message, progress, now);
                } else if let Some((_, session)) = self.parts(index) {
                    // If the offer could not be replaced, naming it again tells control to keep trying.
                    session.dead = Some(message.epoch);
                }
            }
            _ => {}
        }
        self.write_answers(machine, now);
        Ok(())
    }

    fn open_epoch(&mut self, machine: &mut dyn Machine, index: u8, message: &Message<'_>, now: Now) -> Option<()> {
        let offer = machine.random();
        self.commit(machine, &mut |ledger| ledger.set_epoch(index, Some((message.epoch, offer)))).ok()?;
        let (_, session) = self.parts(index)?;
        *session = Session::default();
        session.flush(machine, &message.sender);
        session.channel.answer(0, now.monotonic);
        Some(())
    }

    /// Takes in a message of the link's epoch.
    fn follow(
        &mut self,
        machine: &mut dyn Machine,
        index: u8,
        message: &Message<'_>,
        progress: &Progress,
        now: Now,
    ) -> Option<()> {
        let (&Link { next, .. }, session) = self.parts(index)?;
        // Control never gives up a request, so if its outbox starts beyond ours, we have forgotten one.
        let outbox = machine.outbox(&message.sender);
        let heard = session.channel.hear(outbox, next, message, progress, now.monotonic);
        if heard.is_err() || progress.base.position > next.position {
            let has_ended = self.commit(machine, &mut |ledger| ledger.set_epoch(index, None)).is_ok();
            let (_, session) = self.parts(index)?;
            if has_ended {
                *session = Session::default();
                session.dead = Some(message.epoch);
            } else {
                // The status says why nothing can be done.
                session.channel.answer(progress.nonce, now.monotonic);
            }
            return None;
        }
        match &mut session.challenge {
            Some((asked, _)) if now.monotonic.saturating_sub(*asked) > CHALLENGE_LIFE => session.challenge = None,
            Some((_, answer @ None)) if progress.echo == session.channel.nonce && progress.time != 0 => {
                *answer = Some(progress.time);
            }
            _ => {}
        }

        // What cannot be taken stays with control, which sends it again.
        let (room, records, mut count) = (outbox.room(), message.records.following(next), 0_usize);
        let mut take_all = |ledger: &mut Ledger<LINKS, QUEUE, BYTES>| {
            for (record, next) in records {
                if !ledger.take(index, record, room) {
                    break;
                } else if let Some(link) = ledger.links.get_mut(usize::from(index)) {
                    link.next = next;
                }
                count = count.saturating_add(1);
            }
        };
        self.commit(machine, &mut take_all).ok()?;
        for (record, _) in records.take(count) {
            Request::decode_all(record).as_ref().inspect(|request| machine.taken(&message.sender, request));
        }
        Some(())
    }

    /// Tells `operator` how this station is, unasked.
    pub fn greet(&mut self, machine: &mut dyn Machine, operator: &PublicIdentity) {
        let Some(index) = self.link_for(machine, operator).filter(|&index| self.secret_for(index).is_none()) else {
            return;
        };
        match self.parts(index) {
            Some((Link { epoch: Some(_), .. }, session)) => session.channel.report_by(0),
            Some((_, session)) => _ = session.dead.get_or_insert_default(),
            None => {}
        }
    }

    /// Starts nothing more, and tells every operator so along with whatever is unsent.
    pub fn stop(&mut self, machine: &mut dyn Machine) {
        self.status.activity = Activity::Stopped;
        for (link, session) in self.ledger.links.iter().zip(&mut self.sessions).filter(|(link, _)| link.epoch.is_some())
        {
            session.flush(machine, &link.operator);
            session.channel.report_by(0);
        }
    }

    /// The next message to post and the operator it is for, with up to `limit` bytes of records.
    /// Seal it with that operator's outbox before calling anything else here.
    pub fn transmit(
        &mut self,
        machine: &mut dyn Machine,
        limit: usize,
        now: Now,
    ) -> Option<(PublicIdentity, Outgoing)> {
        let (count, mut index) = (self.ledger.links.len() as u8, self.turn);
        let seq = u64::from(self.ledger.boots) << 32 | u64::from(self.messages.wrapping_add(1));
        for _ in 0..count {
            index = index.checked_add(1).filter(|&next| next < count).unwrap_or(0);
            if self.link_deadline(machine, index, limit).is_none_or(|time| time > now.monotonic) {
                continue;
            }
            let mut post = (*self.ledger.operator(index)?, Outgoing::blank(seq, Some(self.status_for(index))));
            if self.compose(machine, index, limit, now, &mut post.1).is_some() {
                (self.turn, self.messages) = (index, seq as u32);
                return Some(post);
            }
        }
        None
    }

    /// The relay did not take `message`: try that link again at `retry_at`.
    pub fn post_failed(&mut self, operator: &PublicIdentity, message: &Outgoing, retry_at: u64) {
        let Some((_, session)) = self.ledger.link_of(operator).and_then(|index| self.parts(index)) else { return };
        if message.kind == Kind::Dead {
            session.dead.get_or_insert(message.epoch);
            session.dead_at = retry_at;
        } else {
            session.channel.post_failed(message, retry_at);
        }
    }

    /// When [`transmit`](Self::transmit) will next have something. An idle station has no deadline.
    pub fn deadline(&self, machine: &mut dyn Machine, limit: usize) -> Option<u64> {
        let mut earliest = None;
        for index in 0..self.ledger.links.len() as u8 {
            earliest = earlier(earliest, self.link_deadline(machine, index, limit));
        }
        earliest
    }

    /// Whether anything is left that a station about to exit should still post.
    pub fn has_unsent(&self, machine: &mut dyn Machine) -> bool {
        self.ledger.links.iter().zip(&self.sessions).any(|(link, Session { channel, .. })| {
            let is_served = link.epoch.is_some() && machine.trusts(&link.operator);
            is_served && (channel.owes_report() || !channel.is_sent(machine.outbox(&link.operator)))
        })
    }

    fn link_deadline(&self, machine: &mut dyn Machine, index: u8, limit: usize) -> Option<u64> {
        let (link, session) = self.ledger.links.get(usize::from(index)).zip(self.sessions.get(usize::from(index)))?;
        let flow = if self.secret_for(index).is_some() {
            session.channel.deadline(&(0..0), true, limit)
        } else {
            // A revoked member is told how its requests ended, once, and is never asked for a report.
            let (is_trusted, outbox) = (machine.trusts(&link.operator), machine.outbox(&link.operator));
            let is_served = link.epoch.is_some() && (is_trusted || !session.channel.is_sent(outbox));
            if is_served { session.channel.deadline(&held(outbox), false, limit) } else { None }
        };
        earlier(flow, session.dead.is_some().then_some(session.dead_at))
    }

    /// Fills in `message` for a link whose deadline has come.
    #[inline(never)]
    fn compose(
        &mut self,
        machine: &mut dyn Machine,
        index: u8,
        limit: usize,
        now: Now,
        message: &mut Outgoing,
    ) -> Option<()> {
        let (Link { operator, offer, epoch, next }, Session { channel, dead, dead_at, .. }) =
            self.ledger.links.get(usize::from(index)).zip(self.sessions.get_mut(usize::from(index)))?;
        if let Some(named) = dead.as_ref().filter(|_| now.monotonic >= *dead_at) {
            (message.kind, message.epoch) = (Kind::Dead, *named);
            message.body = Body::Dead { offer: *offer, replaced: epoch.is_some() };
            (*dead, *dead_at) = (None, now.monotonic.wrapping_add(DEAD_INTERVAL));
        } else if let Some(epoch) = epoch {
            message.epoch = *epoch;
            if let Err(fault) = channel.transmit(machine.outbox(operator), *next, false, (limit, 0), now, message) {
                (self.status.fault, channel.hold) = (Some(fault), now.monotonic.wrapping_add(10_000));
                return None;
            }
        } else {
            // An enrolment stands in for a probe, on the same timer.
            (message.kind, message.body) = (Kind::Enrol, Body::Enrol { secret: self.enrolling?.1, offer: *offer });
            channel.count_post(now.monotonic >= channel.probe_time(), now.monotonic);
        }
        Some(())
    }

    fn status_for(&self, index: u8) -> Status {
        let (mut status, inbox) = (self.status.clone(), &self.ledger.inbox);
        status.oldest = inbox.iter().find(|entry| entry.link == index).map(|entry| entry.id);
        status.pending = self.enrolling.is_some();
        let is_challenging = self.sessions.get(usize::from(index)).is_some_and(|session| session.challenge.is_some());
        status.activity = match status.activity {
            Activity::Stopped => Activity::Stopped,
            _ if inbox.iter().any(|entry| entry.is_step && entry.has_started()) => Activity::Running,
            _ if is_challenging && status.oldest.is_some() => Activity::AwaitingTime,
            _ => Activity::Idle,
        };
        status
    }

    /// The one-time secret of a link that is enrolling, and has no epoch yet.
    fn secret_for(&self, index: u8) -> Option<&[u8; 16]> {
        let (enrolling, secret) = self.enrolling.as_ref()?;
        (*enrolling == index && self.ledger.links.get(usize::from(index))?.epoch.is_none()).then_some(secret)
    }
}

fn earlier(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.zip(other).map(|(one, other)| one.min(other)).or(one).or(other)
}
