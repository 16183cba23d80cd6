//! A queue of the link's records in a ring of flash blocks. No word is written twice between erasures.
//!
//! ```text
//! block  = header + slots                  a block is erased just before it is used again
//! header = "HQ" + u8(role) + u8(version) + u32(serial) + the mark before its first record + 8 bytes of their hash
//! slot   = flag + record                   each padded to whole writes; the flag is blank until the record is released
//! ```
//!
//! A record ends with a running hash, so one that was torn or has decayed is seen to be. Every version of the format
//! keeps this header, which is how an older firmware knows to leave a newer one's flash alone.

use seal_core::codec::{Decode, Encode, Fill, Raw, Reader, Sink, digest, length_of};
use seal_core::link::{Fault, Mark, RECORD_OVERHEAD};
use seal_core::wire_struct;

use super::flash::{Flash, MAX_UNIT};
use crate::StartError;

const VERSION: u8 = 1;
const HEADER: u32 = 32;

pub struct Ring {
    role: u8,
    /// The addresses of the first and last blocks.
    first: u32,
    last: u32,
    /// The block that holds `base`.
    tail: u32,
    /// The block that is being filled, with its serial number and the position at which it starts.
    head: u32,
    serial: u32,
    head_start: u64,
    /// Bytes of the head that are still blank. None are after a failed write.
    free: u32,
    pub base: Mark,
    pub end: Mark,
}

wire_struct! {
    #[derive(Clone, Copy)]
    struct Header {
        magic: [u8; 2],
        role: u8,
        version: u8,
        serial: u32,
        start: Mark,
    }
}

/// Where a record is, or would be.
#[derive(Clone, Copy)]
struct Slot {
    block: u32,
    /// The address of its flag.
    at: u32,
    position: u64,
}

/// What a block turned out to hold.
struct Survey {
    end: Mark,
    /// The address after its last sound record.
    used: u32,
    /// The mark after its last released record.
    released: Option<Mark>,
}

impl Ring {
    /// A ring of `count` blocks from `first`, taken to be empty.
    pub fn new(flash: &Flash, role: u8, first: u32, count: u32) -> Self {
        let (last, none) = (first + (count - 1) * flash.block, Mark::default());
        Self { role, first, last, tail: first, head: first, serial: 0, head_start: 0, free: 0, base: none, end: none }
    }

    /// Finds what the blocks of a new ring hold, and writes nothing.
    pub fn recover(&mut self, flash: &Flash) -> Result<(), StartError> {
        let mut newest = None;
        let mut block = self.first;
        while block <= self.last {
            match Header::read(flash, block) {
                Some(header) if header.version > VERSION => return Err(StartError::NewerFormat),
                Some(header) if header.role == self.role && header.serial > self.serial => {
                    (self.head, self.serial, newest) = (block, header.serial, Some(header));
                }
                _ => {}
            }
            block += flash.block;
        }
        let Some(mut header) = newest else { return Ok(()) };
        let mut survey = Survey::of(flash, self.head, header.start, None);
        let free = self.head + flash.block - survey.used;
        self.free = if flash.is_blank(survey.used, free) { free } else { 0 };
        (self.tail, self.head_start, self.end) = (self.head, header.start.position, survey.end);

        // Go back to the last release, or for as long as each block leads to the next.
        while survey.released.is_none() {
            let block = self.before(flash, self.tail);
            let is_older = |older: &Header| older.role == self.role && older.serial < header.serial;
            let Some(older) = Header::read(flash, block).filter(is_older) else { break };
            let found = Survey::of(flash, block, older.start, Some(header.start));
            if found.end != header.start || found.released == Some(header.start) {
                break;
            }
            (self.tail, header, survey) = (block, older, found);
        }
        self.base = survey.released.unwrap_or(header.start);
        Ok(())
    }

    /// Bytes of flash that records may still take up.
    pub fn space(&self, flash: &Flash) -> u32 {
        let (mut space, mut block) = (self.free, self.after(flash, self.head));
        while block != self.tail {
            (space, block) = (space + flash.block - HEADER, self.after(flash, block));
        }
        if self.head_start == self.end.position { space - self.free + flash.block - HEADER } else { space }
    }

    pub fn append(&mut self, flash: &Flash, record: &dyn Encode, end: Mark) -> Result<(), Fault> {
        let size = flash.unit + flash.padded(length_of(record) as u32);
        if size > flash.block - HEADER {
            return Err(Fault::Full);
        } else if size > self.free {
            self.begin_block(flash)?;
        }
        let free = core::mem::take(&mut self.free);
        flash.write(self.head + flash.block - free + flash.unit, record)?;
        (self.free, self.end) = (free - size, end);
        Ok(())
    }

    pub fn read(&self, flash: &Flash, mut position: u64, length: usize, out: &mut dyn Sink) -> Result<(), Fault> {
        let end = position + length as u64;
        if position < self.base.position || end > self.end.position {
            return Err(Fault::Failed);
        }
        self.walk(flash, position, end, &mut |slot, size| {
            let skip = (position - slot.position) as u32;
            let part = (u64::from(size - skip)).min(end - position);
            position += part;
            flash.read(slot.at + flash.unit + skip, part as u32, out)
        })
    }

    /// Flags each record before `base`, so that none comes back whatever happens to those after it.
    pub fn release(&mut self, flash: &Flash, base: Mark) -> Result<(), Fault> {
        let flag = Raw([0; MAX_UNIT].get(..flash.unit as usize).unwrap_or_default());
        self.walk(flash, self.base.position, base.position, &mut |slot, _| {
            if flash.is_blank(slot.at, flash.unit) { flash.write(slot.at, &flag) } else { Ok(()) }
        })?;
        (self.tail, self.base) = (self.block_of(flash, base.position)?.block, base);
        Ok(())
    }

    /// Makes `value` the one record. A power cut leaves it, or the one before it.
    pub fn replace(&mut self, flash: &Flash, value: &dyn Encode) -> Result<(), Fault> {
        // A cut after the last append may have left the record before it in the way.
        if let Some((slot, _)) = self.newest(flash)?.filter(|(slot, _)| slot.position > self.base.position) {
            let mut chain = [0; 8];
            self.read(flash, slot.position - 8, 8, &mut Fill(&mut chain))?;
            self.release(flash, Mark { position: slot.position, chain })?;
        }
        let (start, end) = (self.end, self.end.after(value));
        self.append(flash, &(length_of(value) as u32, value, end.chain), end)?;
        self.release(flash, start)
    }

    /// The value that was last given to [`replace`](Self::replace), if it is still there.
    pub fn load<'b>(&self, flash: &Flash, buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>, Fault> {
        let Some((slot, size)) = self.newest(flash)? else { return Ok(None) };
        let value = buffer.get_mut(..size as usize - RECORD_OVERHEAD).ok_or(Fault::Failed)?;
        flash.fill(slot.at + flash.unit + 4, value)?;
        Ok(Some(value))
    }

    fn newest(&self, flash: &Flash) -> Result<Option<(Slot, u32)>, Fault> {
        let mut newest = None;
        self.walk(flash, self.base.position, self.end.position, &mut |slot, size| {
            newest = Some((slot, size));
            Ok(())
        })?;
        Ok(newest)
    }

    fn begin_block(&mut self, flash: &Flash) -> Result<(), Fault> {
        // A head that holds no record is used again: moving on could leave nowhere to go.
        let is_unused = self.head_start == self.end.position;
        let block = if is_unused { self.head } else { self.after(flash, self.head) };
        if block == self.tail && !is_unused {
            return Err(Fault::Full);
        }
        (self.head, self.head_start, self.serial, self.free) = (block, self.end.position, self.serial + 1, 0);
        if self.base == self.end {
            self.tail = block;
        }
        let header = Header { magic: *b"HQ", role: self.role, version: VERSION, serial: self.serial, start: self.end };
        flash.erase(block)?;
        flash.write(block, &(header, header.check()))?;
        self.free = flash.block - HEADER;
        Ok(())
    }

    /// Visits each record that has a byte between the positions `from` and `to`, with its size.
    fn walk(&self, flash: &Flash, from: u64, to: u64, visit: &mut Visitor<'_>) -> Result<(), Fault> {
        let mut slot = self.block_of(flash, from)?;
        while from < to && slot.position < to {
            let size = slot.size(flash).ok_or(Fault::Failed)?;
            let position = slot.position + u64::from(size);
            if position > from {
                visit(slot, size)?;
            }
            let next = self.after(flash, slot.block);
            slot = if slot.block != self.head && self.start_of(flash, next)? == position {
                Slot::first(next, position)
            } else {
                Slot { at: slot.at + flash.unit + flash.padded(size), position, ..slot }
            };
        }
        Ok(())
    }

    /// The first slot of the block that holds `position`.
    fn block_of(&self, flash: &Flash, position: u64) -> Result<Slot, Fault> {
        let mut block = self.head;
        loop {
            let start = self.start_of(flash, block)?;
            if start <= position {
                return Ok(Slot::first(block, start));
            } else if block == self.tail {
                return Err(Fault::Failed);
            }
            block = self.before(flash, block);
        }
    }

    fn start_of(&self, flash: &Flash, block: u32) -> Result<u64, Fault> {
        if block == self.head { Ok(self.head_start) } else { flash.array(block + 8).map(u64::from_be_bytes) }
    }

    fn after(&self, flash: &Flash, block: u32) -> u32 {
        if block == self.last { self.first } else { block + flash.block }
    }

    fn before(&self, flash: &Flash, block: u32) -> u32 {
        if block == self.first { self.last } else { block - flash.block }
    }
}

type Visitor<'a> = dyn FnMut(Slot, u32) -> Result<(), Fault> + 'a;

impl Header {
    fn read(flash: &Flash, block: u32) -> Option<Self> {
        let mut bytes = [0; HEADER as usize];
        flash.fill(block, &mut bytes).ok()?;
        let (header, check): (Self, [u8; 8]) = Decode::read(&mut Reader::new(&bytes));
        (header.magic == *b"HQ" && header.check() == check).then_some(header)
    }

    fn check(&self) -> [u8; 8] {
        digest(self).first_chunk().copied().unwrap_or_default()
    }
}

impl Slot {
    fn first(block: u32, position: u64) -> Self {
        Self { block, at: block + HEADER, position }
    }

    /// The size of its record, if it has one that ends within the block.
    fn size(self, flash: &Flash) -> Option<u32> {
        let room = (self.block + flash.block).checked_sub(self.at + flash.unit + RECORD_OVERHEAD as u32)?;
        let body = flash.array(self.at + flash.unit).map(u32::from_be_bytes).ok().filter(|&body| body <= room)?;
        Some(body + RECORD_OVERHEAD as u32)
    }
}

impl Survey {
    /// Checks the records of a block that starts at `start`, up to the first that is not sound or the mark `until`.
    fn of(flash: &Flash, block: u32, start: Mark, until: Option<Mark>) -> Self {
        let mut survey = Self { end: start, used: block + HEADER, released: None };
        while Some(survey.end) != until
            && let Some(size) = (Slot { block, at: survey.used, position: 0 }).size(flash)
        {
            let body = Stored { flash, at: survey.used + flash.unit + 4, length: size - RECORD_OVERHEAD as u32 };
            let end = survey.end.after(&body);
            if flash.array(body.at + body.length) != Ok(end.chain) {
                break;
            } else if !flash.is_blank(survey.used, flash.unit) {
                survey.released = Some(end);
            }
            (survey.end, survey.used) = (end, survey.used + flash.unit + flash.padded(size));
        }
        survey
    }
}

/// Bytes in flash, to be hashed. If they cannot be read, the hash is wrong.
struct Stored<'a, 'f> {
    flash: &'a Flash<'f>,
    at: u32,
    length: u32,
}

impl Encode for Stored<'_, '_> {
    fn encode(&self, out: &mut dyn Sink) {
        let _ = self.flash.read(self.at, self.length, out);
    }
}
