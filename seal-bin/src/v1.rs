//! Stock's v1 messages in the JSON that carries them, with one copy of each in memory.

use std::io::{self, Read};
use std::path::Path;

use base64_simd::{Base64, STANDARD, STANDARD_NO_PAD};
use embedded_io::Write;
use embedded_io_adapters::std::FromStd;
use seal_core::framing;
use seal_core::v1::{self, AFTER, BEFORE, Meta, Piece};
use seal_core::{Identity, PublicIdentity};

use crate::{Because, Failure, Result};

/// The most plaintext in one message: ten times what a stock relay carries.
const MAX_PLAINTEXT: usize = 64 << 20;

/// Seals all of `source`, which is called `name` in messages.
pub fn seal(me: &Identity, to: &PublicIdentity, meta: &Meta<'_>, source: impl Read, name: &Path) -> Result<Vec<u8>> {
    let mut message = vec![0; BEFORE];
    if source.take(MAX_PLAINTEXT as u64 + 1).read_to_end(&mut message).cannot("read", name)? > MAX_PLAINTEXT {
        return Err(Failure::new(format_args!("{} is larger than 64 MiB, the most that v1 seals", name.display()))
            .next("seal it with --to, which takes any size"));
    }
    message.extend([0; AFTER]);
    v1::seal(me, to, meta, &mut crate::rng(), &mut message)
        .map_err(|error| Failure::new(format_args!("cannot seal the message: {error}")))?;
    Ok(message)
}

/// Writes the body of the post that carries `sealed`.
pub fn write_post(seq: u64, sealed: &[u8], out: impl io::Write) -> io::Result<()> {
    let mut post = framing::Post::new(seq, FromStd::new(io::BufWriter::with_capacity(64 << 10, out)))?;
    post.write_all(sealed)?;
    post.finish()?.flush()
}

/// Reads an array of messages, and calls `take` with the number and sealed bytes of each. `take`
/// may keep the bytes. As for stock, no input at all means no messages.
pub fn read_messages(mut source: impl io::BufRead, name: &Path, mut take: impl FnMut(u64, &mut Vec<u8>)) -> Result<()> {
    let unusable = |why: &str, next: &str| {
        Err(Failure::new(format_args!("cannot read messages from {}: {why}", name.display())).next(next))
    };
    match source.fill_buf().cannot("read", name)? {
        [] => return Ok(()),
        [0xef, 0xbb, 0xbf, ..] => source.consume(3),
        [0xff, 0xfe, ..] => return unusable("it was turned into UTF-16", "PowerShell's `>` does this; use curl -o"),
        [b'H', b'L', b'G', ..] => return unusable("it is a v2 stream", "open it with --from in place of --peer"),
        _ => {}
    }
    let (mut body, mut fault) = (Body::default(), Ok(()));
    let read = v1::read_array(FromStd::new(source), &mut |piece| {
        fault = fault.and_then(|()| match piece {
            Piece::Text(text) => body.push(text),
            Piece::End(seq) => body.finish().map(|()| {
                take(seq, &mut body.bytes);
                body.bytes.clear();
            }),
        });
    });
    let why = match (read, fault) {
        (Ok(()), Ok(())) => return Ok(()),
        (Err(framing::Error::Io(error)), _) => return Err(Failure::io("read", name, &error)),
        (Err(framing::Error::Cut), _) => "it was cut short",
        (Err(framing::Error::Malformed), _) => "it is not a JSON array of messages",
        (_, Err(why)) => why,
    };
    unusable(why, "give the relay's whole answer, as in [{\"seq\":1,\"body\":\"...\"}]")
}

/// A message's base64, decoded as it arrives.
#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
    /// Always holds the last group, since only that one may be padded.
    text: Vec<u8>,
}

impl Body {
    fn push(&mut self, text: &[u8]) -> Result<(), &'static str> {
        self.text.extend_from_slice(text);
        self.decode(&STANDARD_NO_PAD, self.text.len().saturating_sub(1) / 4 * 4)
    }

    fn finish(&mut self) -> Result<(), &'static str> {
        self.decode(&STANDARD, self.text.len())
    }

    fn decode(&mut self, alphabet: &Base64, length: usize) -> Result<(), &'static str> {
        if self.bytes.len() > BEFORE + MAX_PLAINTEXT + AFTER {
            return Err("a message is larger than 64 MiB");
        }
        alphabet.decode_append(self.text.drain(..length), &mut self.bytes).map_err(|_| "a body is not base64")
    }
}
