//! Command lines. Each verb is described once; its parsing and its help both come from that.

mod args;
mod help;
mod manual;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

pub use args::{Args, parse_duration, parse_size};

use crate::failure::{say, steers_terminal};
use crate::{Failure, Result};

/// A program and its verbs.
pub struct Program {
    pub name: &'static str,
    pub about: &'static str,
    pub verbs: &'static [Verb],
}

/// One verb. A name of two words, such as `station add`, is typed as two arguments.
pub struct Verb {
    pub name: &'static str,
    /// What follows the name, as the manual shows it.
    pub synopsis: &'static str,
    /// One line, then optionally a blank line and more.
    pub about: &'static str,
    pub flags: &'static [Flag],
    pub example: &'static str,
    /// Returns the exit code.
    pub run: fn(&mut Args) -> Result<u8>,
}

/// One option of a verb.
pub struct Flag {
    pub long: &'static str,
    pub short: Option<char>,
    /// What its value is called, if it takes one.
    pub value: Option<&'static str>,
    pub about: &'static str,
}

impl Flag {
    pub const fn switch(long: &'static str, about: &'static str) -> Self {
        Self { long, short: None, value: None, about }
    }

    pub const fn with(long: &'static str, value: &'static str, about: &'static str) -> Self {
        Self { long, short: None, value: Some(value), about }
    }

    /// An option that the verb takes only so as to explain the mistake. Help leaves it out.
    pub const fn mistaken(long: &'static str) -> Self {
        Self::with(long, "VALUE", "")
    }

    #[must_use]
    pub const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }
}

impl Program {
    /// Runs the verb that `arguments` name, and reports any failure.
    pub fn main(&self, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
        ExitCode::from(self.dispatch(arguments.into_iter().collect()).unwrap_or_else(|failure| {
            if !failure.cause.is_empty() {
                say(self.name, &failure);
            }
            failure.code
        }))
    }

    fn dispatch(&self, mut arguments: Vec<OsString>) -> Result<u8> {
        match arguments.first().and_then(|word| word.to_str()) {
            None if arguments.is_empty() => {
                let _ = io::stderr().write_all(self.overview("").as_bytes());
                return Ok(2);
            }
            Some("version" | "--version" | "-V") => {
                return print(format_args!("{} {}\n", self.name, env!("CARGO_PKG_VERSION")));
            }
            Some("help" | "--help" | "-h") if arguments.len() == 1 => return print(self.overview("")),
            Some("help") => {
                arguments.remove(0);
                arguments.push("--help".into());
            }
            _ => {}
        }
        let names = |verb: &Verb| {
            verb.name.split(' ').enumerate().all(|(at, word)| arguments.get(at).is_some_and(|given| given == word))
        };
        let Some(verb) = self.verbs.iter().filter(|verb| names(verb)).max_by_key(|verb| verb.name.len()) else {
            return self.no_such_verb(&arguments);
        };
        let ran = match Args::parse(verb, arguments.split_off(verb.name.split(' ').count())) {
            Ok(Some(mut args)) => (verb.run)(&mut args),
            Ok(None) => print(self.help(verb)),
            Err(failure) => Err(failure),
        };
        ran.map_err(|failure| match failure.next {
            None if failure.code == 2 => failure.next(format_args!("see `{} {} --help`", self.name, verb.name)),
            _ => failure,
        })
    }

    fn no_such_verb(&self, arguments: &[OsString]) -> Result<u8> {
        let mut words = arguments.iter().map(|word| word.to_string_lossy());
        let mut typed = words.next().unwrap_or_default().into_owned();
        let group = format!("{typed} ");
        if self.verbs.iter().any(|verb| verb.name.starts_with(&group)) {
            match words.next().as_deref() {
                Some("--help" | "-h") => return print(self.overview(&group)),
                Some(second) => typed = group + second,
                None => {
                    return Err(Failure::misuse(format_args!("`{typed}` needs a second word"))
                        .next(format_args!("see `{} {typed} --help`", self.name)));
                }
            }
        }
        let next = match nearest(&typed, self.verbs.iter().map(|verb| verb.name)) {
            Some(near) => format!("did you mean `{} {near}`?", self.name),
            None => format!("`{} --help` lists the verbs, which come before any option", self.name),
        };
        Err(Failure::misuse(format_args!("there is no verb `{typed}`")).next(next))
    }
}

/// The candidate that `typed` is probably a slip for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored =
        candidates.into_iter().map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate));
    scored.min().filter(|&(distance, _)| distance <= typed.len().div_ceil(3)).map(|(_, candidate)| candidate)
}

/// Writes `text` to stdout, and returns the exit code for success.
pub fn print(text: impl std::fmt::Display) -> Result<u8> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()).map_err(stdout_failed).map(|()| 0)
}

/// Writes `value` to stdout as one line of JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<u8> {
    // JSON leaves some characters raw that a terminal would obey. They can stand only inside strings.
    let text = serde_json::to_string(value).map_err(Failure::new)?;
    let escape = |c: char| if steers_terminal(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    print(text.chars().map(escape).collect::<String>() + "\n")
}

/// A reader that has gone, as `head` does, needs no message.
pub fn stdout_failed(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(""),
        _ => Failure::io("write", "standard output".as_ref(), &error),
    }
}
