//! Writing a stream: frame by frame through one buffer, or a span at a time on several cores.

use core::convert::Infallible;

use embedded_io::Write;

use super::frame::{Flags, Frame, HEAD, SIGNATURE, TAG};
use super::header::{Keys, SHORTEST};
use super::pair::{digest_both, zip};
use super::{Context, MAX_LABEL, MAX_SPAN, MIN_BUFFER, OVERHEAD, SealError, Seed};
use crate::codec::{Encode, Hash, Raw, Sink, copy, digest, encode_into};
use crate::{Identity, PublicIdentity};

/// Seals a stream through the caller's buffer, whose size is that of a frame.
///
/// A stream that is dropped without [`finish`](Self::finish) opens as cut short.
pub struct Sealer<'a, W> {
    author: Author<'a>,
    out: W,
    buffer: &'a mut [u8],
    /// Bytes of the next frame's body that are in the buffer.
    filled: usize,
    /// The next frame's index; `None` once the stream has ended or failed.
    next: Option<u64>,
    span_first: u64,
    span_length: usize,
    span_hash: Hash,
}

struct Author<'a> {
    sender: &'a Identity,
    keys: Keys,
}

impl<'a, W: Write> Sealer<'a, W> {
    /// Writes the header to `out`.
    pub fn new(
        sender: &'a Identity,
        recipients: &[PublicIdentity],
        context: &Context<'_>,
        seed: Seed,
        buffer: &'a mut [u8],
        mut out: W,
    ) -> Result<Self, SealError<W::Error>> {
        if matches!(context, Context::Stream { label } if label.len() > MAX_LABEL) {
            return Err(SealError::LabelTooLong);
        }
        let usable = buffer.len().min(MAX_SPAN + OVERHEAD);
        let buffer = buffer.get_mut(..usable).filter(|_| usable >= MIN_BUFFER).ok_or(SealError::BufferTooSmall)?;
        let preamble = encode_into(&(sender.public(), context), body(buffer)).ok_or(SealError::BufferTooSmall)?;
        let (mut author, filled) = (Author { sender, keys: Keys::blank() }, preamble.len());
        author.keys.write_header(sender, recipients, preamble, &seed, &mut out)?;
        author.keys.bind(preamble);
        Ok(Self { author, out, buffer, filled, next: Some(0), span_first: 0, span_length: 0, span_hash: Hash::new() })
    }

    /// Adds `data` to the stream.
    pub fn write(&mut self, mut data: &[u8]) -> Result<(), SealError<W::Error>> {
        while !data.is_empty() {
            // A full frame waits for more data, since it may yet turn out to be the last.
            if self.span_length == MAX_SPAN {
                self.emit(Flags::Signed)?;
            } else if self.filled == body(self.buffer).len() {
                self.emit(Flags::Unsigned)?;
            }
            let part = data.get(..MAX_SPAN.saturating_sub(self.span_length)).unwrap_or(data);
            let copied = copy(part, body(self.buffer).get_mut(self.filled..).unwrap_or_default());
            self.span_hash.put(data.split_off(..copied).unwrap_or_default());
            self.filled = self.filled.saturating_add(copied);
            self.span_length = self.span_length.saturating_add(copied);
        }
        Ok(())
    }

    /// Signs and sends what has been written, so that a reader can release it.
    pub fn end_span(&mut self) -> Result<(), SealError<W::Error>> {
        if self.filled == 0 { Ok(()) } else { self.emit(Flags::Signed) }
    }

    /// Ends the stream, and gives back the destination.
    pub fn finish(mut self) -> Result<W, SealError<W::Error>> {
        self.emit(Flags::Last).map(|()| self.out)
    }

    /// Ends the current span, and hands out the following ones to be sealed on other threads. The
    /// caller writes them to the destination in the order in which it took their slots.
    pub fn parallel(&mut self) -> Result<(Slots<'_>, &mut W), SealError<W::Error>> {
        self.end_span()?;
        Ok((Slots { author: &self.author, next: self.next.take() }, &mut self.out))
    }

    fn emit(&mut self, flags: Flags) -> Result<(), SealError<W::Error>> {
        // Taken, so that a failed write can never lead to a nonce being used again.
        let index = self.next.take().ok_or(SealError::Closed)?;
        let span = (flags != Flags::Unsigned).then(|| (self.span_first, self.span_hash.finish()));
        let frame = self.author.seal(index, flags, span, self.buffer, self.filled).ok_or(SealError::BufferTooSmall)?;
        self.out.write_all(frame).map_err(SealError::Io)?;
        self.next = index.checked_add(1);
        self.filled = 0;
        if span.is_some() {
            (self.span_first, self.span_length) = (index.wrapping_add(1), 0);
        }
        Ok(())
    }
}

/// Hands out the remaining places in a stream, each exactly once.
pub struct Slots<'a> {
    author: &'a Author<'a>,
    next: Option<u64>,
}

/// The right to seal one span. Using it consumes it, so no nonce can be used twice.
pub struct Slot<'a> {
    author: &'a Author<'a>,
    index: u64,
    last: bool,
}

impl<'a> Slots<'a> {
    /// The next place, which ends the stream if `last`. `None` once the stream has ended.
    pub fn take(&mut self, last: bool) -> Option<Slot<'a>> {
        let index = self.next?;
        self.next = index.checked_add(1).filter(|_| !last);
        Some(Slot { author: self.author, index, last })
    }
}

impl Slot<'_> {
    /// Where the [`data_area`](Self::data_area) starts in a buffer.
    pub const DATA_AT: usize = HEAD;

    /// The part of `buffer` in which [`seal`](Self::seal) expects the data.
    pub fn data_area(buffer: &mut [u8]) -> &mut [u8] {
        body(buffer)
    }

    /// Seals the first `length` bytes of the data area in place, and returns the frame. Only the
    /// last span may be empty.
    pub fn seal(self, buffer: &mut [u8], length: usize) -> Result<&[u8], SealError<Infallible>> {
        let hash = digest(&Raw(data(buffer, length)));
        self.seal_hashed(buffer, length, hash)
    }

    /// Seals two spans as [`seal`](Self::seal) does, in less time.
    pub fn seal_both(mut spans: [(Self, &mut [u8], usize); 2]) -> [Result<&[u8], SealError<Infallible>>; 2] {
        let hashes = digest_both(spans.each_mut().map(|(_, buffer, length)| data(buffer, *length)));
        zip(spans, hashes).map(|((slot, buffer, length), hash)| slot.seal_hashed(buffer, length, hash))
    }

    fn seal_hashed(self, buffer: &mut [u8], length: usize, hash: [u8; 32]) -> Result<&[u8], SealError<Infallible>> {
        let flags = if self.last { Flags::Last } else { Flags::Signed };
        let allowed = length <= MAX_SPAN && (length > 0 || self.last);
        let frame = allowed.then(|| self.author.seal(self.index, flags, Some((self.index, hash)), buffer, length));
        frame.flatten().ok_or(SealError::BufferTooSmall)
    }
}

impl Author<'_> {
    /// Makes a frame of `filled` bytes of body. If it ends a span, `span` holds the index of that
    /// span's first frame and the hash of its data.
    fn seal<'b>(
        &self,
        index: u64,
        flags: Flags,
        span: Option<(u64, [u8; 32])>,
        buffer: &'b mut [u8],
        filled: usize,
    ) -> Option<&'b [u8]> {
        let length = filled.checked_add(if span.is_some() { SIGNATURE } else { 0 })?;
        let frame = Frame { index, flags, length };
        let bytes = buffer.get_mut(..length.checked_add(HEAD + TAG)?)?;
        if let Some((first, data_hash)) = span {
            let signature = self.sender.sign(&frame.statement(&self.keys.binding, first, &data_hash));
            *bytes.get_mut(HEAD.checked_add(filled)?..)?.first_chunk_mut()? = signature;
        }
        frame.encrypt(&self.keys.cipher, bytes)?;
        Some(bytes)
    }
}

/// The part of a frame buffer that is left once the head, a signature and the tag have their room.
fn body(buffer: &mut [u8]) -> &mut [u8] {
    let end = buffer.len().saturating_sub(SIGNATURE + TAG);
    buffer.get_mut(HEAD..end).unwrap_or_default()
}

/// The first `length` bytes of the body, or nothing if a frame of that many does not fit.
fn data(buffer: &mut [u8], length: usize) -> &[u8] {
    body(buffer).get(..length).unwrap_or_default()
}

/// The sealed size of `data` bytes in one span for one recipient, through a buffer of `buffer` bytes.
pub fn sealed_len(context: &Context<'_>, data: usize, buffer: usize) -> usize {
    let bodies = context.encoded_len().saturating_add(64).saturating_add(data);
    let frames = bodies.div_ceil(buffer.saturating_sub(HEAD + SIGNATURE + TAG).max(1));
    frames.saturating_mul(HEAD + TAG).saturating_add(bodies).saturating_add(SHORTEST + SIGNATURE)
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::*;
    use crate::envelope::{OpenError, Opener, Refusal};

    #[test]
    fn a_well_signed_span_past_the_limit_is_refused_however_large_the_buffer() {
        let me = Identity::from_bytes(&[7; 64]);
        // The first passes only the limit on data; the second passes the limit on bodies too.
        for extra in [1, 1000] {
            let (seed, mut frame) = (Seed::new(&mut rand_core::UnwrapErr(getrandom::SysRng)), [0; 4096]);
            let context = Context::Stream { label: "" };
            let mut sealer = Sealer::new(&me, &[*me.public()], &context, seed, &mut frame, vec![]).unwrap();
            sealer.write(&vec![0; extra]).unwrap();
            sealer.span_length = 0;
            sealer.write(&vec![0; MAX_SPAN]).unwrap();
            let (stream, mut buffer) = (sealer.finish().unwrap(), vec![0; 2 * MAX_SPAN]);
            let opened = Opener::new(&me, me.public(), "", &mut &stream[..], &mut buffer);
            assert_eq!(opened.err(), Some(OpenError::Refused(Refusal::Altered)));
        }
    }
}
