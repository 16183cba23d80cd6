//! The two ends' storage. Each does the worst that its trait allows.

use std::boxed::Box;
use std::vec::Vec;

use super::promises::{Log, index};
use super::{ANCHOR, OPERATORS, who};
use crate::PublicIdentity;
use crate::codec::{Decode, Encode, Sink};
use crate::link::outbox::Records;
use crate::link::{Desk, Fault, Machine, Mark, MemoryOutbox, Outbox, Reply, RunId};

/// Small, so that it fills.
pub const SPOOL: usize = 700;
pub type Spool = MemoryOutbox<SPOOL>;

/// What a station's disk does wrong until further notice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Ailment {
    #[default]
    None,
    /// No write takes effect.
    Full,
    /// The state cannot be saved, but the outboxes work.
    SavesFail,
    /// A save reports failure, and takes effect all the same.
    SavesFailLate,
    SyncsFail,
    ReadsFail,
}

/// What outlives the station's process.
#[derive(Clone, Default, Hash)]
pub struct Platter {
    pub saved: Option<Vec<u8>>,
    pub spools: [Spool; OPERATORS],
    /// The outboxes as a power cut would leave them.
    pub synced: [Spool; OPERATORS],
}

#[derive(Clone, Default, Hash)]
pub struct Disk {
    pub platter: Platter,
    pub ailment: Ailment,
    /// How many more writes the process lives for.
    pub fuse: Option<u8>,
    /// The platter at the moment that the process died. What it does after that never happened.
    pub at_death: Option<Box<Platter>>,
    /// The member who is trusted, if either is.
    pub member: Option<usize>,
    /// Records dropped from outboxes and not yet checked, with whose they were.
    pub released: Vec<(usize, Vec<u8>)>,
    /// The operator whose outbox was last asked for.
    selected: usize,
    draws: u64,
}

impl Disk {
    pub fn is_trusted(&self, operator: usize) -> bool {
        operator == ANCHOR || self.member == Some(operator)
    }

    fn before_write(&mut self) {
        if self.fuse == Some(0) {
            self.at_death = Some(Box::new(self.platter.clone()));
        }
        self.fuse = self.fuse.and_then(|left| left.checked_sub(1));
    }

    fn fails_with(&self, ailments: &[Ailment]) -> Result<(), Fault> {
        if ailments.contains(&self.ailment) { Err(Fault::Failed) } else { Ok(()) }
    }
}

impl Machine for Disk {
    fn save(&mut self, state: &dyn Encode) -> Result<(), Fault> {
        self.before_write();
        self.fails_with(&[Ailment::Full, Ailment::SavesFail])?;
        let bytes = encoded(state);
        assert!(bytes.len() <= super::host::Machinery::MAX_STATE);
        self.platter.saved = Some(bytes);
        self.fails_with(&[Ailment::SavesFailLate])
    }

    fn outbox(&mut self, operator: &PublicIdentity) -> &mut dyn Outbox {
        self.selected = who(operator);
        self
    }

    fn trusts(&self, operator: &PublicIdentity) -> bool {
        self.is_trusted(who(operator))
    }

    fn random(&mut self) -> [u8; 16] {
        fresh(&mut self.draws)
    }
}

impl Outbox for Disk {
    fn base(&self) -> Mark {
        self.platter.spools[self.selected].base()
    }

    fn end(&self) -> Mark {
        self.platter.spools[self.selected].end()
    }

    fn room(&mut self) -> u64 {
        self.fails_with(&[Ailment::Full]).map_or(0, |()| self.platter.spools[self.selected].room())
    }

    fn append(&mut self, record: &dyn Encode, end: Mark) -> Result<(), Fault> {
        self.before_write();
        self.fails_with(&[Ailment::Full])?;
        self.platter.spools[self.selected].append(record, end)
    }

    fn sync(&mut self) -> Result<(), Fault> {
        self.before_write();
        self.fails_with(&[Ailment::SyncsFail])?;
        self.platter.synced[self.selected] = self.platter.spools[self.selected].clone();
        Ok(())
    }

    fn read(&self, position: u64, length: usize, out: &mut dyn Sink) -> Result<(), Fault> {
        self.fails_with(&[Ailment::ReadsFail])?;
        self.platter.spools[self.selected].read(position, length, out)
    }

    fn release(&mut self, base: Mark) {
        let (spool, mut bytes) = (&mut self.platter.spools[self.selected], Vec::new());
        let (at, length) = (spool.base(), (base.position - spool.base().position) as usize);
        spool.read(at.position, length, &mut |part: &[u8]| bytes.extend_from_slice(part)).unwrap();
        self.released.extend(Records { at, bytes: &bytes }.map(|(record, _)| (self.selected, record.to_vec())));
        spool.release(base);
    }
}

/// What outlives one of control's commands.
#[derive(Clone, Default, Hash)]
pub struct Files {
    pub state: Option<Vec<u8>>,
    /// By request.
    logs: Vec<Log>,
}

/// One operator's storage.
#[derive(Clone, Default, Hash)]
pub struct Home {
    pub files: Files,
    /// The files as a power cut would leave them.
    pub synced: Files,
    /// How many more writes succeed, and whether the one that fails takes effect all the same.
    pub fuse: Option<(u8, bool)>,
    draws: u64,
}

/// The command was killed, or a write failed. Either way it does nothing more.
#[derive(Debug, PartialEq)]
pub struct Died;

impl Files {
    pub fn log(&self, request: usize) -> Log {
        self.logs.get(request).copied().unwrap_or_default()
    }

    fn log_mut(&mut self, id: RunId) -> &mut Log {
        self.logs.resize(self.logs.len().max(index(id) + 1), Log::default());
        &mut self.logs[index(id)]
    }
}

impl Home {
    pub fn load<T: for<'a> Decode<'a>>(&self) -> Option<T> {
        self.files.state.as_deref().map(|bytes| T::decode_all(bytes).expect("control reads what it saved"))
    }

    fn write(&mut self, change: impl FnOnce(&mut Files)) -> Result<(), Died> {
        let blown = self.fuse.take_if(|(left, _)| *left == 0);
        self.fuse = self.fuse.map(|(left, lands)| (left - 1, lands));
        if blown.is_none_or(|(_, lands)| lands) {
            change(&mut self.files);
        }
        blown.map_or(Ok(()), |_| Err(Died))
    }
}

impl Desk for Home {
    type Error = Died;

    fn keep(&mut self, reply: Reply<'_>) -> Result<(), Died> {
        self.write(|files| files.log_mut(reply.id()).keep(reply))
    }

    fn doubt(&mut self, id: RunId) -> Result<(), Died> {
        self.write(|files| files.log_mut(id).in_doubt = true)
    }

    fn save(&mut self, state: &dyn Encode, durable: bool) -> Result<(), Died> {
        if durable {
            self.synced.logs.clone_from(&self.files.logs);
        }
        self.write(|files| files.state = Some(encoded(state)))?;
        if durable {
            self.synced.state.clone_from(&self.files.state);
        }
        Ok(())
    }

    fn random(&mut self) -> [u8; 16] {
        fresh(&mut self.draws)
    }
}

/// Stands in for entropy: it never repeats, whatever state is lost.
fn fresh(draws: &mut u64) -> [u8; 16] {
    *draws += 1;
    u128::from(*draws).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_be_bytes()
}

fn encoded(value: &dyn Encode) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    value.encode(&mut |part: &[u8]| bytes.extend_from_slice(part));
    bytes
}
