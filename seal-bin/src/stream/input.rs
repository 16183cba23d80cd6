//! Where a stream comes from: a file, or a pipe that may go quiet.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use crate::{Because, Result};

pub struct Input {
    pub(super) file: File,
    name: PathBuf,
    /// Whether a read can wait for another process.
    may_block: bool,
    /// Becomes readable when the work has failed, so that no thread goes on waiting for input.
    stopped: Option<PipeReader>,
}

impl Input {
    /// The file at `path`; standard input if there is none, or it is `-`.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let (file, name) = match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => (File::open(path), path),
            None => (io::stdin().as_fd().try_clone_to_owned().map(File::from), Path::new("standard input")),
        };
        let file = file.cannot("read", name)?;
        let may_block = !file.metadata().cannot("read", name)?.is_file();
        Ok(Self { file, name: name.into(), may_block, stopped: None })
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn is_terminal(&self) -> bool {
        io::IsTerminal::is_terminal(&self.file)
    }

    /// Dropping the result makes every read fail, including one that is waiting.
    pub(super) fn stopper(&mut self) -> Result<PipeWriter> {
        widen_pipe(&self.file);
        let (stopped, stopper) = io::pipe().cannot("read", &self.name)?;
        self.stopped = Some(stopped);
        Ok(stopper)
    }

    /// Fills `buffer`, stopping early `linger` after its first byte. Returns the length, which is
    /// zero only at the end, and whether the input has ended.
    pub(super) fn gather(&mut self, buffer: &mut [u8], linger: Duration) -> Result<(usize, bool)> {
        let (mut length, mut deadline) = (0, None);
        while length < buffer.len() {
            match self.read_by(&mut buffer[length..], deadline).cannot("read", &self.name)? {
                Some(0) => return Ok((length, true)),
                Some(more) => length += more,
                None => break,
            }
            deadline.get_or_insert_with(|| Instant::now() + linger);
        }
        Ok((length, false))
    }

    pub(super) fn is_file(&self) -> bool {
        !self.may_block
    }

    /// Whether a read would not have to wait.
    pub(super) fn is_ready(&self) -> bool {
        self.wait(Some(Instant::now())).unwrap_or(false)
    }

    /// One read; `None` if `deadline` passes first.
    fn read_by(&mut self, buffer: &mut [u8], deadline: Option<Instant>) -> io::Result<Option<usize>> {
        loop {
            match self.wait(deadline).and_then(|ready| ready.then(|| self.file.read(buffer)).transpose()) {
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {}
                result => return result,
            }
        }
    }

    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        if !self.may_block {
            return Ok(true);
        }
        let left = deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        let stopped = self.stopped.as_ref().map_or(self.file.as_fd(), AsFd::as_fd);
        let mut watched = [PollFd::new(&self.file, PollFlags::IN), PollFd::new(&stopped, PollFlags::IN)];
        let ready = poll(&mut watched, left.as_ref())? > 0;
        if self.stopped.is_some() && !watched[1].revents().is_empty() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(ready)
    }
}

impl embedded_io::ErrorType for Input {
    type Error = io::Error;
}

impl embedded_io::Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_by(buffer, None).map(Option::unwrap_or_default)
    }
}

/// Lets a pipe hold a whole span, which saves most context switches. Anything else is left alone.
pub(crate) fn widen_pipe(_pipe: &impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 1 << 20);
}
