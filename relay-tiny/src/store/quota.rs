//! How much of the spool each estate and station holds, and whether it may have more.

use std::collections::HashMap;
use std::time::Duration;

use super::QueueName;
use crate::metrics;
use crate::refusal::Refusal;

/// The least that a message counts as: a block of the disk.
const MIN_CHARGE: u64 = 4096;
/// An estate may hold this many times what it leaves for the others.
const ESTATE_SHARE: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub depth: usize,
    pub station_queues: u64,
    pub estate_queues: u64,
    pub station_bytes: u64,
    pub estate_bytes: u64,
    pub disk_bytes: u64,
    /// Each takes memory in the index.
    pub messages: u64,
    pub retention: Duration,
}

pub struct Quota {
    pub limits: Limits,
    all: Use,
    estates: HashMap<Box<str>, Estate>,
}

#[derive(Default)]
struct Estate {
    all: Use,
    /// By direction, so that a backlog of logs cannot keep out the request that would stop them.
    stations: HashMap<Box<str>, [Use; 2]>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Use {
    bytes: u64,
    messages: u64,
    queues: u64,
}

impl Quota {
    pub fn new(limits: Limits) -> Self {
        Self { limits, all: Use::default(), estates: HashMap::new() }
    }

    /// Whether a message of `bytes` fits, on a disk with `free` bytes to give.
    pub fn check(&self, queue: &QueueName, bytes: u64, opens_queue: bool, free: u64) -> Result<(), Refusal> {
        let (estate, station) = self.uses(queue);
        refuse_if(opens_queue && station.queues >= self.limits.station_queues, Refusal::StationQueues)?;
        refuse_if(opens_queue && estate.queues >= self.limits.estate_queues, Refusal::EstateQueues)?;
        self.check_bytes(queue, charge(bytes), free)?;
        let room = self.limits.messages.saturating_sub(self.all.messages);
        share(1, room, (estate.messages, u64::MAX), (station.messages, u64::MAX))
    }

    pub fn grow(&mut self, queue: &QueueName, from: u64, to: u64, free: u64) -> Result<(), Refusal> {
        let more = Use { bytes: charge(to) - charge(from), ..Use::default() };
        self.check_bytes(queue, more.bytes, free).map(|()| self.change(queue, more, u64::saturating_add))
    }

    pub fn add(&mut self, queue: &QueueName, bytes: u64, opens_queue: bool) {
        self.change(queue, Use { bytes: charge(bytes), messages: 1, queues: opens_queue.into() }, u64::saturating_add);
    }

    pub fn remove(&mut self, queue: &QueueName, bytes: u64, closes_queue: bool) {
        self.change(queue, Use { bytes: charge(bytes), messages: 1, queues: closes_queue.into() }, u64::saturating_sub);
    }

    fn check_bytes(&self, queue: &QueueName, bytes: u64, free: u64) -> Result<(), Refusal> {
        let (estate, station) = self.uses(queue);
        refuse_if(bytes > free, Refusal::NotDurable)?;
        let room = self.limits.disk_bytes.saturating_sub(self.all.bytes).min(free);
        share(bytes, room, (estate.bytes, self.limits.estate_bytes), (station.bytes, self.limits.station_bytes))
    }

    fn uses(&self, queue: &QueueName) -> (Use, Use) {
        let Some(estate) = self.estates.get(&queue.estate) else { return Default::default() };
        (estate.all, estate.stations.get(owner(queue)).map(|uses| uses[queue.direction as usize]).unwrap_or_default())
    }

    fn change(&mut self, queue: &QueueName, by: Use, apply: fn(u64, u64) -> u64) {
        let estate = self.estates.entry(queue.estate.clone()).or_default();
        let station = estate.stations.entry(owner(queue).into()).or_default();
        for used in [&mut self.all, &mut estate.all, &mut station[queue.direction as usize]] {
            used.bytes = apply(used.bytes, by.bytes);
            used.messages = apply(used.messages, by.messages);
            used.queues = apply(used.queues, by.queues);
        }
        if *station == [Use::default(); 2] {
            estate.stations.remove(owner(queue));
        }
        if estate.stations.is_empty() {
            self.estates.remove(&queue.estate);
        }
        metrics::SPOOL_BYTES.set(self.all.bytes);
    }
}

/// Whether `wanted` more may be had, out of `room`, by an estate and a station with these holdings and limits.
///
/// Beside the fixed limits, each one's share shrinks with the room that is left. So on a disk of any
/// size, one that floods is stopped while there is still room for its neighbours.
fn share(wanted: u64, room: u64, estate: (u64, u64), station: (u64, u64)) -> Result<(), Refusal> {
    let ((estate_holds, estate_limit), (station_holds, station_limit)) = (estate, station);
    refuse_if(wanted > room, Refusal::RelayFull)?;
    let estate_room = estate_limit.saturating_sub(estate_holds).min(room);
    refuse_if(wanted > estate_room || estate_holds / ESTATE_SHARE > room, Refusal::EstateFull)?;
    refuse_if(station_holds + wanted > station_limit || station_holds > estate_room, Refusal::StationFull)
}

/// `STATION~TAG` counts against `STATION`, whose token can write to any number of them.
fn owner(queue: &QueueName) -> &str {
    queue.station.split('~').next().unwrap_or_default()
}

fn charge(bytes: u64) -> u64 {
    bytes.max(MIN_CHARGE)
}

fn refuse_if(over: bool, refusal: Refusal) -> Result<(), Refusal> {
    if over { Err(refusal) } else { Ok(()) }
}
