//! Hard use that the tests run briefly and the benchmark runs in full.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::client::{Client, document, head, request};
use super::process::Relay;
use super::{CONTROL, Random, STATION, wait_until};

/// Opens `count` connections that are slow, oversized or malformed, and leaves them open.
pub fn bad_clients(address: SocketAddr, count: usize) -> Vec<Client> {
    let kinds = |index: usize| -> Vec<u8> {
        let post = |headers| head("POST", &format!("/v1/e/bad{index}/s2c"), STATION, headers);
        match index % 8 {
            0 => Vec::new(),
            1 => b"GET /health HTTP/1.1\r\nX-Slow: ".into(),
            2 => [post("Content-Length: 5000\r\n"), vec![b' '; 2000]].concat(),
            3 => [post("Content-Length: 1000000\r\n"), vec![b' '; 20_000]].concat(),
            4 => post("Content-Length: 1099511627776\r\nExpect: 100-continue\r\n"),
            5 => [&b"GET /"[..], &[b'a'; 20_000]].concat(),
            6 => b"GET / HTTP/2.0\r\n\r\n".into(),
            _ => Random(index as u64).bytes(300),
        }
    };
    let open = |index| {
        let mut client = Client::connect(address).unwrap();
        client.send(&kinds(index));
        client
    };
    (0..count).map(open).collect()
}

/// Carries a message from a post to a poll, on new connections, and says how long that took.
pub fn honest_exchange(relay: &Relay, seq: u64) -> Duration {
    let (started, queue) = (Instant::now(), format!("/v1/e/honest{seq}/c2s"));
    let mut poll = relay.connect().poll(&queue, STATION);
    relay.connect().post(&queue, CONTROL, seq, b"sealed").accepted();
    assert_eq!(poll.reply().messages(), [(seq, b"sealed".to_vec())]);
    started.elapsed()
}

/// Kills the relay `rounds` times amid posts of both sizes, and after each kill collects what is
/// there. Returns how many messages were accepted, and how many of those were lost.
pub fn crashes(relay: &mut Relay, rounds: usize) -> (usize, usize) {
    const WRITERS: u64 = 8;
    let body = |seq: u64| Random(seq).bytes(if seq.is_multiple_of(5) { 40_000 } else { 700 });
    let queue = |writer: u64| format!("/v1/e/w{writer}/s2c");
    let (next, mut random) = (AtomicU64::new(0), Random(9));
    let (mut accepted, mut found, mut ids) = (BTreeSet::new(), BTreeSet::new(), HashSet::new());
    for _ in 0..rounds {
        let (address, enough) = (relay.address, next.load(Relaxed) + 2 * WRITERS + random.below(200) as u64);
        let write = |writer| {
            let mut accepted = Vec::new();
            let Ok(mut client) = Client::connect(address) else { return accepted };
            loop {
                let seq = next.fetch_add(1, Relaxed);
                match client.send(&request("POST", &queue(writer), STATION, &document(seq, &body(seq)))).try_reply() {
                    Ok(reply) => accepted.extend((reply.status == 202).then_some(seq)),
                    Err(_) => return accepted,
                }
            }
        };
        thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS).map(|writer| scope.spawn(move || write(writer))).collect();
            wait_until("posts are flowing", || next.load(Relaxed) >= enough);
            relay.kill();
            accepted.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
        relay.restart();
        let mut reader = relay.connect();
        for reply in (0..WRITERS).map(|writer| reader.take(&queue(writer), CONTROL)) {
            for ((seq, bytes), message) in reply.messages().into_iter().zip(reply.json().as_array().unwrap()) {
                assert!(bytes == body(seq), "message {seq} was torn");
                // One that comes again, because its deletion was not yet committed, keeps its id.
                assert_eq!(found.insert(seq), ids.insert(message["id"].to_string()), "an id changed or repeated");
            }
        }
    }
    (accepted.len(), accepted.difference(&found).count())
}
