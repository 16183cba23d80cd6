//! Asks the `heliograph-station` script to carry bytes to and from the relay.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempPath;

use super::config::STATE;
use super::process::warden;
use crate::relay::Trouble;
use crate::{Because, Result, files};

pub struct Carrier {
    script: PathBuf,
    token_file: PathBuf,
    /// Leads the process group of every call, and ends them when its input does, so that no poll
    /// outlives the station and takes a message. Ctrl-C does not reach that group, so the last word still goes out.
    warden: Child,
}

impl Carrier {
    pub fn new(script: &Path) -> Result<Self> {
        let warden = warden("read -r _; kill 0").cannot("run", "sh".as_ref())?;
        Ok(Self { script: script.into(), token_file: Path::new(STATE).join("token.curl"), warden })
    }

    /// Keeps the token where curl reads it.
    pub fn use_token(&self, token: &str) -> Result<()> {
        let line = format!("header = \"Authorization: Bearer {}\"\n", token.replace('\\', "\\\\").replace('"', "\\\""));
        files::ensure(&self.token_file, line.as_bytes()).cannot("write", &self.token_file)
    }

    /// Posts `body`, and succeeds only if the status is `wanted`.
    pub fn post(&self, url: &str, body: &[u8], wanted: u16) -> Result<(), Trouble> {
        self.call(("post", url, &[]), body, wanted, |_| Some(()))
    }

    /// Posts each file with one curl. Says whether the relay took them all.
    pub fn post_files(&self, url: &str, files: &[TempPath]) -> bool {
        let all_taken = |body: &mut Body| (body.start() == b"202".repeat(files.len() - 1)).then_some(());
        !files.is_empty() && self.call(("files", url, files), &[], 202, all_taken).is_ok()
    }

    /// Gets `url`, giving the body to `read` as it arrives. `read` returns `None` if that is not what a relay sends.
    pub fn get<T>(&self, url: &str, read: impl FnOnce(&mut Body) -> Option<T>) -> Result<T, Trouble> {
        self.call(("get", url, &[]), &[], 200, read)
    }

    fn call<T>(
        &self,
        (method, url, files): (&str, &str, &[TempPath]),
        input: &[u8],
        wanted: u16,
        read: impl FnOnce(&mut Body) -> Option<T>,
    ) -> Result<T, Trouble> {
        let mut command = Command::new("sh");
        let token_file = if self.token_file.exists() { self.token_file.as_path() } else { Path::new("") };
        command.arg(&self.script).arg("call").arg(token_file).args([method, url]).args(files).env_remove("RELAY_TOKEN");
        command.process_group(self.warden.id() as i32);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| Trouble::Unreachable(format!("cannot run sh: {error}")))?;
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!()
        };
        let (mut body, value, complaint) = std::thread::scope(|scope| {
            // On a thread, since `verbose` in curl.conf can fill this pipe.
            let complaint = scope.spawn(move || last_complaint(&mut stderr));
            crate::stream::widen_pipe(&stdin);
            // If curl has gone, its exit code says why.
            let _ = stdin.write_all(input);
            drop(stdin);
            let mut body = Body { stdout, held: Vec::new(), at: 0, start: Vec::new() };
            let value = read(&mut body);
            body.drain();
            (body, value, complaint.join().unwrap_or_default())
        });
        match (child.wait().ok().and_then(|status| status.code()), body.status()) {
            (Some(0), status) if status == wanted => value.ok_or(Trouble::Impostor(status)),
            (Some(0), status) => Err(Trouble::from_answer(status, body.start())),
            (code, _) => Err(curl_trouble(code.unwrap_or(-1), complaint)),
        }
    }
}

/// The meanings are those of curl(1), "EXIT CODES". Where one code has several causes, only curl's words tell them apart.
fn curl_trouble(code: i32, complaint: String) -> Trouble {
    match code {
        5 | 97 => Trouble::Proxy(complaint),
        6 => Trouble::Dns(complaint),
        7 | 28 | 56 if complaint.contains("CONNECT") || complaint.contains("proxy") => Trouble::Proxy(complaint),
        35 | 56 if complaint.contains("certificate") => Trouble::Tls(complaint),
        51 | 58 | 60 | 77 | 82 | 83 | 90 | 91 => Trouble::Tls(complaint),
        1 if complaint.contains("HTTP/") => Trouble::Impostor(0),
        8 => Trouble::Impostor(0),
        16 | 18 | 52 | 55 | 56 | 92 | 95 => Trouble::ReplyCut,
        _ => Trouble::Unreachable(complaint),
    }
}

/// curl's own error line, and none of what a `verbose` would add.
fn last_complaint(stderr: &mut impl Read) -> String {
    let lines = io::BufRead::split(io::BufReader::new(stderr), b'\n').map_while(Result::ok);
    let lines = lines
        .filter(|line| line.starts_with(b"curl: (") || line.ends_with(b"not found") || line.ends_with(b"No such file"));
    lines
        .last()
        .map_or_else(|| "curl failed; check curl.conf".into(), |line| String::from_utf8_lossy(&line).into_owned())
}

/// The digits that the script writes after the body.
const STATUS: usize = 3;

/// A reply's body as it arrives. The last three bytes are always held back, so no body can forge its status.
pub struct Body {
    stdout: ChildStdout,
    held: Vec<u8>,
    at: usize,
    /// The first bytes, for judging a refusal.
    start: Vec<u8>,
}

impl Body {
    /// Reads to the end, and returns the first kilobyte.
    pub fn start(&mut self) -> &[u8] {
        self.drain();
        &self.start[..self.start.len().saturating_sub(STATUS)]
    }

    fn drain(&mut self) {
        while self.refill().is_ok_and(|more| more) {
            self.at = self.held.len().saturating_sub(STATUS);
        }
    }

    fn refill(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 16 << 10];
        let length = self.stdout.read(&mut chunk)?;
        self.held.drain(..std::mem::take(&mut self.at));
        self.held.extend(&chunk[..length]);
        self.start.extend(&chunk[..length.min(1024 - self.start.len())]);
        Ok(length > 0)
    }

    fn status(&self) -> u16 {
        self.held.last_chunk::<STATUS>().and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0)
    }
}

impl embedded_io::ErrorType for Body {
    type Error = io::Error;
}

impl embedded_io::Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = Read::read(&mut embedded_io::BufRead::fill_buf(self)?, buffer)?;
        self.at += length;
        Ok(length)
    }
}

impl embedded_io::BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.held.len() <= self.at + STATUS && self.refill()? {}
        Ok(&self.held[self.at..self.held.len().saturating_sub(STATUS).max(self.at)])
    }

    fn consume(&mut self, amount: usize) {
        self.at += amount;
    }
}
