//! Runs every pattern at once, a byte at a time, and leaps over text in which none can start.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use super::pattern::{Automaton, Bytes, Meaning};

pub const ESCAPE: u8 = 0x1b;
/// How many bytes the filter looks at to rule out a start.
const LOOK: usize = 4;
/// The filter has a bit for each start, shared once there are more than this. Its other bits stop it at an escape.
const BUCKETS: usize = 64 - LOOK;

pub struct Matcher {
    automaton: Automaton,
    /// `filter[n][byte]` has the bits of the starts whose matches can have `byte` at offset `n`.
    filter: Box<[[u64; 256]; LOOK]>,
    /// The last byte seen, for `^` and `\b`.
    previous: u8,
    attempts: Vec<Attempt>,
    next: Vec<Attempt>,
    /// For each state, where in `next` its attempt is, if it has one.
    slots: Vec<usize>,
    found: Vec<(Meaning, Range<u64>)>,
}

/// A match in progress. There is at most one for each state, which keeps the time linear.
#[derive(Clone, Copy)]
struct Attempt {
    state: usize,
    /// The part that is masked if the match completes. It starts at `u64::MAX` while there is none.
    from: u64,
    to: u64,
}

const FRESH: Attempt = Attempt { state: 0, from: u64::MAX, to: 0 };

impl Matcher {
    pub fn new(automaton: Automaton) -> Self {
        let (filter, slots) = (filter(&automaton), vec![0; automaton.states.len()]);
        Self { automaton, filter, previous: b'\n', attempts: Vec::new(), next: Vec::new(), slots, found: Vec::new() }
    }

    pub fn reset(&mut self) {
        self.attempts.clear();
        self.previous = b'\n';
    }

    /// The first position that a later byte might yet have masked, or `u64::MAX`.
    pub fn undecided(&self) -> u64 {
        self.attempts.iter().map(|attempt| attempt.from).min().unwrap_or(u64::MAX)
    }

    /// Takes the bytes at the front of `rest` that can be in no match and no escape, and says how many.
    pub fn skip(&mut self, rest: &[u8]) -> usize {
        if !self.attempts.is_empty() {
            return 0;
        }
        let might_start = |window: &[u8]| {
            self.filter.iter().zip(window).fold(!0, |bits, (table, &byte)| bits & table[byte as usize]) != 0
        };
        let count = rest.windows(LOOK).position(might_start).unwrap_or(rest.len().saturating_sub(LOOK - 1));
        self.previous = rest[..count].last().copied().unwrap_or(self.previous);
        count
    }

    /// Takes the first byte of `rest`, which is at `position`, and returns the matches that it completes.
    pub fn step(&mut self, position: u64, rest: &[u8]) -> &[(Meaning, Range<u64>)] {
        let Self { automaton: Automaton { states, starts }, next, slots, found, .. } = self;
        let byte = rest[0];
        found.clear();
        let mut advance = |mut attempt: Attempt, index: usize| {
            let state = &states[index];
            if !state.bytes.has(byte) {
                return;
            }
            attempt.state = index;
            if state.is_secret {
                (attempt.from, attempt.to) = (attempt.from.min(position), position + 1);
            }
            if let Some(meaning) = state.completes {
                found.push((meaning, attempt.from..attempt.to));
                attempt.from = if state.is_secret { attempt.to } else { u64::MAX };
            }
            match next.get_mut(slots[index]).filter(|twin| twin.state == index) {
                Some(twin) => (twin.from, twin.to) = (twin.from.min(attempt.from), twin.to.max(attempt.to)),
                None if state.followers.is_empty() => {}
                None => {
                    slots[index] = next.len();
                    next.push(attempt);
                }
            }
        };
        for attempt in self.attempts.drain(..) {
            states[attempt.state].followers.iter().for_each(|&follower| advance(attempt, follower));
        }

        let ahead = self.filter[1..].iter().zip(&rest[1..]).take_while(|(_, byte)| **byte != ESCAPE);
        let possible = self.filter[0][byte as usize] & ((1 << BUCKETS) - 1);
        let mut buckets = ahead.fold(possible, |bits, (table, &byte)| bits & table[byte as usize]);
        while buckets != 0 {
            let sharing = starts.iter().skip(buckets.trailing_zeros() as usize).step_by(BUCKETS);
            sharing.filter(|start| start.after.has(self.previous)).for_each(|start| advance(FRESH, start.state));
            buckets &= buckets - 1;
        }
        mem::swap(&mut self.attempts, next);
        self.previous = byte;
        found
    }
}

fn filter(Automaton { states, starts }: &Automaton) -> Box<[[u64; 256]; LOOK]> {
    let mut filter = Box::new([[0; 256]; LOOK]);
    let mut allow = |offset: usize, bytes: Bytes, bit: usize| {
        (0..=u8::MAX).filter(|&byte| bytes.has(byte)).for_each(|byte| filter[offset][byte as usize] |= 1 << bit);
    };
    for (index, start) in starts.iter().enumerate() {
        let (mut reached, mut complete) = (BTreeSet::from([start.state]), false);
        for offset in 0..LOOK {
            let bytes = reached.iter().fold(Bytes::NONE, |all, &state| all.with(states[state].bytes));
            allow(offset, if complete { Bytes::ALL } else { bytes }, index % BUCKETS);
            complete |= reached.iter().any(|&state| states[state].completes.is_some());
            reached = reached.iter().flat_map(|&state| &states[state].followers).copied().collect();
        }
    }
    for (escape_at, offset) in (0..LOOK).flat_map(|at| (0..LOOK).map(move |offset| (at, offset))) {
        allow(offset, if offset == escape_at { Bytes::of(&[ESCAPE]) } else { Bytes::ALL }, BUCKETS + escape_at);
    }
    filter
}
