//! Everything that can happen, one action at a time.

use std::vec::Vec;

use super::host::Machinery;
use super::promises::Asked;
use super::relay::{Relay, Wire};
use super::storage::{Ailment, Disk, Home};
use super::{OPERATORS, STATION};
use crate::link::{Order, Run, Vars};

/// The calendar time at which every schedule starts, in milliseconds.
const START: u64 = 1_900_000_000_000;

#[derive(Clone, Hash)]
pub struct World {
    pub setup: Setup,
    /// Milliseconds since the start.
    pub now: u64,
    pub relay: Relay,
    pub homes: [Home; OPERATORS],
    pub disk: Disk,
    pub station: Machinery,
    pub booted: u64,
    pub running: Option<Run>,
    pub is_stopped: bool,
    /// Whether the station still awaits the anchor's first request, and whether the anchor has pinned it.
    pub is_enrolling: bool,
    pub is_pinned: bool,

    pub asked: Vec<Asked>,
    /// Whether anything has happened that excuses the end of an epoch.
    pub has_lost_state: bool,
    /// Whether a write has failed since the station started, so that a crash would lose state.
    pub has_unsaved: bool,
    /// Deliveries that the station should have counted since it started.
    pub rubbish: u32,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Setup {
    pub clock: Clock,
    /// Whether the outboxes are in memory only, as on a board.
    pub is_volatile: bool,
    pub enrols: bool,
    pub real_envelopes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Clock {
    #[default]
    Right,
    From1970,
    Absent,
}

/// A `usize` names an operator, a request, or a message counting back from the newest.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Wait(u64),
    /// Everybody does what is due, and the relay delivers all that it holds.
    Round,

    /// With the seconds until it expires.
    Ask(usize, Errand, Option<u64>),
    Cancel(usize),
    Ping(usize),
    ControlPosts(usize, Fate),
    /// The operator's command dies at a later write; see [`Home::fuse`].
    ControlFuse(usize, u8, bool),
    ControlPowerCut(usize),
    ControlLosesState(usize),

    Start,
    Output(usize),
    Finish,
    StationPosts(Fate),
    /// The station dies at a later write, with the page cache or without.
    Fuse(u8),
    Crash(Damage),
    Ail(Ailment),
    Trust(Option<usize>),

    Deliver(usize),
    Drop(usize),
    Replay(usize),
    /// With the bit to flip.
    Corrupt(usize, usize),
    /// To its own sender or a third party, by how far along from its addressee they are.
    Misdeliver(usize, usize),
    Renumber(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Errand {
    Step,
    /// A step that ends only when it is cancelled.
    Endless,
    /// An order that acts on receipt.
    List,
    Stop,
}

/// What becomes of a post.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Taken,
    Refused,
    /// Taken, but the receipt is lost.
    Unconfirmed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// Only the process dies.
    Killed,
    PowerCut,
    /// A power cut that also tears the saved state.
    Torn,
    OutboxesLost,
    AllLost,
}

impl Errand {
    pub fn is_step(self) -> bool {
        matches!(self, Self::Step | Self::Endless)
    }

    pub fn order(self) -> Order<'static> {
        let (name, vars, timeout) = ("df".parse().unwrap(), Vars::default(), u32::from(self == Self::Step));
        match self {
            Self::Step | Self::Endless => Order::Step { name, script: None, vars, confirmed: false, timeout },
            Self::List => Order::ListSteps,
            Self::Stop => Order::Stop,
        }
    }
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut disk = Disk::default();
        disk.member = Some(1);
        let mut world = Self {
            setup,
            now: 0,
            relay: Relay::default(),
            homes: Default::default(),
            station: Machinery::restore(&mut disk.clone(), None, super::host::status()),
            disk,
            booted: 0,
            running: None,
            is_stopped: false,
            is_enrolling: setup.enrols,
            is_pinned: !setup.enrols,
            asked: Vec::new(),
            has_lost_state: false,
            has_unsaved: false,
            rubbish: 0,
        };
        world.boot();
        world
    }

    pub fn unix(&self) -> u64 {
        START + self.now
    }

    pub fn play(&mut self, actions: &[Action]) {
        actions.iter().for_each(|&action| self.apply(action));
    }

    pub fn apply(&mut self, action: Action) {
        match action {
            Action::Wait(time) => self.now += time,
            Action::Round => self.round(&[0, 1, 2]),

            Action::Ask(operator, errand, lifetime) => self.ask(operator, errand, lifetime),
            Action::Cancel(back) => from_end(&self.asked, back).into_iter().for_each(|request| self.cancel(request)),
            Action::Ping(operator) => self.ping(operator),
            Action::ControlPosts(operator, fate) => _ = self.control_posts(operator, fate),
            Action::ControlFuse(operator, writes, lands) => {
                // A save that is seen and then undone by a power cut is lost state.
                self.has_lost_state |= lands;
                self.homes[operator].fuse = Some((writes, lands));
            }
            Action::ControlPowerCut(operator) => self.homes[operator].files = self.homes[operator].synced.clone(),
            Action::ControlLosesState(operator) => {
                let home = &mut self.homes[operator];
                (home.files.state, home.synced.state, self.has_lost_state) = (None, None, true);
            }

            Action::Start => _ = self.start(),
            Action::Output(length) => self.output(length),
            Action::Finish => self.finish(),
            Action::StationPosts(fate) => _ = self.station_posts(fate),
            Action::Fuse(writes) => self.disk.fuse = Some(writes),
            Action::Crash(damage) => self.crash(damage),
            Action::Ail(ailment) => {
                self.has_unsaved |= ailment != Ailment::None;
                // An outbox that cannot be read cannot vouch for a report.
                self.has_lost_state |= ailment == Ailment::ReadsFail;
                self.disk.ailment = ailment;
            }
            Action::Trust(member) => {
                // A new member takes the old one's place in the ledger.
                self.has_lost_state |= member == Some(2);
                self.disk.member = member;
            }

            Action::Deliver(back) | Action::Drop(back) => {
                let wire = from_end(&self.relay.queue, back).map(|at| self.relay.queue.remove(at));
                wire.filter(|_| matches!(action, Action::Deliver(_))).inspect(|wire| self.deliver(wire, true));
            }
            Action::Replay(back) => self.deliver_altered(back, true, Wire::clone),
            Action::Corrupt(back, bit) => self.deliver_altered(back, false, |wire| wire.corrupted(bit)),
            Action::Misdeliver(back, along) => self.deliver_altered(back, false, |wire| {
                wire.readdressed((wire.to + 1 + along % OPERATORS) % (OPERATORS + 1), wire.seq)
            }),
            Action::Renumber(back) => self.deliver_altered(back, false, |wire| wire.readdressed(wire.to, wire.seq + 1)),
        }
        self.check();
    }

    /// Those `present` do what is due, and the relay delivers in order what it holds for them.
    pub fn round(&mut self, present: &[usize]) {
        self.work(present);
        for wire in core::mem::take(&mut self.relay.queue) {
            if wire.to == STATION || present.contains(&wire.to) {
                self.deliver(&wire, true);
                self.check();
            } else {
                self.relay.queue.push(wire);
            }
        }
    }

    /// The station starts what it can, and it and those `present` post what is due.
    pub fn work(&mut self, present: &[usize]) {
        let before = self.relay.seen.len();
        let check = |world: &Self| assert!(world.relay.seen.len() < before + 100, "5: a flood of messages");
        while self.start() {}
        while self.station_posts(Fate::Taken) {
            check(self);
        }
        for &operator in present {
            while self.control_posts(operator, Fate::Taken) {
                check(self);
            }
        }
    }

    fn deliver_altered(&mut self, back: usize, is_genuine: bool, alter: impl FnOnce(&Wire) -> Wire) {
        if let Some(at) = from_end(&self.relay.seen, back) {
            self.deliver(&alter(&self.relay.seen[at]), is_genuine);
        }
    }

    pub fn deliver(&mut self, wire: &Wire, is_genuine: bool) {
        let mut buffer = [0; 1024];
        let opened = wire.open(&mut buffer);
        assert_eq!(opened.is_ok(), is_genuine, "5: a genuine message opens, and nothing else does: {opened:?}");
        if wire.to == STATION {
            self.station_receives(opened.ok())
        } else {
            self.control_receives(wire.to, opened.ok())
        }
    }
}

fn from_end<T>(items: &[T], back: usize) -> Option<usize> {
    Some(items.len().checked_sub(1)? - back % items.len())
}
