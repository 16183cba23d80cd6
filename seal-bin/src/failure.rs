//! The voice of stderr: what went wrong, then what to do next.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Something that a person has to be told, and the exit code that goes with it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub cause: String,
    pub next: Option<String>,
    pub code: u8,
}

impl Failure {
    /// A failure or refusal: exit 1.
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), next: None, code: 1 }
    }

    /// A command line or setting that makes no sense: exit 2.
    pub fn misuse(cause: impl Display) -> Self {
        Self::new(cause).code(2)
    }

    /// `action` failed on `path`, as in "cannot read PATH".
    pub fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        let next = match error.kind() {
            io::ErrorKind::NotFound => "check the path",
            io::ErrorKind::PermissionDenied => "check its owner and mode, and which user this runs as",
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space on that disk",
            io::ErrorKind::ReadOnlyFilesystem => "remount that disk for writing",
            _ => "check the path and its disk",
        };
        Self::new(format_args!("cannot {action} {}: {error}", path.display())).next(next)
    }

    /// A stored file is in a format that this program does not know. It is left as it is.
    pub fn newer(path: &Path) -> Self {
        Self::new(format_args!("a newer version of heliograph wrote {}", path.display())).next("upgrade this program")
    }

    #[must_use]
    pub fn next(self, step: impl Display) -> Self {
        Self { next: Some(step.to_string()), ..self }
    }

    #[must_use]
    pub fn code(self, code: u8) -> Self {
        Self { code, ..self }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Harmless(&self.cause).fmt(f)?;
        self.next.iter().try_for_each(|next| write!(f, "\n  next: {}", Harmless(next)))
    }
}

/// Turns an I/O error into a [`Failure`] that names the file.
pub trait Because<T> {
    fn cannot(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Because<T> for Result<T, E> {
    fn cannot(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| Failure::io(action, path, &error.into()))
    }
}

/// Writes one line to stderr. Unlike `eprintln!` it survives a closed pipe or a full disk.
pub fn say(program: &str, message: impl Display) {
    let _ = io::stderr().write_all(format!("{program}: {message}\n").as_bytes());
}

/// Somebody else's text, shown on one line with nothing in it that a terminal would obey.
pub struct Harmless<'a>(pub &'a str);

impl Display for Harmless<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if steers_terminal(c) { c.escape_default().fmt(f) } else { c.fmt(f) })
    }
}

/// Control characters, and the marks that reorder text.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}
