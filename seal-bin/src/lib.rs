//! What `heliograph-seal` and `heliograph` share on a machine with an operating system. Nothing
//! here touches the network.

pub mod cli;
pub mod failure;
pub mod files;
pub mod keys;
pub mod redact;
pub mod stream;
pub mod trust_file;
pub mod v1;

pub use failure::{Because, Failure, Result};

/// The operating system's random generator.
pub fn rng() -> impl rand_core::CryptoRng {
    rand_core::UnwrapErr(getrandom::SysRng)
}

/// The time by this machine's clock.
pub fn now() -> seal_core::Utc {
    seal_core::Utc::from_unix(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
}
