//! What a running step holds: its variables, its log, and through them its only contact with the relay.

use core::fmt;

use seal_core::codec::Encode;
use seal_core::framing::Decimal;
use seal_core::link::{Outcome, Run, Vars};

use crate::orders::Runner;

/// Milliseconds that a step runs between two exchanges with the relay, unless they take longer than that themselves.
const LIVE_INTERVAL: u64 = 1000;

/// A step's variables and log. Each call may exchange messages with the relay, and so take seconds.
pub struct Log<'r, 'a, 'f> {
    runner: &'r mut Runner<'a, 'f>,
    run: Run,
    vars: Vars<'r>,
    /// For a step, the list of steps: other orders are carried out while it runs.
    listing: Option<&'r dyn Encode>,
    deadline: u64,
    next_exchange: u64,
    ended: Option<Outcome>,
}

/// The step was cancelled or has timed out, and should return. Only a [`Log`] makes one.
#[derive(Debug)]
pub struct Ended(());

impl<'r, 'a, 'f> Log<'r, 'a, 'f> {
    /// The value of one of the step's variables, if the request set it.
    pub fn var(&self, name: &str) -> Option<&'r [u8]> {
        self.vars.iter().filter(|&(given, _)| given == name).last().map(|(_, value)| value)
    }

    /// Adds `bytes` to the log. When the flash is full of unreported logs, this waits for control.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Ended> {
        for &byte in bytes {
            if self.runner.pending.is_full() {
                self.flush()?;
            }
            let _ = self.runner.pending.push(byte);
        }
        self.keep_up()
    }

    /// Adds `number` to the log in decimal. With this in place of `write!`, a firmware need not link `core::fmt`.
    pub fn number(&mut self, number: u64) -> Result<(), Ended> {
        self.write(Decimal::new(number).digits())
    }

    /// Lets `write!` and `writeln!` add to the log.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> Result<(), Ended> {
        struct Adapter<F>(F);
        impl<F: FnMut(&[u8]) -> Result<(), Ended>> fmt::Write for Adapter<F> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0(text.as_bytes()).map_err(|_| fmt::Error)
            }
        }
        let _ = fmt::write(&mut Adapter(|bytes: &[u8]| self.write(bytes)), text);
        self.check()
    }

    /// Puts all that has been written in flash, where a reset cannot lose it. Call it before anything risky.
    pub fn flush(&mut self) -> Result<(), Ended> {
        while !self.runner.store(&mut self.run) {
            self.check()?;
            let _ = self.runner.mail.exchange(true);
        }
        Ok(())
    }

    /// Waits for `millis` milliseconds or a little more. A step that is long silent calls this, if only with 0, so
    /// that it can be cancelled.
    pub fn pause(&mut self, millis: u32) -> Result<(), Ended> {
        let clock = self.runner.mail.clock;
        let until = clock.millis() + u64::from(millis);
        loop {
            self.keep_up()?;
            match until.saturating_sub(clock.millis()) {
                0 => return Ok(()),
                left => clock.sleep(left.min(LIVE_INTERVAL) as u32),
            }
        }
    }

    /// `timeout` is in seconds, or 0 for none.
    pub(crate) fn new(
        runner: &'r mut Runner<'a, 'f>,
        run: Run,
        vars: Vars<'r>,
        timeout: u32,
        listing: Option<&'r dyn Encode>,
    ) -> Self {
        let now = runner.mail.clock.millis();
        let deadline = if timeout == 0 { u64::MAX } else { now + u64::from(timeout) * 1000 };
        Self { runner, run, vars, listing, deadline, next_exchange: now + LIVE_INTERVAL, ended: None }
    }

    /// Answers the request, with `code` unless it was ended early.
    pub(crate) fn close(mut self, code: u8) {
        if self.flush().is_err() {
            self.run.cut(self.runner.pending.len());
            self.runner.pending.clear();
        }
        self.runner.finish(self.run, self.ended.unwrap_or(Outcome::Exited { code }), "");
    }

    /// Sends what has been written and hears any cancellation, if it is time to.
    fn keep_up(&mut self) -> Result<(), Ended> {
        let clock = self.runner.mail.clock;
        if self.ended.is_none() && clock.millis() >= self.next_exchange {
            self.flush()?;
            let began = clock.millis();
            if !self.runner.mail.is_backing_off() {
                // The step goes on without the relay, and the station reports the trouble once it has ended.
                let _ = self.runner.mail.exchange(false);
            }
            if let Some(listing) = self.listing {
                self.runner.obey_during_step(listing);
            }
            let now = clock.millis();
            self.next_exchange = now + LIVE_INTERVAL.max(now - began);
        }
        self.check()
    }

    fn check(&mut self) -> Result<(), Ended> {
        let is_cancelled = self.runner.is_stopping || self.runner.mail.link.is_cancelled(&self.run);
        let is_late = self.runner.mail.clock.millis() >= self.deadline;
        self.ended = self.ended.or(is_cancelled.then_some(Outcome::Cancelled)).or(is_late.then_some(Outcome::TimedOut));
        self.ended.map_or(Ok(()), |_| Err(Ended(())))
    }
}
