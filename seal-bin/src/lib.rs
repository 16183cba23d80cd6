//! What `heliograph-seal` and `heliograph` share on a machine with an operating system. Nothing
//! here touches the network.

pub mod cli;
pub mod failure;
pub mod files;
pub mod keys;
pub mod stream;

pub use failure::{Because, Failure, Result};

/// The operating system's random generator.
pub fn rng() -> impl rand_core::CryptoRng {
    rand_core::UnwrapErr(getrandom::SysRng)
}
