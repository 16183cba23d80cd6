//! Key files, in stock heliograph's format, and the mistakes that people make with them.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::{EdwardsPoint, MontgomeryPoint, Scalar};
use seal_core::{Identity, KeyError, PublicIdentity};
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
    if let Some(text) = pasted(path) {
        // It may be a secret, so it is not repeated.
        let why = other_kind(text).unwrap_or("it is a key, where the name of a key file belongs");
        return Err(Failure::new(format_args!("cannot use that as an identity: {why}")).next(USE_KEY_FILE));
    }
    let refuse = |why: &dyn Display| Failure::new(format_args!("cannot use {} as an identity: {why}", path.display()));
    let text = files::read_text(path)?;
    let file = KeyFile::parse(&text).map_err(|(why, next)| refuse(&why).next(next))?;
    let why = match file.secret {
        Some(secret) => return unwrapped(&secret).parse().map_err(|error| refuse(&error).next(RESTORE)),
        None if parse_peer(&text, "").is_ok() => "it holds a public key, not a secret one",
        None if is_key_text(&unwrapped(&text)) => "it holds a bare key, without the rest of its key file",
        None => other_kind(&text).unwrap_or("it is not a heliograph key file"),
    };
    Err(refuse(&why).next(USE_KEY_FILE))
}

/// Loads a public identity from the file called `given`, or else takes `given` as the key itself.
pub fn load_peer(given: &OsStr) -> Result<PublicIdentity> {
    let path = Path::new(given);
    match pasted(path) {
        Some(text) => parse_peer(text, "that text"),
        None => parse_peer(&files::read_text(path)?, &path.display().to_string()),
    }
}

/// Reads a public key, or the public half of a key file. `origin` names it in messages.
pub fn parse_peer(text: &str, origin: &str) -> Result<PublicIdentity> {
    let refuse = |why: &dyn Display| Failure::new(format_args!("cannot use {origin} as a public key: {why}"));
    let file = KeyFile::parse(text).map_err(|(why, next)| refuse(&why).next(next))?;
    let why = match unwrapped(file.public.as_deref().map_or(text, String::as_str)).parse() {
        Ok(key) if could_be_generated(&key) => return Ok(key),
        Ok(_) | Err(KeyError::Weak) => "it is a secret key, or a mistyped or weak public one",
        Err(_) if file.public.is_none() && file.secret.is_some() => "it holds only a secret key",
        Err(_) => other_kind(text).unwrap_or("a key is 86 characters of base64url"),
    };
    Err(refuse(&why).next("ask its owner for the output of `heliograph-seal public --identity KEY`"))
}

/// Whether `text` has the shape of a key, which may well start with a hyphen.
pub fn is_key_text(text: &str) -> bool {
    text.len() == 86 && is_base64url(text)
}

const USE_KEY_FILE: &str = "give the file that `heliograph-seal keygen --out KEY` wrote";
const RESTORE: &str = "restore the file from a backup";

/// The halves that a key file holds. Text that is not JSON holds neither.
#[derive(Default)]
struct KeyFile {
    secret: Option<Zeroizing<String>>,
    public: Option<Zeroizing<String>>,
}

impl KeyFile {
    /// Fails with a cause and a next step.
    fn parse(text: &str) -> Result<Self, (&'static str, &'static str)> {
        if !text.trim_start().starts_with('{') {
            return Ok(Self::default());
        }
        let mut document: Value =
            serde_json::from_str(text).map_err(|_| ("its JSON is cut short or damaged", RESTORE))?;
        let version = document["version"].as_u64();
        let [secret, public] = ["secret", "public"].map(|half| match document.get_mut(half).map(Value::take) {
            Some(Value::String(key)) if !key.is_empty() => Some(Zeroizing::new(key)),
            _ => None,
        });
        if version > Some(1) {
            return Err(("a newer heliograph-seal wrote it", "upgrade this program"));
        }
        Ok(Self { secret, public })
    }
}

/// Both halves of a real public key lie in the curve's prime-order group. A secret has the same
/// text form, and so has a mistyped key, and whatever was sealed to either would be lost. This
/// stops all but 1 in 512 secrets, and 15 in 16 slips.
fn could_be_generated(key: &PublicIdentity) -> bool {
    let encryption = key.to_bytes().first_chunk::<32>().copied().filter(|half| half[31] < 0x80);
    let encryption = encryption.and_then(|half| MontgomeryPoint(half).to_edwards(0));
    let signing = CompressedEdwardsY(*key.signing_key()).decompress();
    [encryption, signing].iter().all(|half| half.as_ref().is_some_and(is_in_prime_order_group))
}

/// Only such a point, times one less than that order, is its own negative. `is_torsion_free` takes longer, since it
/// runs in constant time, which a public key does not need.
fn is_in_prime_order_group(point: &EdwardsPoint) -> bool {
    EdwardsPoint::vartime_double_scalar_mul_basepoint(&-Scalar::ONE, point, &Scalar::ZERO) == -point
}

/// The argument as text, if it is no file's name but a key of some kind, perhaps a damaged one.
fn pasted(path: &Path) -> Option<&str> {
    let like_a_key = |text: &&str| {
        let joined = unwrapped(text);
        (joined.len() >= 64 && is_base64url(joined.trim_end_matches('=')))
            || joined.starts_with('{')
            || other_kind(text).is_some()
    };
    path.to_str().filter(like_a_key).filter(|_| !path.exists())
}

/// Mail and terminals wrap long lines.
fn unwrapped(text: &str) -> Zeroizing<String> {
    let mut joined = Zeroizing::new(String::with_capacity(text.len()));
    joined.extend(text.split_whitespace());
    joined
}

fn is_base64url(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

fn other_kind(text: &str) -> Option<&'static str> {
    let has_line = |start: &str| text.lines().any(|line| line.trim_start().starts_with(start));
    if text.trim().is_empty() {
        Some("it is empty")
    } else if is_key_text(text.trim()) {
        None
    } else if has_line("AGE-SECRET-KEY-") || (has_line("age1") && text.len() >= 62 && !text.contains(['.', '/'])) {
        Some("it is an age key, which cannot sign")
    } else if ["ssh-ed25519 ", "ssh-rsa ", "ecdsa-sha2-", "-----BEGIN OPENSSH"].into_iter().any(has_line) {
        Some("it is an SSH key")
    } else if has_line("-----BEGIN ") {
        Some("it is a PEM key or certificate, as SSH and TLS use")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    #[test]
    fn a_point_with_any_part_of_small_order_is_outside_the_group() {
        for (multiple, small) in (1..20_u8).flat_map(|multiple| EIGHT_TORSION.map(|small| (multiple, small))) {
            let point = EdwardsPoint::mul_base(&Scalar::from(multiple).invert()) + small;
            assert_eq!(is_in_prime_order_group(&point), point.is_torsion_free());
        }
    }
}
