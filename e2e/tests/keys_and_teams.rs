//! Enrolment, several engineers on one station, and keys over time.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use e2e::{ESTATE, Outcome, Process, Station, World, eventually};

/// Another engineer, with a home and a key of their own.
struct Engineer<'w> {
    world: &'w World,
    home: PathBuf,
}

impl<'w> Engineer<'w> {
    fn new(world: &'w World, name: &str) -> Self {
        let engineer = Self { world, home: world.path(name) };
        engineer.run(&["init", ESTATE, "--relay", &world.url()]).ok();
        engineer
    }

    /// One whom the anchor has added, and who has run the command that this printed.
    fn invited(world: &'w World, name: &str) -> Self {
        let engineer = Self::new(world, name);
        engineer.accept(name);
        engineer
    }

    fn accept(&self, name: &str) {
        let command = self.world.ok(&["trust", "add", name, self.run(&["public"]).ok().trim()]);
        self.run(&command.split_whitespace().skip(1).collect::<Vec<_>>()).ok();
    }

    fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(self.world.control(arguments).env("HELIOGRAPH_HOME", &self.home))
    }

    fn run(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).finish()
    }
}

fn revoke_at_relay(world: &mut World, line: &str) {
    world
        .relay_settings
        .push(("REVOKED".into(), line.trim().strip_prefix("HELIOGRAPH_RELAY_REVOKED=").unwrap().into()));
    world.start_relay();
}

#[test]
fn engineers_work_on_one_station_at_once_and_each_gets_only_their_own_logs() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("whoami", "echo \"${HELIOGRAPH_AUTHOR%% *}\"");
    let (alice, bob) = (Engineer::invited(&world, "alice"), Engineer::invited(&world, "bob"));
    let runs: Vec<_> = (0..3)
        .flat_map(|_| {
            [
                ("alice", alice.spawn(&["run", "whoami"])),
                ("bob", bob.spawn(&["run", "whoami"])),
                ("anchor", world.spawn(&["run", "whoami"])),
            ]
        })
        .collect();
    runs.into_iter().for_each(|(name, run)| assert_eq!(run.finish().ok(), format!("{name}\n")));
    assert_eq!(alice.run(&["logs"]).ok().lines().count(), 1 + 3);
    assert!(
        alice
            .run(&["logs", "--last"])
            .ok()
            .contains(&format!("author:  {}", alice.run(&["public", "--fingerprint"]).ok()))
    );
    let roles: Vec<_> = world.json(&["trust", "show"])["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| format!("{} {}", entry["name"], entry["role"]))
        .collect();
    assert_eq!(roles, [r#""anchor" "anchor""#, r#""alice" "member""#, r#""bob" "member""#]);

    alice.run(&["trust", "revoke", "anchor"]).says(1, "not allowed");
    alice.run(&["rotate"]).says(1, "only the anchor");
}

#[test]
fn once_the_station_has_a_revocation_none_of_that_members_requests_starts() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("block", "echo blocking; until [ -e go ]; do sleep 0.05; done");
    station.step("mark", "echo ran >> marks");
    let alice = Engineer::invited(&world, "alice");
    alice.run(&["run", "tools"]).ok();
    let mut blocker = world.spawn(&["run", "block"]);
    blocker.wait_for_stdout("blocking");
    let queued = alice.spawn(&["run", "mark"]);
    eventually("the station has taken it", || station.read("audit.log").contains("\"step\":\"mark\""));

    world.run(&["trust", "revoke", "alice"]).says(0, "has revoked alice");
    queued.finish().says(125, "your key has been revoked");
    station.write("go", "");
    blocker.finish().ok();
    station.start(&[]);
    alice.run(&["run", "mark", "--wait", "2s"]).exits(254);
    world.ok(&["run", "tools"]);
    assert_eq!(station.read("marks"), "");
}

#[test]
fn a_trust_change_counts_only_when_the_station_confirms_it() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    let alice = Engineer::invited(&world, "alice");
    station.kill();
    world.run(&["trust", "revoke", "alice", "--wait", "1s"]).says(1, "so it is not done yet");

    // The revocation was queued all the same, so it acts before anything else does.
    station.step("mark", "echo ran >> marks");
    let late = alice.spawn(&["run", "mark", "--wait", "4s"]);
    station.start(&[]);
    assert_ne!(late.finish().code, Some(0));
    assert_eq!(world.json(&["trust", "show"])["entries"][1]["role"], "revoked");
    assert_eq!(station.read("marks"), "");
}

#[test]
fn the_anchor_changes_only_on_the_machine() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    Engineer::invited(&world, "alice");
    station.kill();
    let successor = Engineer::new(&world, "successor").run(&["public"]).ok();
    station.set("RELAY_PEER", successor.trim());
    station.run(&["--allow-root"]).says(2, "RELAY_PEER is not the anchor");
    Process::spawn(world.command(&world.programs.seal).current_dir(&station.directory).args([
        "trust",
        "anchor",
        "--set",
        "trusted-set",
        "--anchor",
        successor.trim(),
    ]))
    .finish()
    .ok();
    station.start(&[]);
    world.run(&["run", "tools", "--wait", "2s"]).exits(254);
}

#[test]
fn a_key_and_a_token_are_rotated_from_control() {
    let mut world = World::new();
    let mut station = world.station("web-01", &[]);
    Engineer::invited(&world, "alice");
    let (old_key, old_token) = (station.read("station.key"), station.read("station.token"));
    let revocation = world.ok(&["rotate"]);
    assert!(station.read("station.key") != old_key && station.read("station.token") != old_token);
    revoke_at_relay(&mut world, &revocation);
    station.start(&[]);
    world.ok(&["run", "tools"]);
    let alice = Engineer { world: &world, home: world.path("alice") };
    alice.accept("alice");
    alice.run(&["run", "tools"]).ok();

    // A thief who copied the old token is shut out.
    station.kill();
    station.write("station.token", old_token);
    assert!(station.run(&["check", "--allow-root"]).exits(1).contains("authority-revoked"));
}

#[test]
fn a_rotation_survives_a_crash_of_either_end_at_any_point() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    for pause in [10, 25, 40, 60, 90, 130, 180, 250] {
        let rotation = world.spawn(&["rotate"]);
        std::thread::sleep(std::time::Duration::from_millis(pause));
        drop(rotation);
        station.start(&[]);
        world.ok(&["run", "tools"]);
    }
    world.ok(&["rotate"]);
    assert!(!station.path("station.key.next").exists());
    world.ok(&["run", "tools"]);
}

#[test]
fn a_revoked_station_is_neither_asked_nor_let_in() {
    let mut world = World::new();
    let mut station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    let revocation = world.ok(&["station", "revoke", "web-01"]);
    world.run(&["run", "tools"]).says(254, "has been revoked");
    revoke_at_relay(&mut world, &revocation);
    station.process().wait_for_stderr("authority-revoked");
    assert_eq!(world.json(&["stations"])[0]["state"], "revoked");

    world.run(&["plant", "web-01"]).says(1, "--replace");
    let mut successor = Station::new(&world, "successor");
    successor.run(&["enrol", world.ok(&["plant", "web-01", "--replace"]).trim()]).ok();
    successor.start(&[]);
    world.ok(&["run", "tools"]);
}

#[test]
fn a_code_serves_one_key_and_a_second_is_refused_loudly() {
    let world = World::new();
    let code = world.ok(&["plant", "web-01"]);
    let (mut first, mut second) = (Station::new(&world, "first"), Station::new(&world, "second"));
    let fingerprint = first
        .run(&["enrol", code.trim()])
        .stderr
        .lines()
        .find_map(|line| line.trim().strip_prefix("this station: ").map(String::from))
        .unwrap();
    assert_eq!(world.json(&["stations"])[0]["fingerprint"], *fingerprint);
    first.run(&["enrol", code.trim()]).ok();
    assert_eq!(world.json(&["stations"])[0]["problems"], serde_json::json!([]));

    second.run(&["enrol", code.trim()]).ok();
    second.start(&[]);
    eventually("it has been told", || {
        world.run(&["stations"]).stderr.contains("a second key") && second.process().has_exited()
    });
    second.process.take().unwrap().finish().says(1, "already used this code");
    first.start(&[]);
    eventually("the first one serves", || world.run(&["run", "tools"]).code == Some(0));

    world.run(&["station", "verify", "web-01", &"0".repeat(32)]).says(1, "not the fingerprint");
    assert_eq!(world.json(&["stations"])[0]["read_back"], false);
    world.ok(&["station", "verify", "web-01", &fingerprint.replace('-', "").to_uppercase()]);
    assert_eq!(world.json(&["stations"])[0]["read_back"], true);
}

#[test]
fn a_lapsed_code_fails_loudly_at_both_ends() {
    let world = World::new();
    let code = world.ok(&["plant", "web-01", "--expires", "8s"]);
    let mut station = Station::new(&world, "web-01");
    station.run(&["enrol", code.trim()]).ok();
    eventually("it has lapsed", || {
        Station::new(&world, "late").run(&["enrol", code.trim()]).stderr.contains("the code lapsed at")
    });
    station.start(&[]);
    eventually("it has been told", || {
        world.run(&["stations"]).stderr.contains("had lapsed") && station.process().has_exited()
    });
    station.process.take().unwrap().finish().says(1, "the code had lapsed");

    station.run(&["enrol", world.ok(&["plant", "web-01"]).trim()]).ok();
    station.start(&[]);
    world.ok(&["run", "tools"]);
}

#[test]
fn a_code_survives_a_mail_client_and_a_damaged_one_is_named() {
    let world = World::new();
    let code = world.ok(&["plant", "web-01"]);
    let mut station = Station::new(&world, "web-01");
    station.run(&["enrol", &code[..code.len() - 9]]).says(1, "missing or changed");
    station.run(&["enrol", "hello"]).says(1, "starts with `hle1.`");
    assert!(!station.path("station.key").exists());

    let wrapped: String =
        code.trim().as_bytes().chunks(70).map(|line| format!("> {} \r\n\r\n", str::from_utf8(line).unwrap())).collect();
    station.write("mail.txt", format!("\u{feff}{wrapped}"));
    Process::spawn_with(
        &mut station.command(&["enrol", "-"]),
        Stdio::from(fs::File::open(station.path("mail.txt")).unwrap()),
    )
    .finish()
    .ok();
    station.start(&[]);
    world.ok(&["run", "tools"]);
}
