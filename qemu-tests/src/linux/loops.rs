//! The whole loop on one architecture, carried on by another from the same files.

use e2e::World;

use super::Machine;
use crate::Figures;

pub fn serves_then_moves(first: &Machine, second: &Machine) -> Figures {
    let mut world = World::with(first.programs.clone());
    let mut station = world.station("web", &[]);
    station.step("count", "echo ran >>runs; seq 1 30000; exit 3");
    let expected = String::from_iter((1..=30000).map(|number| format!("{number}\n")));
    assert!(world.run(&["run", "count"]).exits(3) == expected, "the log differs");

    // The request lies in the spool, in an epoch that only the station's state knows.
    station.kill();
    let id = world.send(&["count"]);
    world.programs = second.programs.clone();
    world.start_relay();
    let mut station = e2e::Station::new(&world, "web");
    station.set("RELAY_SEAL_SHA256", checksum(&world));
    station.start(&[]);
    // It has to run without control, which would send it again.
    e2e::eventually("the request in the spool has run", || station.read("runs") == "ran\nran\n");
    assert!(world.run(&["watch", &id]).exits(3) == expected, "the log differs");
    assert_eq!(station.read("runs"), "ran\nran\n");
    Figures { note: format!("spool, state and logs carried on by {}", second.architecture), ..Figures::default() }
}

fn checksum(world: &World) -> String {
    let mut sum = world.command("sha256sum".as_ref());
    e2e::Process::spawn(sum.arg(&world.programs.seal)).finish().ok()[..64].into()
}
