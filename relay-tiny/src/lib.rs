//! A relay for heliograph: queues of sealed messages behind HTTP, on disk before they are accepted.
//!
//! A request passes through the modules in this order.
//!
//! | Module | Job |
//! |---|---|
//! | [`gate`] | owns the public sockets: limits, deadlines and waiting |
//! | [`api`] | routes and answers, as a tiny_http server |
//! | `auth` | decides what a token may do |
//! | `store` | the queues, their quotas and their copy on disk |
//!
//! The parsers of untrusted input do no I/O, so a fuzzer can call them: [`gate::head::parse`],
//! [`gate::body::Decoder`], [`api::route::Route::parse`] and [`api::document::Scanner`].

pub mod api;
mod auth;
pub mod cli;
mod failure;
pub mod gate;
mod log;
mod metrics;
pub mod refusal;
mod server;
mod settings;
mod store;
mod tuning;

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A panic on any thread ends the process, so no lock is ever found poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn rfc3339(unix_time: Duration) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + unix_time)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}
