//! Reading a stream. No data is released until the signature of its span has verified.

use embedded_io::Read;
use seal_cipher::Cipher;

use super::frame::{Flags, Frame, HEAD, SIGNATURE, TAG};
use super::header::{Keys, fill};
use super::pair::{digest_both, zip};
use super::{Context, Field, MAX_LABEL, MAX_PREAMBLE, MAX_SPAN, OpenError, Refusal};
use crate::codec::{Decode, Raw, Reader, digest};
use crate::identity::verify;
use crate::{Identity, PublicIdentity, Verified};

/// Opens a stream a span at a time. A buffer of [`MAX_SPAN`] plus [`OVERHEAD`](super::OVERHEAD)
/// bytes opens any stream; a smaller one refuses larger spans.
///
/// The stream is whole only once [`next_span`](Self::next_span) has returned `None`.
pub struct Opener {
    checker: Checker,
    position: Position,
}

/// The data of one span.
pub type Data<'b> = Verified<&'b [u8]>;

struct Checker {
    keys: Keys,
    sender: [u8; 32],
}

#[derive(Clone, Copy)]
enum Position {
    At(u64),
    Ended,
    Failed(Refusal),
}

wire_struct! {
    /// Who sealed a stream, and why.
    pub(crate) struct Preamble<'a> {
        pub sender: PublicIdentity,
        pub context: Context<'a>,
    }
}

/// The first span of a stream.
pub(crate) struct Opening<'b> {
    /// Decoded, this would lie on the stack under the signature check, where a board has no room.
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
        let (mut opener, mut wrong) = (Self::unkeyed(), None);
        let opening = opener.start(me, source, buffer, &mut |Preamble { sender, context }| {
            wrong = match context {
                Context::Stream { label: sealed } => (*sealed != label).then_some(Field::Label),
                Context::Link { .. } => Some(Field::Purpose),
            };
            sender == from
        })?;
        match wrong {
            None => Ok((opener, Verified(opening.data))),
            Some(field) => Err(Refusal::WrongContext(field).into()),
        }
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
        Spans { checker: &self.checker, position: &mut self.position }
    }

    /// An opener that refuses everything until it has [started](Self::start).
    pub(crate) fn unkeyed() -> Self {
        Self { checker: Checker { keys: Keys::blank(), sender: [0; 32] }, position: Position::Failed(Refusal::Cut) }
    }

    /// Opens the first span. `pinned` sees the preamble unverified, and says whether its sender is known.
    pub(crate) fn start<'b, R: Read>(
        &mut self,
        me: &Identity,
        source: &mut R,
        buffer: &'b mut [u8],
        pinned: &mut dyn FnMut(&Preamble<'_>) -> bool,
    ) -> Result<Opening<'b>, OpenError<R::Error>> {
        self.checker.keys.read_header(me, source)?;
        let mut span = Span::new(0);
        span.read(&self.checker.keys.cipher, source, buffer)?;
        let (bodies, signature) = span.decrypt(&self.checker.keys.cipher, buffer).ok_or(Refusal::Altered)?;
        let length = self.checker.admit(bodies.get(..span.first_length).unwrap_or(bodies), pinned)?;
        let (preamble, data) = bodies.split_at_checked(length).ok_or(Refusal::Altered)?;
        self.checker.check(&span, data, signature)?;
        self.position = span.following();
        Ok(Opening { preamble, data, last: self.is_at_end() })
    }
}

/// Reads the remaining spans of a stream in order, leaving the costly part of each for later.
pub struct Spans<'k> {
    checker: &'k Checker,
    position: &'k mut Position,
}

/// A span that has been read but not verified. It gives no access to its data.
pub struct SealedSpan<'k, 'b> {
    checker: &'k Checker,
    span: Span,
    buffer: &'b mut [u8],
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
        let mut span = Span::new(first);
        let read = span.read(&self.checker.keys.cipher, source, buffer);
        *self.position = match &read {
            Ok(()) => span.following(),
            Err(OpenError::Refused(refusal)) => Position::Failed(*refusal),
            Err(OpenError::Io(_)) => Position::Failed(Refusal::Cut),
        };
        read.map(|()| Some(SealedSpan { checker: self.checker, span, buffer }))
    }
}

impl<'b> SealedSpan<'_, 'b> {
    /// Decrypts the span in place and checks its signature.
    pub fn open(self) -> Result<Data<'b>, Refusal> {
        let (data, signature) = self.span.decrypt(&self.checker.keys.cipher, self.buffer).ok_or(Refusal::Altered)?;
        self.checker.check(&self.span, data, signature).map(|()| Verified(data))
    }

    /// Opens two spans as [`open`](Self::open) does, in less time.
    pub fn open_both(spans: [Self; 2]) -> [Result<Data<'b>, Refusal>; 2] {
        let spans =
            spans.map(|Self { checker, span, buffer }| (span.decrypt(&checker.keys.cipher, buffer), checker, span));
        let hashes = digest_both(spans.each_ref().map(|(decrypted, ..)| decrypted.map_or(&[][..], |(data, _)| data)));
        zip(spans, hashes).map(|((decrypted, checker, span), hash)| {
            let (data, signature) = decrypted.ok_or(Refusal::Altered)?;
            checker.check_hashed(&span, data, &hash, signature).map(|()| Verified(data))
        })
    }
}

/// Describes a buffer that holds the bodies of a span's frames, end to end, all decrypted but the signed one.
struct Span {
    /// The index and the length of its first frame.
    first: u64,
    first_length: usize,
    /// Its signed frame, where that starts in the buffer, and its tag.
    frame: Frame,
    start: usize,
    tag: [u8; TAG],
    /// Whether bytes follow it, though it is the last.
    trailing: bool,
}

impl Span {
    fn new(first: u64) -> Self {
        let frame = Frame { index: first, flags: Flags::Unsigned, length: 0 };
        Self { first, first_length: 0, frame, start: 0, tag: [0; TAG], trailing: false }
    }

    #[inline(never)]
    fn read<R: Read>(&mut self, cipher: &Cipher, source: &mut R, buffer: &mut [u8]) -> Result<(), OpenError<R::Error>> {
        loop {
            let mut head = [0; HEAD];
            fill(source, &mut head)?;
            self.frame = Frame::parse(self.frame.index, head).ok_or(Refusal::Altered)?;
            let end = self.start.saturating_add(self.frame.length);
            if end > MAX_PREAMBLE + MAX_SPAN + SIGNATURE {
                return Err(Refusal::Altered.into());
            } else if self.frame.index == self.first {
                self.first_length = end;
            }
            let body = buffer.get_mut(self.start..end).ok_or(Refusal::TooLarge)?;
            fill(source, body)?;
            fill(source, &mut self.tag)?;
            if self.frame.flags != Flags::Unsigned {
                self.trailing = self.frame.flags == Flags::Last && source.read(&mut [0]).map_err(OpenError::Io)? > 0;
                return Ok(());
            }
            self.frame.decrypt(cipher, body, &self.tag).ok_or(Refusal::Altered)?;
            (self.frame.index, self.start) = (self.frame.index.checked_add(1).ok_or(Refusal::Altered)?, end);
        }
    }

    /// Decrypts the signed frame, and parts the signature from what precedes it.
    fn decrypt<'b>(&self, cipher: &Cipher, buffer: &'b mut [u8]) -> Option<(&'b [u8], &'b [u8; SIGNATURE])> {
        let bodies = buffer.get_mut(..self.start.checked_add(self.frame.length)?)?;
        self.frame.decrypt(cipher, bodies.get_mut(self.start..)?, &self.tag)?;
        bodies.split_last_chunk()
    }

    fn following(&self) -> Position {
        match self.frame.index.checked_add(1) {
            _ if self.frame.flags == Flags::Last => Position::Ended,
            Some(index) => Position::At(index),
            None => Position::Failed(Refusal::Altered),
        }
    }
}

impl Checker {
    /// Reads the preamble that starts the first `frame`, and returns its length if its sender is `pinned`.
    #[inline(never)] // The signature check needs the stack to itself on a small board.
    fn admit(&mut self, frame: &[u8], pinned: &mut dyn FnMut(&Preamble<'_>) -> bool) -> Result<usize, Refusal> {
        let input = &mut Reader::new(frame);
        let preamble = &Preamble::read(input);
        input.require(!matches!(preamble.context, Context::Stream { label } if label.len() > MAX_LABEL));
        let length = frame.len().saturating_sub(input.rest().ok_or(Refusal::Altered)?.len());
        if !pinned(preamble) {
            return Err(Refusal::WrongSender(preamble.sender.fingerprint()));
        }
        self.keys.bind(frame.get(..length).unwrap_or_default());
        self.sender = preamble.sender.signing;
        Ok(length)
    }

    fn check(&self, span: &Span, data: &[u8], signature: &[u8; SIGNATURE]) -> Result<(), Refusal> {
        self.check_hashed(span, data, &digest(&Raw(data)), signature)
    }

    fn check_hashed(
        &self,
        span: &Span,
        data: &[u8],
        hash: &[u8; 32],
        signature: &[u8; SIGNATURE],
    ) -> Result<(), Refusal> {
        if data.len() > MAX_SPAN {
            return Err(Refusal::Altered);
        }
        let statement = span.frame.statement(&self.keys.binding, span.first, hash);
        if !verify(&self.sender, &statement, signature) {
            return Err(Refusal::BadSignature);
        }
        // Judged last: until the frame was authentic, its flag might have been the thing altered.
        if span.trailing { Err(Refusal::Trailing) } else { Ok(()) }
    }
}
