//! `seal` and `open`.

use seal_bin::cli::{Args, Flag, Verb};
use seal_bin::stream::{self, Input, Output};
use seal_bin::{Failure, Result, keys};

use super::IDENTITY;

const CONTEXT: Flag = Flag::with("context", "TEXT", "what the stream is for; `open` must be given the same text");
const IN: Flag = Flag::with("in", "FILE", "read this file, not stdin");
const OUT: Flag = Flag::with("out", "FILE", "write this file, not stdout; it appears only once it is whole").short('o');

pub const SEAL: Verb = Verb {
    name: "seal",
    synopsis: "--identity KEY --to PUB... [--context TEXT] [--in FILE] [--out FILE]",
    about: "Sign a stream and encrypt it to up to 16 recipients.",
    flags: &[
        IDENTITY,
        Flag::with("to", "PUB", "a recipient's public key, or a file that holds it; repeatable"),
        CONTEXT,
        IN,
        OUT,
    ],
    example: "tar c logs | heliograph-seal seal --identity alice.key --to bob.pub --to recovery.pub > logs.sealed",
    run: seal,
};

pub const OPEN: Verb = Verb {
    name: "open",
    synopsis: "--identity KEY --from PUB [--context TEXT] [--in FILE] [--out FILE]",
    about: "Decrypt a stream and check who signed it.\n\nOnly verified bytes come out, but the stream is whole only if the exit code is 0.",
    flags: &[IDENTITY, Flag::with("from", "PUB", "the sender's public key, or a file that holds it"), CONTEXT, IN, OUT],
    example: "heliograph-seal open --identity bob.key --from alice.pub < logs.sealed | tar x",
    run: open,
};

fn seal(args: &mut Args) -> Result<u8> {
    args.finish()?;
    args.required("to")?;
    let me = keys::load_identity(args.required("identity")?.as_ref())?;
    let recipients = args.values("to").map(keys::load_peer).collect::<Result<Vec<_>>>()?;
    let (input, mut output) = ends(args)?;
    if output.is_terminal() {
        return Err(Failure::misuse("sealed bytes are binary, and the output is a terminal")
            .next("add --out FILE, or redirect the output"));
    }
    stream::seal(&me, &recipients, args.text("context")?.unwrap_or_default(), input, &mut output)?;
    output.commit().map(|()| 0)
}

fn open(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let from = args.required("from")?;
    let me = keys::load_identity(args.required("identity")?.as_ref())?;
    let from = keys::load_peer(from)?;
    let (input, mut output) = ends(args)?;
    if input.is_terminal() {
        return Err(Failure::misuse("sealed bytes are binary, and the input is a terminal")
            .next("add --in FILE, or redirect the input"));
    }
    match stream::open(&me, &from, args.text("context")?.unwrap_or_default(), input, &mut output) {
        Ok(()) => output.commit().map(|()| 0),
        Err(failure) if output.released() == 0 || failure.cause.is_empty() => Err(failure),
        Err(failure) => Err(Failure {
            cause: format!("{}; the {} bytes that went out before that are verified", failure.cause, output.released()),
            ..failure
        }),
    }
}

fn ends(args: &Args) -> Result<(Input, Output)> {
    let real = |flag| args.path(flag).and_then(|path| path.canonicalize().ok());
    if real("out").is_some() && real("out") == real("identity") {
        return Err(Failure::misuse("--out is the key file, and a key is never replaced").next("choose another name"));
    }
    Ok((Input::open(args.path("in"))?, Output::create(args.path("out"))?))
}
