//! Times as documents spell them.

use core::fmt::{self, Write};
use core::str::FromStr;

/// A second in UTC, as in `2026-01-04T09:00:00Z`. Earlier times sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Utc([u8; 20]);

/// Why some text is not a [`Utc`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UtcError;

/// The last second of the year 9999.
const LATEST: u64 = 253_402_300_799;

impl Utc {
    /// The time `seconds` after the start of 1970, or the end of the year 9999 if that is sooner.
    pub fn from_unix(seconds: u64) -> Self {
        let seconds = seconds.min(LATEST);
        let (mut year, mut month, mut day) = (1970_u64, 1_u64, seconds / 86400);
        while let Some(rest) = day.checked_sub(days_in(year, month)) {
            (year, month, day) = (year.saturating_add(month / 12), (month % 12).saturating_add(1), rest);
        }
        let (day, hour, minute, second) = (day.saturating_add(1), seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let mut text = heapless::String::<20>::new();
        let _ = write!(text, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z");
        Self(text.as_bytes().try_into().unwrap_or_default())
    }

    /// Seconds since the start of 1970, or 0 for an earlier time.
    pub fn to_unix(&self) -> u64 {
        let [year, month, day, hour, minute, second] = numbers(self.as_str());
        let months = (1970..=year).flat_map(|year| (1..=12).map(move |month| (year, month)));
        let days: u64 = months.take_while(|&past| past < (year, month)).map(|(year, month)| days_in(year, month)).sum();
        let parts = [(1, day.saturating_sub(1)), (24, hour), (60, minute), (60, second)];
        let total = parts.iter().fold(days, |sum, &(scale, part)| sum.saturating_mul(scale).saturating_add(part));
        if year < 1970 { 0 } else { total }
    }

    /// The time as text.
    pub fn as_str(&self) -> &str {
        core::str::from_utf8(&self.0).unwrap_or_default()
    }
}

fn numbers(text: &str) -> [u64; 6] {
    [0..4, 5..7, 8..10, 11..13, 14..16, 17..19]
        .map(|at| text.get(at).and_then(|digits| digits.parse().ok()).unwrap_or(0))
}

fn days_in(year: u64, month: u64) -> u64 {
    match month {
        2 if year.is_multiple_of(400) || (year.is_multiple_of(4) && !year.is_multiple_of(100)) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

impl FromStr for Utc {
    type Err = UtcError;

    fn from_str(text: &str) -> Result<Self, UtcError> {
        let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        let [year, month, day, hour, minute, second] = numbers(text);
        let real = shape.eq(*b"0000-00-00T00:00:00Z")
            && (1..=12).contains(&month)
            && (1..=days_in(year, month)).contains(&day)
            && hour < 24
            && minute < 60
            && second < 60;
        text.as_bytes().try_into().ok().filter(|_| real).map(Self).ok_or(UtcError)
    }
}

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for UtcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time looks like 2026-01-04T09:00:00Z")
    }
}

impl core::error::Error for UtcError {}

#[cfg(test)]
mod tests {
    use super::Utc;

    #[test]
    fn times_are_those_of_the_calendar() {
        for (seconds, text) in [
            (0, "1970-01-01T00:00:00Z"),
            (951_868_799, "2000-02-29T23:59:59Z"),
            (1_767_517_200, "2026-01-04T09:00:00Z"),
            (4_107_542_400, "2100-03-01T00:00:00Z"),
            (u64::MAX, "9999-12-31T23:59:59Z"),
        ] {
            assert_eq!(Ok(Utc::from_unix(seconds)), text.parse());
            assert_eq!(Utc::from_unix(seconds).to_unix(), seconds.min(super::LATEST));
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in [
            "",
            "-",
            "2026-02-29T09:00:00Z",
            "2026-13-04T09:00:00Z",
            "2026-01-00T09:00:00Z",
            "2026-01-04T24:00:00Z",
            "2026-01-04T09:60:00Z",
            "2026-01-04T09:00:60Z",
            "2026-01-04 09:00:00Z",
            "2026-01-04T09:00:00+01:00",
        ] {
            assert!(text.parse::<Utc>().is_err(), "{text}");
        }
    }
}
