//! A relay's URL, and the token for it. Both are checked here, so that they are safe in a request.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use seal_core::Direction;
use seal_core::hex::Hex;
use seal_core::link::Place;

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
