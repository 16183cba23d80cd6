//! The one binary encoding, used on the wire and on disk.
//!
//! Integers are big-endian, variable fields start with a 32-bit length, and a choice starts with a
//! one-byte tag. Every value has exactly one encoding.
//!
//! Here and throughout the crate, an `#[inline(never)]` with no reason beside it saves a board flash.

use sha2::{Digest, Sha256};

/// Somewhere to put bytes. It cannot fail: a sink that can remembers the failure for its owner.
pub trait Sink {
    /// Appends `bytes`.
    fn put(&mut self, bytes: &[u8]);
}

impl<F: FnMut(&[u8])> Sink for F {
    fn put(&mut self, bytes: &[u8]) {
        self(bytes);
    }
}

/// A value with a binary form.
pub trait Encode {
    /// Writes the value.
    fn encode(&self, out: &mut dyn Sink);

    /// How many bytes [`encode`](Self::encode) writes.
    fn encoded_len(&self) -> usize
    where
        Self: Sized,
    {
        length_of(self)
    }
}

/// A value that can be read back, perhaps borrowing from the input.
pub trait Decode<'a>: Sized {
    /// Reads the next value. What comes from a [`Reader`] that has been spoiled means nothing.
    fn read(input: &mut Reader<'a>) -> Self;

    /// Takes the value off the front of `input`.
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let mut reader = Reader::new(input);
        let value = Self::read(&mut reader);
        *input = reader.rest()?;
        Some(value)
    }

    /// Reads a value that must fill `input`.
    fn decode_all(input: &'a [u8]) -> Option<Self> {
        let mut reader = Reader::new(input);
        let value = Self::read(&mut reader);
        reader.is_finished().then_some(value)
    }
}

/// Input that is being decoded. The first flaw spoils it for good, so it is judged once, at the end.
/// A test after every field would cost a board several KiB of flash.
pub struct Reader<'a>(Option<&'a [u8]>);

impl<'a> Reader<'a> {
    /// Starts at the front of `input`.
    pub fn new(input: &'a [u8]) -> Self {
        Self(Some(input))
    }

    /// What has not been read, or `None` if the input is spoiled.
    pub fn rest(&self) -> Option<&'a [u8]> {
        self.0
    }

    /// Whether all of the input has been read, and had no flaw.
    pub fn is_finished(&self) -> bool {
        matches!(self.0, Some([]))
    }

    /// Spoils the input unless `holds`.
    pub fn require(&mut self, holds: bool) {
        if !holds {
            self.0 = None;
        }
    }

    /// The value that passed its check, or else a blank one, with the input spoiled.
    pub(crate) fn checked<T: Default>(&mut self, value: Option<T>) -> T {
        self.require(value.is_some());
        value.unwrap_or_default()
    }

    #[inline(never)]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken = self.0.as_mut().and_then(|rest| rest.split_off(..length));
        self.checked(taken)
    }

    fn fill(&mut self, bytes: &mut [u8]) {
        copy(self.take(bytes.len()), bytes);
    }
}

/// How many bytes the encoding of `value` has.
#[inline(never)]
pub fn length_of(value: &dyn Encode) -> usize {
    let mut length = 0_usize;
    value.encode(&mut |bytes: &[u8]| length = length.saturating_add(bytes.len()));
    length
}

/// Encodes `value` at the front of `buffer`, and returns that part if it fitted.
pub fn encode_into<'b>(value: &dyn Encode, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
    let target = buffer.get_mut(..length_of(value))?;
    value.encode(&mut Fill(target));
    Some(target)
}

/// A sink that fills a buffer from its front, and drops what does not fit.
pub struct Fill<'a>(pub &'a mut [u8]);

impl Sink for Fill<'_> {
    fn put(&mut self, bytes: &[u8]) {
        let copied = copy(bytes, self.0);
        let _ = self.0.split_off_mut(..copied);
    }
}

/// SHA-256 of the encoding of `value`.
#[inline(never)]
pub fn digest(value: &dyn Encode) -> [u8; 32] {
    let mut hash = Hash::new();
    value.encode(&mut hash);
    hash.finish()
}

/// SHA-256. Nothing here is inlined, so that firmware holds one copy of its buffering and padding.
pub(crate) struct Hash(Sha256);

impl Hash {
    #[inline(never)]
    pub fn new() -> Self {
        Self(Sha256::new())
    }

    /// Gives the hash, and starts again.
    #[inline(never)]
    pub fn finish(&mut self) -> [u8; 32] {
        self.0.finalize_reset().into()
    }
}

impl Sink for Hash {
    #[inline(never)]
    fn put(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }
}

/// The first `N` bytes of a hash.
pub(crate) fn shorten<const N: usize>(hash: [u8; 32]) -> [u8; N] {
    let mut short = [0; N];
    copy(&hash, &mut short);
    short
}

/// Copies as much as fits, and returns how much that was.
pub(crate) fn copy(from: &[u8], mut to: &mut [u8]) -> usize {
    embedded_io::Write::write(&mut to, from).unwrap_or(0)
}

/// Bytes that are written as they are, with no length.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a [u8]);

impl Encode for Raw<'_> {
    fn encode(&self, out: &mut dyn Sink) {
        out.put(self.0);
    }
}

/// Declares a struct whose fields are encoded in order, so that its layout stands in one place.
#[macro_export]
macro_rules! wire_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident $(<$life:lifetime>)? {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        $vis struct $name $(<$life>)? { $($(#[$field_meta])* $field_vis $field: $type,)* }

        impl $(<$life>)? $crate::codec::Encode for $name $(<$life>)? {
            fn encode(&self, out: &mut dyn $crate::codec::Sink) {
                $($crate::codec::Encode::encode(&self.$field, out);)*
            }
        }

        impl<'input $(: $life, $life)?> $crate::codec::Decode<'input> for $name $(<$life>)? {
            fn read(input: &mut $crate::codec::Reader<'input>) -> Self {
                Self { $($field: $crate::codec::Decode::read(input),)* }
            }
        }
    };
}

/// Declares an enum encoded as its tag, then the fields of that variant in order.
#[macro_export]
macro_rules! wire_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident $(<$life:lifetime>)? {
        $($(#[$variant_meta:meta])* $variant:ident
            $({ $($(#[$field_meta:meta])* $field:ident: $type:ty,)* })? = $tag:literal,)*
    }) => {
        $(#[$meta])*
        #[repr(u8)] // A tag of its own is cheaper for a board to test than one hidden in a field.
        $vis enum $name $(<$life>)? {
            $($(#[$variant_meta])* $variant $({ $($(#[$field_meta])* $field: $type,)* })?,)*
        }

        impl $(<$life>)? $crate::codec::Encode for $name $(<$life>)? {
            fn encode(&self, out: &mut dyn $crate::codec::Sink) {
                let tag: u8 = match self { $(Self::$variant { .. } => $tag,)* };
                $crate::codec::Encode::encode(&tag, out);
                match self {$(
                    Self::$variant $({ $($field,)* })? => { $($($crate::codec::Encode::encode($field, out);)*)? }
                )*}
            }
        }

        impl<'input $(: $life, $life)?> $crate::codec::Decode<'input> for $name $(<$life>)? {
            fn read(input: &mut $crate::codec::Reader<'input>) -> Self {
                let mut tag: u8 = $crate::codec::Decode::read(input);
                loop {
                    match tag {
                        $($tag => return Self::$variant $({ $($field: $crate::codec::Decode::read(input),)* })?,)*
                        // Any variant will do to stand in.
                        _ => [tag, ..] = [$($tag),*],
                    }
                    input.require(false);
                }
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline(never)]
            fn encode(&self, out: &mut dyn Sink) {
                out.put(&self.to_be_bytes());
            }
        }

        impl Decode<'_> for $type {
            #[inline(never)]
            fn read(input: &mut Reader<'_>) -> Self {
                Self::from_be_bytes(Decode::read(input))
            }
        }
    )*};
}
integers!(u8, u16, u32, u64);

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Encode),*> Encode for ($($type,)*) {
            fn encode(&self, out: &mut dyn Sink) {
                $(self.$index.encode(out);)*
            }
        }

        impl<'a, $($type: Decode<'a>),*> Decode<'a> for ($($type,)*) {
            fn read(input: &mut Reader<'a>) -> Self {
                ($($type::read(input),)*)
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut dyn Sink) {
        T::encode(self, out);
    }
}

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self, out: &mut dyn Sink) {
        out.put(self);
    }
}

impl<const N: usize> Decode<'_> for [u8; N] {
    fn read(input: &mut Reader<'_>) -> Self {
        let mut bytes = [0; N];
        input.fill(&mut bytes);
        bytes
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut dyn Sink) {
        u8::from(*self).encode(out);
    }
}

impl Decode<'_> for bool {
    fn read(input: &mut Reader<'_>) -> Self {
        let byte = u8::read(input);
        input.require(byte <= 1);
        byte == 1
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut dyn Sink) {
        self.is_some().encode(out);
        if let Some(value) = self {
            value.encode(out);
        }
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    fn read(input: &mut Reader<'a>) -> Self {
        bool::read(input).then(|| T::read(input))
    }
}

impl Encode for [u8] {
    fn encode(&self, out: &mut dyn Sink) {
        (self.len() as u32).encode(out);
        out.put(self);
    }
}

impl<'a: 'b, 'b> Decode<'a> for &'b [u8] {
    fn read(input: &mut Reader<'a>) -> Self {
        let length = usize::try_from(u32::read(input)).unwrap_or(usize::MAX);
        input.take(length)
    }
}

impl Encode for str {
    fn encode(&self, out: &mut dyn Sink) {
        self.as_bytes().encode(out);
    }
}

impl<'a: 'b, 'b> Decode<'a> for &'b str {
    fn read(input: &mut Reader<'a>) -> Self {
        let text = core::str::from_utf8(Decode::read(input));
        input.checked(text.ok())
    }
}

/// A list is its count, then its items.
impl<T: Encode, const N: usize> Encode for heapless::Vec<T, N> {
    fn encode(&self, out: &mut dyn Sink) {
        (self.len() as u32).encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

impl<'a, T: Decode<'a>, const N: usize> Decode<'a> for heapless::Vec<T, N> {
    fn read(input: &mut Reader<'a>) -> Self {
        let (mut list, count) = (Self::new(), u32::read(input) as usize);
        input.require(count <= N);
        for _ in 0..count.min(N) {
            let _ = list.push(T::read(input));
        }
        list
    }
}
