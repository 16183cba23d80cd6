//! One thread that owns every public socket, in front of tiny_http.
//!
//! tiny_http has no limits or deadlines, and spends a thread on each connection. So the gate collects
//! a whole, well-framed request, passes it over one of a few private connections (the *lanes*), and
//! writes the reply back at the client's pace. It knows nothing of queues or tokens: the
//! [`Application`] says which heads to admit, and which requests to hold and ask about again.

pub mod body;
mod connection;
mod crowd;
mod event_loop;
pub mod head;
mod lanes;
mod reply;
mod turns;

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

pub(crate) use event_loop::{Gate, Remote};
pub(crate) use lanes::{BySpeed, Exchange, Exchanges};

use crate::refusal::Refusal;
use head::Head;

/// The largest body that the gate keeps in memory.
pub(crate) const SMALL_BODY: u64 = 16 << 10;

/// What the gate needs from whatever stands behind it. These run on the gate's thread, so they are quick.
pub(crate) trait Application {
    type Upload: Upload;

    fn limits(&self) -> Limits;

    /// Decides on a request before any of its body is taken.
    fn admit(&self, head: &Head<'_>, origin: Origin) -> Result<Admission<Self::Upload>, Refusal>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub head_bytes: usize,
    pub buffer_bytes: usize,
    pub connections: usize,
    pub address_connections: usize,
    pub head_timeout: Duration,
    pub stall_timeout: Duration,
    pub idle_timeout: Duration,
    /// Bytes a second, for a body and for a reply.
    pub min_rate: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub address: IpAddr,
    /// The index of the listener that took the connection.
    pub listener: u8,
}

pub(crate) struct Admission<U> {
    /// Whose share the connection counts against from now on. `None` leaves it with its address.
    pub party: Option<Party>,
    pub max_body: u64,
    /// The answer to a body over `max_body`.
    pub oversized: Refusal,
    /// Where the body goes in place of memory. Needed if it may exceed [`SMALL_BODY`].
    pub upload: Option<U>,
    /// Whether the answer waits for a disk. Such requests have lanes of their own.
    pub slow: bool,
}

/// Those who share connections and lanes fairly: groups with each other, then members within a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Party {
    Stranger { network: u64 },
    Known { group: u32, member: u64 },
}

/// Takes a large body as it arrives.
pub(crate) trait Upload: Send + 'static {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Refusal>;
}

/// The body of a reply, read as the client takes it, so that a slow client holds no copy.
pub(crate) trait Download: Send {
    fn len(&self) -> u64;

    /// Fills `buffer`, which does not reach past the end, from `position` on.
    fn read_at(&mut self, position: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// The memory that it holds.
    fn weight(&self) -> usize;

    /// Every byte was written, to a client that had not left. Otherwise it is only dropped.
    fn written(self: Box<Self>);
}

/// What the application leaves with the gate beside a reply.
enum Attachment {
    Download(Box<dyn Download>),
    /// Discard the reply, and ask again on a wake-up or at `until`. The guard is dropped once the
    /// next answer has come or the client has left.
    Hold {
        until: Instant,
        guard: Box<dyn Send>,
    },
}
