//! What a station needs from its board, apart from flash.

use core::convert::Infallible;

use rand_core::{TryCryptoRng, TryRng, utils};

/// The hardware that a station runs on, and how `heliograph stations` describes it.
pub struct Board<'a> {
    /// The way to the relay.
    pub transport: &'a mut dyn Transport,
    /// The time.
    pub clock: &'a dyn Clock,
    /// Randomness.
    pub entropy: &'a mut dyn Entropy,
    /// The firmware's version: 1 to 64 letters, digits, dots, hyphens or underscores.
    pub version: &'a str,
    /// The processor or product, in the same form.
    pub architecture: &'a str,
}

/// One stream of bytes to the relay at a time: a modem's data mode, or a socket of a network stack.
pub trait Transport {
    /// Drops any connection, with whatever is unread, and makes a new one.
    /// If `peer.tls` is set, it must use TLS and check the certificate, or else fail.
    fn connect(&mut self, peer: Peer<'_>) -> Result<(), Dropped>;
    /// Sends all of `bytes`. It may hold them back until the next [`receive`](Self::receive).
    fn send(&mut self, bytes: &[u8]) -> Result<(), Dropped>;
    /// Waits up to `timeout` milliseconds for a first byte, and returns how many it put in `buffer`: 0 if none came.
    fn receive(&mut self, buffer: &mut [u8], timeout: u32) -> Result<usize, Dropped>;
}

/// Where the relay is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer<'a> {
    /// A name, an IPv4 address, or an IPv6 address in brackets. It is safe as it stands in a modem's command.
    pub host: &'a str,
    /// The TCP port.
    pub port: u16,
    /// Whether the relay's URL starts with `https`.
    pub tls: bool,
}

/// The connection failed, or could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dropped;

/// A board's timers.
pub trait Clock {
    /// Milliseconds since any fixed moment. It must keep counting while the board sleeps.
    fn millis(&self) -> u64;
    /// Returns after about `millis` milliseconds.
    fn sleep(&self, millis: u32);
    /// Milliseconds since 1970. Without them a station asks control for the time before each request that expires.
    fn unix_millis(&self) -> Option<u64> {
        None
    }
}

/// A source of secrets: a hardware generator, or a cryptographic one that hardware seeded at this start.
pub trait Entropy {
    /// Fills `bytes` with values that nobody can predict. If it cannot, it must not return.
    fn fill(&mut self, bytes: &mut [u8]);
}

/// Catches a generator that is stuck or was never switched on. No test can show that one is good.
pub(crate) fn is_alive(entropy: &mut dyn Entropy) -> bool {
    let (mut first, mut second) = ([0; 16], [0; 16]);
    entropy.fill(&mut first);
    entropy.fill(&mut second);
    first != second
}

/// [`Entropy`] as seal-core takes it, for firmware that also seals streams of its own.
pub struct Rng<'a>(pub &'a mut dyn Entropy);

impl TryRng for Rng<'_> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Rng<'_> {}
