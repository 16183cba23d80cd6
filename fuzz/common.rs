//! What the fuzz targets share: keys, and the least storage that the link's two ends run on.

use std::sync::LazyLock;

use rand_core::SeedableRng;
use seal_core::codec::{Decode, Encode, encode_into, length_of};
use seal_core::link::{self, Desk, Fault, Machine, MemoryOutbox, Now, Outbox, Outcome, Reply, RunId, Status};
use seal_core::{Identity, PublicIdentity};

pub static ALICE: LazyLock<Identity> = LazyLock::new(|| Identity::from_bytes(&[1; 64]));
pub static BOB: LazyLock<Identity> = LazyLock::new(|| Identity::from_bytes(&[2; 64]));

pub type Station = link::Station<2, 4, 400>;
pub type Control = link::Control<1000>;

pub fn rng() -> chacha20::ChaCha8Rng {
    SeedableRng::seed_from_u64(0)
}

pub fn encoded(value: &dyn Encode) -> Vec<u8> {
    encode_into(value, &mut vec![0; length_of(value)]).unwrap().to_vec()
}

pub fn status() -> Status {
    Status::new("1".parse().unwrap(), "fuzz".parse().unwrap(), 400)
}

/// Every random value is zero, so that the fuzzer can name the offer and the epoch.
#[derive(Default)]
pub struct Store {
    outbox: MemoryOutbox<1000>,
}

impl Store {
    /// Has the station carry out all that it can, and say what it has to.
    pub fn work(&mut self, station: &mut Station, now: Now) {
        while let Some(mut job) = station.start(self, &mut [0; 400], now).map(|job| job.run) {
            station.output(self, &mut job, b"output", None);
            station.finish(self, job, Outcome::Exited { code: 0 }, "detail", now);
        }
        assert!(std::iter::from_fn(|| station.transmit(self, 200, now)).take(50).count() < 50, "a flood");
    }
}

impl Machine for Store {
    fn save(&mut self, state: &dyn Encode) -> Result<(), Fault> {
        assert!(length_of(state) <= Station::MAX_STATE);
        Ok(())
    }

    fn outbox(&mut self, _: &PublicIdentity) -> &mut dyn Outbox {
        &mut self.outbox
    }

    fn trusts(&self, _: &PublicIdentity) -> bool {
        true
    }

    fn random(&mut self) -> [u8; 16] {
        [0; 16]
    }
}

impl Desk for Store {
    type Error = std::convert::Infallible;

    fn keep(&mut self, _: Reply<'_>) -> Result<(), Self::Error> {
        Ok(())
    }

    fn doubt(&mut self, _: RunId) -> Result<(), Self::Error> {
        Ok(())
    }

    fn save(&mut self, state: &dyn Encode, _: bool) -> Result<(), Self::Error> {
        assert!(Control::decode_all(&encoded(state)).is_some(), "control saved what it cannot read");
        Ok(())
    }

    fn random(&mut self) -> [u8; 16] {
        [0; 16]
    }
}
