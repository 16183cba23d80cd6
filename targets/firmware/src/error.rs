//! What can go wrong. Each displays as its cause, then the next step on a line of its own.

use core::fmt;

use seal_core::codec::{Encode, Raw, Sink};
use seal_core::framing::Decimal;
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

type Explanation = (&'static str, &'static str);

const FLASH: Explanation = ("the flash failed", "check its driver; if it is worn out, give the station another range");
const PLANT: &str = "plant this station again";
const NEXT: &[u8] = b"\n  next: ";

impl StartError {
    /// Gives `out` the text that `Display` shows, without the flash that `core::fmt` takes.
    pub fn explain(self, out: &mut dyn Sink) {
        let (cause, next) = match self {
            Self::Layout => ("the flash range is unusable", "give it six blocks or more, starting on an erase page"),
            Self::NewerFormat => ("newer firmware wrote this flash", "install that firmware again"),
            Self::Flash => FLASH,
            Self::NoEntropy => ("the random generator repeats itself", "switch it on before the station starts"),
            Self::NotEnrolled => ("this board is not enrolled", "give it a code from `heliograph plant`"),
            Self::Code(cause) => (cause.as_str(), "copy the whole code from `heliograph plant` again"),
            Self::Relay => ("the code's URL or token is unusable", "plant again, with http[s]://HOST[:PORT][/PATH]"),
            Self::Name => ("a name is invalid", "use letters, digits and . _ - in versions and step names"),
        };
        (Raw(cause.as_bytes()), Raw(NEXT), Raw(next.as_bytes())).encode(out);
    }
}

impl Trouble {
    /// Gives `out` the text that `Display` shows, without the flash that `core::fmt` takes.
    pub fn explain(self, out: &mut dyn Sink) {
        let (cause, next) = match self {
            Self::Unreachable => ("the relay is out of reach", "check the modem, and that it has TLS for https"),
            Self::NotARelay => ("the answer is not a relay's", "check the URL, and any proxy"),
            Self::Status(401) => ("the relay refuses the token", PLANT),
            Self::Status(status) => {
                out.put(b"the relay answered ");
                out.put(Decimal::new(status.into()).digits());
                ("", "read the relay's log")
            }
            Self::Rejected(Rejection::Used) => ("another key has used the code", PLANT),
            Self::Rejected(Rejection::Lapsed) => ("the code has lapsed", PLANT),
            Self::Flash => FLASH,
        };
        (Raw(cause.as_bytes()), Raw(NEXT), Raw(next.as_bytes())).encode(out);
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out| self.explain(out))
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out| self.explain(out))
    }
}

fn show(f: &mut fmt::Formatter<'_>, explain: impl FnOnce(&mut dyn Sink)) -> fmt::Result {
    let mut result = Ok(());
    explain(&mut |text: &[u8]| result = result.and_then(|()| f.write_str(str::from_utf8(text).unwrap_or_default())));
    result
}

impl core::error::Error for StartError {}
impl core::error::Error for Trouble {}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn an_error_shows_its_cause_and_then_the_next_step() {
        assert_eq!(Trouble::Status(503).to_string(), "the relay answered 503\n  next: read the relay's log");
        assert_eq!(
            StartError::Code(CodeError::TooLong).to_string(),
            "the code is too long\n  next: copy the whole code from `heliograph plant` again"
        );
    }
}
