//! The steps that a station offers: the owner's, in `steps/`, and the built-in ones.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use seal_core::Name;
use seal_core::codec::{Raw, digest};
use seal_core::hex::Hex;
use serde_json::{Value, json};

use crate::cli::nearest;
use crate::station::config::Options;
use crate::{Because, Failure, Result, files};

const DIRECTORY: &str = "steps";
/// In `sha256sum`'s format. If it exists, only the files that it lists may run.
const PINS: &str = "steps.sha256";
const MAX_STEP: u64 = 4 << 20;
const HEADER_LINES: usize = 30;

const BUILT_IN: [(&str, &str); 5] = [
    ("disk", include_str!("../../../station/steps/disk.sh")),
    ("env", include_str!("../../../station/steps/env.sh")),
    ("net-probe", include_str!("../../../station/steps/net-probe.sh")),
    ("processes", include_str!("../../../station/steps/processes.sh")),
    ("tools", include_str!("../../../station/steps/tools.sh")),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    ReadOnly,
    Action,
}

pub enum Source {
    File(PathBuf),
    BuiltIn(&'static str),
    /// A script that was sent, or a copy of a file.
    Text(Vec<u8>),
}

pub struct Step {
    pub mode: Mode,
    pub description: String,
    /// `None` for a sent script, whose author could declare anything.
    pub variables: Option<Vec<String>>,
    pub interpreter: Vec<String>,
    pub source: Source,
}

impl Step {
    /// The owner's step of that name, or else the built-in one. `as_other_user` if whoever runs it may be unable to read it.
    pub fn find(name: &Name, pins: &Pins, as_other_user: bool) -> Result<Self> {
        if let Some(path) = locate(name) {
            let bytes = read_inside(&path)?;
            let (is_pinned, text) = (pins.check(&path, &bytes)?, clean(&bytes));
            // A shell reads its script as it goes, so only a copy is sure to be the text that was approved.
            let source = if text == bytes && !is_pinned && !as_other_user {
                Source::File(path)
            } else {
                Source::Text(text.clone())
            };
            return Self::declared(name, &text, source);
        }
        let Some(&(_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name.as_str()) else {
            let names = names();
            let next = nearest(name.as_str(), names.iter().map(Name::as_str))
                .map_or("`heliograph steps` lists those it has".into(), |near| format!("did you mean {near}?"));
            return Err(Failure::new(format_args!("this station has no step {name}")).next(next));
        };
        Ok(Self { interpreter: vec!["sh".into()], ..Self::declared(name, text.as_bytes(), Source::BuiltIn(text))? })
    }

    /// A script from control, which is an action whatever it says of itself.
    pub fn sent(bytes: &[u8]) -> Self {
        let text = clean(bytes);
        Self {
            mode: Mode::Action,
            description: String::new(),
            variables: None,
            interpreter: interpreter(&text),
            source: Source::Text(text),
        }
    }

    fn declared(name: &Name, text: &[u8], source: Source) -> Result<Self> {
        let lines = text.split(|&byte| byte == b'\n').take(HEADER_LINES).map(String::from_utf8_lossy);
        let comments: Vec<String> = lines
            .filter_map(|line| Some(line.strip_prefix('#').filter(|rest| !rest.starts_with('!'))?.trim().to_owned()))
            .collect();
        let field = |key: &'static str| {
            comments
                .iter()
                .filter_map(|comment| comment.split_once(':'))
                .filter(move |(found, _)| found.trim().eq_ignore_ascii_case(key))
                .map(|(_, value)| value)
        };
        let modes: BTreeSet<String> = field("heliograph-mode")
            .map(|value| value.split_whitespace().next().unwrap_or_default().to_lowercase())
            .collect();
        let mode = match modes.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["read-only"] => Mode::ReadOnly,
            ["action"] => Mode::Action,
            _ => {
                return Err(Failure::new(format_args!(
                    "{name} does not declare one valid mode in its first {HEADER_LINES} lines"
                ))
                .next("its owner can add `# heliograph-mode: read-only` or `# heliograph-mode: action`"));
            }
        };
        let variables = field("heliograph-env")
            .flat_map(|value| value.split([' ', '\t', ',']))
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect();
        let is_prose = |comment: &&String| {
            comment.starts_with(char::is_alphanumeric)
                && !["heliograph-", "shellcheck "].iter().any(|start| comment.to_lowercase().starts_with(start))
        };
        let description =
            comments.iter().find(is_prose).map_or_else(String::new, |line| line.chars().take(160).collect());
        Ok(Self { mode, description, variables: Some(variables), interpreter: interpreter(text), source })
    }
}

fn locate(name: &Name) -> Option<PathBuf> {
    [name.to_string(), format!("{name}.sh")]
        .into_iter()
        .map(|file| Path::new(DIRECTORY).join(file))
        .find(|path| path.symlink_metadata().is_ok_and(|found| !found.is_dir()))
}

/// Reads a step, unless a symbolic link leads out of the directory.
fn read_inside(path: &Path) -> Result<Vec<u8>> {
    let (real, directory) =
        (fs::canonicalize(path).cannot("read", path)?, fs::canonicalize(DIRECTORY).cannot("read", path)?);
    if !real.starts_with(directory) || !real.is_file() {
        return Err(Failure::new(format_args!("{} is not a file inside {DIRECTORY}/", path.display()))
            .next("its owner can copy the script there"));
    }
    let mut bytes = Vec::new();
    File::open(real).and_then(|file| file.take(MAX_STEP + 1).read_to_end(&mut bytes)).cannot("read", path)?;
    if bytes.len() as u64 > MAX_STEP {
        return Err(
            Failure::new(format_args!("{} is larger than 4 MiB", path.display())).next("have a short step call it")
        );
    }
    Ok(bytes)
}

/// The checksum and file name of each approved step; `None` if the owner has pinned nothing.
pub struct Pins(Option<Result<BTreeSet<(String, OsString)>>>);

impl Pins {
    pub fn load() -> Self {
        let is_absent = Path::new(PINS).symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let pin = |line: &str| {
            let (checksum, file) = line.trim().split_once([' ', '\t'])?;
            let file = Path::new(file.trim_start_matches([' ', '\t', '*'])).file_name()?;
            Some((checksum.to_ascii_lowercase(), file.into()))
        };
        Self((!is_absent).then(|| Ok(files::read_text(PINS.as_ref())?.lines().filter_map(pin).collect())))
    }

    /// Says whether there are pins.
    fn check(&self, path: &Path, bytes: &[u8]) -> Result<bool> {
        let Some(pins) = &self.0 else { return Ok(false) };
        let pin = (Hex(&digest(&Raw(bytes))).to_string(), path.file_name().unwrap_or_default().into());
        pins.as_ref().map_err(Failure::clone)?.contains(&pin).then_some(true).ok_or_else(|| {
            Failure::new(format_args!("{} is new or has changed since its owner approved the steps", path.display()))
                .next("its owner can read it, then run `heliograph-station pin`")
        })
    }
}

/// A script that was saved on Windows, as it would have been saved here. Any other is left alone.
fn clean(bytes: &[u8]) -> Vec<u8> {
    let text = crate::files::marked_text(bytes).map_or_else(|| bytes.to_vec(), String::into_bytes);
    if !text.contains(&b'\n') {
        return text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    }
    let lines = || text.split_inclusive(|&byte| byte == b'\n');
    if !lines().take(HEADER_LINES).any(|line| line.ends_with(b"\r\n")) {
        return text;
    }
    lines()
        .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |bare| [bare, b"\n"]))
        .flatten()
        .copied()
        .collect()
}

/// Reads the `#!` line as the kernel would, so that a step needs no run bit.
fn interpreter(text: &[u8]) -> Vec<String> {
    let first =
        String::from_utf8_lossy(text.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default());
    let line = first.strip_prefix("#!").map(str::trim).filter(|line| !line.is_empty()).unwrap_or("sh");
    line.splitn(2, [' ', '\t']).map(|word| word.trim().to_owned()).collect()
}

fn owners_names() -> BTreeSet<Name> {
    let files = fs::read_dir(DIRECTORY)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let names = files
        .filter(|file| !file.starts_with('.'))
        .filter_map(|file| file.strip_suffix(".sh").unwrap_or(&file).parse().ok());
    names.filter(|name| locate(name).is_some()).collect()
}

fn names() -> BTreeSet<Name> {
    owners_names().into_iter().chain(BUILT_IN.iter().filter_map(|(name, _)| name.parse().ok())).collect()
}

/// Why each of the owner's steps that cannot run cannot.
pub fn problems() -> Vec<Failure> {
    let pins = Pins::load();
    owners_names().iter().filter_map(|name| Step::find(name, &pins, false).err()).collect()
}

/// Approves the owner's steps as they are now, and returns the list.
pub fn pin() -> Result<String> {
    let line = |path: PathBuf| Ok(format!("{}  {}\n", Hex(&digest(&Raw(&read_inside(&path)?))), path.display()));
    let pins = owners_names().iter().filter_map(locate).map(line).collect::<Result<String>>()?;
    files::replace(PINS.as_ref(), pins.as_bytes()).cannot("write", PINS.as_ref()).map(|()| pins)
}

/// The reply to [`Order::ListSteps`](seal_core::link::Order::ListSteps).
pub fn list(options: &Options) -> String {
    let pins = Pins::load();
    let entry = |name: Name| match Step::find(&name, &pins, false) {
        Ok(Step { mode, description, variables, .. }) => {
            let refused = (mode == Mode::Action && !options.allow_actions).then_some("this station is read-only");
            let mode = if mode == Mode::Action { "action" } else { "read-only" };
            json!({"name": name.as_str(), "mode": mode, "description": description, "env": variables, "refused": refused})
        }
        Err(failure) => {
            json!({"name": name.as_str(), "mode": null, "description": "", "env": [], "refused": failure.cause})
        }
    };
    names().into_iter().take(1000).map(entry).collect::<Value>().to_string()
}
