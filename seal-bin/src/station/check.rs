//! `heliograph-station check`: every problem in one go, taking no waiting message.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use seal_core::Direction;
use seal_core::token::Token;

use super::carrier::Carrier;
use super::config::{Config, Options, STATE};
use super::process::Account;
use super::steps::{self, StepSettings};
use crate::checks::{self, Checks};
use crate::relay::Trouble;
use crate::twin::Twin;
use crate::{Failure, Result};

pub fn check(options: &Options) -> Checks {
    let mut checks = Checks::default();
    checks.add("checksum", Ok("heliograph-seal is the pinned build"));
    checks.add("user", Account::choose(options).map(|_| "steps will not run as root by accident"));
    checks.add("clock", checks::clock());
    let Some(config) = checks.keep("settings", Config::load(), |_| "readable".into()) else { return checks };
    let place = checks.keep("names", config.place(), |place| format!("{}/{}", place.estate, place.station));
    let identity = checks.keep(
        "key",
        config.identity().and_then(|identity| checks::private(&config.key_path()?).map(|()| identity)),
        |identity| identity.public().fingerprint().to_string(),
    );
    let peer = checks.keep("control", config.peer(), |peer| peer.fingerprint().to_string());
    let token = checks.keep("token", config.token(), |_| "set".into());
    if let (Some(peer), Some(token)) = (&peer, token.as_deref().and_then(Token::parse))
        && token.verify(peer.signing_key()).is_none()
        && identity.as_ref().is_none_or(|identity| token.verify(identity.public().signing_key()).is_none())
    {
        let cause = "RELAY_PEER did not sign this station's token, so it is probably the wrong key";
        checks
            .add::<&str>("control", Err(Failure::new(cause).next("compare it with the output of `heliograph public`")));
    }
    if place.is_some() && peer.is_some() {
        checks.add("trust", config.trusted().map(|set| set.members_line().to_string()));
    }
    if let Some(identity) = &identity {
        checks.add("redaction", StepSettings::load(&config, identity).map(|_| "on"));
    }
    let problems = steps::problems();
    if problems.is_empty() {
        checks.add("steps", Ok("every step can run"));
    }
    problems.into_iter().for_each(|problem| checks.add::<&str>("steps", Err(problem)));
    checks.add("state", state());
    checks.add("disk", checks::disk(Path::new(".")));

    let Some(url) = checks.keep("url", config.url(), ToString::to_string) else { return checks };
    let Some(carrier) = checks.keep("shell", Carrier::new(&options.carrier), |_| "sh runs".into()) else {
        return checks;
    };
    let is_ready = token.is_some_and(|token| carrier.use_token(&token).is_ok());
    let health = carrier.get(&format!("{url}/health"), |body| checks::is_health(body.start()).then_some(()));
    if checks.relay(health)
        && let Some(place) = place.filter(|_| is_ready)
    {
        // A lease that nobody holds cannot be acknowledged, but the relay judges the token first.
        let ack = format!("{}/ack", url.queue(&place, None, Direction::ToStation));
        let accepted = carrier.post(&ack, br#"{"lease":"check"}"#, 410);
        checks.add(
            "access",
            accepted.map(|()| "the relay accepts the token").map_err(|trouble: Trouble| trouble.failure()),
        );
    }
    if config.pending().is_ok_and(|secret| secret.is_some()) {
        checks.add("enrolment", Ok("pending until the engineer's next heliograph command"));
    }
    checks
}

fn state() -> Result<&'static str> {
    let directory = Path::new(STATE);
    let Ok(found) = directory.metadata() else { return Ok("none yet") };
    if found.uid() != rustix::process::geteuid().as_raw() {
        return Err(Failure::new(format_args!("{STATE}/ belongs to another user"))
            .next("run the station as that user, or change the owner of this directory's files"));
    }
    Ok(match Twin::open(&directory.join("ledger"), 0)?.1 {
        Some(_) => "whole",
        None => "lost; the link will start a new epoch by itself",
    })
}
