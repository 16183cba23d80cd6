//! Seal and open with nothing else, to measure them. Its files are on the debugger's host.
//!
//! With the key in `board.key` it opens `request`, which `peer` sealed, into `request.out`. Then it seals `log` for
//! `peer` into `log.sealed`. Both go through one buffer of 1 KiB.
//! Under `qemu -icount shift=0` an instruction takes a nanosecond, so the board's timer counts instructions.

#![no_std]
#![no_main]

use boards::{board, host, stack};
use embedded_io::{ErrorKind, ErrorType};
use seal_core::envelope::{Context, Opener, Sealer, Seed};
use seal_core::framing::Decimal;
use seal_core::{Identity, PublicIdentity};
use seal_firmware::{Entropy, Rng};
use semihosting::fs::File;
use semihosting::io::{Read, Write};

#[boards::entry]
fn main() -> ! {
    board::init();
    semihosting::process::exit(run().map_or(1, |()| 0))
}

fn run() -> Option<()> {
    let Some((me, peer)) = &keys() else { return None };
    let mut buffer = [0; 1024];
    measure("open", &mut || open(me, peer, &mut buffer))?;
    measure("seal", &mut || seal(me, peer, &mut buffer))
}

/// Prints `name`, the stack that `job` took and its instructions.
#[inline(never)]
fn measure(name: &str, job: &mut dyn FnMut() -> Option<()>) -> Option<()> {
    let (before, began) = (stack::paint(), board::micros());
    core::hint::black_box(job)()?;
    let instructions = Decimal::new(u64::from(board::micros().wrapping_sub(began)) * 1000);
    let depth = Decimal::new((stack::depth_and_spare().0 - before) as u64);
    for part in [name.as_bytes(), b" ", depth.digits(), b" ", instructions.digits(), b"\n"] {
        host::print(part);
    }
    Some(())
}

#[inline(never)]
fn keys() -> Option<(Identity, PublicIdentity)> {
    let (mut secret, mut peer) = ([0; 64], [0; 64]);
    let secret = host::read(c"board.key", &mut secret)?.first_chunk()?;
    let peer = PublicIdentity::from_bytes(host::read(c"peer", &mut peer)?.first_chunk()?).ok()?;
    Some((Identity::from_bytes(secret), peer))
}

fn open(me: &Identity, peer: &PublicIdentity, buffer: &mut [u8]) -> Option<()> {
    let (mut source, mut out) = (Host(File::open(c"request").ok()?), File::create(c"request.out").ok()?);
    let (mut opener, first) = Opener::new(me, peer, "", &mut source, buffer).ok()?;
    out.write_all(&first).ok()?;
    while let Some(span) = opener.next_span(&mut source, buffer).ok()? {
        out.write_all(&span).ok()?;
    }
    Some(())
}

fn seal(me: &Identity, peer: &PublicIdentity, buffer: &mut [u8]) -> Option<()> {
    let (mut log, out) = (File::open(c"log").ok()?, Host(File::create(c"log.sealed").ok()?));
    let (context, seed) = (Context::Stream { label: "" }, Seed::new(&mut Rng(&mut RawNoise)));
    let mut sealer = Sealer::new(me, core::slice::from_ref(peer), &context, seed, buffer, out).ok()?;
    let mut piece = [0; 256];
    while let length @ 1.. = log.read(&mut piece).ok()? {
        sealer.write(piece.get(..length)?).ok()?;
    }
    sealer.finish().ok().map(drop)
}

/// Not hashed here, since a seed is hashed with the sender's key before use.
struct RawNoise;

impl Entropy for RawNoise {
    fn fill(&mut self, bytes: &mut [u8]) {
        board::noise(bytes);
    }
}

struct Host(File);

impl ErrorType for Host {
    type Error = ErrorKind;
}

impl embedded_io::Read for Host {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ErrorKind> {
        self.0.read(buffer).map_err(|_| ErrorKind::Other)
    }
}

impl embedded_io::Write for Host {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        self.0.write(bytes).map_err(|_| ErrorKind::Other)
    }

    fn flush(&mut self) -> Result<(), ErrorKind> {
        Ok(())
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    semihosting::process::exit(101)
}
