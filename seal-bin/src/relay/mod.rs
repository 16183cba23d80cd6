//! What the station and control both need in order to use a relay, short of the network itself.

mod address;
mod pacing;
mod post;
mod trouble;

pub use address::{RelayUrl, check_token};
pub use pacing::{Backoff, Polls};
pub use post::PostBody;
pub use trouble::{Call, Complaints, Trouble};
