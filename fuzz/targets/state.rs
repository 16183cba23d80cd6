//! The link's documents and saved state: each has one encoding, and none upsets a state machine.
#![no_main]

use heliograph_fuzz::{Control, Station, Store, encoded, status};
use seal_core::codec::{Decode, Encode};
use seal_core::envelope::Context;
use seal_core::link::{Now, Reply, Request, Status};

const NOW: Now = Now { monotonic: 5000, unix: Some(1 << 40) };

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    front::<Request<'_>>(input);
    front::<Reply<'_>>(input);
    front::<Status>(input);
    front::<Context<'_>>(input);
    let mut store = Store::default();
    if let Some(mut control) = front::<Control>(input) {
        let _ = (control.ping(&mut store, NOW), control.transmit(&mut store, NOW), control.deadline());
    }
    let mut station = Station::restore(&mut store, Some(input), status());
    store.work(&mut station, NOW);
});

fn front<'a, T: Decode<'a> + Encode>(input: &'a [u8]) -> Option<T> {
    let mut rest = input;
    T::decode(&mut rest).inspect(|value| assert_eq!(encoded(value), input[..input.len() - rest.len()]))
}
