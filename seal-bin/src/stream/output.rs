//! Where a stream goes: standard output, or a file that appears only once it is whole.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Because, Failure, Result, files};

pub struct Output {
    pub(super) file: File,
    name: PathBuf,
    /// The temporary name, which is deleted on drop, and the final one.
    staging: Option<(TempPath, PathBuf)>,
    written: u64,
}

impl Output {
    /// The file at `path`, mode 0600; standard output if there is none, or it is `-`.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != "-") else {
            let name = Path::new("standard output");
            let file = io::stdout().as_fd().try_clone_to_owned().cannot("write", name)?.into();
            return Ok(Self { file, name: name.into(), staging: None, written: 0 });
        };
        // A device or a pipe cannot be replaced, and a link is followed rather than replaced.
        let (file, staging) = if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            (File::options().write(true).open(path).cannot("write", path)?, None)
        } else {
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
            let (file, temporary) =
                tempfile::NamedTempFile::new_in(files::parent(&target)).cannot("write", path)?.into_parts();
            (file, Some((temporary, target)))
        };
        Ok(Self { file, name: path.into(), staging, written: 0 })
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// How many bytes somebody else may already have read.
    pub fn released(&self) -> u64 {
        if self.staging.is_some() { 0 } else { self.written }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        embedded_io::Write::write_all(self, bytes).map_err(|error| Self::failure(&self.name, error))
    }

    /// Gives a file its final name.
    pub fn commit(self) -> Result<()> {
        self.staging.map_or(Ok(()), |(temporary, target)| temporary.persist(target).cannot("write", &self.name))
    }

    pub(super) fn failure(name: &Path, error: io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => crate::cli::stdout_failed(error),
            _ => Failure::io("write", name, &error),
        }
    }
}

impl embedded_io::ErrorType for Output {
    type Error = io::Error;
}

impl embedded_io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
