//! The names and directions that address a queue.

use core::fmt;
use core::str::FromStr;

use crate::codec::{Decode, Encode, Reader, Sink, copy};

/// The name of an estate, a station, a member or a step. It is safe as it stands in a URL, a file
/// name, a command line, JSON or a terminal.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// Zeros follow the text.
    bytes: [u8; Name::MAX],
    length: u8,
}

/// Why some text is not a [`Name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameError;

impl Name {
    /// The longest name, in bytes.
    pub const MAX: usize = 64;

    /// The name as text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    /// The name as ASCII.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length.into()).unwrap_or_default()
    }

    fn unchecked(text: &[u8]) -> Self {
        let mut bytes = [0; Self::MAX];
        Self { length: copy(text, &mut bytes) as u8, bytes }
    }
}

fn is_name(text: &[u8]) -> bool {
    let is_plain = text.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'));
    is_plain && text.len() <= Name::MAX && !matches!(text, [] | [b'-', ..] | b"." | b"..")
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if is_name(text.as_bytes()) { Ok(Self::unchecked(text.as_bytes())) } else { Err(NameError) }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Encode for Name {
    fn encode(&self, out: &mut dyn Sink) {
        self.as_bytes().encode(out);
    }
}

impl Decode<'_> for Name {
    fn read(input: &mut Reader<'_>) -> Self {
        let text = Decode::read(input);
        input.require(is_name(text));
        Self::unchecked(text)
    }
}

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name is 1 to 64 letters, digits, dots, hyphens or underscores, and starts with no hyphen")
    }
}

impl core::error::Error for NameError {}

wire_enum! {
    /// Which way a message travels.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Direction {
        /// Requests: `c2s`.
        ToStation = 0,
        /// Replies: `s2c`.
        ToControl = 1,
    }
}

impl Direction {
    /// The direction as a relay's paths spell it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ToStation => "c2s",
            Self::ToControl => "s2c",
        }
    }

    /// Reads `c2s` or `s2c`.
    pub fn parse(text: &str) -> Option<Self> {
        [Self::ToStation, Self::ToControl].into_iter().find(|direction| direction.as_str() == text)
    }

    /// The other direction.
    pub const fn reverse(self) -> Self {
        match self {
            Self::ToStation => Self::ToControl,
            Self::ToControl => Self::ToStation,
        }
    }
}
