//! JSON lines on stdout. One thread writes them, so a stuck reader costs lines and never requests.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::{lock, metrics};

const STRANGER_LINES_A_MINUTE: u32 = 300;
const MAX_BACKLOG: usize = 1 << 20;
/// The pause after a write, in which a busy relay's lines gather into one write.
const GATHER: Duration = Duration::from_millis(5);

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { text: String::new(), writer_awake: false });
static CHANGED: Condvar = Condvar::new();

struct Backlog {
    text: String,
    writer_awake: bool,
}

#[must_use = "nothing is logged until `emit`"]
pub struct Line(Vec<u8>);

pub fn event(name: &str) -> Line {
    let mut line = Vec::with_capacity(256);
    let _ = write!(line, r#"{{"time":"{}","event":"{name}""#, crate::rfc3339(crate::unix_time()));
    Line(line)
}

impl Line {
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        let _ = write!(self.0, r#","{key}":"#);
        let _ = serde_json::to_writer(&mut self.0, &value);
        self
    }

    pub fn emit(self) {
        let line = ascii_only(String::from_utf8(self.0).unwrap_or_default());
        let mut backlog = lock(&BACKLOG);
        if backlog.text.len() > MAX_BACKLOG {
            return metrics::LOG_LINES_DROPPED.add(1);
        }
        backlog.text.extend([&line, "}\n"]);
        if !std::mem::replace(&mut backlog.writer_awake, true) {
            CHANGED.notify_all();
        }
    }
}

/// Whether a line that anybody can cause may be written now, so that nobody can fill a disk with them.
pub fn strangers_may_log() -> bool {
    static MINUTE_AND_LINES: Mutex<(u64, u32)> = Mutex::new((0, 0));
    let (minute, mut counted) = (crate::unix_time().as_secs() / 60, lock(&MINUTE_AND_LINES));
    *counted = (minute, if counted.0 == minute { counted.1.saturating_add(1) } else { 1 });
    counted.1 <= STRANGER_LINES_A_MINUTE
}

/// Names come from strangers and logs are read in terminals, so all but printable ASCII is escaped.
fn ascii_only(json: String) -> String {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let escape = |unit| if unit < 0x7f { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(escape).collect()
}

pub fn start() -> io::Result<()> {
    crate::spawn("log", || {
        loop {
            let mut backlog = lock(&BACKLOG);
            while backlog.text.is_empty() {
                backlog.writer_awake = false;
                CHANGED.notify_all();
                backlog = CHANGED.wait(backlog).expect("a panic ends the process");
            }
            let text = std::mem::take(&mut backlog.text);
            drop(backlog);
            if io::stdout().write_all(text.as_bytes()).is_err() {
                metrics::LOG_LINES_DROPPED.add(text.lines().count());
            }
            std::thread::sleep(GATHER);
        }
    })
}

/// Waits until every line is written, or `deadline`.
pub fn flush(deadline: Instant) {
    let patience = deadline.saturating_duration_since(Instant::now());
    drop(CHANGED.wait_timeout_while(lock(&BACKLOG), patience, |backlog| backlog.writer_awake));
}
