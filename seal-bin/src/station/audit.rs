//! The owner's record of every request, its author and its outcome: `audit.log`, a JSON object a line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use seal_core::link::{Order, Outcome, Request, RunId};
use serde_json::{Map, Value, json};

pub const LOG: &str = "audit.log";
const OLDER: &str = "audit.log.1";
/// The size at which the log replaces the older one.
const LIMIT: u64 = 4 << 20;

/// `mask` hides the secrets in a variable's value.
pub fn taken(author: &str, request: &Request<'_>, mask: &mut dyn FnMut(&[u8]) -> String) {
    let mut entry = match &request.order {
        Order::Step { name, script, vars, confirmed, .. } => {
            let masked = |(name, value): (&str, &[u8])| Value::from(mask(&[name.as_bytes(), b"=", value].concat()));
            let vars: Vec<_> = vars.iter().map(masked).collect();
            let mut entry = json!({"order": "step", "step": name.as_str(), "vars": vars, "confirmed": confirmed});
            script.iter().for_each(|script| entry["script"] = String::from_utf8_lossy(script).into());
            entry
        }
        Order::Cancel => json!({"order": "cancel"}),
        Order::Stop => json!({"order": "stop"}),
        Order::Token { .. } => json!({"order": "token"}),
        Order::Trust { change } => json!({"order": "trust", "change": change}),
        Order::ListSteps => json!({"order": "list-steps"}),
        Order::NextKey => json!({"order": "next-key"}),
    };
    entry["event"] = "taken".into();
    record(author, request.id, entry);
    if matches!(request.order, Order::Step { confirmed: true, .. }) {
        // An action may take the machine down, and the owner will want to know whose it was.
        let _ = File::open(LOG).and_then(|log| log.sync_data()).and_then(|()| crate::files::sync_dir(".".as_ref()));
    }
}

pub fn answered(author: &str, id: RunId, outcome: Outcome, detail: &str) {
    let mut entry = json!({"event": "answered", "outcome": outcome.word(), "detail": detail});
    if let Outcome::Exited { code } = outcome {
        entry["exit"] = code.into();
    }
    record(author, id, entry);
}

fn record(author: &str, id: RunId, mut entry: Value) {
    let common = [
        ("version", 1.into()),
        ("time", crate::now().as_str().into()),
        ("id", id.to_string().into()),
        ("author", author.into()),
    ];
    entry.as_object_mut().unwrap_or(&mut Map::new()).extend(common.map(|(name, value)| (name.to_owned(), value)));
    if let Err(error) = append(format!("{entry}\n").as_bytes()) {
        super::say(format_args!(
            "cannot write {LOG} ({error}), so here is its entry: {}",
            crate::failure::Harmless(&entry.to_string())
        ));
    }
}

fn append(line: &[u8]) -> io::Result<()> {
    if fs::metadata(LOG).is_ok_and(|log| log.len() + line.len() as u64 > LIMIT) {
        fs::rename(LOG, OLDER)?;
    }
    open()?.write_all(line)
}

/// Opens the log with blocks reserved beyond its end, so that it goes on when the disk fills.
pub fn open() -> io::Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(LOG)?;
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, file.metadata()?.len(), 128 << 10);
    Ok(file)
}
