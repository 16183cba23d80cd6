//! Every limit: its name, default and range, in one table that also writes `--help`.

use std::fmt::Write;
use std::time::Duration;

use super::source::{PREFIX, Source};
use crate::failure::Failure;
use crate::{api, gate, store};

/// Descriptors for the lanes, the spool and the listeners.
const SPARE_DESCRIPTORS: u64 = 192;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub api: api::Limits,
    pub gate: gate::Limits,
    pub store: store::Limits,
}

#[derive(Clone, Copy)]
enum Unit {
    Count,
    Bytes,
    Time,
}

struct Limit {
    name: &'static str,
    unit: Unit,
    default: &'static str,
    range: [&'static str; 2],
    about: &'static str,
}

macro_rules! limits {
    ($($name:ident: $unit:ident = $default:literal in $least:literal ..= $most:literal, $about:literal;)*) => {
        $(const $name: Limit =
            Limit { name: stringify!($name), unit: Unit::$unit, default: $default, range: [$least, $most], about: $about };)*
        const ALL: &[Limit] = &[$($name,)*];
    };
}

limits! {
    MAX_MESSAGE: Bytes = "8MiB" in "1" ..= "1GiB", "one message, decoded";
    MAX_RESPONSE: Bytes = "16MiB" in "1" ..= "2GiB", "the base64 in one answer, unless it is one message";
    MAX_NAME: Bytes = "128" in "1" ..= "1KiB", "an estate's or a station's name";
    MAX_DEPTH: Count = "256" in "1" ..= "65536", "messages in a queue";
    MAX_STATION_QUEUES: Count = "256" in "1" ..= "1000000000", "filled queues of a station, each way";
    MAX_ESTATE_QUEUES: Count = "100000" in "1" ..= "1000000000", "filled queues of an estate";
    MAX_STATION_BYTES: Bytes = "4GiB" in "4KiB" ..= "1024TiB", "stored for a station, each way";
    MAX_ESTATE_BYTES: Bytes = "256GiB" in "4KiB" ..= "1024TiB", "stored for an estate";
    MAX_DISK: Bytes = "1TiB" in "4KiB" ..= "1024TiB", "stored in all";
    MAX_MESSAGES: Count = "1000000" in "1" ..= "1000000000", "messages in all";
    RETENTION: Time = "7d" in "100ms" ..= "3650d", "how long a message waits for its reader";
    MAX_HEAD: Bytes = "8KiB" in "256" ..= "64KiB", "a request's head";
    MAX_CONNECTIONS: Count = "50000" in "1" ..= "10000000", "connections in all";
    MAX_ADDRESS_CONNECTIONS: Count = "4096" in "1" ..= "10000000", "from one address that have shown no token";
    MAX_BUFFERS: Bytes = "64MiB" in "128KiB" ..= "2GiB", "memory for requests in progress";
    HEAD_TIMEOUT: Time = "10s" in "100ms" ..= "1d", "to send a head";
    BODY_TIMEOUT: Time = "30s" in "100ms" ..= "1d", "a stall in a body or a reply";
    MIN_RATE: Bytes = "512" in "1" ..= "1GiB", "a second, for a body or a reply";
    IDLE_TIMEOUT: Time = "120s" in "100ms" ..= "365d", "between requests on a connection";
    POLL_HOLD: Time = "25s" in "100ms" ..= "25s", "how long a poll of an empty queue is held";
}

impl Limits {
    /// `descriptors` is how many the process may open.
    pub fn read(source: &mut Source, descriptors: u64) -> Result<Self, Failure> {
        let mut value = |limit: Limit| limit.read(source);
        let time = Duration::from_millis;
        Ok(Self {
            api: api::Limits {
                message_bytes: value(MAX_MESSAGE)?,
                response_bytes: value(MAX_RESPONSE)?,
                name_bytes: value(MAX_NAME)? as usize,
                hold: time(value(POLL_HOLD)?),
            },
            gate: gate::Limits {
                head_bytes: value(MAX_HEAD)? as usize,
                buffer_bytes: value(MAX_BUFFERS)? as usize,
                connections: value(MAX_CONNECTIONS)?.min(descriptors.saturating_sub(SPARE_DESCRIPTORS).max(1)) as usize,
                address_connections: value(MAX_ADDRESS_CONNECTIONS)? as usize,
                head_timeout: time(value(HEAD_TIMEOUT)?),
                stall_timeout: time(value(BODY_TIMEOUT)?),
                idle_timeout: time(value(IDLE_TIMEOUT)?),
                min_rate: value(MIN_RATE)?,
            },
            store: store::Limits {
                depth: value(MAX_DEPTH)? as usize,
                station_queues: value(MAX_STATION_QUEUES)?,
                estate_queues: value(MAX_ESTATE_QUEUES)?,
                station_bytes: value(MAX_STATION_BYTES)?,
                estate_bytes: value(MAX_ESTATE_BYTES)?,
                disk_bytes: value(MAX_DISK)?,
                messages: value(MAX_MESSAGES)?,
                retention: time(value(RETENTION)?),
            },
        })
    }

    pub fn help() -> String {
        ALL.iter().fold(String::new(), |mut help, Limit { name, default, about, .. }| {
            let _ = writeln!(help, "  {name:<24} {default:<8} {about}");
            help
        })
    }
}

impl Limit {
    fn read(&self, source: &mut Source) -> Result<u64, Failure> {
        let Self { name, unit, default, range: [least, most], .. } = *self;
        let value = unit.parse(source.take(name).as_deref().unwrap_or(default));
        value.filter(|_| (unit.parse(least)..=unit.parse(most)).contains(&value)).ok_or_else(|| {
            let kind = match unit {
                Unit::Count => "a whole number",
                Unit::Bytes => "a size",
                Unit::Time => "a duration",
            };
            let cause = format!("{PREFIX}{name} is not {kind} from {least} to {most}");
            Failure::misuse(cause, format!("write it like its default, {default}"))
        })
    }
}

impl Unit {
    /// Time is in milliseconds.
    fn parse(self, text: &str) -> Option<u64> {
        let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let scale = match (self, suffix.trim().to_ascii_lowercase().as_str()) {
            (Self::Count, "") | (Self::Bytes, "" | "b") | (Self::Time, "ms") => 1,
            (Self::Bytes, "k" | "kib") => 1 << 10,
            (Self::Bytes, "m" | "mib") => 1 << 20,
            (Self::Bytes, "g" | "gib") => 1 << 30,
            (Self::Bytes, "t" | "tib") => 1 << 40,
            (Self::Bytes, "kb") | (Self::Time, "" | "s") => 1000,
            (Self::Bytes, "mb") => 1000_u64.pow(2),
            (Self::Bytes, "gb") => 1000_u64.pow(3),
            (Self::Bytes, "tb") => 1000_u64.pow(4),
            (Self::Time, "m") => 60_000,
            (Self::Time, "h") => 3_600_000,
            (Self::Time, "d") => 86_400_000,
            _ => return None,
        };
        digits.parse::<u64>().ok()?.checked_mul(scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_states_every_limit_with_its_default() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/relay.md")).unwrap();
        for Limit { name, default, .. } in ALL {
            assert!(manual.contains(&format!("| `{name}` | {default} |")), "docs/relay.md is wrong about {name}");
        }
    }
}
