//! Every request gets an answer: cancels, time-outs, stops, crashes and expiry.

use std::fs;

use e2e::{Station, World, eventually};
use rustix::process::Signal;

/// It says who it and its child are, and then runs until it is ended.
const LINGER: &str = "echo run >> marks; sleep 600 & echo $$ $! > pids; printf 'so far'; wait";

fn step_is_gone(station: &Station) -> bool {
    let is_alive = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    !station.read("pids").split_whitespace().any(is_alive)
}

#[test]
fn ctrl_c_cancels_the_whole_process_group_and_the_partial_log_arrives() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("linger", &format!("trap 'echo \" and the last word\"; exit 1' TERM; {LINGER}"));
    let mut run = world.spawn(&["run", "linger"]);
    run.wait_for_stdout("so far");
    run.signal(Signal::INT);
    assert_eq!(run.finish().says(130, "its log is partial").stdout, b"so far and the last word\n");
    eventually("the group has ended", || step_is_gone(&station));
    assert!(world.ok(&["logs", "--last"]).contains("result:  cancelled"));
    world.ok(&["run", "tools"]);
}

#[test]
fn a_step_that_ignores_term_is_killed_at_its_timeout() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("stubborn", &format!("trap '' TERM; {LINGER}"));
    assert_eq!(world.run(&["run", "stubborn", "--timeout", "2s"]).says(124, "timed out").stdout, b"so far");
    eventually("the group has ended", || step_is_gone(&station));
}

#[test]
fn a_step_that_signals_its_own_group_does_not_reach_the_station() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("suicide", "echo going; kill -KILL 0");
    assert_eq!(world.run(&["run", "suicide"]).exits(137), "going\n");
    world.ok(&["run", "tools"]);
}

#[test]
fn a_queued_request_can_be_withdrawn_and_the_rest_run_in_order() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("linger", LINGER);
    station.step("mark", "# heliograph-env: N\necho $N >> marks");
    let blocker = world.send(&["linger"]);
    let ids: Vec<String> = (1..=4).map(|n| world.send(&["mark", &format!("N={n}")])).collect();
    world.run(&["cancel", &ids[1]]).says(0, "cancelled before it started");
    eventually("the blocker has started", || station.read("marks") == "run\n");
    world.run(&["cancel", &blocker[..6]]).says(0, "its log is partial");
    world.ok(&["watch", &ids[3]]);
    assert_eq!(station.read("marks"), "run\n1\n3\n4\n");
    world.run(&["watch", &ids[1]]).exits(130);
    world.run(&["cancel", &ids[0]]).says(1, "already ended");
}

#[test]
fn a_request_withdrawn_while_the_station_is_away_never_runs() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.step("mark", "echo ran >> marks");
    world.send(&["mark"]);
    world.run(&["cancel", "--wait", "1s"]).says(1, "has not confirmed");
    station.start(&[]);
    world.run(&["watch"]).says(130, "before it started");
    assert_eq!(station.read("marks"), "");
}

#[test]
fn an_expired_request_is_answered_and_not_run() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.step("mark", "echo ran >> marks");
    world.send(&["mark", "--expires", "1s"]);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    station.start(&[]);
    world.run(&["watch"]).says(252, "it expired at");
    assert_eq!(station.read("marks"), "");
}

#[test]
fn stop_ends_the_run_and_the_station() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("linger", LINGER);
    let mut run = world.spawn(&["run", "linger"]);
    run.wait_for_stdout("so far");
    world.run(&["stop"]).says(0, "has stopped");
    run.finish().exits(130);
    station.process.take().unwrap().finish().says(0, "stopped by control");
    assert_eq!(world.json(&["status"])["state"], "stopped");
    // The stop was answered, so it does not act again.
    station.start(&[]);
    world.ok(&["run", "tools"]);
}

#[test]
fn sigterm_lets_the_station_report_that_it_stopped() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("linger", LINGER);
    world.send(&["linger"]);
    eventually("the step has started", || station.read("pids").ends_with('\n'));
    station.process().signal(Signal::TERM);
    station.process.take().unwrap().finish().ok();
    world.run(&["watch"]).says(251, "was interrupted");
    assert_eq!(world.json(&["status"])["state"], "stopped");
    eventually("the group has ended", || step_is_gone(&station));
}

#[test]
fn a_step_that_kills_the_station_is_interrupted_and_never_runs_again() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("reboot", "echo run >> marks; echo going down; until [ -e go ]; do sleep 0.05; done; sleep 600 & echo $$ $! > pids; kill -KILL $PPID; wait");
    station.step("mark", "echo next >> marks");
    let mut run = world.spawn(&["run", "reboot"]);
    run.wait_for_stdout("going down");
    let next = world.send(&["mark"]);
    station.write("go", "");
    eventually("the station is dead, and its step with it", || {
        station.process().has_exited() && step_is_gone(&station)
    });

    run.wait_for_stderr("is not answering");
    station.start(&[]);
    assert_eq!(run.finish().says(251, "was interrupted").stdout, b"going down\n");
    world.ok(&["watch", &next]);
    assert_eq!(station.read("marks"), "run\nnext\n");
}

#[test]
fn a_quiet_step_is_not_taken_for_a_dead_station() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("quiet", "echo before; sleep 18; echo after");
    let outcome = world.run(&["run", "quiet"]);
    assert_eq!(outcome.ok(), "before\nafter\n");
    assert!(!outcome.stderr.contains("not answering"), "{}", outcome.stderr);
    let stalls = world.json(&["logs", "--last", "--gaps"]);
    assert_eq!(
        (&stalls[0]["line"], &stalls[0]["text"], &stalls[1]),
        (&1.into(), &"before".into(), &serde_json::Value::Null)
    );
}

#[test]
fn a_process_that_a_step_leaves_behind_does_not_hold_the_run_open() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step(
        "daemon",
        "(until [ -e go ] || [ ! -d steps ]; do sleep 0.1; done; echo later && echo lived > marks) & echo started",
    );
    assert_eq!(world.run(&["run", "daemon"]).says(0, "left a process running").stdout, b"started\n");
    station.write("go", "");
    eventually("it is seen to have lived", || station.read("marks") == "lived\n");
}

#[test]
fn many_commands_at_once_each_get_their_own_log() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("count", "# heliograph-env: N\necho $N >> marks; seq $N 20000");
    let runs: Vec<_> =
        (1..=24).map(|n| (n, world.spawn(&["run", "count", &format!("N={n}")]), world.spawn(&["status"]))).collect();
    for (n, run, status) in runs {
        assert!(run.finish().ok() == (n..=20000).map(|line| format!("{line}\n")).collect::<String>());
        status.finish().ok();
    }
    let mut marks: Vec<u32> = station.read("marks").lines().map(|line| line.parse().unwrap()).collect();
    marks.sort_unstable();
    assert_eq!(marks, (1..=24).collect::<Vec<_>>());
}

#[test]
fn a_second_station_in_one_directory_is_refused() {
    let world = World::new();
    world.station("web-01", &[]).run(&["--allow-root"]).says(1, "already running");
}

#[test]
fn a_station_whose_clock_says_1970_starts_a_request_only_when_control_vouches_for_the_time() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.step("mark", "# heliograph-env: N\necho $N >> marks");
    world.ok(&["stations"]);
    // The station's binary is static, so control's clock is moved forward instead, by the same 57 years.
    let control = |arguments: &[&str]| {
        let mut command = world.command("faketime".as_ref());
        command
            .env("HELIOGRAPH_HOME", &world.home)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .args(["-f", "+57y"])
            .arg(&world.programs.control);
        e2e::Process::spawn(command.args(arguments)).finish()
    };
    let stale = control(&["send", "mark", "N=stale", "--expires", "1s"]).ok();
    control(&["send", "mark", "N=fresh"]).ok();
    station.start(&[]);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    assert_eq!(station.read("marks"), "");
    control(&["watch"]).ok();
    control(&["watch", stale.trim_start_matches("sent ").trim()]).exits(252);
    assert_eq!(station.read("marks"), "fresh\n");
}

#[test]
fn once_serves_what_waits_at_the_relay_as_well_as_its_own_inbox() {
    let mut world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("linger", LINGER);
    station.step("mark", "# heliograph-env: N\necho $N >> marks");
    world.send(&["linger"]);
    world.send(&["mark", "N=inbox"]);
    eventually("both are taken", || station.read("audit.log").contains("N=inbox") && station.read("marks") == "run\n");
    world.ok(&["stop"]);
    station.process.take().unwrap().finish().ok();
    // A new relay holds no poll of the old station's that could lease the next request.
    world.start_relay();
    world.send(&["mark", "N=relay"]);
    station.run(&["--allow-root", "--once"]).ok();
    assert_eq!(station.read("marks"), "run\ninbox\nrelay\n");
}

#[test]
fn a_process_that_is_left_behind_and_never_falls_silent_does_not_hold_the_run_open() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("daemon", "echo started; while [ -d steps ] && echo tick; do sleep 0.3; done & exit 3");
    assert!(world.run(&["run", "daemon"]).says(3, "left a process running").stdout.starts_with(b"started\ntick\n"));
}
