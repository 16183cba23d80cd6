//! Sleeping on a Cortex-M.

use core::arch::asm;

use crate::register::registers;

registers! {
    NVIC_ENABLE = 0xe000_e100,
    NVIC_UNPEND = 0xe000_e280,
}

/// No interrupt is ever taken, so the table of their handlers is as short as the linker script allows.
// SAFETY: this is the section and the name that cortex-m-rt reserves for that table.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [u32; 1] = [0];

/// Lets these interrupts, one bit each, end a sleep. None is ever taken.
pub fn wake_on(interrupts: u32) {
    // SAFETY: masking interrupts touches no memory.
    unsafe { asm!("cpsid i", options(nomem, nostack)) };
    NVIC_ENABLE.set(interrupts);
}

/// Sleeps unless `is_ready`. An interrupt between the two is left pending, and ends the sleep at once.
pub fn sleep_unless(is_ready: fn() -> bool) {
    NVIC_UNPEND.set(u32::MAX);
    if !is_ready() {
        // SAFETY: waiting touches no memory.
        unsafe { asm!("wfi", options(nomem, nostack)) };
    }
}
