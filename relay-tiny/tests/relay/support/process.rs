//! A relay process on loopback, with a spool and a log of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::client::Client;
use super::{ESTATES, wait_until};

pub struct Relay {
    pub child: Child,
    pub address: SocketAddr,
    pub directory: TempDir,
    command: Command,
}

/// The one in `$HELIOGRAPH_BIN`, or else the one that was built a directory above this test or example.
pub fn binary() -> PathBuf {
    let beside = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("");
    std::env::var_os("HELIOGRAPH_BIN").map_or_else(beside, PathBuf::from).join("heliograph-relay")
}

/// `settings` go without their prefix, and override the usual estates, a free port and a spool in `directory`.
pub fn configure(mut command: Command, directory: &Path, settings: &[(&str, &str)]) -> Command {
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(directory);
    let usual = [("ESTATES", ESTATES), ("ADDR", "127.0.0.1:0"), ("SPOOL", "spool"), ("METRICS_ADDR", "public")];
    command.envs(usual.iter().chain(settings).map(|(name, value)| (format!("HELIOGRAPH_RELAY_{name}"), value)));
    command.stdin(Stdio::null());
    command
}

/// Runs a relay that is expected not to start.
pub fn attempt(directory: &Path, settings: &[(&str, &str)]) -> Output {
    let mut command = configure(Command::new("timeout"), directory, settings);
    command.arg("60").arg(binary()).output().unwrap()
}

impl Relay {
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::start_in(TempDir::new().unwrap(), settings)
    }

    pub fn start_in(directory: TempDir, settings: &[(&str, &str)]) -> Self {
        Self::launch(configure(Command::new(binary()), directory.path(), settings), directory)
    }

    /// Runs the relay as the last argument of `wrapper`, which has to exec it.
    pub fn start_under(wrapper: &[&str], settings: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut command = configure(Command::new(wrapper[0]), directory.path(), settings);
        command.args(&wrapper[1..]).arg(binary());
        Self::launch(command, directory)
    }

    pub fn launch(mut command: Command, directory: TempDir) -> Self {
        let (child, address) = spawn(&mut command, directory.path());
        Self { child, address, directory, command }
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    /// Kills it if it still runs, and starts it on a new port with a new log.
    pub fn restart(&mut self) {
        self.kill();
        (self.child, self.address) = spawn(&mut self.command, self.directory.path());
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Stops it in the ordinary way, which has to succeed.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        wait_until("the relay exits", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        events(self.directory.path(), name)
    }

    #[track_caller]
    pub fn wait_for_event(&self, name: &str) -> Value {
        wait_until(name, || !self.events(name).is_empty());
        self.events(name).remove(0)
    }

    /// A sample from `/metrics`, by its name less the prefix.
    pub fn metric(&self, name: &str) -> u64 {
        let page = self.connect().call("GET", "/metrics", "", b"").text();
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("heliograph_relay_{name} ")));
        value.unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: u64) {
        wait_until(&format!("{name} is {value}"), || self.metric(name) == value);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A number from a process's status, such as `Threads`, or `VmRSS` in KiB.
pub fn status(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn spawn(command: &mut Command, directory: &Path) -> (Child, SocketAddr) {
    let mut child = command.stdout(File::create(directory.join("log")).unwrap()).spawn().unwrap();
    wait_until("the relay listens", || {
        assert_eq!(child.try_wait().unwrap(), None, "the relay exited at start-up");
        !events(directory, "listening").is_empty()
    });
    (child, events(directory, "listening")[0]["addr"].as_str().unwrap().parse().unwrap())
}

/// The last line may be half written.
fn events(directory: &Path, name: &str) -> Vec<Value> {
    let lines = BufReader::new(File::open(directory.join("log")).unwrap()).lines();
    let lines = lines.filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    lines.filter(|line| line["event"] == name).collect()
}
