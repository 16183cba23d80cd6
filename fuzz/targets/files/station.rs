//! The files in a station's directory: settings, keys, steps and their pins, saved state and the spool.

use std::fs;
use std::path::Path;

use heliograph_fuzz::encoded;
use seal_bin::settings::Settings;
use seal_bin::station::{self, Options, Spool};
use seal_bin::twin::Twin;
use seal_bin::{files, keys};
use seal_core::codec::{Raw, digest};
use seal_core::link::Outbox;

fn written<'p>(path: &'p str, bytes: &[u8]) -> &'p Path {
    files::replace(path.as_ref(), bytes).map(|()| path.as_ref()).unwrap()
}

/// Settings that are read are written back with the same meaning.
pub fn settings(bytes: &[u8]) {
    let Ok(read) = Settings::load(written("first", bytes)) else { return };
    assert_eq!(Settings::load(written("second", read.to_text().as_bytes())).unwrap().0, read.0);
}

/// A key that is read is saved as the same key.
pub fn key(bytes: &[u8]) {
    let path = written("key", bytes);
    let _ = keys::load_peer(path.as_os_str());
    let Ok(identity) = keys::load_identity(path) else { return };
    keys::save(&identity, "again".as_ref()).unwrap();
    assert_eq!(keys::load_peer("again".as_ref()), Ok(*identity.public()));
}

/// No step may run without the word for its mode, or with pins that were written without seeing it.
pub fn step(text: &[u8], pins: Option<&[u8]>) {
    let declares = files::read_text(written("steps/step", text)).unwrap().to_lowercase().contains("heliograph-mode");
    pins.map(|pins| written("steps.sha256", pins));
    assert!(!station::problems().is_empty() || (declares && pins.is_none()));
    serde_json::from_str::<serde_json::Value>(&station::list(&Options::default())).unwrap();
}

/// Whatever the copies held, what is saved next is what is read next. No fuzzer would find a checksum, so one is added.
pub fn twin(a: &[u8], b: &[u8]) {
    written("state.a", &[a, &digest(&Raw(a))].concat());
    written("state.b", b);
    let Ok((mut twin, _)) = Twin::open("state".as_ref(), 0) else { return };
    twin.save(&Raw(b"next"), true).unwrap();
    assert_eq!(Twin::open("state".as_ref(), 0).unwrap().1.unwrap(), b"next");
}

/// With any base, a file of any name and any bytes in a segment, a record that is added survives a restart.
pub fn spool(base: &[u8], segment: &[u8]) {
    match str::from_utf8(base).ok().filter(|name| name.parse::<u128>().is_ok()) {
        Some(name) => _ = fs::create_dir("spool").and_then(|()| fs::write(format!("spool/{name}"), segment)),
        None => Twin::open("spool/base".as_ref(), 0).unwrap().0.save(&Raw(base), true).unwrap(),
    }
    written("spool/0", segment);
    let mut spool = Spool::open("spool".as_ref(), u64::MAX).unwrap();
    let (start, body) = (spool.end(), &b"record"[..]);
    let end = start.after(&Raw(body));
    spool.append(&(body, end.chain), end).and_then(|()| spool.sync()).unwrap();

    let (spool, mut held) = (Spool::open("spool".as_ref(), u64::MAX).unwrap(), Vec::<u8>::new());
    spool.read(start.position, (end.position - start.position) as usize, &mut |part: &[u8]| held.extend(part)).unwrap();
    assert_eq!((spool.end(), held), (end, encoded(&(body, end.chain))));
}
