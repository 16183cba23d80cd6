//! Where a stream goes: standard output, or a file that appears only once it is whole.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use tempfile::{NamedTempFile, TempPath};

use super::Input;
use super::progress::Progress;
use crate::{Because, Failure, Result, files};

pub struct Output {
    pub(super) file: File,
    name: PathBuf,
    /// The temporary name if it needs one, which is deleted on drop, and the final name.
    staging: Option<(Option<TempPath>, PathBuf)>,
    written: u64,
    progress: Option<Progress>,
}

impl Output {
    /// The file at `path`, mode 0600; standard output if there is none, or it is `-`.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            let name = Path::new("standard output");
            let file = io::stdout().as_fd().try_clone_to_owned().cannot("write", name)?.into();
            return Ok(Self { file, name: name.into(), staging: None, written: 0, progress: None });
        };
        // A device or a pipe cannot be replaced, and a link is followed rather than replaced.
        let (file, staging) = if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            (File::options().write(true).open(path).cannot("write", path)?, None)
        } else {
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
            let (file, temporary) = stage(files::parent(&target)).cannot("write", path)?;
            (file, Some((temporary, target)))
        };
        Ok(Self { file, name: path.into(), staging, written: 0, progress: None })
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
        self.write_all(bytes).map_err(|error| Self::failure(&self.name, error))
    }

    /// Gives a file its final name.
    pub fn commit(self) -> Result<()> {
        let Some((temporary, target)) = self.staging else { return Ok(()) };
        // A power cut must not leave neither the old contents nor the new.
        if target.exists() {
            self.file.sync_data().cannot("write", &self.name)?;
        }
        let temporary = temporary.map_or_else(|| give_name(&self.file, files::parent(&target)), Ok);
        temporary.cannot("write", &self.name)?.persist(target).cannot("write", &self.name)
    }

    /// Prepares to receive what is made from `input`. `done` is the word for it in the progress line.
    pub(super) fn follow(&mut self, input: &Input, done: &'static str) -> Result<()> {
        let source = input.file.metadata().ok().filter(Metadata::is_file);
        let place = |file: &Metadata| (file.dev(), file.ino());
        if source.as_ref().is_some_and(|source| self.file.metadata().is_ok_and(|own| place(&own) == place(source))) {
            return Err(Failure::misuse("the input and the output are the same file")
                .next("use --in FILE --out FILE, which replaces it only once the result is whole"));
        }
        if io::stderr().is_terminal() && !self.is_terminal() {
            self.progress = Some(Progress::new(done, source.map(|source| source.len())));
        }
        Ok(())
    }

    pub fn failure(name: &Path, error: io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => crate::cli::stdout_failed(error),
            _ => Failure::io("write", name, &error),
        }
    }
}

/// A new file in `directory`. Where the system allows, it has no name, so that a process that is
/// interrupted leaves no plaintext behind.
fn stage(directory: &Path) -> io::Result<(File, Option<TempPath>)> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Mode, OFlags};
        let opened = rustix::fs::open(directory, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(0o600));
        if let Some(file) = opened.ok().map(File::from).filter(|file| handle(file).exists()) {
            return Ok((file, None));
        }
    }
    NamedTempFile::new_in(directory).map(NamedTempFile::into_parts).map(|(file, name)| (file, Some(name)))
}

/// Links a file that has no name to a temporary one, since only a rename can replace a file.
fn give_name(file: &File, directory: &Path) -> io::Result<TempPath> {
    let link = |name: &Path| Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    tempfile::Builder::new().make_in(directory, link).map(NamedTempFile::into_temp_path)
}

fn handle(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        if let Some(progress) = &mut self.progress {
            progress.show(self.written);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
