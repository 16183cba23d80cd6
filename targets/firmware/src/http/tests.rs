use std::collections::VecDeque;
use std::string::String;
use std::vec::Vec;

use embedded_io::Read;

use super::*;
use crate::Dropped;

/// A line that gives its answers a few bytes at a time.
#[derive(Default)]
struct Line {
    answers: VecDeque<u8>,
    sent: Vec<u8>,
    connections: usize,
}

impl Transport for Line {
    fn connect(&mut self, _: Peer<'_>) -> Result<(), Dropped> {
        self.connections += 1;
        Ok(())
    }

    fn send(&mut self, bytes: &[u8]) -> Result<(), Dropped> {
        self.sent.extend(bytes);
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8], _: u32) -> Result<usize, Dropped> {
        Ok(buffer.iter_mut().take(7).map_while(|slot| self.answers.pop_front().map(|byte| *slot = byte)).count())
    }
}

fn get(client: &mut Client) -> Result<String, Trouble> {
    let place = Place { estate: "farm".parse().unwrap(), station: "pump".parse().unwrap() };
    client.request(&Address::parse("http://relay:81/hg/", "t0ken").unwrap(), &place, "c2s", None)?;
    client.response(200)?;
    let (mut body, mut byte) = (String::new(), [0]);
    while client.read(&mut byte)? > 0 {
        body.push(byte[0].into());
    }
    client.finish().map(|()| body)
}

/// What comes of two requests that are both given `answer`, and how many connections they took.
fn twice(answer: &str) -> (Result<String, Trouble>, usize) {
    let mut line = Line { answers: answer.repeat(2).into_bytes().into(), ..Line::default() };
    let mut client = Client::new(&mut line);
    let (first, second) = (get(&mut client), get(&mut client));
    assert!(line.connections == 2 || first == second);
    assert!(
        line.sent
            .starts_with(b"GET /hg/v1/farm/pump/c2s HTTP/1.1\r\nHost: relay:81\r\nAuthorization: Bearer t0ken\r\n\r\n")
    );
    (first, line.connections)
}

#[test]
fn a_connection_is_used_again_only_after_a_whole_answer_that_allows_it() {
    let body = || Ok("[1, 2]".into());
    for (answer, expected) in [
        (
            "HTTP/1.1 200 OK\r\nDate: a header that is longer than the room for it\r\ncontent-LENGTH:  6\r\n\r\n[1, 2]",
            (body(), 1),
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\n[1\r\n4\r\n, 2]\r\n0\r\nA: b\r\n\r\n",
            (body(), 1),
        ),
        ("HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\n{}", (Err(Trouble::Status(401)), 1)),
        ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 6\r\n\r\n[1, 2]", (body(), 2)),
        ("HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\n[1, 2]", (body(), 2)),
        ("HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", (Err(Trouble::Status(502)), 2)),
        ("HTTP/1.1 200 OK\r\nContent-Length: 600\r\n\r\n[1, 2]", (Err(Trouble::Unreachable), 2)),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", (Err(Trouble::NotARelay), 2)),
        ("\r\nNO CARRIER\r\n", (Err(Trouble::Unreachable), 2)),
        ("SSH-2.0-OpenSSH\r\n", (Err(Trouble::NotARelay), 2)),
        ("", (Err(Trouble::Unreachable), 2)),
    ] {
        assert_eq!(twice(answer), expected, "{answer:?}");
    }
}

#[test]
fn endless_headers_are_given_up() {
    assert_eq!(twice(&["HTTP/1.1 200 OK\r\n", &"A: b\r\n".repeat(4000)].concat()).0, Err(Trouble::NotARelay));
}

#[test]
fn a_url_names_its_peer_and_nothing_in_it_can_break_out_of_a_request() {
    for (url, host, port, tls) in [
        ("https://relay.example", "relay.example", 443, true),
        ("HTTP://10.0.0.1/", "10.0.0.1", 80, false),
        ("http://[::1]", "[::1]", 80, false),
        ("https://[::1]:8443/a/b", "[::1]", 8443, true),
    ] {
        assert_eq!(Address::parse(url, "token").unwrap().peer, Peer { host, port, tls });
    }
    for url in
        ["relay", "http://", "http://a:", "http://a:65536", "http://u@a", "http://a;ATZ", "http://a/b c", "http://a/?"]
    {
        assert_eq!(Address::parse(url, "token"), None, "{url}");
    }
    assert_eq!(Address::parse("http://relay", "token\r\nHost: other"), None);
}
