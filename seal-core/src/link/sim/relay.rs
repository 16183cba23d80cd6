//! Messages in transit, sealed for real or only marked with who sealed them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::vec::Vec;

use chacha20::ChaCha8Rng;
use rand_core::SeedableRng;

use super::{KEYS, PLACE, STATION, public};
use crate::Direction;
use crate::envelope::{Refusal, Route, Seed};
use crate::link::message::{check_route, parse};
use crate::link::{Fault, Opened, Outbox, Outgoing, SendError, open};

#[derive(Clone, Default, Hash)]
pub struct Relay {
    /// Every message ever posted, for replaying.
    pub seen: Vec<Rc<Wire>>,
    /// Those not yet delivered or dropped, oldest first.
    pub queue: Vec<Rc<Wire>>,
}

#[derive(Clone)]
pub struct Wire {
    pub from: usize,
    pub to: usize,
    pub seq: u64,
    bytes: Vec<u8>,
    /// Without cryptography, `bytes` is the plaintext and this is what the envelope would vouch for.
    route: Option<Route>,
    is_corrupt: bool,
    /// Stands for all of the above when states are compared.
    digest: u64,
}

impl Relay {
    pub fn post(&mut self, wire: Wire) {
        let wire = Rc::new(wire);
        self.seen.push(wire.clone());
        self.queue.push(wire);
    }
}

impl Wire {
    pub fn seal(
        message: &Outgoing,
        (from, to): (usize, usize),
        outbox: &dyn Outbox,
        real: bool,
    ) -> Result<Self, Fault> {
        let mut hasher = DefaultHasher::new();
        (from, to, message, outbox.end()).hash(&mut hasher);
        let (digest, mut bytes) = (hasher.finish(), Vec::with_capacity(1024));
        if real {
            let seed = Seed::new(&mut ChaCha8Rng::seed_from_u64(digest));
            match message.seal((&KEYS[from], public(to)), &PLACE, outbox, seed, &mut [0; 512], &mut bytes) {
                Err(SendError::Outbox(fault)) => return Err(fault),
                sealed => assert_eq!(sealed.unwrap().len(), message.sealed_len(&PLACE, public(to), 512)),
            }
        } else {
            message.write_data(outbox, &mut |part: &[u8]| bytes.extend_from_slice(part))?;
        }
        let route = (!real).then(|| message.route(&PLACE, public(to)));
        Ok(Self { from, to, seq: message.seq(), bytes, route, is_corrupt: false, digest })
    }

    pub fn corrupted(&self, bit: usize) -> Self {
        let mut bytes = self.bytes.clone();
        bytes[bit / 8 % self.bytes.len()] ^= 1 << (bit % 8);
        Self { bytes, is_corrupt: true, ..self.clone() }
    }

    pub fn readdressed(&self, to: usize, seq: u64) -> Self {
        Self { to, seq, ..self.clone() }
    }

    /// Opens it as its addressee would. The station pins every operator, so that it is the state
    /// machine that has to turn away one who is revoked.
    pub fn open<'b>(&'b self, buffer: &'b mut [u8]) -> Result<Opened<'b>, Refusal> {
        let direction = if self.to == STATION { Direction::ToStation } else { Direction::ToControl };
        let Some(route) = &self.route else {
            let pinned = |sender: &_| (sender == public(STATION)) != (self.to == STATION);
            return open(&KEYS[self.to], &PLACE, direction, &pinned, (self.seq, &self.bytes), buffer);
        };
        if self.is_corrupt {
            return Err(Refusal::Altered);
        }
        check_route(route, public(self.to), &PLACE, direction, self.seq).map_err(Refusal::WrongContext)?;
        parse(public(self.from), route, direction, &self.bytes).ok_or(Refusal::Altered)
    }
}

impl Hash for Wire {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
