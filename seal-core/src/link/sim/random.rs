//! Schedules drawn from a seed.

use std::vec::Vec;
use std::{eprintln, panic};

use chacha20::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::setting;
use super::storage::Ailment;
use super::world::{Action, Clock, Damage, Errand, Fate, Setup, World};

/// `SIM_SCHEDULES` sets how many, and `SIM_SEED` the first seed.
#[test]
fn the_promises_hold_in_random_schedules() {
    let (first, count) = (setting("SIM_SEED").unwrap_or(0), setting("SIM_SCHEDULES").unwrap_or(3000));
    let mut tally = std::collections::BTreeMap::<_, u64>::new();
    for world in (first..first + count).map(|seed| run(seed, false)) {
        for (request, asked) in world.asked.iter().enumerate() {
            let log = world.homes[asked.operator].files.log(request);
            let word = log
                .ended
                .map(|(outcome, _)| std::format!("{outcome:?}").split(" ").next().unwrap().into())
                .or(log.in_doubt.then(|| std::string::String::from("in-doubt")));
            word.inspect(|word| *tally.entry((*word).clone()).or_default() += 1);
        }
    }
    eprintln!("{count} schedules ended in these answers: {tally:?}");
    assert!(count < 1000 || tally.len() == 10, "the schedules no longer reach every kind of answer");
}

#[test]
fn the_promises_hold_in_random_schedules_with_real_envelopes() {
    let first = setting("SIM_SEED").unwrap_or(0);
    (first..first + setting("SIM_SCHEDULES").map_or(30, |count| count / 100)).for_each(|seed| drop(run(seed, true)));
}

fn run(seed: u64, real_envelopes: bool) -> World {
    let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
    let clock = dice.pick(&[Clock::Right, Clock::Right, Clock::From1970, Clock::Absent]);
    let setup = Setup { clock, is_volatile: dice.below(4) == 0, enrols: dice.below(8) == 0, real_envelopes };
    // Each schedule leaves some kinds of action out and dwells on others, which reaches further than an even mix.
    let mut bag = Vec::new();
    for (weight, kind) in KINDS {
        let share = if weight > 2 { dice.pick(&[1, 1, 2, 4]) } else { dice.pick(&[0, 0, 1, 2]) };
        bag.extend(core::iter::repeat_n(kind, weight * share));
    }
    let opening = [Action::Round, Action::Wait(250)].into_iter().cycle().take(dice.pick(&[0, 8, 8]));
    let actions: Vec<_> =
        opening.chain((0..dice.pick(&[30, 100, 200, 400])).map(|_| dice.pick(&bag)(&mut dice))).collect();
    play_or_shrink(setup, actions)
        .unwrap_or_else(|actions| panic!("seed {seed} breaks a promise: {setup:?} {actions:?}"))
}

/// Plays a schedule to its calm end. If it breaks a promise, returns it without the actions that play no part.
fn play_or_shrink(setup: Setup, mut actions: Vec<Action>) -> Result<World, Vec<Action>> {
    let play = |actions: &[Action]| {
        let mut world = World::new(setup);
        world.play(actions);
        world.calm();
        world
    };
    if let Ok(world) = panic::catch_unwind(|| play(&actions)) {
        return Ok(world);
    }
    let loud = panic::take_hook();
    panic::set_hook(std::boxed::Box::new(|_| {}));
    for _ in 0..3 {
        for at in (0..actions.len()).rev() {
            let removed = actions.remove(at);
            if panic::catch_unwind(|| play(&actions)).is_ok() {
                actions.insert(at, removed);
            }
        }
    }
    panic::set_hook(loud);
    let _ = panic::catch_unwind(|| play(&actions));
    Err(actions)
}

type Kind = fn(&mut Dice) -> Action;

/// Each kind of action, with its usual weight. Those of weight 1 and 2 are the faults.
const KINDS: [(usize, Kind); 24] = [
    (6, |dice| Action::Wait(dice.pick(&[100, 100, 1000, 1000, 3000, 40_000, 70_000]))),
    (4, |_| Action::Round),
    (5, |dice| {
        let errand = dice.pick(&[Errand::Step, Errand::Step, Errand::Step, Errand::Endless, Errand::List]);
        Action::Ask(dice.operator(), errand, dice.pick(&[None, Some(5), Some(100), Some(86_400)]))
    }),
    (6, |dice| Action::ControlPosts(dice.operator(), Fate::Taken)),
    (4, |_| Action::Start),
    (4, |dice| Action::Output(dice.pick(&[1, 1, 2, 20]))),
    (3, |_| Action::Finish),
    (6, |_| Action::StationPosts(Fate::Taken)),
    (9, |dice| Action::Deliver(dice.message())),
    (2, |dice| Action::Cancel(dice.below(4))),
    (2, |dice| Action::Ping(dice.operator())),
    (1, |dice| Action::Ask(dice.operator(), Errand::Stop, Some(86_400))),
    (2, |dice| {
        let (operator, fate) = (dice.operator(), dice.pick(&[Fate::Refused, Fate::Unconfirmed]));
        dice.pick(&[Action::ControlPosts(operator, fate), Action::StationPosts(fate)])
    }),
    (1, |dice| Action::ControlFuse(dice.operator(), dice.below(4) as u8, dice.below(2) == 0)),
    (1, |dice| Action::ControlPowerCut(dice.operator())),
    (1, |dice| Action::ControlLosesState(dice.operator())),
    (2, |dice| Action::Fuse(dice.below(6) as u8)),
    (1, |dice| Action::Crash(dice.pick(&[Damage::Killed, Damage::PowerCut]))),
    (1, |dice| Action::Crash(dice.pick(&[Damage::Torn, Damage::OutboxesLost, Damage::AllLost]))),
    (2, |dice| {
        let ailments =
            [Ailment::Full, Ailment::SavesFail, Ailment::SavesFailLate, Ailment::SyncsFail, Ailment::ReadsFail];
        Action::Ail(ailments.get(dice.below(10)).copied().unwrap_or_default())
    }),
    (1, |dice| Action::Trust(dice.pick(&[None, Some(1), Some(1), Some(2)]))),
    (2, |dice| Action::Drop(dice.message())),
    (2, |dice| Action::Replay(dice.message())),
    (2, |dice| {
        let (message, how) = (dice.message(), dice.below(1 << 16));
        dice.pick(&[Action::Corrupt(message, how), Action::Misdeliver(message, how), Action::Renumber(message)])
    }),
];

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn operator(&mut self) -> usize {
        self.pick(&[0, 0, 0, 0, 1, 1, 1, 2])
    }

    /// As often a recent one as any at all.
    fn message(&mut self) -> usize {
        let reach = self.pick(&[3, 1000]);
        self.below(reach)
    }
}
