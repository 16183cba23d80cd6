//! A relay's answer, read as stock's `open` reads it: in pieces, with one bad element failing the whole.

use embedded_io::BufRead;

use crate::json::{Error, Json};

/// A step through an array of messages.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// More of a message's base64.
    Text(&'a [u8]),
    /// The end of a message, with the number that it was posted under.
    End(u64),
}

/// Reads an array of messages. `null` stands for an empty value, as it does for stock.
pub fn read_array<R: BufRead>(source: R, take: &mut dyn FnMut(Piece<'_>)) -> Result<(), Error<R::Error>> {
    let mut json = Json::new(source);
    json.array(|json| {
        if json.peek() == b'n' {
            return json.skip();
        }
        let mut seq = 0;
        json.object(|json, key| match key {
            _ if json.peek() == b'n' => json.skip(),
            b"seq" => match json.number() {
                Some(number) => seq = number,
                None => json.require(false),
            },
            b"body" if json.eat(b'"') => json.string_pieces(|text| take(Piece::Text(text))),
            b"body" => json.require(false),
            _ => json.skip(),
        });
        if json.is_sound() {
            take(Piece::End(seq));
        }
    });
    json.finish()
}
