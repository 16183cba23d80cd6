//! Fleets, listings, diagnoses and installing.

use std::fs;

use e2e::{Process, Station, World, eventually};
use serde_json::{Value, json};

fn fleet(world: &World, names: &[&str]) -> Vec<Station> {
    let start = |name: &&str| {
        let station = world.station(name, &[]);
        station.step("version", "cat version; printf tail; exit $(cat code)");
        station.write("version", "v1\n");
        station.write("code", "0");
        station
    };
    names.iter().map(start).collect()
}

#[test]
fn a_fleet_run_labels_lines_groups_alike_stations_and_leaves_the_offline_queued() {
    let world = World::new();
    let mut stations = fleet(&world, &["web-1", "web-2", "web-3", "web-4", "db-1"]);
    stations[2].write("version", "v2\n");
    stations[3].kill();
    let outcome = world.run(&["run", "-s", "web-*", "version"]);
    let stdout = outcome.exits(1);
    let mut lines: Vec<&str> = stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["web-1 | tail", "web-1 | v1", "web-2 | tail", "web-2 | v1", "web-3 | tail", "web-3 | v2"]);
    let table: Vec<String> = outcome
        .stderr
        .lines()
        .rev()
        .take(3)
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(table, ["3 1 queued web-4", "2 1 exit 0 web-3", "1 2 exit 0 web-1 web-2"]);

    let states = || {
        world
            .json(&["stations", "--ping"])
            .as_array()
            .unwrap()
            .iter()
            .map(|station| station["state"].clone())
            .collect::<Value>()
    };
    eventually("the dead one stands out", || states() == json!(["idle", "idle", "idle", "idle", "not answering"]));
    stations[3].start(&[]);
    assert_eq!(world.ok(&["watch", "-s", "web-4"]), "v1\ntail");
    assert_eq!(world.json(&["run", "-s", "db-1,web-1", "version"]).as_array().unwrap().len(), 2);
    world.run(&["run", "version"]).says(2, "more than one station");
    world.run(&["run", "-s", "web-1,wbe-2", "version"]).says(1, "did you mean web-2?");
}

#[test]
fn a_fleet_run_starts_no_more_after_its_limit_of_failures() {
    let world = World::new();
    let stations = fleet(&world, &["a", "b", "c"]);
    stations[1].write("code", "3");
    let report: Value = serde_json::from_str(
        &world.run(&["run", "--all", "--parallel", "1", "--max-failures", "1", "--json", "version"]).exits(1),
    )
    .unwrap();
    assert_eq!(
        [&report[0]["run"]["exit"], &report[1]["run"]["exit"], &report[2]["error"]],
        [&json!(0), &json!(3), &json!("not started")]
    );
    assert!(!stations[2].read("audit.log").contains("\"step\":\"version\""));
}

#[test]
fn logs_are_listed_in_order_found_by_prefix_followed_and_pruned() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station
        .step("say", "# heliograph-env: WORD\necho $WORD; until [ -e $WORD ]; do sleep 0.05; done; printf end; exit 3");
    station.write("one", "");
    let ids = ["WORD=one", "WORD=two"].map(|word| world.send(&["say", word]));
    let mut following = world.spawn(&["logs", "--last", "--follow"]);
    following.wait_for_stdout(" | two\n");
    assert_eq!(
        world.json(&["logs"]).as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect::<Vec<_>>(),
        ids
    );

    let shown = world.ok(&["logs", &ids[0][..7].to_uppercase()]).replace(|c: char| c.is_ascii_digit(), "0");
    for line in [
        "request: say WORD=one",
        "started: 0000-00-00T00:00:00Z",
        "00:00:00.000 | one",
        "00:00:00.000 | end",
        "ended:   0000-00-00T00:00:00Z",
        "result:  exit 0",
    ] {
        assert!(shown.lines().any(|shown| shown == line), "{line} in {shown}");
    }
    world.run(&["logs", "prune", "--older-than", "1h"]).says(0, "deleted 0");
    world.run(&["logs", "prune", "--older-than", "0s"]).says(0, "deleted 1");
    world.run(&["logs", &ids[0]]).says(1, "no run starts with");
    station.write("two", "");
    assert!(following.finish().ok().ends_with("result:  exit 3\n"));
    assert_eq!(world.ok(&["logs", &ids[1], "--raw"]), "two\nend");
}

#[test]
fn estates_live_side_by_side() {
    let world = World::new();
    let _station = world.station("web-01", &[]);
    let key = world.ok(&["public"]);
    world.ok(&["init", "staging", "--relay", "https://relay.example.com/"]);
    world.run(&["run", "tools"]).says(2, "choose with -e: payments, staging");
    world.ok(&["-e", "payments", "run", "tools"]);
    assert!(world.ok(&["public", "-e", "payments"]) == key && world.ok(&["public", "-e", "staging"]) != key);
    assert_eq!(world.json(&["estates"])[1]["relay"], "https://relay.example.com");
}

#[test]
fn doctor_and_check_report_every_problem_at_once_and_take_no_message() {
    use std::os::unix::fs::PermissionsExt;
    let mut world = World::new();
    let mut station = world.enrol("web-01");
    world.ok(&["doctor"]);
    let id = world.send(&["tools"]);
    station.run(&["check", "--allow-root"]).ok();
    station.run(&["--allow-root", "--once"]).ok();
    world.ok(&["doctor"]);
    world.ok(&["watch", &id]);

    let failed = |report: String| {
        let report: Value = serde_json::from_str(&report).unwrap();
        report
            .as_array()
            .unwrap()
            .iter()
            .filter(|check| check["ok"] == false && check["next"].is_string())
            .map(|check| check["check"].clone())
            .collect::<Value>()
    };
    for key in [station.path("station.key"), world.home.join("settings/payments/control.key")] {
        fs::set_permissions(key, fs::Permissions::from_mode(0o644)).unwrap();
    }
    station.write("steps/vague.sh", "true\n");
    station.set("RELAY_TOKEN", "wrong");
    assert_eq!(failed(station.run(&["check", "--allow-root", "--json"]).exits(1)), json!(["key", "steps", "access"]));
    world.relay = None;
    assert_eq!(failed(world.run(&["doctor", "--json"]).exits(1)), json!(["key", "relay"]));
    // The binary cannot be run, and the network is tested all the same.
    station.set("RELAY_SEAL_SHA256", "0".repeat(64));
    station.run(&["check"]).says(1, "not the one pinned").says(1, "cannot reach the relay");
}

#[test]
fn a_bundle_is_all_that_the_operator_needs() {
    let world = World::new();
    fs::create_dir(world.path("steps")).unwrap();
    fs::write(world.path("steps/hello.sh"), "# heliograph-mode: read-only\necho hello\n").unwrap();
    let code = world.ok(&["plant", "web-01", "--bundle", "bundle"]);
    world.run(&["plant", "web-02", "--bundle", "other", "--arch", "vax"]).says(1, "no heliograph-seal for vax");
    let mut station = Station::new(&world, "bundle");
    station.environment.truncate(1);
    station.launcher = vec!["sha256sum".into()];
    assert_eq!(station.run(&["-c", "SHA256SUMS"]).ok().lines().count(), 5);
    station.launcher = vec![station.path("heliograph-station")];
    station.run(&["enrol", code.trim()]).ok();

    let defaults = format!(
        "STATION_DIRECTORY={0}\nSTATION_OPTIONS=--allow-root\nSTATION_PID={0}/pid\nSTATION_LOG={0}/log\n",
        station.directory.display()
    );
    station.write("defaults", defaults);
    station.set("STATION_DEFAULTS", station.path("defaults").display());
    station.launcher = vec!["busybox".into(), "sh".into(), station.path("heliograph-station.init")];
    station.run(&["start"]).ok();
    let ran = world.run(&["run", "hello", "--wait", "60s"]);
    station.run(&["stop"]).ok();
    assert_eq!(ran.ok(), "hello\n");
    station.run(&["status"]).exits(1);
    assert_eq!(world.json(&["status"])["state"], "stopped");
}

/// The verbs that `--help` lists.
fn verbs(help: &str) -> Vec<&str> {
    help.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next()).collect()
}

#[test]
fn every_verb_has_help_with_an_example_and_is_in_the_man_page_and_the_completions() {
    let world = World::new();
    let programs = world.programs.control.parent().unwrap();
    Process::spawn(world.command(&e2e::repository().join("scripts/manuals")).arg(programs).arg("manual")).finish().ok();
    for (name, words) in
        [("station", &["enrol", "check", "--allow-actions", "--run-as"][..]), ("relay", &["health", "--config"])]
    {
        for file in [
            "man/heliograph-N.1",
            "completions/heliograph-N.bash",
            "completions/_heliograph-N",
            "completions/heliograph-N.fish",
        ] {
            let text =
                fs::read_to_string(world.path("manual").join(file.replace('N', name))).unwrap().replace("\\-", "-");
            assert!(words.iter().all(|word| text.contains(word)), "{file} of {name}: {text}");
        }
    }
    for program in [&world.programs.control, &world.programs.seal] {
        let name = program.file_name().unwrap().to_str().unwrap();
        let run = |program: &std::path::Path, arguments: &[&str]| {
            Process::spawn(world.command(program).args(arguments)).finish()
        };

        let page = fs::read_to_string(world.path(&format!("manual/man/{name}.1"))).unwrap().replace("\\-", "-");
        let completers = [
            (
                "bash",
                format!(
                    "source manual/completions/{name}.bash; COMP_WORDS=(x LINE --); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _{}; echo \"${{COMPREPLY[@]}}\"",
                    name.replace('-', "_")
                ),
            ),
            (
                "zsh",
                format!(
                    "compadd() {{ echo \"$@\" }}; words=(x LINE --); CURRENT=$#words; source manual/completions/_{name}"
                ),
            ),
            ("fish", format!("source manual/completions/{name}.fish; complete -C '{name} LINE --'")),
        ];
        let overview = run(program, &["--help"]).ok();
        assert!(verbs(&overview).len() > 10);
        for verb in verbs(&overview) {
            let help = run(program, &verb.split(' ').chain(["--help"]).collect::<Vec<_>>()).ok();
            assert!(help.split_once("Example:\n").is_some_and(|(_, example)| example.contains("heliograph")), "{help}");
            let section =
                page.split(".SS\n").find(|section| section.starts_with(&format!("\\&{name} {verb} "))).expect(verb);
            let flags = help.split("Example:").next().unwrap().lines().filter(|line| line.starts_with("  -"));
            let flags: Vec<&str> =
                flags.filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--"))).collect();
            let offers = completers
                .each_ref()
                .map(|(shell, script)| run(shell.as_ref(), &["-c", &script.replace("LINE", verb)]).stdout);
            for flag in flags {
                assert!(
                    section.contains(flag) && offers.iter().all(|offer| e2e::contains(offer, flag.as_bytes())),
                    "{name} {verb} {flag}"
                );
            }
        }
    }
    world.run(&["rnu", "env"]).says(2, "did you mean `heliograph run`?");
    world.run(&["run", "env", "--timout", "1s"]).says(2, "did you mean --timeout?");
}
