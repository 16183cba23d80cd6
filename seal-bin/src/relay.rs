//! What the station and control both need in order to use a relay, short of the network itself:
//! its URL, the body of a post, and what each kind of trouble means.

use std::fmt::{self, Display};
use std::mem::{Discriminant, discriminant};
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use rand_core::Rng;
use seal_core::envelope::{MIN_BUFFER, OVERHEAD, Seed};
use seal_core::framing::{Post, post_len};
use seal_core::hex::Hex;
use seal_core::link::{Outbox, Outgoing, Place};
use seal_core::{Direction, Identity, PublicIdentity};

use crate::{Failure, Result};

/// The base URL of a relay: HTTPS, or plain HTTP to this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayUrl(String);

impl RelayUrl {
    /// The URL of a queue. `tag` selects a member's replies.
    pub fn queue(&self, place: &Place, tag: Option<[u8; 8]>, direction: Direction) -> String {
        let tag = tag.map(|tag| format!("~{}", Hex(&tag))).unwrap_or_default();
        format!("{self}/v1/{}/{}{tag}/{}", place.estate, place.station, direction.as_str())
    }

    /// A queue that belongs to nobody, for testing a station's token without taking a message.
    pub fn preflight(&self, place: &Place) -> String {
        format!("{self}/v1/{}/~heliograph-preflight/c2s?wait=0", place.estate)
    }

    pub fn host(&self) -> &str {
        split_authority(self.0.split_once("://").unwrap_or_default().1).0
    }

    pub fn is_plain(&self) -> bool {
        self.0.starts_with("http:")
    }
}

impl FromStr for RelayUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) =
            text.trim().trim_end_matches('/').split_once("://").ok_or("it must start with https://")?;
        if !rest.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/[]%+".contains(c)) {
            return Err("it may hold a host, a port and a path, and nothing else");
        }
        let (host, port) = split_authority(rest);
        if host.is_empty() || port.parse::<u16>().is_err() {
            return Err("its host or port is not valid");
        }
        let is_local = host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        match scheme.to_ascii_lowercase().as_str() {
            "http" if !is_local => {
                Err("plain http:// would expose the token, so it is allowed only to this machine; use https://")
            }
            scheme @ ("http" | "https") => Ok(Self(format!("{scheme}://{rest}"))),
            _ => Err("it must start with https://"),
        }
    }
}

/// The host and port of what follows `://`.
fn split_authority(rest: &str) -> (&str, &str) {
    let authority = rest.split('/').next().unwrap_or_default();
    let (host, port) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((authority, "443"));
    (host.trim_matches(['[', ']']), port)
}

impl Display for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Checks that a token can stand in an HTTP header. The error does not repeat it.
pub fn check_token(token: &str) -> Result<&str> {
    let token = token.trim();
    let is_plain =
        (1..=seal_core::token::MAX_TOKEN).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain
        .then_some(token)
        .ok_or_else(|| Failure::misuse("a token is one word of printable ASCII").next("copy it again"))
}

/// Seals `message` in one frame, as the body of a post.
pub fn post_body(
    message: &Outgoing,
    me: &Identity,
    to: &PublicIdentity,
    place: &Place,
    outbox: &dyn Outbox,
) -> Result<Vec<u8>> {
    let mut frame = vec![0; (message.padded_len() + OVERHEAD).max(MIN_BUFFER)];
    let body = Vec::with_capacity(post_len(message.seq(), message.sealed_len(place, to, frame.len())));
    let Ok(post) = Post::new(message.seq(), body);
    let sealed = message.seal((me, to), place, outbox, Seed::new(&mut crate::rng()), &mut frame, post);
    let Ok(body) = sealed
        .map_err(|error| Failure::new(format_args!("cannot seal a message to {}: {error:?}", to.fingerprint())))?
        .finish();
    Ok(body)
}

/// Why an exchange with the relay failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    Dns(String),
    Unreachable(String),
    Proxy(String),
    Tls(String),
    /// A poll was held for a while, and then dropped with no answer.
    PollCut(Duration),
    ReplyCut,
    /// Something that is not a relay answered, with this status, or 0 if it did not speak HTTP.
    Impostor(u16),
    Token(String),
    TooLarge,
    LeaseLapsed,
    Full(String),
    Server(u16, String),
}

impl Trouble {
    /// Judges an answer that was not the one wanted, from its status and the start of its body.
    pub fn from_answer(status: u16, body: &[u8]) -> Self {
        let refusal = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
        let reason: String = refusal["reason"].as_str().unwrap_or("no reason given").chars().take(64).collect();
        match status {
            401 => Self::Token(reason),
            407 => Self::Proxy("it demands a password".into()),
            410 => Self::LeaseLapsed,
            413 => Self::TooLarge,
            429 => Self::Full(reason),
            400 | 408 | 500.. => Self::Server(status, reason),
            _ => Self::Impostor(status),
        }
    }

    /// For a poll that failed after `held`: one that was connected for seconds was cut, not refused.
    #[must_use]
    pub fn after(self, held: Duration) -> Self {
        let was_dropped = matches!(self, Self::ReplyCut | Self::Server(408 | 502 | 504, _));
        if was_dropped && held >= Duration::from_secs(2) { Self::PollCut(held) } else { self }
    }

    /// Whether trying again is pointless until somebody changes a setting.
    pub fn needs_a_person(&self) -> bool {
        matches!(self, Self::Token(_) | Self::Tls(_))
    }

    pub fn failure(&self) -> Failure {
        let (cause, next) = match self {
            Self::Dns(why) => (
                format!("cannot look up the relay: {why}"),
                "check the relay's URL and this machine's DNS, or set https_proxy",
            ),
            Self::Unreachable(why) => (
                format!("cannot reach the relay: {why}"),
                "check that it is up and that the firewall lets this machine out, or set https_proxy",
            ),
            Self::Proxy(why) => {
                (format!("cannot get through the proxy: {why}"), "check https_proxy, and the user and password in it")
            }
            Self::Tls(why) => (
                format!("cannot trust the relay's certificate: {why}; this machine's clock says {}", crate::now()),
                "correct the clock if that is wrong; for a private CA, set CURL_CA_BUNDLE",
            ),
            Self::PollCut(held) => (
                format!("something between here and the relay cuts polls after {} s", held.as_secs()),
                "nothing is lost; a proxy time-out of 30 s or more would save requests",
            ),
            Self::ReplyCut => (
                "the relay's reply was cut short".into(),
                "nothing is lost; if it goes on, check the network and any proxy",
            ),
            Self::Impostor(0) => {
                ("something that does not speak HTTP answered in place of the relay".into(), "check the relay's URL")
            }
            Self::Impostor(status) => (
                format!("a web page or another service answered in place of the relay (HTTP {status})"),
                "check the relay's URL, and whether a proxy or portal wants a login",
            ),
            Self::Token(reason) => (
                format!("the relay refuses the token (HTTP 401, {reason})"),
                "check that the relay's HELIOGRAPH_RELAY_ESTATES has this estate, and that the token is neither lapsed nor revoked",
            ),
            Self::TooLarge => (
                "the relay, or a proxy before it, refuses a message as too large (HTTP 413)".into(),
                "allow bodies of 2 MiB there",
            ),
            Self::LeaseLapsed => (
                "a lease ran out before its messages were saved (HTTP 410)".into(),
                "nothing is lost; the next lease is longer",
            ),
            Self::Full(reason) => (
                format!("the relay has no room (HTTP 429, {reason})"),
                "nothing is lost; it clears when the other end collects",
            ),
            Self::Server(status, reason) => (
                format!("the relay is failing (HTTP {status}, {reason})"),
                "nothing is lost; if it goes on, look at the relay's log",
            ),
        };
        Failure::new(cause).next(next)
    }
}

/// Paces the retries of one kind of call.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// How long to wait after `trouble`: doubling from 0.1 s to 30 s, with jitter so that a fleet does not return at once.
    pub fn failed(&mut self, trouble: &Trouble) -> Duration {
        if matches!(trouble, Trouble::PollCut(_) | Trouble::LeaseLapsed) {
            return Duration::ZERO;
        }
        let longest = (100_u64 << self.failures.min(16)).min(30_000);
        self.failures += 1;
        Duration::from_millis(longest / 2 + crate::rng().next_u64() % (longest / 2))
    }

    pub fn succeeded(&mut self) {
        self.failures = 0;
    }

    /// Whether it has gone on for a few seconds, so that a command with somebody waiting should give up.
    pub fn is_persistent(&self) -> bool {
        self.failures >= 5
    }
}

/// The two things that a client does, which can fail apart.
#[derive(Clone, Copy)]
pub enum Call {
    Poll,
    Post,
}

/// Names each kind of trouble once, until it has cleared.
#[derive(Default)]
pub struct Complaints {
    is_failing: [bool; 2],
    named: Vec<Discriminant<Trouble>>,
    /// Kinds that come and go while the link works, and so never count as cleared.
    named_for_good: Vec<Discriminant<Trouble>>,
}

impl Complaints {
    /// What to say about a call that met `trouble`, or none, if that is news.
    pub fn note(&mut self, call: Call, trouble: Option<&Trouble>) -> Option<Failure> {
        use Trouble::{Full, LeaseLapsed, PollCut, ReplyCut, TooLarge};
        let recurs = matches!(trouble, Some(PollCut(_) | ReplyCut | TooLarge | LeaseLapsed | Full(_)));
        self.is_failing[call as usize] = trouble.is_some() && !recurs;
        let Some(trouble) = trouble else {
            let has_cleared = self.is_failing == [false; 2] && !std::mem::take(&mut self.named).is_empty();
            return has_cleared.then(|| Failure::new("the relay is answering again"));
        };
        let named = if recurs { &mut self.named_for_good } else { &mut self.named };
        (!named.contains(&discriminant(trouble))).then(|| {
            named.push(discriminant(trouble));
            trouble.failure()
        })
    }
}

/// The length of lease to ask for. A short one returns a crashed reader's messages soon; it grows
/// when the line proves too slow for it.
#[derive(Clone, Copy)]
pub struct LeaseLength(u32);

impl Default for LeaseLength {
    fn default() -> Self {
        Self(10)
    }
}

impl LeaseLength {
    pub fn lapsed(&mut self) {
        self.0 = (self.0 * 2).min(300);
    }
}

impl Display for LeaseLength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lease={}s", self.0)
    }
}
