//! Where settings come from: the environment, and a file of `NAME=VALUE` lines that overrides it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::failure::Failure;

pub const PREFIX: &str = "HELIOGRAPH_RELAY_";
/// A file may spread these over several lines.
const LISTS: [&str; 3] = ["ESTATES", "STATIONS", "REVOKED"];

/// Values by name, less the prefix. Each is removed as it is read, so what is left is unknown.
#[derive(Default)]
pub struct Source {
    environment: BTreeMap<String, String>,
    /// With the number of its line.
    file: BTreeMap<String, (usize, String)>,
}

impl Source {
    pub fn read(file: Option<&Path>) -> Result<Self, Failure> {
        let mut source = Self::default();
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)) {
                let not_text = |_| Failure::misuse(format!("{PREFIX}{name} is not UTF-8"), "set it again");
                source.environment.insert(name.into(), value.into_string().map_err(not_text)?);
            }
        }
        if let Some(path) = file {
            let text = std::fs::read_to_string(path).map_err(|error| {
                let cause = format!("cannot read the settings in {}: {error}", path.display());
                Failure::misuse(cause, "name a UTF-8 text file that this user can read")
            })?;
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            text.split(['\r', '\n']).zip(1..).try_for_each(|(line, number)| source.add(line, number))?;
        }
        Ok(source)
    }

    /// An empty value counts as none.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let value = match (self.environment.remove(name), self.file.remove(name)) {
            // Revoking one token must never restore another.
            (Some(first), Some((_, second))) if name == "REVOKED" => Some(format!("{first},{second}")),
            (environment, file) => file.map(|(_, value)| value).or(environment),
        };
        value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Refuses an unknown name in the file. Those in the environment are only returned, since
    /// Kubernetes puts names like ours there.
    pub fn finish(self) -> Result<BTreeSet<String>, Failure> {
        match self.file.into_values().map(|(number, _)| number).min() {
            Some(number) => Err(bad_line(number, "names no setting", "see --help for the names")),
            None => Ok(self.environment.into_keys().collect()),
        }
    }

    fn add(&mut self, line: &str, number: usize) -> Result<(), Failure> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
        let (name, value) = assignment.ok_or_else(|| bad_line(number, "is not NAME=VALUE", "correct it, in UTF-8"))?;
        let value = unquote(value.trim()).ok_or_else(|| bad_line(number, "has an unmatched quote", "correct it"))?;
        let name = name.trim().to_ascii_uppercase();
        let name = name.strip_prefix(PREFIX).unwrap_or(&name);
        match self.file.get_mut(name) {
            Some((_, list)) if LISTS.contains(&name) => list.extend([",", value]),
            Some((first, _)) => return Err(bad_line(number, &format!("repeats line {first}"), "keep one of them")),
            None => _ = self.file.insert(name.into(), (number, value.into())),
        }
        Ok(())
    }
}

/// Takes off quotes and a trailing comment, as a shell would.
fn unquote(value: &str) -> Option<&str> {
    let Some(quote) = value.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        return [" #", "\t#"].into_iter().filter_map(|mark| value.split(mark).next()).min_by_key(|kept| kept.len());
    };
    let (quoted, rest) = value[1..].split_once(quote)?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(quoted)
}

/// The line itself may hold a token.
fn bad_line(number: usize, fault: &str, next: &str) -> Failure {
    Failure::misuse(format!("line {number} of the settings file {fault}"), next)
}
