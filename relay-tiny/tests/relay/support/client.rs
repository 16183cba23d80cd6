//! One HTTP/1.1 connection, which sends exactly the bytes that it is given.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use base64ct::{Base64, Encoding};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use super::PATIENCE;

pub struct Client {
    pub stream: TcpStream,
    input: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

pub fn document(seq: u64, body: &[u8]) -> Vec<u8> {
    let mut text = vec![0; Base64::encoded_len(body)];
    format!(r#"{{"seq":{seq},"body":"{}"}}"#, Base64::encode(body, &mut text).unwrap()).into()
}

/// A head, with `headers` as whole lines.
pub fn head(method: &str, target: &str, token: &str, headers: &str) -> Vec<u8> {
    let authorization = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
    format!("{method} {target} HTTP/1.1\r\nHost: relay\r\n{authorization}{headers}\r\n").into()
}

pub fn request(method: &str, target: &str, token: &str, body: &[u8]) -> Vec<u8> {
    [&head(method, target, token, &format!("Content-Length: {}\r\n", body.len())), body].concat()
}

impl Client {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::over(TcpStream::connect(address)?)
    }

    /// Connects from another loopback address, with a small receive buffer.
    pub fn connect_from(source: [u8; 4], address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(32 << 10).unwrap();
        socket.bind(&SocketAddr::new(IpAddr::from(source), 0).into()).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::over(socket.into()).unwrap()
    }

    fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, input: Vec::new() })
    }

    /// A failure shows in the reply, since a server may answer and stop reading.
    pub fn send(&mut self, bytes: &[u8]) -> &mut Self {
        let _ = self.stream.write_all(bytes);
        self
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    pub fn try_reply(&mut self) -> io::Result<Reply> {
        let head = String::from_utf8(self.read_through(b"\r\n\r\n")?).unwrap();
        let mut reply = Reply { status: head[9..12].parse().unwrap(), head, body: Vec::new() };
        if reply.header("Transfer-Encoding").is_some() {
            reply.body = self.read_through(b"0\r\n\r\n")?;
        } else if reply.status != 100 {
            let len = reply.header("Content-Length").expect("a reply has a length").parse().unwrap();
            reply.body = vec![0; len];
            self.input.as_slice().chain(&self.stream).read_exact(&mut reply.body)?;
            self.input.drain(..len.min(self.input.len()));
        }
        Ok(reply)
    }

    /// Everything up to the end of `marker`.
    pub fn read_through(&mut self, marker: &[u8]) -> io::Result<Vec<u8>> {
        loop {
            if let Some(start) = self.input.windows(marker.len()).position(|window| window == marker) {
                return Ok(self.input.drain(..start + marker.len()).collect());
            }
            let mut block = [0; 4096];
            match self.stream.read(&mut block)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => self.input.extend_from_slice(&block[..read]),
            }
        }
    }

    /// Waits for the server to close, and checks that it says nothing more.
    #[track_caller]
    pub fn expect_close(&mut self) {
        let end = self.try_reply().expect_err("another reply came").kind();
        assert!(matches!(end, io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset), "still open: {end}");
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, target: &str, token: &str, body: &[u8]) -> Reply {
        self.send(&request(method, target, token, body)).reply()
    }

    #[track_caller]
    pub fn post(&mut self, queue: &str, token: &str, seq: u64, body: &[u8]) -> Reply {
        self.call("POST", queue, token, &document(seq, body))
    }

    #[track_caller]
    pub fn take(&mut self, queue: &str, token: &str) -> Reply {
        self.call("GET", &format!("{queue}?wait=0"), token, b"")
    }

    /// Starts a poll without waiting for its reply.
    pub fn poll(mut self, target: &str, token: &str) -> Self {
        self.send(&head("GET", target, token, ""));
        self
    }

    #[track_caller]
    pub fn ack(&mut self, queue: &str, token: &str, lease: &str) -> Reply {
        self.call("POST", &format!("{queue}/ack"), token, format!(r#"{{"lease":"{lease}"}}"#).as_bytes())
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn accepted(&self) {
        assert_eq!(self.status, 202, "{}", self.text());
    }

    #[track_caller]
    pub fn refused(&self, status: u16, reason: &str) {
        assert_eq!(self.status, status, "{:.200}", self.text());
        assert_eq!(self.json()["reason"], reason);
    }

    /// The `seq` and the body of each message, from a plain or a leased read.
    #[track_caller]
    pub fn messages(&self) -> Vec<(u64, Vec<u8>)> {
        assert_eq!(self.status, 200, "{}", self.text());
        let answer = self.json();
        let decode = |message: &Value| {
            let mut body = message["body"].as_str().unwrap().as_bytes().to_vec();
            let len = Base64::decode_in_place(&mut body).unwrap().len();
            body.truncate(len);
            (message["seq"].as_u64().unwrap(), body)
        };
        answer.get("messages").unwrap_or(&answer).as_array().unwrap().iter().map(decode).collect()
    }

    #[track_caller]
    pub fn seqs(&self) -> Vec<u64> {
        self.messages().into_iter().map(|(seq, _)| seq).collect()
    }

    /// The id of the lease, read without parsing the messages.
    #[track_caller]
    pub fn lease(&self) -> &str {
        let rest = self.body.strip_prefix(br#"{"lease":""#).expect("a leased answer");
        str::from_utf8(rest.split(|&byte| byte == b'"').next().unwrap()).unwrap()
    }
}
