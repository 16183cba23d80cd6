//! Why a stream was not sealed or not opened.

use core::fmt;

use crate::Fingerprint;

/// Why sealing failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SealError<E> {
    /// The destination failed.
    Io(E),
    /// There are no recipients, or more than [`MAX_RECIPIENTS`](super::MAX_RECIPIENTS).
    RecipientCount,
    /// A recipient's encryption key is one that keeps nothing secret.
    WeakRecipient,
    /// The label is longer than [`MAX_LABEL`](super::MAX_LABEL).
    LabelTooLong,
    /// The buffer is smaller than [`MIN_BUFFER`](super::MIN_BUFFER), or than the span put in it.
    BufferTooSmall,
    /// The stream has ended or failed, and takes no more.
    Closed,
}

/// Why opening failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenError<E> {
    /// The source failed.
    Io(E),
    /// The stream is at fault.
    Refused(Refusal),
}

/// What is wrong with a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It does not start as a sealed stream does.
    NotSealed,
    /// It was treated as text on the way: turned into UTF-16, or its line endings changed.
    Mangled,
    /// It is in a version of the format that this code does not know.
    UnknownVersion(u8),
    /// It was sealed to other keys, or its header was altered.
    NotForMe,
    /// It claims a sender who is not the pinned one. The claim is unverified.
    WrongSender(Fingerprint),
    /// It is genuine, but was sealed for another purpose.
    WrongContext(Field),
    /// It ends before its last frame does.
    Cut,
    /// A frame fails its authentication, or breaks the format's rules.
    Altered,
    /// A span was not signed by the sender that the stream names.
    BadSignature,
    /// Bytes follow its last frame.
    Trailing,
    /// A span does not fit the reader's buffer.
    TooLarge,
}

/// The part of a context that differs from what the reader expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the field of that name in `Context` or `Route`")]
pub enum Field {
    /// A link message where a stream was expected, or the reverse.
    Purpose,
    Label,
    Estate,
    Station,
    Direction,
    Kind,
    Seq,
    Recipient,
}

impl<E> From<Refusal> for OpenError<E> {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotSealed => "it is not a sealed stream",
            Self::Mangled => "it was converted as text on the way (UTF-16, or new line endings)",
            Self::UnknownVersion(version) => {
                return write!(f, "it is in format version {version}, and this program reads 2");
            }
            Self::NotForMe => "it was not sealed to this identity, or its header was altered",
            Self::WrongSender(claimed) => return write!(f, "it claims to come from another sender, {claimed}"),
            Self::WrongContext(Field::Purpose) => "it is a link message where a stream was expected, or the reverse",
            Self::WrongContext(Field::Label) => "it was sealed with another context",
            Self::WrongContext(Field::Estate) => "it was sealed for another estate",
            Self::WrongContext(Field::Station) => "it was sealed for another station",
            Self::WrongContext(Field::Direction) => "it was sealed for the other direction",
            Self::WrongContext(Field::Kind) => "its kind does not travel in this direction",
            Self::WrongContext(Field::Seq) => "it was sealed with another sequence number",
            Self::WrongContext(Field::Recipient) => "it names another recipient",
            Self::Cut => "it was cut short",
            Self::Altered => "it was altered",
            Self::BadSignature => "it was altered: the signature is not its sender's",
            Self::Trailing => "it was altered: more bytes follow its end",
            Self::TooLarge => "a span of it is larger than this reader's buffer",
        })
    }
}

impl<E: fmt::Display> fmt::Display for OpenError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Refused(refusal) => refusal.fmt(f),
        }
    }
}

impl<E: fmt::Display> fmt::Display for SealError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Io(error) => return error.fmt(f),
            Self::RecipientCount => "a stream has 1 to 16 recipients",
            Self::WeakRecipient => "a recipient's encryption key is a weak one that keeps nothing secret",
            Self::LabelTooLong => "a context is at most 255 bytes",
            Self::BufferTooSmall => "the buffer is too small",
            Self::Closed => "the stream has already ended",
        })
    }
}

impl core::error::Error for Refusal {}
impl<E: core::error::Error> core::error::Error for OpenError<E> {}
impl<E: core::error::Error> core::error::Error for SealError<E> {}
