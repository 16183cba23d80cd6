//! Posts, polls, leases and acks.

use std::net::Shutdown;
use std::path::Path;
use std::process::Command;

use crate::support::client::{Client, document, head, request};
use crate::support::process::{Relay, binary};
use crate::support::{CONTROL, Random, STATION, wait_until};
use crate::{C2S, S2C};

#[test]
fn the_stock_contract_checker_passes() {
    let checker = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/tools/relay-contract");
    if !checker.exists() {
        return eprintln!("skipped: ../shared/tools/relay-contract is not beside this checkout");
    }
    let output = Command::new("python3").arg(checker).arg(binary()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn it_says_what_it_is_and_which_executable_runs() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    let health = client.call("GET", "/health", "", b"").json();
    let sum = Command::new("sha256sum").arg(binary()).output().unwrap().stdout;
    assert_eq!(health["hash"], str::from_utf8(&sum[..64]).unwrap());
    assert_eq!((&health["ok"], &health["durable"]), (&true.into(), &true.into()));
    assert_eq!(client.call("GET", "/version", "", b"").json()["service"], "heliograph-relay");
    let page = client.send(&head("GET", "http://relay/", "", "Accept: text/html\r\n")).reply();
    assert_eq!(page.header("Content-Type"), Some("text/html; charset=utf-8"));
}

#[test]
fn messages_of_every_size_arrive_once_in_order_and_uncached() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    let sizes = [0, 1, 2, 3, 1024, 12_270, 12_290, 131_072, 1_200_000, 5];
    let sent: Vec<_> = sizes.map(|size| (u64::MAX - size as u64, Random(1).bytes(size))).into();
    for (seq, body) in &sent {
        let reply = client.post(S2C, STATION, *seq, body);
        assert_eq!((reply.status, reply.header("Cache-Control")), (202, Some("no-store")));
    }
    let reply = client.take(S2C, CONTROL);
    assert!(reply.messages() == sent);
    assert_eq!(reply.header("Cache-Control"), Some("no-store"));
    assert!(client.take(S2C, CONTROL).messages().is_empty());
}

#[test]
fn a_name_is_decoded_and_stays_text_in_the_answer_and_the_log() {
    let relay = Relay::start(&[]);
    let (queue, name) = ("/v1/e/..%2F%22%1b%C2%9B%0a/c2s", "../\"\u{1b}\u{9b}\n");
    relay.connect().post(queue, CONTROL, 1, &[0; 20_000]).accepted();
    assert_eq!(relay.connect().take(queue, STATION).json()[0]["station"], name);
    assert_eq!(relay.wait_for_event("post")["station"], name);
    assert!(std::fs::read(relay.path("log")).unwrap().iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')));
    relay.connect().take("/v1/e/%ff/c2s", STATION).refused(400, "bad-route");
}

#[test]
fn a_large_body_with_escapes_and_line_breaks_is_stored_as_plain_base64() {
    let relay = Relay::start(&[]);
    let body = Random(2).bytes(300_000);
    let plain = String::from_utf8(document(4, &body)).unwrap();
    let posted = plain.replace('/', "\\/").replace('+', "\\u002B").replace("AA", "A\\r\\nA");
    relay.connect().call("POST", C2S, CONTROL, posted.as_bytes()).accepted();
    let reply = relay.connect().take(C2S, STATION);
    assert!(reply.messages() == [(4, body)] && !reply.body.contains(&b'\\'));
}

#[test]
fn none_of_the_originals_accidents_is_copied() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    client.post(C2S, CONTROL, 1, b"x").accepted();
    assert!(
        client.send(&head("HEAD", C2S, STATION, "")).read_through(b"\r\n\r\n").unwrap().starts_with(b"HTTP/1.1 405")
    );
    for lease in ["0s", "0.0", "NaN", "inf", "1e999", ".5", "5.", "1_0", "1m30s", "301", &"9".repeat(400)] {
        client.call("GET", &format!("{C2S}?lease={lease}"), STATION, b"").refused(400, "bad-lease");
    }
    for posted in ["{}", "null", r#"{"SEQ":1,"BODY":""}"#, r#"{"seq":1,"body":""} x"#, r#"{"seq":1,"body":null}"#] {
        client.call("POST", C2S, CONTROL, posted.as_bytes()).refused(400, "unreadable-request");
    }
    assert_eq!(client.take(C2S, STATION).seqs(), [1]);
}

#[test]
fn a_plain_read_that_is_not_written_whole_deletes_nothing() {
    let relay = Relay::start(&[]);
    relay.connect().post(S2C, STATION, 1, &vec![1; 8 << 20]).accepted();
    let mut reader = Client::connect_from([127, 0, 0, 1], relay.address).poll(S2C, CONTROL);
    reader.read_through(b"\r\n\r\n").unwrap();
    let mut next = relay.connect().poll(S2C, CONTROL);
    relay.wait_for_metric("held_polls", 1);
    drop(reader);
    assert_eq!(next.reply().seqs(), [1]);
}

#[test]
fn a_client_that_half_closes_still_gets_its_answer() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    client.send(&request("POST", C2S, CONTROL, &document(1, b"x"))).stream.shutdown(Shutdown::Write).unwrap();
    client.reply().accepted();
    client.expect_close();
}

#[test]
fn what_does_not_fit_in_an_answer_stays_queued() {
    let relay = Relay::start(&[("MAX_RESPONSE", "10000")]);
    let mut client = relay.connect();
    for (seq, size) in [(1, 3000), (2, 3000), (3, 3000), (4, 30_000), (5, 1)] {
        client.post(C2S, CONTROL, seq, &vec![0; size]).accepted();
    }
    for expected in [&[1, 2][..], &[3], &[4], &[5], &[]] {
        assert_eq!(client.take(C2S, STATION).seqs(), expected);
    }
}

#[test]
fn a_lease_hides_its_messages_until_its_own_ack_deletes_them() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    (1..=3).for_each(|seq| client.post(C2S, CONTROL, seq, b"x").accepted());
    let leased = client.call("GET", &format!("{C2S}?lease=5m&limit=2"), STATION, b"");
    assert_eq!(leased.seqs(), [1, 2]);
    assert_eq!(client.take(C2S, STATION).seqs(), [3]);
    client.ack("/v1/e/other/c2s", STATION, leased.lease()).refused(410, "no-such-lease");
    client.ack(C2S, STATION, &"x".repeat(5000)).refused(400, "unreadable-request");
    assert_eq!(client.ack(C2S, STATION, leased.lease()).json()["deleted"], 2);
    client.ack(C2S, STATION, leased.lease()).refused(410, "no-such-lease");
    assert_eq!(relay.metric("messages"), 0);
}

#[test]
fn the_end_of_a_lease_wakes_a_held_poll() {
    let relay = Relay::start(&[]);
    let mut first = relay.connect().poll(&format!("{C2S}?lease=300ms"), STATION);
    relay.wait_for_metric("held_polls", 1);
    let mut second = relay.connect().poll(C2S, STATION);
    relay.wait_for_metric("held_polls", 2);
    relay.connect().post(C2S, CONTROL, 1, b"x").accepted();
    let lapsed = first.reply();
    // A poll that merely ran out of time would find the message too, but only after 25 s.
    second.stream.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    assert_eq!(second.reply().json()[0]["id"], lapsed.json()["messages"][0]["id"]);
    first.ack(C2S, STATION, lapsed.lease()).refused(410, "no-such-lease");
}

#[test]
fn a_poll_of_an_empty_queue_ends_empty_and_keeps_its_connection() {
    let relay = Relay::start(&[("POLL_HOLD", "200ms")]);
    let mut client = relay.connect();
    assert_eq!(client.call("GET", C2S, STATION, b"").text(), "[]\n");
    assert_eq!(client.call("GET", &format!("{C2S}?lease=1s"), STATION, b"").lease(), "");
}

#[test]
fn a_post_that_races_a_poll_always_wakes_it() {
    let relay = Relay::start(&[]);
    std::thread::scope(|scope| {
        for queue in (0..4).map(|pair| format!("/v1/e/s{pair}/c2s")) {
            let (mut reader, mut writer) = (relay.connect(), relay.connect());
            reader.stream.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
            scope.spawn(move || {
                let mut random = Random(3);
                for seq in 0..400 {
                    writer.send(&request("POST", &queue, CONTROL, &document(seq, b"x")));
                    std::thread::sleep(std::time::Duration::from_micros(random.below(400) as u64));
                    assert_eq!(reader.call("GET", &queue, STATION, b"").seqs(), [seq]);
                    writer.reply().accepted();
                }
            });
        }
    });
}

#[test]
fn each_message_reaches_one_of_many_polls_though_some_have_left() {
    let relay = Relay::start(&[]);
    let mut polls: Vec<_> = (0..40).map(|_| relay.connect().poll(&format!("{C2S}?limit=1"), STATION)).collect();
    relay.wait_for_metric("held_polls", 40);
    polls.drain(..20);
    wait_until("the departures are seen", || relay.metric("held_polls") == 20);
    let mut writer = relay.connect();
    (0..20).for_each(|seq| writer.post(C2S, CONTROL, seq, b"x").accepted());
    let mut seqs: Vec<_> = polls.iter_mut().flat_map(|poll| poll.reply().seqs()).collect();
    seqs.sort();
    assert_eq!(seqs, (0..20).collect::<Vec<_>>());
}
