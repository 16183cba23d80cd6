//! All that a station keeps: its settings, its link's state and its unreported logs, in three rings of flash blocks.

mod flash;
mod ring;
#[cfg(test)]
mod tests;

use core::ops::Range;

use embedded_storage::nor_flash::NorFlash;
use flash::Flash;
use ring::Ring;
use seal_core::codec::{Decode, Encode, Sink};
use seal_core::link::{Code, Fault, Mark, Outbox};
use seal_core::wire_struct;
use zeroize::Zeroizing;

use crate::board::is_alive;
use crate::http::Address;
use crate::{Entropy, StartError};

/// The most bytes of settings, and of an enrolment code as text.
pub(crate) const MAX_SETTINGS: usize = 1280;

/// A station's part of the flash. It holds the secret key, so turn on the chip's read-out protection.
pub struct Storage<'a> {
    flash: Flash<'a>,
    settings: Ring,
    state: Ring,
    logs: Ring,
}

wire_struct! {
    pub(crate) struct Settings<'a> {
        /// The 64 bytes of the secret key.
        pub key: &'a [u8],
        /// Whether control has yet to confirm the enrolment.
        pub pending: bool,
        /// The code, with the newest token in place of its own.
        pub code: Code<'a>,
    }
}

impl<'a> Storage<'a> {
    /// Finds what `range` of `flash` holds. It need not be blank, and nothing is written yet.
    ///
    /// A block is the fewest erase pages that make 2 KiB. The range must hold six, and stay the same from one version
    /// of the firmware to the next. Two are for settings, an eighth or two for state, and the rest for logs.
    pub fn open<F: NorFlash>(flash: &'a mut F, range: Range<u32>) -> Result<Self, StartError> {
        let fits = range.end as usize <= flash.capacity() && range.start.is_multiple_of(F::ERASE_SIZE as u32);
        let flash = Flash::new(flash);
        let blocks = (range.len() as u32).checked_div(flash.block).filter(|&blocks| fits && blocks >= 6);
        let blocks = blocks.ok_or(StartError::Layout)?;
        let for_state = (blocks / 8).max(2);
        let ring = |role, first, count| Ring::new(&flash, role, range.start + first * flash.block, count);
        let (settings, state) = (ring(0, 0, 2), ring(1, 2, for_state));
        let mut storage = Self { settings, state, logs: ring(2, 2 + for_state, blocks - 2 - for_state), flash };
        storage.settings.recover(&storage.flash)?;
        storage.state.recover(&storage.flash)?;
        storage.logs.recover(&storage.flash)?;
        Ok(storage)
    }

    /// Whether it holds a key and a relay's address.
    pub fn is_enrolled(&self) -> bool {
        self.settings.base != self.settings.end
    }

    /// Takes a code from `heliograph plant`, and makes this station's key.
    ///
    /// The same code again changes nothing, so firmware may call this at every start. Another code makes another
    /// station, which keeps none of this one's requests or logs.
    #[inline(never)] // Its buffers must leave the stack before the station starts.
    pub fn enrol(&mut self, code: &str, entropy: &mut dyn Entropy) -> Result<(), StartError> {
        let (mut new, mut old) = (Zeroizing::new([0; MAX_SETTINGS]), Zeroizing::new([0; MAX_SETTINGS]));
        let mut key = Zeroizing::new([0; 64]);
        let code = Code::parse(code, &mut *new).map_err(StartError::Code)?;
        Address::parse(code.relay, code.token).ok_or(StartError::Relay)?;
        if self.is_enrolled()
            && self.settings(&mut *old).as_ref().map_err(|_| StartError::Flash)?.code.secret == code.secret
        {
            return Ok(());
        } else if !is_alive(entropy) {
            return Err(StartError::NoEntropy);
        }
        entropy.fill(&mut *key);
        self.state.release(&self.flash, self.state.end)?;
        self.logs.release(&self.flash, self.logs.end)?;
        Ok(self.settings.replace(&self.flash, &Settings { key: &*key, pending: true, code })?)
    }

    pub(crate) fn settings<'b>(&self, buffer: &'b mut [u8]) -> Result<Settings<'b>, Fault> {
        self.settings.load(&self.flash, buffer)?.and_then(Settings::decode_all).ok_or(Fault::Failed)
    }

    /// Confirms the enrolment and replaces the token, or says why not.
    pub(crate) fn save_token(&mut self, token: &str, buffer: &mut [u8]) -> Result<(), &'static str> {
        const FAILED: &str = "the flash failed";
        let Ok(new) = &mut self.settings(buffer) else { return Err(FAILED) };
        (new.pending, new.code.token) = (false, token);
        if Address::parse(new.code.relay, token).is_none() || new.encoded_len() > MAX_SETTINGS {
            return Err("the token is too long, or is not printable");
        }
        self.settings.replace(&self.flash, new).map_err(|_| FAILED)
    }

    pub(crate) fn state<'b>(&self, buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>, Fault> {
        self.state.load(&self.flash, buffer)
    }

    pub(crate) fn save_state(&mut self, state: &dyn Encode) -> Result<(), Fault> {
        self.state.replace(&self.flash, state)
    }
}

/// The logs, as the link sees them. Wrapped, so that firmware cannot reach them through [`Storage`].
pub(crate) struct Logs<'s, 'f>(pub &'s mut Storage<'f>);

impl Outbox for Logs<'_, '_> {
    fn base(&self) -> Mark {
        self.0.logs.base
    }

    fn end(&self) -> Mark {
        self.0.logs.end
    }

    /// With its flag and padding, the smallest record takes up to three times its size.
    fn room(&mut self) -> u64 {
        (self.0.logs.space(&self.0.flash) / 3).into()
    }

    fn append(&mut self, record: &dyn Encode, end: Mark) -> Result<(), Fault> {
        self.0.logs.append(&self.0.flash, record, end)
    }

    fn sync(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn read(&self, position: u64, length: usize, out: &mut dyn Sink) -> Result<(), Fault> {
        self.0.logs.read(&self.0.flash, position, length, out)
    }

    /// After a failure the records stay, and control's next report releases them.
    fn release(&mut self, base: Mark) {
        let _ = self.0.logs.release(&self.0.flash, base);
    }
}
