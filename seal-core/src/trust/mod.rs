//! Trusted sets, in stock heliograph's format: who may send requests to one station.
//!
//! A [`TrustedSet`] has one anchor, which changes only on the station's machine, and members, which
//! change by signed documents. Each [`Change`] names the digest of the set that it changes, so it
//! applies once, to one station.
//!
//! ```
//! use seal_core::trust::{Change, Operation, TrustedSet};
//! use seal_core::{Identity, Utc};
//!
//! let (owner, alice) = (Identity::from_bytes(&[1; 64]), Identity::from_bytes(&[2; 64]));
//! let now = Utc::from_unix(1_800_000_000);
//! let mut set = TrustedSet::new("acme".parse()?, "db-a".parse()?, "owner".parse()?, *owner.public(), now);
//!
//! let sent = set.propose(Operation::Add, "alice".parse()?, *alice.public(), &owner, now)?.to_string();
//! set.apply(&Change::parse(&sent)?.ok_or("no change")?, now)?;
//! assert_eq!(set.active(alice.public()).ok_or("not trusted")?.name.as_str(), "alice");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod change;
mod set;
#[cfg(test)]
mod tests;

pub use change::{Change, Operation, Refusal};
pub use set::{Entry, Event, MAX_MEMBERS, SetError, TrustedSet};

/// The `key: value` lines of a stock document, trimmed.
pub fn fields(text: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')).map(|(key, value)| (key.trim(), value.trim()))
}

/// The value of `key` in a stock document. Where it is repeated, the last counts.
pub fn field<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    fields(text).rfind(|(found, _)| *found == key).map(|(_, value)| value)
}
