//! Reading a stream. No data is released until the signature of its span has verified.

use chacha20poly1305::ChaCha20Poly1305;
use embedded_io::Read;

use super::frame::{Flags, Frame, HEAD, SIGNATURE, TAG, binding};
use super::header::{Header, fill};
use super::{Context, Field, MAX_LABEL, MAX_PREAMBLE, MAX_SPAN, OpenError, Refusal};
use crate::codec::{Decode, Raw, digest};
use crate::identity::verify;
use crate::{Identity, PublicIdentity, Verified};

/// Opens a stream a span at a time. A buffer of [`MAX_SPAN`] plus [`OVERHEAD`](super::OVERHEAD)
/// bytes opens any stream; a smaller one refuses larger spans.
///
/// The stream is whole only once [`next_span`](Self::next_span) has returned `None`.
pub struct Opener {
    keys: Keys,
    position: Position,
}

/// The data of one span.
pub type Data<'b> = Verified<&'b [u8]>;

struct Keys {
    cipher: ChaCha20Poly1305,
    binding: [u8; 32],
    sender: [u8; 32],
}

#[derive(Clone, Copy)]
enum Position {
    At(u64),
    Ended,
    Failed(Refusal),
}

/// The first span of a stream.
pub(crate) struct Opening<'b> {
    /// Who sealed it and why. Decoded, that would lie on the stack under the signature check, where a board has no room.
    pub preamble: &'b [u8],
    pub data: &'b [u8],
    pub last: bool,
}

impl Opener {
    /// Starts on a stream that `from` sealed with `label`, and returns its first span.
    pub fn new<'b, R: Read>(
        me: &Identity,
        from: &PublicIdentity,
        label: &str,
        source: &mut R,
        buffer: &'b mut [u8],
    ) -> Result<(Self, Data<'b>), OpenError<R::Error>> {
        let mut wrong = None;
        let (opener, opening) = Self::start(me, source, buffer, &mut |sender, context| {
            wrong = match context {
                Context::Stream { label: sealed } => (*sealed != label).then_some(Field::Label),
                Context::Link { .. } => Some(Field::Purpose),
            };
            sender == from
        })?;
        wrong.map_or(Ok((opener, Verified(opening.data))), |field| Err(Refusal::WrongContext(field).into()))
    }

    /// The next span, or `None` at the end of the stream. After a failure it only fails.
    pub fn next_span<'b, R: Read>(
        &mut self,
        source: &mut R,
        buffer: &'b mut [u8],
    ) -> Result<Option<Data<'b>>, OpenError<R::Error>> {
        let Some(span) = self.parallel().read(source, buffer)? else { return Ok(None) };
        span.open().map(Some).map_err(|refusal| {
            self.position = Position::Failed(refusal);
            refusal.into()
        })
    }

    /// Whether the last span has been read.
    pub fn is_at_end(&self) -> bool {
        matches!(self.position, Position::Ended)
    }

    /// Hands out the following spans to be opened on other threads. The caller releases them in
    /// the order in which it read them, and stops at the first that fails.
    pub fn parallel(&mut self) -> Spans<'_> {
        Spans { keys: &self.keys, position: &mut self.position }
    }

    /// Opens the first span. `pinned` sees the preamble unverified, and says whether its sender is known.
    pub(crate) fn start<'b, R: Read>(
        me: &Identity,
        source: &mut R,
        buffer: &'b mut [u8],
        pinned: &mut dyn FnMut(&PublicIdentity, &Context<'_>) -> bool,
    ) -> Result<(Self, Opening<'b>), OpenError<R::Error>> {
        let mut keys = None;
        let (opening, ending, signature) = read_first(me, source, buffer, pinned, &mut keys)?;
        keys.as_ref().ok_or(Refusal::Altered)?.check(ending, opening.data, signature)?;
        Ok((Self { keys: keys.ok_or(Refusal::Altered)?, position: ending.following() }, opening))
    }
}

type Unchecked<'b> = (Opening<'b>, Ending, &'b [u8; SIGNATURE]);

/// All of [`Opener::start`] but the signature check, which needs the stack to itself on a small board.
#[inline(never)]
fn read_first<'b, R: Read>(
    me: &Identity,
    source: &mut R,
    buffer: &'b mut [u8],
    pinned: &mut dyn FnMut(&PublicIdentity, &Context<'_>) -> bool,
    keys: &mut Option<Keys>,
) -> Result<Unchecked<'b>, OpenError<R::Error>> {
    let Header { cipher, hash } = Header::read(me, source)?;
    let span = Span::read(&cipher, 0, source, buffer)?;
    let (ending, first_length) = (span.ending, span.first_length);
    let (bodies, signature) = span.decrypt(&cipher)?;

    let mut rest = bodies.get(..first_length).unwrap_or(bodies);
    let available = rest.len();
    let Some((sender, context)) = &read_preamble(&mut rest) else { return Err(Refusal::Altered.into()) };
    let (preamble, data) = bodies.split_at_checked(available.saturating_sub(rest.len())).ok_or(Refusal::Altered)?;
    if matches!(context, Context::Stream { label } if label.len() > MAX_LABEL) {
        return Err(Refusal::Altered.into());
    }
    if !pinned(sender, context) {
        return Err(Refusal::WrongSender(sender.fingerprint()).into());
    }
    *keys = Some(Keys { cipher, binding: binding(&hash, preamble), sender: sender.signing });
    Ok((Opening { preamble, data, last: ending.frame.flags == Flags::Last }, ending, signature))
}

/// Takes the sender and the context off the front of `input`.
#[inline(never)]
pub(crate) fn read_preamble<'b>(input: &mut &'b [u8]) -> Option<(PublicIdentity, Context<'b>)> {
    Decode::decode(input)
}

/// Reads the remaining spans of a stream in order, leaving the costly part of each for later.
pub struct Spans<'k> {
    keys: &'k Keys,
    position: &'k mut Position,
}

/// A span that has been read but not verified. It gives no access to its data.
pub struct SealedSpan<'k, 'b> {
    keys: &'k Keys,
    span: Span<'b>,
}

impl<'k> Spans<'k> {
    /// The next span, or `None` at the end of the stream.
    pub fn read<'b, R: Read>(
        &mut self,
        source: &mut R,
        buffer: &'b mut [u8],
    ) -> Result<Option<SealedSpan<'k, 'b>>, OpenError<R::Error>> {
        let first = match *self.position {
            Position::At(index) => index,
            Position::Ended => return Ok(None),
            Position::Failed(refusal) => return Err(refusal.into()),
        };
        let span = Span::read(&self.keys.cipher, first, source, buffer);
        *self.position = match &span {
            Ok(span) => span.ending.following(),
            Err(OpenError::Refused(refusal)) => Position::Failed(*refusal),
            Err(OpenError::Io(_)) => Position::Failed(Refusal::Cut),
        };
        Ok(Some(SealedSpan { keys: self.keys, span: span? }))
    }
}

impl<'b> SealedSpan<'_, 'b> {
    /// Decrypts the span in place and checks its signature.
    pub fn open(self) -> Result<Data<'b>, Refusal> {
        let ending = self.span.ending;
        let (data, signature) = self.span.decrypt(&self.keys.cipher)?;
        self.keys.check(ending, data, signature).map(|()| Verified(data))
    }
}

/// The bodies of a span's frames, end to end, all decrypted but the signed one.
struct Span<'b> {
    bodies: &'b mut [u8],
    first_length: usize,
    tag: [u8; TAG],
    ending: Ending,
}

#[derive(Clone, Copy)]
struct Ending {
    first: u64,
    frame: Frame,
    trailing: bool,
}

impl<'b> Span<'b> {
    fn read<R: Read>(
        cipher: &ChaCha20Poly1305,
        first: u64,
        source: &mut R,
        buffer: &'b mut [u8],
    ) -> Result<Self, OpenError<R::Error>> {
        let (mut index, mut filled, mut first_length) = (first, 0_usize, None);
        loop {
            let (mut head, mut tag) = ([0; HEAD], [0; TAG]);
            fill(source, &mut head)?;
            let frame = Frame::parse(index, head)?;
            let end = filled.saturating_add(frame.length);
            if end > MAX_PREAMBLE + MAX_SPAN + SIGNATURE {
                return Err(Refusal::Altered.into());
            }
            let body = buffer.get_mut(filled..end).ok_or(Refusal::TooLarge)?;
            fill(source, body).and_then(|()| fill(source, &mut tag))?;
            let first_length = *first_length.get_or_insert(frame.length);
            if frame.flags != Flags::Unsigned {
                let trailing = frame.flags == Flags::Last && source.read(&mut [0]).map_err(OpenError::Io)? > 0;
                let bodies = buffer.get_mut(..end).unwrap_or_default();
                return Ok(Self { bodies, first_length, tag, ending: Ending { first, frame, trailing } });
            }
            frame.decrypt(cipher, body, tag)?;
            (index, filled) = (index.checked_add(1).ok_or(Refusal::Altered)?, end);
        }
    }

    /// Decrypts the signed frame, and parts the signature from what precedes it.
    fn decrypt(self, cipher: &ChaCha20Poly1305) -> Result<(&'b [u8], &'b [u8; SIGNATURE]), Refusal> {
        let start = self.bodies.len().saturating_sub(self.ending.frame.length);
        self.ending.frame.decrypt(cipher, self.bodies.get_mut(start..).unwrap_or_default(), self.tag)?;
        self.bodies.split_last_chunk().ok_or(Refusal::Altered)
    }
}

impl Ending {
    fn following(self) -> Position {
        match self.frame.index.checked_add(1) {
            _ if self.frame.flags == Flags::Last => Position::Ended,
            Some(index) => Position::At(index),
            None => Position::Failed(Refusal::Altered),
        }
    }
}

impl Keys {
    fn check(&self, ending: Ending, data: &[u8], signature: &[u8; SIGNATURE]) -> Result<(), Refusal> {
        if data.len() > MAX_SPAN {
            return Err(Refusal::Altered);
        }
        let statement = ending.frame.statement(&self.binding, ending.first, &digest(&Raw(data)));
        if !verify(&self.sender, &statement, signature) {
            return Err(Refusal::BadSignature);
        }
        // Judged last: until the frame was authentic, its flag might have been the thing altered.
        if ending.trailing { Err(Refusal::Trailing) } else { Ok(()) }
    }
}
