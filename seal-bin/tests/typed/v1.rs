//! `seal --peer` and `open --peer`, against what a stock station expects of them.

use std::fs::File;

use base64ct::{Base64, Encoding};
use serde_json::{Value, json};

use crate::{Desk, Ran, short, utf16};

const ROUTE: &str = "--estate acme --station db-a --dir c2s --kind request";

impl Desk {
    /// A request from `from` to the station, as it is posted.
    pub fn request(&self, from: &str, seq: u64, body: impl AsRef<[u8]>) -> String {
        self.write("plain", body);
        self.run(&format!("seal --identity {from}.key --peer station.pub {ROUTE} --seq {seq} --in plain")).ok()
    }

    /// The station's `open`, on an array of `messages`.
    pub fn open(&self, flags: &str, messages: &[&str]) -> Ran {
        self.write("answer", format!("[{}]", messages.join(",")));
        self.run(&format!("open --identity station.key {ROUTE} --in answer {flags}"))
    }
}

#[test]
fn seal_prints_stocks_compact_json_or_writes_it_privately() {
    let desk = Desk::new();
    let posted = desk.request("owner", 7, "abc");
    let body = posted.strip_prefix(r#"{"body":""#).unwrap().strip_suffix(r#"","seq":7}"#).unwrap();
    assert_eq!(Base64::decode_vec(body).unwrap().len(), 156 + 3);
    let to_file = format!("seal --identity owner.key --peer station.pub {ROUTE} --seq 7 --in plain --out post");
    assert_eq!(desk.run(&to_file).ok(), "");
    assert_eq!((desk.mode("post"), desk.text("post").len()), (0o600, posted.len()));
    assert_ne!(desk.text("post"), posted);
}

#[test]
fn messages_of_any_size_and_content_come_back_unchanged() {
    let desk = Desk::new();
    for length in [0, 1, 2, 48_989, 48_990, 48_991, 48_992, 1_000_000] {
        let body: Vec<u8> = (0..length).map(|at| at as u8).collect();
        let opened = desk.open("--peer owner.pub", &[&desk.request("owner", 1, &body).replace('/', "\\/")]);
        assert!(opened.code == 0 && opened.stdout == [b"1\n", &body[..]].concat(), "{length}: {}", opened.stderr);
    }
}

#[test]
fn open_prints_only_the_newest_and_names_what_it_passed_over() {
    let desk = Desk::new();
    let [old, passed, newest] = [2, 3, 5].map(|seq| desk.request("owner", seq, format!("id: {seq}\n")));
    let (stranger, renumbered) = (desk.request("bob", 9, "x"), old.replace("\"seq\":2", "\"seq\":8"));
    let flags = "--peer owner.pub --min-seq 2 --author-out author";
    for order in [[&passed, &newest, &old], [&old, &newest, &passed]] {
        let ran =
            desk.open(flags, &[order[0], &stranger, order[1], "{}", "null", r#"{"body":null}"#, order[2], &renumbered]);
        assert_eq!(ran.stderr, "heliograph-seal: passed over message 3 from peer: only the newest is printed\n");
        assert_eq!(ran.ok(), "5\nid: 5\n");
    }
    assert_eq!((desk.text("author"), desk.mode("author")), (format!("peer {}\n", short("owner")), 0o600));
}

#[test]
fn accepting_nothing_is_a_silent_failure_that_names_no_author() {
    let desk = Desk::new();
    let (zero, seen, stranger) =
        (desk.request("owner", 0, ""), desk.request("owner", 4, ""), desk.request("bob", 9, ""));
    for (min_seq, messages) in [(0, &[][..]), (0, &[&*zero]), (4, &[&*seen, &*stranger])] {
        assert_eq!(
            desk.open(&format!("--peer owner.pub --min-seq {min_seq} --author-out author"), messages).fails(1, ""),
            ""
        );
    }
    assert_eq!(desk.run(&format!("open --identity station.key --peer owner.pub {ROUTE}")).fails(1, ""), "");
    assert!(!desk.path("author").exists());
}

#[test]
fn input_that_is_no_array_of_messages_fails_whole_and_is_named() {
    let desk = Desk::new();
    let good = desk.request("owner", 1, "x");
    for bad in ["7", r#"{"seq":"2"}"#, r#"{"seq":-1}"#, r#"{"body":7}"#, r#"{"body":"QQ"}"#, r#"{"body":"QQ==QQ=="}"#] {
        desk.open("--peer owner.pub", &[&good, bad]).fails(1, "cannot read messages");
    }
    let open = |input: &[u8]| {
        desk.write("answer", input);
        let line = format!("open --identity station.key --peer owner.pub {ROUTE}");
        Ran::of(desk.command(&line).stdin(File::open(desk.path("answer")).unwrap()))
    };
    open(br#"{"error":"no"}"#).fails(1, "not a JSON array");
    open(format!("[{good}").as_bytes()).fails(1, "cut short");
    open(&utf16(&format!("[{good}]"))).fails(1, "UTF-16");
    open(b"HLG\x02\r\n").fails(1, "--from");
    assert_eq!(open(format!("\u{feff}[\r\n{good}]\r\n").as_bytes()).ok(), "1\nx");
}

#[test]
fn a_message_past_the_limit_is_refused() {
    let desk = Desk::new();
    desk.run(&format!("seal --identity owner.key --peer station.pub {ROUTE} --in /dev/zero")).fails(1, "64 MiB");
    desk.open("--peer owner.pub", &[&format!(r#"{{"body":"{}"}}"#, "AAAA".repeat(22 << 20))]).fails(1, "64 MiB");
}

#[test]
fn flags_and_numbers_are_read_as_stock_reads_them() {
    let desk = Desk::new();
    desk.write("plain", "x");
    let line = "seal -identity owner.key -peer=station.pub --estate=acme -station db-a -dir s2c -dir=c2s \
                --kind request -in plain -out= -seq";
    for ten in ["10", "0xA", "0b1010", "0o12", "012"] {
        let posted = desk.run(&format!("{line} {ten} --")).ok();
        assert_eq!(desk.open("-peer owner.pub --set= -min-seq=9", &[&posted]).ok(), "10\nx");
    }
    for bad in ["", "x", "-1", "+1", "08", "18446744073709551616"] {
        desk.run(&format!("{line} {bad}")).fails(2, "--seq");
    }
}

#[test]
fn exit_codes_are_stocks() {
    let desk = Desk::new();
    assert_eq!(desk.run("version").ok(), format!("heliograph-seal {}\n", env!("CARGO_PKG_VERSION")));
    assert_eq!(desk.run("fingerprint --peer bob.pub --identity alice.key").ok(), short("alice") + "\n");
    desk.run("open -h").ok();
    for misuse in ["", "nonsense", "trust", "trust nonsense", "public --nonsense"] {
        desk.run(misuse).fails(2, "");
    }
    let (seal, open) = (format!("seal --identity owner.key {ROUTE}"), format!("open --identity owner.key {ROUTE}"));
    for incomplete in ["keygen", "public", "fingerprint", "trust show", &format!("{seal} --peer bob.pub"), &seal, &open]
    {
        desk.run(incomplete).fails(1, "is required");
    }
    desk.run(&format!("{open} --peer bob.pub --dir up")).fails(1, "c2s");
}

#[test]
fn stocks_own_messages_open() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/vectors/seal-v1.json");
    let Ok(file) = File::open(path) else { return eprintln!("skipped: {path} is absent") };
    let (desk, vectors) = (Desk::new(), serde_json::from_reader::<_, Value>(file).unwrap());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let bytes = |hex: &Value| -> Vec<u8> {
        let hex = text(hex);
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    // Number 0 is never accepted, and no command line can hold a NUL.
    let usable = |case: &&Value| case["meta"]["seq"] != 0 && !text(&case["meta"]["estate"]).contains('\0');
    let cases: Vec<_> = vectors["cases"].as_array().unwrap().iter().filter(usable).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let seq = &case["meta"]["seq"];
        desk.write("to", vectors[text(&case["to"])].to_string());
        desk.write("from", text(&vectors[text(&case["from"])]["public"]));
        desk.write(
            "answer",
            json!([{"seq": seq, "body": Base64::encode_string(&bytes(&case["sealedHex"]))}]).to_string(),
        );
        let route = ["estate", "station", "dir", "kind"].map(|key| format!("--{key}={}", text(&case["meta"][key])));
        let ran = Ran::of(desk.command("open --identity to --peer from --in answer").args(route));
        assert_eq!(ran.stdout, [format!("{seq}\n").into(), bytes(&case["plaintextHex"])].concat(), "{}", ran.stderr);
    }
}
