//! A harness that runs the real relay, station script and control together on loopback.
//!
//! The programs must be built first: `cargo build --workspace`.

mod process;
pub mod proxy;
mod station;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use base64ct::{Base64, Base64Unpadded, Encoding};
pub use process::{Outcome, Process};
pub use station::Station;
use tempfile::TempDir;

/// Long enough for a loaded machine. No test waits this long unless it is failing.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const ESTATE: &str = "payments";

/// The programs under test.
#[derive(Clone)]
pub struct Programs {
    pub relay: PathBuf,
    pub seal: PathBuf,
    pub control: PathBuf,
    pub script: PathBuf,
}

impl Default for Programs {
    /// Those in `$HELIOGRAPH_BIN`, or else those built with this test.
    fn default() -> Self {
        let beside_test = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let directory = std::env::var_os("HELIOGRAPH_BIN").map_or_else(beside_test, PathBuf::from);
        let [relay, seal, control] =
            ["heliograph-relay", "heliograph-seal", "heliograph"].map(|name| directory.join(name));
        assert!(relay.exists() && seal.exists() && control.exists(), "run `cargo build --workspace` first");
        Self { relay, seal, control, script: repository().join("station/heliograph-station") }
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One estate: a relay, and an engineer whose files are in `home`.
pub struct World {
    pub programs: Programs,
    pub relay: Option<Process>,
    /// `HOST:PORT` of the relay.
    pub address: String,
    /// The relay's settings, less their `HELIOGRAPH_RELAY_` prefix.
    pub relay_settings: Vec<(String, String)>,
    pub home: PathBuf,
    /// Variables for every control command and every station, such as a proxy.
    pub environment: Vec<(String, String)>,
    directory: TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::with(Programs::default())
    }

    pub fn with(programs: Programs) -> Self {
        Self::under(&std::env::temp_dir(), programs)
    }

    /// With all its files in a new directory under `parent`.
    pub fn under(parent: &Path, programs: Programs) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        // Steps that run as another user must be able to reach their station's directory.
        fs::set_permissions(directory.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let (home, address) = (directory.path().join("home"), format!("{}:0", private_loopback()));
        let mut world =
            Self { programs, relay: None, address, relay_settings: vec![], home, environment: vec![], directory };
        let line = world.ok(&["init", ESTATE, "--relay", "http://127.0.0.1:1"]);
        world
            .relay_settings
            .push(("ESTATES".into(), line.trim().strip_prefix("HELIOGRAPH_RELAY_ESTATES=").unwrap().into()));
        world.start_relay();
        world.use_url(&world.url());
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Sends control, and the stations planted from now on, to `url`.
    pub fn use_url(&self, url: &str) {
        self.ok(&["init", ESTATE, "--relay", url]);
    }

    /// Starts the relay, killing any that is running. It keeps its address and its spool.
    pub fn start_relay(&mut self) {
        self.relay = None;
        let mut command = self.command(&self.programs.relay);
        command.env("HELIOGRAPH_RELAY_ADDR", &self.address).env("HELIOGRAPH_RELAY_SPOOL", self.path("spool"));
        command.envs(self.relay_settings.iter().map(|(name, value)| (format!("HELIOGRAPH_RELAY_{name}"), value)));
        let mut relay = Process::spawn(&mut command);
        relay.wait_for_stdout("\"listening\"");
        let listening = relay
            .stdout()
            .lines()
            .find(|line| line.contains("\"listening\""))
            .map(serde_json::from_str::<serde_json::Value>);
        self.address = listening.unwrap().unwrap()["addr"].as_str().unwrap().into();
        self.relay = Some(relay);
    }

    /// `program` with a clean environment.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.directory.path());
        command.envs(self.environment.iter().cloned()).current_dir(self.directory.path());
        command
    }

    pub fn control(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.programs.control);
        command.env("HELIOGRAPH_HOME", &self.home).args(arguments);
        command
    }

    /// Starts `heliograph` in the background.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.control(arguments))
    }

    /// Runs `heliograph` to its end.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).finish()
    }

    /// Runs `heliograph`, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).ok()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Runs `heliograph send`, and returns the id.
    #[track_caller]
    pub fn send(&self, arguments: &[&str]) -> String {
        self.ok(&[&["send"], arguments].concat()).trim().strip_prefix("sent ").unwrap().into()
    }

    /// Plants and enrols a station, and does not start it.
    #[track_caller]
    pub fn enrol(&self, name: &str) -> Station {
        let station = Station::new(self, name);
        station.run(&["enrol", self.ok(&["plant", name]).trim()]).ok();
        station
    }

    /// Plants, enrols and starts a station.
    #[track_caller]
    pub fn station(&self, name: &str, options: &[&str]) -> Station {
        let mut station = self.enrol(name);
        station.start(options);
        station
    }
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// Every file under `directory`.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// What `seq LAST` prints.
pub fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

/// Clients connect from 127.0.0.1, so none can be given this address's port while a relay restarts.
fn private_loopback() -> &'static str {
    if cfg!(target_os = "linux") { "127.0.0.2" } else { "127.0.0.1" }
}

/// Decodes base64 of either alphabet, padded or not.
pub fn decode(text: &str) -> Vec<u8> {
    Base64Unpadded::decode_vec(&text.trim_end_matches('=').replace('-', "+").replace('_', "/")).unwrap()
}

/// Base64 as the relay's JSON has it.
pub fn encode(bytes: &[u8]) -> String {
    Base64::encode_string(bytes)
}
