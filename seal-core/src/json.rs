//! A pull reader for JSON that needs no allocator and never holds more than one value.

use embedded_io::BufRead;

use crate::codec::copy;

/// Why reading stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error<E> {
    /// The source failed.
    Io(E),
    /// The input ended inside a value.
    Cut,
    /// The input is not the JSON that was expected.
    Malformed,
}

/// The first error ends the reading, and is kept for [`finish`](Self::finish).
pub(crate) struct Json<R: BufRead> {
    source: R,
    error: Option<Error<R::Error>>,
}

/// Each typed reader takes the next value whatever it is, and gives `None` for one of another type
/// or too large, so that a bad value costs only itself.
impl<R: BufRead> Json<R> {
    pub fn new(source: R) -> Self {
        Self { source, error: None }
    }

    /// Whether there has been no error so far. After one, what was last read means nothing.
    pub fn is_sound(&self) -> bool {
        self.error.is_none()
    }

    /// The input is malformed unless `holds`.
    pub fn require(&mut self, holds: bool) {
        if !holds {
            self.error.get_or_insert(Error::Malformed);
        }
    }

    /// Succeeds if there was no error, and only white space is left.
    pub fn finish(mut self) -> Result<(), Error<R::Error>> {
        let was_sound = self.is_sound();
        self.peek();
        match self.error {
            Some(Error::Cut) if was_sound => Ok(()),
            error => Err(error.unwrap_or(Error::Malformed)),
        }
    }

    /// The next byte that is not white space, left in place; 0 after an error.
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.current() {
                b' ' | b'\t' | b'\r' | b'\n' => self.source.consume(1),
                byte => return byte,
            }
        }
    }

    /// Takes `byte` if it comes next.
    pub fn eat(&mut self, byte: u8) -> bool {
        self.peek() == byte && self.byte() == byte
    }

    /// Reads an array, calling `item` to take each element.
    pub fn array(&mut self, item: impl FnMut(&mut Self)) {
        self.list(b'[', b']', item);
    }

    /// Reads an object, calling `member` with each key to take its value.
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &[u8])) {
        self.list(b'{', b'}', |json| {
            let mut buffer = [0; 16];
            let key = json.key(&mut buffer);
            member(json, key);
        });
    }

    /// Reads a string into `buffer`.
    pub fn string<'b>(&mut self, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
        if !self.eat(b'"') {
            self.skip();
            return None;
        }
        let mut length = 0_usize;
        self.string_pieces(|piece| append(buffer, &mut length, piece));
        buffer.get_mut(..length)
    }

    /// Reads a string whose opening quote has been taken, and hands it over as it comes.
    pub fn string_pieces(&mut self, mut take: impl FnMut(&[u8])) {
        while self.is_sound() {
            let available = self.available();
            #[cfg(feature = "simd")]
            let end = memchr::memchr2(b'"', b'\\', available);
            #[cfg(not(feature = "simd"))]
            let end = available.iter().position(|byte| matches!(byte, b'"' | b'\\'));
            if let plain @ [_, ..] = end.and_then(|end| available.get(..end)).unwrap_or(available) {
                let length = plain.len();
                take(plain);
                self.source.consume(length);
            } else if self.byte() == b'"' {
                return;
            } else if let Some(byte) = self.escape() {
                take(&[byte]);
            }
        }
    }

    /// Reads a whole number that fits 64 bits.
    pub fn number(&mut self) -> Option<u64> {
        let add = |sum: u64, &byte| sum.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into());
        self.word(&mut [0; 20])?.iter().try_fold(0, add)
    }

    /// Reads a value, and says whether it is `true`.
    pub fn is_true(&mut self) -> bool {
        self.word(&mut [0; 4]) == Some(b"true")
    }

    /// Passes over one value. Brackets are only counted, so no depth of nesting costs stack or spoils the rest.
    pub fn skip(&mut self) {
        let mut depth = 0_usize;
        loop {
            let byte = self.peek();
            match byte {
                b'"' => _ = self.string(&mut []),
                b'[' | b'{' => depth = depth.saturating_add(1),
                b']' | b'}' if depth > 0 => depth = depth.saturating_sub(1),
                b',' | b':' if depth > 0 => {}
                _ => _ = self.word(&mut []),
            }
            if b"[{]},:".contains(&byte) {
                self.byte();
            }
            if depth == 0 || !self.is_sound() {
                return;
            }
        }
    }

    fn need(&mut self, byte: u8) {
        let found = self.eat(byte);
        self.require(found);
    }

    fn list(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self)) {
        self.need(open);
        let mut has_more = self.peek() != close;
        while has_more && self.is_sound() {
            item(self);
            has_more = self.eat(b',');
        }
        self.need(close);
    }

    /// Reads a member's key and its colon. A key that is too long comes back empty.
    fn key<'b>(&mut self, buffer: &'b mut [u8]) -> &'b [u8] {
        let is_string = self.peek() == b'"';
        self.require(is_string);
        let key = self.string(buffer).unwrap_or_default();
        self.need(b':');
        key
    }

    /// Reads a number, `true`, `false` or `null` as text.
    fn word<'b>(&mut self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        if matches!(self.peek(), b'[' | b'{' | b'"') {
            self.skip();
            return None;
        }
        let mut length = 0_usize;
        while let Some(b'0'..=b'9' | b'a'..=b'z' | b'E' | b'+' | b'-' | b'.') = self.available().first() {
            append(buffer, &mut length, &[self.byte()]);
        }
        self.require(length > 0);
        buffer.get(..length)
    }

    /// Every string that we act on is printable ASCII, so any other escape becomes a byte that matches none.
    fn escape(&mut self) -> Option<u8> {
        const OTHER: u8 = 0xff;
        let byte = match self.byte() {
            byte @ (b'"' | b'\\' | b'/') => byte,
            b'u' => {
                let digits = [self.byte(), self.byte(), self.byte(), self.byte()];
                let code = digits.iter().try_fold(0, |code, &digit| Some(code << 4 | char::from(digit).to_digit(16)?));
                self.require(code.is_some());
                if let Some(code @ 0x20..0x7f) = code { code as u8 } else { OTHER }
            }
            _ => OTHER,
        };
        self.is_sound().then_some(byte)
    }

    fn byte(&mut self) -> u8 {
        let byte = self.current();
        self.source.consume(self.is_sound().into());
        byte
    }

    fn current(&mut self) -> u8 {
        self.available().first().copied().unwrap_or_else(|| {
            self.error.get_or_insert(Error::Cut);
            0
        })
    }

    /// Nothing at the end of the input, or after an error.
    fn available(&mut self) -> &[u8] {
        if self.error.is_some() {
            return &[];
        }
        self.source.fill_buf().map_err(|error| self.error = Some(Error::Io(error))).unwrap_or_default()
    }
}

/// `length` goes on counting past the end of `buffer`, which is how overflow shows.
fn append(buffer: &mut [u8], length: &mut usize, bytes: &[u8]) {
    copy(bytes, buffer.get_mut(*length..).unwrap_or_default());
    *length = length.saturating_add(bytes.len());
}
