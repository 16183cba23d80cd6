//! A board's timer, noise and flash, behind the traits that a station takes.

use core::cell::Cell;

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use embedded_storage::nor_flash::{check_erase, check_read, check_write};
use seal_core::codec::{Raw, digest};
use seal_firmware::{Clock, Entropy};

use crate::board::{self, PAGE, STORAGE, WORD};
use crate::register::Register;

/// The board's count of microseconds, widened. That count wraps after 71 minutes, so it must be read more often.
#[derive(Default)]
pub struct Timer {
    millis: Cell<u64>,
    /// The board's count at the start of that millisecond.
    micros: Cell<u32>,
}

impl Clock for Timer {
    fn millis(&self) -> u64 {
        let passed = board::micros().wrapping_sub(self.micros.get()) / 1000;
        self.micros.update(|micros| micros.wrapping_add(passed * 1000));
        self.millis.update(|millis| millis + u64::from(passed));
        self.millis.get()
    }

    /// The modem's words are dropped: a station sleeps only when it awaits none.
    fn sleep(&self, millis: u32) {
        let until = self.millis() + u64::from(millis);
        while let left @ 1.. = until.saturating_sub(self.millis()) {
            if board::receive().is_none() {
                board::sleep(left.min(1000) as u32 * 1000);
            }
        }
    }
}

/// The board's noise. Raw noise is never perfect, so each output is a hash of four times as much.
pub struct Noise;

impl Entropy for Noise {
    fn fill(&mut self, bytes: &mut [u8]) {
        for part in bytes.chunks_mut(32) {
            let mut raw = [0; 128];
            board::noise(&mut raw);
            part.iter_mut().zip(digest(&Raw(&raw))).for_each(|(byte, random)| *byte = random);
        }
    }
}

/// The board's storage, from offset 0.
pub struct Flash;

impl Flash {
    pub const SIZE: u32 = STORAGE.end - STORAGE.start;

    fn at<T: Copy>(offset: u32) -> Register<T> {
        // SAFETY: the offset stays within storage, which the memory map keeps apart from the program.
        unsafe { Register::at(STORAGE.start + offset % Self::SIZE) }
    }
}

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        bytes.iter_mut().zip(offset..).for_each(|(byte, offset)| *byte = Self::at(offset).get());
        Ok(())
    }

    fn capacity(&self) -> usize {
        Self::SIZE as usize
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = WORD;
    const ERASE_SIZE: usize = PAGE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        (from..to).step_by(PAGE).for_each(|page| board::erase(STORAGE.start + page));
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        for (word, index) in bytes.as_chunks().0.iter().zip(0..) {
            board::program(Self::at(offset + 4 * index), u32::from_ne_bytes(*word));
        }
        Ok(())
    }
}

/// Makes RAM behave as NOR flash does.
#[cfg(not(board = "microbit"))]
pub(crate) mod ram {
    use super::{Flash, PAGE, Register, STORAGE};

    pub fn program(word: Register, value: u32) {
        word.set(word.get() & value);
    }

    pub fn erase(page: u32) {
        (0..PAGE as u32).for_each(|offset| Flash::at(page - STORAGE.start + offset).set(u8::MAX));
    }
}
