//! How every schedule ends: the faults stop, the relay behaves, and everything must come through.

use std::vec::Vec;

use super::ANCHOR;
use super::host::LIMIT;
use super::operator::Link;
use super::promises::index;
use super::storage::Ailment;
use super::world::{Damage, Errand, World};
use crate::link::{Outbox, Outcome};

/// The probe timer's longest wait is six hours, and healing takes a few exchanges.
const PATIENCE: u64 = 24 * 3600 * 1000;
const MOST_ROUNDS: usize = 400;

impl World {
    pub fn calm(&mut self) {
        (self.disk.ailment, self.disk.fuse) = (Ailment::None, None);
        self.homes.iter_mut().for_each(|home| home.fuse = None);

        // The anchor, who may want to revoke the member, gets through with the member away.
        self.prove_service(ANCHOR, Errand::List, &[ANCHOR]);
        let trusted: Vec<usize> = [ANCHOR].into_iter().chain(self.disk.member).collect();
        for &operator in &trusted {
            self.prove_service(operator, Errand::Step, &trusted);
        }
        self.check_delivered();

        let (before, mut station) = (self.rubbish, self.station.clone());
        let heard = self.link(ANCHOR).unwrap().status().unwrap().rubbish;
        assert!(heard >= before && station.count_rubbish() > heard, "5: {before} rubbish, and control sees {heard}");
        let is_empty =
            |&operator: &usize| self.disk.platter.spools[operator].base() == self.disk.platter.spools[operator].end();
        assert!(trusted.iter().all(is_empty) && self.station.is_idle(), "2: the station is left holding something");
    }

    /// Settles what is outstanding, then has a new request carried out.
    fn prove_service(&mut self, operator: usize, errand: Errand, present: &[usize]) {
        // A first request may be the one that finds out that the epoch is over.
        for _ in 0..2 {
            self.settle(present);
            let request = self.asked.len();
            self.ask(operator, errand, Some(2 * PATIENCE / 1000));
            self.settle(present);
            if let Some((Outcome::Exited { .. }, _)) = self.homes[operator].files.log(request).ended {
                return;
            }
        }
        panic!("4: the link did not return to service");
    }

    /// Runs until those `present` have nothing left to do or to wait for.
    pub fn settle(&mut self, present: &[usize]) {
        let deadline = self.now + PATIENCE;
        for _ in 0..MOST_ROUNDS {
            let posted = self.relay.seen.len();
            self.round(present);
            let was_busy = self.tend_station(present) || self.relay.seen.len() > posted;
            if was_busy {
                continue;
            }
            let start = self.unix() - self.now;
            let controls = present
                .iter()
                .filter_map(|&operator| self.link(operator).map_or(Some(self.unix() + 1000), |link| link.deadline()));
            let control = controls.min().map(|time| time.saturating_sub(start));
            let station = self.station.deadline(&mut self.disk, LIMIT).map(|time| time + self.booted);
            // A station goes on probing an operator who is away. With everybody there, it must fall silent.
            let is_anybody_away = self.disk.member.is_some_and(|member| !present.contains(&member));
            if control.is_none() && (station.is_none() || is_anybody_away) {
                return;
            }
            self.now = control.into_iter().chain(station).min().unwrap().max(self.now + 1);
            assert!(self.now < deadline, "2: a day was not enough to deliver everything");
        }
        panic!("2: the two ends talk without end");
    }

    /// Does what the station's supervisor, its steps and the engineers would. Returns whether anything was done.
    fn tend_station(&mut self, present: &[usize]) -> bool {
        if self.is_stopped {
            self.crash(Damage::Killed);
            return true;
        }
        if self.start() {
            return true;
        }
        let Some(request) = self.running.as_ref().map(|run| index(run.id())) else { return false };
        self.finish();
        let operator = self.asked[request].operator;
        if self.running.is_some() && !present.contains(&operator) && self.disk.is_trusted(operator) {
            let run = self.running.take().unwrap();
            self.end(run, Outcome::TimedOut);
        } else if self.running.is_some() {
            // A cancellation is lost with its epoch, so the engineer repeats it until it works.
            let is_clear =
                self.link(operator).is_some_and(|link| link.is_bound() && link.outbox().base() == link.outbox().end());
            if !is_clear {
                return false;
            }
            self.cancel(request);
        }
        true
    }

    pub fn link(&self, operator: usize) -> Option<Link> {
        self.homes[operator].load().filter(|_| self.is_pinned || operator != ANCHOR)
    }
}
