//! An order as stock's request document.

use seal_bin::{Failure, Result};
use seal_core::link::{Order, Request, Vars};
use seal_core::{Name, Utc};

use super::cannot;
use super::ledger::Kind;

/// The steps that a stock station knows by name. It takes any other by its path.
const REGISTERED: [&str; 5] = ["env", "net", "net-probe", "tools", "win"];

/// Fails for an order that v1 cannot carry.
pub fn kind(station: &Name, order: &Order<'_>) -> Result<Kind> {
    match order {
        Order::Step { script: Some(_), .. } => Err(cannot(station, "carry a script")),
        Order::Step { timeout: 1.., .. } => Err(cannot(station, "give a step a time limit")),
        Order::Step { vars, .. } => env(*vars, false).map(|_| Kind::Step),
        Order::Stop => Ok(Kind::Stop),
        Order::Trust { .. } => Ok(Kind::Trust),
        Order::Cancel => Err(cannot(station, "cancel")),
        Order::ListSteps => Err(cannot(station, "list steps")),
        Order::Token { .. } | Order::NextKey => Err(cannot(station, "rotate a key or a token")),
    }
}

/// `last_id` is the id in the station's last status, which a stop repeats.
pub fn write(station: &Name, request: &Request<'_>, last_id: Option<&str>) -> Result<String> {
    let (mut id, mut step, mut mode, mut variables) = (request.id.to_string(), String::new(), "", String::new());
    let (mut stop, mut change) = ("", "");
    match &request.order {
        Order::Step { name, vars, confirmed, .. } => {
            (step, variables) = (path_of(name.as_str()), env(*vars, *confirmed)?);
            mode = if *confirmed { "" } else { "read-only" };
        }
        Order::Trust { change: lines } => change = lines.unwrap_or_default(),
        _ => (stop, id) = ("yes", last_id.filter(|id| id.parse::<Name>().is_ok()).map_or(id, String::from)),
    }
    let expires = (request.expires != Request::NEVER).then(|| Utc::from_unix(request.expires));
    let lines = [
        ("version", "1"),
        ("id", &id),
        ("step", &step),
        ("mode", mode),
        ("target", station.as_str()),
        ("expires", expires.as_ref().map_or("", Utc::as_str)),
        ("env", &variables),
        ("cancel", ""),
        ("stop", stop),
        ("note", ""),
    ];
    let line = |(key, value): (&str, &str)| format!("{key}:{}{value}\n", if value.is_empty() { "" } else { " " });
    Ok(lines.map(line).concat() + change)
}

fn path_of(step: &str) -> String {
    match step {
        _ if REGISTERED.contains(&step) => step.into(),
        _ if step.contains('.') => format!("steps/{step}"),
        _ => format!("steps/{step}.sh"),
    }
}

/// Stock's shell station expands what is not quoted, braces included, so all but the plainest values are.
fn env(vars: Vars<'_>, confirmed: bool) -> Result<String> {
    const CONFIRM: (&str, &[u8]) = ("CONFIRM", b"yes");
    let confirmation = (confirmed && !vars.iter().any(|pair| pair == CONFIRM)).then_some(CONFIRM);
    let word = |(name, value): (&str, &[u8])| match str::from_utf8(value) {
        Ok(value) if value.chars().all(|c| c.is_ascii_alphanumeric() || "%+,-./:=@^_".contains(c)) => {
            Ok(format!("{name}={value}"))
        }
        Ok(value) if !value.contains(['\r', '\n', '\0']) => Ok(format!("{name}='{}'", value.replace('\'', r"'\''"))),
        _ => Err(Failure::new(format_args!("v1 carries only one line of text as a value, and that of {name} is not"))
            .next("encode it, and have the step decode it")),
    };
    Ok(vars.iter().chain(confirmation).map(word).collect::<Result<Vec<_>>>()?.join(" "))
}
