use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signer, SigningKey};
use seal_core::Direction::{ToControl, ToStation};
use seal_core::token::Access::{Read, Write};
use seal_core::token::{Grant, MAX_TOKEN, NEVER, Role, Scope, Token, issue};
use seal_core::{Identity, Name};

const TAG: [u8; 8] = [0xab; 8];
const TAGGED: &str = "db~abababababababab";

fn control() -> Identity {
    Identity::from_bytes(&[1; 64])
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn issued(role: Role, scope: Scope<'_>) -> String {
    let mut text = String::new();
    issue(&control(), &name("payments"), role, scope, NEVER, 7, &mut text).unwrap();
    text
}

/// A token with any payload, signed by control's key as stock would sign it.
fn signed(payload: &str) -> String {
    let encode = |bytes: &[u8]| Base64UrlUnpadded::encode(bytes, &mut [0; 8192]).unwrap().to_owned();
    let payload = encode(payload.as_bytes());
    format!("hl1.{payload}.{}", encode(&SigningKey::from_bytes(&[1; 32]).sign(payload.as_bytes()).to_bytes()))
}

fn verified(text: &str) -> Option<Grant> {
    Some(Token::parse(text)?.verify(control().public().signing_key())?.into_inner())
}

/// Everything that a token may do, out of a few queues.
fn powers(text: &str) -> Vec<String> {
    let (grant, mut powers) = (verified(text).unwrap(), Vec::new());
    for queue in ["db", TAGGED, "db~0000000000000000", "db2", "d", "payments", ""] {
        for (access, direction) in [(Read, ToStation), (Read, ToControl), (Write, ToStation), (Write, ToControl)] {
            if grant.allows(access, direction) && grant.covers(queue.as_bytes(), access, direction) {
                powers.push(format!("{access:?} {queue}/{}", direction.as_str()));
            }
        }
    }
    powers
}

#[test]
fn an_issued_token_is_in_stocks_format_and_says_what_was_granted() {
    let text = issued(Role::Station, Scope::Station(&name("db")));
    assert_eq!(
        text,
        signed(r#"{"e":"payments","s":["db"],"r":["c2s"],"w":["s2c"],"nbf":0,"exp":253402300799,"ep":7}"#)
    );
    let grant = verified(&text).unwrap();
    assert_eq!((grant.estate(), grant.role(), grant.is_estate_wide()), (&b"payments"[..], Some(Role::Station), false));
    assert_eq!((grant.not_before, grant.expires), (0, NEVER));
}

#[test]
fn a_station_reads_its_own_requests_and_writes_its_own_replies() {
    let expected = ["Read db/c2s", "Write db/s2c", "Write db~abababababababab/s2c", "Write db~0000000000000000/s2c"];
    assert_eq!(powers(&issued(Role::Station, Scope::Station(&name("db")))), expected);
}

#[test]
fn a_member_posts_requests_and_reads_only_its_own_replies() {
    let token = issued(Role::Control, Scope::Member(&name("db"), TAG));
    assert_eq!(powers(&token), ["Write db/c2s", "Read db~abababababababab/s2c", "Write db~abababababababab/c2s"]);
}

#[test]
fn an_estate_wide_token_keeps_to_its_role() {
    let token = issued(Role::Control, Scope::Estate);
    let (grant, powers) = (verified(&token).unwrap(), powers(&token));
    assert_eq!((grant.role(), grant.is_estate_wide(), powers.len()), (Some(Role::Control), true, 14));
    assert!(powers.iter().all(|power| power.starts_with("Read") == power.ends_with("s2c")));
}

#[test]
fn a_grant_with_more_or_less_than_a_role_has_no_role() {
    for directions in [r#""r":["c2s","s2c"],"w":["s2c"]"#, r#""r":["c2s"],"w":["c2s"]"#, r#""r":null,"w":["s2c"]"#] {
        let grant = verified(&signed(&format!(r#"{{"e":"x","a":true,{directions},"nbf":0,"exp":1}}"#))).unwrap();
        assert_eq!(grant.role(), None, "{directions}");
    }
}

#[test]
fn a_grant_that_lists_no_station_covers_none() {
    for scope in [r#""s":null"#, r#""s":[]"#, r#""a":false"#, r#""a":"true""#, r#""a":1"#] {
        let token = signed(&format!(r#"{{"e":"payments",{scope},"r":["c2s"],"w":["s2c"],"nbf":0,"exp":1}}"#));
        assert_eq!(powers(&token), [""; 0], "{scope}");
    }
}

#[test]
fn the_longest_names_fit_a_token() {
    let (long, mut text) = (name(&"x".repeat(64)), String::new());
    issue(&control(), &long, Role::Control, Scope::Member(&long, TAG), u64::MAX, u64::MAX, &mut text).unwrap();
    assert_eq!(verified(&text).unwrap().expires, u64::MAX);
}

#[test]
fn another_keys_token_does_not_verify() {
    let text = issued(Role::Control, Scope::Estate);
    assert!(Token::parse(&text).unwrap().verify(Identity::from_bytes(&[2; 64]).public().signing_key()).is_none());
}

/// A token is revoked by its hash, so a second spelling would escape revocation.
#[test]
fn a_token_has_one_spelling() {
    let text = issued(Role::Station, Scope::Station(&name("db")));
    for at in 0..text.len() {
        // The last character of each part has spare bits.
        let at_an_end = matches!(text.as_bytes().get(at + 1), None | Some(b'.'));
        let others: Vec<char> = if at_an_end { (' '..='~').collect() } else { vec!['A', 'B'] };
        for changed in others.iter().map(|other| format!("{}{other}{}", &text[..at], &text[at + 1..])) {
            assert_eq!(verified(&changed).is_some(), changed == text, "{changed}");
        }
        assert_eq!(verified(&text[..at]), None);
    }
    for extra in ["=", "==", "A", ".", " ", "\n"] {
        assert_eq!(verified(&format!("{text}{extra}")), None);
    }
}

#[test]
fn a_malformed_grant_is_no_token_even_when_signed() {
    assert!(verified(&signed(r#"{"e":"x","nbf":0,"exp":1}"#)).is_some());
    for payload in [
        r#"{"nbf":0,"exp":1}"#,
        r#"{"e":"x","exp":1}"#,
        r#"{"e":"x","nbf":0}"#,
        r#"{"e":"","nbf":0,"exp":1}"#,
        "{\"e\":\"x\0db\",\"nbf\":0,\"exp\":1}",
        r#"{"e":"x","nbf":0,"exp":-1}"#,
        r#"{"e":"x","nbf":0,"exp":1,"s":[""]}"#,
        r#"{"e":"x","nbf":0,"exp":1,"s":"db"}"#,
        r#"{"e":"x","nbf":0,"exp":1,"r":["all"]}"#,
        r#"{"e":"x","nbf":0,"exp":1} {}"#,
        "[]",
    ] {
        assert!(Token::parse(&signed(payload)).is_none(), "{payload}");
    }
}

#[test]
fn a_token_past_the_limit_is_refused() {
    let padded = |spaces| signed(&format!(r#"{{"e":"x","nbf":0,"exp":1{}}}"#, " ".repeat(spaces)));
    for text in (2970..2990).map(padded) {
        assert_eq!(Token::parse(&text).is_some(), text.len() <= MAX_TOKEN, "{} bytes", text.len());
    }
}

#[test]
fn a_public_identity_is_no_token() {
    assert!(Token::parse(&control().public().to_string()).is_none());
}
