//! The verbs of `heliograph`.

mod bundle;
mod doctor;
mod logs;
mod plant;
mod run;
mod setup;
mod status;
mod trust;

use std::sync::Arc;
use std::time::Duration;

pub use plant::pinned;
use seal_bin::cli::{Args, Flag, Program, Verb, parse_duration, print_json};
use seal_bin::{Failure, Result, signals};
use seal_core::Name;
pub use setup::token;

use crate::estate::Estate;
use crate::mailbox::Mailbox;
use crate::session::Session;

pub static PROGRAM: Program = Program {
    name: "heliograph",
    about: "Runs a step on a machine that nobody can log into, and gets its whole log back.",
    verbs: &[
        setup::INIT,
        setup::PUBLIC,
        setup::ESTATES,
        crate::stock::register::IMPORT,
        plant::PLANT,
        plant::ADD,
        plant::VERIFY,
        plant::REVOKE,
        plant::TOKEN,
        plant::ROTATE,
        run::RUN,
        run::SEND,
        run::WATCH,
        run::CANCEL,
        run::STOP,
        status::STEPS,
        status::STATUS,
        status::STATIONS,
        logs::LOGS,
        logs::PRUNE,
        trust::SHOW,
        trust::ADD,
        trust::REVOKE,
        doctor::DOCTOR,
        Verb::manual(|args| PROGRAM.write_manual(args)),
    ],
};

const ESTATE: Flag = Flag::with("estate", "NAME", "the estate, if there is more than one").short('e');
const STATION: Flag = Flag::with("station", "NAME", "the station, if there is more than one").short('s');
const JSON: Flag = Flag::switch("json", "report as JSON");
const WAIT: Flag = Flag::with("wait", "DURATION", "how long to wait for the station to confirm (default 30s)");

fn estate(args: &Args) -> Result<Arc<Estate>> {
    Estate::open(args.text("estate")?)
}

/// A session with the station that `-s` names, or the only one.
fn session(args: &Args) -> Result<Session> {
    let estate = estate(args)?;
    session_with(&estate, &estate.station(args.text("station")?)?)
}

fn session_with(estate: &Arc<Estate>, station: &Name) -> Result<Session> {
    Mailbox::new(estate, station).map(Session::new)
}

/// The station that `-s` names, for verbs that otherwise mean all of them.
fn named_station(estate: &Estate, args: &Args) -> Result<Option<Name>> {
    args.text("station")?.map(|name| estate.station(Some(name))).transpose()
}

fn wait(args: &Args) -> Result<Duration> {
    Ok(args.parsed("wait", parse_duration)?.unwrap_or(Duration::from_secs(30)))
}

/// Calls `handle` at each Ctrl-C. SIGTERM only leaves, as a closed laptop would, and the step goes on.
pub fn on_ctrl_c(handle: impl Fn() + Send + Clone + 'static) -> Result<()> {
    signals::on_interrupt(move |is_ctrl_c| if is_ctrl_c { handle() } else { std::process::exit(143) })
        .map_err(|error| Failure::new(format_args!("cannot watch for Ctrl-C: {error}")))
}
