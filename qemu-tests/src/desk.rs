//! A directory in which to run `heliograph-seal` on files.

use std::fs;
use std::path::Path;
use std::process::Command;

use e2e::{Outcome, Process};
use tempfile::TempDir;

pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path().join(name)).unwrap()
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(self.path());
        command
    }

    pub fn run(&self, program: &Path, arguments: &str) -> Outcome {
        Process::spawn(&mut self.command(program, arguments)).finish()
    }

    #[track_caller]
    pub fn ok(&self, program: &Path, arguments: &str) -> String {
        self.run(program, arguments).ok()
    }

    /// Makes the key file `name` and `name.pub`, and returns what the first holds.
    pub fn keygen(&self, seal: &Path, name: &str) -> serde_json::Value {
        self.ok(seal, &format!("keygen --out {name}"));
        self.write(&format!("{name}.pub"), self.ok(seal, &format!("public --identity {name}")));
        serde_json::from_slice(&self.read(name)).unwrap()
    }
}

/// Bytes in which no stretch repeats another.
pub fn sample(length: usize) -> Vec<u8> {
    (0_u32..).flat_map(|count| count.wrapping_mul(0x9e37_79b1).to_be_bytes()).take(length).collect()
}
