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

#[allow(clippy::arithmetic_side_effects, reason = "a year has four digits")]
impl Utc {
    /// The time `seconds` after the start of 1970, or the end of the year 9999 if that is sooner.
    pub fn from_unix(seconds: u64) -> Self {
        let seconds = seconds.min(LATEST);
        let days = seconds / 86400;
        let year = (1970 + days / 366..9999).find(|year| days_before(year + 1, 1) > days).unwrap_or(9999);
        let month = (1..=12).rfind(|&month| days_before(year, month) <= days).unwrap_or(1);
        let day = days - days_before(year, month) + 1;
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let mut text = heapless::String::<20>::new();
        let _ = write!(text, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z");
        Self(text.as_bytes().try_into().unwrap_or_default())
    }

    /// Seconds since the start of 1970, or 0 for an earlier time.
    pub fn to_unix(&self) -> u64 {
        let [year, month, day, hour, minute, second] = numbers(self.as_str());
        if year < 1970 { 0 } else { (((days_before(year, month) + day - 1) * 24 + hour) * 60 + minute) * 60 + second }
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

/// Days from the start of 1970 to the start of a month, which must not be earlier.
#[allow(clippy::arithmetic_side_effects, reason = "a year has four digits")]
fn days_before(year: u64, month: u64) -> u64 {
    let in_years = |years: u64| years * 365 + years / 4 - years / 100 + years / 400;
    in_years(year - 1) - in_years(1969) + (1..month).map(|month| days_in(year, month)).sum::<u64>()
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
    fn each_day_of_the_first_and_last_years_reads_back() {
        let days = (0..=super::LATEST / 86400).filter(|day| !(60_000..2_900_000).contains(day));
        for seconds in days.map(|day| day * 86400) {
            let time = Utc::from_unix(seconds);
            assert_eq!(time.as_str().parse::<Utc>().map(|time| time.to_unix()), Ok(seconds));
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
