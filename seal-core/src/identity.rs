//! Public identities, and the fingerprints that people compare.

use core::fmt;
use core::str::FromStr;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signature, VerifyingKey};

use crate::codec::{Decode, Raw, copy, digest, encode_into, shorten};
use crate::hex;

/// Characters in the text form of a public or secret identity.
pub(crate) const TEXT_LEN: usize = 86;

wire_struct! {
    /// The public half of an identity. Its text form is 86 characters of base64url.
    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    pub struct PublicIdentity {
        pub(crate) encryption: [u8; 32],
        pub(crate) signing: [u8; 32],
    }
}

/// Why some text is not a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    /// It is not 86 characters of base64url.
    Malformed,
    /// Its signing half is no point of the curve, or one for which anybody could sign.
    Weak,
}

impl PublicIdentity {
    /// Takes the X25519 key followed by the Ed25519 key.
    pub fn from_bytes(bytes: &[u8; 64]) -> Result<Self, KeyError> {
        let identity = Self::decode_all(bytes).ok_or(KeyError::Malformed)?;
        match VerifyingKey::from_bytes(&identity.signing) {
            Ok(key) if !key.is_weak() => Ok(identity),
            _ => Err(KeyError::Weak),
        }
    }

    /// The X25519 key followed by the Ed25519 key.
    pub fn to_bytes(&self) -> [u8; 64] {
        let mut bytes = [0; 64];
        encode_into(self, &mut bytes);
        bytes
    }

    /// The Ed25519 key.
    pub fn signing_key(&self) -> &[u8; 32] {
        &self.signing
    }

    /// The 128 bits that people compare.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(shorten(digest(&(Raw(b"heliograph-identity-v1"), self))))
    }
}

/// Strict Ed25519 verification, which also refuses weak keys.
#[inline(never)] // Its tables take most of a small board's stack, so no caller's frame should grow by them.
pub(crate) fn verify(key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
    matches!(&VerifyingKey::from_bytes(key), Ok(key) if key.verify_strict(message, &Signature::from_bytes(signature)).is_ok())
}

/// Decodes the text form of either half of an identity into `bytes`.
pub(crate) fn decode_text(text: &str, bytes: &mut [u8; 64]) -> Result<(), KeyError> {
    match Base64UrlUnpadded::decode(text, bytes) {
        Ok(decoded) if decoded.len() == 64 => Ok(()),
        _ => Err(KeyError::Malformed),
    }
}

impl FromStr for PublicIdentity {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let mut bytes = [0; 64];
        decode_text(text, &mut bytes)?;
        Self::from_bytes(&bytes)
    }
}

impl fmt::Display for PublicIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Base64UrlUnpadded::encode(&self.to_bytes(), &mut [0; TEXT_LEN]).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for PublicIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicIdentity({})", self.fingerprint())
    }
}

impl fmt::Display for KeyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "a key is 86 characters of base64url",
            Self::Weak => "its signing half is not a usable Ed25519 key",
        })
    }
}

impl core::error::Error for KeyError {}

/// The start of an identity's hash, shown as eight groups of four hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    /// All eight groups, with hyphens between them.
    pub fn text(&self) -> [u8; 39] {
        let mut text = [b'-'; 39];
        for (group, &[first, second]) in text.chunks_mut(5).zip(self.0.as_chunks().0) {
            copy([hex::digits(first), hex::digits(second)].as_flattened(), group);
        }
        text
    }

    /// The first three groups: all that stock heliograph shows, and too few to rely on.
    pub fn short(&self) -> impl fmt::Display {
        heapless::String::<14>::from_iter(self.text().into_iter().take(14).map(char::from))
    }

    /// Reads 32 hex digits in either case, with or without hyphens and blanks between them.
    pub fn parse(text: &str) -> Option<Self> {
        hex::parse(text.chars().filter(|&c| c != '-' && !c.is_whitespace())).map(Self)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.text()).unwrap_or_default())
    }
}
