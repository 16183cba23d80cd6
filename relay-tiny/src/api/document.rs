//! Reads the JSON of a post in pieces, without holding or decoding its body.
//!
//! The scanner only lifts out the `body` string and checks that it is base64. What is left is a few
//! bytes, and serde_json judges those.

use std::ops::Range;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::refusal::Refusal;

/// The most that a post may hold beside its body.
pub const MAX_OUTLINE: usize = 16 << 10;

/// Follows one posted document.
#[derive(Default)]
pub struct Scanner {
    /// The document, with its body empty.
    outline: Vec<u8>,
    place: Place,
    depth: usize,
    /// The last string in the outline, with its quotes.
    last_string: Range<usize>,
    next_is_body: bool,
    escape: Vec<u8>,
    fed: u64,
    offset: Option<u64>,
    len: u64,
    padding: u64,
    escaped: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Between,
    String,
    StringEscape,
    Body,
    BodyEscape,
}

/// A well-formed post.
#[derive(Debug, PartialEq, Eq)]
pub struct Document {
    /// The number that it was posted with.
    pub seq: u64,
    /// Where the body starts in the document.
    pub offset: u64,
    /// The length of the base64, with escapes undone.
    pub len: u64,
    /// The length of the bytes that it stands for.
    pub decoded_len: u64,
}

impl Scanner {
    /// Reads the next piece, and adds the base64 in it to `text`.
    pub fn feed(&mut self, piece: &[u8], text: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut rest = piece;
        while let Some(&byte) = rest.first() {
            let run = if self.place == Place::Body && self.padding == 0 { alphabet_run(rest) } else { 0 };
            let (used, after) = rest.split_at(run.max(1));
            (rest, self.fed) = (after, self.fed + used.len() as u64);
            match self.place {
                Place::Body if run > 0 => self.add_text(used, text),
                Place::Body | Place::BodyEscape => self.take_in_body(byte, text).ok_or(Refusal::Unreadable)?,
                _ if self.outline.len() < MAX_OUTLINE => self.take_in_outline(byte),
                _ => return Err(Refusal::Unreadable),
            }
        }
        Ok(())
    }

    /// Once the body has held an escape: where the text so far would end, had it held none.
    pub fn unescaped_end(&self) -> Option<u64> {
        self.offset.filter(|_| self.escaped).map(|offset| offset + self.len)
    }

    /// Judges the whole document.
    pub fn finish(self) -> Result<Document, Refusal> {
        #[derive(Deserialize)]
        struct Outline {
            seq: u64,
            /// Named so that a second one is refused.
            #[serde(rename = "body")]
            _body: IgnoredAny,
        }
        match (serde_json::from_slice(&self.outline), self.offset) {
            (Ok(Outline { seq, .. }), Some(offset)) if self.len.is_multiple_of(4) && self.padding <= 2 => {
                Ok(Document { seq, offset, len: self.len, decoded_len: self.len / 4 * 3 - self.padding })
            }
            _ => Err(Refusal::Unreadable),
        }
    }

    fn take_in_outline(&mut self, byte: u8) {
        self.outline.push(byte);
        match (self.place, byte) {
            (Place::String, b'\\') => self.place = Place::StringEscape,
            (Place::String, b'"') => (self.place, self.last_string.end) = (Place::Between, self.outline.len()),
            (Place::String | Place::StringEscape, _) => self.place = Place::String,
            (_, b' ' | b'\t' | b'\r' | b'\n') => {}
            (_, b':') => {
                let key = &self.outline[std::mem::take(&mut self.last_string)];
                self.next_is_body =
                    self.depth == 1 && serde_json::from_slice(key).is_ok_and(|key: String| key == "body");
            }
            _ => match (byte, std::mem::take(&mut self.next_is_body)) {
                (b'"', true) if self.offset.is_none() => (self.place, self.offset) = (Place::Body, Some(self.fed)),
                (b'"', _) => (self.place, self.last_string.start) = (Place::String, self.outline.len() - 1),
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', _) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            },
        }
    }

    fn take_in_body(&mut self, byte: u8, text: &mut Vec<u8>) -> Option<()> {
        let character = match (self.place, byte) {
            (Place::Body, b'"') => {
                self.outline.push(byte);
                self.place = Place::Between;
                return Some(());
            }
            (Place::Body, b'\\') => {
                self.escape.clear();
                (self.place, self.escaped) = (Place::BodyEscape, true);
                return Some(());
            }
            (Place::Body, _) => byte,
            _ => {
                self.escape.push(byte);
                match self.escape[..] {
                    [b'/'] => b'/',
                    [b'n' | b'r'] => b'\n',
                    [b'u', b'0', b'0', high, low] => {
                        seal_core::hex::parse::<1>([high.into(), low.into()].into_iter())?[0]
                    }
                    [b'u', ..] if self.escape.len() < 5 => return Some(()),
                    _ => return None,
                }
            }
        };
        match (std::mem::replace(&mut self.place, Place::Body), character) {
            // `base64` wraps its lines, and stock's decoder passes over the breaks.
            (Place::BodyEscape, b'\n' | b'\r') => return Some(()),
            (_, b'=') => self.padding += 1,
            _ if is_alphabet(character) && self.padding == 0 => {}
            _ => return None,
        }
        self.add_text(&[character], text);
        Some(())
    }

    fn add_text(&mut self, more: &[u8], text: &mut Vec<u8>) {
        text.extend_from_slice(more);
        self.len += more.len() as u64;
    }
}

/// How many bytes at the start are base64 digits.
fn alphabet_run(bytes: &[u8]) -> usize {
    let is_clean = |block: &&[u8; 512]| base64_simd::STANDARD_NO_PAD.check(&block[..]).is_ok();
    let clean = bytes.as_chunks().0.iter().take_while(is_clean).count() * 512;
    clean + bytes[clean..].iter().take_while(|&&byte| is_alphabet(byte)).count()
}

fn is_alphabet(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}
