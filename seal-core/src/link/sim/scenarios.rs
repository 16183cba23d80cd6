//! Single schedules: the faults that were found, and the promises that are about amounts.

use super::host::{Machinery, status};
use super::storage::Ailment;
use super::world::Action::{self, Ail, Ask, Cancel, Crash, Output, Replay, Round, Start, Wait};
use super::world::{Clock, Damage, Errand, Fate, Setup, World};
use super::{ANCHOR, STATION};
use crate::link::Outcome;

pub const MEMBER: usize = 1;
pub const STEP: Action = Ask(ANCHOR, Errand::Step, Some(86_400));
pub const ENDLESS: Action = Ask(ANCHOR, Errand::Endless, None);
const DONE: Option<Outcome> = Some(Outcome::Exited { code: 0 });
const HOUR: u64 = 3_600_000;

/// A station that is in service with the anchor and one member.
pub fn serving(clock: Clock) -> World {
    let mut world = World::new(Setup { clock, ..Setup::default() });
    world.settle(&[ANCHOR, MEMBER]);
    world
}

impl World {
    pub fn outcome(&self, request: usize) -> Option<Outcome> {
        self.homes[self.asked[request].operator].files.log(request).ended.map(|(outcome, _)| outcome)
    }

    /// Lets `time` pass in steps of `tick`, and returns how many messages each of the two ends posted.
    fn count_posts(&mut self, time: u64, tick: u64, mut each: impl FnMut(&mut Self)) -> [usize; 2] {
        let before = self.relay.seen.len();
        for _ in 0..time / tick {
            self.now += tick;
            each(self);
        }
        [ANCHOR, STATION].map(|from| self.relay.seen[before..].iter().filter(|wire| wire.from == from).count())
    }
}

#[test]
fn steps_sent_at_once_all_run_and_those_past_the_inbox_are_answered_busy() {
    let mut world = serving(Clock::Right);
    world.play(&[STEP, STEP, STEP, STEP, Round]);
    world.settle(&[ANCHOR]);
    let exited = |code| Some(Outcome::Exited { code });
    assert_eq!([0, 1, 2, 3].map(|request| world.outcome(request)), [DONE, exited(1), exited(2), Some(Outcome::Busy)]);
}

#[test]
fn a_cancel_ends_a_running_step_with_its_log_and_withdraws_a_waiting_one() {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, STEP, Round, Start, Output(5), Cancel(0), Cancel(1), Round]);
    world.settle(&[ANCHOR]);
    assert_eq!([world.outcome(0), world.outcome(1)], [Some(Outcome::Cancelled), Some(Outcome::Withdrawn)]);
    assert_eq!(world.homes[ANCHOR].files.log(0).bytes, 0b11111);
}

#[test]
fn revoking_a_member_ends_its_running_step_and_drops_its_waiting_one() {
    let mut world = serving(Clock::Right);
    world.play(&[Ask(MEMBER, Errand::Endless, None), Ask(MEMBER, Errand::Step, None), Round, Start]);
    world.play(&[Action::Trust(None), Start, Action::Finish, Round]);
    assert_eq!([world.outcome(0), world.outcome(1)], [Some(Outcome::Cancelled), Some(Outcome::Untrusted)]);
}

#[test]
fn replaying_every_message_after_either_end_loses_its_state_runs_nothing() {
    for loss in [Crash(Damage::AllLost), Action::ControlLosesState(ANCHOR)] {
        let mut world = serving(Clock::Right);
        world.play(&[STEP, STEP]);
        world.settle(&[ANCHOR]);
        world.apply(loss);
        for wire in world.relay.seen.clone() {
            world.deliver(&wire, true);
            assert!(!world.start());
        }
        world.calm();
    }
}

#[test]
fn a_station_that_cannot_save_runs_nothing_and_says_why() {
    let mut world = serving(Clock::Right);
    world.play(&[Ail(Ailment::SavesFail), STEP, Round, Wait(100), Round]);
    assert!(!world.asked[0].has_started && world.link(ANCHOR).unwrap().status().unwrap().fault.is_some());
    world.apply(Ail(Ailment::None));
    world.settle(&[ANCHOR]);
    assert_eq!(world.outcome(0), DONE);
}

#[test]
fn an_absent_members_orders_cannot_keep_the_anchors_out() {
    // With no clock, these wait for as long as their author is away.
    let mut world = serving(Clock::Absent);
    world.play(&[Ask(MEMBER, Errand::List, Some(100)); 4]);
    world.play(&[Round, Ask(ANCHOR, Errand::List, Some(86_400))]);
    world.settle(&[ANCHOR]);
    assert_eq!(world.outcome(4), DONE);
}

#[test]
fn an_absent_members_full_outbox_holds_up_nobody_else() {
    let mut world = serving(Clock::Right);
    world.play(&[Ask(MEMBER, Errand::Step, None); 3]);
    world.play(&[Round, Start]);
    world.play(&[Output(1); 30]);
    world.apply(STEP);
    world.settle(&[ANCHOR]);
    world.apply(STEP);
    world.settle(&[ANCHOR]);
    assert_eq!(world.outcome(4), Some(Outcome::Exited { code: 4 }));
}

#[test]
fn a_request_whose_room_has_gone_holds_up_nobody_else() {
    let mut world = serving(Clock::Right);
    world.play(&[Ask(MEMBER, Errand::Step, None), Round]);
    // The second answers that crashes cause can eat into it.
    while crate::link::outbox::push(&mut world.disk.platter.spools[MEMBER], &0_u8).is_ok() {}
    world.apply(STEP);
    world.settle(&[ANCHOR]);
    assert_eq!(world.outcome(1), Some(Outcome::Exited { code: 1 }));
    assert!(!world.asked[0].has_started);
}

#[test]
fn a_cancel_gets_in_when_nothing_gets_out() {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, Round, Start]);
    world.play(&[Output(1); 30]);
    for action in [STEP, Cancel(1)] {
        world.play(&[action, Action::ControlPosts(ANCHOR, Fate::Taken), Action::Deliver(0)]);
    }
    assert!(world.station.is_cancelled(world.running.as_ref().unwrap()));
}

#[test]
fn an_unreadable_outbox_does_not_let_a_replay_tell_the_time() {
    let mut world = serving(Clock::Absent);
    world.play(&[Ask(ANCHOR, Errand::List, None), Round, Start, Ask(ANCHOR, Errand::Step, Some(5))]);
    world.play(&[Action::ControlPosts(ANCHOR, Fate::Taken), Action::StationPosts(Fate::Taken)]);
    let request = world.relay.queue[0].clone();
    world.play(&[Wait(HOUR), Ask(ANCHOR, Errand::List, None)]);
    world.deliver(&request, true);
    world.play(&[Action::ControlPosts(ANCHOR, Fate::Taken), Action::Deliver(0), Start, Start]);
    world.play(&[Ail(Ailment::ReadsFail), Action::StationPosts(Fate::Taken), Ail(Ailment::None)]);
    world.deliver(&request, true);
    world.settle(&[ANCHOR]);
    assert_eq!(world.outcome(1), Some(Outcome::Expired));
}

#[test]
fn a_station_whose_numbers_went_back_is_still_told_the_time() {
    let mut world = serving(Clock::Absent);
    world.play(&[Ail(Ailment::SavesFail), Crash(Damage::Killed)]);
    for _ in 0..50 {
        world.play(&[Action::Ping(ANCHOR), Round, Round, Wait(1)]);
    }
    // That start was never counted, so the next one has the same number.
    world.play(&[Ail(Ailment::None), Crash(Damage::Killed), STEP]);
    let asked_at = world.now;
    world.settle(&[ANCHOR]);
    assert_eq!(world.outcome(0), DONE);
    assert!(world.now < asked_at + 60_000);
}

#[test]
fn a_week_with_nobody_collecting_fills_neither_queue() {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, Round, Start, Ask(ANCHOR, Errand::List, None)]);
    let posts = world.count_posts(7 * 24 * HOUR, 10_000, |world| {
        world.play(&[Output(1), Action::Ping(ANCHOR)]);
        world.work(&[ANCHOR]);
    });
    assert!(posts.iter().all(|count| (30..256).contains(count)), "{posts:?}");
}

#[test]
fn waiting_for_a_quiet_step_costs_two_probes_a_minute() {
    let mut world = serving(Clock::Right);
    world.apply(ENDLESS);
    let posts = world.count_posts(HOUR, 500, |world| world.round(&[ANCHOR]));
    assert!(posts.iter().all(|count| (100..130).contains(count)), "{posts:?}");

    // A request that is lost after that is still missed within a second or two.
    world.play(&[Ask(ANCHOR, Errand::List, None), Action::ControlPosts(ANCHOR, Fate::Taken), Action::Drop(0)]);
    world.count_posts(2000, 100, |world| world.round(&[ANCHOR]));
    assert_eq!(world.outcome(1), DONE);
}

#[test]
fn a_storm_of_replays_draws_a_few_messages_a_second_and_no_write_at_the_station() {
    let mut world = serving(Clock::Right);
    world.apply(STEP);
    world.settle(&[ANCHOR]);
    let (recorded, mut turn) = (world.relay.seen.len(), 0..);
    // Any write would now be the station's last.
    world.apply(Action::Fuse(0));
    let [control, station] = world.count_posts(10_000, 1, |world| {
        world.apply(Replay(world.relay.seen.len() - 1 - turn.next().unwrap() % recorded));
        world.work(&[ANCHOR]);
    });
    // The station answers two operators, and a replayed greeting makes control probe.
    assert!(control <= 20 && station <= 100, "{control} and {station}");
    assert_eq!(world.disk.fuse, Some(0));
}

#[test]
fn no_record_is_too_large_for_a_message() {
    use crate::link::{Fault, MAX_RECORDS, Machine, Mark, Outbox};
    /// Takes any amount, and keeps only the size of the largest record.
    #[derive(Default)]
    struct Gauge(usize);
    impl Outbox for Gauge {
        fn base(&self) -> Mark {
            Mark::default()
        }
        fn end(&self) -> Mark {
            Mark::default()
        }
        fn room(&mut self) -> u64 {
            u64::MAX
        }
        fn append(&mut self, record: &dyn crate::codec::Encode, _: Mark) -> Result<(), Fault> {
            self.0 = self.0.max(crate::codec::length_of(record));
            Ok(())
        }
        fn sync(&mut self) -> Result<(), Fault> {
            Ok(())
        }
        fn read(&self, _: u64, _: usize, _: &mut dyn crate::codec::Sink) -> Result<(), Fault> {
            Err(Fault::Failed)
        }
        fn release(&mut self, _: Mark) {}
    }
    impl Machine for Gauge {
        fn save(&mut self, _: &dyn crate::codec::Encode) -> Result<(), Fault> {
            Ok(())
        }
        fn outbox(&mut self, _: &crate::PublicIdentity) -> &mut dyn Outbox {
            self
        }
        fn trusts(&self, _: &crate::PublicIdentity) -> bool {
            true
        }
        fn random(&mut self) -> [u8; 16] {
            [1; 16]
        }
    }
    let (mut world, mut gauge) = (serving(Clock::Right), Gauge::default());
    world.play(&[STEP, Round, Start]);
    let (mut run, now, long) = (world.running.take().unwrap(), world.station_now(), "x".repeat(2 * MAX_RECORDS));
    assert!(world.station.output(&mut gauge, &mut run, long.as_bytes(), None) > MAX_RECORDS / 2);
    world.station.finish(&mut gauge, run, Outcome::Refused, &long, now);
    assert!(gauge.0 <= MAX_RECORDS);
}

#[test]
fn a_request_is_in_doubt_once_the_station_has_lost_it_and_never_while_it_is_held() {
    let mut world = serving(Clock::Right);
    let doubts = |world: &World| [0, 1].map(|request| world.homes[ANCHOR].files.log(request).in_doubt);
    world.play(&[ENDLESS, STEP, Round, Round, Wait(1000), Round, Round]);
    assert_eq!(doubts(&world), [false; 2]);
    // Control forgets the first, so that its next request waits behind one that it does not know.
    world.apply(Action::ControlLosesState(ANCHOR));
    world.asked[0].is_stored = false;
    world.count_posts(3000, 250, |world| world.round(&[ANCHOR]));
    world.apply(STEP);
    world.count_posts(3000, 250, |world| world.round(&[ANCHOR]));
    assert!(world.asked.len() == 3 && !world.homes[ANCHOR].files.log(2).in_doubt);

    let mut world = serving(Clock::Right);
    world.play(&[STEP, STEP, Round, Crash(Damage::AllLost)]);
    world.settle(&[ANCHOR]);
    assert_eq!(doubts(&world), [true; 2]);
}

#[test]
fn saved_state_that_contradicts_itself_counts_as_lost() {
    let mut world = serving(Clock::Right);
    world.play(&[Crash(Damage::Killed), STEP, STEP, Round]);
    let saved = world.disk.platter.saved.clone().unwrap();
    // An entry is its link, its id, a flag, its phase and the size of its request.
    let id = super::promises::id(1).bytes;
    let entry = saved.windows(10).rposition(|bytes| bytes[..8] == id && bytes[8..] == [1, 0]).unwrap();
    for (at, change, boots) in [(entry, 0, 3), (entry - 1, 2, 1), (entry + 13, 1, 1)] {
        let mut saved = saved.clone();
        saved[at] += change;
        assert_eq!(Machinery::restore(&mut world.disk, Some(&saved), status()).boots(), boots, "at {at}");
    }
}

#[test]
fn each_member_has_a_queue_of_its_own_at_each_station() {
    let tag = |operator, station| crate::link::queue_tag(super::public(operator), super::public(station));
    assert!(tag(1, STATION) != tag(2, STATION) && tag(1, STATION) != tag(1, ANCHOR));
}
