//! Takes a message in. A large one is written once, as it arrives, and that file becomes the stored body.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::document::{Document, MAX_OUTLINE, Scanner};
use super::{Exchange, refuse, respond};
use crate::gate;
use crate::refusal::Refusal;
use crate::store::{Body, BodyFile, Post, QueueName, Reservation, Store};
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
    post: Post,
    decoded_len: u64,
}

/// The longest document for a message of `bytes`. Some encoders escape every `/` or `+`, or wrap lines.
pub fn max_document(bytes: u64) -> u64 {
    bytes.div_ceil(3) * 4 / 8 * 9 + MAX_OUTLINE as u64
}

pub fn check_small(store: &Arc<Store>, queue: Arc<QueueName>, posted: &[u8], max: u64) -> Result<Checked, Refusal> {
    let (mut scanner, mut text) = (Scanner::default(), Vec::with_capacity(posted.len()));
    scanner.feed(posted, &mut text)?;
    let document = within(scanner.finish()?, max)?;
    Ok(Checked::new(store.reserve(queue, document.len)?, &document, Body::Inline(text)))
}

/// Answers each post once they are all on disk.
pub fn commit(store: &Store, batch: impl IntoIterator<Item = (Exchange, Result<Checked, Refusal>)>) {
    let (mut posts, mut waiting) = (Vec::new(), Vec::new());
    for (exchange, checked) in batch {
        match checked {
            Ok(Checked { post, decoded_len }) => {
                waiting.push((exchange, post.room.queue().clone(), decoded_len));
                posts.push(post);
            }
            Err(refusal) => refuse(exchange, refusal),
        }
    }
    if posts.is_empty() {
        return;
    }
    let messages = match store.post(posts) {
        Ok(messages) => messages,
        Err(refusal) => return waiting.into_iter().for_each(|(exchange, ..)| refuse(exchange, refusal)),
    };
    for ((exchange, queue, decoded_len), message) in waiting.into_iter().zip(messages) {
        metrics::ACCEPTED.add(1);
        metrics::ACCEPTED_BYTES.add(message.len as usize);
        let line = queue.event("post").with("id", message.id.to_string()).with("seq", message.seq);
        line.with("bytes", decoded_len).emit();
        respond(exchange, 202, None, b"");
    }
}

impl Checked {
    fn new(room: Reservation, document: &Document, body: Body) -> Self {
        Self { post: Post { room, seq: document.seq, body }, decoded_len: document.decoded_len }
    }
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
        Ok(Checked::new(self.room, &document, body))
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
