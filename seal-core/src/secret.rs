//! Secret identities, and the primitives that both envelopes build on.

use core::fmt;
use core::str::FromStr;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::SigningKey;
use ed25519_dalek::ed25519::signature::MultipartSigner;
use hkdf::HkdfExtract;
use rand_core::CryptoRng;
use sha2::Sha256;
use x25519_dalek::{PublicKey, SharedSecret, StaticSecret};
use zeroize::Zeroizing;

use crate::codec::{Encode, Raw, Sink, encode_into};
use crate::identity::{TEXT_LEN, decode_text};
use crate::{KeyError, PublicIdentity};

/// An X25519 key and an Ed25519 key. They are wiped on drop, and `Debug` shows only the fingerprint.
pub struct Identity {
    pub(crate) encryption: StaticSecret,
    signing: SigningKey,
    public: PublicIdentity,
}

impl Identity {
    /// Makes a new identity. `rng` must hold real entropy.
    pub fn generate(rng: &mut (impl CryptoRng + ?Sized)) -> Self {
        let mut bytes = Zeroizing::new([0; 64]);
        rng.fill_bytes(&mut *bytes);
        Self::from_bytes(&bytes)
    }

    /// Takes the X25519 secret followed by the Ed25519 seed.
    #[inline(never)]
    pub fn from_bytes(bytes: &[u8; 64]) -> Self {
        let [encryption, seed] = [bytes.first_chunk(), bytes.last_chunk()].map(|half| half.unwrap_or(&[0; 32]));
        let (encryption, signing) = (StaticSecret::from(*encryption), SigningKey::from_bytes(seed));
        let public = PublicIdentity {
            encryption: PublicKey::from(&encryption).to_bytes(),
            signing: signing.verifying_key().to_bytes(),
        };
        Self { encryption, signing, public }
    }

    /// The secret, for storing: the X25519 secret followed by the Ed25519 seed.
    pub fn expose_bytes(&self) -> Zeroizing<[u8; 64]> {
        let mut bytes = Zeroizing::new([0; 64]);
        encode_into(&(self.encryption.as_bytes(), self.signing.as_bytes()), &mut *bytes);
        bytes
    }

    /// The secret, for a key file: 86 characters of base64url, written into `buffer`.
    pub fn expose_text<'b>(&self, buffer: &'b mut Zeroizing<[u8; TEXT_LEN]>) -> &'b str {
        Base64UrlUnpadded::encode(&*self.expose_bytes(), &mut **buffer).unwrap_or_default()
    }

    /// The half that may be shared.
    pub fn public(&self) -> &PublicIdentity {
        &self.public
    }

    /// Private to the crate, so that nothing is signed outside a labelled format.
    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.sign_parts(&[message])
    }

    /// Signs `parts` as if they stood end to end.
    pub(crate) fn sign_parts(&self, parts: &[&[u8]]) -> [u8; 64] {
        self.signing.try_multipart_sign(parts).map_or([0; 64], |signature| signature.to_bytes())
    }
}

impl FromStr for Identity {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let mut bytes = Zeroizing::new([0; 64]);
        decode_text(text, &mut bytes)?;
        Ok(Self::from_bytes(&bytes))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", self.public.fingerprint())
    }
}

/// X25519. `None` if the result is all zero, which the other side can force.
pub(crate) fn agree(secret: &StaticSecret, public: &[u8; 32]) -> Option<SharedSecret> {
    Some(secret.diffie_hellman(&PublicKey::from(*public))).filter(SharedSecret::was_contributory)
}

/// HKDF-SHA256 with 32 bytes of output.
pub(crate) fn derive(salt: &[u8], secret: &dyn Encode, info: &[&[u8]]) -> Zeroizing<[u8; 32]> {
    let mut extract = HkdfExtract::<Sha256>::new(Some(salt));
    secret.encode(&mut |bytes: &[u8]| extract.input_ikm(bytes));
    let mut key = Zeroizing::new([0; 32]);
    // This fails only for outputs of more than 8,160 bytes.
    let _ = extract.finalize().1.expand_multi_info(info, &mut *key);
    key
}

/// Stock's length-prefixed field: a 64-bit length, then the value.
pub(crate) struct Prefixed<T>(pub T);

impl<T: Encode> Encode for Prefixed<T> {
    fn encode(&self, out: &mut dyn Sink) {
        (self.0.encoded_len() as u64, &self.0).encode(out);
    }
}

/// A value's text form as one of stock's length-prefixed fields.
pub(crate) struct Text<T>(pub T);

impl<T: fmt::Display> Encode for Text<T> {
    fn encode(&self, out: &mut dyn Sink) {
        struct Bare<'a>(&'a dyn fmt::Display);
        impl Encode for Bare<'_> {
            fn encode(&self, mut out: &mut dyn Sink) {
                let _ = fmt::write(&mut out, format_args!("{}", self.0));
            }
        }
        Prefixed(Bare(&self.0)).encode(out);
    }
}

impl fmt::Write for &mut dyn Sink {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}

pub(crate) const DOCUMENT: &[u8] = b"heliograph-document-v1";

/// What stock's detached document signature covers. The domain keeps each use apart from the others.
pub(crate) fn document<'a>(domain: &'a str, body: impl Encode + 'a) -> impl Encode + 'a {
    (Prefixed(Raw(DOCUMENT)), Prefixed(Raw(domain.as_bytes())), Prefixed(body))
}
