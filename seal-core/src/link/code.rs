//! The enrolment code: all that a new station needs, in one word that survives being mailed.

use core::fmt;

use base64ct::{Base64, Base64UrlUnpadded, Encoding};

use crate::codec::{Decode, Raw, digest, encode_into, shorten};
use crate::{Name, PublicIdentity};

const PREFIX: &str = "hle1.";

wire_struct! {
    /// An enrolment code. It is a secret until it has been used, so it has no `Debug`.
    #[derive(Clone, PartialEq, Eq)]
    pub struct Code<'a> {
        /// The relay's URL.
        pub relay: &'a str,
        /// The estate.
        pub estate: Name,
        /// The station.
        pub station: Name,
        /// A relay token that lasts until the enrolment is confirmed.
        pub token: &'a str,
        /// Control's identity.
        pub control: PublicIdentity,
        /// Proves to control that an enrolment comes from the holder of this code.
        pub secret: [u8; 16],
        /// When control stops accepting it, in Unix seconds.
        pub expires: u64,
    }
}

/// Why some text is not an enrolment code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeError {
    /// It does not start as one does.
    NotACode,
    /// Part of it is missing or changed.
    Damaged,
    /// It does not fit the buffer.
    TooLong,
}

impl<'a> Code<'a> {
    /// Reads a code through `buffer`, passing over the white space, quotes and `>` marks that mail adds.
    pub fn parse(text: &str, buffer: &'a mut [u8]) -> Result<Self, CodeError> {
        // No code holds a byte outside ASCII, so those are all marks too: wide spaces, curly quotes and the like.
        let mut bytes = text.bytes().filter(|byte| matches!(byte, b'!'..=b'~') && !b">\"'`".contains(byte));
        if !PREFIX.bytes().all(|expected| bytes.next() == Some(expected)) {
            return Err(CodeError::NotACode);
        }
        // Put in the relay's alphabet and padded, so that a board needs one decoder.
        let (mut length, mut bytes) = (0_usize, bytes.map(standard));
        while let Some(byte) = bytes.next().or((!length.is_multiple_of(4)).then_some(b'=')) {
            *buffer.get_mut(length).ok_or(CodeError::TooLong)? = byte;
            length = length.saturating_add(1);
        }
        let decoded = buffer.get_mut(..length).and_then(|text| Base64::decode_in_place(text).ok());
        let checked =
            decoded.and_then(<[u8]>::split_last_chunk).filter(|&(fields, sum)| checksum(&Raw(fields)) == *sum);
        checked.and_then(|(fields, _)| Self::decode_all(fields)).ok_or(CodeError::Damaged)
    }

    /// Writes the code to `out`, through a `buffer` that holds its fields.
    pub fn write(&self, buffer: &mut [u8], out: &mut dyn fmt::Write) -> fmt::Result {
        out.write_str(PREFIX)?;
        let fields = encode_into(&(self, checksum(self)), buffer).ok_or(fmt::Error)?;
        fields
            .chunks(48)
            .try_for_each(|part| out.write_str(Base64UrlUnpadded::encode(part, &mut [0; 64]).map_err(|_| fmt::Error)?))
    }
}

/// A character of base64url as plain base64 has it. Those that only the latter has become invalid.
fn standard(byte: u8) -> u8 {
    match byte {
        b'-' => b'+',
        b'_' => b'/',
        b'+' | b'/' | b'=' => 0,
        _ => byte,
    }
}

/// Catches slips in copying. It is no defence against forgery: the fingerprint is.
fn checksum(fields: &dyn crate::codec::Encode) -> [u8; 4] {
    shorten(digest(fields))
}

impl CodeError {
    /// What `Display` shows.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NotACode => "an enrolment code starts with `hle1.`",
            Self::Damaged => "part of the code is missing or changed",
            Self::TooLong => "the code is too long",
        }
    }
}

impl fmt::Display for CodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
