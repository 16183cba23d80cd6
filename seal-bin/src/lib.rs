//! What `heliograph-seal` and `heliograph` share on a machine with an operating system. Nothing
//! here touches the network.

pub mod checks;
pub mod cli;
pub mod failure;
pub mod files;
pub mod keys;
pub mod redact;
pub mod relay;
pub mod settings;
pub mod signals;
pub mod station;
pub mod stream;
pub mod trust_file;
pub mod twin;
pub mod v1;

pub use failure::{Because, Failure, Result};

/// The operating system's random generator.
pub fn rng() -> impl rand_core::CryptoRng {
    rand_core::UnwrapErr(getrandom::SysRng)
}

/// For a thread that handles link state, which lives on the stack and which an unoptimised build copies freely.
pub fn link_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(if cfg!(target_pointer_width = "64") { 16 << 20 } else { 4 << 20 })
}

/// Fresh random bytes.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand_core::Rng::fill_bytes(&mut rng(), &mut bytes);
    bytes
}

/// The time by this machine's clock.
pub fn now() -> seal_core::Utc {
    seal_core::Utc::from_unix(unix_millis() / 1000)
}

/// The same, in milliseconds since 1970.
pub fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The binary form of `value`.
pub fn encoded(value: &dyn seal_core::codec::Encode) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(seal_core::codec::length_of(value));
    value.encode(&mut |part: &[u8]| bytes.extend_from_slice(part));
    bytes
}
