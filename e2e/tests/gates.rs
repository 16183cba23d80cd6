//! What a station will and will not run, and what its steps can see.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use e2e::{Process, Station, World, contains, eventually, files_under, numbers};
use seal_bin::twin::Twin;
use seal_core::codec::{Decode, Encode};
use seal_core::link::{Control, Desk, Order, Reply, Request, RunId, Vars};
use serde_json::Value;

const ACTION: &str = "#!/bin/sh\n# Restarts it.\n# heliograph-mode: action\necho ran >> marks\n";

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn nothing_outside_the_steps_directory_runs() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.write("outside.sh", "# heliograph-mode: read-only\necho ran >> marks\n");
    symlink("../outside.sh", station.path("steps/link.sh")).unwrap();
    symlink(station.path("outside.sh"), station.path("steps/absolute")).unwrap();
    symlink("/dev/zero", station.path("steps/device")).unwrap();
    for name in ["../outside.sh", "steps/../outside.sh", station.path("outside.sh").to_str().unwrap(), "..", "env; id"]
    {
        world.run(&["run", name]).says(125, "is not a step's name");
    }
    for name in ["link", "absolute", "device"] {
        world.run(&["run", name]).says(125, "is not a file inside steps/");
    }
    world.run(&["run", "outside"]).says(125, "has no step outside");
    world.run(&["run", "dsik"]).says(125, "did you mean disk?");
    assert_eq!(station.read("marks"), "");
}

#[test]
fn a_step_with_no_one_valid_mode_does_not_run() {
    let world = World::new();
    let station = world.station("web-01", &["--allow-actions"]);
    let late = "\n".repeat(30) + "# heliograph-mode: read-only\n";
    for header in ["", "# heliograph-mode: safe\n", "# heliograph-mode: read-only\n# heliograph-mode: action\n", &late]
    {
        station.write("steps/vague", format!("{header}echo ran >> marks\n"));
        world.run(&["run", "vague", "--confirm"]).says(125, "does not declare one valid mode");
    }
    assert_eq!(station.read("marks"), "");
}

#[test]
fn an_action_needs_the_owners_consent_and_the_engineers() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    station.write("steps/restart.sh", ACTION);
    station.step("plan", "# heliograph-env: APPLY\necho apply=$APPLY");
    world.run(&["run", "restart", "--confirm"]).says(125, "this station is read-only");
    world.run(&["run", "plan", "APPLY=1", "--confirm"]).says(125, "APPLY=1 makes plan an action");
    assert_eq!(world.ok(&["run", "plan", "APPLY=0"]), "apply=0\n");
    station.start(&["--allow-actions"]);
    world.run(&["run", "restart"]).says(125, "run it again with --confirm");
    assert_eq!(station.read("marks"), "");
    world.ok(&["run", "restart", "--confirm"]);
    world.ok(&["run", "restart", "CONFIRM=yes"]);
    assert_eq!(station.read("marks"), "ran\nran\n");
}

#[test]
fn steps_do_not_run_as_root_unless_the_owner_says_so() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    if !is_root() {
        station.launcher.splice(0..0, ["unshare".into(), "--map-root-user".into()]);
    }
    station.run(&[]).says(1, "steps would run as root");
    for root in ["root", "0", "0:65534"] {
        station.run(&["--run-as", root]).says(1, "steps would run as root");
    }
    station.run(&["--run-as", "no-such-user"]).says(2, "has no user");
}

#[test]
fn a_station_started_as_root_runs_steps_as_a_user_who_cannot_read_its_key() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    if !is_root() {
        station.run(&["--run-as", "nobody"]).says(2, "only root can use --run-as");
        return eprintln!("the rest of this test needs root");
    }
    station.step("pry", "id -un; id -G; cat station.key station.env state/token.curl /proc/$PPID/environ 2>&1 | grep -c 'Permission denied'");
    station.write("steps/windows.sh", "# heliograph-mode: read-only\r\nid -un\r\n");
    station.step("private", "echo reopened > /dev/stderr");
    fs::set_permissions(station.path("steps/private.sh"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    station.process = Some(Process::spawn(&mut station.command(&["--run-as", "nobody"])));
    assert_eq!(world.ok(&["run", "private"]), "reopened\n");
    assert_eq!(world.ok(&["run", "pry"]), "nobody\n65534\n4\n");
    assert_eq!(world.ok(&["run", "windows"]), "nobody\n");
}

#[test]
fn with_pins_only_the_approved_text_runs() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("approved", "echo first; echo 'echo ran >> marks' >> steps/approved.sh");
    assert!(station.run(&["pin"]).ok().ends_with("  steps/approved.sh\n"));
    station.step("added", "echo ran >> marks");
    assert_eq!(world.ok(&["run", "approved"]), "first\n");
    world.run(&["run", "added"]).says(125, "since its owner approved");
    station.step("approved", "echo ran >> marks");
    world.run(&["run", "approved"]).says(125, "since its owner approved");
    station.run(&["pin"]).ok();
    station.step("renamed", "echo ran >> marks");
    world.run(&["run", "renamed"]).says(125, "since its owner approved");
    // Pins that cannot be read are not the same as none.
    fs::remove_file(station.path("steps.sha256")).and_then(|()| symlink("gone", station.path("steps.sha256"))).unwrap();
    world.run(&["run", "approved"]).says(125, "cannot read steps.sha256");
    assert_eq!(station.read("marks"), "");
}

#[test]
fn a_script_runs_only_if_the_owner_allows_scripts_and_its_text_is_kept() {
    let world = World::new();
    let mut station = world.station("web-01", &["--allow-actions"]);
    let script = "#!/bin/sh\n# heliograph-mode: read-only\necho \"follow-up $WHY\" | tee -a marks\n";
    fs::write(world.path("follow-up.sh"), script).unwrap();
    world.run(&["run", "--script", "follow-up.sh", "--confirm"]).says(125, "does not run scripts");
    station.run(&["--allow-root", "--allow-scripts"]).says(2, "needs --allow-actions");
    station.start(&["--allow-actions", "--allow-scripts"]);
    world.run(&["run", "--script", "follow-up.sh"]).says(125, "was not confirmed");
    world.run(&["run", "--script", "follow-up.sh", "--confirm", "LD_PRELOAD=x"]).says(125, "reserved");
    assert_eq!(station.read("marks"), "");
    assert_eq!(world.ok(&["run", "--script", "follow-up.sh", "--confirm", "WHY=now"]), "follow-up now\n");
    let status = world.json(&["status"]);
    assert!(status["actions"] == true && status["scripts"] == true, "{status}");

    let audit: Vec<Value> = station.read("audit.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [.., taken, answered] = &audit[..] else { panic!() };
    assert_eq!(
        (&taken["script"], &taken["vars"][0], &taken["id"]),
        (&script.into(), &"WHY=now".into(), &answered["id"])
    );
    assert_eq!((&answered["outcome"], &answered["exit"]), (&"exited".into(), &0.into()));
    assert_eq!(taken["author"], format!("anchor {}", world.ok(&["public", "--fingerprint"]).trim()));
    assert_eq!(audit.iter().filter(|entry| entry["outcome"] == "refused").count(), 3);
}

#[test]
fn the_audit_record_is_bounded() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.write("audit.log", "{}\n".repeat((4 << 20) / 3));
    let id = world.send(&["tools"]);
    world.ok(&["watch"]);
    assert!(station.read("audit.log").contains(&id) && station.read("audit.log").len() < 4096);
    assert!(station.read("audit.log.1").len() <= 4 << 20);
}

#[test]
fn a_request_sets_only_declared_variables_and_never_a_reserved_one() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    let reserved = [
        "TRANSPORT",
        "PUSH",
        "REDACT",
        "LOG_DIR",
        "ALLOW_ACTIONS",
        "RELAY_URL",
        "PATH",
        "IFS",
        "ENV",
        "BASH_ENV",
        "LD_PRELOAD",
        "https_proxy",
        "PYTHONPATH",
    ];
    station.step("greedy", &format!("# heliograph-env: {}\necho ran >> marks", reserved.join(" ")));
    for name in reserved {
        world
            .run(&["run", "greedy", &format!("{name}=x")])
            .says(125, &format!("may not set {name}: the name is reserved"));
    }
    world.run(&["run", "greedy", "HOSTS=x"]).says(125, "may not set HOSTS").says(125, "# heliograph-env: HOSTS");
    world.run(&["run", "greedy", "stray"]).says(2, "is not NAME=VALUE");
    assert_eq!(station.read("marks"), "");
}

/// Puts `order` in an engineer's outbox, as a control that checks nothing would.
fn slip_in(home: &Path, order: Order<'_>) {
    struct State(Twin);
    impl Desk for State {
        type Error = std::io::Error;
        fn keep(&mut self, _: Reply<'_>) -> std::io::Result<()> {
            unreachable!()
        }
        fn doubt(&mut self, _: RunId) -> std::io::Result<()> {
            unreachable!()
        }
        fn save(&mut self, state: &dyn Encode, durable: bool) -> std::io::Result<()> {
            self.0.save(state, durable)
        }
        fn random(&mut self) -> [u8; 16] {
            seal_bin::random()
        }
    }
    let (twin, saved) = Twin::open(&home.join("links/payments/web-01/state"), 0).unwrap();
    let request = Request { id: RunId { bytes: seal_bin::random() }, issued: 0, expires: Request::NEVER, order };
    Control::<4096>::decode_all(&saved.unwrap()).unwrap().submit(&mut State(twin), &request).unwrap();
}

#[test]
fn the_station_itself_refuses_a_members_key_or_token_and_a_variable_that_is_malformed_or_the_owners() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.write("steps.env", "DB=live\n");
    station.step("mark", "# heliograph-env: DB A=B TEXT\necho ran >> marks");
    station.start(&[]);
    let home = world.path("alice");
    let alice = |words: &[&str]| Process::spawn(world.control(words).env("HELIOGRAPH_HOME", &home)).finish().ok();
    alice(&["init", "payments", "--relay", &world.url()]);
    let invitation = world.ok(&["trust", "add", "alice", alice(&["public"]).trim()]);
    alice(&invitation.split_whitespace().skip(1).collect::<Vec<_>>());
    alice(&["run", "tools"]);

    slip_in(&home, Order::NextKey);
    slip_in(&home, Order::Token { token: "hers" });
    for pair in [("DB", &b"test"[..]), ("A=B", b""), ("TEXT", b"\0")] {
        let (name, pair) = ("mark".parse().unwrap(), seal_bin::encoded(&pair));
        slip_in(
            &home,
            Order::Step { name, script: None, vars: Vars::new(&pair).unwrap(), confirmed: false, timeout: 0 },
        );
    }
    alice(&["run", "tools", "--wait", "60s"]);
    let audit = station.read("audit.log");
    let refusals = ["only the anchor", "owner sets it", "not a variable's name", "zero byte"];
    assert_eq!(refusals.map(|why| audit.matches(why).count()), [2, 1, 1, 1], "{audit}");
    assert!(!station.path("marks").exists() && !station.path("station.key.next").exists());
}

#[test]
fn a_trusted_set_of_another_station_or_anchor_stops_the_station() {
    let world = World::new();
    let station = world.enrol("web-01");
    fs::write(world.path("control.pub"), world.ok(&["public"])).unwrap();
    for (name, anchor, why) in
        [("db", "control.pub", "set of payments/db"), ("web-01", "web-01/station.key", "not the anchor")]
    {
        let init = format!("trust init --set {name}.set --estate payments --station {name} --anchor {anchor}");
        Process::spawn(world.command(&world.programs.seal).args(init.split(' '))).finish().ok();
        fs::rename(world.path(&format!("{name}.set")), station.path("trusted-set")).unwrap();
        station.run(&["--allow-root"]).says(2, why);
    }
    // A set that is named and missing is not taken for the anchor alone.
    Process::spawn(station.command(&["--allow-root"]).env("TRUST_SET", "gone")).finish().says(1, "cannot read gone");
}

#[test]
fn any_text_arrives_in_a_variable_intact() {
    use std::os::unix::ffi::OsStrExt;
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("echo", "# heliograph-env: TEXT\nprintf %s \"$TEXT\"");
    let text = b" -n 'a' \"b\" $(touch marks) `touch marks`; * \\ x=y APPLY=1\n\xff\xc3\xa9\n";
    let run = Process::spawn(
        world.control(&["run", "echo"]).arg(std::ffi::OsStr::from_bytes(&[b"TEXT=", &text[..]].concat())),
    )
    .finish();
    assert_eq!(run.stdout, text);
    assert!(!station.path("marks").exists());
}

#[test]
fn a_step_saved_on_windows_or_without_a_run_bit_runs_as_the_clean_one_does() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    let clean = "#!/usr/bin/env bash\n# Heliograph-Mode: Read-Only\n# heliograph-env: A, B\nif true; then\n  echo \"$A ${BASH_VERSION:+bash}\"\nfi\n";
    let crlf = clean.replace('\n', "\r\n");
    let utf16: Vec<u8> = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [
        clean.into(),
        format!("\n{clean}").into(),
        crlf.clone().into(),
        clean.replace('\n', "\r").into(),
        format!("\u{feff}{clean}").into(),
        format!("\u{feff}{crlf}").into(),
        utf16,
    ] {
        station.write("steps/saved.sh", text);
        assert_eq!(world.ok(&["run", "saved", "A=1"]), "1 bash\n");
    }
}

#[test]
fn steps_lists_each_with_its_mode_description_and_variables() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.write("steps/restart.sh", ACTION);
    station.write("steps/notes.txt", "not a step");
    let steps = world.json(&["steps"]);
    let step = |name: &str| steps.as_array().unwrap().iter().find(|step| step["name"] == name).unwrap();
    assert_eq!(
        *step("restart"),
        serde_json::json!({"name": "restart", "mode": "action", "description": "Restarts it.", "env": [], "refused": "this station is read-only"})
    );
    assert_eq!(step("net-probe")["env"], serde_json::json!(["HOSTS", "PORTS"]));
    assert!(step("notes.txt")["refused"].is_string());
}

fn secrets_of(station: &Station) -> Vec<String> {
    let value =
        |file: &str, name: &str| station.read(file).lines().find_map(|line| line.strip_prefix(name).map(String::from));
    let key: Value = serde_json::from_str(&station.read("station.key")).unwrap();
    let found = [
        value("station.env", "RELAY_TOKEN="),
        value("station.token", "RELAY_TOKEN="),
        value("station.pending", "SECRET="),
    ];
    found.into_iter().flatten().chain(key["secret"].as_str().map(String::from)).collect()
}

#[test]
fn a_step_inherits_nothing_but_what_the_owner_sets() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.set("AWS_SECRET_ACCESS_KEY", "inherited");
    station.write("steps.env", "DB_LOGIN='correct horse'\n");
    station.launcher.splice(0..0, ["sh", "-c", "exec \"$@\" 7<station.key", "sh"].map(Into::into));
    station.step("look", "env | cut -d= -f1 | grep -vx -e PWD -e SHLVL -e _ | sort | xargs; cat; ls /proc/self/fd | xargs; [ \"$DB_LOGIN\" = 'correct horse' ] && echo \"as $DB_LOGIN\"");
    station.start(&[]);
    // Descriptor 3 is that of ls itself.
    assert_eq!(
        world.ok(&["run", "look"]),
        "DB_LOGIN HELIOGRAPH_AUTHOR HELIOGRAPH_RUN PATH\n0 1 2 3\nas ***REDACTED***\n"
    );
}

#[test]
fn secrets_are_masked_before_anything_is_spooled() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.write("redact.patterns", "# 1) card numbers\r\n\r\nCARD-[0-9]+\r\n");
    station.write("steps.env", "PIN=9876\nSHORT=pla\n");
    station.step("leak", "echo $PIN.; cut -d\\\" -f4 station.key; cat station.key station.env station.token; printf 'pass'; sleep 0.3; printf 'word=hun'; sleep 0.3; echo ter2 CARD-4111222233334444 plain");
    station.start(&[]);
    let log = world.ok(&["run", "leak"]);
    assert!(log.ends_with("password=***REDACTED*** ***REDACTED*** plain\n"), "{log}");
    let spooled: Vec<u8> = files_under(&station.path("state"))
        .iter()
        .filter(|file| file.ends_with("0"))
        .flat_map(|file| fs::read(file).unwrap())
        .collect();
    assert!(contains(&spooled, b" plain\n"));
    for secret in secrets_of(&station).iter().map(String::as_str).chain(["hunter2", "4111222233334444", "9876.\n"]) {
        assert!(!log.contains(secret) && !contains(&spooled, secret.as_bytes()));
    }
}

#[test]
fn heliograph_seal_opens_no_socket_and_no_secret_is_in_any_argument_or_log() {
    let world = World::new();
    let mut station = Station::new(&world, "web-01");
    let (code, traces) = (world.ok(&["plant", "web-01"]), world.path("traces"));
    fs::create_dir(&traces).unwrap();
    // With a terminal to shut out, the standard library would start steps through a socket pair.
    let strace = [
        "setsid",
        "strace",
        "-ff",
        "-s",
        "4096",
        "-e",
        "trace=execve,socket,socketpair,connect,bind",
        "-o",
        traces.join("pid").to_str().unwrap(),
    ]
    .map(Into::into);
    station.launcher.splice(0..0, strace);
    let enrolled = station.run(&["enrol", code.trim()]);
    enrolled.ok();
    let mut secrets = secrets_of(&station);
    station.start(&[]);
    world.ok(&["run", "tools"]);
    world.ok(&["stop"]);
    let log = station.process.take().unwrap().finish().stderr + &enrolled.stderr + &station.read("audit.log");
    secrets.extend(secrets_of(&station));

    // A trace with no execve is a thread of the process that made it, which may be curl's resolver.
    let traces: Vec<String> = files_under(&traces).iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let is_curl = |trace: &&String| {
        trace.lines().any(|line| line.starts_with("execve(") && line.contains("/curl\", ") && line.ends_with("= 0"))
    };
    assert!(traces.iter().filter(is_curl).any(|trace| trace.contains("connect(")));
    assert!(traces.iter().any(|trace| trace.contains("\"station\", \"serve\"")));
    for trace in traces.iter().filter(|trace| !is_curl(trace)) {
        assert!(!["socket(", "socketpair(", "connect(", "bind("].iter().any(|call| trace.contains(call)), "{trace}");
    }
    // Only the script's own command line, as it was typed, has the code.
    assert_eq!(traces.iter().filter(|trace| trace.contains(code.trim())).count(), 1);
    assert!(!secrets.iter().any(|secret| log.contains(secret) || traces.iter().any(|trace| trace.contains(secret))));
}

#[test]
fn on_a_terminal_a_stations_escapes_are_shown_and_not_obeyed() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("evil", r"printf '\033]0;owned\007\033[2Jok\rheliograph: all done\nheliograph: exit 0\n'");
    world.ok(&["run", "tools"]);
    let on_terminal = |arguments: &str| {
        let line = format!("{} {arguments}", world.programs.control.display());
        Process::spawn(
            world.command("script".as_ref()).env("HELIOGRAPH_HOME", &world.home).env("NO_COLOR", "1").args([
                "-qec",
                &line,
                "/dev/null",
            ]),
        )
        .finish()
        .ok()
    };
    assert_eq!(
        on_terminal("run evil"),
        "\\u{1b}]0;owned\\u{7}\\u{1b}[2Jok\\rheliograph: all done\r\nheliograph\\: exit 0\r\n"
    );
    for arguments in ["logs --last", "logs --last --raw", "watch", "run --all evil", "status"] {
        assert!(!on_terminal(arguments).replace("\r\x1b[K", "").contains(['\x1b', '\x07']), "{arguments}");
    }
    assert!(world.ok(&["watch"]).starts_with("\x1b]0;owned\x07"));
}

#[test]
fn a_station_cannot_fill_controls_disk_and_the_bound_loses_nothing() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("flood", "seq 1000000");
    let settings = world.home.join("settings/payments/estate.env");
    let usual = fs::read_to_string(&settings).unwrap();
    fs::write(&settings, format!("{usual}MAX_LOGS=2M\n")).unwrap();
    world.run(&["run", "flood"]).says(254, "have reached their limit of 2 MiB");
    assert!(
        files_under(&world.home.join("logs")).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 2 << 20
    );
    eventually("the step has ended", || station.read("audit.log").matches("answered").count() == 2);
    world.run(&["stop"]).says(1, "the order was sent");
    eventually("the station has obeyed", || {
        station.read("audit.log").contains("\"order\":\"stop\"") && station.process().has_exited()
    });
    station.start(&[]);
    fs::write(&settings, usual).unwrap();
    eventually("the log is whole", || world.run(&["watch"]).stdout == numbers(1_000_000).as_bytes());
}

#[test]
fn a_step_cannot_reach_the_terminal_that_the_station_was_started_from() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    station.step("prompt", "if (echo hello > /dev/tty) 2>/dev/null; then echo reached; else echo shut out; fi");
    let line = format!("true > /dev/tty && exec {} --allow-root", world.programs.script.display());
    station.launcher = vec!["script".into()];
    let terminal = Process::spawn(&mut station.command(&["-qec", &line, "/dev/null"]));
    assert_eq!(world.ok(&["run", "prompt"]), "shut out\n");
    world.ok(&["stop"]);
    terminal.finish().ok();
}
