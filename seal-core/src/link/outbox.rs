//! An outbox: records end to end, each numbered by its position and chained to those before it.

use core::ops::Range;

use super::Fault;
use crate::codec::{Decode, Encode, Fill, Reader, Sink, digest, length_of, shorten};

/// A record's length before its body, and its chain value after.
pub const RECORD_OVERHEAD: usize = 4 + 8;

wire_struct! {
    /// A place between two records, and a running hash of everything before it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Mark {
        /// Bytes of records before this place.
        pub position: u64,
        /// Tells apart two histories that reach the same position.
        pub chain: [u8; 8],
    }
}

impl Mark {
    /// The place after a record with this `body`. Storage uses it to check what it reads back.
    pub fn after(self, body: &dyn Encode) -> Self {
        Self { position: self.advanced(length_of(body)), chain: shorten(digest(&(self, body))) }
    }

    fn advanced(self, body_length: usize) -> u64 {
        self.position.wrapping_add(body_length as u64).wrapping_add(RECORD_OVERHEAD as u64)
    }
}

/// Storage for the records that the other end has not yet reported.
///
/// An outbox that does not survive a restart must start again beyond any position that it ever
/// reached, for instance at `boots << 40`. That declares the old records given up.
pub trait Outbox {
    /// Where the oldest record starts.
    fn base(&self) -> Mark;
    /// Where the newest record ends.
    fn end(&self) -> Mark;
    /// How many more bytes it will take.
    fn room(&mut self) -> u64;
    /// Adds the encoding of `record`, which moves the end to `end`; all of it or none.
    fn append(&mut self, record: &dyn Encode, end: Mark) -> Result<(), Fault>;
    /// Makes what was appended survive a power cut, if this storage can.
    fn sync(&mut self) -> Result<(), Fault>;
    /// Gives `out` the `length` bytes from `position` on, in pieces of any size.
    fn read(&self, position: u64, length: usize, out: &mut dyn Sink) -> Result<(), Fault>;
    /// Forgets the records before `base`.
    fn release(&mut self, base: Mark);
}

/// Numbers `body` and appends it. Nothing else gives out numbers.
pub(super) fn push(outbox: &mut dyn Outbox, body: &dyn Encode) -> Result<(), Fault> {
    let end = outbox.end().after(body);
    outbox.append(&(length_of(body) as u32, body, end.chain), end)
}

/// The positions of the records in `outbox`.
pub(super) fn held(outbox: &dyn Outbox) -> Range<u64> {
    outbox.base().position..outbox.end().position
}

/// The mark at `position`, taking it to be where a record ends.
pub(super) fn mark_at(outbox: &dyn Outbox, position: u64) -> Result<Mark, Fault> {
    let mut mark = outbox.base();
    if position != mark.position {
        mark.position = position;
        outbox.read(position.wrapping_sub(8), 8, &mut Fill(&mut mark.chain))?;
    }
    Ok(mark)
}

/// How many bytes of whole records start the `unsent` ones without passing `limit`; one record at least.
pub(super) fn batch(outbox: &dyn Outbox, unsent: Range<u64>, limit: usize) -> Result<usize, Fault> {
    let waiting = usize::try_from(unsent.end.saturating_sub(unsent.start)).unwrap_or(usize::MAX);
    if waiting <= limit {
        return Ok(waiting);
    }
    let (mut length, mut body) = (0_usize, [0; 4]);
    while length < waiting {
        outbox.read(unsent.start.wrapping_add(length as u64), 4, &mut Fill(&mut body))?;
        let longer = length.saturating_add(u32::from_be_bytes(body) as usize).saturating_add(RECORD_OVERHEAD);
        if longer > limit && length > 0 {
            break;
        }
        length = longer;
    }
    Ok(length)
}

/// The records of a message, each with the mark after it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Records<'a> {
    pub at: Mark,
    pub bytes: &'a [u8],
}

impl Records<'_> {
    /// The records that follow `next`: none unless these pass through that very mark.
    pub fn following(mut self, next: Mark) -> Self {
        while self.at.position < next.position && self.next().is_some() {}
        if self.at == next { self } else { Self::default() }
    }

    pub fn is_whole(mut self) -> bool {
        self.by_ref().for_each(drop);
        self.bytes.is_empty()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = (&'a [u8], Mark);

    fn next(&mut self) -> Option<Self::Item> {
        let input = &mut Reader::new(self.bytes);
        let (body, chain): (&[u8], _) = Decode::read(input);
        *self = Self { at: Mark { position: self.at.advanced(body.len()), chain }, bytes: input.rest()? };
        Some((body, self.at))
    }
}

/// An outbox of `N` bytes in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemoryOutbox<const N: usize> {
    base: Mark,
    end: Mark,
    bytes: heapless::Vec<u8, N>,
}

impl<const N: usize> MemoryOutbox<N> {
    /// An empty outbox whose first record will be at `position`.
    pub const fn starting_at(position: u64) -> Self {
        let mark = Mark { position, chain: [0; 8] };
        Self { base: mark, end: mark, bytes: heapless::Vec::new() }
    }

    fn offset(&self, position: u64) -> Option<usize> {
        usize::try_from(position.checked_sub(self.base.position)?).ok()
    }
}

impl<const N: usize> Outbox for MemoryOutbox<N> {
    fn base(&self) -> Mark {
        self.base
    }

    fn end(&self) -> Mark {
        self.end
    }

    fn room(&mut self) -> u64 {
        N.saturating_sub(self.bytes.len()) as u64
    }

    fn append(&mut self, record: &dyn Encode, end: Mark) -> Result<(), Fault> {
        if length_of(record) as u64 > self.room() {
            return Err(Fault::Full);
        }
        record.encode(&mut |bytes: &[u8]| self.bytes.extend_from_slice(bytes).unwrap_or_default());
        self.end = end;
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn read(&self, position: u64, length: usize, out: &mut dyn Sink) -> Result<(), Fault> {
        let bytes = self.offset(position).and_then(|offset| self.bytes.get(offset..)?.get(..length));
        bytes.map(|bytes| out.put(bytes)).ok_or(Fault::Failed)
    }

    fn release(&mut self, base: Mark) {
        let length = self.offset(base.position).unwrap_or(0);
        remove(&mut self.bytes, 0, length);
        self.base = base;
    }
}

impl<const N: usize> Encode for MemoryOutbox<N> {
    fn encode(&self, out: &mut dyn Sink) {
        (self.base, self.end, self.bytes.as_slice()).encode(out);
    }
}

impl<const N: usize> Decode<'_> for MemoryOutbox<N> {
    fn read(input: &mut Reader<'_>) -> Self {
        let (base, end, bytes) = Decode::read(input);
        Self { base, end, bytes: input.checked(heapless::Vec::from_slice(bytes).ok()) }
    }
}

/// Takes `length` bytes out of `bytes` at `start`.
pub fn remove(bytes: &mut heapless::VecView<u8>, start: usize, length: usize) {
    let (removed, mut index) = (start..start.saturating_add(length), 0..);
    bytes.retain(|_| index.next().is_some_and(|index| !removed.contains(&index)));
}
