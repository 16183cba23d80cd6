//! Waiting for SIGINT and SIGTERM.

use std::io::{self, Read};
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};

/// Calls `handle` on another thread for each SIGINT (`true`) or SIGTERM (`false`).
pub fn on_interrupt(handle: impl Fn(bool) + Send + Clone + 'static) -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        let ((mut reader, writer), handle) = (io::pipe()?, handle.clone());
        signal_hook::low_level::pipe::register(signal, writer)?;
        thread::Builder::new().spawn(move || {
            while reader.read_exact(&mut [0]).is_ok() {
                handle(signal == SIGINT);
            }
        })?;
    }
    Ok(())
}
