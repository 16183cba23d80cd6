//! The body of a private key, whose END line may never come.
//!
//! After a BEGIN line, whatever looks like a key's body is masked, and other lines are held. An END
//! line masks what is held. Without one, the block is over after a few other lines, or 64 KiB.

use std::ops::Range;

use super::{Held, Marker, WINDOW};

/// How many lines in a row may look like no body: a key's headers, or its short last lines.
const PATIENCE: u8 = 4;
/// Base64 counts as body if it is this long and alone on its line, or that long beside other text.
const ALONE: usize = 8;
const AMID: usize = 40;

pub struct KeyBlock {
    deadline: u64,
    /// Everything before this is settled.
    settled: u64,
    line: u64,
    doubtful_lines: u8,
}

impl KeyBlock {
    /// `marker` is the BEGIN line's marker, which cuts short any block that is `open`.
    pub fn begin(marker: Range<u64>, open: Option<Self>, held: &mut Held) -> Self {
        if let Some(mut open) = open {
            open.judge_line(marker.start.max(open.line), held);
        }
        held.mask(marker.clone(), Marker::PrivateKey);
        Self { deadline: marker.end + WINDOW, settled: marker.end, line: marker.end, doubtful_lines: 0 }
    }

    /// The END marker stops at `position`.
    pub fn end(self, position: u64, held: &mut Held) {
        held.mask(self.settled..position, Marker::PrivateKey);
    }

    pub fn undecided(&self) -> u64 {
        self.settled
    }

    /// Takes note that the stream has reached `position`, and says whether the block goes on.
    pub fn continues(&mut self, position: u64, held: &mut Held) -> bool {
        let in_time = position < self.deadline;
        if !in_time || held.from(position - 1).starts_with(b"\n") {
            self.judge_line(position, held);
        }
        in_time && self.doubtful_lines <= PATIENCE
    }

    fn judge_line(&mut self, end: u64, held: &mut Held) {
        let start = std::mem::replace(&mut self.line, end);
        let mut body = body_in(held.slice(start..end));
        body.iter_mut().for_each(|part| *part = start + part.start..start + part.end);
        self.doubtful_lines = if body.is_empty() { self.doubtful_lines + 1 } else { 0 };
        for part in body {
            // Parts with only line breaks between them share a marker.
            let joined = held.slice(self.settled..part.start).trim_ascii().is_empty();
            held.mask(if joined { self.settled } else { part.start }..part.end, Marker::PrivateKey);
            self.settled = part.end;
        }
    }
}

fn body_in(line: &[u8]) -> Vec<Range<u64>> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let text = line.trim_ascii();
    let whole = text.starts_with(b"Proc-Type:")
        || text.starts_with(b"DEK-Info:")
        || (text.iter().all(is_base64) && (text.len() >= ALONE || text.ends_with(b"=")));
    let range = |part: &[u8]| {
        let start = (part.as_ptr().addr() - line.as_ptr().addr()) as u64;
        start..start + part.len() as u64
    };
    if whole {
        return vec![range(text)];
    }
    line.split(|byte| !is_base64(byte)).filter(|run| run.len() >= AMID).map(range).collect()
}
