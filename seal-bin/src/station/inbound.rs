//! The thread that polls the relay, and gives what verifies to the station.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use seal_core::Direction;
use seal_core::envelope::{OVERHEAD, Refusal};
use seal_core::framing::{self, Delivery};
use seal_core::link::{self, Machine, Opened, Outcome, Rejection};

use super::host::{MAX_REQUEST, Shared, State};
use super::say;
use crate::relay::{Call, Polls, Trouble};
use crate::{Because, Failure, Result, files};

/// The largest request, with its padding and envelope.
const MAX_SEALED: usize = MAX_REQUEST + (16 << 10);

pub fn poll_for_ever(shared: &Shared) -> ! {
    let queue = shared.url.queue(&shared.place, None, Direction::ToStation);
    let mut polls = Polls::default();
    loop {
        let began = Instant::now();
        // `--once` must see what is waiting before it leaves, without waiting out a poll to do so.
        let is_glance = shared.options.once && !shared.lock().has_polled;
        match poll(shared, &queue, &format!("{polls}{}", if is_glance { "&wait=0" } else { "" })) {
            Ok(deliveries) => {
                polls.succeeded();
                shared.note(Call::Poll, None);
                shared.update(|state| state.has_polled = true);
                if deliveries == 0 && !is_glance {
                    shared.update(|state| state.has_served = true);
                    // A relay that does not hold polls must not make this a busy loop.
                    thread::sleep(Duration::from_secs(1).saturating_sub(began.elapsed()));
                }
            }
            Err(_) if shared.lock().leaving.is_some() => thread::sleep(Duration::from_secs(1)),
            Err(trouble) => {
                match trouble {
                    Trouble::PollCut(_) => shared.update(|state| state.has_served = true),
                    _ if shared.options.once && polls.keep_failing() && shared.lock().running.is_none() => {
                        shared.update(|state| state.leave(Err(trouble.failure()), Outcome::Interrupted));
                    }
                    _ => {}
                }
                shared.note(Call::Poll, Some(&trouble));
                thread::sleep(polls.failed(&trouble));
            }
        }
    }
}

/// One poll. Whatever it delivers is saved or refused before the relay is told to delete it.
fn poll(shared: &Shared, queue: &str, query: &str) -> Result<usize, Trouble> {
    let (mut text, mut span) = (vec![0; framing::buffer_for(MAX_SEALED)], vec![0; MAX_SEALED + OVERHEAD]);
    let (began, mut deliveries) = (Instant::now(), 0);
    let answer = shared.carrier.get(&format!("{queue}?{query}"), |body| {
        let mut deliver = |delivery: Delivery<'_>| {
            deliveries += 1;
            let mut state = shared.lock();
            state.receiving = true;
            receive(shared, &mut state, delivery, &mut span);
        };
        framing::read_answer(body, &mut text, &mut deliver).ok()
    });
    // The next request may start now; only leaving has to wait for the acknowledgement.
    shared.update(|state| (state.receiving, state.acknowledging) = (false, deliveries > 0));
    let acknowledged = answer.map_err(|trouble| trouble.after(began.elapsed())).and_then(|lease| match lease {
        Some(lease) => shared.carrier.post(&format!("{queue}/ack"), &framing::acknowledgement(&lease).concat(), 200),
        None => Ok(()),
    });
    shared.update(|state| state.acknowledging = false);
    acknowledged.map(|()| deliveries)
}

fn receive(shared: &Shared, state: &mut State, delivery: Delivery<'_>, span: &mut [u8]) {
    let Delivery::Message { seq, body } = delivery else {
        return refuse(state, "it is not a message, or is too large");
    };
    let anchor = state.host.trusted.anchor().key;
    if let Some(next) = state.next_identity.clone()
        && link::open(&next, &shared.place, Direction::ToStation, &|sender| *sender == anchor, (seq, body), span)
            .is_ok()
    {
        match adopt_next_key(shared) {
            Ok(()) => (state.identity, state.next_identity) = (next, None),
            Err(failure) => say(failure),
        }
    }
    let opened = link::open(
        &state.identity,
        &shared.place,
        Direction::ToStation,
        &|sender| state.host.trusts(sender),
        (seq, body),
        span,
    );
    match opened {
        Ok(Opened::Message(message)) => {
            if let Err(why) = state.station.receive(&mut state.host, &message, shared.now()) {
                let cause = match why {
                    Rejection::Used => "control refused the enrolment: another station has already used this code",
                    Rejection::Lapsed => "control refused the enrolment: the code had lapsed",
                };
                state.leave(
                    Err(Failure::new(cause).next("ask the engineer for a new code, and enrol again")),
                    Outcome::Interrupted,
                );
            }
        }
        Ok(Opened::Enrolment(_)) => refuse(state, "it is an enrolment"),
        Err(Refusal::WrongSender(claimed)) => {
            let trusted = anchor.fingerprint();
            refuse(
                state,
                format_args!("it claims to be from {claimed}, who is not trusted here; RELAY_PEER is {trusted}"),
            );
        }
        Err(Refusal::NotForMe) => {
            let me = state.identity.public().fingerprint();
            refuse(state, format_args!("it is sealed to another key, or damaged; this station's key is {me}"));
        }
        Err(refusal) => refuse(state, refusal),
    }
}

/// Counts rubbish, and logs less of it the more there is.
fn refuse(state: &mut State, why: impl std::fmt::Display) {
    let count = state.station.count_rubbish();
    if count.is_power_of_two() {
        say(format_args!("ignored a delivery ({count} so far): {why}"));
    }
}

fn adopt_next_key(shared: &Shared) -> Result<()> {
    let path = shared.config.key_path()?;
    fs::rename(shared.config.next_key_path()?, &path)
        .and_then(|()| files::sync_dir(files::parent(&path)))
        .cannot("replace", &path)?;
    say("control has taken the new key, and the old one is gone");
    Ok(())
}
