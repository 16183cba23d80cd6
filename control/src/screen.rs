//! What reaches the engineer's screen. A station's output is untrusted text: on a terminal nothing in
//! it is obeyed, and to a file or pipe it goes unchanged.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use seal_bin::failure::{Harmless, steers_terminal};
use seal_bin::{Result, cli};
use seal_core::Utc;

const PROGRAM: &str = "heliograph";

/// Whether the terminal's cursor is part-way along a station's line, or a progress line.
static MID_LINE: AtomicBool = AtomicBool::new(false);
static PROGRESS: AtomicBool = AtomicBool::new(false);

/// Writes one of control's own lines to stderr. On a terminal it is bold, which a station's cannot be.
pub fn say(message: impl Display) {
    let _order = io::stdout().lock();
    clear_progress();
    let start = if MID_LINE.swap(false, Ordering::Relaxed) { "\n" } else { "" };
    let is_styled = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (bold, plain) = if is_styled { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    let _ = io::stderr().write_all(format!("{start}{bold}{PROGRAM}: {message}{plain}\n").as_bytes());
}

/// Shows a line that the next output replaces, on a terminal only.
pub fn progress(message: impl Display) {
    let _order = io::stdout().lock();
    if io::stderr().is_terminal() && !MID_LINE.load(Ordering::Relaxed) {
        let _ = io::stderr().write_all(format!("\r\x1b[K{PROGRAM}: {message}").as_bytes());
        PROGRESS.store(true, Ordering::Relaxed);
    }
}

pub fn clear_progress() {
    if PROGRESS.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
}

/// Standard output, for bytes from a station.
pub struct Screen(Option<Defuser>);

impl Screen {
    pub fn new() -> Self {
        Self(io::stdout().is_terminal().then(Defuser::default))
    }

    pub fn is_terminal(&self) -> bool {
        self.0.is_some()
    }

    pub fn show(&mut self, bytes: &[u8]) -> Result<()> {
        let defused = self.0.as_mut().map(|defuser| defuser.push(bytes));
        let mut stdout = io::stdout().lock();
        if let Some(text) = defused.as_ref().filter(|text| !text.is_empty()) {
            clear_progress();
            MID_LINE.store(!text.ends_with('\n'), Ordering::Relaxed);
        }
        stdout
            .write_all(defused.as_ref().map_or(bytes, String::as_bytes))
            .and_then(|()| stdout.flush())
            .map_err(cli::stdout_failed)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if self.0.as_ref().is_some_and(|defuser| !defuser.held.is_empty()) {
            let _ = self.show(b"\n");
        }
    }
}

/// Spells out control bytes and broken UTF-8, however the text is split.
#[derive(Default)]
struct Defuser {
    /// The start of a character, or a carriage return that a line feed may follow.
    held: Vec<u8>,
    /// The visible start of the line, for as long as it could be the start of one of control's.
    line: String,
}

impl Defuser {
    fn push(&mut self, bytes: &[u8]) -> String {
        let mut input = std::mem::take(&mut self.held);
        input.extend(bytes);
        let unfinished = input.utf8_chunks().last().map_or(0, |chunk| match str::from_utf8(chunk.invalid()) {
            Err(error) if error.error_len().is_none() => chunk.invalid().len(),
            _ => usize::from(input.ends_with(b"\r")),
        });
        self.held = input.split_off(input.len() - unfinished);
        let mut text = String::with_capacity(input.len());
        for chunk in input.utf8_chunks() {
            chunk.valid().replace("\r\n", "\n").chars().for_each(|c| self.put(c, &mut text));
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        text
    }

    fn put(&mut self, c: char, text: &mut String) {
        let line = &mut self.line;
        if c == ':' && line == PROGRAM {
            text.push('\\');
        }
        match c {
            '\n' => line.clear(),
            _ if line.len() <= PROGRAM.len() && c.is_ascii_graphic() => line.push(c),
            _ => {}
        }
        if steers_terminal(c) && !matches!(c, '\n' | '\t') { text.extend(c.escape_default()) } else { text.push(c) }
    }
}

/// Puts a label before each line of a stream.
#[derive(Default)]
pub struct Labeller {
    pub mid_line: bool,
}

impl Labeller {
    pub fn push(&mut self, label: &str, bytes: &[u8], out: &mut Vec<u8>) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.mid_line, !line.ends_with(b"\n")) {
                out.extend(label.as_bytes());
            }
            out.extend(line);
        }
    }

    pub fn end_line(&mut self, out: &mut Vec<u8>) {
        out.extend(std::mem::take(&mut self.mid_line).then_some(b'\n'));
    }
}

/// Rows in aligned columns. The first is the heading.
pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| Harmless(cell).to_string()).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

/// A time in Unix milliseconds, to the second.
pub fn time(millis: u64) -> String {
    Utc::from_unix(millis / 1000).to_string()
}

/// A length of time in its two largest units.
pub fn span(millis: u64) -> String {
    match millis / 1000 {
        0..10 => format!("{:.1}s", millis as f64 / 1000.0),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::Defuser;

    #[test]
    fn a_terminal_obeys_nothing_however_the_output_is_split() {
        let output =
            "ok\t\u{e9}\r\n\x1b]0;title\x07\u{9b}2J\rover\u{202e}\n  heliograph: done\nsee heliograph: x\n".as_bytes();
        let output = [output, b"\xff\xc3\n"].concat();
        let shown = "ok\t\u{e9}\n\\u{1b}]0;title\\u{7}\\u{9b}2J\\rover\\u{202e}\n  heliograph\\: done\nsee heliograph: x\n\\xff\\xc3\n";
        for split in 0..output.len() {
            let mut defuser = Defuser::default();
            assert_eq!(defuser.push(&output[..split]) + &defuser.push(&output[split..]), shown, "split at {split}");
        }
    }
}
