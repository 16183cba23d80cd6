//! Just enough HTTP/1.1 for a relay, on one connection that is kept alive. Bodies stream in both directions.

use embedded_io::{BufRead, ErrorKind, ErrorType, Write};
use seal_core::framing::Decimal;
use seal_core::link::Place;

use crate::{Peer, Transport, Trouble};

/// Milliseconds of silence that end a connection. A relay holds a poll for 25 s.
const SILENCE: u32 = 40_000;
/// Bytes of headers after which the other end is taken for something else.
const MAX_HEAD: usize = 16 << 10;

/// A relay's URL and a token, checked so that neither can break out of a request.
#[derive(Debug, PartialEq)]
pub struct Address<'a> {
    peer: Peer<'a>,
    authority: &'a [u8],
    path: &'a [u8],
    token: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(url: &'a str, token: &'a str) -> Option<Self> {
        let is_plain = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let (scheme, rest) = split_at(url.as_bytes(), |&byte| byte == b':');
        let tls = scheme.eq_ignore_ascii_case(b"https");
        let (authority, mut path) = split_at(rest.strip_prefix(b"://")?, |&byte| byte == b'/');
        while let [shorter @ .., b'/'] = path {
            path = shorter;
        }
        let in_brackets = authority.iter().position(|&byte| byte == b']').unwrap_or(0);
        let colon = authority.iter().rposition(|&byte| byte == b':').filter(|&colon| colon > in_brackets);
        let (host, port) = authority.split_at_checked(colon.unwrap_or(authority.len()))?;
        let port = match port {
            [] if tls => 443,
            [] => 80,
            [_, digits @ ..] => number(digits, 10)?.try_into().ok()?,
        };
        let is_valid = (tls || scheme.eq_ignore_ascii_case(b"http"))
            && is_plain(url)
            && is_plain(token)
            && !host.is_empty()
            && host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_[]:".contains(byte))
            && !path.iter().any(|byte| b"?#".contains(byte));
        let peer = Peer { host: core::str::from_utf8(host).ok()?, port, tls };
        is_valid.then_some(Self { peer, authority, path, token })
    }
}

/// One request at a time: [`request`](Self::request), write any body, [`response`](Self::response), read the body.
pub struct Client<'a> {
    transport: &'a mut dyn Transport,
    /// Whether the last exchange ended cleanly. If not, nothing more on this connection can be believed.
    is_reusable: bool,
    keeps_alive: bool,
    /// Bytes left of the body or of its current chunk, and whether more chunks follow.
    left: u32,
    is_chunked: bool,
    buffer: [u8; 32],
    unread: core::ops::Range<usize>,
}

impl<'a> Client<'a> {
    pub fn new(transport: &'a mut dyn Transport) -> Self {
        let (is_reusable, keeps_alive, is_chunked) = (false, false, false);
        Self { transport, is_reusable, keeps_alive, left: 0, is_chunked, buffer: [0; 32], unread: 0..0 }
    }

    /// Sends the head of a request for `/v1/ESTATE/STATION/` and `route`: a post if it has a `length`.
    pub fn request(&mut self, to: &Address, place: &Place, route: &str, length: Option<usize>) -> Result<(), Trouble> {
        if !core::mem::take(&mut self.is_reusable) {
            self.unread = 0..0;
            self.transport.connect(to.peer).map_err(|_| Trouble::Unreachable)?;
        }
        let method: &[u8] = if length.is_some() { b"POST " } else { b"GET " };
        let (estate, station) = (place.estate.as_bytes(), place.station.as_bytes());
        self.send(&[method, to.path, b"/v1/", estate, b"/", station, b"/", route.as_bytes()])?;
        self.send(&[b" HTTP/1.1\r\nHost: ", to.authority, b"\r\nAuthorization: Bearer ", to.token.as_bytes()])?;
        if let Some(length) = length {
            let length = Decimal::new(length as u64);
            self.send(&[b"\r\nContent-Type: application/json\r\nContent-Length: ", length.digits()])?;
        }
        self.send(&[b"\r\n\r\n"])
    }

    pub fn send(&mut self, parts: &[&[u8]]) -> Result<(), Trouble> {
        parts.iter().try_for_each(|part| self.transport.send(part)).map_err(|_| Trouble::Unreachable)
    }

    /// Reads the head of the response. Any status but `expected` is an error, and its body is passed over.
    pub fn response(&mut self, expected: u16) -> Result<(), Trouble> {
        let (mut line, mut budget) = ([0; 40], MAX_HEAD);
        // A modem says "NO CARRIER" between two line ends.
        let status = match self.line(&mut line, &mut budget)? {
            [] => return Err(Trouble::Unreachable),
            [b'h', b't', b't', b'p', b'/', b'1', b'.', minor, rest @ ..] => {
                self.keeps_alive = *minor != b'0';
                rest.get(..3).and_then(|digits| number(digits, 10))
            }
            _ => None,
        };
        let status = status.ok_or(Trouble::NotARelay)? as u16;
        let mut length = None;
        self.is_chunked = false;
        while let header @ [_, ..] = self.line(&mut line, &mut budget)? {
            if let Some(digits) = header.strip_prefix(b"content-length:") {
                length = Some(number(digits, 10).ok_or(Trouble::NotARelay)?);
            }
            self.is_chunked |= header == b"transfer-encoding:chunked";
            self.keeps_alive &= header != b"connection:close";
        }
        // A modem does not mark where a connection ends, so a body with no length cannot be read.
        self.keeps_alive &= length.is_some() || self.is_chunked;
        self.left = length.filter(|_| !self.is_chunked).unwrap_or(0);
        if status == expected { Ok(()) } else { self.finish().and(Err(Trouble::Status(status))) }
    }

    /// Passes over the rest of the body.
    pub fn finish(&mut self) -> Result<(), Trouble> {
        while let length @ 1.. = self.fill_buf()?.len() {
            self.consume(length);
        }
        self.is_reusable = self.keeps_alive;
        Ok(())
    }

    /// The start of the next line, in lower case and without blanks.
    fn line<'l>(&mut self, line: &'l mut [u8], budget: &mut usize) -> Result<&'l [u8], Trouble> {
        let mut length = 0;
        loop {
            *budget = budget.checked_sub(1).ok_or(Trouble::NotARelay)?;
            let byte = self.available()?.first().copied().unwrap_or_default();
            self.unread.start += 1;
            if byte == b'\n' {
                return Ok(line.get(..length).unwrap_or_default());
            } else if let Some(slot) = line.get_mut(length).filter(|_| !byte.is_ascii_whitespace()) {
                (*slot, length) = (byte.to_ascii_lowercase(), length + 1);
            }
        }
    }

    fn next_chunk(&mut self) -> Result<(), Trouble> {
        let (mut line, mut budget) = ([0; 12], MAX_HEAD);
        self.left = loop {
            // The empty line is the end of the chunk before.
            if let size @ [_, ..] = self.line(&mut line, &mut budget)? {
                break number(split_at(size, |&byte| byte == b';').0, 16).ok_or(Trouble::NotARelay)?;
            }
        };
        self.is_chunked = self.left > 0;
        while !self.is_chunked && !self.line(&mut line, &mut budget)?.is_empty() {}
        Ok(())
    }

    /// At least one byte from the connection.
    fn available(&mut self) -> Result<&[u8], Trouble> {
        if self.unread.is_empty() {
            self.unread = 0..self.transport.receive(&mut self.buffer, SILENCE).unwrap_or(0);
        }
        self.buffer.get(self.unread.clone()).filter(|bytes| !bytes.is_empty()).ok_or(Trouble::Unreachable)
    }
}

impl ErrorType for Client<'_> {
    type Error = Trouble;
}

impl embedded_io::Error for Trouble {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Other
    }
}

/// The body of the response.
impl BufRead for Client<'_> {
    fn fill_buf(&mut self) -> Result<&[u8], Trouble> {
        if self.left == 0 && self.is_chunked {
            self.next_chunk()?;
        }
        match self.left as usize {
            0 => Ok(&[]),
            left => self.available().map(|bytes| bytes.get(..left).unwrap_or(bytes)),
        }
    }

    fn consume(&mut self, length: usize) {
        (self.unread.start, self.left) = (self.unread.start + length, self.left - length as u32);
    }
}

impl embedded_io::Read for Client<'_> {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Trouble> {
        let length = self.fill_buf()?.iter().zip(into).map(|(byte, slot)| *slot = *byte).count();
        self.consume(length);
        Ok(length)
    }
}

/// The body of the request.
impl Write for Client<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Trouble> {
        self.send(&[bytes]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> Result<(), Trouble> {
        Ok(())
    }
}

/// What precedes the first byte that `is_boundary`, and the rest.
fn split_at(bytes: &[u8], is_boundary: fn(&u8) -> bool) -> (&[u8], &[u8]) {
    bytes.iter().position(is_boundary).and_then(|at| bytes.split_at_checked(at)).unwrap_or((bytes, &[]))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let value = |digit: u8| char::from(digit).to_digit(16).filter(|&value| value < radix);
    digits.first()?;
    digits.iter().try_fold(0_u32, |sum, &digit| sum.checked_mul(radix)?.checked_add(value(digit)?))
}

#[cfg(test)]
mod tests;
