//! Opens a stock station's replies, and puts them in order.
//!
//! A log says nothing of its run, so order is all that ties the two together. Each verified reply
//! is saved as a file, and waits there until those before it have come, or are given up on.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use seal_bin::{Because, Failure, Result, files};
use seal_core::trust::field;
use seal_core::{Direction, Identity, v1};

use super::filing::Clerk;
use super::ledger::{self, Ledger};
use super::{identity, meta};
use crate::link::Link;
use crate::mailbox::{Mailbox, News};

/// The most that a stock relay says it carries.
pub const MAX_SEALED: usize = 8 << 20;
/// Longer than a first lease, under which a command that died may have hidden the missing reply.
const GRACE: Duration = Duration::from_secs(15);
/// With more than this many waiting or missing, the missing ones are given up on at once.
const MAX_WAITING: usize = 32;

/// Saves or refuses one delivery. The caller holds the lock.
pub fn receive(mailbox: &Mailbox, link: &Link, seq: u64, body: &[u8]) -> Result<News> {
    let Mailbox { estate, station, .. } = mailbox;
    // If the logs are full this fails, and the rest stays at the relay.
    file_due(mailbox, link)?;
    let (kind, text) = match open(mailbox, link, &identity(estate, station)?, seq, body) {
        Ok(opened) => opened,
        Err(why) => return Ok(News::Rubbish(why)),
    };
    link.note_refusal(None);
    let ledger = Ledger::load(estate, station)?;
    if seq > ledger.seen || ledger.missing.contains(&seq) {
        let path = waiting_room(mailbox).join(format!("{seq}-{kind}"));
        files::ensure(&path, &text).cannot("write", &path)?;
    }
    file_due(mailbox, link).map(|()| News::Nothing)
}

/// Files the replies whose turn has come.
pub fn file_due(mailbox: &Mailbox, _link: &Link) -> Result<()> {
    let waiting = waiting(mailbox);
    for (index, reply) in waiting.iter().enumerate() {
        let (mut clerk, text) = (Clerk::new(mailbox)?, reply.read()?);
        let next = waiting.get(index + 1).filter(|next| next.seq - 1 == reply.seq);
        // A cancelled run's log comes after the status that ends it.
        let awaits_log = reply.kind == "status" && field(&String::from_utf8_lossy(&text), "state") == Some("cancelled");
        let missing = (reply.seq - 1).saturating_sub(clerk.ledger.seen);
        let is_early = (1..=MAX_WAITING as u64).contains(&missing) || (awaits_log && next.is_none());
        if is_early && waiting.len() - index <= MAX_WAITING && !reply.has_waited() {
            break;
        }
        if let Some(log) = next.filter(|next| awaits_log && next.kind == "log") {
            clerk.take(log.seq, &log.kind, &log.read()?)?;
        }
        clerk.take(reply.seq, &reply.kind, &text)?;
        clerk.commit()?;
        fs::remove_file(&reply.path).cannot("remove", &reply.path)?;
    }
    Ok(())
}

/// The kind and the plaintext; or else the mistake in somebody's settings, if it looks like one.
fn open(
    mailbox: &Mailbox,
    link: &Link,
    me: &Identity,
    seq: u64,
    body: &[u8],
) -> Result<(&'static str, Vec<u8>), Option<Failure>> {
    let (station, mut sealed, mut refusal) = (&mailbox.station, body.to_vec(), None);
    let from = link.peer.key.filter(|_| !link.peer.revoked).ok_or(None)?;
    for kind in ["status", "progress", "log"] {
        match v1::open(me, &from, &meta(mailbox, Direction::ToControl, seq, kind), &mut sealed) {
            Ok(text) => return Ok((kind, text.to_vec())),
            Err(error) => refusal = Some(error),
        }
    }
    let next = match refusal {
        _ if body.starts_with(b"HLG") => {
            let failure = Failure::new(format_args!("a message is in v2, but {station} is registered as v1"));
            return Err(Some(failure.next("if its owner confirms that it has moved over, see docs/stock.md")));
        }
        Some(v1::Error::WrongSender) => {
            "if the station really has a new key, use `heliograph station add --v1 --replace`".into()
        }
        Some(v1::Error::NotForThis) => format!("its RELAY_PEER must be the key {}", me.public().fingerprint().short()),
        _ => return Err(None),
    };
    Err(refusal.map(|why| Failure::new(format_args!("a message from {station} is refused: {why}")).next(next)))
}

struct Waiting {
    seq: u64,
    kind: String,
    path: PathBuf,
}

impl Waiting {
    fn read(&self) -> Result<Vec<u8>> {
        fs::read(&self.path).cannot("read", &self.path)
    }

    fn has_waited(&self) -> bool {
        let age = fs::metadata(&self.path).and_then(|file| file.modified()).ok().and_then(|saved| saved.elapsed().ok());
        age.is_none_or(|age| age >= GRACE)
    }
}

fn waiting(mailbox: &Mailbox) -> Vec<Waiting> {
    let parse = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (seq, kind) = name.to_str()?.split_once('-')?;
        Some(Waiting { seq: seq.parse().ok().filter(|&seq| seq > 0)?, kind: kind.into(), path: entry.path() })
    };
    let mut all: Vec<_> =
        fs::read_dir(waiting_room(mailbox)).into_iter().flatten().flatten().filter_map(parse).collect();
    all.sort_by_key(|reply| reply.seq);
    all
}

fn waiting_room(mailbox: &Mailbox) -> PathBuf {
    ledger::directory(&mailbox.estate, &mailbox.station).join("waiting")
}
