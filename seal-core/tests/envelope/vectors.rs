//! The published vectors, which the Python implementation made.

use std::convert::Infallible;

use rand_core::{TryCryptoRng, TryRng};
use seal_core::codec::Decode;
use seal_core::envelope::{Context, MIN_BUFFER, OpenError, Opener, Refusal, SealedSpan, Sealer, Seed};
use seal_core::{Identity, PublicIdentity};
use serde_json::Value;

use crate::{Opened, open_with};

#[test]
fn every_vector_has_its_stated_outcome() {
    let mut outcomes = check("");
    outcomes.sort();
    outcomes.dedup();
    assert_eq!(outcomes.len(), 12, "success and each of the eleven refusals: {outcomes:?}");
}

#[test]
fn the_writer_makes_the_same_bytes_as_the_vectors() {
    let file = file();
    let (alice, mut buffer) = (key(&file, "alice"), [0; MIN_BUFFER]);
    assert_eq!(alice.public().to_bytes()[..], bytes(&file["keys"]["alice"]["identity"]));
    let written: Vec<_> = list(&file["vectors"]).filter(|vector| vector["writer"].is_object()).collect();
    assert!(written.len() >= 10);
    for vector in written {
        let writer = &vector["writer"];
        let (to, context): (Vec<_>, _) = (list(&writer["to"]).map(identity).collect(), bytes(&writer["context"]));
        let (context, seed) = (Context::decode_all(&context).unwrap(), Seed::new(&mut Fixed(bytes(&writer["random"]))));
        let mut sealer = Sealer::new(&alice, &to, &context, seed, &mut buffer, Vec::new()).unwrap();
        for (index, span) in list(&writer["spans"]).enumerate() {
            if index > 0 {
                sealer.end_span().unwrap();
            }
            list(span).for_each(|data| sealer.write(&bytes(data)).unwrap());
        }
        assert_eq!(sealer.finish().unwrap(), bytes(&vector["stream"]), "{}", vector["name"]);
    }
}

// These streams are made with the message key, which the Rust interface never gives out.

#[test]
fn a_stream_encrypted_again_for_a_third_party_is_refused() {
    assert_eq!(check("a recipient encrypts it again"), ["bad-signature"]);
}

#[test]
fn one_recipient_cannot_forge_data_for_another() {
    assert_eq!(check("a recipient "), ["bad-signature"; 7]);
}

#[test]
fn a_sender_cannot_give_two_recipients_different_keys() {
    assert_eq!([check("a commitment to another key"), check("a first wrap of another key")], [["altered"]; 2]);
}

#[test]
fn signatures_are_verified_strictly() {
    for name in ["S not reduced", "R of small order", "valid only with the cofactor", "a signing key of small order"] {
        assert_eq!(check(name), ["bad-signature"]);
    }
}

/// Opens each vector whose name starts with `prefix`, checks it, and returns the outcomes.
fn check(prefix: &str) -> Vec<&'static str> {
    let file = file();
    let chosen = list(&file["vectors"]).filter(|vector| text(&vector["name"]).starts_with(prefix));
    let run = |vector: &Value| {
        let (me, stream) = (key(&file, text(&vector["reader"])), bytes(&vector["stream"]));
        let buffer = vector["buffer"].as_u64().unwrap() as usize;
        let (released, ending) =
            open_with(&me, &identity(&vector["sender"]), text(&vector["label"]), &stream[..], buffer);
        assert_eq!(outcome(ending), vector["outcome"], "{}", vector["name"]);
        assert_eq!(released, list(&vector["released"]).map(bytes).collect::<Vec<_>>(), "{}", vector["name"]);
        let in_pairs = open_twice(&me, &identity(&vector["sender"]), text(&vector["label"]), &stream, buffer);
        assert_eq!(in_pairs, (released, ending), "{}", vector["name"]);
        outcome(ending)
    };
    chosen.map(run).collect()
}

/// Opens two copies of a stream side by side, so that each span takes both places in `open_both`.
fn open_twice(me: &Identity, from: &PublicIdentity, label: &str, stream: &[u8], buffer: usize) -> Opened {
    let ([mut source, mut other_source], mut released) = ([stream; 2], Vec::new());
    let (mut buffer, mut other_buffer) = (vec![0; buffer], vec![0; buffer]);
    let mut read = || {
        let (mut other, _) = Opener::new(me, from, label, &mut other_source, &mut other_buffer)?;
        let (mut opener, first) = Opener::new(me, from, label, &mut source, &mut buffer)?;
        released.push(first.to_vec());
        while let Some(span) = opener.parallel().read(&mut source, &mut buffer)? {
            let twin = other.parallel().read(&mut other_source, &mut other_buffer)?.unwrap();
            let [opened, twin] = SealedSpan::open_both([span, twin]).map(|opened| opened.map(|data| data.to_vec()));
            assert_eq!(opened, twin);
            released.push(opened?);
        }
        Ok(())
    };
    let ending = read().map_err(|OpenError::<Infallible>::Refused(refusal)| refusal);
    (released, ending)
}

fn outcome(ending: Result<(), Refusal>) -> &'static str {
    match ending {
        Ok(()) => "opened",
        Err(Refusal::NotSealed) => "not-sealed",
        Err(Refusal::Mangled) => "mangled",
        Err(Refusal::UnknownVersion(_)) => "unknown-version",
        Err(Refusal::NotForMe) => "not-for-me",
        Err(Refusal::WrongSender(_)) => "wrong-sender",
        Err(Refusal::WrongContext(_)) => "wrong-context",
        Err(Refusal::Cut) => "cut",
        Err(Refusal::Altered) => "altered",
        Err(Refusal::BadSignature) => "bad-signature",
        Err(Refusal::Trailing) => "trailing",
        Err(Refusal::TooLarge) => "too-large",
    }
}

/// Embedded, so that the tests also run under an emulator.
fn file() -> Value {
    serde_json::from_str(include_str!("../vectors/envelope-v2.json")).unwrap()
}

fn key(file: &Value, name: &str) -> Identity {
    Identity::from_bytes(&bytes(&file["keys"][name]["secret"]).try_into().unwrap())
}

fn identity(hex: &Value) -> PublicIdentity {
    PublicIdentity::decode_all(&bytes(hex)).unwrap()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn bytes(hex: &Value) -> Vec<u8> {
    let hex = text(hex);
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// A generator that gives these bytes.
struct Fixed(Vec<u8>);

impl TryRng for Fixed {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        rand_core::utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        rand_core::utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.copy_from_slice(&self.0);
        Ok(())
    }
}

impl TryCryptoRng for Fixed {}
