//! Control's commands. Each is a process of its own, which loads the link's state afresh.

use super::host::SECRET;
use super::promises::{Asked, id};
use super::relay::Wire;
use super::storage::{Died, Home};
use super::world::{Errand, Fate, World};
use super::{ANCHOR, STATION};
use crate::link::{Control, Now, Opened, Order, Receipt, Request, SubmitError};

pub type Link = Control<600>;

impl World {
    pub fn control_now(&self) -> Now {
        Now { monotonic: self.unix(), unix: Some(self.unix()) }
    }

    /// Runs a command of `operator`'s. One that finds no state waits again for what is unanswered.
    fn command<T>(
        &mut self,
        operator: usize,
        act: impl FnOnce(&mut Link, &mut Home, Now) -> Result<T, Died>,
    ) -> Option<T> {
        if operator == ANCHOR && !self.is_pinned {
            return None;
        }
        let (now, home) = (self.control_now(), &mut self.homes[operator]);
        let mut link = home.load().unwrap_or_else(|| Link::new(home));
        for (request, asked) in self.asked.iter().enumerate().rev() {
            let log = home.files.log(request);
            if self.has_lost_state
                && asked.operator == operator
                && asked.is_stored
                && log.ended.is_none()
                && !log.in_doubt
            {
                link.adopt(home, id(request)).ok()?;
            }
        }
        act(&mut link, home, now).ok()
    }

    pub fn ask(&mut self, operator: usize, errand: Errand, lifetime: Option<u64>) {
        let issued = self.unix() / 1000;
        let expires = lifetime.map_or(Request::NEVER, |lifetime| issued + lifetime);
        let request = Request { id: id(self.asked.len()), issued, expires, order: errand.order() };
        let submitted = self.command(operator, |link, home, _| Ok(link.submit(home, &request)));
        if let Some(Ok(()) | Err(SubmitError::Desk(Died))) = submitted {
            self.asked.push(Asked {
                operator,
                errand,
                expires,
                is_stored: submitted == Some(Ok(())),
                is_cancelled: false,
                has_started: false,
                barred: None,
                is_damaged: false,
                length: 0,
                written: 0,
                finished: None,
            });
        }
    }

    pub fn cancel(&mut self, request: usize) {
        self.asked[request].is_cancelled = true;
        let cancel = Request { id: id(request), issued: 0, expires: Request::NEVER, order: Order::Cancel };
        self.command(self.asked[request].operator, |link, home, _| Ok(link.submit(home, &cancel)));
    }

    pub fn ping(&mut self, operator: usize) {
        self.command(operator, |link, home, now| link.ping(home, now));
    }

    /// Posts one message, if any is due.
    pub fn control_posts(&mut self, operator: usize, fate: Fate) -> bool {
        let real = self.setup.real_envelopes;
        let posted = self.command(operator, |link, home, now| {
            let Some(message) = link.transmit(home, now)? else { return Ok(None) };
            let wire = Wire::seal(&message, (operator, STATION), link.outbox(), real).unwrap();
            if fate != Fate::Taken {
                let _ = link.post_failed(home, &message, now.monotonic + 1000);
            }
            Ok(Some(wire))
        });
        let Some(Some(wire)) = posted else { return false };
        if fate != Fate::Refused {
            self.relay.post(wire);
        }
        true
    }

    pub fn control_receives(&mut self, operator: usize, opened: Option<Opened<'_>>) {
        match opened {
            None => _ = self.command(operator, |link, home, _| link.count_rubbish(home, 1)),
            // A station that lost its state before it was confirmed asks again, in place of a greeting.
            Some(Opened::Enrolment(_)) if self.is_pinned => self.ping(operator),
            Some(Opened::Enrolment(enrolment)) => {
                assert!(enrolment.knows(&SECRET) && !enrolment.knows(&[0; 16]));
                self.is_pinned = Link::enrolled(&mut self.homes[operator], &enrolment).is_ok();
            }
            Some(Opened::Message(message)) => {
                match self.command(operator, |link, home, now| link.receive(home, &message, now)) {
                    Some(Receipt::Greeting) => self.ping(operator),
                    Some(Receipt::StateLost | Receipt::Replaced) => {
                        assert!(self.has_lost_state, "3: an epoch ended though nothing was lost");
                    }
                    _ => {}
                }
            }
        }
    }
}
