//! Carrying out what control asks, apart from steps.

use seal_core::codec::Encode;
use seal_core::link::{Job, Order, Outcome, Run, Vars, remove};

use crate::mail::Mail;
use crate::{Log, MAX_REQUEST};

/// Output waits here until it fills a record.
pub type Pending = heapless::Vec<u8, 256>;

const DONE: Outcome = Outcome::Exited { code: 0 };

pub struct Runner<'a, 'f> {
    pub mail: Mail<'a, 'f>,
    pub pending: &'a mut Pending,
    pub is_stopping: bool,
}

impl Runner<'_, '_> {
    pub fn next_job<'b>(&mut self, buffer: &'b mut [u8; MAX_REQUEST]) -> Option<Job<'b>> {
        let now = self.mail.now();
        if self.is_stopping { None } else { self.mail.link.start(&mut self.mail.machine, buffer, now) }
    }

    /// Carries out an order that is not one of the firmware's steps. If it asks for their list, gives back its run.
    pub fn obey(&mut self, Job { request, run }: Job<'_>) -> Option<Run> {
        let result = match request.order {
            Order::ListSteps => return Some(run),
            Order::Token { token } => {
                self.mail.machine.logs.0.save_token(token, self.mail.work).map(|()| self.mail.link.enrolled())
            }
            Order::Stop => {
                self.is_stopping = true;
                Ok(())
            }
            Order::Step { script: None, .. } => Err("this firmware has no such step"),
            Order::Step { .. } => Err("firmware runs no scripts"),
            _ => Err("firmware has one operator and one key; enrol it again to change either"),
        };
        self.finish(run, if result.is_ok() { DONE } else { Outcome::Refused }, result.err().unwrap_or(""));
        None
    }

    /// The link starts no second step, so these are all orders that act on receipt.
    pub fn obey_during_step(&mut self, listing: &dyn Encode) {
        while let Some(obeyed) = self.obey_next() {
            if let Some(run) = obeyed {
                self.list(run, listing);
            }
        }
    }

    pub fn list(&mut self, run: Run, listing: &dyn Encode) {
        let mut log = Log::new(self, run, Vars::default(), 0, None);
        listing.encode(&mut |bytes: &[u8]| log.write(bytes).unwrap_or(()));
        log.close(0);
    }

    /// Moves pending output to flash, and returns whether there was room for it all.
    pub fn store(&mut self, run: &mut Run) -> bool {
        let time = self.mail.clock.unix_millis();
        while let stored @ 1.. = self.mail.link.output(&mut self.mail.machine, run, self.pending, time) {
            remove(self.pending, 0, stored);
        }
        self.pending.is_empty()
    }

    pub fn finish(&mut self, run: Run, outcome: Outcome, detail: &str) {
        let now = self.mail.now();
        self.mail.link.finish(&mut self.mail.machine, run, outcome, detail, now);
    }

    #[inline(never)] // Its buffer must not be on the stack during an exchange.
    fn obey_next(&mut self) -> Option<Option<Run>> {
        self.next_job(&mut [0; MAX_REQUEST]).map(|job| self.obey(job))
    }
}
