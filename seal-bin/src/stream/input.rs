//! Where a stream comes from: a file, or a pipe that may go quiet.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use crate::{Because, Result};

/// How long a span waits for a second to be worked on with it.
const PATIENCE: Duration = Duration::from_millis(2);

pub struct Input {
    pub(super) file: File,
    name: PathBuf,
    /// Whether a read can wait for another process.
    may_block: bool,
    /// Becomes readable when the work has failed, so that no thread goes on waiting for input.
    stopped: Option<PipeReader>,
}

/// A use of an [`Input`] for reading.
pub struct Source<'a> {
    input: &'a Input,
    /// What cannot wait, and the time from which a quiet input makes way for it.
    urgent: Option<(Instant, &'a mut dyn FnMut())>,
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

    pub fn source(&self) -> Source<'_> {
        Source { input: self, urgent: None }
    }

    /// A source that calls `urgent` once, rather than wait for more than a moment in all.
    pub(super) fn source_or<'a>(&'a self, urgent: &'a mut dyn FnMut()) -> Source<'a> {
        Source { input: self, urgent: Some((Instant::now() + PATIENCE, urgent)) }
    }

    /// Whether something can be read by `deadline`.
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

impl Source<'_> {
    /// Fills `buffer`, stopping early `linger` after its first byte. Returns the length, which is
    /// zero only at the end, and whether the input has ended.
    pub(super) fn gather(&mut self, buffer: &mut [u8], linger: Duration) -> Result<(usize, bool)> {
        let (mut length, mut deadline) = (0, None);
        while length < buffer.len() {
            match self.read_by(&mut buffer[length..], deadline).cannot("read", &self.input.name)? {
                Some(0) => return Ok((length, true)),
                Some(more) => length += more,
                None => break,
            }
            deadline.get_or_insert_with(|| Instant::now() + linger);
        }
        Ok((length, false))
    }

    /// One read; `None` if `deadline` passes first.
    fn read_by(&mut self, buffer: &mut [u8], deadline: Option<Instant>) -> io::Result<Option<usize>> {
        loop {
            match self.wait(deadline).and_then(|ready| ready.then(|| (&self.input.file).read(buffer)).transpose()) {
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {}
                result => return result,
            }
        }
    }

    fn wait(&mut self, deadline: Option<Instant>) -> io::Result<bool> {
        if let Some((latest, urgent)) = &mut self.urgent {
            if self.input.wait(Some(*latest))? {
                return Ok(true);
            }
            urgent();
            self.urgent = None;
        }
        self.input.wait(deadline)
    }
}

impl embedded_io::ErrorType for Source<'_> {
    type Error = io::Error;
}

impl embedded_io::Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_by(buffer, None).map(Option::unwrap_or_default)
    }
}

/// Lets a pipe hold a whole span, which saves most context switches. Anything else is left alone.
pub(crate) fn widen_pipe(_pipe: &impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 1 << 20);
}
