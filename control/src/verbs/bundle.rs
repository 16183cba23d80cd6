//! `plant --bundle`: one directory for the operator to copy to the station.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use seal_bin::cli::Args;
use seal_bin::station::{INIT_SCRIPT, SCRIPT, SYSTEMD_UNIT};
use seal_bin::{Because, Failure, Result};
use seal_core::Name;
use seal_core::codec::{Raw, digest};
use seal_core::hex::Hex;

use crate::screen::say;

const SEAL: &str = "heliograph-seal";

/// The files of a bundle, each with its name and mode. The code is not among them: it travels apart.
pub struct Bundle {
    directory: PathBuf,
    files: Vec<(PathBuf, Vec<u8>, u32)>,
}

impl Bundle {
    /// Reads everything first, so that a mistake is found before the station's settings change.
    pub fn gather(args: &Args) -> Result<Option<Self>> {
        let Some(directory) = args.path("bundle") else {
            let stray = ["steps", "arch", "seal"].into_iter().find(|flag| args.has(flag));
            return stray.map_or(Ok(None), |flag| Err(Failure::misuse(format_args!("--{flag} needs --bundle DIR"))));
        };
        if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Failure::new(format_args!("{} is not empty", directory.display())).next("name a new directory"));
        }
        let seal = args.path("seal").map_or_else(|| find_seal(args.text("arch")?), |path| Ok(path.into()))?;
        let binary = fs::read(&seal).cannot("read", &seal)?;
        let pin = format!("RELAY_SEAL_SHA256={}\n", Hex(&digest(&Raw(&binary))));
        let mut files: Vec<(PathBuf, Vec<u8>, u32)> = vec![
            (SEAL.into(), binary, 0o755),
            ("heliograph-station".into(), SCRIPT.into(), 0o755),
            ("heliograph-station.service".into(), SYSTEMD_UNIT.into(), 0o644),
            ("heliograph-station.init".into(), INIT_SCRIPT.into(), 0o755),
        ];
        if let Some(steps) = args.path("steps").or(Some(Path::new("steps")).filter(|steps| steps.is_dir())) {
            for entry in fs::read_dir(steps).cannot("read", steps)?.flatten().filter(|entry| entry.path().is_file()) {
                files.push((
                    Path::new("steps").join(entry.file_name()),
                    fs::read(entry.path()).cannot("read", &entry.path())?,
                    0o644,
                ));
            }
        }
        let sums: String = files
            .iter()
            .map(|(name, bytes, _)| format!("{}  {}\n", Hex(&digest(&Raw(bytes))), name.display()))
            .collect();
        files.extend([("SHA256SUMS".into(), sums.into(), 0o644), ("station.env".into(), pin.into(), 0o600)]);
        Ok(Some(Self { directory: directory.into(), files }))
    }

    pub fn write(self, station: &Name) -> Result<()> {
        for (name, bytes, mode) in self.files {
            let path = self.directory.join(name);
            let write = || {
                fs::create_dir_all(seal_bin::files::parent(&path))?;
                fs::write(&path, bytes)?;
                fs::set_permissions(&path, fs::Permissions::from_mode(mode))
            };
            write().cannot("write", &path)?;
        }
        say(format_args!("copy {} to {station}, and use it as the station's directory", self.directory.display()));
        Ok(())
    }
}

/// Beside this program; for another processor, in a release archive unpacked beside this one's.
fn find_seal(arch: Option<&str>) -> Result<PathBuf> {
    let program = std::env::current_exe().cannot("find", "this program".as_ref())?;
    let here = seal_bin::files::parent(&program);
    let found = match arch.filter(|&arch| arch != std::env::consts::ARCH || std::env::consts::OS != "linux") {
        None => Some(here.join(SEAL)),
        Some(arch) => {
            let archives =
                here.ancestors().take(3).flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
            let start = format!("heliograph-{}-{arch}", env!("CARGO_PKG_VERSION"));
            let archives = archives.filter(|entry| entry.file_name().to_string_lossy().starts_with(&start));
            archives
                .flat_map(|entry| [entry.path().join(SEAL), entry.path().join("bin").join(SEAL)])
                .find(|path| path.is_file())
        }
    };
    found.filter(|path| path.is_file()).ok_or_else(|| {
        Failure::new(format_args!("there is no {SEAL} for {} here", arch.unwrap_or("this processor")))
            .next("unpack its release archive beside this one's, or give the binary with --seal FILE")
    })
}
