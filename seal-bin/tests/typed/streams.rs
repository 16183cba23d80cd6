//! Mistakes around `seal` and `open`.

use std::fs::{self, File};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::{Desk, Ran, utf16};

const OPEN: &str = "open --identity bob.key --from alice.pub";

/// Seals `plaintext` from alice to bob, as the file `sealed`.
fn sealed(plaintext: &[u8]) -> (Desk, Vec<u8>) {
    let desk = Desk::new();
    desk.write("plain", plaintext);
    desk.run("seal --identity alice.key --to bob.pub --in plain --out sealed").ok();
    let sealed = desk.bytes("sealed");
    (desk, sealed)
}

#[test]
fn a_stream_that_was_treated_as_text_is_named_so_and_never_as_tampering() {
    let (desk, sealed) = sealed(b"disk ok\n");
    let text: String = sealed.iter().map(|&byte| char::from(byte)).collect();
    let latin = |text: String| text.chars().map(|c| c as u8).collect::<Vec<_>>();
    for mangled in [
        utf16(&text),
        utf16(&text.replace("\r\n", "\n")),
        format!("\u{feff}{text}").into(),
        latin(text.replace('\n', "\r\n")),
        latin(text.replace("\r\n", "\n")),
    ] {
        desk.write("mangled", mangled);
        assert!(!desk.run(&format!("{OPEN} --in mangled")).fails(1, "converted as text").contains("altered"));
    }
}

#[test]
fn swapped_flags_and_swapped_keys_are_explained() {
    let (desk, _) = sealed(b"disk ok\n");
    desk.run("seal --identity alice.key --from bob.pub").fails(2, "`seal` takes --to");
    desk.run("open --identity bob.key --to alice.pub").fails(2, "`open` takes --from");
    desk.run("seal --identity alice.key --peer bob.pub").fails(1, "use --to in place of --peer");
    desk.run("open --identity bob.key --peer alice.pub").fails(1, "use --from in place of --peer");
    desk.run("seal --identity alice.key --to bob.pub --seq 1").fails(2, "v1 form");
    desk.run("open --identity alice.key --from bob.pub --in sealed").fails(1, "a key that the sender gave to --to");
    desk.run("open --identity bob.key --from bob.pub --in sealed").fails(1, "--from is your own key");
    assert!(!desk.run("seal --help").ok().contains("--from"));
}

#[test]
fn a_stream_that_fails_part_way_leaves_no_file_and_says_what_went_down_a_pipe() {
    let plaintext: Vec<u8> = (0..3_000_000_u32).map(|at| (at % 251) as u8).collect();
    let (desk, sealed) = sealed(&plaintext);
    let mut altered = sealed.clone();
    altered[2_500_000] ^= 1;
    desk.write("kept", "as it was");
    for (damaged, cause) in [(&sealed[..2_500_000], "cut short"), (&altered[..], "altered")] {
        desk.write("damaged", damaged);
        let files = fs::read_dir(desk.path("")).unwrap().count();
        desk.run(&format!("{OPEN} --in damaged --out kept")).fails(1, cause);
        desk.run(&format!("{OPEN} --in damaged --out new")).fails(1, cause);
        assert_eq!((desk.text("kept").as_str(), fs::read_dir(desk.path("")).unwrap().count()), ("as it was", files));

        let Ran { code, stdout, stderr } = desk.run(&format!("{OPEN} --in damaged"));
        assert!(code == 1 && !stdout.is_empty() && plaintext.starts_with(&stdout));
        assert!(stderr.contains(cause) && stderr.contains(&format!(" {} ", stdout.len())), "{stderr}");
    }
}

#[test]
fn sealed_bytes_are_refused_on_a_terminal() {
    let (desk, master) = (Desk::new(), openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let name = ptsname(&master, []).unwrap().into_string().unwrap();
    let terminal = || File::options().read(true).write(true).open(&name).unwrap();
    Ran::of(desk.command("seal --identity alice.key --to bob.pub").stdout(terminal())).fails(2, "terminal");
    Ran::of(desk.command(OPEN).stdin(terminal())).fails(2, "terminal");
}
