//! The container image and the systemd unit in `targets/relay`. The proxies are tested in `e2e`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::process::{Relay, binary, status};
use crate::support::{CONTROL, STATION, wait_until};
use crate::tokens::{for_station, identity, signed_estates};
use crate::{C2S, S2C};

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../targets/relay").join(name)
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
    stdout
}

/// The last of a line of only children. It is killed on drop, since its parents pass no signal on.
struct Innermost(Pid);

impl Innermost {
    fn under(mut pid: u32) -> Self {
        let child = |pid| {
            let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|task| task.unwrap().path());
            tasks
                .filter_map(|task| fs::read_to_string(task.join("children")).ok())
                .find_map(|list| list.trim().parse().ok())
        };
        while let Some(next) = child(pid) {
            pid = next;
        }
        Self(Pid::from_raw(pid as i32).unwrap())
    }
}

impl Drop for Innermost {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn the_image_serves_as_a_plain_user_from_public_identities_and_keeps_its_volume() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: buildah needs root to run an image as another user");
    }
    let work = tempdir().unwrap();
    fs::set_permissions(&work, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let buildah = |arguments: &[&str]| {
        let mut command = Command::new("buildah");
        command.arg("--root").arg(work.path().join("root")).arg("--runroot").arg(work.path().join("run"));
        command.args(["--storage-driver", "vfs"]).args(arguments).env("BUILDAH_ISOLATION", "chroot");
        command
    };
    let context = tempdir().unwrap();
    fs::copy(binary(), context.path().join("heliograph-relay")).unwrap();
    output(
        buildah(&["bud", "--format", "docker", "-t", "relay", "-f"]).arg(shipped("Containerfile")).arg(context.path()),
    );
    let image: Value = serde_json::from_str(&output(&mut buildah(&["inspect", "--type", "image", "relay"]))).unwrap();
    let config = &image["Docker"]["config"];
    assert_eq!((&config["Volumes"], &config["ExposedPorts"]), (&json!({"/spool": {}}), &json!({"8080/tcp": {}})));
    let container = output(&mut buildah(&["from", "--pull-never", "relay"]));
    let run = |address: &str, words: &[Value]| {
        let mut command = buildah(&["run", "--env", &format!("HELIOGRAPH_RELAY_ESTATES={}", signed_estates())]);
        command.args(["--env", &format!("HELIOGRAPH_RELAY_ADDR={address}"), container.trim(), "--"]);
        command.args(words.iter().map(|word| word.as_str().unwrap()));
        command
    };
    let is_healthy = |relay: &Relay| {
        let check = &config["Healthcheck"]["Test"].as_array().unwrap()[1..];
        run(&relay.address.to_string(), check).output().unwrap().status.success()
    };

    let mut relay = Relay::launch(run("127.0.0.1:0", config["Entrypoint"].as_array().unwrap()), tempdir().unwrap());
    let inside = Innermost::under(relay.child.id());
    assert_eq!(status(inside.0.as_raw_pid() as u32, "Uid"), 65532);
    assert!(is_healthy(&relay));
    relay.connect().post(C2S, &identity(1).public().to_string(), 1, b"x").refused(401, "bad-credential");
    relay.connect().post(C2S, &for_station(seal_core::token::Role::Control), 1, &[0; 50_000]).accepted();
    drop(inside);
    relay.child.wait().unwrap();
    assert!(!is_healthy(&relay));
    relay.restart();
    let inside = Innermost::under(relay.child.id());
    assert_eq!(relay.connect().take(C2S, &for_station(seal_core::token::Role::Station)).seqs(), [1]);
    drop(inside);
    relay.child.wait().unwrap();
}

/// The unit, with the relay and its settings where the test has them.
fn unit_in(directory: &Path) -> String {
    let unit = fs::read_to_string(shipped("heliograph-relay.service")).unwrap();
    let unit = unit.replace("/usr/local/bin/heliograph-relay", binary().to_str().unwrap());
    unit.replace("/etc/heliograph-relay.conf", directory.join("settings").to_str().unwrap())
}

#[test]
fn systemd_accepts_the_unit_and_rates_it_as_well_confined() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("heliograph-relay.service");
    fs::write(&path, unit_in(directory.path())).unwrap();
    let verdict = Command::new("systemd-analyze").arg("verify").arg(&path).output().unwrap();
    let complaints = String::from_utf8_lossy(&verdict.stderr);
    assert!(verdict.status.success() && !complaints.contains("heliograph-relay"), "{complaints}");
    output(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=15"]).arg(&path));
}

fn system_calls(name: &str) -> BTreeSet<String> {
    if !name.starts_with('@') {
        return [name.into()].into();
    }
    let listing = output(Command::new("systemd-analyze").args(["syscall-filter", name]));
    listing.lines().skip(1).map(str::trim).filter(|line| !line.starts_with('#')).flat_map(system_calls).collect()
}

/// No test can count on a running systemd, so this runs the unit's command and checks what it did.
#[test]
fn the_units_command_works_within_the_units_confinement() {
    let directory = tempdir().unwrap();
    let (unit, state) = (unit_in(directory.path()), directory.path().join("state"));
    let words =
        |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key)).flat_map(str::split_whitespace);
    fs::write(directory.path().join("settings"), format!("ESTATES={}\nADDR=127.0.0.1:0", crate::support::ESTATES))
        .unwrap();
    let mut command = Command::new("strace");
    command
        .env_clear()
        .envs(words("Environment=").filter_map(|pair| pair.split_once('=')))
        .env("STATE_DIRECTORY", &state);
    command.args(["-D", "-f", "-o"]).arg(directory.path().join("trace")).args(words("ExecStart="));
    let mut relay = Relay::launch(command, directory);
    for size in [10, 100_000] {
        relay.connect().post(S2C, STATION, 1, &vec![0; size]).accepted();
        assert_eq!(relay.connect().take(S2C, CONTROL).seqs(), [1]);
    }
    relay.signal(Signal::HUP);
    relay.wait_for_event("reloaded");
    assert!(status(relay.child.id(), "Threads") < words("TasksMax=").next().unwrap().parse().unwrap());
    relay.stop();
    wait_until("the trace ends", || fs::read_to_string(relay.path("trace")).unwrap().contains("exit_group"));

    let filters = unit.lines().filter_map(|line| line.strip_prefix("SystemCallFilter="));
    let allowed = filters.fold(BTreeSet::new(), |allowed, filter| {
        let named = filter.trim_start_matches('~').split(' ').flat_map(system_calls).collect();
        if filter.starts_with('~') { &allowed - &named } else { &allowed | &named }
    });
    let trace = fs::read_to_string(relay.path("trace")).unwrap();
    let calls = trace.lines().filter_map(|line| line.split_once(' ')?.1.trim_start().split_once('('));
    let calls: Vec<_> = calls.filter(|(name, _)| !name.contains(' ')).collect();
    assert!(calls.len() > 100);
    for (name, arguments) in calls {
        assert!(allowed.contains(name), "the unit forbids {name}");
        assert!(name != "socket" || words("RestrictAddressFamilies=").any(|family| arguments.starts_with(family)));
        assert!(!arguments.contains("O_CREAT") || arguments.contains(state.to_str().unwrap()), "{name}({arguments}");
        assert!(!arguments.contains("PROT_WRITE|PROT_EXEC"));
    }
}
