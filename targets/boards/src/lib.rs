//! Three boards as QEMU emulates them, and the drivers that they share.
//!
//! A board's module has the same few items as the others: a UART, a timer, a way to sleep, noise and flash.
//! Interrupts stay masked throughout, and serve only to end a sleep. The console is the debugger's, by semihosting.

#![no_std]
#![cfg(target_os = "none")]
#![allow(unsafe_code, reason = "this crate is the edge of the hardware")]

#[cfg_attr(board = "microbit", path = "microbit.rs")]
#[cfg_attr(board = "mps2", path = "mps2.rs")]
#[cfg_attr(board = "virt", path = "virt.rs")]
pub mod board;
#[cfg(target_arch = "arm")]
mod cortex_m;
mod drivers;
pub mod host;
mod modem;
mod register;
pub mod stack;

#[cfg(target_arch = "arm")]
pub use cortex_m_rt::entry;
pub use drivers::{Flash, Noise, Timer};
pub use modem::Modem;
#[cfg(target_arch = "riscv32")]
pub use riscv_rt::entry;
