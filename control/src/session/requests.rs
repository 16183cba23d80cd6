//! Getting a request into the outbox and on to the relay.

use std::time::{Duration, Instant};

use seal_bin::relay::Trouble;
use seal_bin::{Failure, Result};
use seal_core::link::{MAX_OPEN, Order, Request, RunId, SubmitError};

use super::{Patience, SILENCE, Session};
use crate::link::{Link, now};
use crate::logs::REFUSED;
use crate::mailbox::Problem;

impl Session {
    /// Puts a request in the outbox and posts it. It waits until `until` for a station that has yet to make an offer.
    pub fn submit(&mut self, order: &Order<'_>, life: Option<Duration>, until: Option<Instant>) -> Result<RunId> {
        let station = self.mailbox.station.clone();
        if self.mailbox.lock()?.peer.revoked {
            return Err(Failure::new(format_args!("{station} has been revoked"))
                .next(format_args!("to bring it back: heliograph plant {station} --replace")));
        }
        if self.mailbox.is_stock {
            return self.submit_v1(order, life, until);
        }
        // A station that floods its logs must not thereby keep a stop or a revocation from being sent.
        match self.collect_waiting() {
            Err(Problem::Local(_)) if !matches!(order, Order::Step { .. }) => {}
            collected => collected?,
        }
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
                    .next("shorten the script or its variables")
                    .code(REFUSED));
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
        if self.mailbox.is_stock {
            return self.cancel_v1(link, id);
        }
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
        let record = self
            .follow(id, Patience { until, ..Patience::default() }, &mut |piece| {
                reply.extend(piece.bytes.iter().take((1_usize << 20).saturating_sub(reply.len())));
                Ok(())
            })
            .map_err(sent_but)?;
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
}

/// For a failure that came after an order was posted.
pub fn sent_but(failure: Failure) -> Failure {
    Failure { cause: format!("the order was sent, but its answer cannot be read: {}", failure.cause), ..failure }
}
