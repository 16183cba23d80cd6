//! What a reader and a writer must refuse.

use seal_core::envelope::{
    Context, Field, MAX_SPAN, MIN_BUFFER, OVERHEAD, OpenError, Opener, Refusal, SealError, Sealer, Seed, Slot,
};
use seal_core::{Identity, KeyError, PublicIdentity};

use crate::{HEADER, NO_LABEL, frames, open, open_with, people, rng, seal};

/// Four frames: an unsigned one, two signed ones and the last.
const SPANS: [&[u8]; 3] = [&[b'a'; 400], b"second", b"third"];

/// The encodings of the X25519 points of small order, the top bit aside.
const SMALL_ORDER: [&str; 7] = [
    "0000000000000000000000000000000000000000000000000000000000000000",
    "0100000000000000000000000000000000000000000000000000000000000000",
    "e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
    "5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
    "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
    "edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
    "eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
];

fn sample() -> (Identity, Identity, Vec<u8>) {
    let [alice, bob, _] = people();
    let stream = seal(&alice, &[*bob.public()], 0, &SPANS);
    assert_eq!(open(&bob, alice.public(), &stream), (spans(3), Ok(())));
    (alice, bob, stream)
}

fn spans(count: usize) -> Vec<Vec<u8>> {
    SPANS[..count].iter().map(|span| span.to_vec()).collect()
}

/// The spans of the sample that lie wholly before byte `at`.
fn spans_before(stream: &[u8], at: usize) -> Vec<Vec<u8>> {
    let frames = frames(stream);
    spans((2..=4).filter(|&count| HEADER + frames[..count].concat().len() <= at).count())
}

#[test]
fn a_flipped_bit_anywhere_is_refused_and_releases_only_the_spans_before_it() {
    let (alice, bob, stream) = sample();
    for bit in 0..stream.len() * 8 {
        let mut altered = stream.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        let (released, ending) = open(&bob, alice.public(), &altered);
        assert!(ending.is_err(), "bit {bit}");
        assert_eq!(released, spans_before(&stream, bit / 8), "bit {bit}");
    }
}

#[test]
fn a_flipped_bit_in_another_recipients_wrap_is_refused() {
    let [alice, bob, carol] = people();
    let stream = seal(&alice, &[*carol.public(), *bob.public()], 0, &SPANS);
    for at in 41..41 + 48 {
        let mut altered = stream.clone();
        altered[at] ^= 1;
        assert_eq!(open(&bob, alice.public(), &altered), (spans(0), Err(Refusal::Altered)));
    }
}

#[test]
fn a_cut_at_any_length_is_refused_as_cut() {
    let (alice, bob, stream) = sample();
    for length in 0..stream.len() {
        let expected = (spans_before(&stream, length), Err(Refusal::Cut));
        assert_eq!(open(&bob, alice.public(), &stream[..length]), expected, "{length} bytes");
    }
}

#[test]
fn swapped_frames_are_refused() {
    let (alice, bob, stream) = sample();
    for (early, late) in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)] {
        let mut frames = frames(&stream);
        frames.swap(early, late);
        let opened = open(&bob, alice.public(), &[&stream[..HEADER], &frames.concat()].concat());
        assert_eq!(opened, (spans(early.saturating_sub(1)), Err(Refusal::Altered)), "{early} and {late}");
    }
}

#[test]
fn a_repeated_frame_is_refused() {
    let (alice, bob, stream) = sample();
    for (index, refusal) in [Refusal::Altered, Refusal::Altered, Refusal::Altered, Refusal::Trailing].iter().enumerate()
    {
        let mut frames = frames(&stream);
        frames.insert(index, frames[index]);
        let opened = open(&bob, alice.public(), &[&stream[..HEADER], &frames.concat()].concat());
        assert_eq!(opened, (spans(index.min(2)), Err(*refusal)), "frame {index}");
    }
}

#[test]
fn a_frame_from_another_stream_is_refused() {
    let (alice, bob, stream) = sample();
    let other = seal(&alice, &[*bob.public()], 1, &SPANS);
    for index in 0..4 {
        let mut mixed = frames(&stream);
        mixed[index] = frames(&other)[index];
        let opened = open(&bob, alice.public(), &[&stream[..HEADER], &mixed.concat()].concat());
        assert_eq!(opened, (spans(index.saturating_sub(1)), Err(Refusal::Altered)), "frame {index}");
    }
}

#[test]
fn trailing_bytes_are_refused_and_hold_back_the_last_span() {
    let (alice, bob, stream) = sample();
    for extra in [&[0][..], b"\n", &stream] {
        assert_eq!(open(&bob, alice.public(), &[&stream, extra].concat()), (spans(2), Err(Refusal::Trailing)));
    }
}

#[test]
fn a_wrong_sender_is_refused_even_if_half_of_the_identity_matches() {
    let [alice, bob, carol] = people();
    let (ours, theirs) = (alice.expose_bytes(), carol.expose_bytes());
    for (encryption, signing) in [(&theirs, &theirs), (&ours, &theirs), (&theirs, &ours)] {
        let sender = Identity::from_bytes(&[&encryption[..32], &signing[32..]].concat().try_into().unwrap());
        let refusal = Refusal::WrongSender(sender.public().fingerprint());
        assert_eq!(open(&bob, alice.public(), &seal(&sender, &[*bob.public()], 0, &SPANS)), (spans(0), Err(refusal)));
    }
}

#[test]
fn neither_a_stranger_nor_the_sender_can_open_a_stream() {
    let (alice, _, stream) = sample();
    for reader in [&alice, &people()[2]] {
        assert_eq!(open(reader, alice.public(), &stream), (spans(0), Err(Refusal::NotForMe)));
    }
}

#[test]
fn another_label_is_refused() {
    let (alice, bob, stream) = sample();
    let opened = open_with(&bob, alice.public(), "backup", &stream[..], 4096);
    assert_eq!(opened, (spans(0), Err(Refusal::WrongContext(Field::Label))));
}

#[test]
fn a_weak_encryption_key_is_refused_by_writer_and_reader() {
    let (alice, bob, mut stream) = sample();
    for (point, top_bit) in SMALL_ORDER.into_iter().flat_map(|point| [(point, 0), (point, 0x80)]) {
        let mut point: [u8; 32] = seal_core::hex::parse(point.chars()).unwrap();
        point[31] |= top_bit;
        stream[8..40].copy_from_slice(&point);
        assert_eq!(open(&bob, alice.public(), &stream), (spans(0), Err(Refusal::Altered)));

        let weak = PublicIdentity::from_bytes(&[point, *bob.public().signing_key()].concat().try_into().unwrap());
        assert_eq!(start(&[*bob.public(), weak.unwrap()], "", MIN_BUFFER), Err(SealError::WeakRecipient));
    }
}

#[test]
fn a_weak_signing_key_is_not_an_identity() {
    // As Ed25519 keys these are points of order 4, 1 and 2.
    for point in [SMALL_ORDER[0], SMALL_ORDER[1], SMALL_ORDER[4]] {
        let bytes = [[9; 32], seal_core::hex::parse(point.chars()).unwrap()].concat();
        assert_eq!(PublicIdentity::from_bytes(&bytes.try_into().unwrap()), Err(KeyError::Weak));
    }
}

#[test]
fn a_reader_with_too_small_a_buffer_says_so() {
    let (alice, bob, stream) = sample();
    let needed = 69 + SPANS[0].len() + 64;
    for buffer in 0..needed {
        assert_eq!(open_with(&bob, alice.public(), "", &stream[..], buffer), (spans(0), Err(Refusal::TooLarge)));
    }
    assert_eq!(open_with(&bob, alice.public(), "", &stream[..], needed), (spans(3), Ok(())));
}

#[test]
fn after_a_refusal_an_opener_only_refuses() {
    let (alice, bob, stream) = sample();
    let frames = frames(&stream);
    // A bad head is met while reading, and a bad body while opening.
    for at in [0, 10] {
        let mut bad = frames[2].to_vec();
        bad[at] ^= 4;
        let mut buffer = [0; 1024];
        let (mut opener, _) = Opener::new(&bob, alice.public(), "", &mut &stream[..], &mut buffer).unwrap();
        for mut source in [&bad[..], frames[2], frames[3]] {
            assert_eq!(opener.next_span(&mut source, &mut buffer).err(), Some(OpenError::Refused(Refusal::Altered)));
            assert!(!opener.is_at_end());
        }
    }
}

#[test]
fn a_writer_refuses_what_is_past_its_limits() {
    let to = [*people()[1].public(); 17];
    assert_eq!(start(&to[..16], &"x".repeat(255), MIN_BUFFER), Ok(()));
    assert_eq!(start(&to, "", MIN_BUFFER), Err(SealError::RecipientCount));
    assert_eq!(start(&[], "", MIN_BUFFER), Err(SealError::RecipientCount));
    assert_eq!(start(&to[..1], &"x".repeat(256), MIN_BUFFER), Err(SealError::LabelTooLong));
    assert_eq!(start(&to[..1], "", MIN_BUFFER - 1), Err(SealError::BufferTooSmall));
}

#[test]
fn a_slot_refuses_a_span_that_no_reader_would_take() {
    let ([alice, bob, _], mut first) = (people(), [0; MIN_BUFFER]);
    let seed = Seed::new(&mut rng(0));
    let mut sealer = Sealer::new(&alice, &[*bob.public()], &NO_LABEL, seed, &mut first, Vec::new()).unwrap();
    let (mut slots, _) = sealer.parallel().unwrap();
    let mut buffer = vec![0; MAX_SPAN + OVERHEAD];
    assert!(Slot::data_area(&mut buffer).len() > MAX_SPAN);
    for length in [0, MAX_SPAN + 1] {
        assert_eq!(slots.take(false).unwrap().seal(&mut buffer, length), Err(SealError::BufferTooSmall));
    }
    assert!(slots.take(true).is_some() && slots.take(true).is_none());
    assert_eq!(sealer.finish(), Err(SealError::Closed));
}

#[test]
fn a_failed_write_closes_the_stream_so_that_no_nonce_is_used_twice() {
    let ([alice, bob, _], mut buffer, mut room) = (people(), [0; MIN_BUFFER], [0; HEADER + 10]);
    let seed = Seed::new(&mut rng(0));
    let mut sealer = Sealer::new(&alice, &[*bob.public()], &NO_LABEL, seed, &mut buffer, &mut room[..]).unwrap();
    assert!(matches!(sealer.end_span(), Err(SealError::Io(_))));
    assert_eq!(sealer.finish(), Err(SealError::Closed));
}

fn start(to: &[PublicIdentity], label: &str, buffer: usize) -> Result<(), SealError<std::convert::Infallible>> {
    let (context, seed) = (Context::Stream { label }, Seed::new(&mut rng(0)));
    Sealer::new(&people()[0], to, &context, seed, &mut vec![0; buffer], Vec::new()).map(drop)
}

#[test]
fn frames_that_pass_the_limit_together_are_refused_before_they_are_read_however_large_the_buffer() {
    let [alice, bob, _] = people();
    let stream = seal(&alice, &[*bob.public()], 0, &[&[0; 1000]]);
    let first = frames(&stream)[0];
    let room = 1_048_964 - (first.len() as u32 - 4 - 16);
    for (length, refusal) in [(room, Refusal::Cut), (room + 1, Refusal::Altered)] {
        let stream = [&stream[..HEADER], first, &length.to_be_bytes()].concat();
        assert_eq!(open_with(&bob, alice.public(), "", &stream[..], 2 << 20), (vec![], Err(refusal)));
    }
}

#[test]
fn an_opener_is_at_the_end_only_after_the_last_span() {
    let [alice, bob, _] = people();
    let (stream, mut buffer) = (seal(&alice, &[*bob.public()], 0, &[b"first", b"last"]), [0; 512]);
    let mut source = &stream[..];
    let (mut opener, _) = Opener::new(&bob, alice.public(), "", &mut source, &mut buffer).unwrap();
    assert!(!opener.is_at_end());
    opener.next_span(&mut source, &mut buffer).unwrap();
    assert!(opener.is_at_end());
}
