//! What control remembers of a stock station. Read and save it only under that station's lock.

use std::path::PathBuf;

use seal_bin::twin::Twin;
use seal_bin::{Because, Failure, Result};
use seal_core::Name;
use seal_core::link::RunId;
use serde::{Deserialize, Serialize};

use crate::estate::Estate;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The last number given to a request. `None` if the state was lost, which is never read as zero.
    pub sent: Option<u64>,
    /// The highest number taken from the station, and the latest lower ones that have not come.
    pub seen: u64,
    pub missing: Vec<u64>,
    /// Requests that no status has named yet, oldest first.
    pub open: Vec<Open>,
    pub running: Option<Running>,
    /// The newest status, as it came.
    pub status: String,
    /// The latest trust changes that the station has not confirmed.
    pub proposed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Open {
    #[serde(with = "hex_id")]
    pub id: RunId,
    pub kind: Kind,
    /// Until this Unix second, a newer request waits for the station to take this one.
    pub guarded_until: u64,
    /// [`Ledger::seen`] when it was sent.
    pub seen: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Step,
    Stop,
    Trust,
}

/// The run that the station is in. Logs carry no id, so this is how they find theirs.
#[derive(Serialize, Deserialize)]
pub struct Running {
    #[serde(with = "hex_id")]
    pub id: RunId,
    /// The number of the last status that named it, and the name that this gave its log.
    pub named_at: u64,
    pub log_name: String,
    pub has_log: bool,
}

impl Ledger {
    pub fn load(estate: &Estate, station: &Name) -> Result<Self> {
        let path = path(estate, station);
        let saved = Twin::open(&path, 0)?.1;
        saved.map_or(Ok(Self::default()), |saved| serde_json::from_slice(&saved).map_err(|_| Failure::newer(&path)))
    }

    pub fn save(&self, estate: &Estate, station: &Name) -> Result<()> {
        let (path, text) = (path(estate, station), serde_json::to_vec(self).map_err(Failure::new)?);
        Twin::open(&path, 0)?.0.save(&seal_core::codec::Raw(&text), true).cannot("write", &path)
    }

    /// How many messages numbered above `seq` have not come.
    pub fn missed_since(&self, seq: u64) -> usize {
        self.missing.iter().filter(|&&missing| missing > seq).count()
    }
}

/// Holds the ledger, and replies that wait for their turn.
pub fn directory(estate: &Estate, station: &Name) -> PathBuf {
    estate.links_dir.join(station.as_str()).join("v1")
}

fn path(estate: &Estate, station: &Name) -> PathBuf {
    directory(estate, station).join("ledger")
}

/// Drops all but the last `count` of `list`.
pub fn keep_last<T>(list: &mut Vec<T>, count: usize) {
    list.drain(..list.len().saturating_sub(count));
}

mod hex_id {
    use seal_core::link::RunId;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(id: &RunId, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<RunId, D::Error> {
        RunId::parse(<&str>::deserialize(from)?).ok_or_else(|| Error::custom("not a run's id"))
    }
}
