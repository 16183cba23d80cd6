//! A heliograph station for a microcontroller, with no operating system and no allocator.
//!
//! The firmware supplies a [`Transport`], a [`Clock`], [`Entropy`], some NOR flash and its [`Step`]s.
//! `docs/embedded.md` goes from an empty crate to a first log.
//!
//! ```
//! use embedded_storage::nor_flash::NorFlash;
//! use seal_firmware::{Board, Ended, Log, Memory, Mode, StartError, Station, Step, Storage, Turn, Wait};
//!
//! struct Pump {
//!     litres: u32,
//! }
//!
//! fn level(pump: &mut Pump, log: &mut Log) -> Result<u8, Ended> {
//!     writeln!(log, "{} litres", pump.litres)?;
//!     Ok(0)
//! }
//!
//! const STEPS: &[Step<Pump>] =
//!     &[Step { name: "level", mode: Mode::ReadOnly, description: "Read the gauge", vars: &[], run: level }];
//!
//! fn run(board: Board, flash: &mut impl NorFlash, code: &str, pump: &mut Pump) -> Result<(), StartError> {
//!     let mut storage = Storage::open(flash, 0x2_0000..0x4_0000)?;
//!     storage.enrol(code, board.entropy)?;
//!     let mut memory = Memory::new();
//!     let mut station = Station::start(board, &mut storage, &mut memory, STEPS)?;
//!     while station.serve(pump, Wait::ForRequest) != Ok(Turn::Stopped) {}
//!     Ok(())
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used))]

#[cfg(test)]
extern crate std;

mod board;
mod error;
mod http;
mod log;
mod mail;
mod orders;
mod station;
mod step;
mod storage;

pub use board::{Board, Clock, Dropped, Entropy, Peer, Rng, Transport};
pub use error::{StartError, Trouble};
pub use log::{Ended, Log};
pub use seal_core::framing::Decimal;
pub use station::{MAX_REQUEST, Memory, Station, Turn, Wait};
pub use step::{Mode, Step};
pub use storage::Storage;
