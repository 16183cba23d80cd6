//! The real binary and a plain HTTP client, for the tests and the benchmark.

// Each of the two uses a part.
#![allow(dead_code)]

pub mod client;
pub mod ordeals;
pub mod process;

use std::time::{Duration, Instant};

/// For anything that should happen at once, on a machine that is very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const CONTROL: &str = "control-secret";
pub const STATION: &str = "station-secret";
pub const ESTATES: &str = "e:control-secret:station-secret,far:far-control:far-station";

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A seeded generator (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len.next_multiple_of(8)];
        bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = self.next().to_le_bytes());
        bytes.truncate(len);
        bytes
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

/// Lets this process open as many sockets as the system allows it.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}
