//! Envelope v2: a stream that is signed, then encrypted. `docs/envelope.md` specifies it.
//!
//! ```
//! use seal_core::Identity;
//! use seal_core::envelope::{Context, Opener, Sealer, Seed};
//! # let mut rng = rand_core::UnwrapErr(getrandom::SysRng);
//!
//! let (alice, bob) = (Identity::generate(&mut rng), Identity::generate(&mut rng));
//! let (mut frame, mut sealed) = ([0; 512], Vec::new());
//! let context = Context::Stream { label: "backup" };
//! let mut sealer = Sealer::new(&alice, &[*bob.public()], &context, Seed::new(&mut rng), &mut frame, &mut sealed)?;
//! sealer.write(b"disk ok")?;
//! sealer.finish()?;
//!
//! let (mut span, mut source) = ([0; 1024], &sealed[..]);
//! let (mut opener, first) = Opener::new(&bob, alice.public(), "backup", &mut source, &mut span)?;
//! assert_eq!(*first, b"disk ok");
//! assert!(opener.next_span(&mut source, &mut span)?.is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod context;
mod error;
mod frame;
mod header;
mod open;
mod pair;
mod seal;

pub use context::{Context, Epoch, Kind, Route};
pub use error::{Field, OpenError, Refusal, SealError};
pub use header::Seed;
pub use open::{Data, Opener, SealedSpan, Spans};
pub(crate) use open::{Opening, Preamble};
pub use seal::{Sealer, Slot, Slots, sealed_len};

/// The most data that one signature covers.
pub const MAX_SPAN: usize = 1 << 20;
/// The most recipients of one stream.
pub const MAX_RECIPIENTS: usize = 16;
/// The longest label of a stream, in bytes.
pub const MAX_LABEL: usize = 255;
/// The smallest buffer that a [`Sealer`] takes.
pub const MIN_BUFFER: usize = 512;
/// What a buffer needs beyond the data of a span, to seal it in one frame or to open it.
pub const OVERHEAD: usize = frame::HEAD + MAX_PREAMBLE + frame::SIGNATURE + frame::TAG;

/// An identity, then a stream's context with the longest label. A link's context is shorter.
const MAX_PREAMBLE: usize = 64 + 1 + 4 + MAX_LABEL;
