//! Following one run until it is answered.

use std::time::Instant;

use seal_bin::{Failure, Result};
use seal_core::link::{Activity, RunId};

use super::{SILENCE, Session};
use crate::link::{Link, now};
use crate::logs::{Piece, Record};
use crate::screen;

/// When [`Session::follow`] stops waiting for an answer.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub until: Option<Instant>,
    /// Stop once the station is silent.
    pub while_answering: bool,
}

impl Session {
    /// Prepares to follow a run that an earlier command sent: the ping makes the station send what it has held back.
    pub fn resume(&mut self, id: RunId) -> Result<()> {
        let record = self.mailbox.shelf().existing(id)?;
        if record.is_answered() {
            return Ok(());
        } else if record.outcome.is_some() {
            // It is in doubt, unless its answer has come since.
            return self.sync();
        }
        let mut link = self.mailbox.lock()?;
        link.control.ping(&mut link.desk, now())
    }

    /// Gives `show` the log of `id` as it arrives. Returns its record, which has no outcome if
    /// patience ran out. The first interrupt cancels the request, and the second stops waiting.
    pub fn follow(
        &mut self,
        id: RunId,
        patience: Patience,
        show: &mut dyn FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<Record> {
        if self.mailbox.is_stock {
            return self.follow_v1(id, patience, show);
        }
        let (shelf, station) = (self.mailbox.shelf(), self.mailbox.station.clone());
        let mut reader = shelf.reader(id);
        let began = now().monotonic;
        let mut pulse = Pulse { heard: began, asked: None, was_silent: false };
        loop {
            // The record is read first: if it has an outcome, the log before it is whole.
            let record = shelf.existing(id)?;
            if reader.read_new(show)? {
                pulse.heard = now().monotonic;
            }
            let is_out_of_time = patience.until.is_some_and(|until| Instant::now() >= until);
            if record.outcome.is_some() || is_out_of_time || self.interrupts > 1 {
                return self.finish().map(|()| record);
            }
            let mut link = self.mailbox.lock()?;
            if link.control.is_bound() && (self.cancel_is_lost || (self.interrupts == 1 && !self.is_cancelling)) {
                self.mention(Failure::new(format_args!(
                    "cancelling {id}; press Ctrl-C again to leave without the station's answer"
                )));
                self.cancel(link, id)?;
                continue;
            }
            if !link.control.open().any(|open| open == id) && shelf.existing(id)?.outcome.is_none() {
                link.control.adopt(&mut link.desk, id)?;
            }
            let is_fresh = link.control.alive_at() >= Some(began.saturating_sub(1000));
            let status = link.control.status().filter(|_| is_fresh);
            if let Some(fault) = status
                .and_then(|status| status.fault)
                .filter(|_| link.control.is_undelivered(id) && pulse.heard >= began + 1000)
            {
                self.cancel(link, id)?;
                let cause = format!(
                    "{station} has not run {id}, because it cannot record the request: {fault}; the request is cancelled"
                );
                return Err(Failure::new(cause)
                    .next("somebody at the machine must mend the disk")
                    .code(crate::logs::REFUSED));
            }
            if pulse.is_silent(&mut link)? {
                let has_stopped = link.control.status().is_some_and(|status| status.activity == Activity::Stopped);
                let state = if has_stopped {
                    "has stopped"
                } else if self.outage.is_some() {
                    "cannot be reached"
                } else {
                    "is not answering: it is down or cut off"
                };
                if !std::mem::replace(&mut pulse.was_silent, true) && !self.is_one_of_many {
                    let waits = if record.started.is_some() {
                        "the rest of the log arrives"
                    } else {
                        "the request runs, unless it has expired,"
                    };
                    screen::say(Failure::new(format_args!("{station} {state}")).next(format_args!(
                        "{waits} when it is back; `heliograph watch {id}` picks it up at any time"
                    )));
                }
                if patience.while_answering || self.interrupts > 0 {
                    return Ok(record);
                }
            } else if std::mem::take(&mut pulse.was_silent) {
                screen::say(format_args!("{station} is answering again"));
            }
            self.turn(link)?;
        }
    }
}

/// Tells a dead station from a quiet step, by asking it.
struct Pulse {
    heard: u64,
    asked: Option<u64>,
    was_silent: bool,
}

impl Pulse {
    fn is_silent(&mut self, link: &mut Link) -> Result<bool> {
        let (now, silence) = (now(), SILENCE.as_millis() as u64);
        self.heard = self.heard.max(link.control.alive_at().unwrap_or(0));
        self.asked = self.asked.filter(|&asked| asked > self.heard);
        // Sooner while the station does not have every request, so that a fault there shows at once.
        let quiet = if link.control.outbox().base() == link.control.outbox().end() { silence / 2 } else { 1000 };
        if self.asked.is_none() && now.monotonic >= self.heard + quiet {
            self.asked = Some(now.monotonic);
            link.control.ping(&mut link.desk, now)?;
        }
        Ok(self.asked.is_some_and(|asked| now.monotonic >= asked + silence))
    }
}
