//! When to call a relay again.

use std::fmt::{self, Display};
use std::time::Duration;

use rand_core::Rng;

use super::Trouble;

/// Paces the retries of one kind of call.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// How long to wait after `trouble`: doubling from 0.1 s to 30 s, with jitter so that a fleet does not return at once.
    pub fn failed(&mut self, trouble: &Trouble) -> Duration {
        if matches!(trouble, Trouble::PollCut(_) | Trouble::LeaseLapsed) {
            return Duration::ZERO;
        }
        let longest = (100_u64 << self.failures.min(16)).min(30_000);
        self.failures += 1;
        Duration::from_millis(longest / 2 + crate::rng().next_u64() % (longest / 2))
    }

    pub fn succeeded(&mut self) {
        self.failures = 0;
    }

    /// Whether it has gone on for a few seconds, so that a command with somebody waiting should give up.
    pub fn is_persistent(&self) -> bool {
        self.failures >= 5
    }
}

/// Paces the polls of one queue. `Display` gives the query that asks for a lease.
#[derive(Clone, Copy, Default)]
pub struct Polls {
    backoff: Backoff,
    lapsed_leases: u32,
}

impl Polls {
    pub fn succeeded(&mut self) {
        self.backoff.succeeded();
    }

    /// How long to wait after `trouble`.
    pub fn failed(&mut self, trouble: &Trouble) -> Duration {
        self.lapsed_leases = self.lapsed_leases.saturating_add((*trouble == Trouble::LeaseLapsed).into());
        self.backoff.failed(trouble)
    }

    /// See [`Backoff::is_persistent`].
    pub fn keep_failing(&self) -> bool {
        self.backoff.is_persistent()
    }
}

/// A short lease returns a crashed reader's messages soon. It grows when the line proves too slow for it.
impl Display for Polls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lease={}s", (10 << self.lapsed_leases.min(5)).min(300))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_doubles_each_time_that_it_lapses_up_to_five_minutes() {
        let mut polls = Polls::default();
        for seconds in [10, 20, 40, 80, 160, 300, 300] {
            assert_eq!(polls.to_string(), format!("lease={seconds}s"));
            polls.failed(&Trouble::ReplyCut);
            assert_eq!(polls.failed(&Trouble::LeaseLapsed), Duration::ZERO);
        }
    }
}
