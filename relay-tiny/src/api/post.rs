//! Takes a message in. A large one is written once, as it arrives, and that file becomes the stored body.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::document::{Document, MAX_OUTLINE, Scanner};
use super::{Exchange, refuse, respond};
use crate::gate;
use crate::refusal::Refusal;
use crate::store::{Body, BodyFile, QueueName, Reservation, Store};
use crate::{log, metrics};

const BLOCK: usize = 64 << 10;

/// A post whose body goes to the spool as it arrives. It counts against its quota from the start.
pub struct Upload {
    room: Reservation,
    file: BodyFile,
    len: u64,
}

/// A post that is ready to commit.
pub struct Checked {
    room: Reservation,
    document: Document,
    body: Body,
}

/// The longest document for a message of `bytes`. Some encoders escape every `/` or `+`, or wrap lines.
pub fn max_document(bytes: u64) -> u64 {
    bytes.div_ceil(3) * 4 / 8 * 9 + MAX_OUTLINE as u64
}

pub fn check_small(store: &Arc<Store>, queue: Arc<QueueName>, posted: &[u8], max: u64) -> Result<Checked, Refusal> {
    let (mut scanner, mut text) = (Scanner::default(), Vec::with_capacity(posted.len()));
    scanner.feed(posted, &mut text)?;
    let document = within(scanner.finish()?, max)?;
    Ok(Checked { room: store.reserve(queue, document.len)?, document, body: Body::Inline(text) })
}

/// Answers once the message is on disk.
pub fn commit(store: &Store, exchange: Exchange, checked: Result<Checked, Refusal>) {
    let Checked { room, document, body } = match checked {
        Ok(checked) => checked,
        Err(refusal) => return refuse(exchange, refusal),
    };
    let queue = room.queue().clone();
    let done = move |stored: Result<&crate::store::Message, Refusal>| match stored {
        Ok(message) => {
            metrics::ACCEPTED.add(1);
            metrics::ACCEPTED_BYTES.add(message.len as usize);
            let line = queue.event("post").with("id", message.id.to_string()).with("seq", message.seq);
            line.with("bytes", document.decoded_len).emit();
            respond(exchange, 202, None, b"");
        }
        Err(refusal) => refuse(exchange, refusal),
    };
    store.post(room, document.seq, body, Box::new(done));
}

impl Upload {
    pub fn begin(store: &Arc<Store>, queue: Arc<QueueName>, declared: u64) -> Result<Self, Refusal> {
        Ok(Self { room: store.reserve(queue, declared)?, file: store.new_body_file(), len: 0 })
    }

    /// Checks the whole document and puts it on disk, which takes time.
    pub fn check(self, max: u64) -> Result<Checked, Refusal> {
        let file = self.file.open().map_err(not_durable)?;
        let document = within(scan(&file)?, max)?;
        self.file.sync(&file).map_err(not_durable)?;
        let body = Body::File { file: self.file, offset: document.offset as u32, len: document.len as u32 };
        Ok(Checked { room: self.room, document, body })
    }
}

impl gate::Upload for Upload {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let end = self.len + bytes.len() as u64;
        self.room.cover(end)?;
        self.file.open().and_then(|file| file.write_all_at(bytes, self.len)).map_err(not_durable)?;
        self.len = end;
        Ok(())
    }
}

/// Undoing an escape only shortens the text, so it can be written back behind the reading.
fn scan(mut file: &File) -> Result<Document, Refusal> {
    let (mut scanner, mut block, mut text) = (Scanner::default(), vec![0; BLOCK], Vec::with_capacity(BLOCK));
    loop {
        let read = file.read(&mut block).map_err(not_durable)?;
        if read == 0 {
            return scanner.finish();
        }
        text.clear();
        scanner.feed(&block[..read], &mut text)?;
        if let Some(end) = scanner.unescaped_end() {
            file.write_all_at(&text, end - text.len() as u64).map_err(not_durable)?;
        }
    }
}

fn within(document: Document, max: u64) -> Result<Document, Refusal> {
    if document.decoded_len <= max { Ok(document) } else { Err(Refusal::TooLarge) }
}

fn not_durable(error: io::Error) -> Refusal {
    log::event("spool-error").with("doing", "upload").with("error", error.to_string()).emit();
    Refusal::NotDurable
}
