//! Help texts, made from the verb table.

use super::{Flag, Program, Verb};

impl Program {
    /// Lists the verbs whose names start with `group`.
    pub(super) fn overview(&self, group: &str) -> String {
        let verbs = self.verbs.iter().filter(|verb| verb.name.starts_with(group));
        let rows = columns(verbs.map(|verb| (verb.name.to_owned(), verb.summary())));
        let Self { name, about, .. } = self;
        format!("{about}\n\nUsage: {name} VERB [OPTIONS]\n\n{rows}\n`{name} VERB --help` says more, with an example.\n")
    }

    pub(super) fn help(&self, verb: &Verb) -> String {
        let Verb { name, synopsis, about, example, .. } = verb;
        let mut text = format!("{about}\n\nUsage: {} {name} {synopsis}\n\n", self.name);
        if !verb.flags.is_empty() {
            text += &(columns(
                verb.flags.iter().filter(|flag| !flag.about.is_empty()).map(|flag| (flag.spelling(), flag.about)),
            ) + "\n");
        }
        example.lines().fold(text + "Example:\n", |text, line| text + "  " + line + "\n")
    }
}

impl Verb {
    pub fn summary(&self) -> &'static str {
        self.about.lines().next().unwrap_or_default()
    }
}

impl Flag {
    /// As in `-s, --station NAME`.
    pub fn spelling(&self) -> String {
        let short = self.short.map(|short| format!("-{short}, ")).unwrap_or_default();
        let value = self.value.map(|value| format!(" {value}")).unwrap_or_default();
        format!("{short}--{}{value}", self.long)
    }
}

fn columns(rows: impl Iterator<Item = (String, &'static str)> + Clone) -> String {
    let width = rows.clone().map(|(left, _)| left.len()).max().unwrap_or(0);
    rows.map(|(left, right)| format!("  {left:width$}  {right}\n")).collect()
}
