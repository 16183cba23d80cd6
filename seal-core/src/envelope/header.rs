//! The header: the message key, wrapped for each recipient as age does it.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce};
use embedded_io::{Read, ReadExactError, Write};
use rand_core::CryptoRng;
use subtle::ConstantTimeEq;
use x25519_dalek::{PublicKey, SharedSecret, StaticSecret};
use zeroize::Zeroizing;

use super::{MAX_RECIPIENTS, OpenError, Refusal, SealError};
use crate::codec::{Hash, Raw, Sink, encode_into};
use crate::secret::{agree, derive};
use crate::{Identity, PublicIdentity};

/// The name, the version, then PNG's line endings, which show a transfer in text mode.
const MAGIC: [u8; 8] = *b"HLG\x02\r\n\x1a\n";
/// The length of a header with one recipient.
pub(super) const SHORTEST: usize = 8 + 32 + 1 + 48 + 32;

/// The randomness for one stream.
pub struct Seed {
    random: Zeroizing<[u8; 32]>,
    count: u64,
}

impl Seed {
    /// For a machine whose generator never repeats itself.
    pub fn new(rng: &mut (impl CryptoRng + ?Sized)) -> Self {
        Self::counted(rng, 0, 0)
    }

    /// For a board whose generator might. `boots` is a count saved before use at each start, and
    /// `streams` counts seals since then: while the pair is new, so are the stream's keys.
    pub fn counted(rng: &mut (impl CryptoRng + ?Sized), boots: u32, streams: u32) -> Self {
        let mut random = Zeroizing::new([0; 32]);
        rng.fill_bytes(&mut *random);
        Self { random, count: u64::from(boots) << 32 | u64::from(streams) }
    }
}

/// What a header establishes.
pub(super) struct Header {
    pub cipher: ChaCha20Poly1305,
    pub hash: [u8; 32],
}

impl Header {
    #[inline(never)] // Its keys and hashes must leave a board's stack before a signature is made.
    pub fn write<W: Write>(
        sender: &Identity,
        recipients: &[PublicIdentity],
        preamble: &[u8],
        seed: Seed,
        out: &mut W,
    ) -> Result<Self, SealError<W::Error>> {
        if !(1..=MAX_RECIPIENTS).contains(&recipients.len()) {
            return Err(SealError::RecipientCount);
        }
        // Mixing in the sender's secret keeps the keys unguessable even if the generator is not.
        let mut mixed =
            derive(&*seed.random, &(&*sender.expose_bytes(), seed.count, preamble), &[b"heliograph-v2 seed"]);
        for recipient in recipients {
            mixed = derive(&*mixed, recipient, &[b"heliograph-v2 seed"]);
        }
        let ephemeral_secret = StaticSecret::from(*derive(&[], &&*mixed, &[b"heliograph-v2 ephemeral"]));
        let message_key = derive(&[], &&*mixed, &[b"heliograph-v2 message key"]);
        let ephemeral = PublicKey::from(&ephemeral_secret).to_bytes();

        let mut hash = Hash::new();
        let mut emit = |bytes: &[u8]| {
            hash.put(bytes);
            out.write_all(bytes).map_err(SealError::Io)
        };
        [&MAGIC[..], &ephemeral, &[recipients.len() as u8]].into_iter().try_for_each(&mut emit)?;
        for recipient in recipients {
            let shared = agree(&ephemeral_secret, &recipient.encryption).ok_or(SealError::WeakRecipient)?;
            let mut wrapped = *message_key;
            let tag = wrapper(&shared, &ephemeral, recipient)
                .encrypt_inout_detached(&Nonce::default(), &[], wrapped.as_mut_slice().into())
                .map_err(|_| SealError::BufferTooSmall)?;
            emit(&wrapped).and_then(|()| emit(&tag))?;
        }
        emit(&*commitment(&message_key))?;
        Ok(Self::new(&message_key, hash.finish()))
    }

    pub fn read<R: Read>(me: &Identity, source: &mut R) -> Result<Self, OpenError<R::Error>> {
        let mut hash = Hash::new();
        let mut take = |bytes: &mut [u8]| fill(source, bytes).map(|()| hash.put(bytes));
        let (mut name, mut endings, mut ephemeral, mut count) = ([0; 4], [0; 4], [0; 32], [0]);
        take(&mut name)?;
        match name {
            [b'H', b'L', b'G', 2] => take(&mut endings)?,
            [b'H', b'L', b'G', version] => return Err(Refusal::UnknownVersion(version).into()),
            [0xff, 0xfe, b'H', 0] | [0xef, 0xbb, 0xbf, b'H'] => return Err(Refusal::Mangled.into()),
            _ => return Err(Refusal::NotSealed.into()),
        }
        if !MAGIC.ends_with(&endings) {
            return Err(Refusal::Mangled.into());
        }
        take(&mut ephemeral).and_then(|()| take(&mut count))?;
        let [count] = count;
        if !(1..=MAX_RECIPIENTS).contains(&count.into()) {
            return Err(Refusal::Altered.into());
        }

        let wrapper = wrapper(&agree(&me.encryption, &ephemeral).ok_or(Refusal::Altered)?, &ephemeral, me.public());
        let mut message_key = None;
        for _ in 0..count {
            let (mut key, mut tag) = (Zeroizing::new([0; 32]), [0; 16]);
            take(&mut *key).and_then(|()| take(&mut tag))?;
            if wrapper.decrypt_inout_detached(&Nonce::default(), &[], key.as_mut_slice().into(), &tag.into()).is_ok() {
                message_key.get_or_insert(key);
            }
        }
        let mut committed = [0; 32];
        take(&mut committed)?;
        let message_key = message_key.ok_or(Refusal::NotForMe)?;
        if !bool::from(commitment(&message_key).ct_eq(&committed)) {
            return Err(Refusal::Altered.into());
        }
        Ok(Self::new(&message_key, hash.finish()))
    }

    fn new(message_key: &[u8; 32], hash: [u8; 32]) -> Self {
        let key = derive(&[], message_key, &[b"heliograph-v2 payload", &hash]);
        Self { cipher: ChaCha20Poly1305::new((&*key).into()), hash }
    }
}

fn wrapper(shared: &SharedSecret, ephemeral: &[u8; 32], recipient: &PublicIdentity) -> ChaCha20Poly1305 {
    let mut salt = [0; 64];
    encode_into(&(ephemeral, &recipient.encryption), &mut salt);
    ChaCha20Poly1305::new((&*derive(&salt, &Raw(shared.as_bytes()), &[b"heliograph-v2 wrap"])).into())
}

/// Stops a sender from wrapping different keys for different recipients.
fn commitment(message_key: &[u8; 32]) -> Zeroizing<[u8; 32]> {
    derive(&[], message_key, &[b"heliograph-v2 commitment"])
}

/// Fills `bytes`, or finds the stream cut.
pub(super) fn fill<R: Read>(source: &mut R, bytes: &mut [u8]) -> Result<(), OpenError<R::Error>> {
    source.read_exact(bytes).map_err(|error| match error {
        ReadExactError::UnexpectedEof => Refusal::Cut.into(),
        ReadExactError::Other(error) => OpenError::Io(error),
    })
}
