//! The spool directory: its lock and format version, and the files that hold large bodies.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Id;
use crate::failure::Failure;
use crate::log;

pub const DATABASE_FILES: [&str; 2] = ["messages.redb", "messages.log"];
const FORMAT: &str = "heliograph-relay spool 1\n";
/// Left free, so that the database can still record deletions.
const HEADROOM: u64 = 8 << 20;

pub struct Spool {
    root: PathBuf,
    bodies: PathBuf,
    /// Holds the lock.
    format: File,
}

/// A body on its way in. The file goes when this does, unless it was kept.
///
/// It holds no descriptor, so slow uploads cannot use those up.
pub struct BodyFile {
    pub(super) id: Id,
    path: PathBuf,
    kept: bool,
}

impl Spool {
    pub fn open(root: &Path) -> Result<Self, Failure> {
        let (unusable, shown) = (|error| unusable(root, error), root.display());
        make_directory(root).map_err(unusable)?;
        let mut format = open_private(&root.join("format")).map_err(unusable)?;
        format.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Failure::misuse(
                format!("another relay is using the spool {shown}"),
                "stop that relay, or give this one its own HELIOGRAPH_RELAY_SPOOL",
            ),
            TryLockError::Error(error) => unusable(error),
        })?;
        let mut found = Vec::new();
        (&format).take(256).read_to_end(&mut found).map_err(unusable)?;
        if found.is_empty() {
            format.write_all(FORMAT.as_bytes()).and_then(|()| format.sync_all()).map_err(unusable)?;
        } else if found != FORMAT.as_bytes() {
            return Err(Failure::misuse(
                format!("the spool {shown} has a format that this version does not know"),
                "run the newer relay that wrote it, or choose another HELIOGRAPH_RELAY_SPOOL",
            ));
        }
        let bodies = root.join("bodies");
        make_directory(&bodies).and_then(|()| sync_name(&bodies)).map_err(unusable)?;
        Ok(Self { root: root.into(), bodies, format })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn bodies(&self) -> &Path {
        &self.bodies
    }

    pub fn body_path(&self, id: Id) -> PathBuf {
        self.bodies.join(id.to_string())
    }

    pub fn body_file(&self, id: Id) -> BodyFile {
        BodyFile { id, path: self.body_path(id), kept: false }
    }

    /// What messages may take. Some network file systems report no size, and get no limit.
    pub fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::fstatvfs(&self.format).ok().filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(HEADROOM))
    }

    /// Whether a small write reaches the disk.
    pub fn takes_writes(&self) -> bool {
        let probe = self.body_file(Id { run: 0, serial: 0 });
        probe.open().and_then(|mut file| file.write_all(&[0; 4096]).and_then(|()| file.sync_data())).is_ok()
    }

    /// Removes the bodies that a crash left with no message.
    pub fn remove_bodies_except(&self, wanted: &HashSet<Id>) -> io::Result<()> {
        for entry in fs::read_dir(&self.bodies)? {
            let entry = entry?;
            if !entry.file_name().to_str().and_then(Id::parse).is_some_and(|id| wanted.contains(&id)) {
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
        Ok(())
    }

    /// Moves a damaged database and its bodies out of the way, for a person to look at.
    pub fn set_aside(&self, why: impl Display) -> io::Result<()> {
        let aside = self.root.join(format!("damaged-{}", crate::unix_time().as_millis()));
        make_directory(&aside)?;
        fs::rename(&self.bodies, aside.join("bodies"))?;
        for name in DATABASE_FILES.into_iter().filter(|name| self.root.join(name).exists()) {
            fs::rename(self.root.join(name), aside.join(name))?;
        }
        log::event("spool-set-aside").with("error", why.to_string()).with("moved_to", aside.to_string_lossy()).emit();
        make_directory(&self.bodies)
    }
}

impl BodyFile {
    pub fn open(&self) -> io::Result<File> {
        open_private(&self.path)
    }

    /// Puts the file and its name on disk.
    pub fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data().and_then(|()| sync_name(&self.path))
    }

    pub(super) fn keep(&mut self) {
        self.kept = true;
    }
}

impl Drop for BodyFile {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub fn unusable(root: &Path, error: impl Display) -> Failure {
    Failure::misuse(
        format!("cannot use {} as the spool: {error}", root.display()),
        "set HELIOGRAPH_RELAY_SPOOL to a directory that this user can write, on a local disk with room",
    )
}

pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Puts the directory entry for `path` on disk. Where that cannot be done, no post could be answered with 202.
pub fn sync_name(path: &Path) -> io::Result<()> {
    match path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all()) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            Err(io::Error::other("its file system cannot sync a directory"))
        }
        synced => synced,
    }
}

/// Makes a private directory, and those above it, so that they outlast a power cut.
fn make_directory(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().take(missing).try_for_each(sync_name)
}
