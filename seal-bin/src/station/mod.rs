//! A station on a machine with an operating system: seal-core's [`Station`](seal_core::link::Station),
//! with files for storage, processes for steps and the `heliograph-station` script for transport.
//!
//! Three threads share it under one lock: one polls (`inbound`), one posts (`outbound`), and the
//! first starts and ends runs (`supervisor`). A fourth reads a step's output while there is one (`capture`).

mod audit;
mod capture;
mod carrier;
mod check;
mod config;
mod enrol;
mod host;
mod inbound;
mod orders;
mod outbound;
mod process;
mod spool;
mod steps;
mod supervisor;

pub use check::check;
pub use config::Options;
pub use enrol::enrol;
pub use spool::Spool;
pub use steps::{list, pin, problems};
pub use supervisor::serve;

/// The station's script, for installations that have only binaries.
pub const SCRIPT: &str = include_str!("../../station/heliograph-station");

pub const SYSTEMD_UNIT: &str = include_str!("../../station/heliograph-station.service");
pub const INIT_SCRIPT: &str = include_str!("../../station/heliograph-station.init");

fn say(message: impl std::fmt::Display) {
    crate::failure::say("heliograph-station", message);
}
