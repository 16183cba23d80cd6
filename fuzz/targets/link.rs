//! Link messages from a pinned peer who says anything at all, through both state machines.
#![no_main]

use heliograph_fuzz::{ALICE, BOB, Control, Station, Store, rng, status};
use seal_core::Direction::{ToControl, ToStation};
use seal_core::codec::Decode;
use seal_core::envelope::{Context, Epoch, Kind, Route, Sealer, Seed};
use seal_core::link::{self, Now, Opened, Order, Place, Request, RunId};

// Each message is five bytes of choices, then its plaintext without the padding.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let place = Place { estate: "e".parse().unwrap(), station: "s".parse().unwrap() };
    let (mut disk, mut desk, mut input) = (Store::default(), Store::default(), input);
    let (mut station, mut control) = (Station::restore(&mut disk, None, status()), Control::new(&mut desk));
    for step in 0..8 {
        let Some(&[way, kind, seq, offer, half]) = input.split_off(..5) else { return };
        let mut data = input.split_off(..input.len().min(2 * usize::from(half))).unwrap().to_vec();
        data.resize(512, 0);
        let Some(kind) = Kind::decode_all(&[kind]) else { return };
        let (direction, from, to) =
            if way & 1 == 0 { (ToStation, &*ALICE, &*BOB) } else { (ToControl, &*BOB, &*ALICE) };
        let now = Now { monotonic: step * u64::from(way) * 500, unix: (way & 2 == 0).then_some(1 << 40) };

        let (Place { estate, station: name }, seq) = (place.clone(), seq.into());
        let epoch = Epoch { offer: [offer; 16], ..Epoch::default() };
        let route = Route { estate, station: name, direction, kind, seq, epoch, recipient: *to.public() };
        let (context, seed, mut buffer) = (Context::Link { route }, Seed::new(&mut rng()), [0; 1024]);
        let mut sealer = Sealer::new(from, &[*to.public()], &context, seed, &mut buffer, vec![]).unwrap();
        let sealed = sealer.write(&data).and_then(|()| sealer.finish()).unwrap();

        match link::open(to, &place, direction, &|_| true, (seq, &sealed), &mut buffer) {
            Err(_) => return,
            Ok(Opened::Enrolment(enrolment)) => control = Control::enrolled(&mut desk, &enrolment).unwrap(),
            Ok(Opened::Message(message)) if direction == ToStation => _ = station.receive(&mut disk, &message, now),
            Ok(Opened::Message(message)) => _ = control.receive(&mut desk, &message, now),
        }
        disk.work(&mut station, now);
        let request = Request { id: RunId { bytes: [step as u8; 8] }, issued: 0, expires: 0, order: Order::ListSteps };
        let _ = control.submit(&mut desk, &request);
        assert!(std::iter::from_fn(|| control.transmit(&mut desk, now).unwrap()).take(50).count() < 50, "a flood");
    }
});
