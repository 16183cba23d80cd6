//! Hex digits, for the values that people read and type.

use core::fmt::{self, Write};

/// Shows bytes as lower-case hex.
pub struct Hex<'a>(pub &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().flat_map(|&byte| digits(byte)).try_for_each(|digit| f.write_char(digit.into()))
    }
}

/// The two lower-case digits of `byte`.
pub(crate) fn digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|nibble| char::from_digit(nibble.into(), 16).unwrap_or('0') as u8)
}

/// Reads exactly `N` bytes from hex digits of either case.
pub fn parse<const N: usize>(mut digits: impl Iterator<Item = char>) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    for byte in &mut bytes {
        let (high, low) = (digits.next()?.to_digit(16)?, digits.next()?.to_digit(16)?);
        *byte = (high << 4 | low) as u8;
    }
    digits.next().is_none().then_some(bytes)
}
