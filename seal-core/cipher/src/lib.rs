//! ChaCha20-Poly1305, in place and with the tag apart.
//!
//! The cipher's code is generic, so it is compiled at the optimisation level of the crate that calls it. With that
//! crate to itself, firmware can have a fast cipher and still build the rest of seal-core for size.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};

/// A key, which is wiped on drop.
pub struct Cipher(ChaCha20Poly1305);

impl Cipher {
    /// Takes a copy of `key`.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(ChaCha20Poly1305::new(key.into()))
    }

    /// Encrypts `body`, and returns its tag. `None` for a body of more than 256 GiB.
    #[inline(never)]
    pub fn encrypt(&self, nonce: &[u8; 12], associated: &[u8], body: &mut [u8]) -> Option<[u8; 16]> {
        self.0.encrypt_inout_detached(nonce.into(), associated, body.into()).ok().map(Into::into)
    }

    /// Decrypts `body` if `tag` is its own. If not, gives `None` and leaves it as it was.
    #[inline(never)]
    #[must_use = "the body may be forged"]
    pub fn decrypt(&self, nonce: &[u8; 12], associated: &[u8], body: &mut [u8], tag: &[u8; 16]) -> Option<()> {
        self.0.decrypt_inout_detached(nonce.into(), associated, body.into(), tag.into()).ok()
    }
}
