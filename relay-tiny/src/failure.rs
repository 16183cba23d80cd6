//! Why the relay cannot start or go on.

use std::fmt::Display;

/// A cause, and what to do about it. Neither ever quotes a setting that could hold a token.
#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    pub next: String,
    pub exit_code: u8,
}

impl Failure {
    /// The command line, the settings or the spool that they name are at fault.
    pub fn misuse(cause: impl Display, next: impl Display) -> Self {
        Self { cause: cause.to_string(), next: next.to_string(), exit_code: 2 }
    }

    pub fn runtime(cause: impl Display, next: impl Display) -> Self {
        Self { exit_code: 1, ..Self::misuse(cause, next) }
    }
}
