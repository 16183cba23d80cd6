//! Frames, and the statement that a span's signature covers.

use seal_cipher::Cipher;

use super::{MAX_PREAMBLE, MAX_SPAN};
use crate::codec::encode_into;
use crate::secret::{DOCUMENT, document};

pub(super) const HEAD: usize = 4;
pub(super) const TAG: usize = 16;
pub(super) const SIGNATURE: usize = 64;

const DOMAIN: &str = "heliograph-span-v2";
/// Three fields with 8-byte lengths: stock's label, the domain and the body.
const STATEMENT: usize = 3 * 8 + DOCUMENT.len() + DOMAIN.len() + (32 + 8 + 8 + 1 + 32);

/// A frame's flags. The last frame is always signed, so there is no fourth value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flags {
    Unsigned = 0,
    Signed = 1,
    Last = 3,
}

/// Which frame of the stream this is, and what its head says.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub index: u64,
    pub flags: Flags,
    /// Of the body, which includes any preamble and signature.
    pub length: usize,
}

impl Frame {
    pub fn parse(index: u64, [flags, high, middle, low]: [u8; HEAD]) -> Option<Self> {
        // Only the last frame may hold nothing, so that a stream cannot go on without advancing.
        let (flags, shortest) = match flags {
            0 => (Flags::Unsigned, 1),
            1 => (Flags::Signed, SIGNATURE + 1),
            3 => (Flags::Last, SIGNATURE),
            _ => return None,
        };
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let possible = (shortest..=MAX_PREAMBLE + MAX_SPAN + SIGNATURE).contains(&length);
        possible.then_some(Self { index, flags, length })
    }

    /// Fills in the head and tag of `frame`, and encrypts the body between them.
    pub fn encrypt(&self, cipher: &Cipher, frame: &mut [u8]) -> Option<()> {
        let (head, rest) = frame.split_first_chunk_mut::<HEAD>()?;
        let (body, tag) = rest.split_last_chunk_mut::<TAG>()?;
        *head = self.head();
        *tag = cipher.encrypt(&self.nonce(), &[], body)?;
        Some(())
    }

    pub fn decrypt(&self, cipher: &Cipher, body: &mut [u8], tag: &[u8; TAG]) -> Option<()> {
        cipher.decrypt(&self.nonce(), &[], body, tag)
    }

    /// What is signed for the span that runs from frame `first` to this one.
    pub fn statement(&self, binding: &[u8; 32], first: u64, data_hash: &[u8; 32]) -> [u8; STATEMENT] {
        let body = (binding, first, self.index, self.flags == Flags::Last, data_hash);
        let mut statement = [0; STATEMENT];
        encode_into(&document(DOMAIN, body), &mut statement);
        statement
    }

    fn head(&self) -> [u8; HEAD] {
        let [_, high, middle, low] = (self.length as u32).to_be_bytes();
        [self.flags as u8, high, middle, low]
    }

    /// The flags are here and the tag covers the length, so the head needs no associated data.
    fn nonce(&self) -> [u8; 12] {
        let [a, b, c, d, e, f, g, h] = self.index.to_be_bytes();
        [0, 0, 0, a, b, c, d, e, f, g, h, self.flags as u8]
    }
}
