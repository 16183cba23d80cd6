//! How deep the stack has gone, found by painting the free RAM and seeing what is left.

use core::arch::asm;

const PAINT: u32 = 0xc5c5_c5c5;

unsafe extern "C" {
    /// The end of the statics, and the top of the stack. The linker places both.
    static mut __sheap: u32;
    static _stack_start: u32;
}

/// Paints everything below the stack pointer, and returns how much stack is in use.
#[inline(never)]
pub fn paint() -> usize {
    let pointer: *mut u32;
    // SAFETY: this only reads the stack pointer. Without `nostack`, that happens after this function has made its frame.
    unsafe {
        #[cfg(target_arch = "arm")]
        asm!("mov {}, sp", out(reg) pointer);
        #[cfg(target_arch = "riscv32")]
        asm!("mv {}, sp", out(reg) pointer);
    }
    let mut word = &raw mut __sheap;
    while word < pointer {
        // SAFETY: nothing lives between the statics and the stack pointer, as no interrupt is ever taken.
        unsafe { word.write_volatile(PAINT) };
        word = word.wrapping_add(1);
    }
    (&raw const _stack_start).addr() - pointer.addr()
}

/// The most bytes of stack in use since [`paint`], and the bytes of RAM that were never touched.
pub fn depth_and_spare() -> (usize, usize) {
    let bottom = &raw const __sheap;
    let mut word = bottom;
    // SAFETY: this reads RAM, and stops at the stack's frames if not before.
    while unsafe { word.read_volatile() } == PAINT {
        word = word.wrapping_add(1);
    }
    ((&raw const _stack_start).addr() - word.addr(), word.addr() - bottom.addr())
}
