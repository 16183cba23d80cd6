//! The private connections between the gate and tiny_http, and both ends of what crosses them.
//!
//! Request lines and short replies cross as HTTP. Headers, bodies, downloads and holds are handed over
//! beside the lane: tiny_http reads a header byte by byte, and a body wakes its thread a second time.

use std::io::{self, Write};
use std::iter;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mio::unix::SourceFd;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use tiny_http::{Header, Response};

use super::connection::{Id, Request};
use super::{Attachment, Download, Origin, Remote};
use crate::lock;

/// How many requests are served at once. tiny_http runs a thread for each lane.
pub const LANES: usize = SLOW_LANES + 8;
/// The first lanes are for requests that wait for a disk, and only for those.
const SLOW_LANES: usize = 40;

/// One for the requests that wait for a disk, and one for the rest.
pub struct BySpeed<T> {
    pub slow: T,
    pub quick: T,
}

/// The gate's end.
pub struct Lanes<U> {
    lanes: Vec<Lane<U>>,
    free: BySpeed<Vec<usize>>,
}

struct Lane<U> {
    socket: UnixStream,
    beside: Arc<Mutex<Beside<U>>>,
    serving: Option<Serving>,
    reply: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Serving {
    id: Id,
    head_only: bool,
}

struct Beside<U> {
    call: Option<Call<U>>,
    attachment: Option<Attachment>,
}

/// What the gate knows of a request beyond its text.
pub struct Call<U> {
    pub origin: Origin,
    /// When it first came, however often it has been held since.
    pub arrived: Instant,
    /// False once the relay is stopping.
    pub may_hold: bool,
    /// The body, unless it went to an upload.
    pub body: Vec<u8>,
    pub upload: Option<U>,
    headers: String,
    id: Id,
}

pub struct Answer {
    pub id: Id,
    pub head_len: usize,
    pub text: Vec<u8>,
    pub(super) attachment: Option<Attachment>,
}

/// The application's end: tiny_http's requests, each with its [`Call`].
pub struct Exchanges<U> {
    server: tiny_http::Server,
    beside: Arc<[Arc<Mutex<Beside<U>>>]>,
    remote: Remote,
}

/// One request, which has to be answered in exactly one way.
pub struct Exchange<U> {
    pub request: tiny_http::Request,
    pub call: Call<U>,
    beside: Arc<Mutex<Beside<U>>>,
    remote: Remote,
}

/// Starts tiny_http on Unix sockets in a private directory under `parent`, connects the lanes and
/// removes the sockets' names, so that nothing else can ever reach them.
pub fn open<U>(parent: &Path, remote: Remote) -> io::Result<(Lanes<U>, BySpeed<Exchanges<U>>)> {
    let directory = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in(parent)?;
    let [slow, quick] = ["s", "q"].map(|name| directory.path().join(name));
    let beside: Arc<[_]> = (0..LANES).map(|_| Arc::new(Mutex::new(Beside { call: None, attachment: None }))).collect();
    let serve = |path| -> io::Result<_> {
        let server = tiny_http::Server::from_listener(UnixListener::bind(path)?, None).map_err(io::Error::other)?;
        Ok(Exchanges { server, beside: beside.clone(), remote: remote.clone() })
    };
    let exchanges = BySpeed { slow: serve(&slow)?, quick: serve(&quick)? };
    let connect = |index| {
        let socket = UnixStream::connect(if index < SLOW_LANES { &slow } else { &quick })?;
        Ok(Lane { socket, beside: Arc::clone(&beside[index]), serving: None, reply: Vec::new() })
    };
    let free = BySpeed { slow: (0..SLOW_LANES).collect(), quick: (SLOW_LANES..LANES).collect() };
    Ok((Lanes { lanes: (0..LANES).map(connect).collect::<io::Result<_>>()?, free }, exchanges))
}

impl<T> BySpeed<T> {
    fn of(&mut self, slow: bool) -> &mut T {
        if slow { &mut self.slow } else { &mut self.quick }
    }
}

impl<U> Lanes<U> {
    /// Lane `n` gets token `n`.
    pub fn register(&self, registry: &mio::Registry) -> io::Result<()> {
        self.lanes.iter().enumerate().try_for_each(|(index, lane)| {
            registry.register(&mut SourceFd(&lane.socket.as_raw_fd()), mio::Token(index), mio::Interest::READABLE)
        })
    }

    pub fn has_room(&mut self, slow: bool) -> bool {
        !self.free.of(slow).is_empty()
    }

    /// The write may block, but only until tiny_http has read one small request from an idle lane.
    pub fn send(&mut self, id: Id, origin: Origin, request: &mut Request<U>, may_hold: bool) -> io::Result<()> {
        let index = self.free.of(request.slow).pop().expect("the caller asked has_room");
        let lane = &mut self.lanes[index];
        lane.serving = Some(Serving { id, head_only: request.head_only });
        let (line, headers) = request.head.split_once("\r\n").expect("the gate wrote this head");
        let call = Call {
            origin,
            arrived: request.arrived,
            may_hold,
            body: std::mem::take(&mut request.body),
            upload: request.upload.take().map(|upload| *upload),
            headers: headers.into(),
            id,
        };
        lock(&lane.beside).call = Some(call);
        lane.socket.write_all([line, "\r\nLane: ", &index.to_string(), "\r\n\r\n"].concat().as_bytes())
    }

    /// Reads what a lane has, and returns the answer once it is whole.
    pub fn receive(&mut self, index: usize, scratch: &mut [u8]) -> io::Result<Option<Answer>> {
        let lane = &mut self.lanes[index];
        loop {
            match rustix::net::recv(&lane.socket, &mut *scratch, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::Error::other("tiny_http closed a lane")),
                Ok((read, _)) => lane.reply.extend_from_slice(&scratch[..read]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(Errno::INTR) => continue,
                Err(error) => return Err(error.into()),
            }
            let serving = lane.serving.ok_or_else(|| io::Error::other("tiny_http spoke out of turn"))?;
            let Some((head_len, body_len)) = measure(&lane.reply)? else { continue };
            let attachment = lock(&lane.beside).attachment.take();
            if attachment.is_some() || serving.head_only || lane.reply.len() == head_len + body_len {
                lane.serving = None;
                self.free.of(index < SLOW_LANES).push(index);
                let text = std::mem::take(&mut lane.reply);
                return Ok(Some(Answer { id: serving.id, head_len, text, attachment }));
            }
        }
    }
}

/// The lengths of a reply's head and body, once the head is whole.
fn measure(reply: &[u8]) -> io::Result<Option<(usize, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_len) = response.parse(reply).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let length = response.headers.iter().find(|header| header.name == "Content-Length");
    let body_len = length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
    Ok(Some((head_len, body_len.ok_or_else(|| io::Error::other("tiny_http sent a reply with no length"))?)))
}

impl<U> Exchanges<U> {
    /// Waits for a request, and adds those that are waiting. A stream of refusals cannot keep a batch open.
    pub fn batch(&self) -> impl Iterator<Item = io::Result<Exchange<U>>> {
        let waiting = iter::from_fn(|| self.server.try_recv().transpose());
        iter::once(self.server.recv()).chain(waiting).take(LANES).map(|request| self.pair(request?))
    }

    fn pair(&self, request: tiny_http::Request) -> io::Result<Exchange<U>> {
        let beside =
            request.headers().first().and_then(|lane| self.beside.get(lane.value.as_str().parse::<usize>().ok()?));
        let found = beside.and_then(|beside| Some((lock(beside).call.take()?, beside.clone())));
        let (call, beside) = found.ok_or_else(|| io::Error::other("a request did not come from the gate"))?;
        Ok(Exchange { request, call, beside, remote: self.remote.clone() })
    }
}

impl<U> Exchange<U> {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.call.headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// A function that makes the gate ask about this request again, even if it runs before [`Self::hold`].
    pub fn waker(&self) -> Box<dyn FnOnce() + Send> {
        let (remote, id) = (self.remote.clone(), self.call.id);
        Box::new(move || remote.wake(id))
    }

    pub fn respond(self, status: u16, headers: &[(&str, &str)], body: &[u8]) {
        self.send(status, headers, body, body.len());
    }

    pub fn respond_with(self, headers: &[(&str, &str)], download: Box<dyn Download>) {
        let len = download.len() as usize;
        lock(&self.beside).attachment = Some(Attachment::Download(download));
        self.send(200, headers, &[], len);
    }

    pub fn hold(self, until: Instant, guard: Box<dyn Send>) {
        lock(&self.beside).attachment = Some(Attachment::Hold { until, guard });
        self.send(200, &[], &[], 0);
    }

    fn send(self, status: u16, headers: &[(&str, &str)], body: &[u8], len: usize) {
        let headers = [("Server", "heliograph-relay")].iter().chain(headers);
        let headers = headers.filter_map(|&(name, value)| Header::from_bytes(name, value).ok()).collect();
        let response = Response::new(status.into(), headers, body, Some(len), None);
        // A lane fails only when the gate has gone, and the process with it.
        let _ = self.request.respond(response.with_chunked_threshold(usize::MAX));
    }
}
