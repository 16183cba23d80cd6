//! The relay's parsers: where the input is split changes nothing, and what is passed on is clean.
#![no_main]

use relay_tiny::api::document::Scanner;
use relay_tiny::api::route::{Poll, Route};
use relay_tiny::gate::body::Decoder;
use relay_tiny::gate::head::{self, Framing};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(Some(head)) = head::parse(input, 1024) else { return };
    let rewritten = format!("{}\r\n", head.rewritten());
    let again = head::parse(rewritten.as_bytes(), 2048).unwrap().unwrap();
    assert_eq!((again.method, again.target, again.len), (head.method, head.target, rewritten.len()));
    assert_eq!((again.framing, again.header("Authorization")), (Framing::Sized(0), head.header("Authorization")));
    let _ = Route::parse(head.method, head.target, 64);
    let _ = Poll::parse(head.target.split_once('?').unwrap_or_default().1);

    let rest = &input[head.len..];
    assert_eq!(body(head.framing, rest, 1), body(head.framing, rest, 4096));
    assert_eq!(post(rest, 1), post(rest, 4096));
});

fn body(framing: Framing, wire: &[u8], size: usize) -> Option<(Vec<u8>, usize, bool)> {
    let (mut decoder, mut body, mut used) = (Decoder::new(framing), Vec::new(), 0);
    for mut piece in wire.chunks(size).map(<[u8]>::to_vec) {
        let decoded = decoder.decode(&mut piece).ok()?;
        body.extend(&piece[..decoded.data]);
        used += decoded.used;
    }
    Some((body, used, decoder.is_done()))
}

fn post(document: &[u8], size: usize) -> Option<(u64, Vec<u8>)> {
    let (mut scanner, mut text) = (Scanner::default(), Vec::new());
    document.chunks(size).try_for_each(|piece| scanner.feed(piece, &mut text)).ok()?;
    let seq = scanner.finish().ok()?.seq;
    // The text goes into answers as it stands.
    assert!(text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte)));
    Some((seq, text))
}
