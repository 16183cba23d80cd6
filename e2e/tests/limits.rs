//! Input past each stated limit is refused, by programs that have less memory than the input takes.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use e2e::proxy::{Fault, Proxy};
use e2e::{Outcome, Process, World};

/// On data, in bytes. Most of it goes to the threads' stacks, which are reserved and hardly used.
const CAP: usize = 96 << 20;

/// A world in which control and the stations run under the cap.
fn capped() -> World {
    let mut world = World::new();
    let wrap = |program: &Path| {
        let wrapper = world.path(&program.file_name().unwrap().to_string_lossy());
        fs::write(&wrapper, format!("#!/bin/sh\nulimit -d {} && exec '{}' \"$@\"\n", CAP >> 10, program.display()))
            .and_then(|()| fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)))
            .map(|()| wrapper)
            .unwrap()
    };
    (world.programs.control, world.programs.script) = (wrap(&world.programs.control), wrap(&world.programs.script));
    world
}

/// Runs a shell command in which `seal` is `heliograph-seal`.
fn shell(world: &World, line: &str) -> Outcome {
    let line = format!("seal() {{ (ulimit -d {} && exec \"$0\" \"$@\"); }}; {line}", CAP >> 10);
    Process::spawn(world.command("sh".as_ref()).args(["-c", &line]).arg(&world.programs.seal)).finish()
}

/// Runs `test` while `path` is a gibibyte long.
fn while_huge(path: &Path, test: impl FnOnce()) {
    let before = fs::read(path);
    File::create(path).unwrap().set_len(1 << 30).unwrap();
    test();
    before.map_or_else(|_| fs::remove_file(path), |before| fs::write(path, before)).unwrap();
}

#[test]
fn a_script_holds_64_kib_a_request_96_kib_and_a_step_4_mib() {
    let world = capped();
    let station = world.station("web-01", &["--allow-actions", "--allow-scripts"]);
    let script = |length: usize| {
        let text = "\n# heliograph-mode: read-only\necho ran\n#";
        format!("{text}{}", "-".repeat(length - text.len()))
    };
    let run = |more: &[&str]| world.run(&[&["run", "--script", "long.sh", "--confirm"], more].concat());
    fs::write(world.path("long.sh"), script(64 << 10)).unwrap();
    assert_eq!(run(&[&format!("A={}", "a".repeat(31 << 10))]).ok(), "ran\n");
    run(&[&format!("A={}", "a".repeat(32 << 10))]).says(125, "larger than the 98304 bytes");
    fs::write(world.path("long.sh"), script((64 << 10) + 1)).unwrap();
    run(&[]).says(1, "larger than 64 KiB");
    while_huge(&world.path("long.sh"), || _ = run(&[]).says(1, "larger than 64 KiB"));

    let refused = || _ = world.run(&["run", "long"]).says(125, "larger than 4 MiB");
    station.write("steps/long", script(4 << 20));
    assert_eq!(world.ok(&["run", "long"]), "ran\n");
    station.write("steps/long", script((4 << 20) + 1));
    refused();
    while_huge(&station.path("steps/long"), refused);
}

#[test]
fn a_file_of_settings_keys_patterns_or_pins_holds_1_mib() {
    let world = capped();
    let mut station = world.enrol("web-01");
    for file in ["station.key", "station.token", "station.pending", "steps.env", "redact.patterns", "trusted-set"] {
        while_huge(&station.path(file), || _ = station.run(&["--allow-root"]).says(1, "larger than 1 MiB"));
    }
    for file in ["control.key", "estate.env", "stations/web-01.env"] {
        let path = world.home.join("settings/payments").join(file);
        while_huge(&path, || _ = world.run(&["send", "env"]).says(1, "larger than 1 MiB"));
    }
    station.write("steps.env", "#".repeat((1 << 20) + 1));
    station.run(&["--allow-root"]).says(1, "larger than 1 MiB");
    station.write("steps.env", "#".repeat(1 << 20));
    station.start(&[]);
    station.step("hello", "echo hello");
    while_huge(&station.path("steps.sha256"), || _ = world.run(&["run", "hello"]).says(125, "larger than 1 MiB"));
}

#[test]
fn a_pattern_holds_1024_items_and_a_secret_64_kib() {
    let world = capped();
    let station = world.enrol("web-01");
    for pattern in ["(".repeat(100_000), "((((a{999}){999}){999}){999})".into(), "a{1025}".into()] {
        station.write("redact.patterns", pattern);
        station.run(&["--allow-root"]).says(2, "longer than 1,024 items");
    }
    station.write("redact.patterns", "a{1024}");
    station.write("steps.env", format!("KEY={}", "k".repeat((64 << 10) + 1)));
    station.run(&["--allow-root"]).says(2, "longer than 64 KiB");
}

#[test]
fn the_97th_unanswered_request_waits_and_the_96_before_it_all_run() {
    let world = capped();
    let mut station = world.station("web-01", &[]);
    station.step("mark", "echo >> marks");
    world.ok(&["run", "tools"]);
    station.kill();
    (0..96).for_each(|_| drop(world.send(&["mark"])));
    world.run(&["run", "mark", "--wait", "1s"]).says(254, "nothing was sent: too many requests");
    station.start(&[]);
    world.ok(&["watch"]);
    assert_eq!(station.read("marks").len(), 96);
}

#[test]
fn a_relays_answer_of_any_size_or_depth_is_rubbish_at_both_ends() {
    let world = capped();
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let mut station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    station.kill();
    let (long, [open, close]) = ("AAAA".repeat(CAP / 4), ["[", "]"].map(|bracket| bracket.repeat(1 << 20)));
    let answer: &str = format!(r#"[{{"seq":1,"body":"{long}"}},{open}{close}]"#).leak();
    let mut unanswered = vec!["c2s", "s2c"];
    proxy.set(move |request| match unanswered.extract_if(.., |direction| request.polls(direction)).next() {
        Some(_) => Fault::Answer(200, answer),
        None => Fault::None,
    });
    station.start(&[]);
    world.ok(&["run", "tools"]);
    let status = world.json(&["status"]);
    assert_eq!((&status["rubbish"], &status["station_rubbish"]), (&2.into(), &2.into()));
}

#[test]
fn heliograph_seal_refuses_a_17th_recipient_a_long_context_a_huge_frame_or_message_and_a_129th_member() {
    let world = World::new();
    let seal = |line: &str| shell(&world, &format!("seal {line}"));
    let keys: Vec<_> =
        (0..17).map(|_| seal_core::Identity::generate(&mut seal_bin::rng()).public().to_string()).collect();
    let to = |count: usize| keys[..count].iter().map(|key| format!(" --to={key}")).collect::<String>();
    seal("keygen --out key").ok();
    seal(&format!("seal --identity key {}", to(16))).ok();
    seal(&format!("seal --identity key {}", to(17))).says(2, "16");
    seal(&format!("seal --identity key --to key --context {}", "c".repeat(256))).says(2, "255");

    // The header, then a frame of the greatest length that its head can state.
    let frame = r"{ seal seal --identity key --to key | head -c 121; printf '\0\377\377\377'; cat /dev/zero; }";
    assert_eq!(shell(&world, &format!("{frame} | seal open --identity key --from key")).exits(1), "");

    seal("trust init --set set --estate e --station s --anchor key").ok();
    let set = fs::read_to_string(world.path("set")).unwrap();
    let member = set.lines().find_map(|line| line.strip_prefix("anchor:")).unwrap();
    let show = |members: usize| {
        fs::write(world.path("set"), set.clone() + &format!("member:{member}\n").repeat(members)).unwrap();
        seal("trust show --set set")
    };
    show(128).ok();
    show(129).says(1, "128");

    let route = "--identity key --peer key --estate e --station s --dir c2s --kind request";
    seal(&format!("seal {route} --in /dev/zero")).says(1, "64 MiB");
}
