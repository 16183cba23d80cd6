//! The orders that act on receipt.

use std::sync::Arc;

use seal_core::link::{Order, Outcome, Request};
use seal_core::trust::Change;
use seal_core::{PublicIdentity, Verified};

use super::config::PENDING;
use super::host::{Shared, State};
use super::say;
use super::steps::{self, StepSettings};
use crate::{Failure, Result, keys, trust_file};

/// Carries out `request`, and returns its log.
pub fn obey(
    shared: &Shared,
    state: &mut State,
    request: &Verified<Request<'_>>,
    author: &PublicIdentity,
) -> Result<String> {
    let config = &shared.config;
    match request.order {
        Order::Token { .. } | Order::NextKey if *author != state.host.trusted.anchor().key => {
            Err(Failure::new("only the anchor may change a station's key or token")
                .next("ask the engineer who planted it"))
        }
        Order::Token { token } => {
            config.replace_token(token)?;
            shared.carrier.use_token(token)?;
            state.host.step_settings = StepSettings::load(config, &state.identity)?;
            state.station.enrolled();
            if std::fs::remove_file(PENDING).is_ok() {
                say("control has confirmed the enrolment");
            }
            Ok(String::new())
        }
        Order::NextKey => {
            let next = match state.next_identity.clone() {
                Some(next) => next,
                None => Arc::new(keys::generate(&config.next_key_path()?)?),
            };
            state.host.step_settings.hide_key(&next);
            Ok(format!("{}\n", state.next_identity.insert(next).public()))
        }
        Order::Trust { change } => {
            // From the file, so that what the owner has changed on the machine is not written over.
            let _lock = trust_file::lock(&config.trust_path());
            let mut set = config.trusted()?;
            if let Some(change) = change {
                let change =
                    Change::parse(change).map_err(Failure::new)?.ok_or_else(|| Failure::new("it holds no change"))?;
                set.apply(&change, crate::now()).map_err(Failure::new)?;
                trust_file::save(&set, &config.trust_path())?;
            }
            state.host.trusted = set;
            Ok(state.host.trusted.to_string())
        }
        Order::ListSteps => Ok(steps::list(&shared.options)),
        Order::Stop => {
            state.leave(Ok("stopped by control"), Outcome::Cancelled);
            Ok(String::new())
        }
        Order::Step { .. } | Order::Cancel => Err(Failure::new("that is not an order that acts on receipt")),
    }
}
