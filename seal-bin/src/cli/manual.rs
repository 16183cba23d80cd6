//! The man page and the shell completions, made from the verb table so that they cannot fall behind it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::{Args, Flag, Program, Verb};
use crate::{Because, Result, files};

impl Verb {
    /// The verb that calls [`Program::write_manual`].
    pub const fn manual(run: fn(&mut Args) -> Result<u8>) -> Self {
        let about = "Write the man page into DIR/man, and bash, zsh and fish completions into DIR/completions.";
        Self {
            name: "manual",
            synopsis: "DIR",
            about,
            flags: &[],
            example: "heliograph manual ~/.local/share/heliograph",
            run,
        }
    }
}

impl Program {
    pub fn write_manual(&self, args: &mut Args) -> Result<u8> {
        let (directory, name): (PathBuf, _) = (args.operand("the directory")?, self.name);
        args.finish()?;
        let pages = [
            (format!("man/{name}.1"), self.man_page()),
            (format!("completions/{name}.bash"), self.bash()),
            (format!("completions/_{name}"), self.zsh()),
            (format!("completions/{name}.fish"), self.fish()),
        ];
        for (file, text) in pages {
            let path = directory.join(file);
            fs::create_dir_all(files::parent(&path)).and_then(|()| fs::write(&path, text)).cannot("write", &path)?;
        }
        Ok(0)
    }

    fn man_page(&self) -> String {
        let roff = |text: &str| {
            text.lines()
                .map(|line| format!("\\&{}\n", line.replace('\\', "\\e").replace('-', "\\-")))
                .collect::<String>()
        };
        let (name, version) = (self.name, env!("CARGO_PKG_VERSION"));
        let mut page = format!(
            ".TH {} 1 \"\" \"{name} {version}\"\n.SH NAME\n{name} \\- {}\n.SH VERBS\n",
            name.to_uppercase(),
            self.about
        );
        for verb in self.verbs {
            page += &format!(".SS\n{}{}", roff(&format!("{name} {} {}", verb.name, verb.synopsis)), roff(verb.about));
            page.extend(
                verb.flags.iter().map(|flag| format!(".TP\n.B\n{}{}", roff(&flag.spelling()), roff(flag.about))),
            );
            page += &format!(".PP\n.RS\n.nf\n{}.fi\n.RE\n", roff(verb.example));
        }
        page + ".SH EXIT STATUS\n0 for success, 1 for a failure or refusal, and 2 for misuse, unless the verb says otherwise.\n"
    }

    /// What may follow each run of words, the longest runs first: further words, then options.
    fn followers(&self) -> Vec<(String, Vec<String>)> {
        let groups = self.verbs.iter().flat_map(|verb| [verb.name, verb.name.split(' ').next().unwrap_or_default()]);
        let starts: BTreeSet<&str> = groups.chain([""]).collect();
        let followers = |start: &str| {
            let prefix = if start.is_empty() { String::new() } else { format!("{start} ") };
            let words: BTreeSet<_> =
                self.verbs.iter().filter_map(|verb| verb.name.strip_prefix(&prefix)?.split(' ').next()).collect();
            let flags = self
                .verbs
                .iter()
                .filter(|verb| verb.name == start)
                .flat_map(|verb| verb.flags)
                .map(|flag| format!("--{}", flag.long));
            (prefix, words.into_iter().map(String::from).chain(flags).chain(["--help".into()]).collect())
        };
        starts.into_iter().rev().map(followers).collect()
    }

    fn cases(&self) -> String {
        self.followers()
            .iter()
            .map(|(start, words)| format!("\t'{start}'*) offered='{}' ;;\n", words.join(" ")))
            .collect()
    }

    fn bash(&self) -> String {
        let (name, function, cases) = (self.name, self.name.replace('-', "_"), self.cases());
        format!(
            "_{function}() {{\n\tlocal offered\n\tcase \"${{COMP_WORDS[*]:1:COMP_CWORD-1}} \" in\n{cases}\tesac\n\t\
             mapfile -t COMPREPLY < <(compgen -W \"$offered\" -- \"${{COMP_WORDS[COMP_CWORD]}}\")\n}}\ncomplete -o default -F _{function} {name}\n"
        )
    }

    fn zsh(&self) -> String {
        format!(
            "#compdef {}\nlocal offered\ncase \"${{words[2,CURRENT-1]}} \" in\n{}esac\ncompadd -- ${{=offered}} || _files\n",
            self.name,
            self.cases()
        )
    }

    fn fish(&self) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
        let after = |words: &str| {
            words
                .split(' ')
                .map(|word| format!("__fish_seen_subcommand_from {word}"))
                .collect::<Vec<_>>()
                .join("; and ")
        };
        let mut lines = BTreeSet::new();
        for verb in self.verbs {
            lines.extend(match verb.name.split_once(' ') {
                Some((group, word)) => vec![
                    format!("-f -n __fish_use_subcommand -a {group}"),
                    format!("-f -n '{}' -a {word} -d {}", after(group), quoted(verb.summary())),
                ],
                None => vec![format!("-f -n __fish_use_subcommand -a {} -d {}", verb.name, quoted(verb.summary()))],
            });
            lines.extend(verb.flags.iter().map(|Flag { long, short, value, about }| {
                let (short, value) = (
                    short.map(|short| format!(" -s {short}")).unwrap_or_default(),
                    if value.is_some() { " -r" } else { "" },
                );
                format!("-n '{}' -l {long}{short}{value} -d {}", after(verb.name), quoted(about))
            }));
        }
        lines.iter().map(|line| format!("complete -c {} {line}\n", self.name)).collect()
    }
}
