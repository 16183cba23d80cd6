//! What a method and a target ask for.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use seal_core::Direction;

use crate::refusal::Refusal;
use crate::store::QueueName;

const MAX_LEASE: Duration = Duration::from_secs(5 * 60);

/// A call that the relay knows.
#[derive(Debug)]
pub enum Route<'a> {
    /// `/`
    Root,
    /// `/health`
    Health,
    /// `/version`
    Version,
    /// `/metrics`
    Metrics,
    /// Something under `/v1/`.
    Queue(Arc<QueueName>, Operation<'a>),
}

/// What a call does with its queue.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Add a message.
    Post,
    /// Take messages. The query is judged after the token, by [`Poll::parse`].
    Poll(&'a str),
    /// Delete the messages of a lease.
    Ack,
}

/// The query of a poll.
#[derive(Debug, PartialEq, Eq)]
pub struct Poll {
    /// Whether an empty queue holds the call.
    pub wait: bool,
    /// The most messages to take.
    pub limit: usize,
    /// How long they stay hidden. `None` deletes them once they are written.
    pub lease: Option<Duration>,
}

impl<'a> Route<'a> {
    /// Reads a request line. No name may be over `max_name` bytes.
    pub fn parse(method: &str, target: &'a str, max_name: usize) -> Result<Self, Refusal> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let page = |page| if matches!(method, "GET" | "HEAD") { Ok(page) } else { Err(Refusal::WrongMethod) };
        let (estate, station, direction, ack) = match path.splitn(7, '/').collect::<Vec<_>>()[..] {
            ["", ""] => return page(Self::Root),
            ["", "health"] => return page(Self::Health),
            ["", "version"] => return page(Self::Version),
            ["", "metrics"] => return page(Self::Metrics),
            ref segments @ ["", "v1", estate, station, direction, ref rest @ ..]
                if matches!(rest, [] | ["ack"]) && !segments[1..].contains(&"") =>
            {
                (estate, station, direction, !rest.is_empty())
            }
            _ => return Err(Refusal::NotFound),
        };
        let operation = match (method, ack) {
            ("POST", false) => Operation::Post,
            ("GET", false) => Operation::Poll(query),
            ("POST", true) => Operation::Ack,
            _ => return Err(Refusal::WrongMethod),
        };
        let direction =
            Direction::parse(&percent_decode_str(direction).decode_utf8_lossy()).ok_or(Refusal::BadRoute)?;
        let name = |segment| match percent_decode_str(segment).decode_utf8() {
            Ok(name) if name.len() <= max_name => Ok(name.into()),
            Ok(_) => Err(Refusal::NameTooLong),
            Err(_) => Err(Refusal::BadRoute),
        };
        Ok(Self::Queue(Arc::new(QueueName { estate: name(estate)?, station: name(station)?, direction }), operation))
    }
}

impl Poll {
    /// Reads a query. The first value of each name counts.
    pub fn parse(query: &str) -> Result<Self, Refusal> {
        let value = |name: &str| {
            let value = query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            percent_decode_str(value.unwrap_or_default()).decode_utf8_lossy()
        };
        Ok(Self {
            wait: value("wait") != "0",
            limit: value("limit").parse().ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX),
            lease: match &*value("lease") {
                "" | "0" => None,
                text => Some(lease(text).ok_or(Refusal::BadLease)?),
            },
        })
    }
}

/// `0s` is refused: whoever writes it means a lease, and must not get a read that deletes.
fn lease(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(['m', 's', 'h']);
    let seconds = match &text[number.len()..] {
        "ms" => 0.001,
        "s" | "" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    let plain = number.splitn(2, '.').all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()));
    let duration = Duration::try_from_secs_f64(number.parse::<f64>().ok().filter(|_| plain)? * seconds).ok()?;
    (!duration.is_zero() && duration <= MAX_LEASE).then_some(duration)
}
