//! One client's connection: head, body, waiting for the answer, reply, and round again.

use std::io::{ErrorKind, Read, Write};
use std::mem;
use std::net::Shutdown;
use std::time::{Duration, Instant};

use mio::net::TcpStream;

use super::body::Decoder;
use super::head::{self, Framing};
use super::lanes::Answer;
use super::reply::{Reply, Then};
use super::{Application, Attachment, Limits, Origin, Party, SMALL_BODY, Upload};
use crate::refusal::Refusal;

/// Reads and writes that one connection makes before the others have a turn.
const STEPS_A_TURN: usize = 6;
/// The most of a refused body that is passed over to keep its connection. Firmware has only the one.
const MAX_SKIP: u64 = 64 << 10;
/// The most that is discarded while lingering.
const MAX_LINGER: u64 = 32 << 20;

/// Slots are reused and serial numbers are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub serial: u64,
    pub slot: usize,
}

impl Id {
    pub const FIRST: Self = Self { serial: 0, slot: 0 };
}

pub struct Connection<U> {
    pub socket: TcpStream,
    pub origin: Origin,
    pub party: Party,
    pub deadline: Option<Instant>,
    phase: Phase<U>,
    /// Bytes that were read and not yet used.
    input: Vec<u8>,
    readable: bool,
    hung_up: bool,
}

enum Phase<U> {
    /// `seen` bytes of the input are known not to be a whole head.
    Head {
        seen: usize,
    },
    Body(Box<Intake<U>>),
    /// In line for a lane, or on one.
    Served(Box<Request<U>>),
    Held(Box<Request<U>>),
    Reply(Box<Reply>),
    Discard {
        left: u64,
        then_close: bool,
    },
}

pub struct Request<U> {
    pub head: Box<str>,
    pub body: Vec<u8>,
    /// Boxed to keep held polls small.
    pub upload: Option<Box<U>>,
    pub arrived: Instant,
    pub slow: bool,
    pub head_only: bool,
    last: bool,
    /// A wake-up overtook the answer that asks for a hold.
    woken: bool,
    guard: Option<Box<dyn Send>>,
}

struct Intake<U> {
    request: Box<Request<U>>,
    decoder: Decoder,
    room: u64,
    oversized: Refusal,
}

/// What a connection needs next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Nothing until an event, an answer or its deadline.
    Wait,
    Turn,
    Lane,
    Close,
}

pub struct Context<'a, A> {
    pub application: &'a A,
    pub limits: &'a Limits,
    pub scratch: &'a mut [u8],
    pub now: Instant,
    pub stopping: bool,
}

impl<U: Upload> Connection<U> {
    pub fn new(socket: TcpStream, origin: Origin, deadline: Instant) -> Self {
        let (party, phase, deadline) = (Party::at(origin.address), Phase::Head { seen: 0 }, Some(deadline));
        Self { socket, origin, party, deadline, phase, input: Vec::new(), readable: true, hung_up: false }
    }

    pub fn note(&mut self, event: &mio::event::Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
    }

    pub fn request(&mut self) -> Option<&mut Request<U>> {
        if let Phase::Served(request) = &mut self.phase { Some(request) } else { None }
    }

    pub fn is_held(&self) -> bool {
        matches!(self.phase, Phase::Held(_))
    }

    pub fn is_owed_a_reply(&self) -> bool {
        matches!(self.phase, Phase::Served(_) | Phase::Held(_) | Phase::Reply(_))
    }

    /// The memory whose size the client chose.
    pub fn weight(&self) -> usize {
        let request = |request: &Request<U>| request.head.len() + request.body.capacity();
        self.input.capacity()
            + match &self.phase {
                Phase::Body(intake) => request(&intake.request),
                Phase::Served(held) | Phase::Held(held) => request(held),
                Phase::Reply(reply) => reply.weight(),
                Phase::Head { .. } | Phase::Discard { .. } => 0,
            }
    }

    /// Does what can be done without waiting, for one turn.
    pub fn advance<A: Application<Upload = U>>(&mut self, context: &mut Context<'_, A>) -> Need {
        for _ in 0..STEPS_A_TURN {
            let need = match self.take_phase() {
                Phase::Head { seen } => self.read_head(seen, context),
                Phase::Body(intake) => self.read_body(intake, context),
                Phase::Reply(reply) => self.write_reply(reply, context),
                Phase::Discard { left, then_close } => self.discard(left, then_close, context),
                Phase::Held(_) if self.hung_up => Need::Close,
                waiting => self.enter(waiting, Need::Wait),
            };
            if need != Need::Turn {
                return need;
            }
        }
        Need::Turn
    }

    pub fn answer<A>(&mut self, answer: Answer, context: &Context<'_, A>) -> Need {
        let Phase::Served(mut request) = self.take_phase() else { return Need::Close };
        let download = match answer.attachment {
            Some(Attachment::Hold { until, guard }) => {
                request.guard = Some(guard);
                if mem::take(&mut request.woken) || context.stopping {
                    return self.enter(Phase::Served(request), Need::Lane);
                }
                self.deadline = Some(until);
                return self.enter(Phase::Held(request), Need::Turn);
            }
            Some(Attachment::Download(download)) => Some(download),
            None => None,
        };
        let then = match request.last || context.stopping {
            false => Then::Continue { skip: 0 },
            true if self.readable || !self.input.is_empty() => Then::Linger,
            true => Then::Close,
        };
        self.reply(Reply::new(answer.text, answer.head_len, download, then), context)
    }

    /// Ends a hold.
    pub fn wake(&mut self) -> Need {
        match self.take_phase() {
            Phase::Held(_) if self.hung_up => Need::Close,
            Phase::Held(request) => self.serve(request),
            Phase::Served(mut request) => {
                request.woken = true;
                self.enter(Phase::Served(request), Need::Wait)
            }
            other => self.enter(other, Need::Wait),
        }
    }

    pub fn time_out(&mut self) -> Need {
        match self.phase {
            Phase::Held(_) => self.wake(),
            Phase::Body(_) => self.dismiss(Refusal::SlowBody),
            Phase::Head { .. } if !self.input.is_empty() => self.dismiss(Refusal::SlowHead),
            _ => Need::Close,
        }
    }

    /// Says why the connection ends, if that can be done at once and not in the middle of a reply.
    pub fn dismiss(&mut self, refusal: Refusal) -> Need {
        let mut reply = Reply::refusal(refusal, Then::Close);
        if !matches!(self.phase, Phase::Reply(_) | Phase::Discard { .. }) {
            let _ = reply.write_some(&self.socket, &mut [0; 512]);
        }
        Need::Close
    }

    fn read_head<A: Application<Upload = U>>(&mut self, seen: usize, context: &mut Context<'_, A>) -> Need {
        if seen == self.input.len() {
            let read = match self.receive(&mut context.scratch[..SMALL_BODY as usize]) {
                Ok(read) => read,
                Err(need) => return self.enter(Phase::Head { seen }, need),
            };
            self.input.extend_from_slice(&context.scratch[..read]);
        }
        if seen == 0 {
            self.deadline = Some(context.now + context.limits.head_timeout);
        }
        // A head that is dripped is parsed once a line, not once a byte.
        if seen > 0 && self.input.len() < context.limits.head_bytes && !self.input[seen..].contains(&b'\n') {
            return self.enter(Phase::Head { seen: self.input.len() }, Need::Turn);
        }
        let input = mem::take(&mut self.input);
        match head::parse(&input, context.limits.head_bytes) {
            Ok(Some(head)) => {
                self.input = input[head.len..].to_vec();
                self.admit(&head, context)
            }
            Ok(None) => {
                self.input = input;
                self.enter(Phase::Head { seen: self.input.len() }, Need::Turn)
            }
            Err(refusal) => self.reply(Reply::refusal(refusal, Then::Linger), context),
        }
    }

    fn admit<A: Application<Upload = U>>(&mut self, head: &head::Head<'_>, context: &Context<'_, A>) -> Need {
        let admitted = context.application.admit(head, self.origin).and_then(|admission| match head.framing {
            Framing::Sized(len) if len > admission.max_body => Err(admission.oversized),
            _ => Ok(admission),
        });
        let admission = match admitted {
            Ok(admission) => admission,
            Err(refusal) => {
                let then = match head.framing {
                    Framing::Sized(skip @ ..=MAX_SKIP) if !head.expects_continue && !head.last => {
                        Then::Continue { skip }
                    }
                    _ => Then::Linger,
                };
                return self.reply(Reply::refusal(refusal, then), context);
            }
        };
        self.party = admission.party.unwrap_or(Party::at(self.origin.address));
        let request = Box::new(Request {
            head: head.rewritten(),
            body: Vec::new(),
            upload: admission.upload.map(Box::new),
            arrived: context.now,
            slow: admission.slow,
            head_only: head.method == "HEAD",
            last: head.last,
            woken: false,
            guard: None,
        });
        let decoder = Decoder::new(head.framing);
        if decoder.is_done() {
            return self.serve(request);
        }
        if head.expects_continue && self.socket.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").is_err() {
            return Need::Close;
        }
        self.deadline = Some(context.now + context.limits.stall_timeout);
        let intake = Intake { request, decoder, room: admission.max_body, oversized: admission.oversized };
        self.enter(Phase::Body(Box::new(intake)), Need::Turn)
    }

    fn read_body<A>(&mut self, mut intake: Box<Intake<U>>, context: &mut Context<'_, A>) -> Need {
        let read = match self.next_input(context.scratch) {
            Ok(read) => read,
            Err(need) => return self.enter(Phase::Body(intake), need),
        };
        let taken = intake.decoder.decode(&mut context.scratch[..read]).and_then(|decoded| {
            let data = &context.scratch[..decoded.data];
            intake.room = intake.room.checked_sub(data.len() as u64).ok_or(intake.oversized)?;
            match &mut intake.request.upload {
                Some(upload) => upload.append(data)?,
                None => intake.request.body.extend_from_slice(data),
            }
            Ok(decoded)
        });
        match taken {
            Err(refusal) => self.reply(Reply::refusal(refusal, Then::Linger), context),
            Ok(decoded) if intake.decoder.is_done() => {
                self.input.splice(..0, context.scratch[decoded.used..read].iter().copied());
                self.serve(intake.request)
            }
            Ok(decoded) => {
                self.earn_time(decoded.data, context);
                self.enter(Phase::Body(intake), Need::Turn)
            }
        }
    }

    fn write_reply<A>(&mut self, mut reply: Box<Reply>, context: &mut Context<'_, A>) -> Need {
        match reply.write_some(&self.socket, context.scratch) {
            Ok(written) => self.earn_time(written, context),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return self.enter(Phase::Reply(reply), Need::Wait),
            Err(_) => return Need::Close,
        }
        if reply.left() > 0 {
            return self.enter(Phase::Reply(reply), Need::Turn);
        }
        let then = reply.then;
        // A write to a client that has closed succeeds too, and that looks the same as a half-close.
        if !self.hung_up {
            reply.confirm();
        }
        self.deadline = Some(context.now + context.limits.head_timeout);
        match then {
            Then::Continue { skip } => self.enter(Phase::Discard { left: skip, then_close: false }, Need::Turn),
            Then::Linger if self.socket.shutdown(Shutdown::Write).is_ok() => {
                self.enter(Phase::Discard { left: MAX_LINGER, then_close: true }, Need::Turn)
            }
            Then::Linger | Then::Close => Need::Close,
        }
    }

    fn discard<A>(&mut self, left: u64, then_close: bool, context: &mut Context<'_, A>) -> Need {
        if left == 0 {
            self.deadline = Some(context.now + context.limits.idle_timeout);
            return self.enter(Phase::Head { seen: 0 }, if then_close { Need::Close } else { Need::Turn });
        }
        let most = left.min(context.scratch.len() as u64) as usize;
        match self.next_input(&mut context.scratch[..most]) {
            Ok(read) => self.enter(Phase::Discard { left: left - read as u64, then_close }, Need::Turn),
            Err(need) => self.enter(Phase::Discard { left, then_close }, need),
        }
    }

    fn serve(&mut self, request: Box<Request<U>>) -> Need {
        self.deadline = None;
        self.enter(Phase::Served(request), Need::Lane)
    }

    fn reply<A>(&mut self, reply: Reply, context: &Context<'_, A>) -> Need {
        self.deadline = Some(context.now + context.limits.stall_timeout);
        self.enter(Phase::Reply(Box::new(reply)), Need::Turn)
    }

    /// Each byte buys time at the slowest rate allowed, and no more than one stall can be saved up.
    fn earn_time<A>(&mut self, bytes: usize, context: &Context<'_, A>) {
        let earned = Duration::from_micros(bytes as u64 * 1_000_000 / context.limits.min_rate);
        self.deadline =
            self.deadline.map(|deadline| (deadline + earned).min(context.now + context.limits.stall_timeout));
    }

    /// Input that was left over, or else new input.
    fn next_input(&mut self, buffer: &mut [u8]) -> Result<usize, Need> {
        if self.input.is_empty() {
            return self.receive(buffer);
        }
        let len = self.input.len().min(buffer.len());
        buffer[..len].copy_from_slice(&self.input[..len]);
        self.input = self.input[len..].to_vec();
        Ok(len)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Need> {
        if !self.readable {
            return Err(Need::Wait);
        }
        match self.socket.read(buffer) {
            Ok(read @ 1..) => {
                // A short read emptied the socket, so whatever comes next brings an event.
                self.readable = read == buffer.len() || self.hung_up;
                Ok(read)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                Err(Need::Wait)
            }
            Ok(0) | Err(_) => Err(Need::Close),
        }
    }

    fn take_phase(&mut self) -> Phase<U> {
        mem::replace(&mut self.phase, Phase::Discard { left: 0, then_close: true })
    }

    fn enter(&mut self, phase: Phase<U>, need: Need) -> Need {
        self.phase = phase;
        need
    }
}
