//! What can go wrong. Each displays as its cause, then the next step on a line of its own.

use core::fmt;

use seal_core::link::{CodeError, Fault, Rejection};

/// Why a station cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartError {
    /// The flash range is not one that [`Storage::open`](crate::Storage::open) takes.
    Layout,
    /// Newer firmware wrote the flash, which has been left as it was.
    NewerFormat,
    /// The flash failed.
    Flash,
    /// The generator repeats itself.
    NoEntropy,
    /// There are no settings.
    NotEnrolled,
    /// The enrolment code is unreadable.
    Code(CodeError),
    /// The code's relay URL or token cannot go in a request.
    Relay,
    /// The version, the architecture or the name of a step is not a valid name.
    Name,
}

/// Why a turn went badly. The station backs off by itself, so serving again is always right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The connection could not be made, dropped or timed out.
    Unreachable,
    /// What answered does not speak as a relay does.
    NotARelay,
    /// The relay answered with this HTTP status.
    Status(u16),
    /// Control refused the enrolment.
    Rejected(Rejection),
    /// The flash failed. No request starts until it works again.
    Flash,
}

impl From<Fault> for StartError {
    fn from(_: Fault) -> Self {
        Self::Flash
    }
}

const FLASH: &str = "the flash failed\n  next: check its driver; if it is worn out, give the station another range";

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Layout => {
                "the flash range is unusable\n  next: give it six blocks or more, starting on an erase page"
            }
            Self::NewerFormat => "newer firmware wrote this flash\n  next: install that firmware again",
            Self::Flash => FLASH,
            Self::NoEntropy => "the random generator repeats itself\n  next: switch it on before the station starts",
            Self::NotEnrolled => "this board is not enrolled\n  next: give it a code from `heliograph plant`",
            Self::Code(cause) => {
                return write!(f, "{cause}\n  next: copy the whole code from `heliograph plant` again");
            }
            Self::Relay => {
                "the code's URL or token is unusable\n  next: plant again, with http[s]://HOST[:PORT][/PATH]"
            }
            Self::Name => "a name is invalid\n  next: use letters, digits and . _ - in versions and step names",
        })
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "the relay is out of reach\n  next: check the modem, and that it has TLS for https",
            Self::NotARelay => "the answer is not a relay's\n  next: check the URL, and any proxy",
            Self::Status(401) => "the relay refuses the token\n  next: plant this station again",
            Self::Status(status) => return write!(f, "the relay answered {status}\n  next: read the relay's log"),
            Self::Rejected(Rejection::Used) => "another key has used the code\n  next: plant this station again",
            Self::Rejected(Rejection::Lapsed) => "the code has lapsed\n  next: plant this station again",
            Self::Flash => FLASH,
        })
    }
}

impl core::error::Error for StartError {}
impl core::error::Error for Trouble {}
