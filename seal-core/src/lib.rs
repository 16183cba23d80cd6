//! The heliograph relay transport without an operating system: no `std`, allocator, clock or socket.
//!
//! | Module | Holds |
//! |---|---|
//! | [`envelope`] | envelope v2: a stream that is signed, then encrypted |
//! | [`link`] | the state machines that deliver each request once, and each log whole |
//! | [`v1`] | envelope v1, for stock heliograph's peers |
//! | [`token`] | the signed grants that admit a client to a relay |
//! | [`trust`] | the set of identities that may send requests to a station |
//! | [`framing`] | the JSON that carries messages to and from a relay |
//!
//! The caller supplies buffers, randomness, storage and the time.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

#[cfg(test)]
extern crate std;

#[macro_use]
pub mod codec;
#[cfg(feature = "secrets")]
pub mod envelope;
pub mod framing;
pub mod hex;
mod identity;
mod json;
#[cfg(feature = "secrets")]
pub mod link;
mod name;
#[cfg(feature = "secrets")]
mod secret;
#[cfg(all(test, feature = "secrets"))]
mod stock_vectors;
pub mod token;
#[cfg(feature = "secrets")]
pub mod trust;
mod utc;
#[cfg(feature = "secrets")]
pub mod v1;

pub use identity::{Fingerprint, KeyError, PublicIdentity};
pub use name::{Direction, Name, NameError};
#[cfg(feature = "secrets")]
pub use secret::Identity;
pub use utc::{Utc, UtcError};

/// A value whose signature has been checked. Only this crate can make one, so code that takes a
/// `Verified<T>` cannot be handed anything else.
///
/// ```compile_fail
/// let forged = seal_core::Verified(b"reboot");
/// ```
#[derive(Debug)]
pub struct Verified<T>(T);

impl<T> Verified<T> {
    /// Gives up the proof and keeps the value.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> core::ops::Deref for Verified<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
