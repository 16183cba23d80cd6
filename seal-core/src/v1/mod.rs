//! Envelope v1: stock heliograph's, spoken only to stock peers.
//!
//! It shows the signer's public key to the relay, names the recipient by 48 bits and needs the
//! whole message in memory. Both directions work in place:
//!
//! ```text
//! signing key (32) | ephemeral key (32) | nonce (12) | encrypted: signature (64), plaintext | tag (16)
//! ```

mod array;
#[cfg(test)]
mod tests;

use core::fmt;

pub use array::{Piece, read_array};
use ed25519_dalek::ed25519::signature::MultipartVerifier;
use ed25519_dalek::{Signature, VerifyingKey};
use rand_core::CryptoRng;
use seal_cipher::Cipher;
use x25519_dalek::{PublicKey, SharedSecret, StaticSecret};
use zeroize::{Zeroize, Zeroizing};

use crate::codec::{Decode, Raw, encode_into};
use crate::secret::{Text, agree, derive};
use crate::{Direction, Identity, PublicIdentity, Verified};

/// The room that [`seal`] needs before the plaintext.
pub const BEFORE: usize = HEADER + 64;
/// The room that [`seal`] needs after the plaintext.
pub const AFTER: usize = 16;
const HEADER: usize = 32 + 32 + 12;
const MAX_META: usize = 1024;

/// What a message is for. It is signed but never sent: the reader supplies what it expects.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Meta<'a> {
    pub estate: &'a str,
    pub station: &'a str,
    pub direction: Direction,
    pub seq: u64,
    pub kind: &'a str,
}

/// Why a message was not sealed or not opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Display` explains each")]
pub enum Error {
    BadMeta,
    TooShort,
    WrongSender,
    WeakKey,
    NotForThis,
    BadSignature,
}

/// Seals `message` in place. It holds the plaintext with [`BEFORE`] and [`AFTER`] spare bytes around it.
pub fn seal(
    me: &Identity,
    to: &PublicIdentity,
    meta: &Meta<'_>,
    rng: &mut (impl CryptoRng + ?Sized),
    message: &mut [u8],
) -> Result<(), Error> {
    let (mut ephemeral, mut nonce) = (Zeroizing::new([0; 32]), [0; 12]);
    rng.fill_bytes(&mut *ephemeral);
    rng.fill_bytes(&mut nonce);
    let (ephemeral, mut buffer) = (StaticSecret::from(*ephemeral), [0; MAX_META]);
    let (meta, public) = (meta.encode(to, &mut buffer)?, PublicKey::from(&ephemeral).to_bytes());
    let (header, boxed, tag) = split(message).ok_or(Error::TooShort)?;
    let key = key(&agree(&ephemeral, &to.encryption).ok_or(Error::WeakKey)?, &public, to, meta);

    let (signature, plaintext) = boxed.split_first_chunk_mut().ok_or(Error::TooShort)?;
    *signature = me.sign_parts(&[meta, plaintext]);
    encode_into(&(me.public().signing, public, nonce), header);
    *tag = Cipher::new(&key).encrypt(&nonce, meta, boxed).ok_or(Error::BadMeta)?;
    Ok(())
}

/// Opens `message` in place. A refusal leaves no plaintext in it. Any but [`Error::BadSignature`]
/// leaves it as it was, so that another sender or kind can be tried.
pub fn open<'b>(
    me: &Identity,
    from: &PublicIdentity,
    meta: &Meta<'_>,
    message: &'b mut [u8],
) -> Result<Verified<&'b [u8]>, Error> {
    let mut buffer = [0; MAX_META];
    let meta = meta.encode(me.public(), &mut buffer)?;
    let (header, boxed, tag) = split(message).ok_or(Error::TooShort)?;
    let (signer, ephemeral, nonce) = <([u8; 32], [u8; 32], [u8; 12])>::decode_all(header).ok_or(Error::TooShort)?;
    if signer != from.signing {
        return Err(Error::WrongSender);
    }
    let signer = VerifyingKey::from_bytes(&signer).ok().filter(|key| !key.is_weak()).ok_or(Error::WeakKey)?;
    let key = key(&agree(&me.encryption, &ephemeral).ok_or(Error::WeakKey)?, &ephemeral, me.public(), meta);
    Cipher::new(&key).decrypt(&nonce, meta, boxed, tag).ok_or(Error::NotForThis)?;

    let (signature, plaintext) = boxed.split_first_chunk_mut().ok_or(Error::TooShort)?;
    if signer.multipart_verify(&[meta, plaintext], &Signature::from_bytes(signature)).is_err() {
        plaintext.zeroize();
        return Err(Error::BadSignature);
    }
    Ok(Verified(plaintext))
}

impl Meta<'_> {
    /// Whether [`seal`] and [`open`] can use it.
    pub fn check(&self, recipient: &PublicIdentity) -> Result<(), Error> {
        self.encode(recipient, &mut [0; MAX_META]).map(drop)
    }

    fn encode<'b>(&self, recipient: &PublicIdentity, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let (Self { estate, station, direction, seq, kind }, recipient) = (self, recipient.fingerprint());
        let route = (Text(estate), Text(station), Text(direction.as_str()));
        let encoded = encode_into(&(1_u64, route, seq, Text(kind), Text(recipient.short())), buffer);
        encoded.filter(|_| ![*estate, station, kind].contains(&"")).map(|encoded| &*encoded).ok_or(Error::BadMeta)
    }
}

fn split(message: &mut [u8]) -> Option<(&mut [u8; HEADER], &mut [u8], &mut [u8; AFTER])> {
    let (header, rest) = message.split_first_chunk_mut()?;
    let (boxed, tag) = rest.split_last_chunk_mut()?;
    (boxed.len() >= 64).then_some((header, boxed, tag))
}

fn key(shared: &SharedSecret, ephemeral: &[u8; 32], recipient: &PublicIdentity, meta: &[u8]) -> Zeroizing<[u8; 32]> {
    let salt = [*ephemeral, recipient.encryption];
    derive(salt.as_flattened(), &Raw(shared.as_bytes()), &[b"heliograph-seal-v1", meta])
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BadMeta => "the estate, station or kind is empty, or together they pass 951 bytes",
            Self::TooShort => "it is too short to be a message",
            Self::WrongSender => "it names another sender",
            Self::WeakKey => "a key is a weak one that protects nothing",
            Self::NotForThis => "it was altered, or sealed for another key, station, direction, number or kind",
            Self::BadSignature => "the signature is not its sender's",
        })
    }
}

impl core::error::Error for Error {}
