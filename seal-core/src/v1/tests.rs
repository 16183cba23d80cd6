use std::string::ToString;
use std::vec::Vec;

use chacha20::ChaCha20Rng;
use rand_core::{SeedableRng, TryCryptoRng, TryRng};
use serde_json::Value;

use super::*;
use crate::stock_vectors::{self, hex_of, identity, list, text};

const META: Meta<'_> =
    Meta { estate: "acme", station: "db-a", direction: Direction::ToStation, seq: 7, kind: "request" };

fn person(number: u8) -> Identity {
    Identity::from_bytes(&[number; 64])
}

fn padded(plaintext: &[u8]) -> Vec<u8> {
    [&[0; BEFORE], plaintext, &[0; AFTER]].concat()
}

/// From person 1 to person 2.
fn sealed(plaintext: &[u8]) -> Vec<u8> {
    let mut message = padded(plaintext);
    seal(&person(1), person(2).public(), &META, &mut ChaCha20Rng::seed_from_u64(1), &mut message).unwrap();
    message
}

fn opened(meta: &Meta<'_>, message: &mut [u8]) -> Result<Vec<u8>, Error> {
    open(&person(2), person(1).public(), meta, message).map(|plaintext| plaintext.to_vec())
}

fn bytes(hex: &Value) -> Vec<u8> {
    text(hex).as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
}

fn meta(case: &Value) -> Meta<'_> {
    let [estate, station, direction, kind] = ["estate", "station", "dir", "kind"].map(|key| text(&case["meta"][key]));
    let (direction, seq) = (Direction::parse(direction).unwrap(), case["meta"]["seq"].as_u64().unwrap());
    Meta { estate, station, direction, seq, kind }
}

/// Hands out a vector's ephemeral secret and nonce.
struct Scripted(Vec<u8>);

impl TryCryptoRng for Scripted {}

impl TryRng for Scripted {
    type Error = core::convert::Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Self::Error> {
        rand_core::utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Self::Error> {
        rand_core::utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), Self::Error> {
        out.copy_from_slice(self.0.drain(..out.len()).as_slice());
        Ok(())
    }
}

#[test]
fn every_stage_of_stocks_vectors_matches() {
    let Some(vectors) = stock_vectors::load("seal-v1.json") else { return };
    for who in [&vectors["control"], &vectors["station"]] {
        let public = *identity(who).public();
        assert_eq!(public.to_string(), who["public"]);
        assert_eq!(hex_of(&public.encryption), who["encPublicHex"]);
        assert_eq!(hex_of(&public.signing), who["signPublicHex"]);
        assert_eq!(public.fingerprint().short().to_string(), who["fingerprint"]);
    }
    for case in list(&vectors["cases"]) {
        let (from, to) = (identity(&vectors[text(&case["from"])]), identity(&vectors[text(&case["to"])]));
        let (plaintext, secret) = (bytes(&case["plaintextHex"]), bytes(&case["ephemeralSecretHex"]));
        let encoded = meta(case).encode(to.public(), &mut [0; MAX_META]).unwrap().to_vec();
        let ephemeral = StaticSecret::from(<[u8; 32]>::try_from(&secret[..]).unwrap());
        let (public, recipient) = (PublicKey::from(&ephemeral).to_bytes(), to.public().encryption);
        let shared = agree(&ephemeral, &recipient).unwrap();
        let mut message = padded(&plaintext);
        let mut rng = Scripted([secret, bytes(&case["nonceHex"])].concat());
        seal(&from, to.public(), &meta(case), &mut rng, &mut message).unwrap();
        for (stage, ours) in [
            ("canonicalHex", hex_of(&Raw(&encoded))),
            ("signatureHex", hex_of(&from.sign_parts(&[&encoded, &plaintext]))),
            ("ephemeralPublicHex", hex_of(&public)),
            ("sharedSecretHex", hex_of(shared.as_bytes())),
            ("hkdfSaltHex", hex_of(&(public, recipient))),
            ("hkdfInfoHex", hex_of(&(b"heliograph-seal-v1", Raw(&encoded)))),
            ("keyHex", hex_of(&*key(&shared, &public, to.public(), &encoded))),
            ("sealedHex", hex_of(&Raw(&message))),
        ] {
            assert_eq!(ours, case[stage], "{stage} of {}", case["name"]);
        }
        assert_eq!(*open(&to, from.public(), &meta(case), &mut message).unwrap(), plaintext);
    }
}

#[test]
fn everything_that_stock_must_refuse_is_refused() {
    let Some(vectors) = stock_vectors::load("seal-v1.json") else { return };
    let (station, control) = (identity(&vectors["station"]), identity(&vectors["control"]));
    for case in list(&vectors["mustRefuse"]) {
        // `open` takes the fingerprint from the reader's own key, so to claim another is to be another reader.
        let named = station.public().fingerprint().short().to_string() == case["meta"]["recipient"];
        let reader = if named { &station } else { &control };
        let refusal = open(reader, control.public(), &meta(case), &mut bytes(&case["sealedHex"])).map(drop);
        let expected = if case["name"] == "claims-another-sender" { Error::WrongSender } else { Error::NotForThis };
        assert_eq!(refusal, Err(expected), "{}", case["name"]);
    }
}

#[test]
fn a_message_opens_only_for_what_it_was_sealed_for_and_survives_wrong_guesses() {
    let mut message = sealed(b"step: env");
    for other in [
        Meta { estate: "other", ..META },
        Meta { station: "other", ..META },
        Meta { direction: Direction::ToControl, ..META },
        Meta { seq: 8, ..META },
        Meta { kind: "log", ..META },
    ] {
        assert_eq!(opened(&other, &mut message), Err(Error::NotForThis));
    }
    assert_eq!(open(&person(3), person(1).public(), &META, &mut message).map(drop), Err(Error::NotForThis));
    assert_eq!(open(&person(2), person(3).public(), &META, &mut message).map(drop), Err(Error::WrongSender));
    assert_eq!(opened(&META, &mut message).unwrap(), b"step: env");
}

#[test]
fn any_changed_or_missing_byte_is_refused() {
    let message = sealed(b"x");
    for at in 0..message.len() {
        let mut changed = message.clone();
        changed[at] ^= 0x80;
        assert!(opened(&META, &mut changed).is_err() && opened(&META, &mut message[..at].to_vec()).is_err(), "{at}");
    }
}

#[test]
fn naming_a_sender_without_their_signature_releases_nothing() {
    let mut message = padded(b"reboot");
    seal(&person(3), person(2).public(), &META, &mut ChaCha20Rng::seed_from_u64(1), &mut message).unwrap();
    message[..32].copy_from_slice(person(1).public().signing_key());
    assert_eq!(opened(&META, &mut message), Err(Error::BadSignature));
    assert_eq!(message[BEFORE..][..6], [0; 6]);
}

#[test]
fn weak_keys_and_unusable_meta_are_refused() {
    let mut message = sealed(b"");
    let try_seal = |to: &PublicIdentity, meta| {
        seal(&person(1), to, &meta, &mut ChaCha20Rng::seed_from_u64(1), &mut message.clone())
    };
    let (to, long) = (*person(2).public(), "e".repeat(941));
    assert_eq!(try_seal(&PublicIdentity { encryption: [0; 32], ..to }, META), Err(Error::WeakKey));
    assert_eq!(try_seal(&to, Meta { estate: &long[1..], ..META }), Ok(()));
    for meta in [
        Meta { estate: "", ..META },
        Meta { station: "", ..META },
        Meta { kind: "", ..META },
        Meta { estate: &long, ..META },
    ] {
        assert_eq!(try_seal(&to, meta), Err(Error::BadMeta));
    }
    message[32..64].fill(0);
    assert_eq!(opened(&META, &mut message), Err(Error::WeakKey));
    let mut message = sealed(b"");
    message[..32].fill(0);
    let weak = PublicIdentity { signing: [0; 32], ..to };
    assert_eq!(open(&person(2), &weak, &META, &mut message).map(drop), Err(Error::WeakKey));
}
