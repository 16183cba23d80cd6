//! Every schedule of a few moves, from each of a few starting points.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::vec::Vec;
use std::{eprintln, panic, vec};

use super::storage::Ailment;
use super::world::{Action, Clock, Damage, Errand, Setup, World};
use super::{ANCHOR, setting};

const ASK: Action = Action::Ask(ANCHOR, Errand::Step, Some(100));

/// `SIM_DEPTH` sets the number of moves.
#[test]
fn the_promises_hold_in_every_short_schedule() {
    let depth = setting("SIM_DEPTH").unwrap_or(3) as usize;
    let board = Setup { clock: Clock::Absent, is_volatile: true, ..Setup::default() };
    for setup in [Setup::default(), board] {
        // With no epoch yet; with a request on its way; and with a step running and another sent.
        for point in 0..3 {
            let mut world = World::new(setup);
            if point > 0 {
                world.settle(&[ANCHOR]);
                world.apply(ASK);
            }
            if point > 1 {
                (0..4).for_each(|_| world.round(&[ANCHOR]));
                world.apply(ASK);
                assert!(world.running.is_some());
            }
            world.work(&[ANCHOR]);
            world.relay.queue.clear();
            let mut search = Search { depths: HashMap::new(), path: Vec::new() };
            if panic::catch_unwind(panic::AssertUnwindSafe(|| search.visit(&world, depth))).is_err() {
                panic!("these moves from starting point {point} break a promise: {setup:?} {:?}", search.path);
            }
            eprintln!("{} states within {depth} moves of starting point {point}", search.depths.len());
        }
    }
}

struct Search {
    /// For each state met, the most moves with which it has been explored.
    depths: HashMap<u64, usize>,
    path: Vec<Vec<Action>>,
}

impl Search {
    fn visit(&mut self, world: &World, depth: usize) {
        let mut hasher = DefaultHasher::new();
        world.hash(&mut hasher);
        match self.depths.get(&hasher.finish()) {
            Some(&explored) if explored >= depth => return,
            Some(_) => {}
            None => world.clone().calm(),
        }
        self.depths.insert(hasher.finish(), depth);
        for actions in moves(world).into_iter().filter(|_| depth > 0) {
            let mut next = world.clone();
            self.path.push(actions);
            next.play(self.path.last().unwrap());
            next.work(&[ANCHOR]);
            // The relay drops whatever it is not told to deliver.
            next.relay.queue.clear();
            self.visit(&next, depth - 1);
            self.path.pop();
        }
    }
}

/// After each move, both ends do all that is due. Any message ever posted may be delivered at any
/// time, which covers loss, delay, reordering and replay.
fn moves(world: &World) -> Vec<Vec<Action>> {
    let other_ailment = if world.disk.ailment == Ailment::None { Ailment::SavesFail } else { Ailment::None };
    let mut moves = vec![vec![Action::Output(2), Action::Finish]];
    let single = [ASK, Action::Cancel(0), Action::Wait(1000), Action::Wait(200_000), Action::Ail(other_ailment)]
        .into_iter()
        .chain([Action::ControlPowerCut(ANCHOR), Action::ControlLosesState(ANCHOR)])
        .chain([Damage::PowerCut, Damage::Torn, Damage::OutboxesLost].map(Action::Crash))
        .chain((0..4).map(Action::Fuse))
        .chain((0..world.relay.seen.len()).map(Action::Replay));
    moves.extend(single.map(|action| vec![action]));
    moves
}
