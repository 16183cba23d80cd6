//! One command's dealings with one station: sending, then waiting while the link is kept going.
//!
//! Whichever command a reply reaches files it, so a session learns what happened from the files
//! and not from its own polls.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use seal_bin::relay::{Backoff, Call, Complaints, LeaseLength, Trouble};
use seal_bin::{Failure, Result};
use seal_core::link::{Activity, MAX_OPEN, Order, Request, RunId, SubmitError};

use crate::link::{Link, now};
use crate::logs::{Piece, Record};
use crate::mailbox::{Mailbox, News, Problem};
use crate::screen;

/// How long a station may take to answer before it counts as silent.
pub const SILENCE: Duration = Duration::from_secs(10);
/// How long a request may wait for its turn, unless the engineer says otherwise.
pub const DEFAULT_LIFE: Duration = Duration::from_secs(24 * 3600);

pub struct Session {
    pub mailbox: Mailbox,
    /// How often to look for what other commands have filed.
    pub tick: Duration,
    /// Whether to keep quiet about waiting, as one of a fleet.
    pub is_one_of_many: bool,
    events: (Sender<Event>, Receiver<Event>),
    /// When the next poll may begin; `None` while one is held.
    poll_at: Option<Instant>,
    lease: LeaseLength,
    polls: Backoff,
    posts: Backoff,
    complaints: Complaints,
    /// The trouble that the last call met, if any.
    outage: Option<Trouble>,
    said: HashSet<String>,
    greeted: bool,
    is_cancelling: bool,
    cancel_is_lost: bool,
    pub interrupts: u32,
}

pub enum Event {
    Delivered(News),
    Polled(Instant, Result<usize, Problem>),
    Interrupted,
}

/// When [`Session::follow`] stops waiting for an answer.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub until: Option<Instant>,
    /// Stop once the station is silent.
    pub while_answering: bool,
}

impl Session {
    pub fn new(mailbox: Mailbox) -> Self {
        Self {
            mailbox,
            tick: Duration::from_millis(40),
            is_one_of_many: false,
            events: channel(),
            poll_at: Some(Instant::now()),
            lease: LeaseLength::default(),
            polls: Backoff::default(),
            posts: Backoff::default(),
            complaints: Complaints::default(),
            outage: None,
            said: HashSet::new(),
            greeted: false,
            is_cancelling: false,
            cancel_is_lost: false,
            interrupts: 0,
        }
    }

    /// For waking this session from a signal handler.
    pub fn sender(&self) -> Sender<Event> {
        self.events.0.clone()
    }

    /// Takes in whatever is waiting at the relay. Fails if the relay cannot be had within a few seconds.
    pub fn collect_waiting(&mut self) -> Result<()> {
        let (began, mut rubbish) = (Instant::now(), 0);
        loop {
            let mut news = Vec::new();
            let polled = self.mailbox.collect(false, &self.lease, &mut |item| news.push(item));
            rubbish += news.iter().filter(|item| matches!(item, News::Rubbish(_))).count();
            news.into_iter().for_each(|item| self.hear(item));
            // A step that is running never lets its queue stay empty, and nor need a flood.
            let is_enough =
                |count| count == 0 || rubbish > 512 || (count < 3 && began.elapsed() > Duration::from_secs(1));
            match polled {
                Ok(count) if is_enough(count) => return Ok(()),
                Ok(_) => self.polls.succeeded(),
                Err(Problem::Local(failure)) => return Err(failure),
                Err(Problem::Relay(trouble)) if self.polls.is_persistent() || trouble.needs_a_person() => {
                    return Err(trouble.failure());
                }
                Err(Problem::Relay(trouble)) => thread::sleep(self.poll_failed(&trouble)),
            }
        }
    }

    /// Collects what is waiting, and tells the station so.
    pub fn sync(&mut self) -> Result<()> {
        self.collect_waiting()?;
        self.finish()
    }

    /// Posts what is owed now, since this command will not be there later.
    pub fn finish(&mut self) -> Result<()> {
        let mut link = self.mailbox.lock()?;
        link.control.hurry();
        self.post_due(link)
    }

    /// Puts a request in the outbox and posts it. It waits until `until` for a station that has yet to make an offer.
    pub fn submit(&mut self, order: &Order<'_>, life: Option<Duration>, until: Option<Instant>) -> Result<RunId> {
        let station = self.mailbox.station.clone();
        if self.mailbox.lock()?.peer.revoked {
            return Err(Failure::new(format_args!("{station} has been revoked"))
                .next(format_args!("to bring it back: heliograph plant {station} --replace")));
        }
        self.collect_waiting()?;
        if self.greeted {
            // Its epoch may be gone. Finding that out first keeps this request from being in doubt.
            self.ping(Duration::from_secs(3))?;
        }
        let (began, mut has_pinged) = (Instant::now(), false);
        loop {
            let mut link = self.mailbox.lock()?;
            let is_enrolled = link.peer.key.is_some();
            let is_full = link.control.open().count() >= MAX_OPEN;
            if !std::mem::replace(&mut has_pinged, true) {
                link.control.ping(&mut link.desk, now())?;
            }
            let submitted = match (is_enrolled && link.control.is_bound(), is_full) {
                (false, _) => Err(SubmitError::Unbound),
                (true, true) => Err(SubmitError::Full),
                (true, false) => self.mailbox.submit(&mut link, order.clone(), life),
            };
            let why = match submitted {
                Ok(id) => return self.post_due(link).map(|()| id),
                Err(SubmitError::Desk(failure)) => return Err(failure),
                Err(SubmitError::TooLarge(limit)) => {
                    return Err(Failure::new(format_args!(
                        "the request is larger than the {limit} bytes that {station} takes"
                    ))
                    .next("shorten the script or its variables"));
                }
                Err(SubmitError::Full) => Failure::new(format_args!("too many requests to {station} are unanswered"))
                    .next("`heliograph status` lists them"),
                Err(SubmitError::Unbound) if is_enrolled => {
                    Failure::new(format_args!("{station} has yet to answer this control"))
                        .next("start heliograph-station there; `heliograph-station check` finds what stops it")
                }
                Err(SubmitError::Unbound) => Failure::new(format_args!("{station} has not enrolled yet"))
                    .next("run `heliograph-station enrol CODE` there"),
            };
            if self.interrupts > 0 || until.is_some_and(|until| Instant::now() >= until) {
                return Err(Failure { cause: format!("nothing was sent: {}", why.cause), ..why });
            }
            if began.elapsed() > Duration::from_secs(2) {
                self.mention(Failure { cause: format!("waiting: {}", why.cause), ..why });
            }
            self.turn(link)?;
        }
    }

    /// Waits until the relay has every request. If it will not take them, withdraws `id`, so that
    /// a request that was reported as not sent does not run when some later command sends it.
    pub fn see_queued(&mut self, id: RunId) -> Result<()> {
        let until = Instant::now() + SILENCE;
        loop {
            let link = self.mailbox.lock()?;
            if link.control.is_sent() || !link.control.is_undelivered(id) {
                return Ok(());
            }
            if Instant::now() >= until || self.posts.is_persistent() {
                self.cancel(link, id)?;
                let why = self.outage.as_ref().map_or_else(
                    || Failure::new("the station has been silent for too many messages").next("start it again"),
                    Trouble::failure,
                );
                return Err(Failure {
                    cause: format!("{id} is not queued, and has been cancelled: {}", why.cause),
                    ..why
                });
            }
            self.turn(link)?;
        }
    }

    pub fn cancel(&mut self, mut link: Link, id: RunId) -> Result<()> {
        let request = Request { id, issued: now().monotonic / 1000, expires: Request::NEVER, order: Order::Cancel };
        (self.is_cancelling, self.cancel_is_lost) = (true, false);
        link.control.ping(&mut link.desk, now())?;
        match link.control.submit(&mut link.desk, &request) {
            Ok(()) => self.post_due(link),
            Err(SubmitError::Desk(failure)) => Err(failure),
            Err(_) => Err(Failure::new("the cancellation cannot be sent until the station answers")
                .next("try again when `heliograph stations --ping` shows it")),
        }
    }

    /// Prepares to follow a run that an earlier command sent: the ping makes the station send what it has held back.
    pub fn resume(&mut self, id: RunId) -> Result<()> {
        let record = self.mailbox.shelf().existing(id)?;
        if record.is_answered() {
            return Ok(());
        } else if record.outcome.is_some() {
            // It is in doubt, unless its answer has come since.
            return self.sync();
        }
        let mut link = self.mailbox.lock()?;
        link.control.ping(&mut link.desk, now())
    }

    /// Whether the station answers within `patience`.
    pub fn ping(&mut self, patience: Duration) -> Result<bool> {
        let (asked, until) = (now().monotonic, Instant::now() + patience);
        let mut link = self.mailbox.lock()?;
        link.control.ping(&mut link.desk, now())?;
        while link.control.alive_at() < Some(asked) {
            if Instant::now() >= until || link.peer.key.is_none() || link.peer.revoked {
                return Ok(false);
            }
            self.turn(link)?;
            link = self.mailbox.lock()?;
        }
        Ok(true)
    }

    /// Gives `show` the log of `id` as it arrives. Returns its record, which has no outcome if
    /// patience ran out. The first interrupt cancels the request, and the second stops waiting.
    pub fn follow(
        &mut self,
        id: RunId,
        patience: Patience,
        show: &mut dyn FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<Record> {
        let (shelf, station) = (self.mailbox.shelf(), self.mailbox.station.clone());
        let mut reader = shelf.reader(id);
        let began = now().monotonic;
        let mut pulse = Pulse { heard: began, asked: None, was_silent: false };
        loop {
            // The record is read first: if it has an outcome, the log before it is whole.
            let record = shelf.existing(id)?;
            if reader.read_new(show)? {
                pulse.heard = now().monotonic;
            }
            let is_out_of_time = patience.until.is_some_and(|until| Instant::now() >= until);
            if record.outcome.is_some() || is_out_of_time || self.interrupts > 1 {
                return self.finish().map(|()| record);
            }
            let mut link = self.mailbox.lock()?;
            if link.control.is_bound() && (self.cancel_is_lost || (self.interrupts == 1 && !self.is_cancelling)) {
                self.mention(Failure::new(format_args!(
                    "cancelling {id}; press Ctrl-C again to leave without the station's answer"
                )));
                self.cancel(link, id)?;
                continue;
            }
            if !link.control.open().any(|open| open == id) && shelf.existing(id)?.outcome.is_none() {
                link.control.adopt(&mut link.desk, id)?;
            }
            let is_fresh = link.control.alive_at() >= Some(began.saturating_sub(1000));
            let status = link.control.status().filter(|_| is_fresh);
            if let Some(fault) = status
                .and_then(|status| status.fault)
                .filter(|_| link.control.is_undelivered(id) && pulse.heard >= began + 1000)
            {
                self.cancel(link, id)?;
                let cause = format!(
                    "{station} has not run {id}, because it cannot record the request: {fault}; the request is cancelled"
                );
                return Err(Failure::new(cause)
                    .next("somebody at the machine must mend the disk")
                    .code(crate::logs::REFUSED));
            }
            if pulse.is_silent(&mut link)? {
                let has_stopped = link.control.status().is_some_and(|status| status.activity == Activity::Stopped);
                let state = if has_stopped {
                    "has stopped"
                } else if self.outage.is_some() {
                    "cannot be reached"
                } else {
                    "is not answering: it is down or cut off"
                };
                if !std::mem::replace(&mut pulse.was_silent, true) && !self.is_one_of_many {
                    let waits = if record.started.is_some() {
                        "the rest of the log arrives"
                    } else {
                        "the request runs, unless it has expired,"
                    };
                    screen::say(Failure::new(format_args!("{station} {state}")).next(format_args!(
                        "{waits} when it is back; `heliograph watch {id}` picks it up at any time"
                    )));
                }
                if patience.while_answering || self.interrupts > 0 {
                    return Ok(record);
                }
            } else if std::mem::take(&mut pulse.was_silent) {
                screen::say(format_args!("{station} is answering again"));
            }
            self.turn(link)?;
        }
    }

    /// Sends an order that acts on receipt, and returns the station's reply.
    pub fn ask(&mut self, order: &Order<'_>, life: Option<Duration>, patience: Duration) -> Result<String> {
        self.try_asking(order, life, patience)?
    }

    /// As [`ask`](Self::ask), with the station's refusal kept apart from its silence.
    pub fn try_asking(
        &mut self,
        order: &Order<'_>,
        life: Option<Duration>,
        patience: Duration,
    ) -> Result<Result<String>> {
        let until = Some(Instant::now() + patience);
        let id = self.submit(order, life, until)?;
        self.see_queued(id)?;
        let mut reply = Vec::new();
        let record = self.follow(id, Patience { until, ..Patience::default() }, &mut |piece| {
            reply.extend(piece.bytes.iter().take((1_usize << 20).saturating_sub(reply.len())));
            Ok(())
        })?;
        let station = &record.station;
        match (&record.outcome, order) {
            (None, Order::Trust { change: None } | Order::ListSteps | Order::NextKey) => {
                Err(Failure::new(format_args!("{station} has not answered, and nothing has been changed"))
                    .next("run this again when `heliograph stations --ping` shows it"))
            }
            (None, _) => Err(Failure::new(format_args!("{station} has not confirmed, so it is not done yet")).next(
                format_args!(
                    "the request is queued, and acts when the station reads it; `heliograph watch {id}` waits for that"
                ),
            )),
            _ if record.exit == Some(0) => Ok(Ok(String::from_utf8_lossy(&reply).into_owned())),
            _ => Ok(Err(record.complaint().unwrap_or_else(|| Failure::new("the station failed")).code(1))),
        }
    }

    /// Posts what is due, keeps one poll held, and waits for an event or a tick.
    fn turn(&mut self, link: Link) -> Result<()> {
        self.post_due(link)?;
        if self.poll_at.take_if(|at| *at <= Instant::now()).is_some() {
            let (mailbox, lease, sender) = (self.mailbox.clone(), self.lease, self.sender());
            let poll = move || {
                let began = Instant::now();
                let polled = mailbox.collect(true, &lease, &mut |news| drop(sender.send(Event::Delivered(news))));
                let _ = sender.send(Event::Polled(began, polled));
            };
            thread::Builder::new().spawn(poll).map_err(|error| {
                Failure::new(format_args!("cannot start a thread: {error}")).next("lower --parallel")
            })?;
        }
        let first = self.events.1.recv_timeout(self.tick).ok();
        let events: Vec<_> = first.into_iter().chain(self.events.1.try_iter()).collect();
        events.into_iter().try_for_each(|event| self.handle(event))
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Delivered(news) => self.hear(news),
            Event::Interrupted => self.interrupts += 1,
            Event::Polled(_, Err(Problem::Local(failure))) => return Err(failure),
            Event::Polled(_, Err(Problem::Relay(trouble))) => {
                self.note(Call::Poll, Some(trouble.clone()));
                self.poll_at = Some(Instant::now() + self.poll_failed(&trouble));
            }
            Event::Polled(began, Ok(count)) => {
                self.polls.succeeded();
                self.note(Call::Poll, None);
                // A relay that does not hold polls must not make this a busy loop.
                self.poll_at = Some(began + Duration::from_millis(if count == 0 { 250 } else { 0 }));
            }
        }
        Ok(())
    }

    fn poll_failed(&mut self, trouble: &Trouble) -> Duration {
        if *trouble == Trouble::LeaseLapsed {
            self.lease.lapsed();
        }
        self.polls.failed(trouble)
    }

    fn post_due(&mut self, link: Link) -> Result<()> {
        let was_due = link.control.deadline().is_some_and(|time| time <= now().monotonic);
        match self.mailbox.post_due(link, &mut |trouble| self.posts.failed(trouble)) {
            Ok(()) if was_due => {
                self.posts.succeeded();
                self.note(Call::Post, None);
            }
            Ok(()) => {}
            Err(Problem::Local(failure)) => return Err(failure),
            Err(Problem::Relay(trouble)) => self.note(Call::Post, Some(trouble)),
        }
        Ok(())
    }

    fn note(&mut self, call: Call, trouble: Option<Trouble>) {
        self.complaints.note(call, trouble.as_ref()).filter(|_| !self.is_one_of_many).inspect(|news| screen::say(news));
        self.outage = trouble.filter(|trouble| !matches!(trouble, Trouble::PollCut(_)));
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Notice(notice) | News::Rubbish(Some(notice))
                if self.said.len() < 16 && self.said.insert(notice.cause.clone()) =>
            {
                screen::say(notice)
            }
            News::Greeting => self.greeted = true,
            News::NewEpoch(notice) => {
                self.cancel_is_lost = self.is_cancelling;
                self.hear(News::Notice(notice));
            }
            _ => {}
        }
    }

    fn mention(&mut self, notice: Failure) {
        if !self.is_one_of_many {
            self.hear(News::Notice(notice));
        }
    }
}

/// Tells a dead station from a quiet step, by asking it.
struct Pulse {
    heard: u64,
    asked: Option<u64>,
    was_silent: bool,
}

impl Pulse {
    fn is_silent(&mut self, link: &mut Link) -> Result<bool> {
        let (now, silence) = (now(), SILENCE.as_millis() as u64);
        self.heard = self.heard.max(link.control.alive_at().unwrap_or(0));
        self.asked = self.asked.filter(|&asked| asked > self.heard);
        // Sooner while the station does not have every request, so that a fault there shows at once.
        let quiet = if link.control.outbox().base() == link.control.outbox().end() { silence / 2 } else { 1000 };
        if self.asked.is_none() && now.monotonic >= self.heard + quiet {
            self.asked = Some(now.monotonic);
            link.control.ping(&mut link.desk, now)?;
        }
        Ok(self.asked.is_some_and(|asked| now.monotonic >= asked + silence))
    }
}
