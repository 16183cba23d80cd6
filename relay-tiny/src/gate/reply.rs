//! A reply on its way to a client.

use std::io::{self, Write};

use super::Download;
use crate::metrics;
use crate::refusal::Refusal;

const CLOSE: &str = "Connection: close\r\n";

pub struct Reply {
    text: Vec<u8>,
    download: Option<Box<dyn Download>>,
    sent: u64,
    pub then: Then,
}

/// What becomes of the connection after a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    /// Pass over this much of a refused body, and read the next request.
    Continue {
        skip: u64,
    },
    Close,
    /// The client may still be sending. Closing now would reset the connection and could take the
    /// reply with it, so discard what comes for a while.
    Linger,
}

impl Reply {
    /// One that tiny_http wrote.
    pub fn new(mut text: Vec<u8>, head_len: usize, download: Option<Box<dyn Download>>, then: Then) -> Self {
        if !matches!(then, Then::Continue { .. }) {
            let blank_line = head_len - "\r\n".len();
            text.splice(blank_line..blank_line, CLOSE.bytes());
        }
        Self { text, download, sent: 0, then }
    }

    /// One of the gate's own.
    pub fn refusal(refusal: Refusal, then: Then) -> Self {
        metrics::count(refusal);
        let (status, (content_type, body)) = (refusal.status(), refusal.document());
        let head = format!(
            "HTTP/1.1 {status} {}\r\nContent-Type: {content_type}\r\nCache-Control: no-store\r\nContent-Length: {}\r\n\r\n",
            tiny_http::StatusCode(status).default_reason_phrase(),
            body.len(),
        );
        Self::new([head.as_bytes(), body.as_bytes()].concat(), head.len(), None, then)
    }

    pub fn weight(&self) -> usize {
        self.text.capacity() + self.download.as_ref().map_or(0, |download| download.weight())
    }

    pub fn left(&self) -> u64 {
        self.text.len() as u64 + self.download.as_ref().map_or(0, |download| download.len()) - self.sent
    }

    /// Makes one write, so that a short reply leaves as one packet.
    pub fn write_some(&mut self, mut socket: impl Write, scratch: &mut [u8]) -> io::Result<usize> {
        let len = self.left().min(scratch.len() as u64) as usize;
        let text = &self.text[self.sent.min(self.text.len() as u64) as usize..];
        let (for_text, for_download) = scratch[..len].split_at_mut(text.len().min(len));
        for_text.copy_from_slice(&text[..for_text.len()]);
        if let Some(download) = &mut self.download {
            download.read_at(self.sent.saturating_sub(self.text.len() as u64), for_download)?;
        }
        let written = socket.write(&scratch[..len])?;
        self.sent += written as u64;
        Ok(written)
    }

    /// Tells the application that the client was there for all of it.
    pub fn confirm(self) {
        if let Some(download) = self.download {
            download.written();
        }
    }
}
