//! The JSON that carries messages to and from a relay, read and written as streams.

use embedded_io::{BufRead, ErrorType, Write};

pub use crate::json::Error;
use crate::json::Json;

/// One element of a relay's answer. Nothing in it is verified yet.
#[derive(Debug, PartialEq, Eq)]
pub enum Delivery<'a> {
    /// A well-formed message.
    Message {
        /// The number that it was posted with.
        seq: u64,
        /// The sealed bytes.
        body: &'a [u8],
    },
    /// An element that is no message, or one too large for the buffer.
    Rubbish,
}

/// The id of a lease. It holds nothing that needs escaping in JSON.
pub type Lease = heapless::String<128, u8>;

/// The buffer that [`read_answer`] needs for messages of up to `sealed` bytes.
pub const fn buffer_for(sealed: usize) -> usize {
    sealed.div_ceil(3).saturating_mul(4)
}

/// Reads the answer to a poll, leased or plain, and calls `deliver` for each element in turn.
/// Returns the lease to acknowledge, if there is one.
pub fn read_answer<R: BufRead>(
    source: R,
    buffer: &mut [u8],
    deliver: &mut dyn FnMut(Delivery<'_>),
) -> Result<Option<Lease>, Error<R::Error>> {
    let mut json = Json::new(source);
    let (mut lease, mut listed) = (Lease::new(), json.peek() == b'[');
    if listed {
        read_messages(&mut json, buffer, deliver);
    } else {
        json.object(|json, key| {
            if key == b"lease" {
                let is_read = read_lease(json, &mut lease).is_some();
                json.require(is_read);
            } else if key == b"messages" {
                read_messages(json, buffer, deliver);
                listed = true;
            } else {
                json.skip();
            }
        });
    }
    json.finish()?;
    if listed { Ok(Some(lease).filter(|lease| !lease.is_empty())) } else { Err(Error::Malformed) }
}

fn read_lease<R: BufRead>(json: &mut Json<R>, lease: &mut Lease) -> Option<()> {
    let is_plain = |id: &&mut [u8]| id.iter().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\'));
    lease.clear();
    lease.push_str(str::from_utf8(json.string(&mut [0; 128]).filter(is_plain)?).ok()?).ok()
}

fn read_messages<R: BufRead>(json: &mut Json<R>, buffer: &mut [u8], deliver: &mut dyn FnMut(Delivery<'_>)) {
    json.array(|json| {
        let (mut seq, mut length) = (None, None);
        if json.peek() == b'{' {
            json.object(|json, key| {
                if key == b"seq" {
                    seq = json.number();
                } else if key == b"body" {
                    length = json.string(buffer).map(|text| text.len());
                } else {
                    json.skip();
                }
            });
        } else {
            json.skip();
        }
        if json.is_sound() {
            let body = length.and_then(|length| base64::decode_in_place(buffer.get_mut(..length)?));
            deliver(seq.zip(body).map_or(Delivery::Rubbish, |(seq, body)| Delivery::Message { seq, body }));
        }
    });
}

/// The body of the request that acknowledges `lease`, in three parts.
pub fn acknowledgement(lease: &Lease) -> [&[u8]; 3] {
    [br#"{"lease":""#, lease.as_bytes(), br#""}"#]
}

/// Writes the body of a post around the sealed bytes that are written to it.
pub struct Post<W> {
    out: W,
    /// Bytes that do not yet fill a base64 group.
    partial: heapless::Vec<u8, 3, u8>,
    seq: u64,
}

const OPENING: &[u8] = br#"{"body":""#;
const MIDDLE: &[u8] = br#"","seq":"#;
/// Bytes encoded at a time. Firmware keeps this small, since it is on the stack.
const BATCH: usize = if cfg!(target_os = "none") { 48 } else { 3072 };

impl<W: Write> Post<W> {
    /// Starts a post.
    pub fn new(seq: u64, mut out: W) -> Result<Self, W::Error> {
        out.write_all(OPENING)?;
        Ok(Self { out, partial: heapless::Vec::new(), seq })
    }

    /// Ends the post.
    pub fn finish(mut self) -> Result<W, W::Error> {
        write_base64(&mut self.out, &self.partial)?;
        self.out.write_all(MIDDLE)?;
        self.out.write_all(Decimal::new(self.seq).digits())?;
        self.out.write_all(b"}")?;
        Ok(self.out)
    }
}

/// The `Content-Length` of a post of `sealed` bytes.
pub fn post_len(seq: u64, sealed: usize) -> usize {
    let around = OPENING.len().saturating_add(MIDDLE.len()).saturating_add(1);
    buffer_for(sealed).saturating_add(around).saturating_add(Decimal::new(seq).digits().len())
}

impl<W: Write> ErrorType for Post<W> {
    type Error = W::Error;
}

impl<W: Write> Write for Post<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, W::Error> {
        let groups = bytes.get(..BATCH).unwrap_or(bytes).as_chunks::<3>().0.as_flattened();
        if self.partial.is_empty() && !groups.is_empty() {
            return write_base64(&mut self.out, groups).map(|()| groups.len());
        }
        let Some(&byte) = bytes.first() else { return Ok(0) };
        if self.partial.push(byte).is_ok() && self.partial.is_full() {
            write_base64(&mut self.out, &self.partial)?;
            self.partial.clear();
        }
        Ok(1)
    }

    fn flush(&mut self) -> Result<(), W::Error> {
        self.out.flush()
    }
}

fn write_base64<W: Write>(out: &mut W, bytes: &[u8]) -> Result<(), W::Error> {
    out.write_all(base64::encode(bytes, &mut [0; buffer_for(BATCH)]))
}

#[cfg(not(feature = "simd"))]
mod base64 {
    use base64ct::{Base64, Encoding};

    /// Only whole groups reach the library, whose code for the others would cost a board as much again.
    pub fn encode<'b>(bytes: &[u8], buffer: &'b mut [u8]) -> &'b [u8] {
        for (part, text) in bytes.chunks(3).zip(buffer.as_chunks_mut::<4>().0) {
            let mut group = [0; 3];
            crate::codec::copy(part, &mut group);
            let _ = Base64::encode(&group, text);
            text.iter_mut().skip(1).skip(part.len()).for_each(|unused| *unused = b'=');
        }
        buffer.get(..super::buffer_for(bytes.len())).unwrap_or_default()
    }

    #[inline(never)]
    pub fn decode_in_place(text: &mut [u8]) -> Option<&[u8]> {
        Base64::decode_in_place(text).ok()
    }
}

/// These bytes are ciphertext, so their coding need not take constant time.
#[cfg(feature = "simd")]
mod base64 {
    use base64_simd::{Out, STANDARD};

    pub fn encode<'b>(bytes: &[u8], buffer: &'b mut [u8]) -> &'b [u8] {
        STANDARD.encode(bytes, Out::from_slice(buffer))
    }

    pub fn decode_in_place(text: &mut [u8]) -> Option<&[u8]> {
        STANDARD.decode_inplace(text).ok().map(|bytes| &*bytes)
    }
}

/// A number in decimal. It spares a board the flash that `core::fmt` and 64-bit division take.
pub struct Decimal([u8; 20]);

impl Decimal {
    /// Converts `number`.
    pub fn new(number: u64) -> Self {
        let mut digits = [b'0'; 20];
        // For each byte in turn, the digits become 256 times themselves plus that byte.
        for byte in number.to_be_bytes() {
            let mut carry = u32::from(byte);
            for digit in digits.iter_mut().rev() {
                let sum = (u32::from(*digit & 15) << 8).wrapping_add(carry);
                (*digit, carry) = (b'0' | (sum % 10) as u8, sum / 10);
            }
        }
        Self(digits)
    }

    /// The digits, with no leading zero.
    pub fn digits(&self) -> &[u8] {
        let mut digits = &self.0[..];
        while let [b'0', rest @ ..] = digits
            && !rest.is_empty()
        {
            digits = rest;
        }
        digits
    }
}
