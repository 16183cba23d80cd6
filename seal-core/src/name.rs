//! The names and directions that address a queue.

use core::fmt;
use core::str::FromStr;

use crate::codec::{Decode, Encode, Sink};

/// The name of an estate, a station, a member or a step. It is safe as it stands in a URL, a file
/// name, a command line, JSON or a terminal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(heapless::String<{ Name::MAX }, u8>);

/// Why some text is not a [`Name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameError;

impl Name {
    /// The longest name, in bytes.
    pub const MAX: usize = 64;

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'));
        if !plain || matches!(text.as_bytes(), [] | [b'-', ..] | b"." | b"..") {
            return Err(NameError);
        }
        text.try_into().map(Self).map_err(|_| NameError)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Encode for Name {
    fn encode(&self, out: &mut dyn Sink) {
        self.as_str().encode(out);
    }
}

impl Decode<'_> for Name {
    fn decode(input: &mut &[u8]) -> Option<Self> {
        <&str>::decode(input)?.parse().ok()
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
