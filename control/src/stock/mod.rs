//! Driving one of stock heliograph's stations, which speak envelope v1.
//!
//! Whether a station is one is pinned in its settings, and nothing that arrives changes that. Its
//! runs are filed like any other, so `logs` and the rest need not know.
//!
//! | Module | Holds |
//! |---|---|
//! | `register` | `import`, and `station add --v1` |
//! | `ledger` | the counters and the unanswered requests, on disk |
//! | `request`, `log` | stock's documents |
//! | `send` | sending a request, and waiting for its answer |
//! | `inbox`, `filing` | putting replies in order, and what each one means |

mod filing;
mod inbox;
mod ledger;
mod log;
pub mod register;
mod request;
mod send;

use std::path::PathBuf;

pub use filing::Clerk;
pub use inbox::{MAX_SEALED, file_due, receive};
use ledger::Ledger;
use seal_bin::{Failure, Result, keys, trust_file};
use seal_core::hex::Hex;
use seal_core::link::RunId;
use seal_core::trust::{TrustedSet, field};
use seal_core::v1::Meta;
use seal_core::{Direction, Identity, Name};

use crate::estate::Estate;
use crate::mailbox::Mailbox;

/// What a stock station last said of itself.
pub struct Summary {
    pub state: &'static str,
    pub heard: Option<u64>,
    pub actions: Option<bool>,
    pub unanswered: Vec<RunId>,
    pub problem: Option<Failure>,
}

/// The caller holds the station's lock.
pub fn summary(Mailbox { estate, station, .. }: &Mailbox) -> Result<Summary> {
    let ledger = Ledger::load(estate, station)?;
    let said = |key| field(&ledger.status, key).filter(|value| !value.is_empty());
    let copy = trusted_set(estate, station)?.map(|set| Hex(&set.digest()).to_string());
    // A progress report leaves the trusted set out.
    let sets_differ = said("state").is_some() && said("progress").is_none() && said("trust") != copy.as_deref();
    Ok(Summary {
        state: match said("state") {
            None => "never heard",
            Some("running") => "running",
            Some("stopped") => "stopped",
            Some(_) => "idle",
        },
        heard: said("utc").and_then(log::millis),
        actions: said("actions").map(|actions| actions == "allowed"),
        unanswered: ledger.running.iter().map(|run| run.id).chain(ledger.open.iter().map(|open| open.id)).collect(),
        problem: sets_differ.then(|| {
            let members = said("trust-members").unwrap_or("it has none");
            Failure::new(format_args!("its trusted set differs from the copy here ({members})")).next(GIVE_SET)
        }),
    })
}

/// The key that the station trusts. A stock control has one for each station, so it may not be the estate's.
pub fn identity(estate: &Estate, station: &Name) -> Result<Identity> {
    let own = beside_settings(estate, station, "key");
    keys::load_identity(&if own.exists() { own } else { estate.key_path() })
}

/// The answer to whatever v1 has no way to do.
pub fn cannot(station: &Name, what: &str) -> Failure {
    Failure::new(format_args!("{station} is a stock station, and v1 cannot {what}"))
        .next("v2 can; docs/stock.md has the steps to move over")
}

const GIVE_SET: &str = "give a copy of the station's file to `heliograph station add --v1 --set FILE`";

/// Control's copy of the station's set. A stock station never sends its own.
fn trusted_set(estate: &Estate, station: &Name) -> Result<Option<Box<TrustedSet>>> {
    let path = beside_settings(estate, station, "trusted-set");
    path.exists().then(|| trust_file::load(&path).map(Box::new)).transpose()
}

fn beside_settings(estate: &Estate, station: &Name, kind: &str) -> PathBuf {
    estate.peer_path(station).with_extension(format!("v1-{kind}"))
}

fn meta<'a>(mailbox: &'a Mailbox, direction: Direction, seq: u64, kind: &'a str) -> Meta<'a> {
    Meta { estate: mailbox.estate.name.as_str(), station: mailbox.station.as_str(), direction, seq, kind }
}
