//! What can go wrong between a client and its relay, and what a person is told of it.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use crate::Failure;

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
