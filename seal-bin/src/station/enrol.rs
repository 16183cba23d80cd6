//! Joining an estate with a code from `heliograph plant`.

use std::path::Path;

use seal_core::hex::Hex;
use seal_core::link::{Code, MAX_RECORDS};

use super::config::{Config, NEW_TOKEN, Options, PENDING, SETTINGS, STATE};
use super::host::Shared;
use super::{audit, outbound};
use crate::relay::{Backoff, PostBody, RelayUrl, check_token};
use crate::settings::Settings;
use crate::{Because, Failure, Result, files, keys};

const KEY: &str = "station.key";
const ASK_AGAIN: &str = "ask the engineer to run `heliograph plant` again";

/// Writes the station's settings and key, and posts the enrolment. Returns what to tell the operator.
pub fn enrol(text: &str, options: Options) -> Result<String> {
    let mut buffer = vec![0; 16 << 10];
    let code = Code::parse(text, &mut buffer).map_err(|why| {
        Failure::new(format_args!("cannot use that code: {why}")).next("copy all of it again; line breaks do no harm")
    })?;
    if crate::unix_millis() / 1000 > code.expires {
        let cause = format!(
            "the code lapsed at {}, and this machine's clock says {}",
            seal_core::Utc::from_unix(code.expires),
            crate::now()
        );
        return Err(Failure::new(cause).next(ASK_AGAIN));
    }
    let url: RelayUrl = code
        .relay
        .parse()
        .map_err(|why| Failure::new(format_args!("cannot use the code's relay: {why}")).next(ASK_AGAIN))?;
    let wanted = [
        ("RELAY_URL", url.to_string()),
        ("RELAY_ESTATE", code.estate.to_string()),
        ("RELAY_STATION", code.station.to_string()),
        ("RELAY_PEER", code.control.to_string()),
        ("RELAY_TOKEN", check_token(code.token)?.to_owned()),
    ];
    if let Some((name, _)) =
        wanted.iter().find(|(name, value)| std::env::var(name).is_ok_and(|set| !set.is_empty() && set != *value))
    {
        return Err(
            Failure::new(format_args!("{name} is set, and would override the code")).next(format_args!("unset {name}"))
        );
    }

    let mut settings = Settings::load(SETTINGS.as_ref())?;
    let is_another = wanted[1..4].iter().any(|(name, value)| settings.get(name).is_some_and(|set| set != value));
    if is_another && !Path::new(PENDING).exists() {
        return Err(Failure::new("this directory already holds another station")
            .next(format_args!("use an empty directory, or remove {SETTINGS} from this one")));
    }
    let config = Config::load()?;
    let key = config.get("RELAY_IDENTITY").unwrap_or(KEY.into());
    settings.set("TRANSPORT", Some("relay"));
    wanted.iter().for_each(|(name, value)| settings.set(name, Some(value)));
    settings.set("RELAY_IDENTITY", Some(&key));
    settings.set("RELAY_SEAL", config.get("RELAY_SEAL"));
    settings.set("RELAY_SEAL_SHA256", config.get("RELAY_SEAL_SHA256"));

    ignore_in_git()?;
    if !Path::new(&key).exists() {
        keys::generate(key.as_ref())?;
    }
    files::replace(PENDING.as_ref(), format!("SECRET={}\n", Hex(&code.secret)).as_bytes())
        .cannot("write", PENDING.as_ref())?;
    files::replace(SETTINGS.as_ref(), settings.to_text().as_bytes()).cannot("write", SETTINGS.as_ref())?;
    let _ = std::fs::create_dir("steps");

    let shared = Shared::open(options)?;
    post_enrolment(&shared)?;
    let (station, control) = (shared.lock().identity.public().fingerprint(), code.control.fingerprint());
    Ok(format!(
        "enrolled as {}/{}, pending until the engineer's next heliograph command\n  this station: {station}\n  control:      {control}\n  \
         next: read both fingerprints back to the engineer, then run heliograph-station in this directory",
        code.estate, code.station
    ))
}

fn post_enrolment(shared: &Shared) -> Result<()> {
    let state = &mut *shared.lock();
    let Some(sealed) = outbound::take_due(shared, state, MAX_RECORDS, PostBody::default()) else { return Ok(()) };
    let ((url, body), mut backoff) = (sealed.post?, Backoff::default());
    while let Err(trouble) = shared.carrier.post(&url, &body, 202) {
        if backoff.is_persistent() {
            let failure = trouble.failure();
            let next = format!(
                "{}; the settings are saved, and heliograph-station keeps trying once started",
                failure.next.clone().unwrap_or_default()
            );
            return Err(failure.next(next));
        }
        std::thread::sleep(backoff.failed(&trouble));
    }
    Ok(())
}

/// Adds the station's secrets and state to `.gitignore`, keeping what is there.
fn ignore_in_git() -> Result<()> {
    let path = Path::new(".gitignore");
    let mut text = if path.exists() { files::read_text(path)?.to_string() } else { String::new() };
    for name in [
        &format!("{KEY}*"),
        SETTINGS,
        NEW_TOKEN,
        PENDING,
        "steps.env",
        "curl.conf",
        &format!("{STATE}/"),
        &format!("{}*", audit::LOG),
    ] {
        if !text.lines().any(|line| line.trim() == name) {
            text += &format!("{}{name}\n", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" });
        }
    }
    std::fs::write(path, text).cannot("write", path)
}
