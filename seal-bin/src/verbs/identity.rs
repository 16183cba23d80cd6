//! `keygen`, `public` and `fingerprint`.

use std::path::Path;

use seal_bin::cli::{Args, Flag, Verb, print};
use seal_bin::{Result, keys};

use super::{IDENTITY, given, missing, needed};

pub const KEYGEN: Verb = Verb {
    name: "keygen",
    synopsis: "--out KEY",
    about: "Make an identity. An existing file is never replaced.",
    flags: &[Flag::with("out", "KEY", "the key file to create").short('o')],
    example: "heliograph-seal keygen --out alice.key",
    run: keygen,
};

pub const PUBLIC: Verb = Verb {
    name: "public",
    synopsis: "--identity KEY",
    about: "Print the public half of an identity.",
    flags: &[IDENTITY],
    example: "heliograph-seal public --identity alice.key > alice.pub",
    run: public,
};

pub const FINGERPRINT: Verb = Verb {
    name: "fingerprint",
    synopsis: "(--identity KEY | --peer PUB) [--long]",
    about: "Print a key's fingerprint.",
    flags: &[
        IDENTITY,
        Flag::with("peer", "PUB", "a public key, or a file that holds one"),
        Flag::switch("long", "all 128 bits, which is the form to compare; without it, stock heliograph's 48"),
    ],
    example: "heliograph-seal fingerprint --peer alice.pub --long",
    run: fingerprint,
};

fn keygen(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let path = Path::new(needed(args, "out")?);
    let public = *keys::generate(path)?.public();
    let fingerprint = public.fingerprint();
    // Stock's callers read the first two lines.
    print(format_args!(
        "wrote {}\nfingerprint: {}\nin full:     {fingerprint}\npublic key:  {public}\n",
        path.display(),
        fingerprint.short()
    ))
}

fn public(args: &mut Args) -> Result<u8> {
    args.finish()?;
    print(format_args!("{}\n", keys::load_identity(needed(args, "identity")?.as_ref())?.public()))
}

fn fingerprint(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let fingerprint = match (given(args, "identity"), given(args, "peer")) {
        (Some(path), _) => keys::load_identity(path.as_ref())?.public().fingerprint(),
        (None, Some(peer)) => keys::load_peer(peer)?.fingerprint(),
        (None, None) => return Err(missing("--identity or --peer")),
    };
    if args.has("long") {
        print(format_args!("{fingerprint}\n"))
    } else {
        print(format_args!("{}\n", fingerprint.short()))
    }
}
