//! A trusted set on disk, in stock heliograph's format.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use seal_core::trust::{SetError, TrustedSet};

use crate::{Because, Failure, Result, files};

/// Reads the set at `path`.
pub fn load(path: &Path) -> Result<TrustedSet> {
    TrustedSet::parse(&files::read_text(path)?).map_err(|error| {
        Failure::new(format_args!("cannot use {} as a trusted set: {error}", path.display())).next(match error {
            SetError::UnknownVersion(_) => "upgrade this program",
            _ => "check the path, or restore the file from a backup",
        })
    })
}

/// Saves a new set at `path`, which must not exist.
pub fn create(set: &TrustedSet, path: &Path) -> Result<()> {
    files::create(path, set.to_string().as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::new(format_args!("{} exists, and a new set would forget its revocations", path.display()))
                .next("to change the anchor, use `heliograph-seal trust anchor`")
        }
        _ => Failure::io("write", path, &error),
    })
}

/// Replaces the set at `path`. Hold a lock from [`load`] until this returns: [`lock`], or a wider one.
pub fn save(set: &TrustedSet, path: &Path) -> Result<()> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    files::replace(&target, set.to_string().as_bytes()).cannot("write", path)
}

/// Keeps other callers waiting until the result is dropped, so that no change overwrites another.
pub fn lock(path: &Path) -> Result<File> {
    let attempt = || -> io::Result<_> {
        let file = File::open(path)?;
        file.lock()?;
        // Whoever held the lock may have put a new file in this one's place.
        Ok((file.metadata()?.ino() == fs::metadata(path)?.ino()).then_some(file))
    };
    loop {
        if let Some(file) = attempt().cannot("read", path)? {
            return Ok(file);
        }
    }
}
