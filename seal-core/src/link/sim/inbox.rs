//! Who gets into the inbox that all operators share, and at whose cost.

use super::ANCHOR;
use super::host::LIMIT;
use super::promises::id;
use super::scenarios::{ENDLESS, MEMBER, STEP, serving};
use super::world::Action::{self, Ask, ControlPosts, Crash, Deliver, Output, Round, Start, StationPosts, Wait};
use super::world::Errand::{List, Step};
use super::world::{Clock, Damage, Errand, Fate, World};
use crate::link::outbox::push;
use crate::link::{Fault, MemoryOutbox, Order, Outbox, Outcome, Request, Vars};

/// Which requests are answered busy, if the station takes in the member's and then the anchor's before it starts any.
fn turned_away(members: &[Errand], anchors: &[Errand]) -> std::vec::Vec<usize> {
    let mut world = serving(Clock::Right);
    for (operator, errands) in [(MEMBER, members), (ANCHOR, anchors)] {
        for &errand in errands {
            world.play(&[Ask(operator, errand, None), ControlPosts(operator, Fate::Taken), Deliver(0)]);
        }
    }
    world.settle(&[ANCHOR, MEMBER]);
    (0..world.asked.len()).filter(|&request| world.outcome(request) == Some(Outcome::Busy)).collect()
}

#[test]
fn only_a_waiting_order_gives_way_and_only_to_a_link_with_fewer_that_has_no_other_way_in() {
    assert_eq!(turned_away(&[List; 4], &[List]), [3]);
    assert_eq!(turned_away(&[List; 4], &[Step]), [3]);
    assert!(turned_away(&[List, Step, Step], &[List, List]).is_empty());
    assert_eq!(turned_away(&[List; 3], &[Step]), [3]);
    assert!(turned_away(&[List; 2], &[List; 3]).is_empty());
}

#[test]
fn large_steps_leave_a_quarter_of_the_inboxs_bytes_free() {
    let mut world = serving(Clock::Right);
    for number in 0..2 {
        let (name, script) = ("df".parse().unwrap(), Some(&[0; 40][..]));
        let order = Order::Step { name, script, vars: Vars::default(), confirmed: false, timeout: 0 };
        let request = Request { id: id(number), issued: 0, expires: Request::NEVER, order };
        world.link(ANCHOR).unwrap().submit(&mut world.homes[ANCHOR], &request).unwrap();
        world.play(&[ControlPosts(ANCHOR, Fate::Taken), Deliver(0)]);
    }
    world.play(&[StationPosts(Fate::Taken), Deliver(0)]);
    let ended = [0, 1].map(|request| world.homes[ANCHOR].files.log(request).ended);
    assert_eq!(ended, [None, Some((Outcome::Busy, Some(0)))]);
}

#[test]
fn output_leaves_room_for_each_answer_and_a_request_with_no_room_for_its_own_is_not_taken() {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, STEP, Round, Start]);
    world.play(&[Output(1); 30]);
    // Two answers and a stop's, at 96 bytes each.
    assert_eq!(world.disk.platter.spools[ANCHOR].room() / 96, 3);

    let mut world = serving(Clock::Right);
    while push(&mut world.disk.platter.spools[ANCHOR], &0_u8).is_ok() {}
    world.play(&[STEP, ControlPosts(ANCHOR, Fate::Taken), Deliver(0)]);
    assert!(world.station.is_idle());
}

#[test]
fn an_outbox_takes_a_record_that_just_fits_and_none_of_one_that_does_not() {
    let mut outbox = MemoryOutbox::<16>::default();
    assert_eq!((push(&mut outbox, &0_u64), outbox.room()), (Err(Fault::Full), 16));
    assert_eq!((push(&mut outbox, &0_u32), outbox.room()), (Ok(()), 0));
}

#[test]
fn the_end_of_an_epoch_drops_that_links_waiting_requests_and_nothing_else() {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, STEP, Ask(MEMBER, Step, None), Round, Start, Action::ControlLosesState(ANCHOR)]);
    (0..12).for_each(|_| world.play(&[Wait(250), Round]));
    assert_eq!([0, 1, 2].map(|request| world.outcome(request)), [None, Some(Outcome::EpochEnded), None]);
    assert!(!world.station.is_cancelled(world.running.as_ref().unwrap()));
}

#[test]
fn an_order_that_has_started_is_not_chosen_again_and_once_answered_is_forgotten_for_good() {
    let mut world = serving(Clock::Right);
    world.play(&[Ask(ANCHOR, List, None), Round]);
    let now = world.station_now();
    let start = |world: &mut World| world.station.start(&mut world.disk, &mut [0; LIMIT], now).map(|job| job.run);
    let run = start(&mut world).unwrap();
    assert!(start(&mut world).is_none() && !world.station.is_idle());
    world.end(run, Outcome::Exited { code: 0 });
    let end = world.disk.platter.spools[ANCHOR].end();
    world.play(&[Crash(Damage::Killed), Start]);
    assert_eq!(world.disk.platter.spools[ANCHOR].end(), end);
}
