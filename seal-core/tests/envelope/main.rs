//! Envelope v2 through its public interface.

mod refusals;
mod round_trips;
mod vectors;

use std::convert::Infallible;

use chacha20::ChaCha8Rng;
use embedded_io::{ErrorType, Read};
use rand_core::SeedableRng;
use seal_core::envelope::{Context, MIN_BUFFER, OpenError, Opener, Refusal, SealedSpan, Sealer, Seed};
use seal_core::{Identity, PublicIdentity};

const NO_LABEL: Context<'_> = Context::Stream { label: "" };
/// The length of a header with one recipient.
const HEADER: usize = 121;

/// The spans that were released, and how the stream ended.
type Opened = (Vec<Vec<u8>>, Result<(), Refusal>);

fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// A sender, a recipient and a third party.
fn people() -> [Identity; 3] {
    [1, 2, 3].map(|seed| Identity::generate(&mut rng(seed)))
}

/// Seals each of `spans` under its own signature, through the smallest buffer.
fn seal(from: &Identity, to: &[PublicIdentity], seed: u64, spans: &[&[u8]]) -> Vec<u8> {
    let mut buffer = [0; MIN_BUFFER];
    let mut sealer = Sealer::new(from, to, &NO_LABEL, Seed::new(&mut rng(seed)), &mut buffer, Vec::new()).unwrap();
    for (index, span) in spans.iter().enumerate() {
        if index > 0 {
            sealer.end_span().unwrap();
        }
        sealer.write(span).unwrap();
    }
    sealer.finish().unwrap()
}

fn open(me: &Identity, from: &PublicIdentity, stream: &[u8]) -> Opened {
    open_with(me, from, "", stream, 4096)
}

fn open_with(
    me: &Identity,
    from: &PublicIdentity,
    label: &str,
    mut source: impl Read<Error = Infallible>,
    buffer: usize,
) -> Opened {
    let (mut buffer, mut released) = (vec![0; buffer], Vec::new());
    let mut read = || {
        let (mut opener, first) = Opener::new(me, from, label, &mut source, &mut buffer)?;
        released.push(first.to_vec());
        while let Some(span) = opener.next_span(&mut source, &mut buffer)? {
            released.push(span.to_vec());
        }
        Ok(())
    };
    let ending = read().map_err(|OpenError::<Infallible>::Refused(refusal)| refusal);
    (released, ending)
}

/// Opens the second and third spans at once.
fn open_two(me: &Identity, from: &PublicIdentity, mut stream: &[u8]) -> [Result<Vec<u8>, Refusal>; 2] {
    let [mut a, mut b] = [[0; 1024]; 2];
    let (mut opener, _) = Opener::new(me, from, "", &mut stream, &mut a).unwrap();
    let mut spans = opener.parallel();
    let both = [&mut a, &mut b].map(|buffer| spans.read(&mut stream, buffer).unwrap().unwrap());
    SealedSpan::open_both(both).map(|opened| opened.map(|data| data.to_vec()))
}

/// The frames of a stream for one recipient.
fn frames(stream: &[u8]) -> Vec<&[u8]> {
    let mut rest = &stream[HEADER..];
    let next = || {
        let [_, high, middle, low] = *rest.first_chunk()?;
        rest.split_off(..4 + u32::from_be_bytes([0, high, middle, low]) as usize + 16)
    };
    std::iter::from_fn(next).collect()
}

/// A source that gives at most so many bytes a read.
struct Trickle<'a>(&'a [u8], usize);

impl ErrorType for Trickle<'_> {
    type Error = Infallible;
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        let most = buffer.len().min(self.1);
        self.0.read(&mut buffer[..most])
    }
}
