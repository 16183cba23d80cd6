//! Small private files: read as people save them, and written so that a crash leaves old or new.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::{Because, Failure, Result};

/// The most that a key, settings or trusted-set file may hold.
const MAX_TEXT: u64 = 1 << 20;

/// Reads a text file in UTF-8, or in UTF-16 with a byte-order mark.
pub fn read_text(path: &Path) -> Result<Zeroizing<String>> {
    text_from(File::open(path).cannot("read", path)?, path)
}

/// As [`read_text`], from an open source that is called `path` in messages.
pub fn text_from(source: impl Read, path: &Path) -> Result<Zeroizing<String>> {
    // Room for a key file from the start, so that growing leaves no copy of a secret behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(4096));
    source.take(MAX_TEXT + 1).read_to_end(&mut bytes).cannot("read", path)?;
    if bytes.len() as u64 > MAX_TEXT {
        return Err(Failure::new(format_args!("{} is larger than 1 MiB", path.display())).next("check the path"));
    }
    let text = Zeroizing::new(marked_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into_owned()));
    // Lines that end in a bare CR would otherwise run together.
    Ok(if text.contains('\n') { text } else { Zeroizing::new(text.replace('\r', "\n")) })
}

/// The text of `bytes`, if they start with a byte order mark. encoding_rs would add 180 KiB of tables for this.
pub fn marked_text(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units = pairs.iter().copied().map(unit).chain(odd.iter().map(|_| 0xfffd));
        String::from_utf16_lossy(&Zeroizing::new(Vec::from_iter(units)))
    };
    match bytes {
        [0xef, 0xbb, 0xbf, rest @ ..] => Some(String::from_utf8_lossy(rest).into_owned()),
        [0xff, 0xfe, rest @ ..] => Some(utf16(rest, u16::from_le_bytes)),
        [0xfe, 0xff, rest @ ..] => Some(utf16(rest, u16::from_be_bytes)),
        _ => None,
    }
}

/// Creates a directory and its parents, mode 0700, so that they survive a power cut.
pub fn make_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    make_dir(parent(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_dir(parent(path))
}

/// Writes a file of mode 0600 durably, replacing any that is there.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    staged(path, contents)?.persist(path)?;
    sync_dir(parent(path))
}

/// Writes a file of mode 0600 durably, and fails with `AlreadyExists` rather than replace one.
pub fn create(path: &Path, contents: &[u8]) -> io::Result<()> {
    staged(path, contents)?.persist_noclobber(path)?;
    sync_dir(parent(path))
}

/// As [`replace`], but writes nothing if the file is already right, so it works on a read-only disk.
pub fn ensure(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|held| held == contents) { Ok(()) } else { replace(path, contents) }
}

/// Opens a file of mode 0600 for reading and writing, creating it if need be.
pub fn open_private(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Gives `file` blocks for its first `length` bytes, so that writing there cannot find the disk full.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length) {
        Err(rustix::io::Errno::OPNOTSUPP) => {
            let held = file.metadata()?.len();
            std::os::unix::fs::FileExt::write_all_at(file, &vec![0; length.saturating_sub(held) as usize], held)
        }
        result => Ok(result?),
    }
}

/// Makes a directory's entries durable. Some file systems, such as shared folders, have no way to, and say EINVAL.
pub fn sync_dir(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// Raises the soft limit on open files as far as is allowed, for work on many stations at once.
pub fn allow_many_open() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(10_240, |maximum| maximum.min(10_240));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|current| current.max(wanted)), maximum });
}

/// The directory that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn staged(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    make_dir(parent(path))?;
    let mut file = NamedTempFile::new_in(parent(path))?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    Ok(file)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_file_system_that_cannot_sync_a_directory_is_still_usable() {
        assert!(std::fs::File::open("/proc").unwrap().sync_all().is_err());
        super::sync_dir("/proc".as_ref()).unwrap();
    }
}
