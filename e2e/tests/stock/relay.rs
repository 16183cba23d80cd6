//! A stand-in for stock's relay: opaque tokens, its limits, and nothing that its contract lacks.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use e2e::ESTATE;
use serde_json::{Value, json};

pub const CONTROL_TOKEN: &str = "opaque-control-token";
pub const STATION_TOKEN: &str = "opaque-station-token";
/// Stock cuts a post's JSON off here, which leaves about 6 MiB for the message.
const MAX_POST: usize = (8 << 20) + 1024;
const MAX_DEPTH: usize = 256;
/// Stock holds a poll for 25 s. It also lets one end early, and empty.
const HOLD: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// By `STATION/DIR`.
    queues: HashMap<String, Vec<Queued>>,
    count: u64,
    /// The first line of each call that was refused, and why.
    pub refusals: Vec<String>,
    /// How many messages were read without a lease.
    pub unleased: usize,
    /// If set, the status with which every post is refused.
    pub refuses_posts: Option<u16>,
}

struct Queued {
    message: Value,
    lease: Option<(String, Instant)>,
}

type Answer = Result<(u16, Value), (u16, &'static str)>;

impl Relay {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let shared = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = shared.clone();
                thread::spawn(move || relay.serve(&client));
            }
        });
        relay
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a message to `STATION/DIR`, as a post does.
    pub fn put(&self, queue: &str, posted: &Value) {
        let mut state = self.state();
        state.count += 1;
        let message =
            json!({"id": state.count.to_string(), "seq": posted["seq"], "body": posted["body"], "estate": ESTATE});
        state.queues.entry(queue.into()).or_default().push(Queued { message, lease: None });
    }

    /// Empties `STATION/DIR`, as a plain read does.
    pub fn take(&self, queue: &str) -> Vec<Value> {
        self.state().queues.remove(queue).unwrap_or_default().into_iter().map(|queued| queued.message).collect()
    }

    pub fn depth(&self, queue: &str) -> usize {
        self.state().queues.get(queue).map_or(0, Vec::len)
    }

    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(client);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            head.iter()
                .filter_map(|line| line.split_once(": "))
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value)
        };
        let Some(line) = head.first() else { return Ok(()) };
        if header("expect").is_some() {
            client.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        let (status, answer) =
            self.answer(client, line, header("authorization"), &body).unwrap_or_else(|(status, reason)| {
                self.state().refusals.push(format!("{line}: {reason}"));
                (status, json!({"error": "refused", "reason": reason}))
            });
        let text = if status == 202 { String::new() } else { format!("{answer}\n") };
        let head = "Content-Type: application/json\r\nConnection: close\r\nContent-Length";
        client.write_all(format!("HTTP/1.1 {status} X\r\n{head}: {}\r\n\r\n{text}", text.len()).as_bytes())
    }

    fn answer(&self, client: &TcpStream, line: &str, credential: Option<&str>, body: &[u8]) -> Answer {
        let [method, target, _] = line.split(' ').collect::<Vec<_>>()[..] else { return Err((400, "no-http")) };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (station, direction, rest) = match path.split('/').collect::<Vec<_>>()[1..] {
            ["health"] => {
                return Ok((200, json!({"ok": true, "version": "unknown", "hash": "unknown", "durable": false})));
            }
            ["v1", ESTATE, station, direction @ ("c2s" | "s2c"), ref rest @ ..] => (station, direction, rest.concat()),
            _ => return Err((404, "not-in-the-contract")),
        };
        let writes = match credential.and_then(|credential| credential.strip_prefix("Bearer ")) {
            Some(CONTROL_TOKEN) => "c2s",
            Some(STATION_TOKEN) => "s2c",
            _ => return Err((401, "bad-credential")),
        };
        // Stock also lets a token read what it writes, but no client may rely on that.
        if (direction == writes) != (method == "POST" && rest.is_empty()) {
            return Err((401, "wrong-direction"));
        }
        let queue = format!("{station}/{direction}");
        let posted = || serde_json::from_slice::<Value>(body).map_err(|_| (400, "unreadable-request"));
        let refusal = self.state().refuses_posts;
        match (method, rest.as_str(), refusal) {
            ("GET", "", _) => self.poll(client, &queue, query),
            ("POST", "", Some(status)) => Err((status, "as-the-test-says")),
            ("POST", "", _) if body.len() > MAX_POST => Err((413, "too-large")),
            ("POST", "", _) if self.depth(&queue) >= MAX_DEPTH => Err((429, "queue-full")),
            ("POST", "", _) => posted().map(|posted| self.put(&queue, &posted)).map(|()| (202, Value::Null)),
            ("POST", "ack", _) => self.acknowledge(&queue, &posted()?["lease"]),
            _ => Err((404, "not-in-the-contract")),
        }
    }

    fn poll(&self, client: &TcpStream, queue: &str, query: &str) -> Answer {
        let (mut hold, mut limit, mut lease) = (HOLD, usize::MAX, None);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').unwrap_or_default() {
                ("wait", "0") => hold = Duration::ZERO,
                ("limit", count) => limit = count.parse().map_err(|_| (400, "not-in-the-contract"))?,
                ("lease", length) => lease = Some(lease_length(length).ok_or((400, "bad-lease"))?),
                _ => return Err((400, "not-in-the-contract")),
            }
        }
        let began = Instant::now();
        loop {
            let mut guard = self.state();
            if has_gone(client) {
                return Ok((200, Value::Null));
            }
            let State { queues, count, unleased, .. } = &mut *guard;
            *count += 1;
            let (queued, id) = (queues.entry(queue.into()).or_default(), format!("lease-{count}"));
            let free = queued.iter_mut().filter(|queued| !queued.is_leased()).take(limit);
            let messages: Vec<Value> = free
                .map(|queued| {
                    queued.lease = Some((id.clone(), Instant::now() + lease.unwrap_or_default()));
                    queued.message.clone()
                })
                .collect();
            if messages.is_empty() && began.elapsed() < hold {
                drop(guard);
                thread::sleep(Duration::from_millis(10));
            } else if lease.is_none() {
                queued.retain(|queued| !queued.is_under(&id));
                *unleased += messages.len();
                return Ok((200, messages.into()));
            } else {
                let (id, until) = if messages.is_empty() { ("", "") } else { (&*id, "2026-01-04T09:00:00Z") };
                return Ok((200, json!({"lease": id, "until": until, "messages": messages})));
            }
        }
    }

    fn acknowledge(&self, queue: &str, lease: &Value) -> Answer {
        let (mut state, id) = (self.state(), lease.as_str().unwrap_or_default());
        let queued = state.queues.entry(queue.into()).or_default();
        match queued.extract_if(.., |queued| queued.is_leased() && queued.is_under(id)).count() {
            0 => Err((410, "no-such-lease")),
            deleted => Ok((200, json!({"deleted": deleted}))),
        }
    }
}

impl Queued {
    fn is_leased(&self) -> bool {
        self.lease.as_ref().is_some_and(|(_, until)| Instant::now() < *until)
    }

    fn is_under(&self, id: &str) -> bool {
        self.lease.as_ref().is_some_and(|(lease, _)| lease == id)
    }
}

fn has_gone(client: &TcpStream) -> bool {
    let peeked = client.set_nonblocking(true).and_then(|()| client.peek(&mut [0]));
    client.set_nonblocking(false).is_err() || !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn lease_length(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, scale) = [("ms", 1), ("", 1000), ("s", 1000), ("m", 60_000)].into_iter().find(|(name, _)| *name == unit)?;
    Some(number.parse::<u64>().ok()? * scale).filter(|&millis| millis <= 300_000).map(Duration::from_millis)
}
