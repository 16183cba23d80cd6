//! Each way in which one client can kill or wedge a bare tiny_http server, tried on the relay.

use std::io::Write;
use std::time::Duration;

use crate::support::client::{Client, document, head, request};
use crate::support::ordeals::{bad_clients, honest_exchange};
use crate::support::process::{Relay, status};
use crate::support::{CONTROL, Random, STATION, raise_descriptor_limit, wait_until};
use crate::{C2S, S2C};

/// More than there are lanes, so a fault that cost a lane would stop the relay.
const MANY: usize = 50;
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

/// Each of many clients sends `bytes` and stays connected. All are refused, and the relay still serves.
#[track_caller]
fn all_refused(relay: &Relay, bytes: &[u8], status: u16, reason: &str) {
    let mut clients: Vec<_> = (0..MANY).map(|_| relay.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.send(bytes));
    for client in &mut clients {
        client.reply().refused(status, reason);
        client.expect_close();
    }
    honest_exchange(relay, 0);
}

#[test]
fn a_line_a_header_list_and_a_chunk_size_without_end_are_refused() {
    let relay = Relay::start(&[]);
    all_refused(&relay, &[&b"GET /"[..], &[b'a'; 100_000]].concat(), 431, "head-too-large");
    all_refused(&relay, &head("GET", "/health", "", &"A: b\r\n".repeat(64)), 431, "head-too-large");
    all_refused(
        &relay,
        &[head("POST", C2S, CONTROL, CHUNKED), b"1;".into(), vec![b'x'; 2000]].concat(),
        400,
        "bad-http",
    );
    let trailers = [head("POST", C2S, CONTROL, CHUNKED), b"0\r\n".into(), b"A: b\r\n".repeat(400)].concat();
    all_refused(&relay, &trailers, 400, "bad-http");
}

#[test]
fn a_stalled_head_or_body_times_out() {
    let relay = Relay::start(&[("HEAD_TIMEOUT", "3s"), ("BODY_TIMEOUT", "3s")]);
    all_refused(&relay, b"GET /health HTTP/1.1\r\nHost", 408, "head-timeout");
    all_refused(&relay, &head("POST", C2S, CONTROL, "Content-Length: 100000\r\n"), 408, "body-timeout");
    assert_eq!(relay.metric("spool_bytes"), 0);
}

#[test]
fn a_drip_does_not_put_off_the_deadline() {
    let relay = Relay::start(&[("HEAD_TIMEOUT", "2s"), ("BODY_TIMEOUT", "2s"), ("MAX_HEAD", "64KiB")]);
    let starts = [
        (b"GET /health HTTP/1.1\r\nA: ".to_vec(), "head-timeout"),
        (head("POST", C2S, CONTROL, "Content-Length: 100000\r\n"), "body-timeout"),
    ];
    for (start, reason) in starts {
        let mut client = relay.connect();
        client.send(&start);
        wait_until("the drip is cut off", || {
            std::thread::sleep(Duration::from_millis(20));
            client.stream.write_all(b" ").is_err()
        });
        assert_eq!(relay.metric(&format!("refusals_total{{reason=\"{reason}\"}}")), 1);
    }
}

#[test]
fn a_slow_body_that_keeps_pace_outlasts_the_timeout() {
    let relay = Relay::start(&[("BODY_TIMEOUT", "3s")]);
    let mut client = relay.connect();
    for piece in request("POST", C2S, CONTROL, &document(1, &[0; 30_000])).chunks(1000) {
        client.send(piece);
        std::thread::sleep(Duration::from_millis(100));
    }
    client.reply().accepted();
}

#[test]
fn clients_that_never_read_hold_no_lane_and_lose_no_message() {
    let relay = Relay::start(&[("BODY_TIMEOUT", "4s")]);
    let (mut writer, posted) = (relay.connect(), document(1, &vec![0; 6 << 20]));
    let queues: Vec<_> = (0..MANY).map(|index| format!("/v1/e/s{index}/s2c")).collect();
    queues.iter().for_each(|queue| writer.call("POST", queue, STATION, &posted).accepted());
    let stuck = queues.iter().map(|queue| Client::connect_from([127, 0, 0, 1], relay.address).poll(queue, CONTROL));
    let _stuck: Vec<_> = stuck.collect();
    honest_exchange(&relay, 0);
    drop(writer);
    relay.wait_for_metric("connections", 1);
    assert_eq!(relay.metric("messages"), MANY as u64);
    assert!(status(relay.child.id(), "VmHWM") < 24 << 10);
    assert_eq!(relay.connect().take(&queues[0], CONTROL).seqs(), [1]);
}

#[test]
fn more_connections_than_descriptors_do_not_end_the_accepting() {
    let relay = Relay::start_under(&["prlimit", "--nofile=256"], &[]);
    let flood: Vec<_> = (0..500).map(|_| relay.connect()).collect();
    honest_exchange(&relay, 1);
    drop(flood);
    honest_exchange(&relay, 2);
}

#[test]
fn a_fleet_of_held_polls_from_one_address_takes_no_threads_and_little_memory() {
    raise_descriptor_limit();
    let relay = Relay::start(&[]);
    honest_exchange(&relay, 0);
    let [threads, resident] = ["Threads", "VmRSS"].map(|field| status(relay.child.id(), field));
    let mut polls: Vec<_> =
        (0..2000).map(|index| relay.connect().poll(&format!("/v1/e/s{index}/c2s"), STATION)).collect();
    relay.wait_for_metric("held_polls", 2000);
    assert!(status(relay.child.id(), "Threads") <= threads.max(64));
    assert!(status(relay.child.id(), "VmRSS") < resident + 4096);
    relay.connect().post("/v1/e/s7/c2s", CONTROL, 7, b"x").accepted();
    assert_eq!(polls[7].reply().seqs(), [7]);
}

#[test]
fn a_huge_declared_body_is_refused_without_waiting_for_it() {
    let relay = Relay::start(&[]);
    for length in ["1099511627776", "99999999999999999999999"] {
        all_refused(&relay, &head("POST", C2S, CONTROL, &format!("Content-Length: {length}\r\n")), 413, "too-large");
    }
}

#[test]
fn expect_gets_a_refusal_or_leave_before_any_body() {
    let relay = Relay::start(&[]);
    let expecting =
        |token, len: usize| head("POST", C2S, token, &format!("Expect: 100-continue\r\nContent-Length: {len}\r\n"));
    all_refused(&relay, &expecting(CONTROL, 1 << 30), 413, "too-large");
    all_refused(&relay, &expecting("stranger", 100_000), 401, "bad-credential");
    all_refused(&relay, &head("POST", C2S, CONTROL, "Expect: a-miracle\r\n"), 417, "bad-expectation");
    let (mut client, posted) = (relay.connect(), document(1, &[0; 50_000]));
    assert_eq!(client.send(&expecting(CONTROL, posted.len())).reply().status, 100);
    client.send(&posted).reply().accepted();
}

#[test]
fn another_http_version_is_refused() {
    let relay = Relay::start(&[]);
    all_refused(&relay, b"GET / HTTP/2.0\r\n\r\n", 505, "bad-http-version");
    all_refused(&relay, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "bad-http-version");
    relay.wait_for_metric("connections", 1);
}

#[test]
fn headers_that_would_steer_tiny_http_or_the_gate_never_reach_them() {
    let relay = Relay::start(&[]);
    let weights = (0..60).map(|index| if index % 3 == 0 { "a;q=NaN".into() } else { format!("chunked;q=0.{index}") });
    let headers =
        format!("TE: {}\r\nConnection: upgrade\r\nLane: 3\r\nA: caf\u{e9}\r\n", weights.collect::<Vec<_>>().join(","));
    let mut client = relay.connect();
    for _ in 0..MANY {
        assert_eq!(client.send(&head("GET", "/health", "", &headers)).reply().json()["ok"], true);
    }
}

#[test]
fn pipelined_requests_are_served_one_at_a_time() {
    let relay = Relay::start(&[]);
    let mut flood = relay.connect();
    flood.stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    flood.send(&head("GET", S2C, CONTROL, "").repeat(60_000));
    relay.wait_for_metric("held_polls", 1);
    honest_exchange(&relay, 0);
    assert!(status(relay.child.id(), "VmHWM") < 24 << 10);

    let posts = (1..=3).flat_map(|seq| request("POST", C2S, CONTROL, &document(seq, &[0; 9000])));
    let mut client = relay.connect();
    client.send(&posts.chain(head("GET", C2S, STATION, "")).collect::<Vec<_>>());
    (1..=3).for_each(|_| client.reply().accepted());
    assert_eq!(client.reply().seqs(), [1, 2, 3]);
}

#[test]
fn a_refused_body_never_runs_as_a_request() {
    let relay = Relay::start(&[]);
    let inner = request("POST", C2S, CONTROL, &document(1, b"smuggled"));
    let mut client = relay.connect();
    assert_eq!(client.send(&[head("POST", "/nowhere", "", CHUNKED), inner.clone()].concat()).reply().status, 404);
    client.expect_close();
    // A short one is passed over, and the connection goes on.
    let mut client = relay.connect();
    client.call("POST", C2S, "stranger", &inner).refused(401, "bad-credential");
    assert!(client.take(C2S, STATION).messages().is_empty());
    for framing in
        ["Content-Length: 0\r\nTransfer-Encoding: chunked\r\n", "Content-Length: +0\r\n", "Content-Length : 0\r\n"]
    {
        all_refused(&relay, &[head("POST", C2S, CONTROL, framing), inner.clone()].concat(), 400, "bad-http");
    }
    all_refused(&relay, &head("POST", C2S, CONTROL, "Transfer-Encoding: gzip, chunked\r\n"), 501, "unknown-coding");
    assert!(client.take(C2S, STATION).messages().is_empty());
}

#[test]
fn a_body_that_is_cut_short_is_not_stored() {
    let relay = Relay::start(&[]);
    for declared in [5000, 500_000] {
        let mut client = relay.connect();
        client
            .send(&head("POST", C2S, CONTROL, &format!("Content-Length: {declared}\r\n")))
            .send(&document(1, &[0; 1400]));
        client.stream.shutdown(std::net::Shutdown::Write).unwrap();
        client.expect_close();
    }
    assert!(relay.connect().take(C2S, STATION).messages().is_empty());
    assert_eq!(relay.path("spool/bodies").read_dir().unwrap().count(), 0);
}

#[test]
fn a_poller_that_has_left_takes_no_message() {
    let relay = Relay::start(&[]);
    let poll = relay.connect().poll(C2S, STATION);
    relay.wait_for_metric("held_polls", 1);
    drop(poll);
    relay.connect().post(C2S, CONTROL, 1, b"x").accepted();
    assert_eq!(relay.connect().call("GET", C2S, STATION, b"").seqs(), [1]);
}

#[test]
fn replies_are_not_left_to_nagles_algorithm() {
    let relay = Relay::start_under(&["strace", "-D", "-o", "trace", "-e", "trace=setsockopt"], &[]);
    relay.connect().call("GET", "/health", "", b"");
    wait_until("the option is set", || {
        std::fs::read_to_string(relay.path("trace")).unwrap().contains("TCP_NODELAY, [1]")
    });
}

#[test]
fn it_runs_in_a_small_address_space() {
    let relay = Relay::start_under(&["prlimit", "--as=268435456"], &[]);
    std::thread::scope(|scope| {
        for seq in 0..MANY as u64 {
            let relay = &relay;
            scope.spawn(move || {
                relay.connect().post(S2C, STATION, seq, &[0; 200_000]).accepted();
                honest_exchange(relay, seq)
            });
        }
    });
}

#[test]
fn honest_clients_are_served_beside_2000_bad_ones_at_their_address() {
    raise_descriptor_limit();
    let relay = Relay::start(&[]);
    let _bad = bad_clients(relay.address, 2000);
    (0..100).for_each(|seq| _ = honest_exchange(&relay, seq));
}

/// If tiny_http refused anything that the gate passes on, it would close a lane and end the relay.
#[test]
fn damaged_requests_stop_nothing() {
    let relay = Relay::start(&[]);
    let samples = [
        request("POST", C2S, CONTROL, &document(1, b"sealed")),
        head("GET", "/v1/e/s/c2s?wait=0&lease=1ms&limit=9", STATION, "Accept: */*\r\nX-Forwarded-For: a\r\n"),
        [head("POST", "/v1/e/s/c2s/ack", STATION, CHUNKED), b"2\r\n{}\r\n0\r\n\r\n".into()].concat(),
        b"HEAD http://h/health HTTP/1.0\r\nAccept:\r\nConnection: keep-alive\r\n\r\n".into(),
    ];
    let mut random = Random(4);
    for round in 0..4000 {
        let mut bytes = samples[round % samples.len()].clone();
        for _ in 0..=random.below(3) {
            let at = random.below(bytes.len());
            let byte = [b"\r\n\t :/%?\0\x7f"[random.below(10)], random.below(256) as u8][random.below(2)];
            bytes.splice(at..at + random.below(2), std::iter::repeat_n(byte, random.below(3)));
        }
        let mut client = relay.connect();
        let _ = client.send(&bytes).stream.shutdown(std::net::Shutdown::Write);
        let _ = std::io::copy(&mut client.stream, &mut std::io::sink());
    }
    honest_exchange(&relay, 0);
}
