//! A faulty HTTP proxy in front of the relay. It sees every exchange, as a relay's owner does.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// What to do with one request.
#[derive(Clone)]
pub enum Fault {
    None,
    /// Close the connection, passing nothing on.
    Drop,
    /// Pass the request on, and close the connection in place of the reply.
    DropReply,
    /// Pass on only the first half of the reply's body.
    CutReply,
    /// Close the connection if the relay has not answered after this long.
    CutAfter(Duration),
    /// Pass the request on twice.
    Duplicate,
    /// Answer in the relay's place, with this status and body.
    Answer(u16, &'static str),
    /// Pass on the reply with its first `from` changed to `to`.
    Edit(&'static str, &'static str),
}

#[derive(Clone)]
pub struct Request {
    /// The first line, as in `GET /health HTTP/1.1`.
    pub line: String,
    headers: Vec<String>,
    pub body: Vec<u8>,
}

type Policy = Box<dyn FnMut(&Request) -> Fault + Send>;

struct Shared {
    upstream: String,
    policy: Mutex<Policy>,
    seen: Mutex<Vec<Request>>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Listens until the test process ends. `upstream` is the relay's `HOST:PORT`.
    pub fn start(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            policy: Mutex::new(Box::new(|_| Fault::None)),
            seen: Mutex::default(),
        });
        let proxy = Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || serve(&shared, &client).and(client.shutdown(Shutdown::Both)));
            }
        });
        proxy
    }

    pub fn set(&self, policy: impl FnMut(&Request) -> Fault + Send + 'static) {
        *self.shared.policy.lock().unwrap() = Box::new(policy);
    }

    /// Every request so far, whatever became of it.
    pub fn seen(&self) -> Vec<Request> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// Sends `request` to the relay again, and returns the reply's first line.
    pub fn replay(&self, request: &Request) -> String {
        let mut line = String::new();
        BufReader::new(forward(&self.shared.upstream, request).unwrap()).read_line(&mut line).unwrap();
        line
    }
}

impl Request {
    /// The same request with another body.
    pub fn with_body(mut self, body: &str) -> Self {
        self.headers.retain(|header| !header.to_lowercase().starts_with("content-length:"));
        self.headers.push(format!("Content-Length: {}", body.len()));
        Self { body: body.into(), ..self }
    }

    /// Whether it posts a message to a queue of `direction`, which is `c2s` or `s2c`.
    pub fn posts(&self, direction: &str) -> bool {
        self.line.starts_with("POST") && self.line.contains(&format!("/{direction} "))
    }

    pub fn polls(&self, direction: &str) -> bool {
        self.line.starts_with("GET") && self.line.contains(&format!("/{direction}?"))
    }
}

/// One request a connection.
fn serve(shared: &Shared, mut client: &TcpStream) -> io::Result<()> {
    let request = read_request(client)?;
    shared.seen.lock().unwrap().push(request.clone());
    let fault = shared.policy.lock().unwrap()(&request);
    let hold = match fault {
        Fault::Drop => return Ok(()),
        Fault::Answer(status, body) => {
            return write!(
                client,
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
        Fault::Duplicate => io::copy(&mut forward(&shared.upstream, &request)?, &mut io::sink()).map(|_| None)?,
        Fault::CutAfter(hold) => Some(hold),
        _ => None,
    };
    let mut relay = forward(&shared.upstream, &request)?;
    relay.set_read_timeout(hold)?;
    // A client that leaves ends its poll at the relay too.
    let (mut watched, upstream) = (client.try_clone()?, relay.try_clone()?);
    thread::spawn(move || watched.read(&mut [0]).and(upstream.shutdown(Shutdown::Both)));
    let mut reply = Vec::new();
    relay.read_to_end(&mut reply)?;
    let reply = String::from_utf8_lossy(&reply);
    let Some((head, body)) = reply.split_once("\r\n\r\n").filter(|_| !matches!(fault, Fault::DropReply)) else {
        return Ok(());
    };
    let body = if let Fault::Edit(from, to) = fault { body.replacen(from, to, 1) } else { body.into() };
    let sent = if matches!(fault, Fault::CutReply) { &body[..body.len() / 2] } else { &body };
    let status = head.lines().next().unwrap_or_default();
    client.write_all(
        format!(
            "{status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{sent}",
            body.len()
        )
        .as_bytes(),
    )
}

fn read_request(client: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(client);
    let mut headers: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if headers.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let line = headers.remove(0);
    let length = headers.iter().find_map(|header| header.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).map(|()| Request { line, headers, body })
}

fn forward(upstream: &str, request: &Request) -> io::Result<TcpStream> {
    let mut relay = TcpStream::connect(upstream)?;
    let head = format!("{}\r\n{}\r\nConnection: close\r\n\r\n", request.line, request.headers.join("\r\n"));
    relay.write_all(&[head.as_bytes(), &request.body].concat()).map(|()| relay)
}
