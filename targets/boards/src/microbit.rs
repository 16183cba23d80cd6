//! The BBC micro:bit: an nRF51822, with a Cortex-M0, 256 KiB of flash and 16 KiB of RAM.

use core::ops::Range;

use crate::cortex_m;
use crate::register::{Register, registers};

pub const ARCHITECTURE: &str = "thumbv6m";
pub const STORAGE: Range<u32> = 0x2_0000..0x4_0000;
pub(crate) const PAGE: usize = 1024;
pub(crate) const WORD: usize = 4;

registers! {
    UART_START_RX = 0x4000_2000,
    UART_START_TX = 0x4000_2008,
    UART_RECEIVED = 0x4000_2108,
    UART_SENT = 0x4000_211c,
    UART_INTERRUPTS = 0x4000_2304,
    UART_ENABLE = 0x4000_2500,
    UART_RX = 0x4000_2518,
    UART_TX = 0x4000_251c,
    TIMER_START = 0x4000_8000,
    TIMER_CAPTURE = 0x4000_8040,
    TIMER_RANG = 0x4000_8144,
    TIMER_INTERRUPTS = 0x4000_8304,
    TIMER_WIDTH = 0x4000_8508,
    TIMER_PRESCALER = 0x4000_8510,
    TIMER_CAPTURED = 0x4000_8540,
    TIMER_ALARM = 0x4000_8544,
    RNG_START = 0x4000_d000,
    RNG_STOP = 0x4000_d004,
    RNG_READY = 0x4000_d100,
    RNG_DEBIAS = 0x4000_d504,
    RNG_VALUE = 0x4000_d508,
    FLASH_READY = 0x4001_e400,
    FLASH_MODE = 0x4001_e504,
    FLASH_ERASE = 0x4001_e508,
}

pub fn init() {
    cortex_m::wake_on(1 << 2 | 1 << 8);
    UART_ENABLE.set(4);
    UART_INTERRUPTS.set(1 << 2);
    UART_START_RX.set(1);
    UART_START_TX.set(1);
    // 32 bits at 16 MHz / 2^4.
    TIMER_WIDTH.set(3);
    TIMER_PRESCALER.set(4);
    TIMER_INTERRUPTS.set(1 << 17);
    TIMER_START.set(1);
    RNG_DEBIAS.set(1);
}

pub fn micros() -> u32 {
    TIMER_CAPTURE.set(1);
    TIMER_CAPTURED.get()
}

/// Returns when a byte has come, or after `duration` microseconds.
pub(crate) fn sleep(duration: u32) {
    TIMER_RANG.set(0);
    TIMER_ALARM.set(micros().wrapping_add(duration));
    cortex_m::sleep_unless(|| UART_RECEIVED.get() != 0 || micros().wrapping_sub(TIMER_ALARM.get()) < 1 << 31);
}

pub(crate) fn send(byte: u8) {
    UART_SENT.set(0);
    UART_TX.set(byte.into());
    while UART_SENT.get() == 0 {}
}

pub(crate) fn receive() -> Option<u8> {
    (UART_RECEIVED.get() != 0).then(|| {
        UART_RECEIVED.set(0);
        UART_RX.get() as u8
    })
}

pub fn noise(bytes: &mut [u8]) {
    RNG_START.set(1);
    for byte in bytes {
        RNG_READY.set(0);
        while RNG_READY.get() == 0 {}
        *byte = RNG_VALUE.get() as u8;
    }
    RNG_STOP.set(1);
}

pub(crate) fn program(word: Register, value: u32) {
    change_flash(1, word, value);
}

pub(crate) fn erase(page: u32) {
    change_flash(2, FLASH_ERASE, page);
}

fn change_flash(mode: u32, register: Register, value: u32) {
    FLASH_MODE.set(mode);
    register.set(value);
    while FLASH_READY.get() == 0 {}
    FLASH_MODE.set(0);
}
