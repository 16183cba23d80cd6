//! A station's messages, in and out.

use super::ledger::{Link, Phase};
use super::runs::CHALLENGE_LIFE;
use super::{Machine, Session, Station};
use crate::codec::Decode;
use crate::envelope::{Epoch, Kind};
use crate::link::message::Body;
use crate::link::{Activity, MemoryOutbox, Message, Now, Outgoing, Rejection, Request, Status};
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
        let Some((index, &link)) = index.and_then(|index| Some((index, self.ledger.links.get(usize::from(index))?)))
        else {
            self.count_rubbish();
            return Ok(());
        };
        let takes_offer = message.epoch.offer == link.offer;
        match message.body {
            // It names the secret, so that a refusal of an old code cannot end a new enrolment.
            Body::Reject { why }
                if takes_offer && link.epoch.is_none() && self.enrolling == Some((index, message.epoch.value)) =>
            {
                return Err(why);
            }
            Body::Flow { .. } if takes_offer || link.epoch == Some(message.epoch) => {
                self.follow(machine, index, message, now)
            }
            Body::Flow { .. } => self.with_session(index, &mut |session| session.dead = Some(message.epoch)),
            _ => {}
        }
        self.write_answers(machine, now);
        Ok(())
    }

    /// Takes in a message of the link's epoch, or one that opens the next.
    fn follow(&mut self, machine: &mut dyn Machine, index: u8, message: &Message<'_>, now: Now) {
        let (Body::Flow { progress, .. }, Some(&link)) = (message.body, self.ledger.links.get(usize::from(index)))
        else {
            return;
        };
        if link.epoch != Some(message.epoch) {
            let offer = machine.random();
            if self.commit(machine, &mut |ledger| ledger.set_epoch(index, Some(message.epoch), offer)).is_err() {
                // Naming the same offer again tells control to keep trying, and the status says why.
                return self.with_session(index, &mut |session| session.dead = Some(message.epoch));
            }
            let flush = machine.outbox(&link.operator).end().position;
            self.with_session(index, &mut |session| {
                *session = Session::default();
                session.channel.flush = flush;
                session.channel.report_by(now.monotonic.saturating_add(100));
            });
        }
        let Some((&link, session)) =
            self.ledger.links.get(usize::from(index)).zip(self.sessions.get_mut(usize::from(index)))
        else {
            return;
        };

        // Control never gives up a request, so if its outbox starts beyond ours, we have forgotten one.
        let outbox = machine.outbox(&link.operator);
        let heard = session.channel.hear(outbox, link.next, (message.kind, message.seq), &progress, now.monotonic);
        if heard.is_err() || progress.base.position > link.next.position {
            if self.commit(machine, &mut |ledger| ledger.set_epoch(index, None, link.offer)).is_ok() {
                self.with_session(index, &mut |session| {
                    *session = Session { dead: Some(message.epoch), ..Session::default() }
                });
            } else {
                // The status says why nothing can be done.
                self.with_session(index, &mut |session| session.channel.answer(progress.nonce, now.monotonic));
            }
            return;
        }
        session.challenge = match session.challenge {
            Some((asked, _)) if now.monotonic.saturating_sub(asked) > CHALLENGE_LIFE => None,
            Some((asked, None)) if progress.echo == session.channel.nonce && progress.time != 0 => {
                Some((asked, Some(progress.time)))
            }
            unchanged => unchanged,
        };

        // What cannot be taken stays with control, which sends it again.
        let room = outbox.room();
        let _ = self.commit(machine, &mut |ledger| {
            let taken =
                message.records.following(link.next).take_while(|(record, _)| ledger.take(index, record, room)).last();
            if let (Some((_, next)), Some(link)) = (taken, ledger.links.get_mut(usize::from(index))) {
                link.next = next;
            }
        });
        let next = self.ledger.links.get(usize::from(index)).map_or(0, |link| link.next.position);
        for (record, _) in message.records.following(link.next).take_while(|(_, after)| after.position <= next) {
            Request::decode_all(record).inspect(|request| machine.taken(&link.operator, request));
        }
    }

    /// Tells `operator` how this station is, unasked.
    pub fn greet(&mut self, machine: &mut dyn Machine, operator: &PublicIdentity) {
        let Some(index) = self.link_for(machine, operator) else { return };
        let Some(link) = self.ledger.links.get(usize::from(index)) else { return };
        match (link.epoch, self.is_enrolling(index, link)) {
            (Some(_), _) => self.with_session(index, &mut |session| session.channel.report_by(0)),
            (None, false) => {
                self.with_session(index, &mut |session| session.dead = session.dead.or(Some(Epoch::default())))
            }
            (None, true) => {}
        }
    }

    /// Starts nothing more, and tells every operator so along with whatever is unsent.
    pub fn stop(&mut self, machine: &mut dyn Machine) {
        self.status.activity = Activity::Stopped;
        for (link, session) in self.ledger.links.iter().zip(&mut self.sessions).filter(|(link, _)| link.epoch.is_some())
        {
            session.channel.flush = machine.outbox(&link.operator).end().position;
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
        let count = u8::try_from(self.sessions.len()).ok()?;
        let after_turn = self.turn.saturating_add(1).min(count);
        let (index, message) = (after_turn..count).chain(0..after_turn).find_map(|index| {
            self.link_deadline(machine, index, limit).filter(|&time| time <= now.monotonic)?;
            Some((index, self.compose(machine, index, limit, now)?))
        })?;
        (self.turn, self.messages) = (index, self.messages.wrapping_add(1));
        let seq = u64::from(self.ledger.boots) << 32 | u64::from(self.messages);
        Some((*self.ledger.operator(index)?, Outgoing { seq, status: Some(self.status_for(index)), ..message }))
    }

    /// The relay did not take `message`: try that link again at `retry_at`.
    pub fn post_failed(&mut self, operator: &PublicIdentity, message: &Outgoing, retry_at: u64) {
        let Some(index) = self.ledger.link_of(operator) else { return };
        self.with_session(index, &mut |session| match message.kind {
            Kind::Dead => (session.dead, session.dead_at) = (session.dead.or(Some(message.epoch)), retry_at),
            _ => session.channel.post_failed(message, retry_at),
        });
    }

    /// When [`transmit`](Self::transmit) will next have something. An idle station has no deadline.
    pub fn deadline(&self, machine: &mut dyn Machine, limit: usize) -> Option<u64> {
        (0..=u8::MAX).take(self.sessions.len()).filter_map(|index| self.link_deadline(machine, index, limit)).min()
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
        let is_trusted = machine.trusts(&link.operator);
        let flow = if self.is_enrolling(index, link) {
            session.channel.deadline(&MemoryOutbox::<0>::default(), true, limit)
        } else {
            // A revoked member is told how its requests ended, once, and is never asked for a report.
            let outbox = machine.outbox(&link.operator);
            let is_served = link.epoch.is_some() && (is_trusted || !session.channel.is_sent(outbox));
            session.channel.deadline(outbox, false, limit).filter(|_| is_served)
        };
        flow.into_iter().chain(session.dead.map(|_| session.dead_at)).min()
    }

    fn compose(&mut self, machine: &mut dyn Machine, index: u8, limit: usize, now: Now) -> Option<Outgoing> {
        let (link, session) =
            self.ledger.links.get(usize::from(index)).zip(self.sessions.get_mut(usize::from(index)))?;
        let Link { offer, epoch, next, .. } = *link;
        if let Some(dead) = session.dead.take_if(|_| now.monotonic >= session.dead_at) {
            session.dead_at = now.monotonic.saturating_add(DEAD_INTERVAL);
            let body = Body::Dead { offer, replaced: epoch.is_some() };
            return Some(Outgoing { kind: Kind::Dead, seq: 0, epoch: dead, status: None, body, length: 0 });
        }
        let Some(epoch) = epoch else {
            // An enrolment stands in for a probe, on the same timer.
            let (_, secret) = self.enrolling?;
            let probe = session.channel.transmit(
                &mut MemoryOutbox::<0>::default(),
                (Epoch::default(), next),
                true,
                (limit, 0),
                now,
            );
            return Some(Outgoing { kind: Kind::Enrol, body: Body::Enrol { secret, offer }, ..probe.ok()?? });
        };
        session.channel.transmit(machine.outbox(&link.operator), (epoch, next), false, (limit, 0), now).unwrap_or_else(
            |fault| {
                self.status.fault = Some(fault);
                session.channel.hold = now.monotonic.saturating_add(10_000);
                None
            },
        )
    }

    fn status_for(&self, index: u8) -> Status {
        let mut inbox = self.ledger.inbox.iter();
        let is_running = inbox.clone().any(|entry| entry.is_step && matches!(entry.phase, Phase::Started { .. }));
        let oldest = inbox.find(|entry| entry.link == index).map(|entry| entry.id);
        let is_challenging = self.sessions.get(usize::from(index)).is_some_and(|session| session.challenge.is_some());
        let activity = match self.status.activity {
            Activity::Stopped => Activity::Stopped,
            _ if is_running => Activity::Running,
            _ if is_challenging && oldest.is_some() => Activity::AwaitingTime,
            _ => Activity::Idle,
        };
        Status { activity, oldest, pending: self.enrolling.is_some(), ..self.status.clone() }
    }

    fn is_enrolling(&self, index: u8, link: &Link) -> bool {
        link.epoch.is_none() && self.enrolling.is_some_and(|(enrolling, _)| enrolling == index)
    }

    pub(super) fn with_session(&mut self, index: u8, change: &mut dyn FnMut(&mut Session)) {
        self.sessions.get_mut(usize::from(index)).map(change).unwrap_or_default();
    }
}
