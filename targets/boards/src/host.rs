//! The debugger's host, by semihosting: its console and its files.

use core::ffi::CStr;

use semihosting::fs::File;
use semihosting::io::Read;
use semihosting::sys::arm_compat::sys_writec;

/// Writes to the console.
pub fn print(bytes: &[u8]) {
    bytes.iter().copied().for_each(sys_writec);
}

/// Reads as much of a file as fits `buffer`.
pub fn read<'b>(name: &CStr, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
    let length = File::open(name).ok()?.read(buffer).ok()?;
    buffer.get(..length)
}
