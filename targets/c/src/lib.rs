//! The functions of `heliograph.h`, which documents them and states what makes each call safe.

#![no_std]
#![allow(unsafe_code, reason = "this crate is the edge with C")]
#![allow(clippy::missing_safety_doc, reason = "the header has it")]

use core::ffi::{CStr, c_char, c_void};
use core::fmt::Write as _;
use core::mem::MaybeUninit;

use embedded_io::{ErrorKind, ErrorType, Read, Write};
use seal_core::envelope::{Context, MIN_BUFFER, OVERHEAD, OpenError, Opener, Refusal, SealError, Sealer, Seed};
use seal_core::{Identity, PublicIdentity};
use seal_firmware::{Entropy, Rng};
use zeroize::Zeroize;

const _: () = assert!(size_of::<Identity>() <= 44 * 8 && align_of::<Identity>() <= 8);
const _: () = assert!(MIN_BUFFER == 512 && OVERHEAD == 408);

#[repr(i32)]
pub enum Outcome {
    Ok,
    Io,
    BadArgument,
    NotSealed,
    NotForMe,
    WrongSender,
    WrongLabel,
    Cut,
    Altered,
    TooLarge,
}

#[repr(C)]
pub struct Io {
    read: unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> isize,
    write: unsafe extern "C" fn(*mut c_void, *const u8, usize) -> bool,
    context: *mut c_void,
}

#[repr(C)]
pub struct CountedSeed {
    random: [u8; 32],
    boots: u32,
    streams: u32,
}

#[unsafe(no_mangle)]
pub extern "C" fn hg_identity_init(me: &mut MaybeUninit<Identity>, secret: &[u8; 64]) {
    me.write(Identity::from_bytes(secret));
}

#[unsafe(no_mangle)]
pub extern "C" fn hg_identity_public(me: &Identity, text: &mut MaybeUninit<[u8; 87]>) {
    let mut public = heapless::String::<86>::new();
    let _ = write!(public, "{}", me.public());
    text.write([0; 87]).iter_mut().zip(public.bytes()).for_each(|(slot, byte)| *slot = byte);
}

#[unsafe(no_mangle)]
pub extern "C" fn hg_identity_wipe(me: &mut MaybeUninit<Identity>) {
    me.zeroize();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hg_seal(
    me: &Identity,
    to: *const c_char,
    label: *const c_char,
    seed: &mut CountedSeed,
    io: &Io,
    buffer: *mut u8,
    size: usize,
) -> Outcome {
    // SAFETY: the header asks for two strings and a buffer of that size.
    let Some((to, label, buffer)) = (unsafe { arguments(to, label, buffer, size) }) else {
        return Outcome::BadArgument;
    };
    let (boots, streams) = (seed.boots, seed.streams);
    let seed = Seed::counted(&mut Rng(seed), boots, streams);
    let sealed = seal(me, to, label, seed, io, buffer);
    buffer.zeroize();
    match sealed {
        Ok(()) => Outcome::Ok,
        Err(SealError::Io(_)) => Outcome::Io,
        Err(_) => Outcome::BadArgument,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hg_open(
    me: &Identity,
    from: *const c_char,
    label: *const c_char,
    io: &Io,
    buffer: *mut u8,
    size: usize,
) -> Outcome {
    // SAFETY: the header asks for two strings and a buffer of that size.
    let Some((from, label, buffer)) = (unsafe { arguments(from, label, buffer, size) }) else {
        return Outcome::BadArgument;
    };
    let opened = open(me, &from, label, io, buffer);
    buffer.zeroize();
    match opened {
        Ok(()) => Outcome::Ok,
        Err(OpenError::Io(_)) => Outcome::Io,
        Err(OpenError::Refused(refusal)) => match refusal {
            Refusal::NotSealed | Refusal::Mangled | Refusal::UnknownVersion(_) => Outcome::NotSealed,
            Refusal::NotForMe => Outcome::NotForMe,
            Refusal::WrongSender(_) => Outcome::WrongSender,
            Refusal::WrongContext(_) => Outcome::WrongLabel,
            Refusal::Cut => Outcome::Cut,
            Refusal::Altered | Refusal::BadSignature | Refusal::Trailing => Outcome::Altered,
            Refusal::TooLarge => Outcome::TooLarge,
        },
    }
}

/// # Safety
///
/// `peer` and `label` must be strings, and `buffer` must be `size` bytes that nothing else uses during `'a`.
#[inline(never)] // Checking the key takes stack that must be free again before a signature is checked.
unsafe fn arguments<'a>(
    peer: *const c_char,
    label: *const c_char,
    buffer: *mut u8,
    size: usize,
) -> Option<(PublicIdentity, &'a str, &'a mut [u8])> {
    if size < MIN_BUFFER {
        return None;
    }
    // SAFETY: the caller's promise. The buffer is cleared first, since C need not have initialised it.
    let (peer, label, buffer) = unsafe {
        buffer.write_bytes(0, size);
        (CStr::from_ptr(peer), CStr::from_ptr(label), core::slice::from_raw_parts_mut(buffer, size))
    };
    Some((peer.to_str().ok()?.trim_ascii().parse().ok()?, label.to_str().ok()?, buffer))
}

fn seal(
    me: &Identity,
    to: PublicIdentity,
    label: &str,
    seed: Seed,
    mut io: &Io,
    buffer: &mut [u8],
) -> Result<(), SealError<ErrorKind>> {
    let mut sealer = Sealer::new(me, &[to], &Context::Stream { label }, seed, buffer, io)?;
    let mut piece = zeroize::Zeroizing::new([0; 256]);
    while let length @ 1.. = io.read(&mut *piece).map_err(SealError::Io)? {
        sealer.write(piece.get(..length).unwrap_or_default())?;
    }
    sealer.finish().map(drop)
}

fn open(
    me: &Identity,
    from: &PublicIdentity,
    label: &str,
    mut io: &Io,
    buffer: &mut [u8],
) -> Result<(), OpenError<ErrorKind>> {
    let (mut opener, first) = Opener::new(me, from, label, &mut io, buffer)?;
    io.write_all(&first).map_err(OpenError::Io)?;
    while let Some(span) = opener.next_span(&mut io, buffer)? {
        io.write_all(&span).map_err(OpenError::Io)?;
    }
    Ok(())
}

impl Entropy for CountedSeed {
    fn fill(&mut self, bytes: &mut [u8]) {
        bytes.iter_mut().zip(self.random).for_each(|(byte, random)| *byte = random);
        self.random.zeroize();
        self.streams = self.streams.wrapping_add(1);
    }
}

impl ErrorType for &Io {
    type Error = ErrorKind;
}

impl Read for &Io {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, ErrorKind> {
        // SAFETY: the header says what the callback may do with these.
        let length = unsafe { (self.read)(self.context, bytes.as_mut_ptr(), bytes.len()) };
        usize::try_from(length).ok().filter(|&length| length <= bytes.len()).ok_or(ErrorKind::Other)
    }
}

impl Write for &Io {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        // SAFETY: the header says what the callback may do with these.
        let is_written = unsafe { (self.write)(self.context, bytes.as_ptr(), bytes.len()) };
        if is_written { Ok(bytes.len()) } else { Err(ErrorKind::Other) }
    }

    fn flush(&mut self) -> Result<(), ErrorKind> {
        Ok(())
    }
}

#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn hg_panic() -> !;
    }
    hg_panic()
}
