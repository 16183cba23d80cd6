//! `seal` and `open`.

use seal_bin::cli::{Args, Flag, Verb};
use seal_bin::stream::{self, Input, Output};
use seal_bin::{Failure, Result, keys};

use super::{IDENTITY, output, stock};

const CONTEXT: Flag = Flag::with("context", "TEXT", "what the stream is for; `open` must be given the same text");
const IN: Flag = Flag::with("in", "FILE", "read this file, not stdin");
const OUT: Flag = Flag::with("out", "FILE", "write this file, not stdout; it appears only once it is whole").short('o');

pub const SEAL: Verb = Verb {
    name: "seal",
    synopsis: "--identity KEY --to PUB... [--context TEXT] [--in FILE] [--out FILE]",
    about: "Sign a stream and encrypt it to up to 16 recipients.\n\nWith --peer in place of --to, it seals one of stock heliograph's v1 messages.",
    flags: &[
        IDENTITY,
        Flag::with("to", "PUB", "a recipient's public key, or a file that holds it; repeatable"),
        CONTEXT,
        IN,
        OUT,
        Flag::mistaken("from"),
        stock::PEER,
        stock::ESTATE,
        stock::STATION,
        stock::DIR,
        stock::KIND,
        stock::SEQ,
    ],
    example: "tar c logs | heliograph-seal seal --identity alice.key --to bob.pub --to recovery.pub > logs.sealed",
    run: seal,
};

pub const OPEN: Verb = Verb {
    name: "open",
    synopsis: "--identity KEY --from PUB [--context TEXT] [--in FILE] [--out FILE]",
    about: "Decrypt a stream and check who signed it.\n\nOnly verified bytes come out, but the stream is whole only if the exit code is 0.\nWith --peer or --set in place of --from, it prints the newest of stock heliograph's v1 messages.",
    flags: &[
        IDENTITY,
        Flag::with("from", "PUB", "the sender's public key, or a file that holds it"),
        CONTEXT,
        IN,
        OUT,
        Flag::mistaken("to"),
        stock::PEER,
        stock::SET,
        stock::ESTATE,
        stock::STATION,
        stock::DIR,
        stock::KIND,
        stock::MIN_SEQ,
        stock::AUTHOR_OUT,
    ],
    example: "heliograph-seal open --identity bob.key --from alice.pub < logs.sealed | tar x",
    run: open,
};

fn seal(args: &mut Args) -> Result<u8> {
    args.finish()?;
    if args.has("from") {
        return Err(Failure::misuse("`seal` takes --to, and --from belongs to `open`")
            .next("give your own key file to --identity, and the recipient's public key to --to"));
    }
    if stock::is_meant(args, &["to", "context"])? {
        return stock::seal(args);
    }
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
    if args.has("to") {
        return Err(Failure::misuse("`open` takes --from, and --to belongs to `seal`")
            .next("give your own key file to --identity, and the sender's public key to --from"));
    }
    if stock::is_meant(args, &["from", "context", "out"])? {
        return stock::open(args);
    }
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
    Ok((Input::open(args.path("in"))?, output(args, "out")?))
}
