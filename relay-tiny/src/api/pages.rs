//! What the relay says about itself, to anybody.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use seal_core::hex::Hex;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::VERSION;

const WHAT: &str = "A relay for heliograph. It queues sealed messages between an engineer and a station, \
                    and can neither read nor forge them.";
/// The manifest's `repository`. The contract wants no empty field.
const SOURCE: &str = if env!("CARGO_PKG_REPOSITORY").is_empty() { "unknown" } else { env!("CARGO_PKG_REPOSITORY") };

pub struct Pages {
    pub health: String,
    pub version: String,
    pub root: String,
    pub html: String,
}

impl Pages {
    pub fn new() -> Self {
        let hash = executable_hash().unwrap_or_else(|_| "unknown".into());
        let mut about = json!({"service": "heliograph-relay", "implementation": "relay-tiny", "version": VERSION, "source": SOURCE});
        let version = format!("{about}\n");
        about["what"] = WHAT.into();
        about["docs"] = "docs/relay.md in the source, and heliograph-relay --help".into();
        Self {
            health: format!("{}\n", json!({"ok": true, "version": VERSION, "hash": hash, "durable": true})),
            version,
            root: format!("{about}\n"),
            html: format!(
                "<!doctype html>\n<html lang=\"en\">\n<title>heliograph-relay</title>\n\
                 <h1>heliograph-relay {VERSION}</h1>\n<p>{WHAT}</p>\n</html>\n"
            ),
        }
    }
}

fn executable_hash() -> io::Result<String> {
    let (mut file, mut hash) = (BufReader::new(File::open(std::env::current_exe()?)?), Sha256::new());
    while let block @ [_, ..] = file.fill_buf()? {
        let len = block.len();
        hash.update(block);
        file.consume(len);
    }
    Ok(Hex(&hash.finalize()).to_string())
}
