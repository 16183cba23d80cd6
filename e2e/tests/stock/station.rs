//! A stand-in for stock's station, which a test moves one message at a time. It calls
//! `heliograph-seal` as stock's script does, and writes stock's documents.

use std::cell::Cell;
use std::fs;

use e2e::{ESTATE, Outcome, Process, World, eventually};
use serde_json::Value;

use crate::relay::{CONTROL_TOKEN, Relay};

pub const NAME: &str = "db-a";
pub const REQUESTS: &str = "db-a/c2s";
pub const REPLIES: &str = "db-a/s2c";
pub const STAMP: &str = "20260104T235958Z";

/// Its files are in the world's directory: `station.key`, `control.pub` and perhaps `set`.
pub struct Stock {
    pub world: World,
    pub relay: Relay,
    pub seen: Cell<u64>,
    pub out: Cell<u64>,
}

impl Stock {
    /// A station that no control knows yet.
    pub fn unknown() -> Self {
        let stock = Self { world: World::new(), relay: Relay::start(), seen: Cell::new(0), out: Cell::new(0) };
        stock.tool("keygen --out station.key").ok();
        stock
    }

    pub fn registered() -> Self {
        let stock = Self::unknown();
        stock.world.ok(&["init", ESTATE, "--relay", &stock.relay.url, "--token", CONTROL_TOKEN]);
        stock.write("control.pub", stock.world.ok(&["public"]));
        stock.world.ok(&["station", "add", NAME, "station.key", "--v1"]);
        stock
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.world.path(name).parent().unwrap()).unwrap();
        fs::write(self.world.path(name), contents).unwrap();
    }

    /// Runs `heliograph-seal`.
    pub fn tool(&self, line: &str) -> Outcome {
        Process::spawn(self.world.command(&self.world.programs.seal).args(line.split(' '))).finish()
    }

    pub fn plant_set(&self) {
        self.tool(&format!("trust init --set set --estate {ESTATE} --station {NAME} --anchor control.pub")).ok();
    }

    /// Waits for requests, and takes the newest.
    pub fn take(&self) -> String {
        eventually("a request is queued", || self.relay.depth(REQUESTS) > 0);
        self.write("answer", Value::from(self.relay.take(REQUESTS)).to_string());
        let route =
            format!("--estate {ESTATE} --station {NAME} --dir c2s --kind request --min-seq {}", self.seen.get());
        let opened = self.tool(&format!("open --identity station.key --peer control.pub {route} --in answer")).ok();
        let (seq, request) = opened.split_once('\n').unwrap();
        self.seen.set(seq.parse().unwrap());
        request.into()
    }

    /// Numbers and seals a message, and does not post it.
    pub fn seal(&self, kind: &str, text: &str) -> Value {
        self.out.set(self.out.get() + 1);
        self.write("message", text);
        let route = format!("--estate {ESTATE} --station {NAME} --dir s2c --kind {kind} --seq {}", self.out.get());
        let line = format!("seal --identity station.key --peer control.pub {route} --in message");
        serde_json::from_str(&self.tool(&line).ok()).unwrap()
    }

    pub fn post(&self, kind: &str, text: &str) {
        self.relay.put(REPLIES, &self.seal(kind, text));
    }

    /// The whole of a short run, in stock's usual order: a late snapshot follows the log.
    pub fn run(&self, request: &str, output: &str, exit: u8) {
        self.post("status", &status("running", request, ""));
        self.post("log", &log(output, Some(exit)));
        self.post("status", &progress(request));
        self.post("progress", &log("", None));
        self.post("status", &idle(request, exit));
    }

    /// Takes a trust change, applies it to `set` and reports.
    pub fn change_set(&self) -> String {
        let request = self.take();
        self.write("request", &request);
        let verdict = self.tool("trust apply --set set --in request");
        let state = if verdict.code == Some(0) { "idle" } else { "refused" };
        let (digest, reason) = (self.tool("trust digest --set set").ok(), String::from_utf8_lossy(&verdict.stdout));
        self.post("status", &status(state, &request, &format!("trust:    {digest}reason:   {reason}")));
        request
    }
}

pub fn field<'a>(document: &'a str, key: &str) -> &'a str {
    document.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default().trim_start()
}

pub fn status(state: &str, request: &str, more: &str) -> String {
    let (id, step) = (field(request, "id"), field(request, "step"));
    format!(
        "state:    {state}\nid:       {id}\nstep:     {step}\nhost:     h\nbranch:   {NAME}\n\
         utc:      2026-01-04T23:59:58Z\nactions:  refused\n{more}"
    )
}

pub fn progress(request: &str) -> String {
    let more = format!(
        "started:  2026-01-04T23:59:58Z\nprogress: 1 lines\nlog:      ops-logs/x-{STAMP}.txt\nlast:     exit: 9"
    );
    status("running", request, &more)
}

pub fn idle(request: &str, exit: u8) -> String {
    status(
        "idle",
        request,
        &format!("finished: 2026-01-05T00:00:30Z\nexit:     {exit}\nlog:      ops-logs/x-{STAMP}.txt"),
    )
}

/// The first line is read before midnight, and the others after. Without `exit` it has no footer.
pub fn log(output: &str, exit: Option<u8>) -> String {
    let rule = "=".repeat(60);
    let header = format!("{rule}\n STEP: steps/x.sh\n started UTC : {STAMP}\n user        : svc\n{rule}\n\n");
    let times = ["23:59:59"].into_iter().chain(std::iter::repeat("00:00:29"));
    let lines: String = output.lines().zip(times).map(|(line, time)| format!("{time} | {line}\n")).collect();
    let footer =
        exit.map(|exit| format!("\n{rule}\n finished UTC : 20260105T000030Z\n exit code    : {exit}\n{rule}\n"));
    header + &lines + &footer.unwrap_or_default()
}
