//! Settings files: `NAME=VALUE` lines as a shell user would write them. They are parsed, never sourced.

use std::path::Path;

use crate::{Failure, Result, files};

/// The settings of one file, in order.
#[derive(Default, Clone)]
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    /// Reads `path`. A file that does not exist has no settings.
    pub fn load(path: &Path) -> Result<Self> {
        if matches!(path.try_exists(), Ok(false)) {
            return Ok(Self::default());
        }
        let text = files::read_text(path)?;
        let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let parsed = lines.map(|(line, number)| {
            // The line may hold a secret, so it is not shown.
            parse_line(line).map_err(|why| {
                Failure::misuse(format_args!("{} line {number}: {why}", path.display()))
                    .next("write it as NAME=VALUE or NAME='VALUE'")
            })
        });
        parsed.collect::<Result<_>>().map(Self)
    }

    /// The last value of `name`, unless that is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .rfind(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
            .filter(|value| !value.is_empty())
    }

    /// Sets `name`; `None` removes it.
    pub fn set(&mut self, name: &str, value: Option<impl ToString>) {
        self.0.retain(|(found, _)| !found.eq_ignore_ascii_case(name));
        self.0.extend(value.map(|value| (name.to_owned(), value.to_string())));
    }

    /// The text of a file that [`load`](Self::load) reads back as these settings.
    pub fn to_text(&self) -> String {
        let line = |(name, value): &(String, String)| {
            let needs_quotes = value.starts_with(['"', '\'']) || value.contains(char::is_whitespace);
            // A value with both kinds of quote in it can only have been read bare.
            let quote = ["'", "\""].into_iter().find(|quote| needs_quotes && !value.contains(quote)).unwrap_or("");
            format!("{name}={quote}{value}{quote}\n")
        };
        self.0.iter().map(line).collect()
    }
}

/// Whether `name` can be the name of an environment variable.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn parse_line(line: &str) -> Result<(String, String), &'static str> {
    let line = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(line);
    let (name, rest) = line.split_once('=').ok_or("there is no `=`")?;
    let (name, value) = (name.trim(), rest.trim_start());
    if !is_variable_name(name) {
        return Err("what comes before `=` is not a name");
    }
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let (inside, after) = value[1..].split_once(quote).ok_or("a quote is not closed")?;
            (after.is_empty() || after.trim_start().starts_with('#'))
                .then_some(inside)
                .ok_or("text follows the closing quote")?
        }
        _ => [" #", "\t#"].iter().fold(rest, |value, comment| value.split(comment).next().unwrap_or(value)).trim(),
    };
    Ok((name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_read_is_written_back_with_the_same_meaning() {
        for line in ["A=it's \"so\"", "A='\u{a0}'", "A=' #'", "A=\"'\"", "A='\"'", "A=#"] {
            let setting = parse_line(line).unwrap();
            assert_eq!(parse_line(Settings(vec![setting.clone()]).to_text().trim()), Ok(setting));
        }
    }
}
