//! Key files, in stock heliograph's format, and the mistakes that people make with them.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::Path;

use seal_core::{Identity, PublicIdentity};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{Failure, Result, files};

/// Makes an identity and saves it at `path`, which must not exist.
pub fn generate(path: &Path) -> Result<Identity> {
    let identity = Identity::generate(&mut crate::rng());
    save(&identity, path).map(|()| identity)
}

/// Saves `identity` at `path`, which must not exist.
pub fn save(identity: &Identity, path: &Path) -> Result<()> {
    let (mut buffer, public) = (Zeroizing::new([0; 86]), identity.public().to_string());
    let secret = identity.expose_text(&mut buffer);
    let text = Zeroizing::new(
        ["{\n  \"version\": 1,\n  \"secret\": \"", secret, "\",\n  \"public\": \"", &public, "\"\n}\n"].concat(),
    );
    files::create(path, text.as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::new(format_args!("{} exists, and a key is never replaced", path.display()))
                .next("choose another name, or move that file away yourself")
        }
        _ => Failure::io("write", path, &error),
    })
}

/// Loads a secret identity.
pub fn load_identity(path: &Path) -> Result<Identity> {
    let refuse =
        |why: &dyn std::fmt::Display| Failure::new(format_args!("cannot use {} as an identity: {why}", path.display()));
    if path.to_str().is_some_and(is_key_text) && !path.exists() {
        return Err(Failure::new("a key was given where the name of a key file belongs").next(USE_KEY_FILE));
    }
    let text = files::read_text(path)?;
    let mut document = serde_json::from_str::<Value>(&text).unwrap_or_default();
    match document.get_mut("secret").map(Value::take) {
        _ if document["version"].as_u64() > Some(1) => {
            Err(refuse(&"a newer heliograph-seal wrote it").next("upgrade this program"))
        }
        Some(Value::String(secret)) => {
            Zeroizing::new(secret).trim().parse().map_err(|error| refuse(&error).next("restore the file from a backup"))
        }
        _ if document["public"].is_string() || is_key_text(text.trim()) => {
            Err(refuse(&"it holds a public key, not a secret one").next(USE_KEY_FILE))
        }
        _ => Err(refuse(&other_kind(&text).unwrap_or("it is not a heliograph key file")).next(USE_KEY_FILE)),
    }
}

/// Loads a public identity from the file called `given`, or else takes `given` as the key itself.
pub fn load_peer(given: &OsStr) -> Result<PublicIdentity> {
    let path = Path::new(given);
    match given.to_str().map(str::trim) {
        Some(text) if !path.exists() && (is_key_text(text) || other_kind(text).is_some()) => {
            parse_peer(text, "that key")
        }
        _ => parse_peer(&files::read_text(path)?, &path.display().to_string()),
    }
}

/// Reads a public key, or the public half of a key file. `origin` names it in messages.
pub fn parse_peer(text: &str, origin: &str) -> Result<PublicIdentity> {
    let document = serde_json::from_str::<Value>(text).unwrap_or_default();
    // Mail and terminals wrap long lines.
    let key: String = document["public"].as_str().unwrap_or(text).split_whitespace().collect();
    key.parse().map_err(|error| {
        let why = other_kind(text).map_or_else(|| format!("{error}"), String::from);
        Failure::new(format_args!("cannot use {origin} as a public key: {why}"))
            .next("ask its owner for the output of `heliograph-seal public --identity KEY`")
    })
}

/// Whether `text` has the shape of a key, which may well start with a hyphen.
pub fn is_key_text(text: &str) -> bool {
    text.len() == 86 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

const USE_KEY_FILE: &str = "give the file that `heliograph-seal keygen --out KEY` wrote";

fn other_kind(text: &str) -> Option<&'static str> {
    let has_line = |start: &str| text.lines().any(|line| line.trim_start().starts_with(start));
    if text.trim().is_empty() {
        Some("it is empty")
    } else if is_key_text(text.trim()) {
        None
    } else if has_line("AGE-SECRET-KEY-") || (has_line("age1") && !text.contains(['.', '/'])) {
        Some("it is an age key, which cannot sign")
    } else if ["ssh-ed25519 ", "ssh-rsa ", "ecdsa-sha2-", "-----BEGIN OPENSSH"].into_iter().any(has_line) {
        Some("it is an SSH key")
    } else {
        None
    }
}
