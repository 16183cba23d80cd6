//! Link messages: what goes inside the envelope, and the checks on the way in.

use embedded_io::Write;

use super::outbox::Records;
use super::{Fault, Mark, Outbox, Rejection, Status};
use crate::codec::{Decode, Encode, Raw, Reader, Sink, digest, shorten};
use crate::envelope::{self, Context, Epoch, Field, Kind, MAX_SPAN, OpenError, Opener, Refusal, Route};
use crate::envelope::{Opening, Preamble, SealError, Sealer, Seed};
use crate::{Direction, Identity, Name, PublicIdentity, Verified};

/// The most bytes of records in one message, which leaves room for the rest within one span.
pub const MAX_RECORDS: usize = MAX_SPAN - 512;

/// The estate and station that a link belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The estate.
    pub estate: Name,
    /// The station.
    pub station: Name,
}

/// A member reads replies from the queue `STATION~TAG`, where the tag is these bytes in hex.
pub fn queue_tag(operator: &PublicIdentity, station: &PublicIdentity) -> [u8; 8] {
    shorten(digest(&(Raw(b"heliograph-v2 queue"), operator, station)))
}

wire_struct! {
    /// Where the sender stands, in both directions.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(super) struct Progress {
        /// It holds nothing older.
        pub base: Mark,
        /// It has posted everything before this position.
        pub sent: u64,
        /// It has nothing beyond this position.
        pub end: u64,
        /// It has taken everything before this.
        pub next: Mark,
        /// It has heard that more than that was sent.
        pub gap: bool,
        /// If not zero, a value to send back.
        pub nonce: u64,
        pub echo: u64,
        /// Its clock, in Unix milliseconds, or zero.
        pub time: u64,
    }
}

/// A message's contents, apart from status and records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(super) enum Body {
    /// Data, a probe or a report. Any records start at `from`.
    Flow {
        progress: Progress,
        from: Mark,
    },
    Dead {
        offer: [u8; 16],
        replaced: bool,
    },
    Enrol {
        secret: [u8; 16],
        offer: [u8; 16],
    },
    Reject {
        why: Rejection,
    },
}

/// A message from a pinned peer, to be given to [`Station`](super::Station) or [`Control`](super::Control).
#[derive(Debug)]
pub struct Message<'a> {
    pub(super) sender: PublicIdentity,
    pub(super) kind: Kind,
    pub(super) seq: u64,
    pub(super) epoch: Epoch,
    pub(super) status: Option<Status>,
    pub(super) body: Body,
    pub(super) records: Records<'a>,
}

/// A new station's first word. Anybody can sign one; only its secret makes it count.
#[derive(Debug)]
pub struct Enrolment {
    /// The key that asks to be pinned.
    pub station: PublicIdentity,
    pub(super) secret: [u8; 16],
    pub(super) offer: [u8; 16],
    pub(super) status: Status,
}

/// What [`open`] found.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is no allocator to box with")]
pub enum Opened<'a> {
    /// A message from a pinned peer.
    Message(Verified<Message<'a>>),
    /// An enrolment, from anybody. Only control gets these.
    Enrolment(Verified<Enrolment>),
}

/// Opens what the relay delivered as number `seq` in the queue of `place` and `direction`.
pub fn open<'b>(
    me: &Identity,
    place: &Place,
    direction: Direction,
    pinned: &dyn Fn(&PublicIdentity) -> bool,
    (seq, mut sealed): (u64, &[u8]),
    buffer: &'b mut [u8],
) -> Result<Opened<'b>, Refusal> {
    let mut known = move |Preamble { sender, context }: &Preamble<'_>| {
        let enrols = matches!(context, Context::Link { route } if route.kind == Kind::Enrol);
        pinned(sender) || (enrols && direction == Direction::ToControl)
    };
    match &Opener::unkeyed().start(me, &mut sealed, buffer, &mut known) {
        Ok(opening) => interpret(opening, me.public(), place, direction, seq),
        Err(OpenError::Refused(why)) => Err(*why),
        Err(OpenError::Io(never)) => match *never {},
    }
}

#[inline(never)] // Its locals must not lie on the stack under the signature check.
fn interpret<'b>(
    &Opening { preamble, data, last }: &Opening<'b>,
    me: &PublicIdentity,
    place: &Place,
    direction: Direction,
    seq: u64,
) -> Result<Opened<'b>, Refusal> {
    let Preamble { sender, context } = &Preamble::read(&mut Reader::new(preamble));
    let Context::Link { route } = context else { return Err(Refusal::WrongContext(Field::Purpose)) };
    check_route(route, me, place, direction, seq).map_err(Refusal::WrongContext)?;
    if last { parse(sender, route, direction, data).ok_or(Refusal::Altered) } else { Err(Refusal::Altered) }
}

pub(super) fn check_route(
    route: &Route,
    me: &PublicIdentity,
    place: &Place,
    direction: Direction,
    seq: u64,
) -> Result<(), Field> {
    let travels = match route.kind {
        Kind::Data | Kind::Probe | Kind::Report => direction,
        Kind::Dead | Kind::Enrol => Direction::ToControl,
        Kind::Reject => Direction::ToStation,
    };
    let need = |holds: bool, field| if holds { Ok(()) } else { Err(field) };
    need(route.estate == place.estate, Field::Estate)?;
    need(route.station == place.station, Field::Station)?;
    need(route.direction == direction, Field::Direction)?;
    need(travels == direction, Field::Kind)?;
    need(route.seq == seq, Field::Seq)?;
    need(route.recipient == *me, Field::Recipient)
}

/// Reads data that has been verified as `sender`'s, and whose `route` has been checked against `direction`.
pub(super) fn parse<'b>(
    sender: &PublicIdentity,
    route: &Route,
    direction: Direction,
    data: &'b [u8],
) -> Option<Opened<'b>> {
    let (&Route { kind, seq, epoch, .. }, input) = (route, &mut Reader::new(data));
    let (status, mut records) = ((direction == Direction::ToControl).then(|| Status::read(input)), Records::default());
    let body = match (kind, direction) {
        (Kind::Data | Kind::Probe | Kind::Report, _) => {
            let progress = Progress::read(input);
            records = Records { at: Mark::read(input), bytes: Decode::read(input) };
            Body::Flow { progress, from: records.at }
        }
        (Kind::Dead, Direction::ToControl) => Body::Dead { offer: Decode::read(input), replaced: bool::read(input) },
        (Kind::Enrol, Direction::ToControl) => Body::Enrol { secret: Decode::read(input), offer: Decode::read(input) },
        (Kind::Reject, Direction::ToStation) => Body::Reject { why: Rejection::read(input) },
        _ => return None,
    };
    let padding = input.rest()?;
    let padding_is_right =
        padded(data.len().saturating_sub(padding.len())) == data.len() && padding.iter().all(|&byte| byte == 0);
    if !padding_is_right || !records.is_whole() || records.bytes.is_empty() == (kind == Kind::Data) {
        return None;
    }
    Some(match body {
        Body::Enrol { secret, offer } => {
            Opened::Enrolment(Verified(Enrolment { station: *sender, secret, offer, status: status? }))
        }
        _ => Opened::Message(Verified(Message { sender: *sender, kind, seq, epoch, status, body, records })),
    })
}

impl Message<'_> {
    /// Who signed it.
    pub fn sender(&self) -> &PublicIdentity {
        &self.sender
    }
}

impl Enrolment {
    /// Whether it carries `secret`, compared in constant time.
    pub fn knows(&self, secret: &[u8; 16]) -> bool {
        subtle::ConstantTimeEq::ct_eq(&self.secret[..], secret).into()
    }

    /// The message that tells the station no.
    pub fn reject(&self, why: Rejection) -> Outgoing {
        let epoch = Epoch { offer: self.offer, value: self.secret };
        Outgoing { kind: Kind::Reject, seq: 0, epoch, status: None, body: Body::Reject { why }, length: 0 }
    }
}

/// A message that is ready to be sealed and posted. Its records stay in the outbox until then.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Outgoing {
    pub(super) kind: Kind,
    pub(super) seq: u64,
    pub(super) epoch: Epoch,
    pub(super) status: Option<Status>,
    pub(super) body: Body,
    /// Bytes of records.
    pub(super) length: usize,
}

/// Why a message could not be sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError<E> {
    /// The envelope or its destination failed.
    Seal(SealError<E>),
    /// The outbox could not be read.
    Outbox(Fault),
}

impl Outgoing {
    /// A message whose sender has yet to say what kind it is.
    pub(super) fn blank(seq: u64, status: Option<Status>) -> Self {
        let body = Body::Reject { why: Rejection::Used };
        Self { kind: Kind::Reject, seq, epoch: Epoch::default(), status, body, length: 0 }
    }

    /// The `seq` to post it with.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Whether it carries records.
    pub fn is_data(&self) -> bool {
        self.kind == Kind::Data
    }

    /// The length of its plaintext. A buffer of that plus [`OVERHEAD`](envelope::OVERHEAD) seals it in one frame.
    pub fn padded_len(&self) -> usize {
        padded(self.unpadded_len())
    }

    /// How many bytes [`seal`](Self::seal) will write through a buffer of `buffer` bytes.
    pub fn sealed_len(&self, place: &Place, to: &PublicIdentity, buffer: usize) -> usize {
        envelope::sealed_len(&self.context(place, to), self.padded_len(), buffer)
    }

    /// Seals it from `me` to `to`, reading its records from the `outbox` that it came from.
    pub fn seal<W: Write>(
        &self,
        (me, to): (&Identity, &PublicIdentity),
        place: &Place,
        outbox: &dyn Outbox,
        seed: Seed,
        buffer: &mut [u8],
        out: W,
    ) -> Result<W, SendError<W::Error>> {
        let context = self.context(place, to);
        let mut sealer =
            Sealer::new(me, core::slice::from_ref(to), &context, seed, buffer, out).map_err(SendError::Seal)?;
        let mut written = Ok(());
        self.write_data(outbox, &mut |bytes: &[u8]| {
            if written.is_ok() {
                written = sealer.write(bytes);
            }
        })
        .map_err(SendError::Outbox)?;
        written.and_then(|()| sealer.finish()).map_err(SendError::Seal)
    }

    fn context(&self, place: &Place, to: &PublicIdentity) -> Context<'static> {
        Context::Link { route: self.route(place, to) }
    }

    #[inline(never)]
    pub(super) fn route(&self, place: &Place, to: &PublicIdentity) -> Route {
        let (estate, station) = (place.estate.clone(), place.station.clone());
        let direction = if self.status.is_some() { Direction::ToControl } else { Direction::ToStation };
        Route { estate, station, direction, kind: self.kind, seq: self.seq, epoch: self.epoch, recipient: *to }
    }

    pub(super) fn write_data(&self, outbox: &dyn Outbox, out: &mut dyn Sink) -> Result<(), Fault> {
        Head(self).encode(out);
        if let (Body::Flow { from, .. }, Kind::Data) = (&self.body, self.kind) {
            outbox.read(from.position, self.length, out)?;
        }
        let (zeros, mut left) = ([0; 64], self.padded_len().saturating_sub(self.unpadded_len()));
        while left > 0 {
            out.put(zeros.get(..left).unwrap_or(&zeros));
            left = left.saturating_sub(zeros.len());
        }
        Ok(())
    }

    fn unpadded_len(&self) -> usize {
        Head(self).encoded_len().saturating_add(self.length)
    }
}

/// All of a message that comes before its records.
struct Head<'a>(&'a Outgoing);

impl Encode for Head<'_> {
    fn encode(&self, out: &mut dyn Sink) {
        if let Some(status) = &self.0.status {
            status.encode(out);
        }
        match &self.0.body {
            Body::Flow { progress, from } => (progress, from, self.0.length as u32).encode(out),
            Body::Dead { offer, replaced } => (offer, replaced).encode(out),
            Body::Enrol { secret, offer } => (secret, offer).encode(out),
            Body::Reject { why } => why.encode(out),
        }
    }
}

/// Padmé: a length keeps only as many significant bits as its exponent has.
fn padded(length: usize) -> usize {
    let length = length.max(512);
    let exponent = length.checked_ilog2().unwrap_or(0);
    let dropped = exponent.saturating_sub(exponent.checked_ilog2().unwrap_or(0)).saturating_sub(1);
    length.checked_next_multiple_of(1 << dropped).unwrap_or(length)
}
