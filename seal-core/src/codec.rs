//! The one binary encoding, used on the wire and on disk.
//!
//! Integers are big-endian, variable fields start with a 32-bit length, and a choice starts with a
//! one-byte tag. Every value has exactly one encoding.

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
    fn encoded_len(&self) -> usize {
        let mut length = 0_usize;
        self.encode(&mut |bytes: &[u8]| length = length.saturating_add(bytes.len()));
        length
    }
}

/// A value that can be read back, perhaps borrowing from the input.
pub trait Decode<'a>: Sized {
    /// Takes the value off the front of `input`.
    fn decode(input: &mut &'a [u8]) -> Option<Self>;

    /// Reads a value that must fill `input`.
    fn decode_all(mut input: &'a [u8]) -> Option<Self> {
        Self::decode(&mut input).filter(|_| input.is_empty())
    }
}

/// Encodes `value` at the front of `buffer`, and returns that part if it fitted.
pub fn encode_into<'b>(value: &dyn Encode, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
    let target = buffer.get_mut(..value.encoded_len())?;
    let mut rest = &mut *target;
    value.encode(&mut |bytes: &[u8]| {
        if let Some(part) = rest.split_off_mut(..bytes.len()) {
            copy(bytes, part);
        }
    });
    Some(target)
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
pub(crate) fn copy(from: &[u8], to: &mut [u8]) -> usize {
    // This compiles to `memcpy`. In a build for size, `copy_from_slice` keeps its panic.
    to.iter_mut().zip(from).for_each(|(slot, byte)| *slot = *byte);
    from.len().min(to.len())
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
            fn decode(input: &mut &'input [u8]) -> Option<Self> {
                Some(Self { $($field: $crate::codec::Decode::decode(input)?,)* })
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
        $vis enum $name $(<$life>)? {
            $($(#[$variant_meta])* $variant $({ $($(#[$field_meta])* $field: $type,)* })?,)*
        }

        impl $(<$life>)? $crate::codec::Encode for $name $(<$life>)? {
            fn encode(&self, out: &mut dyn $crate::codec::Sink) {
                match self {$(
                    Self::$variant $({ $($field,)* })? => {
                        out.put(&[$tag]);
                        $($($crate::codec::Encode::encode($field, out);)*)?
                    }
                )*}
            }
        }

        impl<'input $(: $life, $life)?> $crate::codec::Decode<'input> for $name $(<$life>)? {
            fn decode(input: &mut &'input [u8]) -> Option<Self> {
                Some(match <u8 as $crate::codec::Decode>::decode(input)? {
                    $($tag => Self::$variant $({ $($field: $crate::codec::Decode::decode(input)?,)* })?,)*
                    _ => return None,
                })
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut dyn Sink) {
                out.put(&self.to_be_bytes());
            }
        }

        impl Decode<'_> for $type {
            fn decode(input: &mut &[u8]) -> Option<Self> {
                Decode::decode(input).map(Self::from_be_bytes)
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
            fn decode(input: &mut &'a [u8]) -> Option<Self> {
                Some(($($type::decode(input)?,)*))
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
    fn decode(input: &mut &[u8]) -> Option<Self> {
        let (head, rest) = input.split_first_chunk()?;
        *input = rest;
        Some(*head)
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut dyn Sink) {
        u8::from(*self).encode(out);
    }
}

impl Decode<'_> for bool {
    fn decode(input: &mut &[u8]) -> Option<Self> {
        u8::decode(input).filter(|&byte| byte <= 1).map(|byte| byte == 1)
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
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        if bool::decode(input)? { T::decode(input).map(Some) } else { Some(None) }
    }
}

impl Encode for [u8] {
    fn encode(&self, out: &mut dyn Sink) {
        (self.len() as u32).encode(out);
        out.put(self);
    }
}

impl<'a: 'b, 'b> Decode<'a> for &'b [u8] {
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let length = usize::try_from(u32::decode(input)?).ok()?;
        input.split_off(..length)
    }
}

impl Encode for str {
    fn encode(&self, out: &mut dyn Sink) {
        self.as_bytes().encode(out);
    }
}

impl<'a: 'b, 'b> Decode<'a> for &'b str {
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        core::str::from_utf8(Decode::decode(input)?).ok()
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
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let mut list = Self::new();
        for _ in 0..u32::decode(input)? {
            list.push(T::decode(input)?).ok()?;
        }
        Some(list)
    }
}
