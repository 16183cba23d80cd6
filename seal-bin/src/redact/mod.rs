//! Masks secrets in a step's output as it streams past.
//!
//! A byte is masked if it is in the secret part of any match of any rule, and each run of masked
//! bytes becomes one marker. Every other byte goes out unchanged, and none while later input could
//! mask it, so the result does not depend on how the input is split, or on pauses. The one exception
//! is [`Secrets::own`].
//!
//! Regular-expression libraries either cannot say that a match is still possible, or are too large
//! for `heliograph-seal`, so [`pattern`] compiles a subset for [`matcher`] to run.

mod matcher;
mod pattern;
mod private_key;
mod rules;
#[cfg(test)]
mod tests;

use std::ops::Range;

use matcher::{ESCAPE, Matcher};
use pattern::{Automaton, Meaning, Opening};
use private_key::KeyBlock;
use zeroize::Zeroizing;

use crate::{Failure, Result};

/// The most that is held back. Of a secret that takes longer to recognise, the last 64 KiB are masked.
const WINDOW: u64 = 64 << 10;
/// A key or token of this length loses nothing with its first two bytes.
const LONG: usize = 32;

/// Values that are masked wherever they appear.
#[derive(Default)]
pub struct Secrets {
    /// Those that the owner chose.
    pub given: Zeroizing<Vec<Vec<u8>>>,
    /// The station's keys and tokens. A long one's first two bytes are not waited for, or one station in 64
    /// would keep back the last letter of any prompt. So they show if a read ends there.
    pub own: Zeroizing<Vec<Vec<u8>>>,
}

/// One stream's redaction.
pub struct Redactor {
    matcher: Matcher,
    key: Option<KeyBlock>,
    held: Held,
    /// How much of the stream the matcher has seen.
    scanned: u64,
}

impl Redactor {
    /// Masks the built-in kinds, `secrets`, and matches of `extra_patterns`.
    ///
    /// A pattern is a regular expression over the bytes of one line. It may use `.`, `[a-z]`, `[^a-z]`,
    /// `\d`, `\w`, `\s` and their capitals, `(a|b)`, `?`, `*`, `+` and `{2,8}`; begin with `(?i)`, then `^` or
    /// `\b`; and end with `$` or `\b`. With `(?<secret>...)` in it, only that part is masked.
    pub fn new(secrets: &Secrets, extra_patterns: &[String]) -> Result<Self> {
        let mut automaton = Automaton::default();
        let extra = extra_patterns.iter().map(|pattern| (pattern.as_str(), Meaning::Secret));
        for (pattern, meaning) in rules::built_in().chain(extra) {
            automaton.add_pattern(pattern, meaning).map_err(|why| {
                Failure::misuse(format_args!("cannot redact by the pattern `{pattern}`: {why}"))
                    .next("mend or remove that pattern; a backslash makes a punctuation mark literal")
            })?;
        }
        let own = secrets.own.iter().map(|own| (own, if own.len() < LONG { Opening::Waits } else { Opening::Shows }));
        for (secret, opening) in secrets.given.iter().map(|given| (given, Opening::Waits)).chain(own) {
            if secret.len() as u64 > WINDOW {
                return Err(Failure::misuse("cannot redact a secret that is longer than 64 KiB")
                    .next("keep it in a file of its own, and give the step that file's path"));
            }
            automaton.add_literal(&without_styles(secret), opening);
        }
        Ok(Self { matcher: Matcher::new(automaton), key: None, held: Held::default(), scanned: 0 })
    }

    /// Takes more of the stream, and appends to `out` all that is now settled.
    pub fn push(&mut self, input: &[u8], out: &mut Vec<u8>) {
        for piece in input.chunks(WINDOW as usize) {
            self.held.bytes.extend_from_slice(piece);
            self.scan();
            let oldest = self.scanned.saturating_sub(WINDOW).max(self.held.start);
            let matching = self.matcher.undecided().clamp(oldest, self.scanned);
            self.held.release(self.key.as_ref().map_or(matching, |key| matching.min(key.undecided())), out);
        }
    }

    /// Ends the stream, and appends the rest to `out`.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        // The end of the stream ends its last line, so it is scanned as a newline that never goes out.
        let end = self.held.end();
        self.held.bytes.push(b'\n');
        self.scan();
        self.held.release(end, out);
        self.matcher.reset();
        (self.key, self.held, self.scanned) = (None, Held::default(), 0);
    }

    fn scan(&mut self) {
        loop {
            if self.key.is_none() {
                self.scanned += self.matcher.skip(self.held.from(self.scanned)) as u64;
            }
            let (at, rest) = (self.scanned, self.held.from(self.scanned));
            // Colours are passed over, so that they neither hide nor split a secret.
            let Some(style) = style_length(rest) else { return };
            let found = if style == 0 { self.matcher.step(at, rest) } else { &[] };
            self.scanned += style.max(1) as u64;
            if self.key.as_mut().is_some_and(|key| !key.continues(self.scanned, &mut self.held)) {
                self.key = None;
            }
            for (meaning, range) in found {
                let range = range.start.max(at.saturating_sub(WINDOW))..range.end;
                match meaning {
                    Meaning::Secret => self.held.mask(range, Marker::Secret),
                    Meaning::KeyBegins => self.key = Some(KeyBlock::begin(range, self.key.take(), &mut self.held)),
                    Meaning::KeyEnds => {
                        self.key.take().into_iter().for_each(|key| key.end(self.scanned, &mut self.held))
                    }
                }
            }
        }
    }
}

/// The length of the colour or cursor sequence that starts `bytes`, or 0. `None` if it is too soon to say.
fn style_length(bytes: &[u8]) -> Option<usize> {
    const LONGEST: usize = 64;
    let parameters = match bytes {
        [] | [ESCAPE] => return None,
        [ESCAPE, b'[', parameters @ ..] => parameters,
        _ => return Some(0),
    };
    let count = parameters.iter().take(LONGEST).take_while(|byte| matches!(byte, b'0'..=b'9' | b';')).count();
    parameters.get(count).map(|last| if b"mGKHF".contains(last) { count + 3 } else { 0 })
}

fn without_styles(mut bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    // A secret that ends part-way through a sequence is known by what comes before that.
    while let Some(style) = style_length(bytes) {
        plain.extend((style == 0).then_some(bytes[0]));
        bytes = &bytes[style.max(1)..];
    }
    plain
}

/// Where two begin at one byte, the first here is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Marker {
    PrivateKey,
    Secret,
}

/// The bytes that have not gone out, and what is masked among them. Positions count from the stream's start.
#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    start: u64,
    masks: Vec<(Range<u64>, Marker)>,
    /// Whether the byte before `start` was masked, so that its marker is already out.
    in_mask: bool,
}

impl Held {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn from(&self, position: u64) -> &[u8] {
        &self.bytes[(position - self.start) as usize..]
    }

    fn slice(&self, range: Range<u64>) -> &[u8] {
        &self.from(range.start)[..(range.end - range.start) as usize]
    }

    fn mask(&mut self, range: Range<u64>, marker: Marker) {
        match self.masks.last_mut() {
            _ if range.is_empty() => {}
            Some((last, kind)) if *kind == marker && last.start <= range.end && range.start <= last.end => {
                *last = last.start.min(range.start)..last.end.max(range.end);
            }
            _ => self.masks.push((range, marker)),
        }
    }

    fn release(&mut self, until: u64, out: &mut Vec<u8>) {
        self.masks.sort_unstable_by_key(|(range, marker)| (range.start, *marker));
        let mut done = self.start;
        for (range, marker) in self.masks.iter().take_while(|(range, _)| range.start < until) {
            if range.start > done {
                out.extend_from_slice(self.slice(done..range.start));
                self.in_mask = false;
            }
            if !std::mem::replace(&mut self.in_mask, true) {
                out.extend_from_slice(match marker {
                    Marker::PrivateKey => b"***REDACTED PRIVATE KEY***",
                    Marker::Secret => b"***REDACTED***",
                });
            }
            done = done.max(range.end.min(until));
        }
        out.extend_from_slice(self.slice(done..until));
        self.in_mask &= done == until;
        self.masks.retain(|(range, _)| range.end > until);
        self.bytes.drain(..(until - self.start) as usize);
        self.start = until;
    }
}
