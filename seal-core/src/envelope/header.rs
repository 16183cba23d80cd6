//! The header: the message key, wrapped for each recipient as age does it.

use embedded_io::{Read, ReadExactError, Write};
use rand_core::CryptoRng;
use seal_cipher::Cipher;
use subtle::ConstantTimeEq;
use x25519_dalek::{PublicKey, SharedSecret, StaticSecret};
use zeroize::Zeroizing;

use super::{MAX_RECIPIENTS, OpenError, Refusal, SealError};
use crate::codec::{Hash, Sink, copy};
use crate::secret::{agree, derive};
use crate::{Identity, PublicIdentity};

/// The name, the version, then PNG's line endings, which show a transfer in text mode.
const MAGIC: [u8; 8] = *b"HLG\x02\r\n\x1a\n";
/// Stops a sender from wrapping different keys for different recipients.
const COMMITMENT: &[u8] = b"heliograph-v2 commitment";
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
pub(super) struct Keys {
    pub cipher: Cipher,
    /// The hash of the header, until [`bind`](Self::bind) has been called.
    pub binding: [u8; 32],
}

impl Keys {
    /// Keys that a header has yet to fill in. They are made in place, since each move costs a board flash and stack.
    pub fn blank() -> Self {
        Self { cipher: Cipher::new(&[0; 32]), binding: [0; 32] }
    }

    /// Ties every signature to this header, sender and context.
    pub fn bind(&mut self, preamble: &[u8]) {
        let mut hash = Hash::new();
        hash.put(b"heliograph-v2 binding");
        hash.put(&self.binding);
        hash.put(preamble);
        self.binding = hash.finish();
    }

    #[inline(never)] // Its keys and hashes must leave a board's stack before a signature is made.
    pub fn write_header<W: Write>(
        &mut self,
        sender: &Identity,
        recipients: &[PublicIdentity],
        preamble: &[u8],
        seed: &Seed,
        out: &mut W,
    ) -> Result<(), SealError<W::Error>> {
        if !(1..=MAX_RECIPIENTS).contains(&recipients.len()) {
            return Err(SealError::RecipientCount);
        }
        // Mixing in the sender's secret keeps the keys unguessable even if the generator is not.
        let mut mixed =
            derive(&*seed.random, &(&*sender.expose_bytes(), seed.count, preamble), &[b"heliograph-v2 seed"]);
        for recipient in recipients {
            mixed = derive(&*mixed, recipient, &[b"heliograph-v2 seed"]);
        }
        let ephemeral_secret = StaticSecret::from(*expand(&mixed, b"heliograph-v2 ephemeral"));
        let message_key = expand(&mixed, b"heliograph-v2 message key");
        let ephemeral = PublicKey::from(&ephemeral_secret).to_bytes();

        let mut hash = Hash::new();
        let mut emit = |bytes: &[u8]| {
            hash.put(bytes);
            out.write_all(bytes).map_err(SealError::Io)
        };
        emit(&MAGIC)?;
        emit(&ephemeral)?;
        emit(&[recipients.len() as u8])?;
        for recipient in recipients {
            let shared = agree(&ephemeral_secret, &recipient.encryption).ok_or(SealError::WeakRecipient)?;
            let mut wrapped = *message_key;
            let tag = wrapper(&shared, &ephemeral, recipient)
                .encrypt(&[0; 12], &[], &mut wrapped)
                .ok_or(SealError::BufferTooSmall)?;
            emit(&wrapped)?;
            emit(&tag)?;
        }
        emit(&*expand(&message_key, COMMITMENT))?;
        self.establish(&message_key, &mut hash);
        Ok(())
    }

    #[inline(never)]
    pub fn read_header<R: Read>(&mut self, me: &Identity, source: &mut R) -> Result<(), OpenError<R::Error>> {
        let mut hash = Hash::new();
        let mut take = |bytes: &mut [u8]| fill(source, bytes).map(|()| hash.put(bytes));
        let (mut name, mut endings, mut rest) = ([0; 4], [0; 4], [0; 33]);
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
        take(&mut rest)?;
        let [ref ephemeral @ .., count] = rest;
        if !(1..=MAX_RECIPIENTS).contains(&count.into()) {
            return Err(Refusal::Altered.into());
        }

        let wrapper = wrapper(&agree(&me.encryption, ephemeral).ok_or(Refusal::Altered)?, ephemeral, me.public());
        let (mut message_key, mut is_for_me) = (Zeroizing::new([0; 32]), false);
        let (mut wrap, mut committed) = (Zeroizing::new([0; 48]), [0; 32]);
        for _ in 0..count {
            take(&mut *wrap)?;
            if let Some((key, tag)) = wrap.split_last_chunk_mut().filter(|_| !is_for_me) {
                is_for_me = wrapper.decrypt(&[0; 12], &[], key, tag).is_some();
                copy(key, &mut *message_key);
            }
        }
        take(&mut committed)?;
        if !is_for_me {
            return Err(Refusal::NotForMe.into());
        }
        if !bool::from(expand(&message_key, COMMITMENT).ct_eq(&committed)) {
            return Err(Refusal::Altered.into());
        }
        self.establish(&message_key, &mut hash);
        Ok(())
    }

    fn establish(&mut self, message_key: &[u8; 32], header: &mut Hash) {
        self.binding = header.finish();
        self.cipher = Cipher::new(&derive(&[], message_key, &[b"heliograph-v2 payload", &self.binding]));
    }
}

fn wrapper(shared: &SharedSecret, ephemeral: &[u8; 32], recipient: &PublicIdentity) -> Cipher {
    let salt = [*ephemeral, recipient.encryption];
    Cipher::new(&derive(salt.as_flattened(), shared.as_bytes(), &[b"heliograph-v2 wrap"]))
}

fn expand(key: &[u8; 32], label: &[u8]) -> Zeroizing<[u8; 32]> {
    derive(&[], key, &[label])
}

/// Fills `bytes`, or finds the stream cut.
pub(super) fn fill<R: Read>(source: &mut R, bytes: &mut [u8]) -> Result<(), OpenError<R::Error>> {
    source.read_exact(bytes).map_err(|error| match error {
        ReadExactError::UnexpectedEof => Refusal::Cut.into(),
        ReadExactError::Other(error) => OpenError::Io(error),
    })
}
