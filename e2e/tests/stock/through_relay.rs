//! Our station and our control, through stock's relay.

use e2e::{ESTATE, Station, World, contains, eventually};

use crate::relay::{CONTROL_TOKEN, Relay, STATION_TOKEN};

fn enrolled() -> (World, Relay, Station) {
    let (mut world, relay) = (World::new(), Relay::start());
    world.relay = None;
    world.ok(&["init", ESTATE, "--relay", &format!("{}/", relay.url), "--token", CONTROL_TOKEN]);
    let mut station = Station::new(&world, "db-a");
    station.run(&["enrol", world.ok(&["plant", "db-a", "--token", STATION_TOKEN]).trim()]).ok();
    station.start(&[]);
    (world, relay, station)
}

/// A lease may lapse on a loaded machine, which is within the contract.
fn assert_nothing_was_refused(relay: &Relay) {
    let refusals = relay.state().refusals.clone();
    assert!(refusals.iter().all(|refusal| refusal.ends_with("no-such-lease")), "{refusals:#?}");
}

#[test]
fn a_log_several_times_the_ceiling_arrives_whole() {
    let (world, relay, station) = enrolled();
    let mut state = 1_u64;
    let mut letter = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        b"0123456789ABCDE\n"[(state >> 60) as usize]
    };
    let log: Vec<u8> = (0..20 << 20).map(|_| letter()).collect();
    station.write("log", &log);
    station.step("big", &format!("cat '{}'; exit 3", station.path("log").display()));
    let outcome = world.run(&["run", "big"]);
    assert!(outcome.code == Some(3) && outcome.stdout == log, "{}", outcome.stderr);
    assert_nothing_was_refused(&relay);
}

#[test]
fn every_order_works_within_stocks_contract() {
    let (mut world, relay, mut station) = enrolled();
    station.step("slow", "echo begun; sleep 300");
    station.step("hello", "echo hello");
    let id = world.send(&["slow"]);
    eventually("it has begun", || contains(&world.run(&["logs", &id, "--raw"]).stdout, b"begun"));
    world.ok(&["cancel", &id]);
    assert!(world.ok(&["steps"]).contains("hello"));
    world.ok(&["doctor"]);

    let anchor = std::mem::replace(&mut world.home, station.path("../alice"));
    world.ok(&["init", ESTATE, "--relay", &relay.url, "--token", CONTROL_TOKEN]);
    let (public, alice) = (world.ok(&["public"]), std::mem::replace(&mut world.home, anchor));
    let join = world.ok(&["trust", "add", "alice", public.trim()]);
    let anchor = std::mem::replace(&mut world.home, alice);
    world.ok(&join.split_whitespace().skip(1).collect::<Vec<_>>());
    assert_eq!(world.ok(&["run", "hello"]), "hello\n");

    world.home = anchor;
    world.ok(&["rotate", "--only", "key"]);
    world.ok(&["stop"]);
    eventually("the station exits", || station.process().has_exited());
    assert_nothing_was_refused(&relay);
}
