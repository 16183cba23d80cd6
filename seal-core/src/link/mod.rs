//! The link between one operator and one station. `docs/link.md` specifies it.
//!
//! Each end appends records to an [`Outbox`], and sends them until the other end reports that it
//! has them. [`Station`] and [`Control`] are the two state machines. They do no I/O: messages and
//! the time are arguments, and storage is a trait, so the rule that a thing is saved before it is
//! acted on is written here once for every platform.
//!
//! No monotonic time or position in an outbox comes near 2⁶⁴. Sums of them wrap, which is less code than saturating.

mod channel;
mod code;
mod control;
mod documents;
mod message;
mod outbox;
#[cfg(test)]
mod sim;
mod station;

pub use code::{Code, CodeError};
pub use control::{Control, Desk, MAX_OPEN, Receipt, SubmitError};
pub use documents::{Activity, Fault, Order, Outcome, Rejection, Reply, Request, RunId, Status, Vars};
pub use message::{Enrolment, MAX_RECORDS, Message, Opened, Outgoing, Place, SendError, open, queue_tag};
pub use outbox::{Mark, MemoryOutbox, Outbox, RECORD_OVERHEAD, remove};
pub use station::{Job, Machine, Run, Station};

/// The time, as the caller knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// Milliseconds on a clock that does not jump. Every deadline is on this clock.
    pub monotonic: u64,
    /// Milliseconds since 1970, if this machine has a calendar clock.
    pub unix: Option<u64>,
}
