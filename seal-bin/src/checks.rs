//! The findings of `heliograph doctor` and `heliograph-station check`, and the tests that they share.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::failure::Harmless;
use crate::relay::Trouble;
use crate::{Because, Failure, Result, cli};

/// The start of 2027. No build is older, so a clock that says so is wrong.
const EARLIEST: u64 = 1_798_761_600;

#[derive(Default)]
pub struct Checks(Vec<(String, Result<String>)>);

impl Checks {
    pub fn add<T: ToString>(&mut self, name: &str, finding: Result<T>) {
        self.0.push((name.into(), finding.map(|good| good.to_string())));
    }

    /// Records `result`, and hands on its value for the tests that need it.
    pub fn keep<T>(&mut self, name: &str, result: Result<T>, describe: impl Fn(&T) -> String) -> Option<T> {
        self.add(name, result.as_ref().map(describe).map_err(Clone::clone));
        result.ok()
    }

    /// Records a call to `/health` under the part of the path that failed. Returns whether it worked.
    pub fn relay(&mut self, health: Result<(), Trouble>) -> bool {
        let name = match health {
            Err(Trouble::Dns(_)) => "dns",
            Err(Trouble::Proxy(_)) => "proxy",
            Err(Trouble::Tls(_)) => "tls",
            _ => "relay",
        };
        self.keep(name, health.map_err(|trouble| trouble.failure()), |()| {
            "DNS, any proxy, TLS and the relay all answer".into()
        })
        .is_some()
    }

    /// Prints the findings, and returns the exit code.
    pub fn report(&self, as_json: bool) -> Result<u8> {
        let entry = |(name, finding): &(String, Result<String>)| match finding {
            Ok(detail) => json!({"check": name, "ok": true, "detail": detail}),
            Err(failure) => json!({"check": name, "ok": false, "detail": failure.cause, "next": failure.next}),
        };
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let line = |(name, finding): &(String, Result<String>)| match finding {
            Ok(detail) => format!("ok    {name:width$}  {}\n", Harmless(detail)),
            Err(failure) => format!(
                "FAIL  {name:width$}  {}\n",
                failure.to_string().replace('\n', &format!("\n{:1$}", "", width + 6))
            ),
        };
        let printed = if as_json {
            cli::print_json(&self.0.iter().map(entry).collect::<Value>())
        } else {
            cli::print(self.0.iter().map(line).collect::<String>())
        };
        printed.map(|_| self.0.iter().any(|(_, finding)| finding.is_err()).into())
    }
}

pub fn clock() -> Result<String> {
    let now = crate::now();
    if crate::unix_millis() / 1000 < EARLIEST {
        return Err(Failure::new(format_args!("the clock says {now}, so TLS will fail")).next("set the clock"));
    }
    Ok(now.to_string())
}

/// Fails if others may read the file.
pub fn private(path: &Path) -> Result<()> {
    if path.metadata().cannot("read", path)?.permissions().mode() & 0o077 != 0 {
        return Err(Failure::new(format_args!("other users can read {}", path.display()))
            .next(format_args!("chmod 600 {}", path.display())));
    }
    Ok(())
}

/// Whether `directory` can be written, and how much room it has.
pub fn disk(directory: &Path) -> Result<String> {
    let probe = tempfile::tempfile_in(directory).and_then(|mut file| std::io::Write::write_all(&mut file, &[0; 4096]));
    probe.cannot("write in", directory)?;
    let disk = rustix::fs::statvfs(directory).cannot("measure", directory)?;
    Ok(format!("{} MiB free", (disk.f_bavail * disk.f_frsize) >> 20))
}

/// Whether `body` is a relay's answer to `/health`.
pub fn is_health(body: &[u8]) -> bool {
    serde_json::from_slice::<Value>(body).is_ok_and(|health| health["ok"] == true)
}
