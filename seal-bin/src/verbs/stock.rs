//! The forms of `seal` and `open` that a stock station calls, with stock's output and exit codes.

use std::io::BufReader;
use std::path::Path;

use embedded_io_adapters::std::ToStd;
use seal_bin::cli::{Args, Flag};
use seal_bin::failure::say;
use seal_bin::stream::{Input, Output};
use seal_bin::{Because, Failure, Result, keys, trust_file, v1};
use seal_core::trust::Entry;
use seal_core::v1::{BEFORE, Meta};
use seal_core::{Direction, PublicIdentity};

use super::{PROGRAM, given, missing, needed, output};

pub const PEER: Flag = Flag::with("peer", "PUB", "v1: the other side's public key, or a file that holds it");
pub const SET: Flag = Flag::with("set", "FILE", "v1: take the senders from this trusted set, not from --peer");
pub const ESTATE: Flag = Flag::with("estate", "NAME", "v1: the estate");
pub const STATION: Flag = Flag::with("station", "NAME", "v1: the station");
pub const DIR: Flag = Flag::with("dir", "DIR", "v1: c2s or s2c");
pub const KIND: Flag = Flag::with("kind", "KIND", "v1: request, status, progress or log");
pub const SEQ: Flag = Flag::with("seq", "N", "v1: the message's number");
pub const MIN_SEQ: Flag = Flag::with("min-seq", "N", "v1: pass over messages numbered N or lower");
pub const AUTHOR_OUT: Flag = Flag::with("author-out", "FILE", "v1: write the sender's name and fingerprint here");

const ROUTE: [Flag; 4] = [ESTATE, STATION, DIR, KIND];
const BUFFER: usize = 64 << 10;

/// Whether the command line asks for v1. It may not also use any of `v2_only`.
pub fn is_meant(args: &Args, v2_only: &[&str]) -> Result<bool> {
    let mut v1_only = [PEER, SET, SEQ, MIN_SEQ, AUTHOR_OUT].into_iter().chain(ROUTE).map(|flag| flag.long);
    match (v1_only.find(|flag| args.has(flag)), v2_only.iter().find(|flag| args.has(flag))) {
        (Some(old), Some(new)) => {
            Err(Failure::misuse(format_args!("--{old} belongs to stock heliograph's v1 form, which has no --{new}")))
        }
        (old, _) => Ok(old.is_some()),
    }
}

pub fn seal(args: &Args) -> Result<u8> {
    let seq = number(args, "seq")?;
    let meta = Meta { seq, ..meta(args, "to")? };
    let me = keys::load_identity(needed(args, "identity")?.as_ref())?;
    let peer = keys::load_peer(needed(args, "peer")?)?;
    let path = Path::new(needed(args, "in")?);
    let sealed = v1::seal(&me, &peer, &meta, std::fs::File::open(path).cannot("read", path)?, path)?;
    let mut output = output(args, "out")?;
    v1::write_post(seq, &sealed, &mut output).map_err(|error| Output::failure(output.name(), error))?;
    output.commit().map(|()| 0)
}

#[inline(never)] // Every v2 `open` would otherwise touch the 60 pages of stack that a trusted set takes here.
pub fn open(args: &Args) -> Result<u8> {
    let min_seq = number(args, "min-seq")?;
    let meta = meta(args, "from")?;
    let me = keys::load_identity(needed(args, "identity")?.as_ref())?;
    meta.check(me.public()).map_err(Failure::new)?;
    let peer = given(args, "peer").map(keys::load_peer).transpose()?;
    let set = given(args, "set").map(|path| trust_file::load(path.as_ref())).transpose()?;
    let senders: Vec<(&str, &PublicIdentity)> = match (&set, &peer) {
        (Some(set), _) => set.senders().map(|entry| (entry.name.as_str(), &entry.key)).collect(),
        (None, Some(peer)) => vec![("peer", peer)],
        (None, None) => return Err(missing("--peer or --set")),
    };

    let input = Input::open(given(args, "in").map(Path::new))?;
    let (mut newest, mut accepted, mut revoked) = (None::<Accepted<'_>>, Vec::new(), None);
    v1::read_messages(BufReader::with_capacity(BUFFER, ToStd::new(input.source())), input.name(), |seq, sealed| {
        if let (Some(set), Some(signer)) = (&set, sealed.first_chunk()) {
            revoked = revoked.or(set.revoked(signer).filter(|_| sealed.len() >= 64));
        }
        let opened = senders.iter().filter(|_| seq > min_seq).find_map(|&(name, key)| {
            let plaintext = seal_core::v1::open(&me, key, &Meta { seq, ..meta }, sealed).ok()?;
            Some((name, key, plaintext.len()))
        });
        let Some((name, key, length)) = opened else { return };
        accepted.push((seq, name));
        if newest.as_ref().is_none_or(|newest| seq > newest.seq) {
            // The older message's memory is used again for the next one.
            let spare = newest.take().map(|older| older.opened).unwrap_or_default();
            newest = Some(Accepted { seq, name, key, opened: std::mem::replace(sealed, spare), length });
        }
    })?;

    let Some(newest) = newest else { return Err(revoked.map_or_else(|| Failure::new(""), refuse_revoked)) };
    for (seq, name) in accepted.into_iter().filter(|&passed| passed != (newest.seq, newest.name)) {
        say(PROGRAM.name, format_args!("passed over message {seq} from {name}: only the newest is printed"));
    }
    newest.print(args)
}

struct Accepted<'a> {
    seq: u64,
    name: &'a str,
    key: &'a PublicIdentity,
    /// The envelope, with `length` bytes of verified plaintext in it.
    opened: Vec<u8>,
    length: usize,
}

impl Accepted<'_> {
    fn print(&self, args: &Args) -> Result<u8> {
        if given(args, "author-out").is_some() {
            let mut author = output(args, "author-out")?;
            author.put(format!("{} {}\n", self.name, self.key.fingerprint().short()).as_bytes())?;
            author.commit()?;
        }
        let mut stdout = Output::create(None)?;
        stdout.put(format!("{}\n", self.seq).as_bytes())?;
        stdout.put(&self.opened[BEFORE..][..self.length]).map(|()| 0)
    }
}

fn refuse_revoked(Entry { name, key, revoked, .. }: &Entry) -> Failure {
    let (fingerprint, at, by) = (key.fingerprint(), revoked.at(), revoked.by());
    // One line, since a stock station copies it into its own log.
    Failure::new(format_args!("a message names {name} {}, who was revoked {at} by {by}", fingerprint.short())).code(4)
}

/// `v2_flag` is what somebody who gives only `--peer` probably meant.
fn meta<'a>(args: &'a Args, v2_flag: &str) -> Result<Meta<'a>> {
    if args.has("peer") && !ROUTE.iter().any(|flag| args.has(flag.long)) {
        return Err(Failure::new(
            "--peer is stock heliograph's v1 form, which needs --estate, --station, --dir and --kind",
        )
        .next(format_args!("for a file or a pipeline, use --{v2_flag} in place of --peer")));
    }
    let text = |flag| needed(args, flag).and_then(|_| args.text(flag)).map(Option::unwrap_or_default);
    let (estate, station, kind) = (text("estate")?, text("station")?, text("kind")?);
    let direction = Direction::parse(text("dir")?).ok_or_else(|| {
        Failure::new("--dir is neither c2s nor s2c").next("use c2s for requests, and s2c for replies")
    })?;
    Ok(Meta { estate, station, direction, seq: 0, kind })
}

/// A number as stock's flags read it, where a leading zero means octal. It is 0 if absent.
fn number(args: &Args, flag: &str) -> Result<u64> {
    let parse = |text: &str| {
        let text = text.to_ascii_lowercase();
        let prefixed = |(prefix, radix)| Some((text.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, radix));
        let (digits, radix) =
            [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)].into_iter().find_map(prefixed).unwrap_or((&text, 10));
        u64::from_str_radix(digits, radix)
            .ok()
            .filter(|_| !digits.starts_with('+'))
            .ok_or("it is not a whole number of 64 bits")
    };
    args.parsed(flag, parse).map(Option::unwrap_or_default)
}
