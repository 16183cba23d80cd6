//! A program under test, with its output in files so that it can be read at any time.

use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

/// It is killed when dropped, and its stderr is shown if the test is failing.
pub struct Process {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, Stdio::null())
    }

    pub fn spawn_with(command: &mut Command, stdin: Stdio) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let name = command.get_program().to_string_lossy().into_owned();
        let mut spawned = None;
        // A script that was just written stays busy while another test's child is between fork and exec.
        eventually("the program can start", || match command.spawn() {
            Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy => false,
            result => spawned.replace(result.unwrap_or_else(|error| panic!("cannot start {name}: {error}"))).is_none(),
        });
        Self { child: spawned.unwrap(), name, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) {
        self.wait_for(text, Self::stdout);
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for(text, Self::stderr);
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str, read: fn(&Self) -> String) {
        eventually(&format!("{} says {text:?}", self.name), || self.has_exited() || read(self).contains(text));
        assert!(read(self).contains(text), "{} exited without saying {text:?}", self.name);
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        eventually(&format!("{} exits", self.name), || self.has_exited());
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- stderr of {}\n{}", self.name, self.stderr());
        }
    }
}

impl Outcome {
    /// Asserts the exit code, and returns stdout.
    #[track_caller]
    pub fn exits(&self, code: i32) -> String {
        let stdout = String::from_utf8_lossy(&self.stdout).into_owned();
        assert_eq!(self.code, Some(code), "stdout: {stdout:.2000}\nstderr: {}", self.stderr);
        stdout
    }

    #[track_caller]
    pub fn ok(&self) -> String {
        self.exits(0)
    }

    /// Asserts the exit code, and that stderr has `text`.
    #[track_caller]
    pub fn says(&self, code: i32, text: &str) -> &Self {
        self.exits(code);
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {}", self.stderr);
        self
    }
}
