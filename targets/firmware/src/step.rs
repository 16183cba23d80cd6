//! The steps that a firmware offers.

use seal_core::codec::{Encode, Sink};
use seal_core::link::Vars;

use crate::{Ended, Log};

/// `CONFIRM=yes` is one way in which an engineer confirms an action, so every step takes it.
const CONFIRM: &str = "CONFIRM";

/// A function that control may run. `App` is whatever the firmware passes to [`serve`](crate::Station::serve).
pub struct Step<App> {
    /// What an engineer types: 1 to 64 letters, digits, dots, hyphens or underscores.
    pub name: &'static str,
    /// Whether it changes anything.
    pub mode: Mode,
    /// One line for the list of steps.
    pub description: &'static str,
    /// The variables that it reads. A request that sets any other is refused.
    pub vars: &'static [&'static str],
    /// Writes the log and returns the exit code. It should pass on [`Ended`] with `?`.
    pub run: fn(&mut App, &mut Log) -> Result<u8, Ended>,
}

/// Whether a step changes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It only looks.
    ReadOnly,
    /// It changes something, and runs only if the engineer confirmed that.
    Action,
}

impl<App> Step<App> {
    /// Why it may not run as asked, if it may not.
    pub(crate) fn objection(&self, vars: Vars<'_>, confirmed: bool) -> Option<&'static str> {
        if self.mode == Mode::Action && !confirmed {
            Some("the step is an action, and was not confirmed")
        } else if vars.iter().any(|(name, _)| name != CONFIRM && !self.vars.contains(&name)) {
            Some("the step does not take one of those variables")
        } else {
            None
        }
    }
}

/// The steps as the JSON that answers a request for their list.
pub(crate) struct Listing<'a, App>(pub &'a [Step<App>]);

impl<App> Encode for Listing<'_, App> {
    fn encode(&self, out: &mut dyn Sink) {
        out.put(b"[");
        let mut opening = r#"{"name":"#;
        for step in self.0 {
            string(opening, step.name, out);
            string(r#","mode":"#, if step.mode == Mode::Action { "action" } else { "read-only" }, out);
            string(r#","description":"#, step.description, out);
            out.put(br#","env":["#);
            for (index, name) in step.vars.iter().enumerate() {
                string(if index == 0 { "" } else { "," }, name, out);
            }
            out.put(b"]}");
            opening = r#",{"name":"#;
        }
        out.put(b"]");
    }
}

/// Writes `before` as it is, then `text` as a JSON string.
fn string(before: &str, text: &str, out: &mut dyn Sink) {
    out.put(before.as_bytes());
    out.put(b"\"");
    for byte in text.bytes() {
        if matches!(byte, b'"' | b'\\') {
            out.put(b"\\");
        }
        out.put(&[byte.max(b' ')]);
    }
    out.put(b"\"");
}
