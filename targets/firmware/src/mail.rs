//! The station's end of its link, and its exchanges with the relay.

use seal_core::codec::Encode;
use seal_core::envelope::{SealError, Seed};
use seal_core::framing::{self, Delivery, Lease, Post};
use seal_core::link::{self, Fault, Machine, Message, Now, Opened, Outbox, Outgoing, Place, SendError};
use seal_core::{Direction, Identity, PublicIdentity, Verified};

use crate::board::Rng;
use crate::http::{Address, Client};
use crate::station::{Link, MAX_SEALED, WORK};
use crate::storage::{Logs, Settings};
use crate::{Clock, Entropy, Trouble};

/// The buffer that messages are sealed through.
const FRAME: usize = 1024;
/// Bytes of records in one post. A failure halves the limit, so that a slow line finds a size that it can finish.
const LARGEST_POST: usize = 128 << 10;
const SMALLEST_POST: usize = 1 << 10;
/// Deliveries taken in a row, so that rubbish cannot keep requests from their turn.
const BATCH: u32 = 16;
/// A message due within this many milliseconds goes before a held poll. The rest are probes, which can be late.
const SOON: u64 = 300;
const FIRST_RETRY: u32 = 1000;
const LONGEST_RETRY: u32 = 64_000;

pub struct Mail<'a, 'f> {
    pub link: &'a mut Link,
    pub machine: Hardware<'a, 'f>,
    pub clock: &'a dyn Clock,
    pub client: Client<'a>,
    pub me: &'a Identity,
    pub place: Place,
    /// Holds nothing between two calls.
    pub work: &'a mut [u8; WORK],
    pub pace: Pace,
}

/// The board, as the link sees it.
pub struct Hardware<'a, 'f> {
    pub logs: Logs<'a, 'f>,
    pub entropy: &'a mut dyn Entropy,
    pub control: PublicIdentity,
}

pub struct Pace {
    retry_at: u64,
    retry_in: u32,
    limit: usize,
    streams: u32,
    /// The last lease ran out before its message had been read, as it would again.
    skips_lease: bool,
}

impl Pace {
    pub const NEW: Self =
        Self { retry_at: 0, retry_in: FIRST_RETRY, limit: LARGEST_POST, streams: 0, skips_lease: false };
}

impl Mail<'_, '_> {
    pub fn now(&self) -> Now {
        Now { monotonic: self.clock.millis(), unix: self.clock.unix_millis() }
    }

    /// Whether the wait after the last trouble is still running.
    pub fn is_backing_off(&self) -> bool {
        self.clock.millis() < self.pace.retry_at
    }

    /// Posts what is due, after any back-off.
    pub fn post(&mut self) -> Result<(), Trouble> {
        self.sleep_until(self.pace.retry_at);
        loop {
            let now = self.now();
            let Some((to, message)) = &self.link.transmit(&mut self.machine, self.pace.limit, now) else {
                return Ok(());
            };
            if let Err(trouble) = self.post_one(message) {
                if matches!(trouble, Trouble::Unreachable | Trouble::Status(413)) {
                    self.pace.limit = (self.pace.limit / 2).max(SMALLEST_POST);
                }
                self.link.post_failed(to, message, 0);
                return Err(self.back_off(trouble));
            }
            self.pace.retry_in = FIRST_RETRY;
            self.pace.limit = (self.pace.limit + self.pace.limit / 4).min(LARGEST_POST);
        }
    }

    /// Posts, then takes in what the relay has, which it may `hold` the line for. Returns whether anything came.
    pub fn exchange(&mut self, hold: bool) -> Result<bool, Trouble> {
        let mut posted = self.post();
        if let (Ok(()), true) = (posted, hold)
            && let Some(due) = self.due_soon()
        {
            self.sleep_until(due);
            posted = self.post();
        }
        // A full queue is no reason to stop listening.
        if let Err(trouble @ (Trouble::Unreachable | Trouble::NotARelay)) = posted {
            return Err(trouble);
        }
        let (hold, began, mut count) = (hold && posted.is_ok(), self.clock.millis(), 0);
        while count < BATCH && self.collect(hold && count == 0).map_err(|trouble| self.back_off(trouble))? {
            count += 1;
        }
        posted?;
        self.pace.retry_in = FIRST_RETRY;
        if hold && count == 0 {
            // Something that will not hold a poll must not be asked without a pause.
            self.sleep_until(began + u64::from(FIRST_RETRY));
        }
        Ok(count > 0)
    }

    pub fn due_soon(&mut self) -> Option<u64> {
        self.link.deadline(&mut self.machine, self.pace.limit).filter(|&due| due <= self.clock.millis() + SOON)
    }

    fn back_off(&mut self, trouble: Trouble) -> Trouble {
        // Boards that lost the relay together come back apart.
        let [jitter, ..] = self.machine.random();
        self.pace.retry_at = self.clock.millis() + u64::from(self.pace.retry_in * (256 + u32::from(jitter)) / 512);
        self.pace.retry_in = (self.pace.retry_in * 2).min(LONGEST_RETRY);
        trouble
    }

    fn sleep_until(&self, time: u64) {
        while let left @ 1.. = time.saturating_sub(self.clock.millis()) {
            self.clock.sleep(left as u32);
        }
    }

    /// The URL and token are read from flash each time, which saves the RAM to hold them.
    fn request(&mut self, route: &str, length: Option<usize>) -> Result<(), Trouble> {
        let Ok(Settings { code, .. }) = &self.machine.logs.0.settings(self.work) else { return Err(Trouble::Flash) };
        let Some(address) = &Address::parse(code.relay, code.token) else { return Err(Trouble::Flash) };
        self.client.request(address, &self.place, route, length)
    }

    #[inline(never)]
    fn post_one(&mut self, message: &Outgoing) -> Result<(), Trouble> {
        let sealed = message.sealed_len(&self.place, &self.machine.control, FRAME);
        self.request("s2c", Some(framing::post_len(message.seq(), sealed)))?;
        self.pace.streams = self.pace.streams.wrapping_add(1);
        let Hardware { logs, entropy, control } = &mut self.machine;
        let seed = Seed::counted(&mut Rng(*entropy), self.link.boots(), self.pace.streams);
        let (frame, mut body) =
            (self.work.get_mut(..FRAME).unwrap_or_default(), Post::new(message.seq(), &mut self.client)?);
        match message.seal((self.me, control), &self.place, logs, seed, frame, &mut body) {
            Ok(_) => body.finish()?,
            Err(SendError::Seal(SealError::Io(trouble))) => return Err(trouble),
            Err(_) => return Err(Trouble::Flash),
        };
        self.client.response(202)?;
        self.client.finish()
    }

    /// Takes in one delivery, if there is one. It is read whole before it is opened, since a UART would overrun
    /// during the arithmetic.
    fn collect(&mut self, hold: bool) -> Result<bool, Trouble> {
        let mut lease = None;
        let Some(delivery) = self.poll(hold, &mut lease)? else { return Ok(false) };
        let taken = self.take(delivery);
        if let Some(lease) = &lease {
            let body = framing::acknowledgement(lease);
            self.request("c2s/ack", Some(body.iter().map(|part| part.len()).sum()))?;
            self.client.send(&body)?;
            match self.client.response(200) {
                Err(Trouble::Status(410)) => self.pace.skips_lease = true,
                answered => answered.and_then(|()| self.client.finish())?,
            }
        }
        taken.map(|()| true)
    }

    /// Leaves the sealed message at the front of `work`, and returns its number and length; 0 for rubbish.
    #[inline(never)]
    fn poll(&mut self, hold: bool, lease: &mut Option<Lease>) -> Result<Option<(u64, usize)>, Trouble> {
        let route = match (core::mem::take(&mut self.pace.skips_lease), hold) {
            (true, _) => "c2s?limit=1&wait=0",
            (false, true) => "c2s?limit=1&lease=60",
            (false, false) => "c2s?limit=1&lease=60&wait=0",
        };
        self.request(route, None)?;
        self.client.response(200)?;
        let mut found = None;
        let answer = framing::read_answer(&mut self.client, self.work, &mut |delivery| match delivery {
            Delivery::Message { seq, body } => found = Some((seq, body.len())),
            Delivery::Rubbish => found = Some((0, 0)),
        });
        *lease = answer
            .map_err(|error| if let framing::Error::Io(trouble) = error { trouble } else { Trouble::NotARelay })?;
        self.client.finish().map(|()| found)
    }

    #[inline(never)]
    fn take(&mut self, (seq, length): (u64, usize)) -> Result<(), Trouble> {
        let now = self.now();
        let (sealed, span) = self.work.split_at_mut_checked(MAX_SEALED).unwrap_or_default();
        let (delivery, control) = ((seq, sealed.get(..length).unwrap_or_default()), &self.machine.control);
        match &link::open(self.me, &self.place, Direction::ToStation, &|sender| sender == control, delivery, span) {
            Ok(Opened::Message(message)) => receive(self.link, &mut self.machine, message, now),
            _ => {
                self.link.count_rubbish();
                Ok(())
            }
        }
    }
}

#[inline(never)] // Its locals must not lie on the stack under the signature check.
fn receive(link: &mut Link, machine: &mut Hardware, message: &Verified<Message>, now: Now) -> Result<(), Trouble> {
    link.receive(machine, message, now).map_err(Trouble::Rejected)
}

impl Machine for Hardware<'_, '_> {
    fn save(&mut self, state: &dyn Encode) -> Result<(), Fault> {
        self.logs.0.save_state(state)
    }

    fn outbox(&mut self, _: &PublicIdentity) -> &mut dyn Outbox {
        &mut self.logs
    }

    fn trusts(&self, operator: &PublicIdentity) -> bool {
        *operator == self.control
    }

    fn random(&mut self) -> [u8; 16] {
        let mut bytes = [0; 16];
        self.entropy.fill(&mut bytes);
        bytes
    }
}
