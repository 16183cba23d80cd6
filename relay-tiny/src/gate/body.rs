//! Takes the framing off a body, however its bytes are split.

use super::head::Framing;
use crate::refusal::Refusal;

/// The longest chunk-size line, and the most that all trailers may take.
const MAX_LINE: usize = 1024;

/// Follows one body to its end.
#[derive(Debug)]
pub struct Decoder {
    state: State,
    line: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Data { left: u64, chunked: bool },
    Size,
    ChunkEnd,
    Trailers,
    Done,
}

/// What one call of [`Decoder::decode`] did.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    /// The input that it used. The rest belongs to the next request.
    pub used: usize,
    /// The bytes of the body that now stand at the start of the buffer.
    pub data: usize,
}

impl Decoder {
    /// Starts on a body.
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Sized(0) => State::Done,
            Framing::Sized(left) => State::Data { left, chunked: false },
            Framing::Chunked => State::Size,
        };
        Self { state, line: Vec::new() }
    }

    /// Whether the body has ended.
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Decodes the next piece of input in place.
    pub fn decode(&mut self, buffer: &mut [u8]) -> Result<Decoded, Refusal> {
        let Decoded { mut used, mut data } = Decoded::default();
        while used < buffer.len() && !self.is_done() {
            if let State::Data { left, chunked } = self.state {
                let run = left.min((buffer.len() - used) as u64) as usize;
                if used != data {
                    buffer.copy_within(used..used + run, data);
                }
                (used, data) = (used + run, data + run);
                self.state = match left - run as u64 {
                    0 if chunked => State::ChunkEnd,
                    0 => State::Done,
                    left => State::Data { left, chunked },
                };
            } else {
                self.take_framing(buffer[used]).ok_or(Refusal::BadHttp)?;
                used += 1;
            }
        }
        Ok(Decoded { used, data })
    }

    fn take_framing(&mut self, byte: u8) -> Option<()> {
        // Parsers disagree about a lone CR or LF, so neither may appear alone.
        if self.line.len() == MAX_LINE || (byte == b'\n') != (self.line.last() == Some(&b'\r')) {
            return None;
        }
        self.line.push(byte);
        if byte != b'\n' {
            return Some(());
        }
        self.state = match (self.state, &self.line[..]) {
            (State::Size, line) if line[0].is_ascii_hexdigit() => match httparse::parse_chunk_size(line).ok()? {
                httparse::Status::Complete((_, 0)) => State::Trailers,
                httparse::Status::Complete((_, left)) => State::Data { left, chunked: true },
                httparse::Status::Partial => return None,
            },
            (State::ChunkEnd, b"\r\n") => State::Size,
            (State::Trailers, b"\r\n" | [.., b'\n', b'\r', b'\n']) => State::Done,
            (State::Trailers, _) => return Some(()),
            _ => return None,
        };
        self.line.clear();
        Some(())
    }
}
