//! Every queue in memory: its messages in order, who has leased them and who waits for more.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::journal::Job;
use super::quota::{Limits, Quota};
use super::{Message, QueueName};
use crate::metrics;
use crate::refusal::Refusal;

/// The serial number of no lease.
const UNLEASED: u64 = 0;

pub type Wake = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy)]
pub struct Read {
    pub max_count: usize,
    /// The first message is taken whatever its size.
    pub max_bytes: u64,
    /// `None` hides the messages until they are collected or released.
    pub lease: Option<Duration>,
}

pub struct Index {
    queues: HashMap<Arc<QueueName>, Queue>,
    /// By queue and ticket. Most polls wait on an empty queue, which then takes no memory of its own.
    waiters: BTreeMap<(Arc<QueueName>, u64), Wake>,
    /// The leases that can be acknowledged, by serial number and by their end.
    leases: HashMap<u64, (Instant, Arc<QueueName>)>,
    lease_ends: BTreeSet<(Instant, u64)>,
    /// When the timers' thread looks next.
    pub alarm: Instant,
    pub quota: Quota,
    tickets: u64,
    journal: mpsc::Sender<Job>,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    reserved: usize,
}

struct Entry {
    message: Message,
    /// What the quota counted for it.
    bytes: u64,
    lease: u64,
}

impl Queue {
    fn depth(&self) -> usize {
        self.entries.len() + self.reserved
    }
}

impl Index {
    pub fn new(limits: Limits, journal: mpsc::Sender<Job>) -> Self {
        let (queues, waiters, leases, lease_ends) = Default::default();
        Self {
            queues,
            waiters,
            leases,
            lease_ends,
            alarm: Instant::now(),
            quota: Quota::new(limits),
            tickets: 0,
            journal,
        }
    }

    pub fn reserve(&mut self, name: &Arc<QueueName>, bytes: u64, free: u64) -> Result<(), Refusal> {
        self.expire(name);
        let depth = self.queues.get(name).map_or(0, Queue::depth);
        if depth >= self.quota.limits.depth {
            return Err(Refusal::QueueFull);
        }
        self.quota.check(name, bytes, depth == 0, free).map(|()| self.reserve_regardless(name, bytes))
    }

    /// What was accepted under higher limits is still owed.
    pub fn reserve_regardless(&mut self, name: &Arc<QueueName>, bytes: u64) {
        let queue = self.queues.entry(name.clone()).or_default();
        self.quota.add(name, bytes, queue.depth() == 0);
        queue.reserved += 1;
    }

    pub fn unreserve(&mut self, name: &QueueName, bytes: u64) {
        if let Some(queue) = self.queues.get_mut(name) {
            queue.reserved -= 1;
            self.quota.remove(name, bytes, queue.depth() == 0);
            self.forget_if_unused(name);
        }
    }

    /// Turns a reservation of `bytes` into a message.
    pub fn insert(&mut self, name: &Arc<QueueName>, message: Message, bytes: u64) {
        let queue = self.queues.get_mut(name).expect("a reservation keeps its queue");
        queue.reserved -= 1;
        queue.entries.push_back(Entry { message, bytes, lease: UNLEASED });
        self.wake_one(name);
        metrics::MESSAGES.add(1);
    }

    pub fn take(&mut self, name: &Arc<QueueName>, lease: u64, read: Read) -> Vec<Message> {
        let now = Instant::now();
        self.lapse_leases(now);
        self.expire(name);
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let entries = self.queues.get_mut(name).into_iter().flat_map(|queue| &mut queue.entries);
        for entry in entries.filter(|entry| entry.lease == UNLEASED).take(read.max_count) {
            bytes += u64::from(entry.message.len);
            if bytes > read.max_bytes && !messages.is_empty() {
                break;
            }
            entry.lease = lease;
            messages.push(entry.message);
        }
        if let Some(duration) = read.lease.filter(|_| !messages.is_empty()) {
            self.leases.insert(lease, (now + duration, name.clone()));
            self.lease_ends.insert((now + duration, lease));
        }
        messages
    }

    pub fn ack(&mut self, name: &QueueName, lease: u64) -> Option<usize> {
        self.lapse_leases(Instant::now());
        self.leases.get(&lease).filter(|(_, leased)| **leased == *name)?;
        self.end_lease(lease);
        Some(self.collect(name, lease))
    }

    pub fn collect(&mut self, name: &QueueName, lease: u64) -> usize {
        let count = self.remove(name, |entry| entry.lease == lease);
        metrics::COLLECTED.add(count);
        count
    }

    /// Whether the message was still there.
    pub fn discard(&mut self, name: &QueueName, key: u64) -> bool {
        self.remove(name, |entry| entry.message.key == key) > 0
    }

    /// Shows a lease's messages again, in their old places.
    pub fn release(&mut self, name: &Arc<QueueName>, lease: u64) {
        self.end_lease(lease);
        if let Some(queue) = self.queues.get_mut(name) {
            queue.entries.iter_mut().filter(|entry| entry.lease == lease).for_each(|entry| entry.lease = UNLEASED);
            self.wake_one(name);
        }
    }

    pub fn wait(&mut self, name: &Arc<QueueName>, wake: Wake) -> u64 {
        self.tickets += 1;
        self.waiters.insert((name.clone(), self.tickets), wake);
        metrics::HELD_POLLS.add(1);
        self.tickets
    }

    pub fn stop_waiting(&mut self, name: &Arc<QueueName>, ticket: u64) {
        metrics::HELD_POLLS.subtract(1);
        if self.waiters.remove(&(name.clone(), ticket)).is_none() {
            self.wake_one(name);
        }
    }

    pub fn lapse_leases(&mut self, now: Instant) {
        while let Some(&(_, lease)) = self.lease_ends.first().filter(|(end, _)| *end <= now) {
            let name = self.leases[&lease].1.clone();
            self.release(&name, lease);
            metrics::LEASES_LAPSED.add(1);
        }
    }

    /// Brings the alarm forward to the end of the next lease, and says whether it moved.
    pub fn advance_alarm(&mut self) -> bool {
        let earlier = self.lease_ends.first().map(|&(end, _)| end).filter(|&end| end < self.alarm);
        earlier.inspect(|&end| self.alarm = end).is_some()
    }

    pub fn sweep(&mut self) {
        let filled = self.queues.iter().filter(|(_, queue)| !queue.entries.is_empty());
        for name in filled.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.expire(&name);
        }
    }

    fn expire(&mut self, name: &QueueName) {
        let Some(oldest) = self.queues.get(name).and_then(|queue| queue.entries.front()) else { return };
        let cutoff = crate::unix_time().saturating_sub(self.quota.limits.retention).as_millis() as u64;
        if oldest.message.accepted <= cutoff {
            let count = self.remove(name, |entry| entry.message.accepted <= cutoff);
            metrics::EXPIRED.add(count);
            name.event("expired").with("count", count).emit();
        }
    }

    fn remove(&mut self, name: &QueueName, doomed: impl Fn(&Entry) -> bool) -> usize {
        let Some(queue) = self.queues.get_mut(name) else { return 0 };
        let (depth, mut removed) = (queue.depth(), Vec::new());
        queue.entries.retain(|entry| {
            let goes = doomed(entry);
            if goes {
                removed.push(entry.message);
                self.quota.remove(name, entry.bytes, removed.len() == depth);
            }
            !goes
        });
        self.forget_if_unused(name);
        let count = removed.len();
        metrics::MESSAGES.subtract(count);
        let _ = self.journal.send(Job::Remove(removed));
        count
    }

    /// One waiter is enough: when it is done with the queue, it wakes the next if anything is left.
    fn wake_one(&mut self, name: &Arc<QueueName>) {
        let has_unleased = |queue: &Queue| queue.entries.iter().rev().any(|entry| entry.lease == UNLEASED);
        let first = self.waiters.range((name.clone(), 0)..).next().map(|(key, _)| key.clone());
        let first = first.filter(|key| key.0 == *name && self.queues.get(name).is_some_and(has_unleased));
        if let Some(wake) = first.and_then(|key| self.waiters.remove(&key)) {
            wake();
        }
    }

    fn end_lease(&mut self, lease: u64) {
        if let Some((end, _)) = self.leases.remove(&lease) {
            self.lease_ends.remove(&(end, lease));
        }
    }

    fn forget_if_unused(&mut self, name: &QueueName) {
        if self.queues.get(name).is_some_and(|queue| queue.depth() == 0) {
            self.queues.remove(name);
        }
    }
}
