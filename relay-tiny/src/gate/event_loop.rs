//! The gate's loop: accepts, gives connections their turns, fills the lanes and keeps the budgets.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::connection::{Connection, Context, Id, Need};
use super::crowd::Crowd;
use super::lanes::{self, BySpeed, Exchanges, LANES, Lanes};
use super::turns::Turns;
use super::{Application, Limits, Origin, Party};
use crate::refusal::Refusal;
use crate::{lock, metrics};

const REMOTE: usize = LANES;
const LISTENERS: usize = LANES + 1;
const FIRST_CONNECTION: usize = LANES + 2;

const SCRATCH: usize = 128 << 10;
/// Few enough that a flood cannot push out a newcomer before its head is read.
const ACCEPTS_A_TURN: usize = 16;
/// Turns given to connections with work left, before the gate looks for events again.
const TURNS_A_ROUND: usize = 16;
/// Deadlines are checked together, at most this often.
const TICK: Duration = Duration::from_millis(50);
/// How long replies may take once the relay is stopping.
const DRAIN: Duration = Duration::from_millis(650);

pub struct Gate<A: Application> {
    application: Arc<A>,
    limits: Limits,
    poll: Poll,
    remote: Remote,
    listeners: Vec<TcpListener>,
    accept_at: Option<Instant>,
    lanes: Lanes<A::Upload>,
    connections: Slab<Entry<A::Upload>>,
    serial: u64,
    crowd: Crowd,
    weight: usize,
    quick: Turns,
    slow: Turns,
    unfinished: Turns,
    check_at: Option<Instant>,
    stop_at: Option<Instant>,
    scratch: Box<[u8]>,
}

/// A connection, and what the gate's totals last counted for it.
struct Entry<U> {
    connection: Connection<U>,
    serial: u64,
    party: Party,
    weight: usize,
    unfinished: bool,
}

/// How other threads reach the gate.
#[derive(Clone)]
pub struct Remote(Arc<(mio::Waker, Mutex<Vec<Notice>>)>);

enum Notice {
    Wake(Id),
    Reload,
    Stop,
}

impl Remote {
    pub(super) fn wake(&self, id: Id) {
        self.send(Notice::Wake(id));
    }

    /// Makes the gate ask the application for its limits again.
    pub fn reload(&self) {
        self.send(Notice::Reload);
    }

    /// Makes the gate answer what it holds and return.
    pub fn stop(&self) {
        self.send(Notice::Stop);
    }

    fn send(&self, notice: Notice) {
        let (waker, notices) = &*self.0;
        let mut notices = lock(notices);
        notices.push(notice);
        if notices.len() == 1 {
            drop(notices);
            waker.wake().expect("the gate's own descriptor is open");
        }
    }
}

impl<A: Application> Gate<A> {
    /// The lanes are joined in `directory` or, if that is full or its path too long for a socket, in
    /// the system's temporary one.
    pub fn new(
        application: Arc<A>,
        listeners: Vec<std::net::TcpListener>,
        directory: &Path,
    ) -> io::Result<(Self, BySpeed<Exchanges<A::Upload>>)> {
        let poll = Poll::new()?;
        let remote = Remote(Arc::new((mio::Waker::new(poll.registry(), Token(REMOTE))?, Mutex::default())));
        let (lanes, exchanges) =
            lanes::open(directory, remote.clone()).or_else(|_| lanes::open(&std::env::temp_dir(), remote.clone()))?;
        lanes.register(poll.registry())?;
        let listen = |listener: std::net::TcpListener| {
            listener.set_nonblocking(true)?;
            let mut listener = TcpListener::from_std(listener);
            poll.registry().register(&mut listener, Token(LISTENERS), Interest::READABLE).map(|()| listener)
        };
        let gate = Self {
            limits: application.limits(),
            application,
            listeners: listeners.into_iter().map(listen).collect::<io::Result<_>>()?,
            poll,
            remote,
            accept_at: None,
            lanes,
            connections: Slab::new(),
            serial: 0,
            crowd: Crowd::default(),
            weight: 0,
            quick: Turns::default(),
            slow: Turns::default(),
            unfinished: Turns::default(),
            check_at: None,
            stop_at: None,
            scratch: vec![0; SCRATCH].into(),
        };
        Ok((gate, exchanges))
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Serves until it is told to stop.
    pub fn run(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.has_stopped() {
            match self.poll.poll(&mut events, self.patience()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            // Every departure is noted before any reply is written or any slot reused.
            for event in &events {
                let slot = event.token().0.checked_sub(FIRST_CONNECTION);
                if let Some(entry) = slot.and_then(|slot| self.connections.get_mut(slot)) {
                    entry.connection.note(event);
                }
            }
            for event in &events {
                self.handle(event.token())?;
                self.fill_lanes()?;
            }
            for _ in 0..TURNS_A_ROUND {
                let Some(id) = self.unfinished.pop() else { break };
                if let Some(entry) = find(&mut self.connections, id) {
                    entry.unfinished = false;
                    self.step(id, Connection::advance);
                }
            }
            let now = Instant::now();
            if self.accept_at.take_if(|at| *at <= now).is_some() {
                self.accept(now);
            }
            if self.check_at.take_if(|at| *at <= now).is_some() {
                self.check_deadlines(now);
            }
            self.shed_weight();
            self.fill_lanes()?;
            metrics::CONNECTIONS.set(self.connections.len() as u64);
        }
        Ok(())
    }

    fn has_stopped(&self) -> bool {
        let owes = || self.connections.iter().any(|(_, entry)| entry.connection.is_owed_a_reply());
        self.stop_at.is_some_and(|at| at <= Instant::now() || !owes())
    }

    fn patience(&self) -> Option<Duration> {
        if !self.unfinished.is_empty() {
            return Some(Duration::ZERO);
        }
        let next = [self.accept_at, self.check_at, self.stop_at].into_iter().flatten().min();
        next.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn handle(&mut self, Token(token): Token) -> io::Result<()> {
        match token {
            ..LANES => {
                if let Some(answer) = self.lanes.receive(token, &mut self.scratch)? {
                    self.step(answer.id, |connection, context| match connection.answer(answer, context) {
                        Need::Turn => connection.advance(context),
                        need => need,
                    });
                }
            }
            REMOTE => {
                let notices = mem::take(&mut *lock(&self.remote.0.1));
                notices.into_iter().for_each(|notice| self.obey(notice));
            }
            LISTENERS => self.accept_at = Some(Instant::now()),
            _ => {
                let slot = token - FIRST_CONNECTION;
                if let Some(&Entry { serial, party, .. }) = self.connections.get(slot) {
                    // Strangers wait in line by address, since a forged token takes time to refuse.
                    self.step(Id { serial, slot }, |connection, context| match party {
                        Party::Known { .. } => connection.advance(context),
                        Party::Stranger { .. } => Need::Turn,
                    });
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, notice: Notice) {
        match notice {
            Notice::Wake(id) => self.step(id, |connection, _| connection.wake()),
            Notice::Reload => self.limits = self.application.limits(),
            Notice::Stop => {
                self.stop_at.get_or_insert(Instant::now() + DRAIN);
                self.listeners.clear();
                for id in self.select(Connection::is_held) {
                    self.step(id, |connection, _| connection.wake());
                }
            }
        }
    }

    /// Lets a connection act, if it is still open, then gives it what it needs and updates the totals.
    fn step(&mut self, id: Id, act: impl FnOnce(&mut Connection<A::Upload>, &mut Context<'_, A>) -> Need) {
        let Some(entry) = find(&mut self.connections, id) else { return };
        let (application, now, stopping) = (&*self.application, Instant::now(), self.stop_at.is_some());
        let overdue = entry.connection.is_held() && entry.connection.deadline <= Some(now);
        let mut context = Context { application, limits: &self.limits, scratch: &mut self.scratch, now, stopping };
        let need = act(&mut entry.connection, &mut context);

        let (party, weight) = (entry.connection.party, entry.connection.weight());
        self.weight = self.weight + weight - mem::replace(&mut entry.weight, weight);
        if party != entry.party {
            self.crowd.leave(mem::replace(&mut entry.party, party), id);
            self.crowd.join(party, id);
        }
        if let Some(deadline) = entry.connection.deadline {
            let at = deadline.max(now + TICK);
            self.check_at = Some(self.check_at.map_or(at, |earlier| earlier.min(at)));
        }
        match need {
            Need::Turn if !mem::replace(&mut entry.unfinished, true) => self.unfinished.push(party, id),
            Need::Turn | Need::Wait => {}
            Need::Lane if overdue => self.quick.push_overdue(id),
            Need::Lane if entry.connection.request().is_some_and(|request| request.slow) => self.slow.push(party, id),
            Need::Lane => self.quick.push(party, id),
            Need::Close => {
                self.weight -= weight;
                self.crowd.leave(party, id);
                self.connections.remove(id.slot);
            }
        }
    }

    fn fill_lanes(&mut self) -> io::Result<()> {
        loop {
            let slow = self.lanes.has_room(true).then(|| self.slow.pop()).flatten();
            slow.map_or(Ok(()), |id| self.send(id))?;
            let quick = self.lanes.has_room(false).then(|| self.quick.pop()).flatten();
            quick.map_or(Ok(()), |id| self.send(id))?;
            if slow.or(quick).is_none() {
                return Ok(());
            }
        }
    }

    fn send(&mut self, id: Id) -> io::Result<()> {
        let Some(Entry { connection, .. }) = find(&mut self.connections, id) else { return Ok(()) };
        let origin = connection.origin;
        connection.request().map_or(Ok(()), |request| self.lanes.send(id, origin, request, self.stop_at.is_none()))
    }

    fn accept(&mut self, now: Instant) {
        for listener in 0..self.listeners.len() {
            let mut left = ACCEPTS_A_TURN;
            let again = loop {
                match self.listeners[listener].accept() {
                    Ok((socket, peer)) => {
                        self.open(socket, Origin { address: peer.ip().to_canonical(), listener: listener as u8 }, now);
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break None,
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    // The system is out of descriptors or memory. The connection waits in the backlog.
                    Err(_) => break Some(now + TICK),
                }
                left -= 1;
                if left == 0 {
                    break Some(now);
                }
            };
            self.accept_at = self.accept_at.into_iter().chain(again).min();
        }
    }

    /// A newcomer is never the one turned away: it may be the only honest client at its address.
    fn open(&mut self, mut socket: TcpStream, origin: Origin, now: Instant) {
        let party = Party::at(origin.address);
        if self.crowd.count(party) >= self.limits.address_connections {
            self.dismiss(self.crowd.oldest(party), Refusal::AddressBusy);
        } else if self.connections.len() >= self.limits.connections {
            self.dismiss(self.crowd.most_expendable(), Refusal::RelayBusy);
        }
        self.serial += 1;
        let id = Id { serial: self.serial, slot: self.connections.vacant_key() };
        let (token, interest) = (Token(FIRST_CONNECTION + id.slot), Interest::READABLE | Interest::WRITABLE);
        if socket.set_nodelay(true).and_then(|()| self.poll.registry().register(&mut socket, token, interest)).is_ok() {
            let connection = Connection::new(socket, origin, now + self.limits.head_timeout);
            self.connections.insert(Entry { connection, serial: id.serial, party, weight: 0, unfinished: false });
            self.crowd.join(party, id);
            self.step(id, Connection::advance);
        }
    }

    fn dismiss(&mut self, id: Option<Id>, refusal: Refusal) {
        if let Some(id) = id {
            self.step(id, |connection, _| connection.dismiss(refusal));
        }
    }

    fn check_deadlines(&mut self, now: Instant) {
        let is_due = |connection: &Connection<A::Upload>| connection.deadline.is_some_and(|deadline| deadline <= now);
        for id in self.select(is_due) {
            // One more try first: the delay may be the relay's, and a socket takes writes before it says so.
            self.step(id, |connection, context| match connection.advance(context) {
                Need::Wait | Need::Turn if is_due(connection) => connection.time_out(),
                need => need,
            });
        }
        let next = self.connections.iter().filter_map(|(_, entry)| entry.connection.deadline).min();
        self.check_at = next.map(|deadline| deadline.max(now + TICK));
    }

    /// Over budget, drops strangers before known clients and the heaviest first, and makes enough room
    /// that it need not look again soon.
    fn shed_weight(&mut self) {
        if self.weight <= self.limits.buffer_bytes {
            return;
        }
        let mut ids = self.select(|connection| connection.weight() > 0);
        ids.sort_unstable_by_key(|id| {
            let entry = &self.connections[id.slot];
            (entry.party.group().is_some(), Reverse(entry.weight), id.serial)
        });
        for id in ids {
            if self.weight > self.limits.buffer_bytes / 8 * 7 {
                self.dismiss(Some(id), Refusal::RelayBusy);
            }
        }
    }

    fn select(&self, wanted: impl Fn(&Connection<A::Upload>) -> bool) -> Vec<Id> {
        let chosen = self.connections.iter().filter(|(_, entry)| wanted(&entry.connection));
        chosen.map(|(slot, entry)| Id { serial: entry.serial, slot }).collect()
    }
}

fn find<U>(connections: &mut Slab<Entry<U>>, id: Id) -> Option<&mut Entry<U>> {
    connections.get_mut(id.slot).filter(|entry| entry.serial == id.serial)
}
