//! Runs every pattern at once, a byte at a time, and leaps over text in which none can start.

use std::mem;
use std::ops::Range;

use super::pattern::{Automaton, Bytes, Meaning};

pub const ESCAPE: u8 = 0x1b;
/// How many bytes the filter looks at to rule out a start: at every position, and then where those fit.
const GLANCE: usize = 4;
const LOOK: usize = 12;
/// The filter has a bit for each start, shared once there are more than this. Its other bits stop it at an escape.
const BUCKETS: usize = 64 - GLANCE;

/// `filter[n][byte]` has the bits of the starts whose matches can have `byte` at offset `n`.
type Filter = [[u64; 256]; LOOK];

pub struct Matcher {
    automaton: Automaton,
    filter: Box<Filter>,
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

impl Matcher {
    pub fn new(automaton: Automaton) -> Self {
        let (filter, slots) = (filter(&automaton), vec![0; automaton.states.len()]);
        Self { automaton, filter, previous: b'\n', attempts: Vec::new(), next: Vec::new(), slots, found: Vec::new() }
    }

    pub fn reset(&mut self) {
        self.attempts.clear();
        self.previous = b'\n';
    }

    /// The first position that must wait for later bytes, or `u64::MAX`.
    pub fn undecided(&self) -> u64 {
        let holding = self.attempts.iter().filter(|attempt| self.automaton.states[attempt.state].holds);
        holding.map(|attempt| attempt.from).min().unwrap_or(u64::MAX)
    }

    /// Takes the bytes at the front of `rest` that can be in no match and no escape, and says how many.
    pub fn skip(&mut self, rest: &[u8]) -> usize {
        if !self.attempts.is_empty() {
            return 0;
        }
        let mut count = 0;
        loop {
            let (clear, bits) = glance(&self.filter, &rest[count..]);
            count += clear;
            if bits == 0 || bits >> BUCKETS != 0 || possible_starts(&self.filter, &rest[count..]) != 0 {
                break;
            }
            count += 1;
        }
        self.previous = rest[..count].last().copied().unwrap_or(self.previous);
        count
    }

    /// Takes the first byte of `rest`, which is at `position`, and returns the matches that it completes.
    pub fn step(&mut self, position: u64, rest: &[u8]) -> &[(Meaning, Range<u64>)] {
        let Self { automaton: Automaton { states, starts }, next, slots, found, .. } = self;
        let byte = rest[0];
        found.clear();
        let mut advance = |mut from: u64, mut to: u64, index: usize| {
            let state = &states[index];
            if state.is_secret {
                (from, to) = (from.min(position), position + 1);
            }
            if let Some(meaning) = state.completes {
                found.push((meaning, from..to));
                from = if state.is_secret { to } else { u64::MAX };
            }
            match next.get_mut(slots[index]).filter(|twin| twin.state == index) {
                Some(twin) => (twin.from, twin.to) = (twin.from.min(from), twin.to.max(to)),
                None if state.followers.is_empty() => {}
                None => {
                    slots[index] = next.len();
                    next.push(Attempt { state: index, from, to });
                }
            }
        };
        let fits = |state: &usize| states[*state].bytes.has(byte);
        for Attempt { state, from, to } in self.attempts.drain(..) {
            states[state].followers.iter().copied().filter(fits).for_each(|follower| advance(from, to, follower));
        }

        let mut buckets = possible_starts(&self.filter, rest);
        while buckets != 0 {
            let sharing = starts.iter().skip(buckets.trailing_zeros() as usize).step_by(BUCKETS);
            let allowed = sharing.filter(|start| start.after.has(self.previous)).map(|start| start.state);
            allowed.filter(fits).for_each(|state| advance(u64::MAX, 0, state));
            buckets &= buckets - 1;
        }
        mem::swap(&mut self.attempts, next);
        self.previous = byte;
        found
    }
}

/// How many bytes of `rest` certainly start nothing, and the bits of what stopped the search there, if anything did.
#[inline(never)] // On its own, the loop keeps its state in registers.
fn glance([first, second, third, fourth, ..]: &Filter, rest: &[u8]) -> (usize, u64) {
    // The starts that fit the last one, two, three and four bytes. A build for size would call an iterator for each.
    let ([mut one, mut two, mut three, mut four], mut seen) = ([0; GLANCE], 0);
    while four == 0 && seen < rest.len() {
        let byte = rest[seen] as usize;
        (one, two, three, four) = (first[byte], one & second[byte], two & third[byte], three & fourth[byte]);
        seen += 1;
    }
    (seen.saturating_sub(if four == 0 { GLANCE - 1 } else { GLANCE }), four)
}

/// The buckets whose matches could begin with `rest`, judged up to its first escape.
fn possible_starts(filter: &Filter, rest: &[u8]) -> u64 {
    let mut bits = (1 << BUCKETS) - 1;
    for (offset, (table, &byte)) in filter.iter().zip(rest).enumerate() {
        if bits == 0 || (byte == ESCAPE && offset > 0) {
            break;
        }
        bits &= table[usize::from(byte)];
    }
    bits
}

fn filter(Automaton { states, starts }: &Automaton) -> Box<Filter> {
    let mut filter = Box::new([[0; 256]; LOOK]);
    let mut allow = |offset: usize, bytes: Bytes, bit: usize| {
        (0..=u8::MAX).filter(|&byte| bytes.has(byte)).for_each(|byte| filter[offset][byte as usize] |= 1 << bit);
    };
    for bucket in 0..BUCKETS.min(starts.len()) {
        let mut reached = Vec::from_iter(starts[bucket..].iter().step_by(BUCKETS).map(|start| start.state));
        let mut complete = false;
        for offset in 0..LOOK {
            let bytes = reached.iter().fold(Bytes::NONE, |all, &state| all.with(states[state].bytes));
            allow(offset, if complete { Bytes::ALL } else { bytes }, bucket);
            complete |= reached.iter().any(|&state| states[state].completes.is_some());
            let (followers, mut seen) =
                (reached.iter().flat_map(|&state| &states[state].followers), vec![false; states.len()]);
            reached = followers.copied().filter(|&state| !mem::replace(&mut seen[state], true)).collect();
        }
    }
    for (escape_at, offset) in (0..GLANCE).flat_map(|at| (0..GLANCE).map(move |offset| (at, offset))) {
        allow(offset, if offset == escape_at { Bytes::of(&[ESCAPE]) } else { Bytes::ALL }, BUCKETS + escape_at);
    }
    filter
}
