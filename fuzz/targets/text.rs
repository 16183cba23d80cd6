//! What people paste: tokens, enrolment codes, keys, fingerprints, times, durations, sizes and URLs.
#![no_main]

use base64ct::{Base64UrlUnpadded, Encoding};
use seal_bin::relay::{RelayUrl, Trouble};
use seal_core::codec::{Raw, digest};
use seal_core::link::Code;
use seal_core::token::{Access, Token};
use seal_core::{Direction, Fingerprint, PublicIdentity, Utc};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The input is also tried as what is inside a token or a code, since no fuzzer would find a checksum.
    token(&format!("hl1.{}.{}", Base64UrlUnpadded::encode_string(input), "A".repeat(86)));
    code(&format!("hle1.{}", Base64UrlUnpadded::encode_string(&[input, &digest(&Raw(input))[..4]].concat())));
    assert!(!Trouble::from_answer(401, input).failure().to_string().contains('\x1b'));
    let Ok(text) = str::from_utf8(input) else { return };
    token(text);
    code(text);
    assert!(text.parse::<PublicIdentity>().ok().is_none_or(|key| key.to_string() == text));
    assert!(text.parse::<Utc>().ok().is_none_or(|time| time.as_str() == text));
    assert!(Fingerprint::parse(text).is_none_or(|print| Fingerprint::parse(&print.to_string()) == Some(print)));
    assert!(text.parse::<RelayUrl>().ok().is_none_or(|url| url.to_string().parse() == Ok(url)));
    let _ =
        (seal_bin::keys::parse_peer(text, "it"), seal_bin::cli::parse_duration(text), seal_bin::cli::parse_size(text));
});

fn token(text: &str) {
    let Some(token) = Token::parse(text) else { return };
    let grant = token.unverified();
    assert!(!grant.estate().is_empty() && token.verify(&[0; 32]).is_none());
    assert!(grant.is_estate_wide() || !grant.covers(b"", Access::Read, Direction::ToStation));
}

fn code(text: &str) {
    let (mut buffer, mut again) = ([0; 1024], String::new());
    let Ok(code) = Code::parse(text, &mut buffer) else { return };
    code.write(&mut [0; 1024], &mut again).unwrap();
    assert!(Code::parse(&again, &mut [0; 1024]) == Ok(code));
}
