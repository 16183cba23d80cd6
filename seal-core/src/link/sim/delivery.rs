//! What draws a report or a resend, and what does not.

use super::ANCHOR;
use super::scenarios::{ENDLESS, serving};
use super::storage::Ailment;
use super::world::Action::{self, Ail, ControlPosts, Deliver, Output, Ping, Round, Start, StationPosts, Wait};
use super::world::{Clock, Damage, Fate, World};
use crate::link::Outbox;

const STATION_POSTS: Action = StationPosts(Fate::Taken);
const CONTROL_POSTS: Action = ControlPosts(ANCHOR, Fate::Taken);

/// A step is running, and neither end has anything to say.
fn running() -> World {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, Round, Start, Round, Wait(100), Round, Wait(100), Round]);
    assert!(world.running.is_some() && world.relay.queue.is_empty());
    world
}

impl World {
    /// Whether the station posts records now. The relay loses whatever it posts.
    fn station_posts_data(&mut self) -> bool {
        let now = self.station_now();
        self.station.transmit(&mut self.disk, super::host::LIMIT, now).is_some_and(|(_, message)| message.is_data())
    }
}

#[test]
fn data_draws_a_report_within_a_tenth_of_a_second_and_that_report_draws_nothing() {
    let mut world = running();
    world.play(&[Output(1), STATION_POSTS, Deliver(0), Wait(99)]);
    assert!(!world.control_posts(ANCHOR, Fate::Taken));
    world.play(&[Wait(1), CONTROL_POSTS, Deliver(0)]);
    let outbox = &world.disk.platter.spools[ANCHOR];
    assert_eq!(outbox.base(), outbox.end());
    assert_eq!(world.station.deadline(&mut world.disk, super::host::LIMIT), None);
}

#[test]
fn only_a_gap_draws_a_resend_and_replaying_it_draws_them_at_doubling_waits() {
    let mut world = running();
    world.play(&[Output(1), STATION_POSTS, Action::Drop(0), Ping(ANCHOR), CONTROL_POSTS, Deliver(0)]);
    assert!(!world.station_posts_data());

    world.play(&[Output(1), STATION_POSTS, Deliver(0), Wait(100), CONTROL_POSTS]);
    let gap = world.relay.queue.pop().unwrap();
    let mut draws_a_resend = |_: &u64| {
        world.deliver(&gap, true);
        let resent = world.station_posts_data();
        world.now += 500;
        resent
    };
    assert!((0..32).filter(|half_seconds| draws_a_resend(half_seconds)).eq([0, 2, 6, 14, 30]));
}

#[test]
fn a_report_of_the_same_length_of_another_history_ends_the_epoch() {
    let mut world = running();
    let before = world.disk.platter.spools[ANCHOR].clone();
    world.play(&[Output(1), STATION_POSTS, Deliver(0), Wait(100), CONTROL_POSTS]);
    let (mut other, length) = (before, world.link(ANCHOR).unwrap().wanted());
    let body = std::vec![0; (length - other.end().position) as usize - crate::link::RECORD_OVERHEAD];
    crate::link::outbox::push(&mut other, &crate::codec::Raw(&body)).unwrap();
    world.disk.platter.spools[ANCHOR] = other.clone();
    let report = world.relay.queue.pop().unwrap();
    world.deliver(&report, true);
    assert_eq!(world.disk.platter.spools[ANCHOR], other);
}

#[test]
fn a_station_that_has_lost_its_outbox_and_cannot_save_still_says_so() {
    let mut world = running();
    world.play(&[Ail(Ailment::SavesFail), Action::Crash(Damage::OutboxesLost), STATION_POSTS, Action::Drop(0)]);
    world.play(&[Ping(ANCHOR), CONTROL_POSTS, Deliver(0), Wait(100)]);
    assert!(world.station.has_unsent(&mut world.disk));
}
