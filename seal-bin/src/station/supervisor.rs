//! The station's first thread: it starts what may run, ends what must, and decides when to exit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use seal_core::link::{Job, Order, Outcome};

use super::config::Options;
use super::host::{MAX_REQUEST, Shared, State};
use super::process::{self, Account};
use super::{capture, inbound, orders, outbound, say, steps};
use crate::{Failure, Result, signals};

/// With `--once`, a backlog above this is waited for while it shrinks, since it is not all at the relay.
const POSTABLE: u64 = 32 << 20;

/// Serves requests until told to stop.
pub fn serve(options: Options) -> Result<()> {
    let account = Account::choose(&options)?;
    process::protect_secrets();
    let shared = Arc::new(Shared::open(options)?);
    announce(&shared);
    start_threads(&shared).map_err(|error| {
        Failure::new(format_args!("cannot start a thread: {error}")).next("raise this user's process limit")
    })?;

    let mut buffer = vec![0; MAX_REQUEST];
    let (mut guard, mut said_goodbye, mut fault) = (shared.lock(), false, None);
    let mut backlog = (0, Instant::now());
    let why = loop {
        let state = &mut *guard;
        while !state.receiving && state.leaving.is_none() {
            let Some(job) = state.station.start(&mut state.host, &mut buffer, shared.now()) else { break };
            carry_out(&shared, state, job, account.as_ref());
        }
        let mut deadline = state.running.as_mut().and_then(|running| running.supervise(&state.station));
        if std::mem::replace(&mut fault, state.station.fault()) != fault {
            fault.inspect(|fault| say(format_args!("cannot record requests, so none will run: {fault}")));
        }

        if shared.options.once && state.has_served && state.has_polled && state.station.is_idle() && !state.receiving {
            if backlog.0 != state.host.backlog() {
                backlog = (state.host.backlog(), Instant::now());
            }
            deadline = Some(backlog.1 + Duration::from_secs(30));
            if backlog.0 < POSTABLE || deadline < Some(Instant::now()) {
                state.leave(Ok("done"), Outcome::Interrupted);
            }
        }
        if let Some((why, latest)) = state.leaving.clone() {
            if state.running.is_none() && !std::mem::replace(&mut said_goodbye, true) {
                state.station.stop(&mut state.host);
            }
            let is_done =
                said_goodbye && !state.posting && !state.acknowledging && !state.station.has_unsent(&mut state.host);
            // A post that is under way has curl's own time limits.
            let is_late = Instant::now() >= latest && (state.is_hurried || !state.posting);
            if is_done || is_late {
                break why;
            }
            deadline =
                deadline.into_iter().chain([latest]).filter(|&time| time > Instant::now() || !state.posting).min();
        }
        shared.notify();
        guard = shared.wait(guard, deadline);
    };
    // The lock stays held, so that no other thread touches the disk while the process exits.
    std::mem::forget(guard);
    why.map(say)
}

fn announce(shared: &Shared) {
    let state = &mut *shared.lock();
    let (place, url, options) = (&shared.place, &shared.url, &shared.options);
    let allowed = match (options.allow_actions, options.allow_scripts) {
        (true, true) => "actions and scripts are allowed",
        (true, false) => "actions are allowed",
        (false, _) => "read-only steps only",
    };
    say(format_args!("serving {}/{} through {url}; {allowed}", place.estate, place.station));
    say(format_args!("this station's fingerprint is {}", state.identity.public().fingerprint()));
    if shared.config.pending().is_ok_and(|secret| secret.is_some()) {
        say("the enrolment is pending until the engineer's next heliograph command");
    }
    let anchor = state.host.trusted.anchor().key;
    state.station.greet(&mut state.host, &anchor);
}

fn start_threads(shared: &Arc<Shared>) -> std::io::Result<()> {
    let (polling, posting, signalled) = (shared.clone(), shared.clone(), shared.clone());
    signals::on_interrupt(move |_| {
        signalled.update(|state| {
            state.is_hurried = true;
            state.leave(Ok("stopped by a signal"), Outcome::Interrupted);
        })
    })?;
    crate::link_thread().spawn(move || inbound::poll_for_ever(&polling))?;
    crate::link_thread().spawn(move || outbound::post_for_ever(&posting)).map(drop)
}

fn carry_out(shared: &Arc<Shared>, state: &mut State, Job { request, mut run }: Job<'_>, account: Option<&Account>) {
    let result = if let Order::Step { name, timeout, .. } = &request.order {
        state.has_served = true;
        let author = state.host.author(run.operator());
        say(format_args!("{} {name}, for {author}", run.id()));
        let approved = steps::approve(&request, &shared.options, &state.host.step_settings);
        match approved.and_then(|step| process::spawn(step, account, &state.host.step_settings, &author, run.id())) {
            Ok(started) => return capture::begin(shared, state, run, started, *timeout),
            Err(refusal) => Err(refusal),
        }
    } else {
        orders::obey(shared, state, &request, run.operator())
    };
    let (outcome, detail) = match result {
        Ok(reply)
            if state.station.output(&mut state.host, &mut run, reply.as_bytes(), shared.now().unix) == reply.len() =>
        {
            (Outcome::Exited { code: 0 }, String::new())
        }
        Ok(_) => (Outcome::Exited { code: 1 }, "it was done, but the station has no room for the reply".into()),
        Err(Failure { cause, next, .. }) => {
            (Outcome::Refused, next.iter().fold(cause, |cause, next| format!("{cause}\n{next}")))
        }
    };
    state.station.finish(&mut state.host, run, outcome, &detail, shared.now());
}
