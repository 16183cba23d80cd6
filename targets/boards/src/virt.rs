//! QEMU's RISC-V `virt`, with the Zkr extension for entropy. RAM that outlasts a reset stands in for flash, and there
//! is too little of it for a long log, so that a step which has to wait for control is seen to work.

use core::arch::asm;
use core::ops::Range;

pub(crate) use crate::drivers::ram::{erase, program};
use crate::register::registers;

pub const ARCHITECTURE: &str = "riscv32imac";
pub const STORAGE: Range<u32> = 0x8004_0000..0x8004_6000;
pub(crate) const PAGE: usize = 256;
pub(crate) const WORD: usize = 16;

const TICKS_PER_MICRO: u64 = 10;
const UART_INTERRUPT: u32 = 10;

registers! {
    ALARM_LOW = 0x0200_4000,
    ALARM_HIGH = 0x0200_4004,
    TIME_LOW = 0x0200_bff8,
    TIME_HIGH = 0x0200_bffc,
    PLIC_UART_PRIORITY = 0x0c00_0000 + 4 * UART_INTERRUPT,
    PLIC_ENABLE = 0x0c00_2000,
    PLIC_CLAIM = 0x0c20_0004,
    UART_DATA: u8 = 0x1000_0000,
    UART_INTERRUPTS: u8 = 0x1000_0001,
    UART_STATUS: u8 = 0x1000_0005,
}

pub fn init() {
    PLIC_UART_PRIORITY.set(1);
    PLIC_ENABLE.set(1 << UART_INTERRUPT);
    UART_INTERRUPTS.set(1);
    // SAFETY: this lets the timer and the PLIC end a sleep. Interrupts stay masked in `mstatus`.
    unsafe { asm!("csrs mie, {}", in(reg) 1 << 7 | 1 << 11, options(nomem, nostack)) };
}

pub fn micros() -> u32 {
    (ticks() / TICKS_PER_MICRO) as u32
}

/// Returns when a byte has come, or after `duration` microseconds.
pub(crate) fn sleep(duration: u32) {
    let alarm = ticks() + u64::from(duration) * TICKS_PER_MICRO;
    ALARM_HIGH.set((alarm >> 32) as u32);
    ALARM_LOW.set(alarm as u32);
    PLIC_CLAIM.set(PLIC_CLAIM.get());
    if UART_STATUS.get() & 1 == 0 {
        // SAFETY: waiting touches no memory.
        unsafe { asm!("wfi", options(nomem, nostack)) };
    }
}

pub(crate) fn send(byte: u8) {
    while UART_STATUS.get() & 0x20 == 0 {}
    UART_DATA.set(byte);
}

pub(crate) fn receive() -> Option<u8> {
    (UART_STATUS.get() & 1 != 0).then(|| UART_DATA.get())
}

pub fn noise(bytes: &mut [u8]) {
    for pair in bytes.as_chunks_mut().0 {
        *pair = loop {
            let seed: u32;
            // SAFETY: this polls the `seed` register, which must be written to be read.
            unsafe { asm!("csrrw {}, 0x015, zero", out(reg) seed, options(nomem, nostack)) };
            // Its top bits say: testing itself, not yet, 16 good bits, or dead.
            assert!(seed >> 30 != 3);
            if seed >> 30 == 2 {
                break (seed as u16).to_le_bytes();
            }
        };
    }
}

fn ticks() -> u64 {
    loop {
        let (high, low) = (TIME_HIGH.get(), TIME_LOW.get());
        if high == TIME_HIGH.get() {
            return u64::from(high) << 32 | u64::from(low);
        }
    }
}
