//! Control's logs: whatever their files hold, and whatever a station of either kind says, they can be filed and read.

use std::fs;
use std::sync::{Arc, LazyLock};

use control::estate::Estate;
use control::logs::{Filer, Index, Shelf};
use control::mailbox::Mailbox;
use control::peer::Peer;
use control::stock::{self, Clerk};
use seal_bin::files;
use seal_core::codec::Decode;
use seal_core::link::{Reply, RunId};

const ID: RunId = RunId { bytes: *b"00000000" };

static ESTATE: LazyLock<Arc<Estate>> = LazyLock::new(|| {
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var("HELIOGRAPH_HOME", ".") };
    Estate::init(&"e".parse().unwrap(), &"http://127.0.0.1:1".parse().unwrap(), None, None).unwrap()
});

/// The first byte of each part says what it is.
pub fn logs(input: &[u8]) {
    let (estate, station) = (&*ESTATE, "s".parse().unwrap());
    let mailbox = Mailbox::new(estate, &station).unwrap();
    let (shelf, mut is_damaged, mut seq) = (mailbox.shelf(), false, 0_u64);
    for (kind, mut bytes) in input.split(|&byte| byte == crate::DIVIDER).filter_map(<[u8]>::split_first).take(8) {
        let mut damage = |path: std::path::PathBuf| {
            is_damaged = true;
            files::replace(&path, bytes)
        };
        let mut from_stock = |kind| {
            seq = seq.saturating_add(1);
            Clerk::new(&mailbox).and_then(|mut clerk| clerk.take(seq, kind, bytes).and_then(|()| clerk.commit()))
        };
        let filed = match kind {
            b'j' => Ok(damage(shelf.path(ID, "json")).unwrap()),
            b'o' => Ok(damage(shelf.path(ID, "out")).unwrap()),
            b't' => Ok(damage(shelf.path(ID, "times")).unwrap()),
            b'i' => Ok(damage(estate.logs_dir.join("index")).unwrap()),
            b'e' => Ok(damage(estate.peer_path(&station)).unwrap()),
            b'S' => from_stock("status"),
            b'P' => from_stock("progress"),
            b'L' => from_stock("log"),
            b'N' => Ok(seq = seq.saturating_add(u64::decode(&mut bytes).unwrap_or(1))),
            _ => {
                let mut filer = Filer::new(shelf.clone(), u64::MAX);
                let mut replies = std::iter::from_fn(|| Reply::decode(&mut bytes));
                replies.try_for_each(|reply| filer.file(reply)).and_then(|()| filer.commit())
            }
        };
        assert!(filed.is_ok() || is_damaged, "{filed:?}");
    }
    let _ = (Peer::load(estate, &station), stock::summary(&mailbox), Index::find(estate, None, None));
    Index::tidy(estate).unwrap();
    for id in shelf.ids() {
        let shown = show(&shelf, id);
        assert!(is_damaged || shown == Ok(fs::read(shelf.path(id, "out")).unwrap_or_default()), "{shown:?}");
    }
}

fn show(shelf: &Shelf, id: RunId) -> seal_bin::Result<Vec<u8>> {
    let (record, mut output) = (shelf.existing(id)?, Vec::new());
    let _ = (record.request(), record.state(), record.exit_code());
    shelf.reader(id).read_new(&mut |piece| Ok(output.extend(piece.bytes))).map(|_| output)
}
