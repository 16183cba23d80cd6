//! Who holds how many connections, and so who gives one up when there are too many.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Party;
use super::connection::Id;

impl Party {
    /// An IPv6 subscriber has a whole /64 to draw addresses from.
    pub(super) fn at(address: IpAddr) -> Self {
        let network = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
        };
        Self::Stranger { network }
    }

    /// All strangers are one group.
    pub(super) fn group(self) -> Option<u32> {
        match self {
            Self::Stranger { .. } => None,
            Self::Known { group, .. } => Some(group),
        }
    }
}

#[derive(Default)]
pub struct Crowd {
    /// Ids sort by age.
    connections: BTreeSet<(Party, Id)>,
    counts: BTreeMap<Party, u32>,
    groups: BTreeMap<Option<u32>, Group>,
}

#[derive(Default)]
struct Group {
    count: usize,
    by_count: BTreeSet<(u32, Party)>,
}

impl Crowd {
    pub fn join(&mut self, party: Party, id: Id) {
        self.connections.insert((party, id));
        self.recount(party, 1);
    }

    pub fn leave(&mut self, party: Party, id: Id) {
        self.connections.remove(&(party, id));
        self.recount(party, -1);
    }

    pub fn count(&self, party: Party) -> usize {
        self.counts.get(&party).map_or(0, |&count| count as usize)
    }

    pub fn oldest(&self, party: Party) -> Option<Id> {
        self.connections.range((party, Id::FIRST)..).next().filter(|found| found.0 == party).map(|found| found.1)
    }

    /// The oldest connection of the largest member of the largest group. Strangers go first, down to
    /// an eighth of the crowd: every client is one until its first head has arrived.
    pub fn most_expendable(&self) -> Option<Id> {
        let strangers = self.groups.get(&None).filter(|group| group.count > self.connections.len() / 8);
        let group = strangers.or_else(|| self.groups.values().max_by_key(|group| group.count))?;
        self.oldest(group.by_count.last()?.1)
    }

    fn recount(&mut self, party: Party, change: i8) {
        let group = self.groups.entry(party.group()).or_default();
        let before = self.counts.remove(&party).unwrap_or(0);
        let after = before.saturating_add_signed(change.into());
        group.count = group.count.saturating_add_signed(change.into());
        group.by_count.remove(&(before, party));
        if after > 0 {
            self.counts.insert(party, after);
            group.by_count.insert((after, party));
        } else if group.count == 0 {
            self.groups.remove(&party.group());
        }
    }
}
