//! The HTTP contract: routes each request that tiny_http hands over, and answers it.
//!
//! Posts come on lanes of their own, to a thread that commits all that are waiting at once. The thread
//! for every other request never waits for a disk.

mod delivery;
pub mod document;
mod pages;
mod post;
pub mod route;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use seal_core::token::Access;
use serde::Deserialize;

use crate::auth::Permit;
use crate::gate::head::{Framing, Head};
use crate::gate::{self, Admission, Application, BySpeed, Origin, Party, SMALL_BODY};
use crate::refusal::Refusal;
use crate::settings::{Metrics, Settings};
use crate::store::{Found, QueueName, Read, Store};
use crate::{lock, log, metrics};
use delivery::Delivery;
use pages::Pages;
use post::{Checked, Upload};
use route::{Operation, Poll, Route};

const MAX_ACK: u64 = 4 << 10;
/// Threads that check and sync uploads.
const UPLOAD_THREADS: usize = 4;
const JSON: &str = "application/json";
const NO_STORE: (&str, &str) = ("Cache-Control", "no-store");

type Exchange = gate::Exchange<Upload>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub message_bytes: u64,
    pub response_bytes: u64,
    pub name_bytes: usize,
    pub hold: Duration,
}

pub(crate) struct Api {
    settings: Mutex<Arc<Settings>>,
    store: Arc<Store>,
    pages: Pages,
    groups: RandomState,
}

/// A request that may go ahead.
enum Allowed<'a> {
    Page(Route<'a>),
    Queue(Arc<QueueName>, Operation<'a>, Permit),
}

impl Api {
    pub fn new(settings: Settings, store: Arc<Store>) -> Self {
        Self { settings: Mutex::new(settings.into()), store, pages: Pages::new(), groups: RandomState::new() }
    }

    pub fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }

    /// Held polls stay held, and meet the new settings when they wake.
    pub fn replace_settings(&self, settings: Settings) {
        self.store.set_limits(settings.limits.store);
        *lock(&self.settings) = settings.into();
    }

    /// Starts the threads that answer.
    pub fn start(self: Arc<Self>, exchanges: BySpeed<gate::Exchanges<Upload>>) -> io::Result<()> {
        let (uploads, waiting) = mpsc::channel::<(Exchange, Upload)>();
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..UPLOAD_THREADS {
            let (api, waiting) = (self.clone(), waiting.clone());
            crate::spawn("upload", move || {
                for (exchange, upload) in std::iter::from_fn(|| lock(&waiting).recv().ok()) {
                    post::commit(&api.store, [(exchange, upload.check(api.settings().limits.api.message_bytes))]);
                }
            })?;
        }
        for (name, exchanges) in [("posts", exchanges.slow), ("router", exchanges.quick)] {
            let (api, uploads) = (self.clone(), uploads.clone());
            crate::spawn(name, move || {
                loop {
                    let batch = exchanges.batch().map(|next| next.expect("the lanes last as long as the process"));
                    post::commit(&api.store, batch.filter_map(|exchange| api.answer(exchange, &uploads)));
                }
            })?;
        }
        Ok(())
    }

    /// Answers any request but a post. A small post is checked and given back.
    fn answer(
        &self,
        mut exchange: Exchange,
        uploads: &mpsc::Sender<(Exchange, Upload)>,
    ) -> Option<(Exchange, Result<Checked, Refusal>)> {
        let (settings, target) = (self.settings(), exchange.request.url().to_owned());
        let (body, upload) = (std::mem::take(&mut exchange.call.body), exchange.call.upload.take());
        let (method, origin) = (exchange.request.method().as_str(), exchange.call.origin);
        let limits = &settings.limits.api;
        match allow(&settings, method, &target, origin, exchange.header("Authorization")) {
            Ok(Allowed::Queue(queue, Operation::Post, _)) => match upload {
                Some(upload) => drop(uploads.send((exchange, upload))),
                None => return Some((exchange, post::check_small(&self.store, queue, &body, limits.message_bytes))),
            },
            Ok(Allowed::Queue(queue, Operation::Poll(query), permit)) => match Poll::parse(query) {
                Ok(poll) => self.poll(exchange, queue, &poll, &permit, limits),
                Err(refusal) => refuse(exchange, refusal),
            },
            Ok(Allowed::Queue(queue, Operation::Ack, permit)) => match self.ack(&queue, &body, &permit) {
                Ok(count) => respond(exchange, 200, Some(JSON), format!("{{\"deleted\":{count}}}\n").as_bytes()),
                Err(refusal) => refuse(exchange, refusal),
            },
            Ok(Allowed::Page(page)) => self.show(&page, exchange),
            Err(denial) => {
                let refusal = denial.report(origin, exchange.header("X-Forwarded-For"));
                refuse(exchange, refusal);
            }
        }
        None
    }

    fn show(&self, page: &Route<'_>, exchange: Exchange) {
        let wants_html = exchange.header("Accept").is_some_and(|accept| accept.contains("text/html"));
        let (content_type, body) = match page {
            Route::Health => (JSON, &self.pages.health),
            Route::Version => (JSON, &self.pages.version),
            Route::Metrics => ("text/plain; version=0.0.4", &metrics::render()),
            _ if wants_html => ("text/html; charset=utf-8", &self.pages.html),
            _ => (JSON, &self.pages.root),
        };
        respond(exchange, 200, Some(content_type), body.as_bytes());
    }

    fn poll(&self, exchange: Exchange, queue: Arc<QueueName>, poll: &Poll, permit: &Permit, limits: &Limits) {
        let now = Instant::now();
        let token_life = permit.expires.map(|at| Duration::from_secs(at).saturating_sub(crate::unix_time()));
        let until = (exchange.call.arrived + limits.hold).min(now + token_life.unwrap_or(limits.hold).min(limits.hold));
        let wake = (poll.wait && exchange.call.may_hold && now < until).then(|| exchange.waker());
        let read = Read { max_count: poll.limit, max_bytes: limits.response_bytes, lease: poll.lease };
        match if permit.preflight_only { Found::Nothing(None) } else { self.store.take(queue, read, wake) } {
            Found::Messages(taken) => {
                let line = taken.queue.event(if poll.lease.is_some() { "lease" } else { "read" });
                line.with("count", taken.messages.len()).emit();
                exchange.respond_with(&[("Content-Type", JSON), NO_STORE], Box::new(Delivery::new(taken, poll.lease)));
            }
            Found::Nothing(Some(waiting)) => exchange.hold(until, Box::new(waiting)),
            Found::Nothing(None) if poll.lease.is_some() => {
                respond(exchange, 200, Some(JSON), b"{\"lease\":\"\",\"until\":\"\",\"messages\":[]}\n");
            }
            Found::Nothing(None) => respond(exchange, 200, Some(JSON), b"[]\n"),
        }
    }

    fn ack(&self, queue: &QueueName, body: &[u8], permit: &Permit) -> Result<usize, Refusal> {
        #[derive(Deserialize)]
        struct Ack {
            #[serde(default)]
            lease: String,
        }
        let object = Some(body).filter(|body| body.trim_ascii_start().starts_with(b"{"));
        let Ack { lease } = object.and_then(|body| serde_json::from_slice(body).ok()).ok_or(Refusal::Unreadable)?;
        if permit.preflight_only {
            return Err(Refusal::OutOfScope);
        }
        self.store.ack(queue, &lease).inspect(|count| queue.event("ack").with("count", count).emit())
    }
}

impl Application for Api {
    type Upload = Upload;

    fn limits(&self) -> gate::Limits {
        self.settings().limits.gate
    }

    fn admit(&self, head: &Head<'_>, origin: Origin) -> Result<Admission<Upload>, Refusal> {
        let settings = self.settings();
        let small =
            Admission { party: None, max_body: MAX_ACK, oversized: Refusal::Unreadable, upload: None, slow: false };
        let (queue, operation, permit) =
            match allow(&settings, head.method, head.target, origin, head.header("Authorization")) {
                Ok(Allowed::Queue(queue, operation, permit)) => (queue, operation, permit),
                Err(denial) if head.framing != Framing::Sized(0) => {
                    return Err(denial.report(origin, head.header("X-Forwarded-For")));
                }
                // With no body to keep out, a refusal is tiny_http's to send.
                Ok(Allowed::Page(_)) | Err(_) => return Ok(small),
            };
        let party = Some(Party::Known { group: self.groups.hash_one(&queue.estate) as u32, member: permit.holder });
        if !matches!(operation, Operation::Post) {
            return Ok(Admission { party, ..small });
        }
        let max_body = post::max_document(settings.limits.api.message_bytes);
        let upload = match head.framing {
            Framing::Sized(len) if len <= SMALL_BODY || len > max_body => None,
            Framing::Sized(len) => Some(Upload::begin(&self.store, queue, len)?),
            Framing::Chunked => Some(Upload::begin(&self.store, queue, 0)?),
        };
        Ok(Admission { party, max_body, oversized: Refusal::TooLarge, upload, slow: true })
    }
}

/// A refusal of the route, or of the token for a queue.
struct Denial(Refusal, Option<Arc<QueueName>>);

impl Denial {
    fn report(self, origin: Origin, forwarded_for: Option<&str>) -> Refusal {
        if let Some(queue) = self.1.filter(|_| log::strangers_may_log()) {
            let line = queue.event("refused").with("reason", self.0.reason()).with("peer", origin.address.to_string());
            line.with("forwarded_for", forwarded_for.map(|claim| &claim[claim.len().saturating_sub(64)..])).emit();
        }
        self.0
    }
}

/// Runs before a body is taken, and again each time the request is answered: a token that was revoked
/// while its poll was held gets nothing.
fn allow<'a>(
    settings: &Settings,
    method: &str,
    target: &'a str,
    origin: Origin,
    authorization: Option<&str>,
) -> Result<Allowed<'a>, Denial> {
    let is_public = origin.listener == 0;
    match Route::parse(method, target, settings.limits.api.name_bytes).map_err(|refusal| Denial(refusal, None))? {
        Route::Metrics if is_public && settings.places.metrics != Metrics::Public => {
            Err(Denial(Refusal::NotFound, None))
        }
        Route::Queue(..) if !is_public => Err(Denial(Refusal::NotFound, None)),
        Route::Queue(queue, operation) => {
            let access = if matches!(operation, Operation::Post) { Access::Write } else { Access::Read };
            match settings.keys.authorise(authorization, &queue, access) {
                Ok(permit) => Ok(Allowed::Queue(queue, operation, permit)),
                Err(refusal) => Err(Denial(refusal, Some(queue))),
            }
        }
        page => Ok(Allowed::Page(page)),
    }
}

fn refuse(exchange: Exchange, refusal: Refusal) {
    metrics::count(refusal);
    let (content_type, body) = refusal.document();
    respond(exchange, refusal.status(), Some(content_type), body.as_bytes());
}

fn respond(exchange: Exchange, status: u16, content_type: Option<&str>, body: &[u8]) {
    match content_type {
        Some(content_type) => exchange.respond(status, &[("Content-Type", content_type), NO_STORE], body),
        None => exchange.respond(status, &[NO_STORE], body),
    }
}
