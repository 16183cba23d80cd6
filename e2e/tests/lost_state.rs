//! Power cuts, deleted state, and disks that are full or read-only.

use std::fs;
use std::path::{Path, PathBuf};

use e2e::proxy::Proxy;
use e2e::{Process, Station, World, eventually, files_under, numbers};

const MARK: &str = "# heliograph-env: N\necho $N >> marks; echo done $N";

/// A station that has run two requests, behind a proxy that has recorded every message.
fn recorded() -> (World, Proxy, Station) {
    let world = World::new();
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let station = world.station("web-01", &[]);
    station.step("mark", MARK);
    for n in ["N=1", "N=2"] {
        world.ok(&["run", "mark", n]);
    }
    (world, proxy, station)
}

fn replay_everything(proxy: &Proxy) {
    for post in proxy.seen().iter().filter(|request| request.posts("c2s") || request.posts("s2c")) {
        assert!(proxy.replay(post).contains("202"));
    }
}

fn assert_the_link_returns_and_nothing_ran_twice(world: &World, station: &Station) {
    world.ok(&["stations", "--ping"]);
    eventually("the station answers", || world.json(&["status", "--ping"])["state"] == "idle");
    assert_eq!(world.ok(&["run", "mark", "N=3"]), "done 3\n");
    assert_eq!(station.read("marks"), "1\n2\n3\n");
}

fn link_state(world: &World) -> PathBuf {
    world.home.join("links/payments/web-01")
}

type Damage = fn(&Path);
const DAMAGE: [Damage; 3] = [
    |path| fs::write(path, b"").unwrap(),
    |path| fs::write(path, &fs::read(path).unwrap()[..40]).unwrap(),
    |path| {
        fs::write(
            path,
            fs::read(path)
                .unwrap()
                .iter()
                .enumerate()
                .map(|(at, byte)| byte ^ u8::from(at == 3 || at == 60))
                .collect::<Vec<_>>(),
        )
        .unwrap()
    },
];

#[test]
fn one_damaged_copy_of_the_state_costs_nothing() {
    let (world, proxy, mut station) = recorded();
    let mut expected = station.read("marks");
    for (round, damage) in DAMAGE.iter().enumerate() {
        for copy in ["a", "b"] {
            station.kill();
            let id = world.send(&["mark", &format!("N={round}{copy}")]);
            damage(&station.path(&format!("state/ledger.{copy}")));
            damage(&link_state(&world).join(format!("state.{copy}")));
            station.start(&[]);
            let watched = world.run(&["watch", &id]);
            assert_eq!((watched.ok(), watched.stderr.as_str()), (format!("done {round}{copy}\n"), ""));
            expected += &format!("{round}{copy}\n");
        }
    }
    replay_everything(&proxy);
    world.ok(&["run", "tools"]);
    assert_eq!(station.read("marks"), expected);
}

#[test]
fn with_every_state_file_garbled_a_replay_runs_nothing_and_the_link_returns() {
    let (world, proxy, mut station) = recorded();
    station.kill();
    files_under(&station.path("state")).iter().for_each(|file| fs::write(file, b"\0garbled\xff").unwrap());
    replay_everything(&proxy);
    station.start(&[]);
    assert_the_link_returns_and_nothing_ran_twice(&world, &station);
}

#[test]
fn with_the_stations_state_deleted_a_replay_runs_nothing_and_the_link_returns() {
    let (world, proxy, mut station) = recorded();
    station.kill();
    fs::remove_dir_all(station.path("state")).unwrap();
    replay_everything(&proxy);
    station.start(&[]);
    assert_the_link_returns_and_nothing_ran_twice(&world, &station);
}

#[test]
fn with_controls_state_deleted_a_replay_runs_nothing_and_the_link_returns() {
    let (world, proxy, station) = recorded();
    fs::remove_dir_all(world.home.join("links")).unwrap();
    replay_everything(&proxy);
    assert_the_link_returns_and_nothing_ran_twice(&world, &station);
}

#[test]
fn a_request_sent_into_a_lost_epoch_is_in_doubt_and_is_never_resent() {
    let (world, _proxy, mut station) = recorded();
    station.kill();
    let id = world.send(&["mark", "N=doubtful"]);
    fs::remove_dir_all(station.path("state")).unwrap();
    station.start(&[]);
    world.run(&["watch", &id]).says(253, "is in doubt");
    assert_the_link_returns_and_nothing_ran_twice(&world, &station);
}

#[test]
fn a_backup_of_the_settings_alone_restores_control_and_a_log_outlives_the_epoch() {
    let (mut world, _proxy, station) = recorded();
    station.step("long", "until [ -e go ]; do sleep 0.05; done; echo the only copy");
    let id = world.send(&["long"]);
    eventually("it has started", || world.json(&["status"])["unanswered"][0]["started"].is_u64());
    let restored = world.path("restored");
    fs::create_dir(&restored).unwrap();
    fs::rename(world.home.join("settings"), restored.join("settings")).unwrap();
    world.home = restored;
    station.write("go", "");
    assert_the_link_returns_and_nothing_ran_twice(&world, &station);
    assert_eq!(world.ok(&["logs", &id, "--raw"]), "the only copy\n");
}

#[test]
fn two_machines_that_share_a_key_are_told_so() {
    let (mut world, _proxy, _station) = recorded();
    let first = std::mem::replace(&mut world.home, PathBuf::new());
    world.home = first.with_file_name("copy");
    fs::create_dir(&world.home).unwrap();
    Process::spawn(world.command("cp".as_ref()).arg("-a").arg(first.join("settings")).arg(&world.home)).finish().ok();
    world.ok(&["run", "tools"]);
    world.home = first;
    world.run(&["status", "--ping"]).says(0, "another machine is using this key");
}

#[test]
fn state_from_a_newer_version_is_refused_and_left_as_it_is() {
    let (world, _proxy, mut station) = recorded();
    station.kill();
    // The frame of a state file in format 2, holding nothing.
    let frame = [&b"HLS\x02"[..], &[0, 0, 0, 0, 0, 0, 0, 1], &[0; 4]].concat();
    station.write("frame", &frame);
    let checksum = Process::spawn(world.command("sha256sum".as_ref()).arg(station.path("frame"))).finish().ok();
    let newer = [frame, (0..32).map(|at| u8::from_str_radix(&checksum[2 * at..][..2], 16).unwrap()).collect()].concat();
    let files = [station.path("state/ledger.a"), link_state(&world).join("state.b")];
    files.iter().for_each(|file| fs::write(file, &newer).unwrap());
    station.run(&["--allow-root"]).says(1, "a newer version");
    world.run(&["status"]).says(1, "a newer version");
    assert!(files.iter().all(|file| fs::read(file).unwrap() == newer));
}

/// A station whose directory is a small file system of its own, in a mount namespace that ends with the test.
struct SmallDisk {
    holder: Process,
    directory: PathBuf,
}

impl SmallDisk {
    fn station(world: &World) -> (Self, Station) {
        let mut station = Station::new(world, "web-01");
        let mount = "mount -t tmpfs -o size=12m tmpfs \"$0\" && mkdir \"$0/steps\" && echo mounted && exec sleep 600";
        let mut holder = Process::spawn(
            world
                .command("unshare".as_ref())
                .args(["--map-root-user", "--mount", "sh", "-c", mount])
                .arg(&station.directory),
        );
        holder.wait_for_stdout("mounted");
        let disk = Self { holder, directory: station.directory.clone() };
        station.launcher.splice(0..0, disk.enter("exec \"$@\"").into_iter().map(PathBuf::from));
        station.run(&["enrol", world.ok(&["plant", "web-01"]).trim()]).ok();
        station.start(&[]);
        world.ok(&["run", "tools"]);
        (disk, station)
    }

    fn enter(&self, script: &str) -> Vec<String> {
        let (target, script) = (self.holder.id().to_string(), format!("cd \"$0\" && {script}"));
        [
            "nsenter",
            "--target",
            &target,
            "--user",
            "--mount",
            "--preserve-credentials",
            "sh",
            "-c",
            &script,
            self.directory.to_str().unwrap(),
        ]
        .map(String::from)
        .to_vec()
    }

    fn sh(&self, script: &str) -> String {
        let words = self.enter(script);
        Process::spawn(std::process::Command::new(&words[0]).args(&words[1..])).finish().ok()
    }

    fn step(&self, name: &str, body: &str) {
        self.sh(&format!("cat > steps/{name}.sh <<'EOF'\n# heliograph-mode: read-only\n{body}\nEOF"));
    }
}

#[test]
fn steps_run_and_report_on_a_full_disk() {
    let world = World::new();
    let (disk, mut station) = SmallDisk::station(&world);
    disk.step("long", "seq 1500000");
    disk.sh("! cat /dev/zero > filler");
    assert!(world.ok(&["run", "disk"]).lines().any(|line| line.ends_with("web-01") && line.contains("100%")));
    // Several times the room that is reserved, and again after a restart.
    assert!(world.ok(&["run", "long"]) == numbers(1_500_000));
    station.start(&[]);
    assert!(world.ok(&["run", "long"]) == numbers(1_500_000));
    assert_eq!(disk.sh("grep -c '\"step\":\"long\"' audit.log"), "2\n");
}

#[test]
fn on_a_read_only_disk_a_running_log_arrives_nothing_new_runs_and_control_learns_why() {
    let world = World::new();
    let (disk, mut station) = SmallDisk::station(&world);
    let (go, marks) = (world.path("go"), world.path("marks"));
    disk.step("long", &format!("echo 1; until [ -e {} ]; do sleep 0.05; done; seq 2 1000000", go.display()));
    disk.step("mark", &format!("echo ran >> {}", marks.display()));
    let mut run = world.spawn(&["run", "long"]);
    run.wait_for_stdout("1\n");
    disk.sh("until mount -o remount,bind,ro \"$0\"; do sleep 0.1; done");
    fs::write(go, "").unwrap();
    assert!(run.finish().ok() == numbers(1_000_000));

    world.run(&["run", "mark"]).says(125, "its disk is read-only");
    station.start(&[]);
    world.run(&["run", "mark"]).says(125, "its disk is read-only");
    disk.sh("mount -o remount,bind,rw \"$0\"");
    eventually("the link is back", || world.run(&["run", "tools"]).code == Some(0));
    assert!(!marks.exists());
}
