//! What is accepted is on disk, and the disk's troubles are survived.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::ordeals::crashes;
use crate::support::process::{Relay, attempt, binary, configure};
use crate::support::{CONTROL, Random, STATION, wait_until};
use crate::{C2S, S2C};

fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn size(directory: &Path) -> u64 {
    files(directory).iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

/// Small ones and a large one.
fn post_a_mixture(relay: &Relay) -> Vec<(u64, Vec<u8>)> {
    let sent: Vec<_> = (0..100).map(|seq| (seq, Random(seq).bytes(if seq == 90 { 100_000 } else { 2000 }))).collect();
    let mut client = relay.connect();
    sent.iter().for_each(|(seq, body)| client.post(S2C, STATION, *seq, body).accepted());
    sent
}

#[test]
fn nothing_accepted_is_lost_to_kill_9_under_load() {
    let (accepted, lost) = crashes(&mut Relay::start(&[]), 25);
    assert!(accepted > 200 && lost == 0, "lost {lost} of {accepted}");
}

/// Half of the write-ahead log holds 64 of these messages.
#[test]
fn messages_are_whole_before_and_after_a_kill_wherever_the_log_has_got_to() {
    let (mut relay, mut sent) = (Relay::start(&[("MAX_DEPTH", "1000")]), Vec::new());
    for count in [66, 70, 130, 400] {
        let mut client = relay.connect();
        for seq in (sent.len() as u64..).take(count) {
            sent.push((seq, Random(seq).bytes(10_000)));
            client.post(S2C, STATION, seq, &sent[seq as usize].1).accepted();
        }
        assert!(client.call("GET", &format!("{S2C}?lease=5m"), CONTROL, b"").messages() == sent);
        relay.kill();
        relay.restart();
    }
    assert!(relay.connect().take(S2C, CONTROL).messages() == sent);
}

/// `kill -9` spares the page cache, so only the order of the system calls can show this.
#[test]
fn a_202_follows_the_syncs_of_the_body_its_name_and_its_row() {
    let trace = ["strace", "-D", "-f", "-y", "-o", "trace", "-e", "trace=fsync,fdatasync,sendto,recvfrom"];
    let relay = Relay::start_under(&trace, &[]);
    relay.connect().post(S2C, STATION, 1, &[0; 100_000]).accepted();
    let read = || fs::read_to_string(relay.path("trace")).unwrap();
    wait_until("the trace has the answer", || read().contains("HTTP/1.1 202"));
    let trace = read();
    let between = &trace[trace.find("POST /v1").unwrap()..trace.find("HTTP/1.1 202").unwrap()];
    let syncs: Vec<_> = between.lines().filter(|line| line.contains("sync(")).collect();
    let expected = ["/bodies/", "/bodies>", "/messages.log>"];
    assert!(syncs.len() == 3 && syncs.iter().zip(expected).all(|(line, name)| line.contains(name)), "{syncs:?}");
}

#[test]
fn a_restart_keeps_order_ids_and_age_and_what_was_collected_stays_gone() {
    let mut relay = Relay::start(&[]);
    let sent = post_a_mixture(&relay);
    let mut client = relay.connect();
    client.call("GET", &format!("{S2C}?limit=5"), CONTROL, b"");
    let leased = client.call("GET", &format!("{S2C}?lease=5m"), CONTROL, b"");
    relay.stop();
    relay.restart();
    relay.connect().ack(S2C, CONTROL, leased.lease()).refused(410, "no-such-lease");
    let again = relay.connect().take(S2C, CONTROL);
    assert!(again.messages() == sent[5..] && again.json() == leased.json()["messages"]);
}

#[test]
fn ids_do_not_repeat_even_if_the_spool_is_lost() {
    let mut relay = Relay::start(&[]);
    let mut ids = std::collections::HashSet::new();
    for round in 0..4 {
        relay.connect().post(C2S, CONTROL, 1, b"x").accepted();
        assert!(ids.insert(relay.connect().take(C2S, STATION).json()[0]["id"].to_string()));
        relay.stop();
        if round % 2 == 1 {
            fs::remove_dir_all(relay.path("spool")).unwrap();
        }
        relay.restart();
    }
}

#[test]
fn the_spool_is_private_and_keeps_a_second_relay_out() {
    let relay = Relay::start(&[]);
    let sent = post_a_mixture(&relay);
    for path in files(&relay.path("spool")).into_iter().chain([relay.path("spool")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let second = attempt(relay.directory.path(), &[]);
    assert_eq!(second.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&second.stderr).contains("another relay is using the spool"));
    assert!(relay.connect().take(S2C, CONTROL).messages() == sent);
}

#[test]
fn a_file_system_that_cannot_sync_a_directory_is_refused_at_every_start() {
    let directory = tempfile::tempdir().unwrap();
    for _ in 0..3 {
        let mut strace = Command::new("timeout");
        strace.args(["20", "strace", "-f", "-o", "trace", "-e", "inject=fsync:error=EINVAL", "-P"]);
        strace.arg(directory.path().join("spool")).arg(binary());
        let refused = configure(strace, directory.path(), &[]).output().unwrap();
        assert_eq!(refused.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&refused.stderr).contains("cannot sync a directory"));
    }
}

#[test]
fn a_newer_spool_is_refused_untouched() {
    let mut relay = Relay::start(&[]);
    post_a_mixture(&relay);
    relay.kill();
    fs::write(relay.path("spool/format"), "heliograph-relay spool 2\n").unwrap();
    let contents =
        || files(&relay.path("spool")).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect::<Vec<_>>();
    let before = contents();
    let refused = attempt(relay.directory.path(), &[]);
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("newer relay") && contents() == before);
}

#[test]
fn a_damaged_database_is_set_aside_and_the_relay_starts() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.fill(b'x'),
        |bytes| bytes.truncate(5000),
        |bytes| bytes[4096..].iter_mut().for_each(|byte| *byte ^= 1),
    ];
    for damage in damages {
        let mut relay = Relay::start(&[]);
        post_a_mixture(&relay);
        relay.stop();
        let mut bytes = fs::read(relay.path("spool/messages.redb")).unwrap();
        damage(&mut bytes);
        fs::write(relay.path("spool/messages.redb"), bytes).unwrap();
        relay.restart();
        let aside = relay.wait_for_event("spool-set-aside");
        assert_eq!(files(Path::new(aside["moved_to"].as_str().unwrap())).len(), 3);
        assert!(post_a_mixture(&relay) == relay.connect().take(S2C, CONTROL).messages());
    }
}

#[test]
fn a_damaged_body_does_not_block_its_queue_and_an_orphan_is_removed() {
    let mut relay = Relay::start(&[]);
    let mut sent = post_a_mixture(&relay);
    relay.stop();
    fs::write(&files(&relay.path("spool/bodies"))[0], "cut short").unwrap();
    fs::write(relay.path("spool/bodies/0000000000000001-1"), "never committed").unwrap();
    relay.restart();
    assert!(relay.connect().poll(S2C, CONTROL).try_reply().is_err());
    sent.remove(90);
    assert!(relay.connect().call("GET", S2C, CONTROL, b"").messages() == sent);
    assert_eq!(relay.metric("damaged_total"), 1);
    wait_until("no body is left", || files(&relay.path("spool/bodies")).is_empty());
}

#[test]
fn messages_expire_unasked_and_their_space_comes_back() {
    let relay = Relay::start(&[("RETENTION", "4s")]);
    let mut client = relay.connect();
    for seq in 0..600 {
        let size = if seq % 100 == 0 { 1 << 20 } else { 12_000 };
        client.post(&format!("/v1/e/s{}/c2s", seq % 3), CONTROL, seq, &vec![0; size]).accepted();
    }
    relay.wait_for_metric("expired_total", 600);
    // The write-ahead log keeps its 2 MiB.
    wait_until("the spool has shrunk", || size(&relay.path("spool")) < (2 << 20) + 1_250_000);
    assert!(client.take("/v1/e/s0/c2s", STATION).messages().is_empty());
}

#[test]
fn a_failing_disk_gives_503_while_reads_go_on_and_then_recovers() {
    // A limit on file size fails every write past it, and would stop the log too if that were a file.
    let mut relay = Relay::start_under(&["bash", "-c", r#"exec "$0" > >(cat)"#], &[]);
    let sent = post_a_mixture(&relay);
    let limit_files = |current| prlimit(Some(relay.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit_files(Some(0));
    for size in [10, 100_000, 10] {
        relay.connect().post(C2S, CONTROL, 1, &vec![0; size]).refused(503, "not-durable");
    }
    assert_eq!(relay.metric("spool_writable"), 0);
    let mut client = relay.connect();
    let leased = client.call("GET", &format!("{S2C}?lease=5m&limit=98"), CONTROL, b"");
    assert!(leased.messages() == sent[..98]);
    assert_eq!(client.ack(S2C, CONTROL, leased.lease()).json()["deleted"], 98);

    limit_files(None);
    relay.wait_for_event("spool-recovered");
    client.post(C2S, CONTROL, 2, b"x").accepted();
    relay.restart();
    assert_eq!(relay.connect().take(C2S, STATION).seqs(), [2]);
    assert!(relay.connect().take(S2C, CONTROL).messages() == sent[98..]);
}

#[test]
fn a_disk_that_something_else_fills_gives_503_while_reads_go_on_and_then_recovers() {
    let mount = r#"mkdir spool && mount -t tmpfs -o size=16m tmpfs spool && exec "$0""#;
    let trial = tempfile::tempdir().unwrap();
    if !Command::new("unshare").args(["-rm", "sh", "-c", mount, "true"]).current_dir(&trial).status().unwrap().success()
    {
        return eprintln!("skipped: this user cannot mount a small disk in a namespace of its own");
    }
    let relay = Relay::start_under(&["unshare", "-rm", "sh", "-c", mount], &[]);
    let sent = post_a_mixture(&relay);
    let ballast = format!("/proc/{}/cwd/spool/ballast", relay.child.id());
    assert_eq!(fs::write(&ballast, vec![0; 17 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    for size in [10, 100_000] {
        relay.connect().post(C2S, CONTROL, 1, &vec![0; size]).refused(503, "not-durable");
    }
    for batch in sent.chunks(20) {
        assert!(relay.connect().call("GET", &format!("{S2C}?limit=20"), CONTROL, b"").messages() == batch);
    }
    fs::remove_file(ballast).unwrap();
    wait_until("posts are taken again", || relay.connect().post(C2S, CONTROL, 2, b"x").status == 202);
    assert_eq!(relay.connect().take(C2S, STATION).seqs(), [2]);
}
