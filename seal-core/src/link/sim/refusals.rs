//! A genuine message in the wrong place, with real envelopes.

use std::vec::Vec;

use chacha20::ChaCha8Rng;
use rand_core::SeedableRng;

use super::{ANCHOR, KEYS, PLACE, STATION, public};
use crate::Direction::{self, ToControl, ToStation};
use crate::envelope::{Context, Epoch, Field, Kind, Refusal, Route, Sealer, Seed};
use crate::link::message::Body;
use crate::link::{Mark, MemoryOutbox, Opened, Outgoing, Rejection, open};

const SEQ: u64 = 7;

/// A message from the anchor, as it would be sealed, for a test to spoil.
#[derive(Clone)]
struct Letter {
    from: usize,
    to: usize,
    route: Route,
    data: Vec<u8>,
}

impl Letter {
    fn new(kind: Kind, body: Body, direction: Direction) -> Self {
        let (from, to) = if direction == ToStation { (ANCHOR, STATION) } else { (STATION, ANCHOR) };
        let status = (direction == ToControl).then(super::host::status);
        let (message, mut data) =
            (Outgoing { kind, seq: SEQ, epoch: Epoch::default(), status, body, length: 0 }, Vec::new());
        message.write_data(&MemoryOutbox::<0>::default(), &mut |part: &[u8]| data.extend_from_slice(part)).unwrap();
        Self { from, to, route: message.route(&PLACE, public(to)), data }
    }

    fn probe() -> Self {
        let letter =
            Self::new(Kind::Probe, Body::Flow { progress: Default::default(), from: Mark::default() }, ToStation);
        assert_eq!(letter.read(), Ok(false));
        letter
    }

    fn read(&self) -> Result<bool, Refusal> {
        self.read_sealed(&Context::Link { route: self.route.clone() }, false)
    }

    /// Whether it opens as an enrolment, at a reader who pins the anchor and the station.
    fn read_sealed(&self, context: &Context<'_>, ends_span_early: bool) -> Result<bool, Refusal> {
        let (seed, mut buffer) = (Seed::new(&mut ChaCha8Rng::seed_from_u64(0)), [0; 2048]);
        let mut sealer =
            Sealer::new(&KEYS[self.from], &[*public(self.to)], context, seed, &mut buffer, Vec::new()).unwrap();
        sealer.write(&self.data).unwrap();
        if ends_span_early {
            sealer.end_span().unwrap();
        }
        let (sealed, direction) = (sealer.finish().unwrap(), if self.to == STATION { ToStation } else { ToControl });
        let pinned = |sender: &_| [public(ANCHOR), public(STATION)].contains(&sender);
        let opened = open(&KEYS[self.to], &PLACE, direction, &pinned, (SEQ, &sealed), &mut buffer)?;
        Ok(matches!(opened, Opened::Enrolment(_)))
    }
}

fn probe_with(change: impl FnOnce(&mut Letter)) -> Result<bool, Refusal> {
    let mut letter = Letter::probe();
    change(&mut letter);
    letter.read()
}

fn wrong(field: Field) -> Result<bool, Refusal> {
    Err(Refusal::WrongContext(field))
}

fn enrolment(direction: Direction) -> Letter {
    Letter::new(Kind::Enrol, Body::Enrol { secret: [1; 16], offer: [2; 16] }, direction)
}

#[test]
fn a_wrong_estate_is_refused() {
    assert_eq!(probe_with(|letter| letter.route.estate = "Payments".parse().unwrap()), wrong(Field::Estate));
}

#[test]
fn a_wrong_station_is_refused() {
    assert_eq!(probe_with(|letter| letter.route.station = "db2".parse().unwrap()), wrong(Field::Station));
}

#[test]
fn a_wrong_direction_is_refused() {
    assert_eq!(probe_with(|letter| letter.route.direction = ToControl), wrong(Field::Direction));
}

#[test]
fn a_kind_that_does_not_travel_that_way_is_refused() {
    let dead = |direction| Letter::new(Kind::Dead, Body::Dead { offer: [1; 16], replaced: false }, direction).read();
    let reject = |direction| Letter::new(Kind::Reject, Body::Reject { why: Rejection::Used }, direction).read();
    assert_eq!([dead(ToControl), reject(ToStation), enrolment(ToControl).read()], [Ok(false), Ok(false), Ok(true)]);
    assert_eq!([dead(ToStation), reject(ToControl), enrolment(ToStation).read()], [wrong(Field::Kind); 3]);
}

#[test]
fn a_kind_that_does_not_match_the_contents_is_refused() {
    assert_eq!(probe_with(|letter| letter.route.kind = Kind::Data), Err(Refusal::Altered));
}

#[test]
fn a_wrong_sequence_number_is_refused() {
    for seq in [0, SEQ - 1, SEQ + 1, SEQ + (1 << 32)] {
        assert_eq!(probe_with(|letter| letter.route.seq = seq), wrong(Field::Seq));
    }
}

#[test]
fn a_wrong_recipient_is_refused_even_if_the_encryption_key_is_right() {
    assert_eq!(probe_with(|letter| letter.route.recipient.signing = public(1).signing), wrong(Field::Recipient));
}

#[test]
fn a_stranger_can_send_only_an_enrolment_and_only_to_control() {
    let stranger = Err(Refusal::WrongSender(public(1).fingerprint()));
    assert_eq!(probe_with(|letter| letter.from = 1), stranger);
    assert_eq!(probe_with(|letter| (letter.from, letter.to) = (1, ANCHOR)), stranger);
    assert_eq!(Letter { from: 1, ..enrolment(ToStation) }.read(), stranger);
    assert_eq!(Letter { from: 1, ..enrolment(ToControl) }.read(), Ok(true));
}

#[test]
fn a_pipeline_stream_is_no_link_message() {
    assert_eq!(Letter::probe().read_sealed(&Context::Stream { label: "" }, false), wrong(Field::Purpose));
}

#[test]
fn a_message_of_more_than_one_span_is_refused() {
    let letter = Letter::probe();
    assert_eq!(letter.read_sealed(&Context::Link { route: letter.route.clone() }, true), Err(Refusal::Altered));
}

#[test]
fn any_padding_but_the_one_is_refused() {
    assert_eq!(Letter::probe().data.len(), 512);
    assert_eq!(probe_with(|letter| letter.data[511] = 1), Err(Refusal::Altered));
    for length in [511, 513, 544] {
        assert_eq!(probe_with(|letter| letter.data.resize(length, 0)), Err(Refusal::Altered));
    }
}

#[test]
fn padding_follows_padme() {
    let message = Outgoing {
        kind: Kind::Reject,
        seq: 0,
        epoch: Epoch::default(),
        status: None,
        body: Body::Reject { why: Rejection::Used },
        length: 0,
    };
    // The one byte of a rejection comes before the records.
    let padded = |length: usize| Outgoing { length: length - 1, ..message.clone() }.padded_len();
    assert_eq!([1, 512, 513, 1025, 65_537, (1 << 20) - 1].map(padded), [512, 512, 544, 1088, 67_584, 1 << 20]);
}

#[test]
fn a_record_that_is_cut_short_or_comes_in_a_probe_is_refused() {
    // The length of the records follows 73 bytes of progress and a mark.
    let with_records =
        |kind, length| probe_with(|letter| (letter.route.kind, letter.data[73 + 16 + 3]) = (kind, length));
    assert_eq!(with_records(Kind::Data, 12), Ok(false));
    assert_eq!([with_records(Kind::Data, 11), with_records(Kind::Probe, 12)], [Err(Refusal::Altered); 2]);
}
