//! What is known of one request: `ID.json`, which is also what `--json` prints.

use seal_bin::Failure;
use seal_core::Name;
use seal_core::link::{Order, Outcome, Request, RunId};
use serde::{Deserialize, Serialize};

use crate::estate::Estate;
use crate::screen;

pub const VERSION: u64 = 1;
pub const IN_DOUBT: &str = "in-doubt";

/// The exit codes for a step that gave none. `docs/control.md` lists them.
const TIMED_OUT: u8 = 124;
pub const REFUSED: u8 = 125;
const CANCELLED: u8 = 130;
const INTERRUPTED: u8 = 251;
const EXPIRED: u8 = 252;
const DOUBTED: u8 = 253;
pub const NO_ANSWER: u8 = 254;

/// Times are Unix milliseconds. `started` and `ended` are by the station's clock, if it has one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    pub id: String,
    pub station: String,
    /// `step`, `script`, or the name of another order.
    pub order: String,
    pub step: String,
    pub vars: Vec<String>,
    /// The fingerprint of the key that signed the request.
    pub author: String,
    pub sent: u64,
    pub expires: Option<u64>,
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// `None` while it is unanswered.
    pub outcome: Option<String>,
    pub exit: Option<u8>,
    pub detail: String,
    /// The header and footer of a stock station's log.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stock_facts: String,
}

impl Record {
    pub fn new(estate: &Estate, station: &Name, request: &Request<'_>) -> Self {
        let (order, step, vars) = match &request.order {
            Order::Step { name, script, vars, .. } => {
                let vars =
                    vars.iter().map(|(name, value)| format!("{name}={}", String::from_utf8_lossy(value))).collect();
                (if script.is_some() { "script" } else { "step" }, name.as_str(), vars)
            }
            Order::Cancel => ("cancel", "", vec![]),
            Order::Stop => ("stop", "", vec![]),
            Order::Token { .. } => ("token", "", vec![]),
            Order::Trust { .. } => ("trust", "", vec![]),
            Order::ListSteps => ("list-steps", "", vec![]),
            Order::NextKey => ("next-key", "", vec![]),
        };
        let (author, expires) = (estate.identity.public().fingerprint().to_string(), request.expires.checked_mul(1000));
        Self { order: order.into(), step: step.into(), vars, author, expires, ..Self::unknown(station, request.id) }
    }

    /// For a run that the station speaks of, and of which this machine has lost the request.
    pub fn unknown(station: &Name, id: RunId) -> Self {
        Self {
            version: VERSION,
            id: id.to_string(),
            station: station.to_string(),
            order: "unknown".into(),
            sent: seal_bin::unix_millis(),
            ..Self::default()
        }
    }

    /// Whether the station has answered. A request in doubt may yet be.
    pub fn is_answered(&self) -> bool {
        self.outcome.as_deref().is_some_and(|outcome| outcome != IN_DOUBT)
    }

    pub fn answer(&mut self, time: u64, outcome: Outcome, detail: &str) {
        (self.ended, self.outcome, self.detail) =
            (Some(time), Some(outcome.word().into()), detail.chars().take(2000).collect());
        self.exit = if let Outcome::Exited { code } = outcome { Some(code) } else { None };
    }

    /// The step and its variables, or the order.
    pub fn request(&self) -> String {
        if self.step.is_empty() {
            format!("({})", self.order)
        } else {
            self.vars.iter().fold(self.step.clone(), |text, var| text + " " + var)
        }
    }

    /// How it stands, in a word or two.
    pub fn state(&self) -> String {
        match (&self.outcome, self.exit) {
            (_, Some(code)) => format!("exit {code}"),
            (Some(outcome), None) => outcome.clone(),
            (None, None) => if self.started.is_some() { "running" } else { "queued" }.into(),
        }
    }

    pub fn exit_code(&self) -> u8 {
        self.exit.unwrap_or_else(|| self.complaint().map_or(0, |complaint| complaint.code))
    }

    /// What the engineer must be told, unless the step simply ended.
    pub fn complaint(&self) -> Option<Failure> {
        let Self { id, station, .. } = self;
        let (cause, next) = self.detail.split_once('\n').unwrap_or((&self.detail, ""));
        let (code, what, next) = match self.outcome.as_deref() {
            None => (NO_ANSWER, "has no answer yet".into(), format!("`heliograph watch {id}` waits for it")),
            Some("exited") if self.detail.is_empty() => return None,
            Some("exited") => (self.exit?, format!("ended, but {cause}"), String::new()),
            Some("cancelled") => (CANCELLED, "was cancelled, so its log is partial".into(), String::new()),
            Some("withdrawn") => (CANCELLED, "was cancelled before it started".into(), String::new()),
            Some("timed-out") => {
                (TIMED_OUT, "timed out, so its log is partial".into(), "give it a longer --timeout".into())
            }
            Some("interrupted") => (
                INTERRUPTED,
                format!("was interrupted when {station} went down, so its log is partial"),
                "it will not run again unless you send it again".into(),
            ),
            Some("expired") => {
                let (expired, clock) = (screen::time(self.expires.unwrap_or(0)), screen::time(self.ended.unwrap_or(0)));
                (
                    EXPIRED,
                    format!("never ran: it expired at {expired}, and the clock of {station} said {clock}"),
                    "send it again, perhaps with a longer --expires".into(),
                )
            }
            Some(IN_DOUBT) => (
                DOUBTED,
                "is in doubt: state was lost, and it may or may not have run".into(),
                "it is never sent again by itself; find out whether it ran before you repeat it".into(),
            ),
            Some("busy") => (
                REFUSED,
                format!("was refused: the inbox of {station} is full"),
                "send it again when `heliograph status` shows fewer requests".into(),
            ),
            Some("untrusted") => {
                (REFUSED, "was refused: your key has been revoked".into(), "ask the station's anchor".into())
            }
            Some("epoch-ended") => {
                (REFUSED, "never ran: the link started afresh while it waited".into(), "send it again".into())
            }
            Some("unreadable") => {
                (REFUSED, format!("was refused: {station} does not understand it"), "upgrade the station".into())
            }
            Some(_) => (REFUSED, format!("was refused: {cause}"), next.into()),
        };
        Some(Failure { cause: format!("{id} {what}"), next: Some(next).filter(|next| !next.is_empty()), code })
    }
}
