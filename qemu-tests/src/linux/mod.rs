//! The static Linux targets, under qemu-user.

mod loops;
mod streams;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::Programs;

use crate::{Check, Figures, within};

/// Each target, and its emulator's name for it.
const TARGETS: [(&str, &str); 5] = [
    ("x86_64-unknown-linux-musl", "x86_64"),
    ("aarch64-unknown-linux-musl", "aarch64"),
    ("armv7-unknown-linux-musleabihf", "arm"),
    ("riscv64gc-unknown-linux-musl", "riscv64"),
    ("s390x-unknown-linux-musl", "s390x"),
];

const SEAL_SIZE: u64 = 900 << 10;
const RELAY_SIZE: u64 = 2 << 20;

/// One target's build.
#[derive(Clone)]
struct Machine {
    target: &'static str,
    architecture: &'static str,
    directory: PathBuf,
    /// Scripts that run its programs under the emulator, since the kernel may not know how.
    programs: Programs,
}

pub fn checks(build: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Check> {
    let wanted = TARGETS.into_iter().filter(|(target, _)| is_wanted(target));
    let machines = Vec::from_iter(wanted.map(|(target, architecture)| Machine::new(build, target, architecture)));
    let mut checks = vec![];
    for (index, machine) in machines.iter().enumerate() {
        // Each check gets every machine, starting with its own.
        let mut all = machines.clone();
        all.rotate_left(index);
        let mut add = |name, run: fn(&[Machine]) -> Figures| {
            let all = all.clone();
            checks.push(Check::new(machine.target, name, move || run(&all)));
        };
        add("heliograph-seal", |all| all[0].size("heliograph-seal", SEAL_SIZE));
        add("heliograph-relay", |all| all[0].size("heliograph-relay", RELAY_SIZE));
        add("core tests, vectors", |all| all[0].core_tests());
        add("opens all, v1 and v2", streams::opens_what_all_sealed);
        add("loop, then moves", |all| loops::serves_then_moves(&all[0], &all[1 % all.len()]));
        match machine.architecture {
            "aarch64" => add("NEON and SHA-2", |all| streams::uses_vector_instructions(&all[0])),
            "arm" if is_wanted("--slow") => add("over 4 GiB", |all| streams::passes_four_gibibytes(&all[0])),
            _ => {}
        }
    }
    checks
}

impl Machine {
    fn new(build: &Path, target: &'static str, architecture: &'static str) -> Self {
        let (directory, host) = (build.join(target), Programs::default());
        let mut machine = Self { target, architecture, directory, programs: host.clone() };
        let [relay, seal, control] =
            ["heliograph-relay", "heliograph-seal", "heliograph"].map(|name| machine.wrap(name));
        // Control is not built for s390x.
        let control = if architecture == "s390x" { host.control } else { control };
        machine.programs = Programs { relay, seal, control, script: host.script };
        machine
    }

    fn binary(&self, name: &str) -> PathBuf {
        self.directory.join("dist").join(name)
    }

    /// The emulator and its options. The x86 is one without AVX or SHA extensions, which a release must not need.
    fn emulator(&self) -> Vec<String> {
        let processor = if self.architecture == "x86_64" { &["-cpu", "qemu64"][..] } else { &[] };
        [format!("qemu-{}-static", self.architecture)].into_iter().chain(processor.iter().map(|&s| s.into())).collect()
    }

    fn wrap(&self, name: &str) -> PathBuf {
        let (script, binary) = (self.directory.join("emulated").join(name), self.binary(name));
        let binary = binary.display().to_string().replace('\'', r"'\''");
        fs::create_dir_all(script.parent().unwrap()).unwrap();
        fs::write(&script, format!("#!/bin/sh\nexec {} '{binary}' \"$@\"\n", self.emulator().join(" "))).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        script
    }

    fn size(&self, name: &str, limit: u64) -> Figures {
        let bytes = fs::read(self.binary(name)).unwrap();
        let file = elf::ElfBytes::<elf::endian::AnyEndian>::minimal_parse(&bytes).unwrap();
        let mut segments = file.segments().unwrap().into_iter();
        assert!(segments.all(|segment| segment.p_type != elf::abi::PT_INTERP), "{name} is not static");
        Figures { flash: within(name, bytes.len() as u64, limit), ..Figures::default() }
    }

    /// seal-core's tests, which hold envelope v2's vectors and stock's. The link's simulation runs fewer schedules.
    fn core_tests(&self) -> Figures {
        let built = fs::read_to_string(self.directory.join("core-tests.json")).unwrap();
        let built = built.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let (mut report, mut remarks) = (String::new(), String::new());
        for test in built.filter_map(|message| message["executable"].as_str().map(String::from)) {
            let emulator = self.emulator();
            let mut command = Command::new(&emulator[0]);
            command.args(&emulator[1..]).arg(&test).args(["--nocapture", "--test-threads=1"]);
            // Tests that abort on a panic are otherwise run in child processes, which the kernel may not know how to start.
            command.args(["-Zunstable-options", "--force-run-in-process"]).env("RUSTC_BOOTSTRAP", "1");
            let output = command.env("SIM_SCHEDULES", "100").env("SIM_DEPTH", "2").output().unwrap();
            report += &String::from_utf8_lossy(&output.stdout);
            remarks += &String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{test} failed:\n{report}\n{remarks}");
        }
        assert!(report.contains("test vectors::") && report.contains("test v1::"), "the vectors were not run");
        let counts = report.lines().filter_map(|line| line.strip_prefix("test result: ok. ")?.split(' ').next());
        let passed: u32 = counts.map(|count| count.parse::<u32>().unwrap()).sum();
        let skipped = if remarks.contains("skipped") { "; stock's vectors are absent, and were skipped" } else { "" };
        Figures { note: format!("{passed} tests{skipped}"), ..Figures::default() }
    }
}
