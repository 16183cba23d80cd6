//! Arm's MPS2 with the AN386 image: a Cortex-M4. It has no flash and no random generator, so RAM that outlasts a reset
//! stands in for the one, and the debugger's host for the other.

use core::ops::Range;

pub(crate) use crate::drivers::ram::{erase, program};
use crate::register::registers;
use crate::{cortex_m, host};

pub const ARCHITECTURE: &str = "thumbv7em";
pub const STORAGE: Range<u32> = 0x4_0000..0x6_0000;
pub(crate) const PAGE: usize = 2048;
pub(crate) const WORD: usize = 8;

const MEGAHERTZ: u32 = 25;

registers! {
    ALARM_CONTROL = 0x4000_0000,
    ALARM_RELOAD = 0x4000_0008,
    ALARM_RANG = 0x4000_000c,
    UART_DATA = 0x4000_4000,
    UART_STATE = 0x4000_4004,
    UART_CONTROL = 0x4000_4008,
    UART_INTERRUPTS = 0x4000_400c,
    UART_DIVIDER = 0x4000_4010,
    COUNTER = 0x4002_8018,
    COUNTER_PRESCALER = 0x4002_801c,
}

pub fn init() {
    cortex_m::wake_on(1 << 0 | 1 << 8);
    UART_DIVIDER.set(MEGAHERTZ * 1_000_000 / 115_200);
    // Send, receive, and interrupt on receipt.
    UART_CONTROL.set(0b1011);
    COUNTER_PRESCALER.set(MEGAHERTZ - 1);
}

pub fn micros() -> u32 {
    COUNTER.get()
}

/// Returns when a byte has come, or after `duration` microseconds.
pub(crate) fn sleep(duration: u32) {
    ALARM_RELOAD.set(duration * MEGAHERTZ);
    ALARM_CONTROL.set(0b1001);
    UART_INTERRUPTS.set(0b10);
    cortex_m::sleep_unless(|| UART_STATE.get() & 0b10 != 0);
    ALARM_CONTROL.set(0);
    ALARM_RANG.set(1);
}

pub(crate) fn send(byte: u8) {
    while UART_STATE.get() & 0b01 != 0 {}
    UART_DATA.set(byte.into());
}

pub(crate) fn receive() -> Option<u8> {
    (UART_STATE.get() & 0b10 != 0).then(|| UART_DATA.get() as u8)
}

pub fn noise(bytes: &mut [u8]) {
    let wanted = bytes.len();
    assert!(host::read(c"/dev/urandom", bytes).is_some_and(|read| read.len() == wanted));
}
