//! The verbs of `heliograph-seal`.

mod identity;
mod pipeline;
mod station;
mod stock;
mod trust;

use std::ffi::OsStr;
use std::path::Path;

use seal_bin::cli::{Args, Flag, Program, Verb};
use seal_bin::stream::Output;
use seal_bin::{Failure, Result};

pub static PROGRAM: Program = Program {
    name: "heliograph-seal",
    about: "Signs then encrypts streams, and keeps a heliograph station's mailbox. It does no networking.",
    verbs: &[
        identity::KEYGEN,
        identity::PUBLIC,
        identity::FINGERPRINT,
        pipeline::SEAL,
        pipeline::OPEN,
        trust::INIT,
        trust::SHOW,
        trust::DIGEST,
        trust::VERIFY,
        trust::APPLY,
        trust::REANCHOR,
        station::SERVE,
        station::ENROL,
        station::CHECK,
        station::PIN,
        station::SCRIPT,
        Verb::manual(|args| PROGRAM.write_manual(args)),
    ],
};

const IDENTITY: Flag = Flag::with("identity", "KEY", "your key file").short('i');

/// The value of an option that stock also has. For stock's callers an empty value is an absent one.
fn given<'a>(args: &'a Args, flag: &str) -> Option<&'a OsStr> {
    args.value(flag).filter(|value| !value.is_empty())
}

/// As [`given`], for an option that is required. Stock exits 1 without it, not 2.
fn needed<'a>(args: &'a Args, flag: &str) -> Result<&'a OsStr> {
    given(args, flag).ok_or_else(|| missing(format_args!("--{flag}")))
}

fn missing(flags: impl std::fmt::Display) -> Failure {
    Failure::new(format_args!("{flags} is required")).next("add --help to see an example")
}

/// The file that `flag` names, or else stdout.
fn output(args: &Args, flag: &str) -> Result<Output> {
    let real = |flag| args.path(flag).and_then(|path| path.canonicalize().ok());
    if real(flag).is_some() && real(flag) == real("identity") {
        return Err(Failure::misuse(format_args!("--{flag} is the key file, and a key is never replaced"))
            .next("choose another name"));
    }
    Output::create(given(args, flag).map(Path::new))
}
