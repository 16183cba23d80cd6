//! A station's directory, and the real script running in it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Outcome, Process, World};

pub struct Station {
    pub directory: PathBuf,
    /// What comes before the script's own arguments: a shell, perhaps, and the script.
    pub launcher: Vec<PathBuf>,
    pub environment: Vec<(String, String)>,
    pub process: Option<Process>,
}

impl Station {
    /// An empty directory.
    pub fn new(world: &World, directory: &str) -> Self {
        let directory = world.path(directory);
        fs::create_dir_all(directory.join("steps")).unwrap();
        let own = [("PATH", std::env::var("PATH").unwrap()), ("RELAY_SEAL", world.programs.seal.display().to_string())];
        let environment =
            own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(world.environment.clone()).collect();
        Self { directory, launcher: vec![world.programs.script.clone()], environment, process: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The text of a file, or nothing if there is none.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Adds a read-only step.
    pub fn step(&self, name: &str, body: &str) {
        self.write(&format!("steps/{name}.sh"), format!("#!/bin/sh\n# heliograph-mode: read-only\n{body}\n"));
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.environment.push((name.into(), value.to_string()));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.launcher[0]);
        command
            .args(&self.launcher[1..])
            .args(arguments)
            .current_dir(&self.directory)
            .env_clear()
            .envs(self.environment.clone());
        command
    }

    /// Runs the script to its end.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Process::spawn(&mut self.command(arguments)).finish()
    }

    /// Starts serving, killing any earlier process first. The tests may be run by root, so that is allowed.
    #[track_caller]
    pub fn start(&mut self, options: &[&str]) {
        self.kill();
        let mut process = Process::spawn(&mut self.command(&[&["--allow-root"], options].concat()));
        process.wait_for_stderr("serving");
        self.process = Some(process);
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }
}
