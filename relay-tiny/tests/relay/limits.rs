//! Each limit is refused with its reason, and spares the neighbours.

use crate::support::client::{Client, document, head};
use crate::support::ordeals::honest_exchange;
use crate::support::process::Relay;
use crate::support::{CONTROL, Random, STATION};
use crate::{C2S, S2C};

const FAR: &str = "/v1/far/s/s2c";

/// Posts 30,000 bytes at a time to the queues that `queue` names. Returns the count and the refusal's reason.
fn fill(client: &mut Client, token: &str, queue: impl Fn(usize) -> String) -> (usize, String) {
    let refusal = |count| {
        let reply = client.post(&queue(count), token, 1, &[0; 30_000]);
        (reply.status != 202).then(|| (count, reply.json()["reason"].as_str().unwrap().to_owned()))
    };
    (0..1000).find_map(refusal).expect("nothing was refused")
}

#[test]
fn a_message_may_be_a_true_8_mib_and_no_more() {
    let relay = Relay::start(&[]);
    let (mut client, body) = (relay.connect(), Random(1).bytes(8 << 20));
    client.post(S2C, STATION, 1, &body).accepted();
    client.post(S2C, STATION, 2, &vec![0; (8 << 20) + 1]).refused(413, "too-large");
    assert!(client.take(S2C, CONTROL).messages() == [(1, body)]);
}

#[test]
fn a_chunked_body_is_cut_off_at_the_limit() {
    let relay = Relay::start(&[("MAX_MESSAGE", "1KiB")]);
    let chunks = format!("1000\r\n{}\r\n", " ".repeat(4096)).repeat(10);
    let mut client = relay.connect();
    client.send(&head("POST", C2S, CONTROL, "Transfer-Encoding: chunked\r\n")).send(chunks.as_bytes());
    client.reply().refused(413, "too-large");
    relay.connect().post(C2S, CONTROL, 1, &[0; 1025]).refused(413, "too-large");
    relay.connect().post(C2S, CONTROL, 1, &[0; 1024]).accepted();
}

#[test]
fn a_head_and_a_name_may_reach_their_limits_and_no_more() {
    let relay = Relay::start(&[("MAX_HEAD", "1000"), ("MAX_NAME", "5")]);
    let sized = |len: usize| format!("GET /health HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(len - 29));
    assert_eq!(relay.connect().send(sized(1000).as_bytes()).reply().status, 200);
    relay.connect().send(sized(1001).as_bytes()).reply().refused(431, "head-too-large");
    relay.connect().post("/v1/e/%31%32345/c2s", CONTROL, 1, b"").accepted();
    relay.connect().post("/v1/e/123456/c2s", CONTROL, 1, b"").refused(400, "name-too-long");
}

#[test]
fn a_queue_holds_256_and_takes_more_once_it_is_read() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    (0..256).for_each(|seq| client.post(C2S, CONTROL, seq, b"x").accepted());
    client.post(C2S, CONTROL, 256, b"x").refused(429, "queue-full");
    client.post(C2S, CONTROL, 256, &[0; 30_000]).refused(429, "queue-full");
    assert_eq!(client.take(C2S, STATION).seqs(), (0..256).collect::<Vec<_>>());
    client.post(C2S, CONTROL, 256, b"x").accepted();
}

#[test]
fn a_client_that_sends_a_whole_large_body_before_it_reads_still_sees_the_refusal() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    let post = crate::support::client::request("POST", C2S, "stranger", &document(1, &vec![0; 8 << 20]));
    std::io::Write::write_all(&mut client.stream, &post).unwrap();
    client.reply().refused(401, "bad-credential");
    assert_eq!(relay.path("spool/bodies").read_dir().unwrap().count(), 0);
}

#[test]
fn tagged_queues_count_against_their_station_and_all_against_the_estate() {
    let relay = Relay::start(&[("MAX_STATION_QUEUES", "3"), ("MAX_ESTATE_QUEUES", "5")]);
    let mut client = relay.connect();
    assert_eq!(fill(&mut client, STATION, |n| format!("/v1/e/s~{n}/s2c")), (3, "too-many-station-queues".into()));
    assert_eq!(fill(&mut client, STATION, |n| format!("/v1/e/t{n}/s2c")), (2, "too-many-estate-queues".into()));
    client.post(FAR, "far-station", 1, b"x").accepted();
    client.take("/v1/e/s~0/s2c", CONTROL);
    client.post("/v1/e/s~9/s2c", STATION, 1, b"x").accepted();
}

#[test]
fn bytes_are_limited_for_a_station_and_for_an_estate() {
    let relay = Relay::start(&[("MAX_STATION_BYTES", "130kB"), ("MAX_ESTATE_BYTES", "500kB")]);
    let mut client = relay.connect();
    assert_eq!(fill(&mut client, STATION, |n| format!("/v1/e/s~{n}/s2c")), (3, "station-full".into()));
    client.post(C2S, CONTROL, 1, b"stop").accepted();
    assert_eq!(fill(&mut client, STATION, |n| format!("/v1/e/t{n}/s2c")), (9, "estate-full".into()));
    client.post(FAR, "far-station", 1, &[0; 30_000]).accepted();
}

#[test]
fn however_small_the_spool_a_flood_leaves_room_for_the_neighbours() {
    for limit in [("MAX_DISK", "2MB"), ("MAX_MESSAGES", "50")] {
        let relay = Relay::start(&[limit]);
        let mut client = relay.connect();
        let (count, reason) = fill(&mut client, STATION, |_| S2C.into());
        assert!((25..=26).contains(&count) && reason == "station-full", "{count} {reason}");
        assert_eq!(fill(&mut client, STATION, |n| format!("/v1/e/t{n}/s2c")).1, "estate-full");
        assert!(fill(&mut client, "far-station", |_| FAR.into()).0 >= 3);
    }
}

#[test]
fn the_spool_as_a_whole_is_limited_and_uploads_count_from_their_start() {
    let relay = Relay::start(&[("MAX_DISK", "100kB")]);
    let mut upload = relay.connect();
    upload.send(&head("POST", FAR, "far-station", "Content-Length: 70000\r\n"));
    relay.wait_for_metric("spool_bytes", 70_000);
    relay.connect().post(S2C, STATION, 1, &[0; 30_000]).refused(503, "relay-full");
    drop(upload);
    relay.wait_for_metric("spool_bytes", 0);
    relay.connect().post(S2C, STATION, 1, &[0; 30_000]).accepted();
}

#[test]
fn an_address_over_its_limit_loses_its_oldest_connection_and_no_other_address_does() {
    let relay = Relay::start(&[("MAX_ADDRESS_CONNECTIONS", "10"), ("HEAD_TIMEOUT", "1h")]);
    let mut neighbour = relay.connect();
    let mut flood: Vec<_> = (0..30).map(|_| Client::connect_from([127, 0, 0, 2], relay.address)).collect();
    flood[..20].iter_mut().for_each(|client| client.reply().refused(429, "address-busy"));
    assert_eq!(flood[20].call("GET", "/health", "", b"").status, 200);
    assert_eq!(neighbour.call("GET", "/health", "", b"").status, 200);
}

#[test]
fn a_proxy_with_a_fleet_behind_it_is_no_flood() {
    let relay = Relay::start(&[("MAX_ADDRESS_CONNECTIONS", "10")]);
    let hold = |index: u64| {
        let poll = relay.connect().poll(&format!("/v1/e/s{index}/c2s"), STATION);
        relay.wait_for_metric("held_polls", index + 1);
        poll
    };
    let mut polls: Vec<_> = (0..50).map(hold).collect();
    let _strangers_behind_it: Vec<_> = (0..100).map(|_| relay.connect()).collect();
    relay.connect().post("/v1/e/s0/c2s", CONTROL, 1, b"x").accepted();
    assert_eq!(polls[0].reply().seqs(), [1]);
    assert_eq!(relay.metric("held_polls"), 49);
}

#[test]
fn at_the_cap_on_connections_the_heaviest_gives_way() {
    let relay = Relay::start(&[("MAX_CONNECTIONS", "40")]);
    let mut modest = [relay.connect().poll(FAR, "far-control"), relay.connect().poll(S2C, CONTROL)];
    relay.wait_for_metric("held_polls", 2);
    let greedy = |_| {
        let mut client = relay.connect();
        client.take(C2S, STATION);
        client.poll(C2S, STATION)
    };
    let mut greedy: Vec<_> = (0..100).map(greedy).collect();
    greedy[0].reply().refused(503, "relay-busy");
    let _strangers: Vec<_> = (1..200).map(|host| Client::connect_from([127, 0, 1, host], relay.address)).collect();
    relay.connect().post(FAR, "far-station", 1, b"x").accepted();
    relay.connect().post(S2C, STATION, 1, b"x").accepted();
    modest.iter_mut().for_each(|poll| assert_eq!(poll.reply().seqs(), [1]));
    assert!(relay.metric("connections") <= 40 && relay.metric("held_polls") >= 25);
}

#[test]
fn over_the_budget_for_buffers_strangers_go_first() {
    let relay = Relay::start(&[("MAX_BUFFERS", "128KiB")]);
    let mut poll = relay.connect().poll(C2S, STATION);
    relay.wait_for_metric("held_polls", 1);
    let mut heavy: Vec<_> = (0..100).map(|_| relay.connect()).collect();
    heavy.iter_mut().for_each(|client| _ = client.send(&[&b"GET /"[..], &[b'a'; 8000]].concat()));
    heavy[0].reply().refused(503, "relay-busy");
    honest_exchange(&relay, 0);
    relay.connect().post(C2S, CONTROL, 1, b"x").accepted();
    assert_eq!(poll.reply().seqs(), [1]);
}

#[test]
fn an_idle_connection_is_closed() {
    let relay = Relay::start(&[("IDLE_TIMEOUT", "200ms")]);
    let mut client = relay.connect();
    client.call("GET", "/health", "", b"");
    client.expect_close();
}
