//! What the two state machines tell their callers, and the limits that they keep.

use std::string::String;
use std::vec::Vec;

use super::host::LIMIT;
use super::operator::Link;
use super::promises::id;
use super::relay::Wire;
use super::scenarios::{ENDLESS, MEMBER, STEP, serving};
use super::storage::{Died, Disk, Home};
use super::world::Action::{self, Ask, ControlPosts, Crash, Output, Ping, Round, Start, StationPosts, Wait};
use super::world::{Clock, Damage, Errand, Fate, Setup, World};
use super::{ANCHOR, PLACE, STATION, public};
use crate::PublicIdentity;
use crate::codec::{Encode, Raw};
use crate::link::message::Body;
use crate::link::outbox::push;
use crate::link::{Activity, Code, CodeError, MemoryOutbox, Opened, Order, Outcome, Outgoing, Receipt, Rejection};
use crate::link::{Fault, Machine, Now, Outbox, Request, SubmitError, Vars};

impl World {
    /// What the anchor makes of the station's next message.
    pub fn next_receipt(&mut self) -> Receipt {
        self.play(&[Wait(1000), StationPosts(Fate::Taken)]);
        let wire = self.relay.queue.pop().unwrap();
        self.receipt(&wire)
    }

    fn receipt(&mut self, wire: &Wire) -> Receipt {
        let (mut buffer, now) = ([0; 1024], self.control_now());
        let Ok(Opened::Message(message)) = wire.open(&mut buffer) else { panic!("it does not open") };
        self.link(ANCHOR).unwrap().receive(&mut self.homes[ANCHOR], &message, now).unwrap()
    }

    fn anchor_posts(&mut self) {
        self.play(&[ControlPosts(ANCHOR, Fate::Taken), Action::Deliver(0)]);
    }

    fn activity(&mut self) -> Activity {
        self.apply(Ping(ANCHOR));
        self.anchor_posts();
        self.next_receipt();
        self.link(ANCHOR).unwrap().status().unwrap().activity
    }
}

#[test]
fn control_is_told_how_each_epoch_began() {
    let mut world = World::new(Setup::default());
    world.anchor_posts();
    assert_eq!(world.next_receipt(), Receipt::Bound);
    world.settle(&[ANCHOR]);

    world.apply(Crash(Damage::AllLost));
    assert_eq!(world.next_receipt(), Receipt::Greeting);
    world.apply(Ping(ANCHOR));
    world.anchor_posts();
    assert_eq!(world.next_receipt(), Receipt::StateLost);
    let dead = world.relay.seen.last().unwrap().clone();
    assert_eq!(world.receipt(&dead), Receipt::Stale);
    world.settle(&[ANCHOR]);

    // Another machine with the same key opens an epoch of its own.
    let own = world.homes[ANCHOR].files.clone();
    world.apply(Action::ControlLosesState(ANCHOR));
    world.settle(&[ANCHOR]);
    world.homes[ANCHOR].files = own;
    world.apply(Ping(ANCHOR));
    world.anchor_posts();
    assert_eq!(world.next_receipt(), Receipt::Replaced);
}

#[test]
fn a_message_that_comes_early_names_its_turn() {
    let mut world = serving(Clock::Right);
    world.play(&[STEP, Round, Start, StationPosts(Fate::Taken), Output(1), StationPosts(Fate::Taken)]);
    let [first, second] = [0, 1].map(|at| world.relay.queue[at].clone());
    let Receipt::Early(turn) = world.receipt(&second) else { panic!("it was not early") };
    assert_eq!(world.receipt(&first), Receipt::Taken);
    assert_eq!(world.link(ANCHOR).unwrap().wanted(), turn);
    assert_eq!(world.receipt(&second), Receipt::Taken);
    assert_eq!(world.homes[ANCHOR].files.log(0).bytes, 1);
}

#[test]
fn only_an_answer_to_the_latest_ping_shows_a_station_alive() {
    let mut world = serving(Clock::Right);
    let alive_at = |world: &World| world.link(ANCHOR).unwrap().alive_at();
    let asked = world.unix();
    assert_eq!((world.activity(), alive_at(&world)), (Activity::Idle, Some(asked)));
    assert_eq!(world.link(ANCHOR).unwrap().station_time(), Some(asked + 1000));
    world.apply(Ping(ANCHOR));
    for wire in world.relay.seen.clone().iter().filter(|wire| wire.to == ANCHOR) {
        world.receipt(wire);
    }
    assert_eq!(alive_at(&world), Some(asked));

    // Nor have the replays used that ping up.
    let asked_again = world.unix();
    world.anchor_posts();
    world.next_receipt();
    assert_eq!(alive_at(&world), Some(asked_again));
}

#[test]
fn control_counts_rubbish_and_waits_once_for_each_request_that_it_adopts() {
    let mut world = serving(Clock::Right);
    let (mut link, home) = (world.link(ANCHOR).unwrap(), &mut world.homes[ANCHOR]);
    [1, 0, 1].into_iter().try_for_each(|number| link.adopt(home, id(number))).unwrap();
    link.count_rubbish(home, 3).unwrap();
    let saved = world.link(ANCHOR).unwrap();
    assert!(saved.rubbish() == 3 && saved.open().eq([id(0), id(1)]));
}

#[test]
fn the_97th_request_is_refused_without_a_trace_and_a_cancel_is_not() {
    let mut link: crate::link::Control<20_000> = serving(Clock::Right).homes[ANCHOR].load().unwrap();
    let mut submit = |number, order| {
        let request = Request { id: id(number), issued: 0, expires: Request::NEVER, order };
        (link.submit(&mut Home::default(), &request), link.outbox().end())
    };
    let (taken, end) = (0..96).map(|number| submit(number, Order::Stop)).reduce(|_, last| last).unwrap();
    assert_eq!((taken, submit(96, Order::Stop)), (Ok(()), (Err(SubmitError::Full), end)));
    assert_eq!(submit(0, Order::Cancel).0, Ok(()));
}

#[test]
fn a_station_says_what_it_is_doing() {
    let mut world = serving(Clock::Absent);
    world.play(&[STEP, Round, Start]);
    world.play(&[StationPosts(Fate::Taken), Action::Deliver(0)]);
    assert_eq!(world.link(ANCHOR).unwrap().status().unwrap().activity, Activity::AwaitingTime);
    world.anchor_posts();
    world.apply(Start);
    assert_eq!(world.activity(), Activity::Running);
    world.play(&[Ask(ANCHOR, Errand::Stop, None), Round, Start]);
    assert!(world.station.has_unsent(&mut world.disk));
    world.apply(Round);
    assert!(!world.station.has_unsent(&mut world.disk));
    assert_eq!(world.link(ANCHOR).unwrap().status().unwrap().activity, Activity::Stopped);
}

#[test]
fn an_answer_about_the_time_holds_for_sixty_seconds_from_the_question() {
    for (on_its_way, before_the_start, starts) in [(60_000, 0, true), (60_001, 0, false), (1, 60_000, false)] {
        let mut world = serving(Clock::Absent);
        world.play(&[STEP, Round, Start, StationPosts(Fate::Taken), Action::Deliver(0)]);
        world.play(&[ControlPosts(ANCHOR, Fate::Taken), Wait(on_its_way), Action::Deliver(0), Wait(before_the_start)]);
        assert_eq!(world.start(), starts, "{on_its_way} and {before_the_start}");
    }
}

#[test]
fn a_request_is_refused_when_the_link_cannot_carry_it_but_its_cancel_never_is() {
    fn submit(link: &mut Link, home: &mut Home, number: usize, order: Order<'_>) -> Result<(), SubmitError<Died>> {
        link.submit(home, &Request { id: id(number), issued: 0, expires: Request::NEVER, order })
    }
    let mut home = Home::default();
    assert_eq!(submit(&mut Link::new(&mut home), &mut home, 0, Order::Stop), Err(SubmitError::Unbound));

    let (mut link, long) = (serving(Clock::Right).link(ANCHOR).unwrap(), "x".repeat(LIMIT));
    // An order with a token takes 41 bytes more than the token.
    let token = |length: usize| Order::Token { token: &long[..length] };
    assert_eq!(submit(&mut link, &mut home, 0, token(LIMIT - 40)), Err(SubmitError::TooLarge(LIMIT)));
    assert_eq!(submit(&mut link, &mut home, 0, token(LIMIT - 41)), Ok(()));
    let full = (1..).find(|&number| submit(&mut link, &mut home, number, Order::Stop).is_err()).unwrap();
    assert_eq!(submit(&mut link, &mut home, full, Order::Stop), Err(SubmitError::Full));
    assert!((0..full).all(|number| submit(&mut link, &mut home, number, Order::Cancel).is_ok()));
    assert!(link.open().eq((0..full).map(id)) && link.is_undelivered(id(0)) && !link.is_undelivered(id(full)));
}

#[test]
fn a_request_is_undelivered_until_the_station_reports_it() {
    let mut world = serving(Clock::Right);
    let state = |world: &World| world.link(ANCHOR).map(|link| (link.is_sent(), link.is_undelivered(id(0)))).unwrap();
    world.apply(ENDLESS);
    assert_eq!(state(&world), (false, true));
    world.anchor_posts();
    assert_eq!(state(&world), (true, true));
    world.next_receipt();
    assert_eq!(state(&world), (true, false));
}

#[test]
fn a_request_that_a_station_does_not_understand_is_answered_so() {
    let mut world = serving(Clock::Right);
    world.play(&[STEP]);
    let (mut link, now) = (world.link(ANCHOR).unwrap(), world.control_now());
    let message = link.transmit(&mut world.homes[ANCHOR], now).unwrap().unwrap();
    let mut outbox = MemoryOutbox::<100>::default();
    push(&mut outbox, &(id(0), Raw(b"from a later version"))).unwrap();
    world.deliver(&Wire::seal(&Outgoing { length: 40, ..message }, (ANCHOR, STATION), &outbox, false).unwrap(), true);
    world.next_receipt();
    assert_eq!(world.homes[ANCHOR].files.log(0).ended, Some((Outcome::Unreadable, Some(0))));
}

#[test]
fn only_a_rejection_of_this_very_enrolment_stops_a_station() {
    let rejection = |world: &mut World| {
        world.play(&[Wait(1000), StationPosts(Fate::Taken)]);
        let (wire, mut buffer) = (world.relay.queue.pop().unwrap(), [0; 1024]);
        let Ok(Opened::Enrolment(enrolment)) = wire.open(&mut buffer) else { panic!("it is no enrolment") };
        assert!(enrolment.knows(&super::host::SECRET) && !enrolment.knows(&[0; 16]));
        enrolment.reject(Rejection::Used)
    };
    let hears = |world: &mut World, from, message: &Outgoing| {
        let (wire, now) =
            (Wire::seal(message, (from, STATION), &MemoryOutbox::<0>::default(), true).unwrap(), world.station_now());
        let mut buffer = [0; 1024];
        let Ok(Opened::Message(message)) = wire.open(&mut buffer) else { panic!("it does not open") };
        world.station.receive(&mut world.disk, &message, now)
    };
    let mut world = World::new(Setup { enrols: true, ..Setup::default() });
    let old = rejection(&mut world);
    world.apply(Crash(Damage::AllLost));
    let current = rejection(&mut world);
    assert_eq!([hears(&mut world, ANCHOR, &old), hears(&mut world, MEMBER, &current)], [Ok(()); 2]);
    assert_eq!(hears(&mut world, ANCHOR, &current), Err(Rejection::Used));
    world.station.enrolled();
    assert_eq!(hears(&mut world, ANCHOR, &current), Ok(()));
}

#[test]
fn variables_are_whole_pairs() {
    let pairs = b"\0\0\0\x01A\0\0\0\x01\xff\0\0\0\x01B\0\0\0\0";
    assert_eq!(Vars::new(pairs).unwrap().iter().collect::<Vec<_>>(), [("A", &b"\xff"[..]), ("B", b"")]);
    assert!((1..pairs.len()).all(|length| Vars::new(&pairs[..length]).is_some() == (length == 10)));
}

#[test]
fn an_enrolment_code_survives_mail_and_shows_any_slip() {
    let (estate, station, control) = (PLACE.estate.clone(), PLACE.station.clone(), *public(ANCHOR));
    let code =
        Code { relay: "https://relay.example", estate, station, token: "t", control, secret: [3; 16], expires: 9 };
    let mut text = String::new();
    code.write(&mut [0; 256], &mut text).unwrap();
    let read = |text: &str| Code::parse(text, &mut [0; 256]).map(|read| read == code);
    assert_eq!(read(&std::format!("\u{feff}\"{}\r\n> {}\"\n", &text[..70], &text[70..])), Ok(true));
    for at in 5..text.len() - 1 {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        assert_eq!(
            [read(&text[..at]), read(&[&text[..at], other, &text[at + 1..]].concat())],
            [Err(CodeError::Damaged); 2]
        );
    }
    assert_eq!([read(&text[1..]), read(&text.repeat(2))], [Err(CodeError::NotACode), Err(CodeError::TooLong)]);
}

#[test]
fn a_clock_is_believed_up_to_five_minutes_behind_and_a_request_runs_up_to_its_last_second() {
    for (offset, starts) in [(-300_001, false), (-300_000, true), (100_999, true), (101_000, false)] {
        let mut world = serving(Clock::Right);
        let issued = world.unix() / 1000 * 1000;
        world.play(&[Ask(ANCHOR, Errand::Step, Some(100)), Round]);
        let now = Now { unix: issued.checked_add_signed(offset), ..world.station_now() };
        assert_eq!(world.station.start(&mut world.disk, &mut [0; LIMIT], now).is_some(), starts, "{offset}");
    }
}

#[test]
fn a_member_who_copies_the_id_of_a_request_can_neither_cancel_nor_answer_it() {
    let mut world = serving(Clock::Right);
    world.play(&[ENDLESS, Round, Start]);
    let (mut link, now) = (world.link(MEMBER).unwrap(), world.station_now());
    for order in [Order::Cancel, Order::ListSteps] {
        let request = Request { id: id(0), issued: 0, expires: Request::NEVER, order };
        link.submit(&mut world.homes[MEMBER], &request).unwrap();
    }
    world.control_posts(MEMBER, Fate::Taken);
    let wire = world.relay.queue.pop().unwrap();
    world.deliver(&wire, true);
    let own = world.station.start(&mut world.disk, &mut [0; LIMIT], now).unwrap().run;
    let anchors_end = world.disk.platter.spools[ANCHOR].end();
    world.station.finish(&mut world.disk, own, Outcome::Exited { code: 0 }, "", now);
    assert_eq!(world.disk.platter.spools[ANCHOR].end(), anchors_end);
    assert!(!world.station.is_idle() && !world.station.is_cancelled(world.running.as_ref().unwrap()));
}

#[test]
fn only_a_member_who_is_revoked_and_owed_nothing_gives_up_its_place() {
    let is_served = |world: &mut World, operator| {
        world.apply(Ping(operator));
        (0..8).for_each(|_| world.play(&[Wait(250), Round]));
        world.link(operator).unwrap().is_bound()
    };
    let mut world = serving(Clock::Right);
    world.play(&[Ask(MEMBER, Errand::Endless, None), Round, Start, Action::Trust(Some(2))]);
    assert!(!is_served(&mut world, 2));
    world.apply(Action::Finish);
    assert!(is_served(&mut world, 2));
    world.play(&[STEP, Round, Start]);
    assert!(world.asked[1].has_started);
}

#[test]
fn a_question_about_the_time_is_fresh_at_each_start_though_the_generator_is_stuck() {
    struct Stuck<'d>(&'d mut Disk, u8);
    impl Machine for Stuck<'_> {
        fn save(&mut self, state: &dyn Encode) -> Result<(), Fault> {
            self.0.save(state)
        }
        fn outbox(&mut self, operator: &PublicIdentity) -> &mut dyn Outbox {
            self.0.outbox(operator)
        }
        fn trusts(&self, operator: &PublicIdentity) -> bool {
            self.0.trusts(operator)
        }
        fn random(&mut self) -> [u8; 16] {
            [self.1; 16]
        }
    }
    for stuck_at in [0, 0xff] {
        let mut world = serving(Clock::Absent);
        world.play(&[STEP, Round]);
        let nonces = [(); 2].map(|()| {
            world.apply(Crash(Damage::Killed));
            let now = world.station_now();
            assert!(world.station.start(&mut Stuck(&mut world.disk, stuck_at), &mut [0; LIMIT], now).is_none());
            match world.station.transmit(&mut world.disk, LIMIT, now).unwrap().1.body {
                Body::Flow { progress, .. } => progress.nonce,
                _ => panic!("it does not ask"),
            }
        });
        assert_ne!(nonces[0], nonces[1]);
    }
}
