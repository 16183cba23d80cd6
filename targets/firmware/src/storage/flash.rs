//! Any NOR flash behind one type, with reads at any address and writes that are checked.

use core::cell::{RefCell, RefMut};

use embedded_storage::nor_flash::NorFlash;
use seal_core::codec::{Encode, Fill, Sink};
use seal_core::link::Fault;

/// The largest read or write size that a chip may have. Each smaller one must divide it.
pub const MAX_UNIT: usize = 32;
/// A block holds the largest value that is saved whole, with room to spare.
const MIN_BLOCK: usize = 2048;
const PIECE: usize = 2 * MAX_UNIT;

pub struct Flash<'a> {
    /// Reading needs the chip exclusively, and an outbox is read through a shared reference.
    chip: RefCell<&'a mut dyn Chip>,
    /// The size of the smallest write.
    pub unit: u32,
    /// The size of what is erased at once: one page or more.
    pub block: u32,
}

impl<'a> Flash<'a> {
    pub fn new<F: NorFlash>(chip: &'a mut F) -> Self {
        const { assert!(MAX_UNIT.is_multiple_of(F::READ_SIZE) && MAX_UNIT.is_multiple_of(F::WRITE_SIZE)) };
        let block = const { MIN_BLOCK.next_multiple_of(F::ERASE_SIZE) as u32 };
        Self { chip: RefCell::new(chip), unit: F::WRITE_SIZE as u32, block }
    }

    /// `length` rounded up to whole writes.
    pub fn padded(&self, length: u32) -> u32 {
        length.saturating_add(self.unit - 1) & !(self.unit - 1)
    }

    pub fn read(&self, mut at: u32, mut length: u32, out: &mut dyn Sink) -> Result<(), Fault> {
        let mut piece = [0; PIECE];
        while length > 0 {
            let skip = at as usize % MAX_UNIT;
            let end = PIECE.min(skip + length as usize);
            let aligned = piece.get_mut(..end.next_multiple_of(MAX_UNIT)).unwrap_or_default();
            self.chip()?.read(at - skip as u32, aligned)?;
            out.put(aligned.get(skip..end).unwrap_or_default());
            (at, length) = (at + (end - skip) as u32, length - (end - skip) as u32);
        }
        Ok(())
    }

    /// Reads `into.len()` bytes.
    pub fn fill(&self, at: u32, into: &mut [u8]) -> Result<(), Fault> {
        self.read(at, into.len() as u32, &mut Fill(into))
    }

    /// Reads `N` bytes.
    pub fn array<const N: usize>(&self, at: u32) -> Result<[u8; N], Fault> {
        let mut bytes = [0; N];
        self.fill(at, &mut bytes).map(|()| bytes)
    }

    /// A word that cannot be read is not blank: flash with error correction reports a torn write so.
    pub fn is_blank(&self, at: u32, length: u32) -> bool {
        let mut blank = true;
        self.read(at, length, &mut |bytes: &[u8]| blank &= bytes.iter().all(|&byte| byte == 0xff)).is_ok() && blank
    }

    /// Writes `value`, and zeros up to the next whole write. Worn flash fails silently, so it reads everything back.
    pub fn write(&self, mut at: u32, value: &dyn Encode) -> Result<(), Fault> {
        let (mut piece, mut result) = (heapless::Vec::<u8, PIECE>::new(), Ok(()));
        let mut program = |piece: &mut heapless::Vec<u8, PIECE>| {
            result = result.and_then(|()| {
                self.chip()?.write(at, piece)?;
                let mut stored = [0; PIECE];
                self.fill(at, stored.get_mut(..piece.len()).unwrap_or_default())?;
                if stored.starts_with(piece) { Ok(()) } else { Err(Fault::Failed) }
            });
            at += piece.len() as u32;
            piece.clear();
        };
        value.encode(&mut |bytes: &[u8]| {
            for &byte in bytes {
                if piece.push(byte).is_ok() && piece.is_full() {
                    program(&mut piece);
                }
            }
        });
        if !piece.is_empty() && piece.resize(self.padded(piece.len() as u32) as usize, 0).is_ok() {
            program(&mut piece);
        }
        result
    }

    pub fn erase(&self, block: u32) -> Result<(), Fault> {
        self.chip()?.erase(block, block + self.block)
    }

    fn chip(&self) -> Result<RefMut<'_, &'a mut dyn Chip>, Fault> {
        self.chip.try_borrow_mut().map_err(|_| Fault::Failed)
    }
}

/// [`NorFlash`] without its constants, so that the code above it is compiled once.
trait Chip {
    fn read(&mut self, at: u32, bytes: &mut [u8]) -> Result<(), Fault>;
    fn write(&mut self, at: u32, bytes: &[u8]) -> Result<(), Fault>;
    fn erase(&mut self, from: u32, to: u32) -> Result<(), Fault>;
}

impl<F: NorFlash> Chip for F {
    fn read(&mut self, at: u32, bytes: &mut [u8]) -> Result<(), Fault> {
        F::read(self, at, bytes).map_err(|_| Fault::Failed)
    }

    fn write(&mut self, at: u32, bytes: &[u8]) -> Result<(), Fault> {
        F::write(self, at, bytes).map_err(|_| Fault::Failed)
    }

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Fault> {
        F::erase(self, from, to).map_err(|_| Fault::Failed)
    }
}
