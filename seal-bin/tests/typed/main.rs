//! The real `heliograph-seal`, called as stock's scripts call it and given files as people save them.

mod keys;
mod sets;
mod streams;
mod v1;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use seal_core::Identity;
use tempfile::TempDir;

/// A directory that holds `NAME.key` and `NAME.pub` for each of [`PEOPLE`].
struct Desk(TempDir);

const PEOPLE: [&str; 4] = ["owner", "alice", "bob", "station"];

fn person(name: &str) -> Identity {
    Identity::from_bytes(&[1 + PEOPLE.iter().position(|known| *known == name).unwrap() as u8; 64])
}

fn short(name: &str) -> String {
    person(name).public().fingerprint().short().to_string()
}

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: Vec<u8>,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for name in PEOPLE {
            seal_bin::keys::save(&person(name), &desk.path(&format!("{name}.key"))).unwrap();
            desk.write(&format!("{name}.pub"), format!("{}\n", person(name).public()));
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(self.path(name)).unwrap()) & 0o777
    }

    /// Each word of `line` is one argument.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_heliograph-seal"));
        command.args(line.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Self { code: output.status.code().unwrap(), stdout: output.stdout, stderr }
    }

    /// Its stdout, given that it succeeded.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    /// Its stderr, given that it printed nothing and named `cause`.
    #[track_caller]
    fn fails(self, code: i32, cause: &str) -> String {
        assert!(self.code == code && self.stdout.is_empty() && self.stderr.contains(cause), "{self:?}");
        self.stderr
    }
}

/// As Windows PowerShell's `>` writes text.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// `text` as editors, mail and PowerShell save it.
fn as_saved(text: &str) -> [Vec<u8>; 6] {
    [
        text.replace('\n', "\r\n").into(),
        format!("\u{feff}{text}").into(),
        format!("\n\n{}", text.replace('\n', "\n\n")).into(),
        text.replace('\n', " \t\n").into(),
        text.trim_end().into(),
        utf16(text),
    ]
}
