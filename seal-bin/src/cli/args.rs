//! The parsed arguments of one verb, and the values that people type into them.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use lexopt::Arg;

use super::{Verb, nearest};
use crate::{Failure, Result, keys};

/// Options may come before or after operands. Where one that takes a single value is repeated, the last counts.
pub struct Args {
    options: Vec<(&'static str, OsString)>,
    operands: VecDeque<OsString>,
}

impl Args {
    /// `None` if help was asked for.
    pub(super) fn parse(verb: &Verb, arguments: Vec<OsString>) -> Result<Option<Self>> {
        let mut args = Self { options: Vec::new(), operands: VecDeque::new() };
        let mut parser = lexopt::Parser::from_args(arguments);
        loop {
            if let Some(option) = one_hyphen(verb, &mut parser)? {
                args.options.push(option);
                continue;
            }
            let key = parser
                .try_raw_args()
                .and_then(|mut raw| raw.next_if(|word| word.to_str().is_some_and(keys::is_key_text)));
            let Some(arg) =
                key.map_or_else(|| parser.next(), |key| Ok(Some(Arg::Value(key)))).map_err(Failure::misuse)?
            else {
                return Ok(Some(args));
            };
            let flag = match arg {
                Arg::Long("help") | Arg::Short('h') => return Ok(None),
                Arg::Value(operand) => {
                    args.operands.push_back(operand);
                    continue;
                }
                Arg::Short(short) => verb
                    .flags
                    .iter()
                    .find(|flag| flag.short == Some(short))
                    .ok_or_else(|| unknown(verb, &format!("-{short}")))?,
                Arg::Long(long) => verb
                    .flags
                    .iter()
                    .find(|flag| flag.long == long)
                    .ok_or_else(|| unknown(verb, &format!("--{long}")))?,
            };
            let value = if flag.value.is_some() { parser.value().map_err(Failure::misuse)? } else { OsString::new() };
            args.options.push((flag.long, value));
        }
    }

    pub fn has(&self, long: &str) -> bool {
        self.value(long).is_some()
    }

    /// Every value of a repeatable option.
    pub fn values<'a>(&'a self, long: &str) -> impl Iterator<Item = &'a OsStr> {
        self.options.iter().filter(move |(name, _)| *name == long).map(|(_, value)| value.as_os_str())
    }

    pub fn value(&self, long: &str) -> Option<&OsStr> {
        self.values(long).last()
    }

    pub fn required(&self, long: &str) -> Result<&OsStr> {
        self.value(long).ok_or_else(|| Failure::misuse(format_args!("--{long} is required")))
    }

    pub fn path(&self, long: &str) -> Option<&Path> {
        self.value(long).map(Path::new)
    }

    pub fn text(&self, long: &str) -> Result<Option<&str>> {
        self.value(long).map(|value| as_text(value, &format!("--{long}"))).transpose()
    }

    /// The value of an option, read by `parse`.
    pub fn parsed<T, E: Display>(&self, long: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
        let read = |text| parse(text).map_err(|why| Failure::misuse(format_args!("cannot use --{long} {text}: {why}")));
        self.text(long)?.map(read).transpose()
    }

    pub fn has_operands(&self) -> bool {
        !self.operands.is_empty()
    }

    /// Takes the next operand as it was typed.
    pub fn raw_operand(&mut self) -> Option<OsString> {
        self.operands.pop_front()
    }

    /// Takes the next operand, if there is one. `what` names it in messages.
    pub fn optional<T: FromStr<Err: Display>>(&mut self, what: &str) -> Result<Option<T>> {
        let Some(operand) = self.raw_operand() else { return Ok(None) };
        let text = as_text(&operand, what)?;
        text.parse().map(Some).map_err(|why| Failure::misuse(format_args!("cannot use `{text}` as {what}: {why}")))
    }

    /// Takes the next operand.
    pub fn operand<T: FromStr<Err: Display>>(&mut self, what: &str) -> Result<T> {
        self.optional(what)?.ok_or_else(|| Failure::misuse(format_args!("{what} is missing")))
    }

    /// Refuses any operand that nothing took.
    pub fn finish(&self) -> Result<()> {
        match self.operands.front() {
            Some(extra) => Err(Failure::misuse(format_args!("unexpected argument `{}`", extra.display()))),
            None => Ok(()),
        }
    }
}

/// Takes a long option that is spelt with one hyphen, `-in F` or `-in=F`, as stock heliograph's callers may.
fn one_hyphen(verb: &Verb, parser: &mut lexopt::Parser) -> Result<Option<(&'static str, OsString)>> {
    let Some(mut raw) = parser.try_raw_args() else { return Ok(None) };
    let Some(word) = raw.peek().and_then(|word| word.as_bytes().strip_prefix(b"-")) else { return Ok(None) };
    let mut parts = word.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let (name, attached) = (parts.next().unwrap_or_default(), parts.next().map(OsString::from));
    let Some(flag) = verb.flags.iter().find(|flag| name == flag.long && flag.value.is_some()) else { return Ok(None) };
    raw.next();
    let value = attached.or_else(|| raw.next());
    value
        .map(|value| Some((flag.long, value)))
        .ok_or_else(|| Failure::misuse(format_args!("--{} needs a value", flag.long)))
}

fn as_text<'a>(value: &'a OsStr, what: &str) -> Result<&'a str> {
    value.to_str().ok_or_else(|| Failure::misuse(format_args!("{what} is not UTF-8 text")))
}

fn unknown(verb: &Verb, typed: &str) -> Failure {
    let failure = Failure::misuse(format_args!("`{}` has no option {typed}", verb.name));
    match nearest(typed.trim_start_matches('-'), verb.flags.iter().map(|flag| flag.long)) {
        Some(near) => failure.next(format_args!("did you mean --{near}?")),
        None => failure,
    }
}

/// Reads `90`, `90s`, `1h30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = |part: &str| scaled(part, &[("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86400)]);
    let mut parts = text.trim().split_inclusive(char::is_alphabetic).peekable();
    let total = parts
        .peek()
        .is_some()
        .then(|| parts.try_fold(0_u32, |sum, part| sum.checked_add(seconds(part)?.try_into().ok()?)));
    total.flatten().map(|seconds| Duration::from_secs(seconds.into())).ok_or("a duration looks like 90s, 1h30m or 7d")
}

/// Reads `4096`, `64M` or `2GiB`. The units are powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_lowercase();
    let units = [("", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30), ("t", 1 << 40)];
    scaled(text.trim_end_matches("ib").trim_end_matches('b'), &units).ok_or("a size looks like 64M or 2G")
}

fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    number.trim().parse::<u64>().ok()?.checked_mul(*scale)
}
