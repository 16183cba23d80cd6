//! Every rule about what may run. A step reaches [`process::spawn`](super::process::spawn) only as an [`Approved`].

mod catalogue;
mod settings;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use catalogue::{Mode, Pins, Step};
pub use catalogue::{Source, list, pin, problems};
use seal_core::Verified;
use seal_core::link::{Order, Request};
pub use settings::StepSettings;

use super::config::Options;
use crate::settings::is_variable_name;
use crate::{Failure, Result};

/// Variables that steer the station, the shell, the loader or an interpreter. Compared in any case.
const RESERVED: &[&str] = &[
    "TRANSPORT",
    "PUSH",
    "REDACT",
    "LOG_DIR",
    "ALLOW_ROOT",
    "ALLOW_ACTIONS",
    "PATH",
    "IFS",
    "ENV",
    "CDPATH",
    "FPATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "SHELLOPTS",
    "BASHOPTS",
    "GLOBIGNORE",
    "PS4",
    "PROMPT_COMMAND",
    "POSIXLY_CORRECT",
    "TMPDIR",
    "ZDOTDIR",
    "GCONV_PATH",
    "GLIBC_TUNABLES",
    "LOCPATH",
    "NLSPATH",
    "HOSTALIASES",
    "RES_OPTIONS",
    "LOCALDOMAIN",
    "TERMINFO",
    "PAGER",
    "EDITOR",
    "VISUAL",
    "CLASSPATH",
    "JAVA_TOOL_OPTIONS",
    "_JAVA_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "NODE_OPTIONS",
    "NODE_PATH",
    "RUBYOPT",
    "RUBYLIB",
    "AWKPATH",
    "AWKLIBPATH",
    "TAR_OPTIONS",
    "LESSOPEN",
    "SSLKEYLOGFILE",
    "SSH_ASKPASS",
    "SUDO_ASKPASS",
];
const RESERVED_PREFIXES: &[&str] = &[
    "CAP_",
    "RELAY_",
    "SHARE_",
    "PIGEONHOLE_",
    "OBJSTORE_",
    "BLOB_",
    "BUNDLE_",
    "TRUST_",
    "HELIOGRAPH_",
    "LD_",
    "DYLD_",
    "BASH_",
    "MALLOC_",
    "PYTHON",
    "PERL",
    "LUA_",
    "GIT_",
    "CURL_",
    "SSL_",
    "OPENSSL_",
    "XDG_",
];
/// Stock's words that turn any step into an action.
const ACTION_WORDS: [(&str, &[u8]); 5] =
    [("APPLY", b"1"), ("CONFIRM", b"yes"), ("DESTROY", b"1"), ("FORCE", b"1"), ("WRITE", b"1")];

/// A step that has passed every gate. Only [`approve`] makes one.
pub struct Approved<'a> {
    pub name: &'a str,
    /// The program and at most one argument.
    pub interpreter: Vec<String>,
    pub source: Source,
    pub vars: Vec<(&'a str, &'a OsStr)>,
    _passed: (),
}

pub fn approve<'a>(
    request: &'a Verified<Request<'_>>,
    options: &Options,
    settings: &StepSettings,
) -> Result<Approved<'a>> {
    let Order::Step { name, script, vars, confirmed, .. } = &request.order else {
        return Err(Failure::new("it is not a step"));
    };
    let step = match script {
        Some(_) if !options.allow_scripts => {
            return Err(Failure::new("this station does not run scripts").next(
                "ask its owner to add the script to steps/, or to start it with --allow-actions --allow-scripts",
            ));
        }
        Some(text) => Step::sent(text),
        None => Step::find(name, &Pins::load(), options.run_as.is_some())?,
    };

    let mut given = Vec::new();
    for (variable, value) in vars.iter() {
        check_variable(variable, value, name.as_str(), &step, settings)?;
        given.push((variable, OsStr::from_bytes(value)));
    }

    let action_word = vars.iter().find(|pair| ACTION_WORDS.contains(pair));
    if step.mode == Mode::Action || action_word.is_some() {
        let what = match action_word.filter(|_| step.mode != Mode::Action) {
            Some((variable, value)) => format!("{variable}={} makes {name} an action", value.escape_ascii()),
            None => format!("{name} is an action"),
        };
        if !options.allow_actions {
            return Err(Failure::new(format_args!("{what}, and this station is read-only"))
                .next("ask its owner to start it with --allow-actions"));
        }
        if !confirmed {
            return Err(Failure::new(format_args!("{what}, and was not confirmed")).next("run it again with --confirm"));
        }
        // Steps written for stock heliograph look for this.
        given.push(("CONFIRM", "yes".as_ref()));
    }
    Ok(Approved { name: name.as_str(), interpreter: step.interpreter, source: step.source, vars: given, _passed: () })
}

fn check_variable(variable: &str, value: &[u8], name: &str, step: &Step, settings: &StepSettings) -> Result<()> {
    let refuse = |why: &str, next: &dyn std::fmt::Display| {
        Err(Failure::new(format_args!("a request may not set {variable}: {why}")).next(next))
    };
    if !is_variable_name(variable) {
        refuse("that is not a variable's name", &"use letters, digits and underscores")
    } else if is_reserved(variable) {
        refuse("the name is reserved", &"have the step take another name")
    } else if settings.vars().any(|(owners, _)| owners == variable) {
        refuse("the station's owner sets it", &"leave it out")
    } else if value.contains(&0) {
        refuse("its value holds a zero byte", &"encode the value")
    } else if step.variables.as_ref().is_some_and(|declared| !declared.iter().any(|known| known == variable))
        && (variable, value) != ("CONFIRM", b"yes")
    {
        let takes = step
            .variables
            .as_ref()
            .filter(|declared| !declared.is_empty())
            .map_or("none".into(), |declared| declared.join(", "));
        refuse(
            &format!("{name} does not declare it (it takes {takes})"),
            &format_args!("its owner can add this line to the step: # heliograph-env: {variable}"),
        )
    } else {
        Ok(())
    }
}

fn is_reserved(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    RESERVED.contains(&variable.as_str())
        || RESERVED_PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
        || variable.ends_with("_PROXY")
}
