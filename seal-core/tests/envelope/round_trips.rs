//! What goes in comes out, and nothing else shows.

use rand_core::Rng;
use seal_core::envelope::{Context, MAX_SPAN, MIN_BUFFER, OVERHEAD, Opener, Sealer, Seed, Slot, sealed_len};
use seal_core::{Identity, PublicIdentity};

use crate::{NO_LABEL, Trickle, frames, open, open_two, open_with, people, rng, seal};

fn noise(length: usize) -> Vec<u8> {
    let mut data = vec![0; length];
    rng(length as u64).fill_bytes(&mut data);
    data
}

/// Seals `writes` through a buffer of `buffer` bytes, ending no span early.
fn seal_through(from: &Identity, to: &Identity, label: &str, buffer: usize, writes: &[&[u8]]) -> Vec<u8> {
    let (context, seed, mut buffer) = (Context::Stream { label }, Seed::new(&mut rng(0)), vec![0; buffer]);
    let mut sealer = Sealer::new(from, &[*to.public()], &context, seed, &mut buffer, Vec::new()).unwrap();
    writes.iter().for_each(|data| sealer.write(data).unwrap());
    sealer.finish().unwrap()
}

#[test]
fn data_survives_every_buffer_size() {
    let ([alice, bob, _], data) = (people(), noise(1000));
    for buffer in MIN_BUFFER..=data.len() + OVERHEAD {
        let stream = seal_through(&alice, &bob, "", buffer, &[&data]);
        assert_eq!(open(&bob, alice.public(), &stream), (vec![data.clone()], Ok(())), "a buffer of {buffer}");
        assert!(frames(&stream).iter().all(|frame| frame.len() <= buffer));
    }
}

#[test]
fn where_writes_are_split_changes_no_byte_of_the_stream() {
    let ([alice, bob, _], data) = (people(), noise(900));
    let whole = seal_through(&alice, &bob, "", MIN_BUFFER, &[&data]);
    for at in 0..=data.len() {
        assert_eq!(seal_through(&alice, &bob, "", MIN_BUFFER, &[&data[..at], &data[at..]]), whole, "split at {at}");
    }
}

#[test]
fn a_span_may_end_at_any_point() {
    let ([alice, bob, _], data) = (people(), noise(900));
    for at in 0..=data.len() {
        let (early, late) = data.split_at(at);
        let stream = seal(&alice, &[*bob.public()], at as u64, &[early, &[], late]);
        assert_eq!(open(&bob, alice.public(), &stream), (vec![early.to_vec(), late.to_vec()], Ok(())), "at {at}");
    }
}

#[test]
fn a_source_may_give_any_number_of_bytes_at_a_time() {
    let ([alice, bob, _], data) = (people(), noise(600));
    let stream = seal(&alice, &[*bob.public()], 0, &[&data]);
    for most in 1..=MIN_BUFFER {
        assert_eq!(open_with(&bob, alice.public(), "", Trickle(&stream, most), 1024), (vec![data.clone()], Ok(())));
    }
}

#[test]
fn no_span_passes_the_limit_and_the_stated_buffer_opens_each() {
    let ([alice, bob, _], label) = (people(), "x".repeat(255));
    for length in [MAX_SPAN - 1, MAX_SPAN, MAX_SPAN + 1, 2 * MAX_SPAN + 1] {
        let data = noise(length);
        for buffer in [MIN_BUFFER, MAX_SPAN + OVERHEAD, 3 * MAX_SPAN] {
            let stream = seal_through(&alice, &bob, &label, buffer, &[&data]);
            let (released, ending) = open_with(&bob, alice.public(), &label, &stream[..], 1_048_964);
            assert!(ending.is_ok() && released.iter().eq(data.chunks(MAX_SPAN)), "{length} through {buffer}");
        }
    }
}

#[test]
fn spans_sealed_and_opened_out_of_order_make_the_same_stream() {
    let ([alice, bob, _], mut buffer) = (people(), [0; MIN_BUFFER]);
    let seed = Seed::new(&mut rng(0));
    let mut sealer = Sealer::new(&alice, &[*bob.public()], &NO_LABEL, seed, &mut buffer, Vec::new()).unwrap();
    sealer.write(b"one").unwrap();
    let (mut slots, stream) = sealer.parallel().unwrap();
    let (second, third) = (slots.take(false).unwrap(), slots.take(true).unwrap());
    let [third, second] = [(third, b"end"), (second, b"two")].map(|(slot, data)| {
        let mut buffer = [0; 100];
        Slot::data_area(&mut buffer)[..3].copy_from_slice(data);
        slot.seal(&mut buffer, 3).unwrap().to_vec()
    });
    stream.extend([second, third].concat());
    assert_eq!(*stream, seal(&alice, &[*bob.public()], 0, &[b"one", b"two", b"end"]));

    let (mut source, [mut a, mut b, mut c]) = (&stream[..], [[0; 200]; 3]);
    let (mut opener, _) = Opener::new(&bob, alice.public(), "", &mut source, &mut a).unwrap();
    let mut spans = opener.parallel();
    let [second, third] = [&mut b, &mut c].map(|buffer| spans.read(&mut source, buffer).unwrap().unwrap());
    assert_eq!([*third.open().unwrap(), *second.open().unwrap()], [b"end", b"two"]);
    assert!(opener.is_at_end());
}

#[test]
fn spans_sealed_and_opened_two_at_once_make_the_same_stream_whatever_their_lengths() {
    let ([alice, bob, _], data) = (people(), noise(700));
    for (length, other) in [1, 63, 64, 65, 300].into_iter().flat_map(|a| [0, 1, 128, 256, 400].map(|b| (a, b))) {
        let (spans, seed) = ([b"one", &data[..length], &data[length..][..other]], Seed::new(&mut rng(0)));
        let [mut a, mut b, mut c] = [[0; MIN_BUFFER]; 3];
        let mut sealer = Sealer::new(&alice, &[*bob.public()], &NO_LABEL, seed, &mut a, Vec::new()).unwrap();
        sealer.write(spans[0]).unwrap();
        let (mut slots, stream) = sealer.parallel().unwrap();
        let filled = [(spans[1], &mut b, false), (spans[2], &mut c, true)].map(|(data, buffer, last)| {
            Slot::data_area(buffer)[..data.len()].copy_from_slice(data);
            (slots.take(last).unwrap(), &mut buffer[..], data.len())
        });
        stream.extend(Slot::seal_both(filled).map(Result::unwrap).concat());
        assert_eq!(open(&bob, alice.public(), stream), (spans.map(Vec::from).to_vec(), Ok(())));
        assert_eq!(open_two(&bob, alice.public(), stream), [spans[1], spans[2]].map(|data| Ok(data.to_vec())));
    }
}

#[test]
fn sealed_len_is_the_length_of_the_stream() {
    let [alice, bob, _] = people();
    let small = (0..900).map(|length| (length, MIN_BUFFER));
    let large = [MIN_BUFFER, 4096, MAX_SPAN, MAX_SPAN + OVERHEAD, 2 * MAX_SPAN].map(|buffer| (MAX_SPAN, buffer));
    for (length, buffer) in small.chain(large) {
        let stream = seal_through(&alice, &bob, "label", buffer, &[&vec![0; length]]);
        assert_eq!(sealed_len(&Context::Stream { label: "label" }, length, buffer), stream.len(), "{length}, {buffer}");
    }
}

#[test]
fn a_stream_shows_no_key_label_or_data() {
    let [alice, bob, _] = people();
    let stream = seal_through(&alice, &bob, "payroll-2031", MIN_BUFFER, &[b"the data itself"]);
    for hidden in [&alice.public().to_bytes()[..], &bob.public().to_bytes(), b"payroll-2031", b"the data itself"] {
        assert!(hidden.windows(6).all(|part| !stream.windows(6).any(|seen| seen == part)));
    }
}

#[test]
fn a_stuck_generator_still_gives_new_keys_when_anything_else_differs() {
    let [alice, bob, carol] = people();
    let ephemeral = |from: &Identity, to: &[PublicIdentity], label, boots, streams| {
        let (seed, mut header) = (Seed::counted(&mut rng(0), boots, streams), Vec::new());
        Sealer::new(from, to, &Context::Stream { label }, seed, &mut [0; MIN_BUFFER], &mut header).unwrap();
        header[8..40].to_vec()
    };
    let to = [*bob.public(), *carol.public()];
    let keys = std::collections::BTreeSet::from([
        ephemeral(&alice, &to[..1], "", 0, 0),
        ephemeral(&carol, &to[..1], "", 0, 0),
        ephemeral(&alice, &to[1..], "", 0, 0),
        ephemeral(&alice, &to, "", 0, 0),
        ephemeral(&alice, &to[..1], "x", 0, 0),
        ephemeral(&alice, &to[..1], "", 1, 0),
        ephemeral(&alice, &to[..1], "", 0, 1),
        ephemeral(&alice, &to[..1], "", 1, 1),
    ]);
    assert_eq!(keys.len(), 8);
}

#[test]
fn debug_prints_no_secret() {
    let [alice, ..] = people();
    let fingerprint = alice.public().fingerprint();
    assert_eq!(format!("{alice:?} {alice:#?}"), format!("Identity({fingerprint}) Identity({fingerprint})"));
}
