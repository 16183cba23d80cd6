//! The head of a request, checked strictly enough that tiny_http accepts whatever is passed on.

use crate::refusal::Refusal;

const MAX_HEADERS: usize = 64;
/// The only headers that the application sees. tiny_http sees none, so none can steer it.
const PASSED_ON: [&str; 3] = ["Authorization", "Accept", "X-Forwarded-For"];

/// A whole head. Its text is all printable ASCII.
#[derive(Debug, PartialEq, Eq)]
pub struct Head<'a> {
    /// The method, as sent.
    pub method: &'a str,
    /// The path and the query.
    pub target: &'a str,
    /// How the body ends.
    pub framing: Framing,
    /// Whether the client waits for `100 Continue`.
    pub expects_continue: bool,
    /// Whether the connection ends after the reply.
    pub last: bool,
    /// The bytes that the head took.
    pub len: usize,
    passed_on: [Option<&'a str>; PASSED_ON.len()],
}

/// How a body ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// After this many bytes, which may be none.
    Sized(u64),
    /// With an empty chunk.
    Chunked,
}

/// Reads a head of at most `limit` bytes from the start of `input`. `None` asks for more input.
pub fn parse(input: &[u8], limit: usize) -> Result<Option<Head<'_>>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let len = match request.parse(input.get(..limit).unwrap_or(input)) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if input.len() < limit => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(Refusal::HeadTooLarge),
        Err(httparse::Error::Version) => return Err(Refusal::BadVersion),
        Err(_) => return Err(Refusal::BadHttp),
    };
    let old = request.version == Some(0);
    let mut head = Head {
        method: request.method.ok_or(Refusal::BadHttp)?,
        target: request.path.and_then(origin_form).ok_or(Refusal::BadHttp)?,
        framing: Framing::Sized(0),
        expects_continue: false,
        last: old,
        len,
        passed_on: Default::default(),
    };
    let mut framed = false;
    for header in request.headers.iter() {
        let is = |name: &str| header.name.eq_ignore_ascii_case(name);
        let value = || printable(header.value).ok_or(Refusal::BadHttp);
        if is("Content-Length") || is("Transfer-Encoding") {
            // Two framings are how one request is smuggled inside another.
            if std::mem::replace(&mut framed, true) {
                return Err(Refusal::BadHttp);
            }
            head.framing = if is("Content-Length") { sized(value()?)? } else { chunked(value()?, old)? };
        } else if is("Expect") {
            if !value()?.eq_ignore_ascii_case("100-continue") {
                return Err(Refusal::BadExpectation);
            }
            head.expects_continue = !old;
        } else if is("Connection") {
            head.last |= value()?.split(',').any(|option| option.trim().eq_ignore_ascii_case("close"));
        } else if let Some(index) = PASSED_ON.into_iter().position(is) {
            let repeated = head.passed_on[index].replace(value()?).is_some();
            if repeated && is("Authorization") {
                return Err(Refusal::BadHttp);
            }
        }
    }
    Ok(Some(head))
}

impl<'a> Head<'a> {
    /// The value of a header, if it is one of those that are passed on.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.passed_on[PASSED_ON.iter().position(|known| *known == name)?]
    }

    /// The request line and the headers that are passed on, in one spelling.
    pub fn rewritten(&self) -> Box<str> {
        let mut parts = vec![self.method, " ", self.target, " HTTP/1.1\r\n"];
        for (name, value) in PASSED_ON.into_iter().zip(self.passed_on) {
            parts.extend(value.into_iter().flat_map(|value| [name, ": ", value, "\r\n"]));
        }
        parts.concat().into()
    }
}

fn printable(value: &[u8]) -> Option<&str> {
    str::from_utf8(value).ok().filter(|text| text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')))
}

/// A server has to accept `http://host/path` as well as `/path`.
fn origin_form(target: &str) -> Option<&str> {
    let path = match target.strip_prefix("http://").or_else(|| target.strip_prefix("https://")) {
        Some(rest) => rest.find('/').map_or("/", |start| &rest[start..]),
        None => target,
    };
    path.bytes().all(|byte| byte.is_ascii_graphic()).then_some(path)
}

fn sized(value: &str) -> Result<Framing, Refusal> {
    if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Refusal::BadHttp);
    }
    Ok(Framing::Sized(value.parse().unwrap_or(u64::MAX)))
}

fn chunked(value: &str, old: bool) -> Result<Framing, Refusal> {
    match (old, value.eq_ignore_ascii_case("chunked")) {
        (true, _) => Err(Refusal::BadHttp),
        (false, true) => Ok(Framing::Chunked),
        (false, false) => Err(Refusal::UnknownCoding),
    }
}
