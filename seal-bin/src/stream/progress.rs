//! One line on a terminal that says how far a long stream has come.

use std::io::{self, Write};
use std::time::{Duration, Instant};

/// A stream shows progress only once it is both slow and large: a quiet trickle of lines is neither.
const AFTER: (Duration, u64) = (Duration::from_secs(1), 16 << 20);
const EVERY: Duration = Duration::from_millis(200);

/// The line is erased on drop.
pub(super) struct Progress {
    done: &'static str,
    total: Option<u64>,
    started: Instant,
    shown: Option<Instant>,
}

impl Progress {
    pub fn new(done: &'static str, total: Option<u64>) -> Self {
        Self { done, total, started: Instant::now(), shown: None }
    }

    pub fn show(&mut self, bytes: u64) {
        let elapsed = self.started.elapsed();
        if elapsed >= AFTER.0 && bytes >= AFTER.1 && self.shown.is_none_or(|shown| shown.elapsed() >= EVERY) {
            self.shown = Some(Instant::now());
            draw(&self.line(bytes, elapsed));
        }
    }

    fn line(&self, bytes: u64, elapsed: Duration) -> String {
        let mib = bytes >> 20;
        let of = self.total.filter(|&total| total >= bytes);
        let of = of.map(|total| format!(" of {} ({}%)", total >> 20, bytes * 100 / total)).unwrap_or_default();
        format!("{} {mib} MiB{of}, {:.0} MiB/s", self.done, mib as f64 / elapsed.as_secs_f64())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() {
            draw("");
        }
    }
}

fn draw(line: &str) {
    // A background job keeps off the line that somebody is typing on.
    if !rustix::termios::tcgetpgrp(io::stderr()).is_ok_and(|group| group != rustix::process::getpgrp()) {
        let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_gives_a_share_only_of_a_total_that_holds() {
        let line = |total| Progress::new("sealed", total).line(300 << 20, Duration::from_secs(2));
        assert_eq!(line(Some(1200 << 20)), "sealed 300 MiB of 1200 (25%), 150 MiB/s");
        assert_eq!([line(None), line(Some(0))], ["sealed 300 MiB, 150 MiB/s"; 2]);
    }
}
