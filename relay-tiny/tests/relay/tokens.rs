//! Who may do what.

use base64ct::{Base64, Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signer, SigningKey};
use rustix::process::Signal;
use seal_core::Identity;
use seal_core::hex::Hex;
use seal_core::token::{self, NEVER, Role, Scope};
use sha2::{Digest, Sha256};

use crate::support::process::Relay;
use crate::support::{CONTROL, STATION};
use crate::{C2S, S2C};

const PREFLIGHT: &str = "/v1/e/~heliograph-preflight/c2s";

pub fn identity(seed: u8) -> Identity {
    Identity::from_bytes(&[seed; 64])
}

fn grant(signer: u8, role: Role, scope: Scope<'_>, expires: u64) -> String {
    let mut text = String::new();
    token::issue(&identity(signer), &"e".parse().unwrap(), role, scope, expires, 0, &mut text).unwrap();
    text
}

pub fn for_station(role: Role) -> String {
    grant(1, role, Scope::Station(&"s".parse().unwrap()), NEVER)
}

/// Control is identity 1 and the station identity 2. The estate `far` has the same control.
pub fn signed_estates() -> String {
    format!("e:{0}:{1},far:{0}", identity(1).public(), identity(2).public())
}

/// A grant with any claims, signed by the Ed25519 key that `seed` makes.
fn signed(seed: u8, claims: &str) -> String {
    let encode = |bytes: &[u8]| Base64UrlUnpadded::encode(bytes, &mut [0; 512]).unwrap().to_owned();
    let payload = encode(claims.as_bytes());
    format!("hl1.{payload}.{}", encode(&SigningKey::from_bytes(&[seed; 32]).sign(payload.as_bytes()).to_bytes()))
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn a_token_writes_one_direction_and_reads_only_the_other() {
    let [control, station] = [Role::Control, Role::Station].map(|role| grant(1, role, Scope::Estate, NEVER));
    let [own_control, own_station] = [Role::Control, Role::Station].map(for_station);
    let cases = [
        ([("ESTATES", crate::support::ESTATES), ("STATIONS", "")], CONTROL, STATION, "wrong-direction"),
        ([("ESTATES", ""), ("STATIONS", "e:s:control:c,e:s:station:s")], "c", "s", "out-of-scope"),
        ([("ESTATES", &signed_estates()), ("STATIONS", "")], &control, &station, "wrong-direction"),
        ([("ESTATES", &signed_estates()), ("STATIONS", "")], &own_control, &own_station, "out-of-scope"),
    ];
    for (settings, control, station, reason) in cases {
        let relay = Relay::start(&settings);
        let mut client = relay.connect();
        for (queue, writer, reader) in [(C2S, control, station), (S2C, station, control)] {
            client.post(queue, reader, 1, b"x").refused(401, reason);
            client.post(queue, writer, 2, b"x").accepted();
            client.take(queue, writer).refused(401, reason);
            client.ack(queue, writer, "any").refused(401, reason);
            client.take(queue, "").refused(401, "no-credential");
            assert_eq!(client.take(&queue.replace("/e/", "/far/"), reader).status, 401);
            assert_eq!(client.take(queue, reader).seqs(), [2]);
        }
        assert!(client.take(PREFLIGHT, station).messages().is_empty());
    }
}

#[test]
fn a_public_identity_is_not_a_token() {
    let relay = Relay::start(&[("ESTATES", &signed_estates())]);
    for (token, queue) in
        [1, 2].into_iter().flat_map(|seed| [C2S, S2C].map(|queue| (identity(seed).public().to_string(), queue)))
    {
        relay.connect().take(queue, &token).refused(401, "bad-credential");
        relay.connect().post(queue, &token, 1, b"x").refused(401, "bad-credential");
    }
    let told = relay.events("estate").into_iter().find(|line| line["estate"] == "e").unwrap();
    assert_eq!(told["authenticated_by"], "signed grants");
    assert_eq!(told["control"], identity(1).public().fingerprint().to_string());
}

#[test]
fn a_grant_counts_only_from_a_key_that_may_give_it() {
    let relay = Relay::start(&[("ESTATES", &signed_estates())]);
    let mut client = relay.connect();
    client.post(S2C, &grant(2, Role::Station, Scope::Estate, NEVER), 1, b"x").accepted();
    let claims = |directions| signed(1, &format!(r#"{{"e":"e","a":true,{directions},"nbf":0,"exp":{NEVER}}}"#));
    let good = grant(1, Role::Control, Scope::Estate, NEVER);
    let narrow = for_station(Role::Control);
    let widened = format!("{}.{}", good.rsplit_once('.').unwrap().0, narrow.rsplit_once('.').unwrap().1);
    assert_eq!(client.take(S2C, &claims(r#""r":["s2c"],"w":["c2s"]"#)).seqs(), [1]);
    assert!(client.take(S2C, &good).messages().is_empty());
    let both_roles = claims(r#""r":["s2c","c2s"],"w":["c2s"]"#);
    for token in [
        grant(2, Role::Control, Scope::Estate, NEVER),
        grant(3, Role::Control, Scope::Estate, NEVER),
        widened,
        both_roles,
    ] {
        client.take(S2C, &token).refused(401, "authority-unverifiable");
    }
    client.take(S2C, &grant(1, Role::Control, Scope::Estate, now() - 1)).refused(401, "authority-expired");
    client.take("/v1/far/s/s2c", &good).refused(401, "out-of-scope");
}

#[test]
fn a_station_writes_its_members_queues_and_each_member_reads_only_its_own() {
    let relay = Relay::start(&[("ESTATES", &signed_estates())]);
    let (mut client, station) = (relay.connect(), for_station(Role::Station));
    let member = grant(1, Role::Control, Scope::Member(&"s".parse().unwrap(), [0xab; 8]), NEVER);
    let own = "/v1/e/s~abababababababab/s2c";
    client.post(C2S, &member, 1, b"x").accepted();
    client.post(own, &station, 2, b"x").accepted();
    assert_eq!(client.take(own, &member).seqs(), [2]);
    for other in [S2C, "/v1/e/s~0000000000000000/s2c"] {
        client.take(other, &member).refused(401, "out-of-scope");
    }
    client.post("/v1/e/s2/s2c", &station, 1, b"x").refused(401, "out-of-scope");
}

#[test]
fn the_preflight_shows_a_stations_token_nothing() {
    let relay = Relay::start(&[("ESTATES", &signed_estates())]);
    relay.connect().post(PREFLIGHT, &grant(1, Role::Control, Scope::Estate, NEVER), 1, b"x").accepted();
    assert!(relay.connect().take(PREFLIGHT, &for_station(Role::Station)).messages().is_empty());
    relay.connect().post(PREFLIGHT, &for_station(Role::Control), 1, b"x").refused(401, "out-of-scope");
}

#[test]
fn a_token_that_is_listed_under_two_estates_keeps_its_stations_in_each() {
    let relay = Relay::start(&[("ESTATES", ""), ("STATIONS", "e:s:control:c, far:t:control:c,")]);
    let mut client = relay.connect();
    [C2S, "/v1/far/t/c2s"].into_iter().for_each(|queue| client.post(queue, "c", 1, b"x").accepted());
    client.post("/v1/far/s/c2s", "c", 1, b"x").refused(401, "out-of-scope");
}

#[test]
fn a_held_poll_ends_when_its_grant_lapses() {
    let relay = Relay::start(&[("ESTATES", &signed_estates())]);
    let mut poll = relay.connect().poll(C2S, &grant(1, Role::Station, Scope::Estate, now() + 2));
    poll.stream.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    poll.reply().refused(401, "authority-expired");
}

#[test]
fn a_revoked_token_gets_nothing_even_on_a_poll_that_was_already_held() {
    let directory = tempfile::tempdir().unwrap();
    let (file, station) = (directory.path().join("settings"), for_station(Role::Station));
    let [control, old] = [NEVER, NEVER - 1].map(|expires| grant(1, Role::Control, Scope::Estate, expires));
    let hash = |token: &str| Hex(&Sha256::digest(token)).to_string();
    std::fs::write(&file, "").unwrap();
    let settings = [("ESTATES", &*signed_estates()), ("CONFIG", "settings"), ("REVOKED", &hash(&old))];
    let relay = Relay::start_in(directory, &settings);
    let mut poll = relay.connect().poll(C2S, &station);
    relay.wait_for_metric("held_polls", 1);
    std::fs::write(&file, format!("REVOKED={}\n", hash(&station).to_uppercase())).unwrap();
    relay.signal(Signal::HUP);
    relay.wait_for_event("reloaded");

    let mut client = relay.connect();
    client.post(C2S, &control, 1, b"x").accepted();
    poll.reply().refused(401, "authority-revoked");
    client.take(S2C, &old).refused(401, "authority-revoked");
    // No other spelling of the token has another hash and the same signature.
    let stem = &station[..station.len() - 1];
    let respelt =
        (b'!'..=b'~').flat_map(|last| [format!("{stem}{}", last as char), format!("{station}{}", last as char)]);
    for token in respelt.chain([format!(" {station}"), format!("{station}==")]) {
        assert_eq!(client.take(C2S, &token).status, 401);
    }
    assert_eq!(client.take(C2S, &grant(1, Role::Station, Scope::Estate, NEVER)).seqs(), [1]);
}

#[test]
fn hosted_mode_takes_only_tokens_for_named_stations() {
    let estates = format!("e:{},far:a:b", identity(1).public());
    let relay = Relay::start(&[("ESTATES", &estates), ("HOSTED", "Yes")]);
    let mut client = relay.connect();
    client.post(C2S, &grant(1, Role::Control, Scope::Estate, NEVER), 1, b"x").refused(401, "estate-wide-credential");
    client.post("/v1/far/s/c2s", "a", 1, b"x").refused(401, "estate-wide-credential");
    client.post(C2S, &for_station(Role::Control), 1, b"x").accepted();
}

#[test]
fn the_lease_key_signs_grants_of_at_most_15_minutes() {
    let key = SigningKey::from_bytes(&[5; 32]).verifying_key().to_bytes();
    for key in [Hex(&key).to_string(), Base64::encode(&key, &mut [0; 44]).unwrap().into()] {
        let (relay, now) = (Relay::start(&[("LEASE_KEY", &key)]), now());
        let lease =
            |seed, from, to| signed(seed, &format!(r#"{{"e":"e","s":["s"],"w":["c2s"],"nbf":{from},"exp":{to}}}"#));
        let mut client = relay.connect();
        client.post(C2S, &lease(5, now, now + 900), 1, b"x").accepted();
        client.take(C2S, &lease(5, now, now + 900)).refused(401, "bad-credential");
        client.post(C2S, &lease(6, now, now + 900), 1, b"x").refused(401, "authority-unverifiable");
        for (from, to) in [(now, now + 901), (now - 60, now - 1), (now + 600, now + 900), (now + 5, 0)] {
            client.post(C2S, &lease(5, from, to), 1, b"x").refused(401, "authority-expired");
        }
    }
}

#[test]
fn a_token_as_long_as_an_identity_works_when_it_is_marked_as_one() {
    let token = "f".repeat(88);
    let relay = Relay::start(&[("ESTATES", &format!("e:token={token}:short"))]);
    relay.connect().post(C2S, &token, 1, b"x").accepted();
}
