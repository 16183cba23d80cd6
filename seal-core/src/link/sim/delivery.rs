//! What draws a report or a resend, and what does not.

use super::ANCHOR;
use super::scenarios::{ENDLESS, MEMBER, STEP, serving};
use super::storage::Ailment;
use super::world::Action::{self, Ail, ControlPosts, Deliver, Output, Ping, Round, Start, StationPosts, Wait};
use super::world::{Clock, Damage, Fate, Setup, World};
use crate::link::{Opened, Outbox, Outcome, Receipt};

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
    assert_eq!(world.next_receipt(), Receipt::StateLost);
}

#[test]
fn a_station_that_has_forgotten_a_request_ends_the_epoch() {
    let mut world = serving(Clock::Right);
    let before = world.disk.platter.saved.clone();
    world.apply(STEP);
    world.settle(&[ANCHOR]);
    world.disk.platter.saved = before;
    world.play(&[Action::Crash(Damage::Killed), Ping(ANCHOR), CONTROL_POSTS, Deliver(0)]);
    assert_eq!(world.next_receipt(), Receipt::StateLost);
}

#[test]
fn a_stations_numbers_rise_across_a_restart_so_that_its_old_messages_are_not_news() {
    let mut world = running();
    let newest = world.relay.seen.iter().filter(|wire| wire.to == ANCHOR).map(|wire| wire.seq).max().unwrap();
    world.play(&[Action::Crash(Damage::Killed), STATION_POSTS]);
    assert!(world.relay.queue[0].seq > newest);
}

#[test]
fn a_station_that_has_lost_its_outbox_and_cannot_save_still_says_so() {
    let mut world = running();
    world.play(&[Ail(Ailment::SavesFail), Action::Crash(Damage::OutboxesLost), STATION_POSTS, Action::Drop(0)]);
    world.play(&[Ping(ANCHOR), CONTROL_POSTS, Deliver(0), Wait(100)]);
    assert!(world.station.has_unsent(&mut world.disk) && world.station.fault().is_some());
    assert!(world.station.deadline(&mut world.disk, super::host::LIMIT).is_some());
}

#[test]
fn a_message_carries_as_many_whole_records_as_fit_and_always_one() {
    // An output record takes 41 bytes more than its output, and a message holds 128.
    for (outputs, messages) in [(&[23, 23][..], 1), (&[23, 24], 2), (&[2, 2, 1, 1], 2), (&[1; 7], 3)] {
        let mut world = running();
        outputs.iter().for_each(|&length| world.apply(Output(length)));
        assert_eq!((0..9).filter(|_| world.station_posts_data()).count(), messages, "{outputs:?}");
    }
    let (mut world, limit) = (running(), 10);
    world.play(&[Output(1), Output(1)]);
    let now = world.station_now();
    let mut posts_data = || world.station.transmit(&mut world.disk, limit, now).map(|(_, message)| message.is_data());
    assert_eq!([posts_data(), posts_data(), posts_data()], [Some(true), Some(true), None]);
}

#[test]
fn output_that_is_cut_counts_in_the_length_of_its_log() {
    let mut world = running();
    let mut run = world.running.take().unwrap();
    run.cut(5);
    world.asked[0].length = 5;
    world.end(run, Outcome::TimedOut);
    world.settle(&[ANCHOR]);
    assert_eq!(world.homes[ANCHOR].files.log(0).ended, Some((Outcome::TimedOut, Some(5))));
}

#[test]
fn the_enrolment_secret_goes_to_the_anchor_alone() {
    let mut world = World::new(Setup { enrols: true, ..Setup::default() });
    world.play(&[ControlPosts(MEMBER, Fate::Taken), Deliver(0)]);
    (0..8).for_each(|_| world.play(&[Wait(1000), STATION_POSTS]));
    let enrolments =
        world.relay.seen.iter().filter(|wire| matches!(wire.open(&mut [0; 1024]), Ok(Opened::Enrolment(_))));
    let receivers: std::collections::BTreeSet<_> = enrolments.map(|wire| wire.to).collect();
    assert_eq!(receivers, [ANCHOR].into());
}

#[test]
fn a_station_that_is_leaving_waits_to_post_a_report_but_not_for_a_revoked_member() {
    let mut world = serving(Clock::Right);
    world.play(&[Ping(MEMBER), ControlPosts(MEMBER, Fate::Taken), Deliver(0)]);
    assert!(world.station.has_unsent(&mut world.disk));
    world.apply(Action::Trust(None));
    assert!(!world.station.has_unsent(&mut world.disk));
}
