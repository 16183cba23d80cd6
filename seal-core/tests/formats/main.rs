//! The small formats: the binary codec, the relay's JSON and tokens.

mod code;
mod codec;
mod framing;
mod token;
