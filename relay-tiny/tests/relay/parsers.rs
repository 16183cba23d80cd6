//! Seeded properties of the parsers that read untrusted bytes.

use base64ct::{Base64, Encoding};
use relay_tiny::api::document::Scanner;
use relay_tiny::gate::body::Decoder;
use relay_tiny::gate::head::{self, Framing};

use crate::support::Random;

fn scan(document: &[u8], piece: usize) -> Option<(u64, String, u64)> {
    let (mut scanner, mut text) = (Scanner::default(), Vec::new());
    document.chunks(piece).try_for_each(|piece| scanner.feed(piece, &mut text)).ok()?;
    let document = scanner.finish().ok()?;
    assert_eq!(document.len, text.len() as u64);
    Some((document.seq, String::from_utf8(text).unwrap(), document.decoded_len))
}

/// The same answer from a parser that holds the whole document, and a real base64 decoder.
fn reference(document: &[u8]) -> Option<(u64, String, u64)> {
    #[derive(serde::Deserialize)]
    struct Post {
        seq: u64,
        body: String,
    }
    let post: Post = serde_json::from_slice(document).ok().filter(|_| document.trim_ascii().starts_with(b"{"))?;
    let text = post.body.replace(['\r', '\n'], "");
    // Stock accepts stray bits in the last digit, and base64ct does not.
    let mut canonical = text.clone().into_bytes();
    if let Some(last) = text.find('=').and_then(|padding| canonical.get_mut(padding.checked_sub(1)?))
        && (last.is_ascii_alphanumeric() || b"+/".contains(last))
    {
        *last = b'A';
    }
    let len = Base64::decode_in_place(&mut canonical).ok()?.len();
    Some((post.seq, text, len as u64))
}

#[test]
fn the_scanner_agrees_with_serde_json_however_a_post_is_damaged_or_split() {
    let long = format!(r#"{{"body":"{}QQ==","seq":18446744073709551615}}"#, "aZ09+/Qz".repeat(20));
    let samples = [
        &long,
        r#" {"a": {"body": "no"}, "b": ["\"body\":", {}], "b\u006fdy" : "\/\u002bA\n\u003d", "seq": 3} "#,
        r#"{"seq":0,"x":"body","body":"","y":"\\"}"#,
    ];
    let (mut random, mut accepted) = (Random(5), 0);
    for round in 0..60_000 {
        let mut document = samples[round % samples.len()].as_bytes().to_vec();
        for _ in 0..random.below(4) {
            let at = random.below(document.len());
            let byte = [b"\"\\{}[]:,=u0/ \n"[random.below(14)], random.below(128) as u8][random.below(2)];
            document.splice(at..at + random.below(2), std::iter::repeat_n(byte, random.below(2)));
        }
        let expected = reference(&document);
        accepted += usize::from(expected.is_some());
        assert_eq!(scan(&document, 1 + random.below(200)), expected, "{}", String::from_utf8_lossy(&document));
    }
    assert!((15_000..45_000).contains(&accepted));
}

#[test]
fn the_scanner_takes_exactly_the_base64_alphabet_at_every_place_in_a_block() {
    for (byte, at) in (0..=255_u8).flat_map(|byte| [0, 63, 511, 513].map(|at| (byte, at))) {
        let mut text = [b'A'; 520];
        text[at] = byte;
        let document = [br#"{"seq":1,"body":""#, &text[..], br#""}"#].concat();
        assert_eq!(scan(&document, 4096).is_some(), byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
    }
}

#[test]
fn a_chunked_body_decodes_the_same_at_every_split_and_leaves_what_follows() {
    let wire = b"5\r\nhello\r\nB;name=value\r\n, \r\n0\r\n\r\nok\r\n0\r\nTrailer: x\r\n\r\nNEXT";
    for piece in 1..=wire.len() {
        let (mut decoder, mut body, mut rest) = (Decoder::new(Framing::Chunked), Vec::new(), Vec::new());
        for mut piece in wire.chunks(piece).map(<[u8]>::to_vec) {
            let decoded = decoder.decode(&mut piece).unwrap();
            body.extend_from_slice(&piece[..decoded.data]);
            rest.extend_from_slice(&piece[decoded.used..]);
        }
        assert!(decoder.is_done());
        assert_eq!((&body[..], &rest[..]), (&b"hello, \r\n0\r\n\r\nok"[..], &b"NEXT"[..]));
    }
}

#[test]
fn chunk_framing_that_parsers_disagree_about_is_refused() {
    let cases =
        ["\r\n", "1\nx\r\n", "1;a\nb\r\n", "1\r\nxy\r\n", "+1\r\n", "0x1\r\n", "10000000000000000\r\n", "0\r\n\n"];
    for wire in cases {
        assert!(Decoder::new(Framing::Chunked).decode(&mut wire.as_bytes().to_vec()).is_err(), "{wire:?}");
    }
}

#[test]
fn a_head_is_whole_only_at_its_last_byte() {
    let wire = b"POST /a?b HTTP/1.1\r\nauthorization:  Bearer t \r\nTE: x\r\ncontent-length: 12\r\n\r\n";
    assert!((0..wire.len()).all(|cut| head::parse(&wire[..cut], 8192) == Ok(None)));
    let head = head::parse(wire, 8192).unwrap().unwrap();
    assert_eq!((head.len, head.framing), (wire.len(), Framing::Sized(12)));
    assert_eq!(&*head.rewritten(), "POST /a?b HTTP/1.1\r\nAuthorization: Bearer t\r\n");
}
