//! A deterministic simulation of one station and three operators, with a hostile relay between
//! them and storage that fails. "How it is proved" in `docs/link.md` describes it.
//!
//! | File | Holds |
//! |---|---|
//! | `world` | the actions that a schedule is made of |
//! | `operator`, `host` | the programs around the two state machines |
//! | `storage`, `relay` | the disks and the network |
//! | `promises` | what is asserted |
//! | `calm` | the honest ending of every schedule, in which everything must be delivered |
//! | `random`, `search` | the two sources of schedules |
//! | `scenarios`, `calls`, `delivery`, `inbox`, `refusals` | single cases, each with a test of its own |

mod calls;
mod calm;
mod delivery;
mod host;
mod inbox;
mod operator;
mod promises;
mod random;
mod refusals;
mod relay;
mod scenarios;
mod search;
mod storage;
mod world;

use std::sync::LazyLock;

use super::Place;
use crate::{Identity, PublicIdentity};

/// Operator 0 is the anchor. The other two are members, of whom at most one is trusted at a time.
const OPERATORS: usize = 3;
const ANCHOR: usize = 0;
/// The station's place in `KEYS`, after the operators.
const STATION: usize = OPERATORS;

static KEYS: LazyLock<[Identity; OPERATORS + 1]> =
    LazyLock::new(|| core::array::from_fn(|index| Identity::from_bytes(&[8 * index as u8; 64])));
static PLACE: LazyLock<Place> =
    LazyLock::new(|| Place { estate: "payments".parse().unwrap(), station: "db".parse().unwrap() });

fn public(who: usize) -> &'static PublicIdentity {
    KEYS[who].public()
}

fn who(identity: &PublicIdentity) -> usize {
    KEYS.iter().position(|key| key.public() == identity).unwrap()
}

/// A number from the environment, for the long runs.
fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}
