//! Both envelopes: nothing comes out that the sender did not sign.
#![no_main]

use std::sync::LazyLock;

use chacha20poly1305::{ChaCha20Poly1305, KeyInit, aead::Aead};
use heliograph_fuzz::{ALICE, BOB, rng};
use hkdf::Hkdf;
use rand_core::Rng;
use seal_core::envelope::{Context, Opener, SealedSpan, Sealer, Seed};
use seal_core::{Direction, v1};
use sha2::{Digest, Sha256};

const HEADER: usize = 121;
const DATA: [u8; 500] = [b'a'; 500];
const META: v1::Meta<'_> = v1::Meta { estate: "e", station: "s", direction: Direction::ToStation, seq: 1, kind: "log" };

static STREAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (context, mut buffer) = (Context::Stream { label: "" }, [0; 512]);
    let mut sealer =
        Sealer::new(&ALICE, &[*BOB.public()], &context, Seed::new(&mut rng()), &mut buffer, vec![]).unwrap();
    for span in [&DATA[..400], &DATA[400..450]] {
        sealer.write(span).and_then(|()| sealer.end_span()).unwrap();
    }
    sealer.write(&DATA[450..]).unwrap();
    sealer.finish().unwrap()
});

static MESSAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut message = vec![b'a'; v1::BEFORE + DATA.len() + v1::AFTER];
    v1::seal(&ALICE, BOB.public(), &META, &mut rng(), &mut message).map(|()| message).unwrap()
});

/// The stream's cipher, as any recipient can derive it.
static CIPHER: LazyLock<ChaCha20Poly1305> = LazyLock::new(|| {
    let derive = |salt: &[u8], secret: &[u8], info: &[&[u8]]| {
        let mut key = [0; 32];
        Hkdf::<Sha256>::new(Some(salt), secret).expand_multi_info(info, &mut key).map(|()| key).unwrap()
    };
    let mut random = [0; 32];
    rng().fill_bytes(&mut random);
    let mixed = [&ALICE.expose_bytes()[..], &[0; 8], &69_u32.to_be_bytes(), &ALICE.public().to_bytes(), &[0; 5]];
    let seed = derive(&random, &mixed.concat(), &[b"heliograph-v2 seed"]);
    let seed = derive(&seed, &BOB.public().to_bytes(), &[b"heliograph-v2 seed"]);
    let key = derive(&[], &seed, &[b"heliograph-v2 message key"]);
    let key = derive(&[], &key, &[b"heliograph-v2 payload", &Sha256::digest(&STREAM[..HEADER])]);
    let cipher = ChaCha20Poly1305::new(&key.into());
    assert!(cipher.decrypt(&[0; 12].into(), &STREAM[HEADER + 4..][..428 + 16]).is_ok());
    cipher
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, rest @ ..] => assert_eq!(open(rest), (vec![], false)),
    [1, edits @ ..] => {
        let stream = edited(&STREAM, edits);
        let (released, is_whole) = open(&stream);
        assert!(DATA.starts_with(&released) && is_whole == (stream == *STREAM));
    }
    [2, edits @ ..] => {
        let mut message = edited(&MESSAGE, edits);
        let is_intact = message == *MESSAGE;
        assert_eq!(v1::open(&BOB, ALICE.public(), &META, &mut message).is_ok(), is_intact);
    }
    [names_sender, frames @ ..] => assert_eq!(open(&forged(names_sender % 2 == 0, frames)), (vec![], false)),
    [] => {}
});

/// What comes out, and whether that is the whole stream. Both ways of opening must agree.
fn open(stream: &[u8]) -> (Vec<u8>, bool) {
    let singly = open_singly(stream);
    let mut in_pairs = Vec::new();
    let is_whole = open_in_pairs(stream, &mut in_pairs).is_some();
    assert_eq!(singly, (in_pairs, is_whole));
    singly
}

fn open_in_pairs(mut stream: &[u8], released: &mut Vec<u8>) -> Option<()> {
    let (mut buffer, mut other_buffer) = ([0; 1024], [0; 1024]);
    let (mut opener, first) = Opener::new(&BOB, ALICE.public(), "", &mut stream, &mut buffer).ok()?;
    released.extend_from_slice(&first);
    let mut spans = opener.parallel();
    while let Some(first) = spans.read(&mut stream, &mut buffer).ok()? {
        let opened = match spans.read(&mut stream, &mut other_buffer) {
            Ok(Some(second)) => SealedSpan::open_both([first, second]).into(),
            _ => vec![first.open()],
        };
        for data in opened {
            released.extend_from_slice(&data.ok()?);
        }
    }
    Some(())
}

fn open_singly(mut stream: &[u8]) -> (Vec<u8>, bool) {
    let mut buffer = [0; 1024];
    let Ok((mut opener, first)) = Opener::new(&BOB, ALICE.public(), "", &mut stream, &mut buffer) else {
        return (vec![], false);
    };
    let mut released = first.to_vec();
    while let Ok(Some(span)) = opener.next_span(&mut stream, &mut buffer) {
        released.extend_from_slice(&span);
    }
    (released, opener.is_at_end())
}

/// Each four bytes say what to do, where, and with which byte.
fn edited(genuine: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = genuine.to_vec();
    for &[how, high, low, byte] in edits.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match how % 4 {
            0 => bytes.insert(at, byte),
            1 => bytes.truncate(at),
            2 => drop(bytes.drain(at..bytes.len().min(at + usize::from(byte)))),
            _ => bytes.get_mut(at).into_iter().for_each(|old| *old ^= byte),
        }
    }
    bytes
}

/// Encrypts any frames properly. Each is given as its flags, half its length, and its body.
fn forged(names_sender: bool, mut frames: &[u8]) -> Vec<u8> {
    let mut stream = STREAM[..HEADER].to_vec();
    for index in 0_u64.. {
        let Some(&[flags, half]) = frames.split_off(..2) else { break };
        let mut body = if index == 0 && names_sender { ALICE.public().to_bytes().to_vec() } else { vec![] };
        body.extend(frames.split_off(..frames.len().min(2 * usize::from(half))).unwrap());
        let nonce: [u8; 12] = [&[0; 3][..], &index.to_be_bytes(), &[flags]].concat().try_into().unwrap();
        stream.extend((u32::from(flags) << 24 | body.len() as u32).to_be_bytes());
        stream.extend(CIPHER.encrypt(&nonce.into(), &body[..]).unwrap());
    }
    stream
}
