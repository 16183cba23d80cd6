//! A fair order for connections that wait: groups take turns, and so do the members of each.

use std::collections::{BTreeMap, VecDeque};

use super::Party;
use super::connection::Id;

#[derive(Default)]
pub struct Turns(Rota<Group, Rota<Party, VecDeque<Id>>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Party(Option<u32>),
    /// Thousands of holds can end together, and a wake-up must not queue behind them all.
    Overdue,
}

impl Turns {
    pub fn push(&mut self, party: Party, id: Id) {
        self.0.line(Group::Party(party.group())).line(party).push_back(id);
    }

    pub fn push_overdue(&mut self, id: Id) {
        self.0.line(Group::Overdue).line(Party::Stranger { network: 0 }).push_back(id);
    }

    pub fn pop(&mut self) -> Option<Id> {
        self.0.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

trait Line: Default {
    fn pop(&mut self) -> Option<Id>;
    fn is_empty(&self) -> bool;
}

/// Lines that are served in rotation. None is empty.
struct Rota<K, L> {
    order: VecDeque<K>,
    lines: BTreeMap<K, L>,
}

impl<K, L> Default for Rota<K, L> {
    fn default() -> Self {
        Self { order: VecDeque::new(), lines: BTreeMap::new() }
    }
}

impl<K: Copy + Ord, L: Line> Rota<K, L> {
    fn line(&mut self, key: K) -> &mut L {
        self.lines.entry(key).or_insert_with(|| {
            self.order.push_back(key);
            L::default()
        })
    }
}

impl<K: Copy + Ord, L: Line> Line for Rota<K, L> {
    fn pop(&mut self) -> Option<Id> {
        let key = self.order.pop_front()?;
        let line = self.lines.get_mut(&key)?;
        let id = line.pop();
        if line.is_empty() {
            self.lines.remove(&key);
        } else {
            self.order.push_back(key);
        }
        id
    }

    fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

impl Line for VecDeque<Id> {
    fn pop(&mut self) -> Option<Id> {
        self.pop_front()
    }

    fn is_empty(&self) -> bool {
        VecDeque::is_empty(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_delays_another_member_or_group_by_one_turn() {
        let mut turns = Turns::default();
        let arrivals = [(1, 1), (1, 1), (1, 1), (1, 1), (1, 2), (2, 3)];
        for (slot, (group, member)) in arrivals.into_iter().enumerate() {
            turns.push(Party::Known { group, member }, Id { serial: 0, slot });
        }
        let order: Vec<_> = std::iter::from_fn(|| turns.pop()).map(|id| id.slot).collect();
        assert_eq!(order, [0, 5, 4, 1, 2, 3]);
    }
}
