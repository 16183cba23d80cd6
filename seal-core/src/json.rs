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

pub(crate) struct Json<R>(pub R);

/// Each typed reader takes the next value whatever it is, and gives `None` for one of another type
/// or too large, so that a bad value costs only itself.
impl<R: BufRead> Json<R> {
    /// The next byte that is not white space, left in place.
    pub fn peek(&mut self) -> Result<u8, Error<R::Error>> {
        loop {
            match self.0.fill_buf().map_err(Error::Io)?.first() {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.0.consume(1),
                Some(&byte) => return Ok(byte),
                None => return Err(Error::Cut),
            }
        }
    }

    /// Takes `byte` if it comes next.
    pub fn eat(&mut self, byte: u8) -> Result<bool, Error<R::Error>> {
        let found = self.peek()? == byte;
        self.0.consume(found.into());
        Ok(found)
    }

    /// Succeeds if only white space is left.
    pub fn end(&mut self) -> Result<(), Error<R::Error>> {
        match self.peek() {
            Err(Error::Cut) => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(Error::Malformed),
        }
    }

    /// Reads an array, calling `item` to take each element.
    pub fn array(&mut self, item: &mut Visitor<'_, R>) -> Result<(), Error<R::Error>> {
        self.list(b'[', b']', item)
    }

    /// Reads an object, calling `member` with each key to take its value.
    pub fn object(&mut self, member: &mut Member<'_, R>) -> Result<(), Error<R::Error>> {
        self.list(b'{', b'}', &mut |json| {
            let mut buffer = [0; 16];
            json.need(b'"')?;
            let key = json.rest_of_string(&mut buffer)?.map_or(&[][..], |key| key);
            json.need(b':')?;
            member(json, key)
        })
    }

    /// Reads a string into `buffer`.
    pub fn string<'b>(&mut self, buffer: &'b mut [u8]) -> Result<Option<&'b mut [u8]>, Error<R::Error>> {
        if self.eat(b'"')? { self.rest_of_string(buffer) } else { self.skip().map(|()| None) }
    }

    /// Reads a whole number that fits 64 bits.
    pub fn number(&mut self) -> Result<Option<u64>, Error<R::Error>> {
        let mut buffer = [0; 20];
        Ok(self.word(&mut buffer)?.filter(|word| !word.is_empty()).and_then(|word| {
            word.iter()
                .try_fold(0_u64, |sum, &byte| sum.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into()))
        }))
    }

    /// Reads `true` or `false`.
    pub fn boolean(&mut self) -> Result<Option<bool>, Error<R::Error>> {
        Ok(match self.word(&mut [0; 5])? {
            Some(b"true") => Some(true),
            Some(b"false") => Some(false),
            _ => None,
        })
    }

    /// Passes over one value. Brackets are only counted, so no depth of nesting costs stack or spoils the rest.
    pub fn skip(&mut self) -> Result<(), Error<R::Error>> {
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                b'"' => self.string(&mut []).map(drop)?,
                byte @ (b'[' | b'{') => depth = self.need(byte).map(|()| depth.saturating_add(1))?,
                byte @ (b']' | b'}') if depth > 0 => depth = self.need(byte).map(|()| depth.saturating_sub(1))?,
                byte @ (b',' | b':') if depth > 0 => self.need(byte)?,
                _ => self.word(&mut []).map(drop)?,
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn need(&mut self, byte: u8) -> Result<(), Error<R::Error>> {
        if self.eat(byte)? { Ok(()) } else { Err(Error::Malformed) }
    }

    fn list(&mut self, open: u8, close: u8, item: &mut Visitor<'_, R>) -> Result<(), Error<R::Error>> {
        self.need(open)?;
        if self.eat(close)? {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(b',')? {
                return self.need(close);
            }
        }
    }

    /// Reads a number, `true`, `false` or `null` as text.
    fn word<'b>(&mut self, buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>, Error<R::Error>> {
        if matches!(self.peek()?, b'[' | b'{' | b'"') {
            return self.skip().map(|()| None);
        }
        let mut length = 0_usize;
        while let Some(&byte @ (b'0'..=b'9' | b'a'..=b'z' | b'E' | b'+' | b'-' | b'.')) =
            self.0.fill_buf().map_err(Error::Io)?.first()
        {
            append(buffer, &mut length, &[byte]);
            self.0.consume(1);
        }
        if length == 0 { Err(Error::Malformed) } else { Ok(buffer.get(..length)) }
    }

    fn rest_of_string<'b>(&mut self, buffer: &'b mut [u8]) -> Result<Option<&'b mut [u8]>, Error<R::Error>> {
        let mut length = 0_usize;
        self.string_pieces(&mut |piece| append(buffer, &mut length, piece))?;
        Ok(buffer.get_mut(..length))
    }

    /// Reads a string whose opening quote has been taken, and hands it over as it comes.
    pub fn string_pieces(&mut self, take: &mut dyn FnMut(&[u8])) -> Result<(), Error<R::Error>> {
        loop {
            let available = self.0.fill_buf().map_err(Error::Io)?;
            let plain = memchr::memchr2(b'"', b'\\', available).unwrap_or(available.len());
            if plain > 0 {
                take(available.get(..plain).unwrap_or_default());
                self.0.consume(plain);
            } else if self.byte()? == b'"' {
                return Ok(());
            } else {
                take(&[self.escape()?]);
            }
        }
    }

    /// Every string that we act on is printable ASCII, so any other escape becomes a byte that matches none.
    fn escape(&mut self) -> Result<u8, Error<R::Error>> {
        const OTHER: u8 = 0xff;
        Ok(match self.byte()? {
            byte @ (b'"' | b'\\' | b'/') => byte,
            b'u' => {
                let digits = [self.byte()?, self.byte()?, self.byte()?, self.byte()?];
                match crate::hex::parse(digits.into_iter().map(char::from)).ok_or(Error::Malformed)? {
                    [0, byte @ b' '..=b'~'] => byte,
                    _ => OTHER,
                }
            }
            _ => OTHER,
        })
    }

    fn byte(&mut self) -> Result<u8, Error<R::Error>> {
        let byte = *self.0.fill_buf().map_err(Error::Io)?.first().ok_or(Error::Cut)?;
        self.0.consume(1);
        Ok(byte)
    }
}

type Step<R> = Result<(), Error<<R as embedded_io::ErrorType>::Error>>;
type Visitor<'a, R> = dyn FnMut(&mut Json<R>) -> Step<R> + 'a;
type Member<'a, R> = dyn FnMut(&mut Json<R>, &[u8]) -> Step<R> + 'a;

/// `length` goes on counting past the end of `buffer`, which is how overflow shows.
fn append(buffer: &mut [u8], length: &mut usize, bytes: &[u8]) {
    copy(bytes, buffer.get_mut(*length..).unwrap_or_default());
    *length = length.saturating_add(bytes.len());
}
