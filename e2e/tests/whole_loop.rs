//! The product's main job, through the three real programs and the real script.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use e2e::proxy::Proxy;
use e2e::{ESTATE, Process, Station, World, contains, eventually, files_under};
use serde_json::Value;

#[test]
fn output_arrives_byte_for_byte_and_the_exit_code_is_the_steps() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    let bytes: Vec<u8> = (0..300_000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    station.write("blob", &bytes);
    station.step("show", "echo out; echo err >&2; cat blob; printf 'no newline'; exit 42");

    let outcome = world.run(&["run", "show"]);
    outcome.exits(42);
    assert!(outcome.stdout == [b"out\nerr\n", &bytes[..], b"no newline"].concat());
    assert!(world.run(&["logs", "--last", "--raw"]).stdout == outcome.stdout);
    assert!(world.run(&["watch"]).stdout == outcome.stdout);
}

#[test]
fn output_is_live() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    station.step("slow", "printf 'Continue? '; until [ -e go ]; do sleep 0.05; done; echo yes");
    let mut run = world.spawn(&["run", "slow"]);
    run.wait_for_stdout("Continue? ");
    station.write("go", "");
    assert_eq!(run.finish().ok(), "Continue? yes\n");
}

#[test]
fn a_prompt_shows_whole_whatever_the_stations_key_begins_with() {
    let world = World::new();
    let station = world.station("web-01", &[]);
    let key: serde_json::Value = serde_json::from_str(&station.read("station.key")).unwrap();
    // Not a hyphen, which always waits, since it may begin a private key.
    let opening = key["secret"].as_str().unwrap()[..2].split('-').next().unwrap();
    let prompt = format!("choose 0{opening}");
    station.step("ask", &format!("printf '{prompt}'; sleep 600"));
    world.spawn(&["run", "ask"]).wait_for_stdout(&prompt);
}

#[test]
fn the_relay_sees_no_plaintext_step_name_or_signing_key() {
    let world = World::new();
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let mut station = world.enrol("web-01");
    station.step("telltale-step", "# heliograph-env: WORD\necho \"telltale-output $WORD\"");

    // Nobody collects, so first the request and then the log lie in the relay's spool.
    let spool =
        || files_under(&world.path("spool")).iter().flat_map(|file| fs::read(file).unwrap()).collect::<Vec<u8>>();
    world.send(&["telltale-step", "WORD=telltale-value"]);
    let mut held = spool();
    station.start(&["--once"]);
    station.process.take().unwrap().finish().ok();
    held.extend(spool());
    assert_eq!(world.ok(&["watch"]), "telltale-output telltale-value\n");

    let posts = proxy.seen().into_iter().filter(|request| request.posts("c2s") || request.posts("s2c"));
    let bodies: Vec<Vec<u8>> = posts
        .map(|post| e2e::decode(serde_json::from_slice::<Value>(&post.body).unwrap()["body"].as_str().unwrap()))
        .collect();
    let is_spooled = |body: &Vec<u8>| contains(&held, body) || contains(&held, e2e::encode(body).as_bytes());
    assert!(bodies.iter().filter(|body| is_spooled(body)).count() >= 2, "the spool was read while it held messages");

    let relay = world.relay.as_ref().unwrap();
    let everything = [held, bodies.concat(), relay.stdout().into(), relay.stderr().into()].concat();
    assert!(!contains(&everything, b"telltale"));
    let station_key: Value = serde_json::from_str(&station.read("station.key")).unwrap();
    for public in [world.ok(&["public"]).trim(), station_key["public"].as_str().unwrap()] {
        let identity = e2e::decode(public);
        assert!(!contains(&everything, &identity[32..]) && !contains(&everything, &identity[..32]));
        assert!(!contains(&everything, public.as_bytes()));
    }
}

#[test]
fn the_script_runs_unchanged_under_dash_bash_and_busybox_with_only_curl_and_sha256sum() {
    let world = World::new();
    let path = std::env::var_os("PATH").unwrap();
    let find = |name: &str| {
        std::env::split_paths(&path).map(|directory| directory.join(name)).find(|path| path.exists()).expect(name)
    };
    for (shell, sha256sum) in [("dash", "sha256sum"), ("bash", "sha256sum"), ("busybox", "busybox")] {
        let mut station = Station::new(&world, shell);
        let bin = station.path("bin");
        fs::create_dir(&bin).unwrap();
        for (name, program) in [("sh", shell), ("curl", "curl"), ("sha256sum", sha256sum)] {
            symlink(find(program), bin.join(name)).unwrap();
        }
        station.set("PATH", bin.display());
        station.launcher.insert(0, bin.join("sh"));
        station.run(&["enrol", world.ok(&["plant", shell]).trim()]).ok();
        station.start(&[]);
        station.step("hello", "echo hello");
        assert_eq!(world.ok(&["run", "-s", shell, "hello"]), "hello\n");
        station.run(&["check", "--allow-root"]).ok();
    }
}

/// A station with keys exchanged by hand and every setting in its environment.
fn by_hand(world: &World) -> Station {
    let mut station = Station::new(world, "sql01");
    let seal = |arguments: &[&str]| {
        Process::spawn(world.command(&world.programs.seal).current_dir(&station.directory).args(arguments))
            .finish()
            .ok()
    };
    seal(&["keygen", "--out", "sql01.key"]);
    seal(&["keygen", "--out", "stranger.key"]);
    world.ok(&["station", "add", "sql01", seal(&["public", "--identity", "sql01.key"]).trim()]);
    station.write("control.pub", world.ok(&["public"]));
    let checksum = Process::spawn(world.command("sha256sum".as_ref()).arg(&world.programs.seal)).finish().ok();
    for (name, value) in [
        ("TRANSPORT", "relay"),
        ("RELAY_URL", &format!("{}/", world.url())),
        ("RELAY_ESTATE", ESTATE),
        ("RELAY_STATION", "sql01"),
        ("RELAY_TOKEN", world.ok(&["token", "sql01"]).trim()),
        ("RELAY_IDENTITY", "sql01.key"),
        ("RELAY_PEER", "control.pub"),
        ("RELAY_SEAL_SHA256", &checksum[..64].to_uppercase()),
    ] {
        station.set(name, value);
    }
    station
}

#[test]
fn a_station_works_from_variables_alone() {
    let world = World::new();
    let mut station = by_hand(&world);
    station.start(&[]);
    assert!(world.ok(&["run", "env"]).contains("== kernel"));
}

#[test]
fn a_settings_file_works_as_windows_saves_it_and_is_never_sourced() {
    let world = World::new();
    let mut station = by_hand(&world);
    let settings = station.environment.split_off(1);
    let styles = ["export {n}=\"{v}\"  # note", "{n} = '{v}'", "\t{n}={v} \t", "{n}={v} # note"];
    let lines = settings
        .iter()
        .zip(styles.iter().cycle())
        .map(|((name, value), style)| style.replace("{n}", name).replace("{v}", value));
    station.write(
        "station.env",
        format!("\u{feff}{}\r\n# comment\r\nOTHER=$(touch marks)", lines.collect::<Vec<_>>().join("\r\n\r\n")),
    );
    station.start(&[]);
    world.ok(&["run", "tools"]);
    assert!(!station.path("marks").exists());
}

#[test]
fn a_request_is_not_stored_until_the_station_has_made_an_offer() {
    let world = World::new();
    let mut station = by_hand(&world);
    station.step("mark", "echo ran >> marks");
    world.run(&["run", "mark", "--wait", "1s"]).says(254, "nothing was sent");
    let run = world.spawn(&["run", "mark"]);
    station.start(&[]);
    run.finish().ok();
    assert_eq!(station.read("marks"), "ran\n");
}

#[test]
fn a_station_with_the_wrong_control_key_is_diagnosed_at_both_ends() {
    let world = World::new();
    let mut station = by_hand(&world);
    station.set("RELAY_PEER", "stranger.key");
    station.start(&[]);
    eventually("doctor sees it", || contains(&world.run(&["doctor"]).stdout, b"sealed to another key"));
    world.run(&["run", "env", "--wait", "2s"]).says(254, "its RELAY_PEER must be");
    station.process().wait_for_stderr("who is not trusted here");
    assert!(station.run(&["check", "--allow-root"]).exits(1).contains("RELAY_PEER did not sign"));
}

#[test]
fn the_binary_does_not_run_unless_it_is_the_pinned_one() {
    let world = World::new();
    let mut station = by_hand(&world);
    let impostor = station.path("impostor");
    station.set("RELAY_SEAL", impostor.display());
    station.run(&["--allow-root"]).says(1, "is missing, and there is no plaintext mode");
    station.write("impostor", "#!/bin/sh\necho ran > marks\n");
    station.run(&["--allow-root"]).says(1, "is not executable");
    fs::set_permissions(&impostor, fs::Permissions::from_mode(0o755)).unwrap();
    for verb in [&["--allow-root"][..], &["check"], &["pin"], &["enrol", "hle1.x"]] {
        station.run(verb).says(1, "not the one pinned");
    }
    station.set("RELAY_SEAL_SHA256", "");
    station.run(&["--allow-root"]).says(1, "RELAY_SEAL_SHA256 is not set");
    assert_eq!(station.read("marks"), "");
}

#[test]
fn enrolment_records_the_pin_and_hides_its_secrets() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    station.process().wait_for_stderr("confirmed the enrolment");
    station.kill();

    let is_ours = |path: &PathBuf| !path.ends_with(".gitignore");
    for file in files_under(&station.directory).into_iter().chain(files_under(&world.home)).filter(is_ours) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{}", file.display());
    }
    let git = |arguments: &[&str]| {
        Process::spawn(world.command("git".as_ref()).current_dir(&station.directory).args(arguments)).finish().ok()
    };
    git(&["init", "-q"]);
    assert_eq!(git(&["status", "--porcelain"]), "?? .gitignore\n");

    station.write("changed", [fs::read(&world.programs.seal).unwrap(), vec![0]].concat());
    fs::set_permissions(station.path("changed"), fs::Permissions::from_mode(0o755)).unwrap();
    station.set("RELAY_SEAL", "changed");
    station.run(&["--allow-root"]).says(1, "not the one pinned");
}

#[test]
fn plain_http_goes_only_to_loopback() {
    let world = World::new();
    let mut station = by_hand(&world);
    // Each is refused as text, before any connection is made.
    for url in [
        "http://relay.invalid",
        "http://127.0.0.1.invalid",
        "http://localhost@relay.invalid",
        "http://localhost:80@relay.invalid",
        "ftp://127.0.0.1",
    ] {
        world.run(&["init", "other", "--relay", url]).says(2, "cannot use --relay");
        station.set("RELAY_URL", url);
        station.run(&["--allow-root"]).says(2, "cannot use RELAY_URL");
    }
}

#[test]
fn the_built_in_steps_run() {
    let world = World::new();
    let _station = world.station("web-01", &[]);
    assert!(world.ok(&["run", "disk"]).contains("== inodes"));
    assert!(world.ok(&["run", "processes"]).contains("heliograph"));
    assert!(world.ok(&["run", "tools"]).contains("/curl"));

    let (host, port) = world.address.split_once(':').unwrap();
    let closed = std::net::TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().port();
    let probed =
        world.run(&["run", "net-probe", &format!("HOSTS={host} $(id)"), &format!("PORTS={port},{closed}")]).exits(2);
    assert!(probed.contains(&format!("{host} port {port}: open")), "{probed}");
    assert!(probed.contains(&format!("{host} port {closed}: failed")), "{probed}");
    assert!(probed.contains(&format!("$(id) port {port}: not a host name")), "{probed}");
}

#[test]
fn both_clients_outwait_a_poll_and_an_idle_station_writes_nothing() {
    let world = World::new();
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let mut station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    // A planted station that never enrols keeps control polling an empty queue.
    world.ok(&["plant", "absent"]);
    let mut waiting = world.spawn(&["run", "-s", "absent", "env"]);
    waiting.wait_for_stderr("has not enrolled yet");

    let written =
        || files_under(&station.directory).iter().map(|file| file.metadata().unwrap().modified().unwrap()).max();
    let (before, earlier) = (written(), proxy.seen().len());
    let since = |text: &str| proxy.seen()[earlier..].iter().filter(|request| request.line.contains(text)).count();
    eventually("both have polled again", || since("absent/s2c") > 0 && since("web-01/") > 0);
    assert_eq!((since("web-01/"), written()), (1, before));
    assert!(!waiting.stderr().contains("relay"), "{}", waiting.stderr());
    assert!(!station.process().stderr().contains("the relay"), "{}", station.process().stderr());
}

#[test]
fn the_built_in_steps_work_with_busybox_alone_and_no_ps_shows_arguments() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    let bin = station.path("bin").display().to_string();
    fs::create_dir(&bin).unwrap();
    Process::spawn(world.command("busybox".as_ref()).args(["--install", "-s", &bin])).finish().ok();
    station.set("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()));
    station.start(&[]);
    for (step, shown) in [("disk", "Inodes"), ("env", "== memory"), ("processes", "PPID")] {
        let log = world.ok(&["run", step]);
        assert!(log.contains(shown) && !log.contains("Usage:"), "{log}");
    }

    // As BusyBox's is when it is built with no options.
    fs::remove_file(station.path("bin/ps")).unwrap();
    station.write("bin/ps", "#!/bin/sh\necho '  PID USER COMMAND'; echo '    1 root mysql -pHunter2'\n");
    fs::set_permissions(station.path("bin/ps"), PermissionsExt::from_mode(0o755)).unwrap();
    let log = world.ok(&["run", "processes"]);
    assert!(log.contains("heliograph") && !log.contains("Hunter2"), "{log}");
}

#[test]
fn the_init_script_does_not_take_itself_for_the_station() {
    let world = World::new();
    let mut station = Station::new(&world, "web-01");
    station.write("defaults", "STATION_PID=pid\n");
    station.set("STATION_DEFAULTS", "./defaults");
    station.launcher = vec!["sh".into()];
    let init = e2e::repository().join("station/heliograph-station.init");
    station.run(&["-c", r#"echo $$ > pid && exec sh "$0" status"#, init.to_str().unwrap()]).exits(1);
    // To grep, /proc/self is grep.
    station.write("pid", "self\n");
    station.run(&[init.to_str().unwrap(), "status"]).exits(1);
}

#[test]
fn a_settings_file_that_the_station_may_not_read_is_named() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    fs::set_permissions(station.path("station.env"), PermissionsExt::from_mode(0o000)).unwrap();
    if rustix::process::geteuid().is_root() {
        station.launcher.splice(0..0, ["setpriv", "--bounding-set=-all", "--inh-caps=-all"].map(Into::into));
    }
    station.run(&["--allow-root"]).says(1, "cannot read station.env").says(1, "run as its owner");
}
