use std::format;
use std::string::ToString;

use super::Operation::{Add, Revoke};
use super::*;
use crate::stock_vectors::{self, hex_of, identity, list, text};
use crate::{Identity, Name, PublicIdentity, Utc};

fn now() -> Utc {
    "2026-01-04T09:00:00Z".parse().unwrap()
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn person(number: u8) -> Identity {
    Identity::from_bytes(&[number; 64])
}

fn key(number: u8) -> PublicIdentity {
    *person(number).public()
}

/// The signing key of `number` beside another encryption key.
fn twin(number: u8) -> Identity {
    let mut bytes = [number; 64];
    bytes[..32].fill(0xee);
    Identity::from_bytes(&bytes)
}

/// The anchor `owner` (0), `alice` (1), and `bob` (2), who is revoked.
fn team() -> TrustedSet {
    let mut set = TrustedSet::new(name("acme"), name("db-a"), name("owner"), key(0), now());
    for (operation, who, number, by) in [(Add, "alice", 1, 0), (Add, "bob", 2, 1), (Revoke, "bob", 2, 2)] {
        set.apply(&set.propose(operation, name(who), key(number), &person(by), now()).unwrap(), now()).unwrap();
    }
    set
}

/// Alice's addition of carol (3), with one line replaced, and signed again by `signer`.
fn edited(line: &str, signer: &Identity) -> Result<Change, Refusal> {
    let change = team().propose(Add, name("carol"), key(3), &person(1), now()).unwrap();
    let mut change = Change::parse(&format!("{change}{line}\n"))?.unwrap();
    change.sign(signer);
    Ok(change)
}

#[test]
fn stocks_sets_and_changes_match_byte_for_byte() {
    let Some(vectors) = stock_vectors::load("trust-sets.json") else { return };
    for case in list(&vectors["sets"]) {
        let set = TrustedSet::parse(text(&case["marshalled"])).unwrap();
        assert_eq!(set.to_string(), case["marshalled"]);
        assert_eq!(hex_of(&set), case["canonicalHex"]);
        assert_eq!(hex_of(&set.digest()), case["digest"]);
        assert_eq!(set.members_line().to_string(), case["membersLine"]);
    }
    for case in list(&vectors["changes"]) {
        let before = list(&vectors["sets"]).iter().find(|set| set["name"] == case["appliesTo"]).unwrap();
        let mut set = TrustedSet::parse(text(&before["marshalled"])).unwrap();
        let mut change = Change::parse(text(&case["marshalled"])).unwrap().unwrap();
        let mut people = vectors["identities"].as_object().unwrap().values().map(identity);
        change.sign(&people.find(|who| *who.public() == change.author.1).unwrap());
        assert_eq!(change.to_string(), case["marshalled"]);
        assert_eq!(hex_of(&change.body()), case["canonicalHex"]);
        assert_eq!(hex_of(&crate::secret::document(text(&vectors["domain"]), change.body())), case["signingInputHex"]);

        let (expected, digest) = match text(&case["name"]) {
            _ if case["refusal"] == "" => (Ok(()), &case["resultDigest"]),
            "replayed" => (Err(Refusal::WrongSerial), &before["digest"]),
            "revoked-key-authors" => (Err(Refusal::RevokedAuthor), &before["digest"]),
            _ => (Err(Refusal::Anchor), &before["digest"]),
        };
        assert_eq!(set.apply(&change, now()), expected, "{}", case["name"]);
        assert_eq!(hex_of(&set.digest()), *digest);
    }
}

#[test]
fn each_check_refuses_its_own_fault_and_leaves_the_set_alone() {
    let party = |role: &str, who: &str, key: &PublicIdentity| format!("trust-{role}: {who} {key}");
    let revoke = |who, number| party("subject", who, &key(number)) + "\ntrust-op: revoke";
    for (line, signer, refusal) in [
        ("trust-estate: other".into(), 1, Refusal::OtherStation),
        ("trust-station: other".into(), 1, Refusal::OtherStation),
        ("trust-serial: 3".into(), 1, Refusal::WrongSerial),
        ("trust-serial: 5".into(), 1, Refusal::WrongSerial),
        (format!("trust-prev: {:064}", 0), 1, Refusal::OtherSet),
        (party("author", "alice", &key(9)), 9, Refusal::UnknownAuthor),
        (party("author", "alice", twin(1).public()), 1, Refusal::UnknownAuthor),
        (party("author", "bob", &key(2)), 2, Refusal::RevokedAuthor),
        (party("author", "owner", &key(1)), 1, Refusal::MisnamedAuthor),
        ("".into(), 0, Refusal::BadSignature),
        (party("subject", "owner", &key(3)), 1, Refusal::Anchor),
        (party("subject", "carol", &key(0)), 1, Refusal::Anchor),
        (party("subject", "carol", twin(0).public()), 1, Refusal::Anchor),
        (revoke("carol", 0), 1, Refusal::Anchor),
        (party("subject", "carol", &key(1)), 1, Refusal::KeyTaken),
        (party("subject", "carol", twin(1).public()), 1, Refusal::KeyTaken),
        (party("subject", "carol", &key(2)), 1, Refusal::KeyWasRevoked),
        (party("subject", "carol", twin(2).public()), 1, Refusal::KeyWasRevoked),
        (party("subject", "alice", &key(3)), 1, Refusal::NameTaken),
        (revoke("bob", 2), 1, Refusal::NotAMember),
        (revoke("alice", 3), 1, Refusal::NotAMember),
    ] {
        let (mut set, change) = (team(), edited(&line, &person(signer)).unwrap());
        assert_eq!((set.check(&change), set.apply(&change, now())), (Err(refusal), Err(refusal)), "{line}");
        assert_eq!(set, team());
    }
}

#[test]
fn a_malformed_change_is_a_refusal_and_not_no_change() {
    assert_eq!(Change::parse("id: 1\nnote: trust-op: add\n"), Ok(None));
    for key in ["version", "estate", "station", "serial", "prev", "utc", "op", "subject", "author", "sig"] {
        let refusal = edited(&format!("trust-{key}: 2 x"), &person(1)).unwrap_err();
        assert!(matches!(refusal, Refusal::Malformed(line) if line == format!("trust-{key}")), "{refusal}");
    }
}

#[test]
fn a_change_with_no_time_takes_the_time_it_is_applied() {
    let mut set = team();
    set.apply(&edited("trust-utc:", &person(1)).unwrap(), Utc::from_unix(0)).unwrap();
    assert_eq!(set.active(&key(3)).unwrap().added.at(), "1970-01-01T00:00:00Z");
}

#[test]
fn a_revoked_name_may_return_but_its_signing_key_never_sends_again() {
    assert!(team().propose(Add, name("bob"), key(3), &person(0), now()).is_ok());
    let set = TrustedSet::parse(&format!("{}member: eve {} - - - -\n", team(), twin(2).public())).unwrap();
    assert!(set.senders().map(|entry| entry.name.as_str()).eq(["owner", "alice"]));
}

#[test]
fn the_anchor_is_replaced_by_no_members_key_or_name() {
    let mut set = team();
    assert_eq!(set.replace_anchor(name("owner"), key(1), now()), Err(Refusal::KeyTaken));
    assert_eq!(set.replace_anchor(name("owner"), *twin(2).public(), now()), Err(Refusal::KeyWasRevoked));
    assert_eq!(set.replace_anchor(name("alice"), key(3), now()), Err(Refusal::NameTaken));
    set.replace_anchor(name("owner"), key(3), now()).unwrap();
    assert_eq!((set.serial(), set.active(&key(0)), set.members()), (4, None, team().members()));
}

#[test]
fn a_full_set_of_the_longest_names_refuses_additions_and_still_revokes() {
    let long = |number: usize| name(&format!("{number:064}"));
    let mut set = TrustedSet::new(long(0), long(0), long(0), key(0), now());
    for number in 1..=MAX_MEMBERS {
        set.apply(&set.propose(Add, long(number), key(number as u8), &person(0), now()).unwrap(), now()).unwrap();
    }
    assert_eq!(set.propose(Add, name("more"), key(200), &person(0), now()), Err(Refusal::Full));
    assert!(set.propose(Revoke, long(1), key(1), &person(0), now()).is_ok());
    assert_eq!(TrustedSet::parse(&format!("{set}member: more {} - - - -", key(200))), Err(SetError::TooManyMembers));
}

#[test]
fn a_set_is_read_back_however_it_was_saved_and_a_damaged_one_is_refused() {
    let file = team().to_string();
    assert_eq!(TrustedSet::parse(file.replace('\n', " \r\n\r\n").trim_end()), Ok(team()));
    assert_eq!(TrustedSet::parse(&format!("{file}version: 2")), Err(SetError::UnknownVersion(2)));
    let entry = |rest| format!("carol {} {rest}", key(3));
    for (key, value) in [
        ("estate", "".into()),
        ("station", "a/b".into()),
        ("serial", "x".into()),
        ("anchor", entry("- - -")),
        ("member", entry("- - - - -")),
        ("member", entry("\x1b[2J - - -")),
    ] {
        assert_eq!(TrustedSet::parse(&format!("{file}{key}: {value}")), Err(SetError::Line(key)));
    }
}
