//! The program around the station's state machine, and the ways in which it dies.

use super::promises::{bits, byte_at, index};
use super::relay::Wire;
use super::storage::{Ailment, Platter, Spool};
use super::world::{Clock, Damage, Errand, Fate, World};
use super::{ANCHOR, STATION, public, who};
use crate::link::{Machine, Now, Opened, Outbox, Outcome, Run, Station, Status};

/// Room for the anchor and one member, and for three steps and one other order.
pub type Machinery = Station<2, 4, 200>;
/// Bytes of records in a message: two or three records, so that a log takes several messages.
pub const LIMIT: usize = 128;
pub const SECRET: [u8; 16] = [7; 16];

pub fn status() -> Status {
    Status::new("1".parse().unwrap(), "sim".parse().unwrap(), LIMIT as u32)
}

impl World {
    pub fn station_now(&self) -> Now {
        let monotonic = self.now - self.booted;
        let unix = match self.setup.clock {
            Clock::Right => Some(self.unix()),
            Clock::From1970 => Some(monotonic),
            Clock::Absent => None,
        };
        Now { monotonic, unix }
    }

    pub fn boot(&mut self) {
        (self.booted, self.running, self.is_stopped, self.rubbish) = (self.now, None, false, 0);
        let saved = self.disk.platter.saved.clone();
        self.station = Machinery::restore(&mut self.disk, saved.as_deref(), status());
        if self.setup.is_volatile {
            let spool = Spool::starting_at(u64::from(self.station.boots()) << 40);
            self.disk.platter.spools.fill(spool.clone());
            self.disk.platter.synced.fill(spool);
        }
        if self.is_enrolling {
            self.station.enrol(&mut self.disk, public(ANCHOR), SECRET);
        }
        self.station.greet(&mut self.disk, public(ANCHOR));
        self.has_died();
    }

    pub fn crash(&mut self, damage: Damage) {
        let Platter { saved, spools, synced } = &mut self.disk.platter;
        let held = spools.clone();
        match damage {
            Damage::Killed => {}
            Damage::PowerCut | Damage::Torn => *spools = synced.clone(),
            Damage::OutboxesLost | Damage::AllLost => (*spools, *synced) = Default::default(),
        }
        let loses_ledger = matches!(damage, Damage::Torn | Damage::AllLost);
        if loses_ledger {
            *saved = saved.take().filter(|_| damage == Damage::Torn).map(|bytes| bytes[..bytes.len() / 2].to_vec());
            self.asked.iter_mut().for_each(|asked| asked.barred = asked.barred.or(Some("its epoch was lost")));
        }
        let loses_outboxes = self.setup.is_volatile || matches!(damage, Damage::OutboxesLost | Damage::AllLost);
        for asked in &mut self.asked {
            let loses_records = loses_outboxes || held[asked.operator].end() != spools[asked.operator].end();
            // A request may be saved as started, and the process die before it has been.
            asked.is_damaged |= asked.finished.is_none() || loses_records || self.has_unsaved;
        }
        self.has_lost_state |= loses_ledger || loses_outboxes || self.has_unsaved;
        self.has_unsaved = self.disk.ailment != Ailment::None;
        self.boot();
    }

    /// If the fuse blew during the last call, goes back to that moment and restarts.
    fn has_died(&mut self) -> bool {
        let Some(platter) = self.disk.at_death.take() else { return false };
        self.disk.platter = *platter;
        self.crash(if self.relay.seen.len().is_multiple_of(2) { Damage::Killed } else { Damage::PowerCut });
        true
    }

    pub fn station_receives(&mut self, opened: Option<Opened<'_>>) {
        let (now, before) = (self.station_now(), self.disk.platter.saved.clone());
        let is_trusted = match opened {
            Some(Opened::Message(message)) => {
                self.station.receive(&mut self.disk, &message, now).expect("nobody rejects the enrolment");
                self.disk.is_trusted(who(message.sender()))
            }
            _ => self.station.count_rubbish() == 0,
        };
        if !is_trusted {
            assert!(self.disk.platter.saved == before, "5: rubbish changed the station's state");
            self.rubbish += 1;
        }
        self.has_died();
    }

    /// Starts one request, if any is ready. An order that is not a step ends at once.
    pub fn start(&mut self) -> bool {
        let (mut buffer, now) = ([0; LIMIT], self.station_now());
        let job = self.station.start(&mut self.disk, &mut buffer, now);
        let Some(job) = Some(job).filter(|_| !self.has_died()).flatten() else { return false };
        self.check_start(&job);
        let (mut run, errand) = (job.run, self.asked[index(job.request.id)].errand);
        if self.is_enrolling && who(run.operator()) == ANCHOR {
            self.is_enrolling = false;
            self.station.enrolled();
        }
        if errand.is_step() {
            self.running = Some(run);
            return true;
        }
        let stops = self.write(&mut run, 3) && self.end(run, Outcome::Exited { code: 0 }) && errand == Errand::Stop;
        if stops && self.running.take().is_none_or(|run| self.end(run, Outcome::Cancelled)) {
            self.station.stop(&mut self.disk);
            self.is_stopped = true;
        }
        true
    }

    pub fn output(&mut self, length: usize) {
        if let Some(mut run) = self.running.take()
            && self.write(&mut run, length)
        {
            self.running = Some(run);
        }
    }

    /// Ends the running step, unless it is one that waits to be cancelled.
    pub fn finish(&mut self) {
        let Some(run) = self.running.take() else { return };
        let (request, asked) = (index(run.id()), &self.asked[index(run.id())]);
        if self.station.is_cancelled(&run) {
            self.end(run, Outcome::Cancelled);
        } else if asked.errand == Errand::Step {
            self.end(run, Outcome::Exited { code: request as u8 });
        } else {
            self.running = Some(run);
        }
    }

    /// Adds to a log, and cuts what there is no room for. Returns whether the station lives.
    fn write(&mut self, run: &mut Run, length: usize) -> bool {
        let asked = &mut self.asked[index(run.id())];
        let bytes: std::vec::Vec<u8> = (asked.length..63).take(length).map(|at| byte_at(run.id(), at)).collect();
        let taken = self.station.output(&mut self.disk, run, &bytes, None);
        run.cut(bytes.len() - taken);
        asked.written |= bits(asked.length, taken);
        asked.length += bytes.len() as u64;
        !self.has_died()
    }

    /// Returns whether the station lives.
    pub fn end(&mut self, run: Run, outcome: Outcome) -> bool {
        let (request, now) = (index(run.id()), self.station_now());
        self.station.finish(&mut self.disk, run, outcome, &"a reason "[..request % 10], now);
        let has_died = self.has_died();
        self.asked[request].finished = Some(outcome);
        !has_died
    }

    /// Posts one message, if any is due.
    pub fn station_posts(&mut self, fate: Fate) -> bool {
        let now = self.station_now();
        let due = self.station.transmit(&mut self.disk, LIMIT, now);
        let Some((to, message)) = Some(due).filter(|_| !self.has_died()).flatten() else { return false };
        let wire = Wire::seal(&message, (STATION, who(&to)), self.disk.outbox(&to), self.setup.real_envelopes);
        if wire.is_err() || fate != Fate::Taken {
            self.station.post_failed(&to, &message, now.monotonic + 1000);
        }
        wire.into_iter().filter(|_| fate != Fate::Refused).for_each(|wire| self.relay.post(wire));
        true
    }
}
