//! Sending a request to a stock station, and waiting for its answer.

use std::thread;
use std::time::{Duration, Instant};

use seal_bin::relay::{Backoff, Trouble};
use seal_bin::{Failure, Result, unix_millis, v1};
use seal_core::Direction;
use seal_core::link::{Order, Request, RunId};
use seal_core::trust::field;

use super::filing::Clerk;
use super::ledger::{Kind, Ledger, Open, keep_last};
use super::{GIVE_SET, cannot, identity, inbox, meta, request, trusted_set};
use crate::link::Link;
use crate::logs::{Piece, Record};
use crate::mailbox::Mailbox;
use crate::screen::say;
use crate::session::{Patience, Session};

/// A stock station looks for requests every five seconds, so one that is idle has answered by now.
const SILENCE: Duration = Duration::from_secs(20);

impl Session {
    /// A stock station reads only the newest request in its queue, so this waits until it has taken the last one.
    pub fn submit_v1(&mut self, order: &Order<'_>, life: Option<Duration>, until: Option<Instant>) -> Result<RunId> {
        let (estate, station) = (self.mailbox.estate.clone(), self.mailbox.station.clone());
        let kind = request::kind(&station, order)?;
        self.collect_waiting()?;
        let began = Instant::now();
        loop {
            let (link, issued) = (self.mailbox.lock()?, unix_millis() / 1000);
            let expires = life.map_or(Request::NEVER, |life| issued + life.as_secs());
            let request = Request { id: RunId { bytes: seal_bin::random() }, issued, expires, order: order.clone() };
            if *order == (Order::Trust { change: None }) {
                return answer_from_copy(&self.mailbox, &request);
            }
            let ledger = Ledger::load(&estate, &station)?;
            // A stop or a revocation must not wait behind a step.
            let is_in_the_way =
                |open: &&Open| issued <= open.guarded_until && (kind == Kind::Step || open.kind != Kind::Step);
            let Some(earlier) = ledger.open.iter().find(is_in_the_way).map(|open| open.id) else {
                return send(&self.mailbox, &link, ledger, &request, kind).map(|()| request.id);
            };
            let why = format!("{station} has yet to take {earlier}, and a stock station reads only its newest request");
            let next = format!("wait for that, or give up on it with `heliograph cancel {earlier}`");
            if self.interrupts > 0 || until.is_some_and(|until| Instant::now() >= until) {
                return Err(Failure::new(format_args!("nothing was sent: {why}")).next(next));
            }
            if began.elapsed() > Duration::from_secs(2) {
                self.mention(Failure::new(format_args!("waiting: {why}")).next(next));
            }
            self.turn(link)?;
        }
    }

    /// As [`Session::follow`]. A stock station cannot be asked whether it is alive, or be told to cancel.
    pub fn follow_v1(
        &mut self,
        id: RunId,
        patience: Patience,
        show: &mut dyn FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<Record> {
        let (shelf, station, began) = (self.mailbox.shelf(), self.mailbox.station.clone(), Instant::now());
        let mut reader = shelf.reader(id);
        loop {
            let record = shelf.existing(id)?;
            reader.read_new(show)?;
            if record.outcome.is_some() || patience.until.is_some_and(|until| Instant::now() >= until) {
                return Ok(record);
            }
            if self.interrupts > 0 {
                say(Failure { next: None, ..cannot(&station, "cancel, so the request stands") });
                return Ok(record);
            }
            if record.started.is_none() && began.elapsed() > SILENCE {
                if patience.while_answering {
                    return Ok(record);
                }
                self.mention(
                    Failure::new(format_args!("{station} has not taken {id}: it is busy with another step, or down"))
                        .next("if neither, it has seen a higher number: see `--last-seq` of `heliograph station add`"),
                );
            }
            let link = self.mailbox.lock()?;
            inbox::file_due(&self.mailbox, &link)?;
            self.turn(link)?;
        }
    }

    /// Always fails. A request that has not been taken stops holding back the next, which then replaces it.
    pub fn cancel_v1(&self, _link: Link, id: RunId) -> Result<()> {
        let Mailbox { estate, station, .. } = &self.mailbox;
        let mut ledger = Ledger::load(estate, station)?;
        let Some(open) = ledger.open.iter_mut().find(|open| open.id == id) else {
            return Err(cannot(station, "cancel"));
        };
        open.guarded_until = 0;
        ledger.save(estate, station)?;
        Err(cannot(station, "cancel")
            .next(format_args!("{id} still runs, unless your next request reaches the relay before it is taken")))
    }
}

/// The lock is held until the relay has answered, since a request that is overtaken is lost.
fn send(mailbox: &Mailbox, link: &Link, mut ledger: Ledger, request: &Request<'_>, kind: Kind) -> Result<()> {
    let (Mailbox { estate, station, .. }, id, shelf) = (mailbox, request.id, mailbox.shelf());
    // A station takes any number above its last, and no count has come near the clock's.
    let seq = ledger.sent.unwrap_or(request.issued).saturating_add(1);
    if ledger.sent.is_none() {
        say(format_args!("the count of requests to {station} was lost, so it goes on from {seq}"));
    }
    let (me, mut body) = (identity(estate, station)?, Vec::new());
    let document = request::write(station, request, field(&ledger.status, "id"))?;
    let (to, meta) = (crate::verbs::pinned(&link.peer, station)?, meta(mailbox, Direction::ToStation, seq, "request"));
    let sealed = v1::seal(&me, &to, &meta, document.as_bytes(), "the request".as_ref())?;
    v1::write_post(seq, &sealed, &mut body).map_err(Failure::new)?;

    shelf.save(&Record { author: me.public().fingerprint().to_string(), ..Record::new(estate, station, request) })?;
    if kind == Kind::Step {
        shelf.list(id)?;
    }
    if let Order::Trust { change: Some(change) } = request.order {
        ledger.proposed.push(change.into());
        keep_last(&mut ledger.proposed, 16);
    }
    ledger.sent = Some(seq);
    ledger.open.push(Open { id, kind, guarded_until: request.expires, seen: ledger.seen });
    ledger.save(estate, station)?;

    let Err((trouble, may_be_queued)) = post(mailbox, &body) else { return Ok(()) };
    let (mut open, failure) = (ledger.open.pop(), trouble.failure());
    open.iter_mut().for_each(|open| open.guarded_until = 0);
    ledger.open.extend(open.filter(|_| may_be_queued));
    ledger.save(estate, station)?;
    if may_be_queued {
        return Err(Failure::new(format_args!("{id} may or may not be queued: {}", failure.cause))
            .next(format_args!("v1 cannot resend; `heliograph watch {id}` shows whether it runs")));
    }
    shelf.remove(id);
    Err(Failure::new(format_args!("nothing was sent: {}", failure.cause)).next("send it again when the relay is well"))
}

/// Tries for a few seconds; a station runs an id only once. On failure, says whether the relay may have it anyway.
fn post(mailbox: &Mailbox, body: &[u8]) -> Result<(), (Trouble, bool)> {
    let (mut backoff, mut may_be_queued) = (Backoff::default(), false);
    while let Err(trouble) = mailbox.post(body) {
        may_be_queued |= !matches!(
            trouble,
            Trouble::Dns(_) | Trouble::Tls(_) | Trouble::Token(_) | Trouble::Full(_) | Trouble::TooLarge
        );
        if backoff.is_persistent() || trouble.needs_a_person() {
            return Err((trouble, may_be_queued));
        }
        thread::sleep(backoff.failed(&trouble));
    }
    Ok(())
}

fn answer_from_copy(mailbox: &Mailbox, request: &Request<'_>) -> Result<RunId> {
    let Mailbox { estate, station, .. } = mailbox;
    let set = trusted_set(estate, station)?
        .ok_or_else(|| cannot(station, "fetch its trusted set, of which there is no copy here").next(GIVE_SET))?;
    super::summary(mailbox)?.problem.inspect(|problem| say(format_args!("{station}: {problem}")));
    mailbox.shelf().save(&Record::new(estate, station, request))?;
    let mut clerk = Clerk::new(mailbox)?;
    clerk.confirm(request.id, &set.to_string())?;
    clerk.commit().map(|()| request.id)
}
