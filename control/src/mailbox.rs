//! Carries one link's messages between its state on disk and the relay.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use seal_bin::relay::{Polls, PostBody, Trouble};
use seal_bin::{Because, Failure, Result, keys};
use seal_core::envelope::{MAX_SPAN, OVERHEAD, Refusal};
use seal_core::framing::{self, Delivery};
use seal_core::link::{
    self, Enrolment, MemoryOutbox, Opened, Order, Receipt, Rejection, Request, RunId, SubmitError, queue_tag,
};
use seal_core::{Direction, Name, Verified};

use crate::estate::Estate;
use crate::link::{Link, State, now};
use crate::logs::{Record, Shelf};
use crate::peer::Peer;
use crate::stock;

/// A span of firmware's smallest frames, with their heads and tags.
const MAX_SEALED: usize = MAX_SPAN + MAX_SPAN / 16;
/// Messages in one poll's answer. It bounds what a crash leaves hidden under a lease.
const BATCH: usize = 16;

#[derive(Clone)]
pub struct Mailbox {
    pub estate: Arc<Estate>,
    pub station: Name,
    /// Whether the station is pinned as v1.
    pub is_stock: bool,
    token: String,
    has_confirmed: Arc<AtomicBool>,
    /// Passed from poll to poll, since each has a thread of its own and would otherwise leave one in every heap.
    spare_buffer: Arc<Mutex<Option<Vec<u8>>>>,
}

/// Why an exchange failed: something that may pass, or something that will not.
pub enum Problem {
    Relay(Trouble),
    Local(Failure),
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::Local(failure)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::Relay(trouble) => trouble.failure(),
            Problem::Local(failure) => failure,
        }
    }
}

/// What a delivery meant, beyond what it added to the logs.
pub enum News {
    Nothing,
    Rubbish(Option<Failure>),
    /// The station says that it has started with no epoch.
    Greeting,
    /// Whatever the station had not reported is gone from the outbox.
    NewEpoch(Failure),
    Notice(Failure),
}

impl Mailbox {
    pub fn new(estate: &Arc<Estate>, station: &Name) -> Result<Self> {
        let peer = Peer::load(estate, station)?;
        let token = peer.token.filter(|_| peer.member).or(peer.control_token).unwrap_or_else(|| estate.own_token());
        Ok(Self {
            estate: estate.clone(),
            station: station.clone(),
            is_stock: peer.is_stock,
            token,
            has_confirmed: Arc::default(),
            spare_buffer: Arc::default(),
        })
    }

    pub fn lock(&self) -> Result<Link> {
        Link::lock(&self.estate, &self.station)
    }

    pub fn shelf(&self) -> Shelf {
        Shelf::new(&self.estate, &self.station)
    }

    /// One poll. Each delivery is saved or refused before the relay is told to delete it. Returns how many there were.
    pub fn collect(&self, hold: bool, polls: Polls, tell: &mut dyn FnMut(News)) -> Result<usize, Problem> {
        let queue = self.replies()?;
        let url = format!("{queue}?{polls}&limit={BATCH}{}", if hold { "" } else { "&wait=0" });
        let (mut count, mut failure) = (0, None);
        let lease = self.read(&url, &mut |delivery, span| {
            count += 1;
            if failure.is_none() {
                failure = self.take(delivery, span).map(&mut *tell).err();
            }
        });
        failure.map_or(Ok(()), Err)?;
        if let Some(lease) = lease.map_err(Problem::Relay)? {
            self.estate
                .http
                .post(&format!("{queue}/ack"), &self.token, &framing::acknowledgement(&lease).concat(), 200)
                .map_err(Problem::Relay)?;
        }
        if self.is_stock {
            stock::file_due(self, &self.lock()?)?;
        }
        Ok(count)
    }

    /// Looks at what is waiting, and leaves it there. Returns why any of it would be refused.
    pub fn peek(&self) -> Result<Option<Failure>, Problem> {
        let (peer, mut finding) = (Peer::load(&self.estate, &self.station)?, None);
        let mut look = |delivery: Delivery<'_>, span: &mut [u8]| {
            if let Delivery::Message { seq, body } = delivery {
                finding = self.open(&peer, seq, body, span).err().and_then(|refusal| self.diagnose(&peer, refusal));
            }
        };
        self.read(&format!("{}?wait=0&lease=1ms&limit=4", self.replies()?), &mut look).map_err(Problem::Relay)?;
        Ok(finding)
    }

    /// Posts whatever is due, taking over a lock that the caller holds so that no other command posts it first.
    pub fn post_due(&self, mut link: Link, retry_in: &mut dyn FnMut(&Trouble) -> Duration) -> Result<(), Problem> {
        loop {
            let Some(key) = link.peer.key.filter(|_| !link.peer.revoked && !link.peer.is_stock) else { return Ok(()) };
            let Some(message) = link.control.transmit(&mut link.desk, now())? else { return Ok(()) };
            let body = PostBody::default().seal(
                &message,
                (&self.estate.identity, &key),
                &self.estate.place(&self.station),
                link.control.outbox(),
            )?;
            drop(link);
            let posted = self.post(&body);
            link = self.lock()?;
            if let Err(trouble) = posted {
                link.control.post_failed(
                    &mut link.desk,
                    &message,
                    now().monotonic + retry_in(&trouble).as_millis() as u64,
                )?;
                return Err(Problem::Relay(trouble));
            }
        }
    }

    /// Gives a request its log and its place in the outbox.
    pub fn submit(
        &self,
        link: &mut Link,
        order: Order<'_>,
        life: Option<Duration>,
    ) -> Result<RunId, SubmitError<Failure>> {
        let (id, issued) = (RunId { bytes: seal_bin::random() }, now().monotonic / 1000);
        let request =
            Request { id, issued, expires: life.map_or(Request::NEVER, |life| issued + life.as_secs()), order };
        // The log comes first, so that no crash leaves a request that nobody can look up.
        let shelf = self.shelf();
        shelf.save(&Record::new(&self.estate, &self.station, &request)).map_err(SubmitError::Desk)?;
        if matches!(request.order, Order::Step { .. }) {
            shelf.list(id).map_err(SubmitError::Desk)?;
        }
        link.control.submit(&mut link.desk, &request).map(|()| id).inspect_err(|_| shelf.remove(id))
    }

    fn replies(&self) -> Result<String> {
        let peer = Peer::load(&self.estate, &self.station)?;
        let tag = peer.key.filter(|_| peer.member).map(|key| queue_tag(self.estate.identity.public(), &key));
        Ok(self.estate.url.queue(&self.estate.place(&self.station), tag, Direction::ToControl))
    }

    pub fn post(&self, body: &[u8]) -> Result<(), Trouble> {
        let queue = self.estate.url.queue(&self.estate.place(&self.station), None, Direction::ToStation);
        self.estate.http.post(&queue, &self.token, body, 202)
    }

    /// Gives `deliver` each element of the answer, with a buffer to open it into.
    fn read(
        &self,
        url: &str,
        deliver: &mut dyn FnMut(Delivery<'_>, &mut [u8]),
    ) -> Result<Option<framing::Lease>, Trouble> {
        let room = framing::buffer_for(if self.is_stock { stock::MAX_SEALED } else { MAX_SEALED });
        let mut buffer =
            self.spare_buffer.lock().unwrap().take().unwrap_or_else(|| vec![0; room + MAX_SPAN + OVERHEAD]);
        let (text, span) = buffer.split_at_mut(room);
        let began = Instant::now();
        let answer = self.estate.http.get(url, Some(&self.token), |body| {
            framing::read_answer(body, text, &mut |delivery| deliver(delivery, span)).map_err(|error| match error {
                framing::Error::Malformed => Trouble::Impostor(200),
                framing::Error::Io(_) | framing::Error::Cut => Trouble::ReplyCut,
            })
        });
        *self.spare_buffer.lock().unwrap() = Some(buffer);
        answer.map_err(|trouble| trouble.after(began.elapsed()))
    }

    fn open<'b>(&self, peer: &Peer, seq: u64, sealed: &[u8], span: &'b mut [u8]) -> Result<Opened<'b>, Refusal> {
        let pinned = |sender: &_| peer.key.as_ref() == Some(sender) && !peer.revoked;
        link::open(
            &self.estate.identity,
            &self.estate.place(&self.station),
            Direction::ToControl,
            &pinned,
            (seq, sealed),
            span,
        )
    }

    fn take(&self, delivery: Delivery<'_>, span: &mut [u8]) -> Result<News> {
        let mut link = self.lock()?;
        let mut news = match delivery {
            Delivery::Message { seq, body } if link.peer.is_stock => stock::receive(self, &link, seq, body)?,
            Delivery::Message { seq, body } => self.receive(&mut link, seq, body, span)?,
            Delivery::Rubbish => News::Rubbish(None),
        };
        if let News::Rubbish(why) = &news {
            link.control.count_rubbish(&mut link.desk, 1)?;
            why.as_ref().inspect(|why| {
                link.note_refusal(Some(&format!("{}\n{}", why.cause, why.next.as_deref().unwrap_or_default())))
            });
        }
        while let Some((seq, path)) = link.due_early() {
            let sealed = fs::read(&path).cannot("read", &path)?;
            fs::remove_file(&path).cannot("remove", &path)?;
            self.receive(&mut link, seq, &sealed, span)?;
        }
        if let Err(failure) = self.confirm_enrolment(&mut link) {
            news = News::Notice(failure);
        }
        Ok(news)
    }

    fn receive(&self, link: &mut Link, seq: u64, sealed: &[u8], span: &mut [u8]) -> Result<News> {
        let message = match self.open(&link.peer, seq, sealed, span) {
            Ok(Opened::Message(message)) => message,
            Ok(Opened::Enrolment(enrolment)) => return self.enrol(link, &enrolment),
            Err(refusal) => return Ok(News::Rubbish(self.diagnose(&link.peer, refusal))),
        };
        link.note_refusal(None);
        let (station, receipt) = (&self.station, link.control.receive(&mut link.desk, &message, now())?);
        let notice = match receipt {
            Receipt::Early(position) => {
                link.keep_early(position, seq, sealed);
                return Ok(News::Nothing);
            }
            Receipt::Greeting => return Ok(News::Greeting),
            Receipt::Taken | Receipt::Stale | Receipt::Bound => return Ok(News::Nothing),
            Receipt::StateLost => Failure::new(format_args!("the link to {station} has started afresh, because one end lost its state")),
            Receipt::Replaced => Failure::new(format_args!("the link to {station} has started afresh: another machine is using this key, or this one's link state was restored"))
                .next("give each machine a key of its own, with `heliograph trust add`"),
        };
        link.forget_early();
        self.has_confirmed.store(false, Ordering::Relaxed);
        Ok(News::NewEpoch(notice))
    }

    fn enrol(&self, link: &mut Link, enrolment: &Verified<Enrolment>) -> Result<News> {
        let (station, fingerprint) = (&self.station, enrolment.station.fingerprint());
        let code = link.peer.code.filter(|(secret, _)| enrolment.knows(secret) && !link.peer.revoked);
        let Some((_, expires)) = code.filter(|_| keys::parse_peer(&enrolment.station.to_string(), "").is_ok()) else {
            let cause = format!("a machine tried to enrol as {station} with a code that is not the current one");
            return Ok(News::Rubbish(Some(
                Failure::new(cause).next("give it the code from the last `heliograph plant`"),
            )));
        };
        let (why, cause, next) = match link.peer.key {
            // It has no epoch, and will say so when asked.
            Some(key) if key == enrolment.station => {
                return link.control.ping(&mut link.desk, now()).map(|()| News::Greeting);
            }
            Some(_) => (
                Rejection::Used,
                format!("a second key, {fingerprint}, tried to use the code of {station}"),
                "read the pinned fingerprint back; if it is not the real station's, plant it again with --replace",
            ),
            None if now().monotonic / 1000 > expires => (
                Rejection::Lapsed,
                format!("{station} enrolled, but its code had lapsed"),
                "plant it again, and enrol with the new code",
            ),
            None => {
                *link.control = State::enrolled(&mut link.desk, enrolment)?;
                (link.peer.key, link.peer.refused) = (Some(enrolment.station), None);
                link.peer.save(&self.estate, station)?;
                let next = format!(
                    "have its operator read that back, then run `heliograph station verify {station} FINGERPRINT`"
                );
                return Ok(News::Notice(
                    Failure::new(format_args!("{station} has enrolled, with the fingerprint {fingerprint}")).next(next),
                ));
            }
        };
        link.peer.refused = Some(cause.clone());
        link.peer.save(&self.estate, station)?;
        let body = PostBody::default().seal(
            &enrolment.reject(why),
            (&self.estate.identity, &enrolment.station),
            &self.estate.place(station),
            &MemoryOutbox::<0>::default(),
        )?;
        // It goes on asking, so a rejection that is lost is sent again.
        let _ = self.post(&body);
        Ok(News::Notice(Failure::new(cause).next(next)))
    }

    /// Sends a pending station its lasting token, unless that is on its way or this command has already tried.
    fn confirm_enrolment(&self, link: &mut Link) -> Result<()> {
        let is_pending =
            link.control.status().is_some_and(|status| status.pending) && link.control.is_bound() && !link.peer.member;
        let shelf = self.shelf();
        let is_token =
            |id: RunId| shelf.record(id).is_ok_and(|record| record.is_some_and(|record| record.order == "token"));
        if is_pending && !link.control.open().any(is_token) && !self.has_confirmed.swap(true, Ordering::Relaxed) {
            let token = link.peer.station_token(&self.estate, &self.station)?;
            if let Err(SubmitError::Desk(failure)) = self.submit(link, Order::Token { token: &token }, None) {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// The refusals that mean a mistake in somebody's settings.
    fn diagnose(&self, peer: &Peer, refusal: Refusal) -> Option<Failure> {
        let station = &self.station;
        Some(match (refusal, peer.key) {
            (Refusal::NotForMe, _) => {
                Failure::new(format_args!("a message from {station} is sealed to another key than this control's"))
                    .next(format_args!(
                        "its RELAY_PEER must be `heliograph public`, whose fingerprint is {}",
                        self.estate.identity.public().fingerprint()
                    ))
            }
            (Refusal::WrongSender(claimed), Some(key)) if !peer.revoked => Failure::new(format_args!(
                "a message claims to be from {station} with the key {claimed}, but {} is pinned",
                key.fingerprint()
            ))
            .next("if the station really has a new key, pin it with `heliograph station add --replace`"),
            (Refusal::WrongContext(_), _) => {
                Failure::new(format_args!("a message from {station} is refused: {refusal}"))
                    .next("compare its RELAY_ESTATE and RELAY_STATION with the names here")
            }
            _ => return None,
        })
    }
}
