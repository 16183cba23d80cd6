//! Stock's log: a header, a time before each line of output, and a footer.

use seal_core::Utc;
use seal_core::trust::field;

const RULE: [u8; 60] = [b'='; 60];
const DAY: u64 = 86_400_000;

pub struct Log<'a> {
    /// The header and the footer.
    pub facts: String,
    body: &'a [u8],
}

impl<'a> Log<'a> {
    /// Text that is not laid out as expected is all taken as output, so that none is lost.
    pub fn parse(text: &'a [u8]) -> Self {
        let lines = |bytes: &'a [u8]| bytes.split_inclusive(|&byte| byte == b'\n');
        let header = block(lines(text));
        let footer = block(lines(&text[header..]).rev());
        let facts = [&text[..header], &text[text.len() - footer..]].concat();
        let facts = String::from_utf8_lossy(&facts);
        let facts = facts.lines().filter(|line| line.contains(':')).flat_map(|line| [line.trim(), "\n"]).collect();
        Self { facts, body: &text[header..text.len() - footer] }
    }

    /// The start time as the log's name has it, such as `20260104T090000Z`.
    pub fn stamp(&self) -> Option<&str> {
        field(&self.facts, "started UTC").filter(|stamp| stamp.len() == 16 && stamp.is_ascii())
    }

    /// When it started, in Unix milliseconds.
    pub fn started(&self) -> Option<u64> {
        let at = self.stamp()?;
        millis(&format!("{}-{}-{}:{}:{}", &at[..4], &at[4..6], &at[6..11], &at[11..13], &at[13..]))
    }

    /// Each line of output, with when it was read. A snapshot may end part-way through one.
    pub fn lines(&self, is_whole: bool) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut time = self.started().unwrap_or_else(seal_bin::unix_millis);
        let lines = self.body.split_inclusive(|&byte| byte == b'\n');
        lines.filter(move |line| is_whole || line.ends_with(b"\n")).map(move |line| {
            let Some((of_day, output)) = stamped(line) else { return (time, line) };
            // The stamps have no date, so a large step back is midnight, and a small one the clock being set.
            let today = time - time % DAY + of_day;
            time = if today + DAY / 24 < time { today + DAY } else { today };
            (time, output)
        })
    }
}

/// A time in a status, in Unix milliseconds.
pub fn millis(text: &str) -> Option<u64> {
    text.parse::<Utc>().ok().map(|time| time.to_unix() * 1000)
}

/// The length of the ruled block that `lines` start with, and of one blank line beyond it.
fn block<'a>(lines: impl Iterator<Item = &'a [u8]>) -> usize {
    let (mut lines, mut length, mut rules) = (lines.take(64), 0, 0);
    while let Some(line) = lines.next() {
        length += line.len();
        rules += usize::from(line.trim_ascii_end() == RULE);
        match rules {
            _ if length > 8 << 10 || stamped(line).is_some() => break,
            0 => break,
            1 => {}
            _ => return length + lines.next().filter(|line| line.trim_ascii().is_empty()).map_or(0, <[u8]>::len),
        }
    }
    0
}

/// The time of day in milliseconds, and the output, of a line such as `09:14:02 | text`.
fn stamped(line: &[u8]) -> Option<(u64, &[u8])> {
    let (clock, rest) = line.split_at_checked(8)?;
    let output = rest.strip_prefix(b" | ")?;
    Some((millis(&format!("1970-01-01T{}Z", str::from_utf8(clock).ok()?))?, output))
}
