//! What a station and control keep on disk.
#![no_main]

mod control;
mod station;

use std::fs;

// The first byte says which kind of file follows.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, bytes)) = input.split_first() else { return };
    let mut parts = bytes.splitn(2, |&byte| byte == DIVIDER);
    let (first, second) = (parts.next().unwrap(), parts.next());
    start_afresh();
    match kind {
        b'e' => station::settings(bytes),
        b'k' => station::key(bytes),
        b's' => station::step(first, second),
        b't' => station::twin(first, second.unwrap_or_default()),
        b'o' => station::spool(first, second.unwrap_or_default()),
        b'c' => control::logs(bytes),
        _ => {}
    }
});

/// Between two files in one input.
const DIVIDER: u8 = b'\x0c';

/// Moves into an empty directory of this process's own.
fn start_afresh() {
    let directory = std::env::temp_dir().join(format!("heliograph-fuzz-{}", std::process::id()));
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir(&directory).and_then(|()| std::env::set_current_dir(directory)).unwrap();
}
