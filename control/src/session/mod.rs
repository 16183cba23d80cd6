//! One command's dealings with one station: sending, then waiting while the link is kept going.
//!
//! Whichever command a reply reaches files it, so a session learns what happened from the files
//! and not from its own polls.

mod follow;
mod requests;

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

pub use follow::Patience;
pub use requests::sent_but;
use seal_bin::relay::{Backoff, Call, Complaints, Polls, Trouble};
use seal_bin::{Failure, Result};

use crate::link::{Link, now};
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
    polls: Polls,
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

impl Session {
    pub fn new(mailbox: Mailbox) -> Self {
        Self {
            mailbox,
            tick: Duration::from_millis(40),
            is_one_of_many: false,
            events: channel(),
            poll_at: Some(Instant::now()),
            polls: Polls::default(),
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
    pub fn collect_waiting(&mut self) -> Result<(), Problem> {
        let (began, mut rubbish) = (Instant::now(), 0);
        loop {
            let mut news = Vec::new();
            let polled = self.mailbox.collect(false, self.polls, &mut |item| news.push(item));
            rubbish += news.iter().filter(|item| matches!(item, News::Rubbish(_))).count();
            news.into_iter().for_each(|item| self.hear(item));
            // A step that is running never lets its queue stay empty, and nor need a flood.
            let is_enough =
                |count| count == 0 || rubbish > 512 || (count < 3 && began.elapsed() > Duration::from_secs(1));
            match polled {
                Ok(count) if is_enough(count) => return Ok(()),
                Ok(_) => self.polls.succeeded(),
                Err(Problem::Relay(trouble)) if !self.polls.keep_failing() && !trouble.needs_a_person() => {
                    thread::sleep(self.polls.failed(&trouble));
                }
                Err(problem) => return Err(problem),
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

    /// Posts what is due, keeps one poll held, and waits for an event or a tick.
    pub fn turn(&mut self, link: Link) -> Result<()> {
        self.post_due(link)?;
        if self.poll_at.take_if(|at| *at <= Instant::now()).is_some() {
            let (mailbox, polls, sender) = (self.mailbox.clone(), self.polls, self.sender());
            let poll = move || {
                let began = Instant::now();
                let polled = mailbox.collect(true, polls, &mut |news| drop(sender.send(Event::Delivered(news))));
                let _ = sender.send(Event::Polled(began, polled));
            };
            seal_bin::link_thread().spawn(poll).map_err(|error| {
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
                self.poll_at = Some(Instant::now() + self.polls.failed(&trouble));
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

    pub fn mention(&mut self, notice: Failure) {
        if !self.is_one_of_many {
            self.hear(News::Notice(notice));
        }
    }
}
