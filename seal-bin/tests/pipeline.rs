//! `seal` and `open` as the real binary, in files and pipes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_heliograph-seal");
const SEAL: &str = "seal --identity alice --to bob";
const OPEN: &str = "open --identity bob --from alice";
const MIB: usize = 1 << 20;

#[test]
fn nothing_and_two_gibibytes_pass_unchanged_in_under_eight_mebibytes() {
    let place = Place::new();
    // An odd length, so that no two spans hold the same bytes.
    let block = noise(MIB + 1);
    for length in [0, 2048 * MIB] {
        let timed = |verb: &str| place.start(&["/usr/bin/time", "-f", "%M", BINARY], verb);
        let mut seal = timed(SEAL).spawn().unwrap();
        let mut open = timed(OPEN).stdin(seal.stdout.take().unwrap()).spawn().unwrap();
        let (mut input, mut output) = (seal.stdin.take().unwrap(), open.stdout.take().unwrap());
        let pieces = || (0..length).step_by(block.len()).map(|at| &block[..block.len().min(length - at)]);
        thread::scope(|scope| {
            scope.spawn(move || pieces().for_each(|piece| input.write_all(piece).unwrap()));
            let mut got = vec![0; block.len()];
            for piece in pieces() {
                output.read_exact(&mut got[..piece.len()]).unwrap();
                assert!(got[..piece.len()] == *piece);
            }
            assert_eq!({ output }.read(&mut got).unwrap(), 0);
        });
        for ended in [seal, open].map(finish) {
            // Anything else on stderr, such as progress, would spoil the number.
            assert!(ended.code == 0 && ended.errors.trim().parse::<u32>().unwrap() < 8 << 10, "{}", ended.errors);
        }
    }
}

#[test]
fn lengths_around_the_ends_of_spans_pass_unchanged() {
    let place = Place::new();
    for length in [1, 64 << 10, 576 << 10, 1088 << 10, 1600 << 10].into_iter().flat_map(|end| [end - 1, end, end + 1]) {
        let data = noise(length);
        assert!(place.ok(OPEN, &place.ok(SEAL, &data)) == data, "{length} bytes");
    }
}

#[test]
fn a_short_file_opens_whole_and_is_called_cut_wherever_it_ends_early() {
    let (place, data) = (Place::new(), noise(50_000));
    let (sealed, open) = (place.ok(SEAL, &data), format!("{OPEN} --in file"));
    for length in [10, 200, 25_000, sealed.len() - 1] {
        fs::write(place.file("file"), &sealed[..length]).unwrap();
        place.run(&open, b"").refused(1, "cut short");
    }
    fs::write(place.file("file"), sealed).unwrap();
    assert!(place.ok(&open, b"") == data);
}

#[test]
fn each_of_several_recipients_can_open_and_nobody_else() {
    let place = Place::new();
    let sealed = place.ok("seal --identity alice --to bob --to carol", b"backup");
    for reader in ["bob", "carol"] {
        assert_eq!(place.ok(&format!("open --identity {reader} --from alice"), &sealed), b"backup");
    }
    place.run("open --identity alice --from alice", &sealed).refused(1, "not sealed to this identity");
    place.run("open --identity bob --from carol", &sealed).refused(1, "another sender");
    place.run(&format!("{SEAL}{}", " --to carol".repeat(16)), b"").refused(2, "1 to 16 recipients");
}

#[test]
fn a_stream_opens_only_with_its_context() {
    let place = Place::new();
    let sealed = place.ok(&format!("{SEAL} --context monday"), b"backup");
    assert_eq!(place.ok(&format!("{OPEN} --context monday"), &sealed), b"backup");
    place.run(&format!("{OPEN} --context Monday"), &sealed).refused(1, "another context");
    place.run(OPEN, &sealed).refused(1, "another context");
}

#[test]
fn a_quiet_pipe_ends_a_span_early() {
    let place = Place::new();
    let mut seal = place.command(SEAL).spawn().unwrap();
    let mut open = place.command(OPEN).stdin(seal.stdout.take().unwrap()).spawn().unwrap();
    for line in [b"one\n", b"two\n", b"six\n"] {
        seal.stdin.as_mut().unwrap().write_all(line).unwrap();
        let mut got = [0; 4];
        open.stdout.as_mut().unwrap().read_exact(&mut got).unwrap();
        assert_eq!(&got, line);
    }
    assert_eq!([seal, open].map(|child| finish(child).code), [0, 0]);
}

#[test]
fn a_span_comes_out_though_the_pipe_stalls_inside_the_next() {
    let (place, data) = (Place::new(), noise(3 * MIB));
    fs::write(place.file("data"), &data).unwrap();
    let sealed = place.ok(&format!("{SEAL} --in data"), b"");
    let mut open = place.command(OPEN).spawn().unwrap();
    let (mut input, mut output) = (open.stdin.take().unwrap(), open.stdout.take().unwrap());
    let (mut sent, mut opened) = (0, Vec::new());
    for span_end in (64 << 10..data.len()).step_by(512 << 10) {
        input.write_all(&sealed[sent..span_end + 5000]).unwrap();
        sent = span_end + 5000;
        (&mut output).take((span_end - opened.len()) as u64).read_to_end(&mut opened).unwrap();
    }
    input.write_all(&sealed[sent..]).unwrap();
    drop(input);
    output.read_to_end(&mut opened).unwrap();
    assert!(opened == data && finish(open).code == 0);
}

#[test]
fn a_bad_span_ends_open_at_once_though_its_input_stays_open() {
    let (place, data) = (Place::new(), noise(2 * MIB));
    let mut sealed = place.ok(SEAL, &data);
    // In the second span, with the third begun.
    sealed[100 << 10] ^= 1;
    let mut open = place.command(OPEN).stdout(File::create(place.file("out")).unwrap()).spawn().unwrap();
    let mut input = open.stdin.take().unwrap();
    let _ = input.write_all(&sealed[..600 << 10]);
    finish(open).refused(1, "altered; the 65536 bytes that went out before that are verified");
    assert!(fs::read(place.file("out")).unwrap() == data[..64 << 10]);
}

#[test]
fn a_file_with_a_bad_or_cut_span_gives_exactly_the_spans_before_it() {
    let (place, data) = (Place::new(), noise(3 * MIB));
    let sealed = place.ok(SEAL, &data);
    for good in (64 << 10..data.len()).step_by(512 << 10) {
        let (mut altered, at) = (sealed.clone(), good + 5000);
        altered[at] ^= 1;
        for (stream, why) in [(&altered[..], "altered"), (&sealed[..at], "cut short")] {
            let ended = place.run(OPEN, stream);
            assert!(ended.code == 1 && ended.errors.contains(why) && ended.output == data[..good], "{}", ended.errors);
        }
    }
}

#[test]
fn a_reader_that_leaves_ends_seal_at_once_though_its_input_stays_open() {
    let place = Place::new();
    let mut seal = place.command(SEAL).spawn().unwrap();
    let (mut input, mut output) = (seal.stdin.take().unwrap(), seal.stdout.take().unwrap());
    input.write_all(b"one").unwrap();
    // The header, then a frame of the preamble, the data and the signature.
    output.read_exact(&mut [0; 121 + 4 + 69 + 3 + 64 + 16]).unwrap();
    drop(output);
    input.write_all(b"two").unwrap();
    let ended = finish(seal);
    assert_eq!((ended.code, &*ended.errors), (1, ""));
}

#[test]
fn a_full_disk_is_named() {
    Place::new().run(&format!("{SEAL} --out /dev/full"), b"data").refused(1, "free some space");
}

#[test]
fn an_output_file_is_private_and_is_replaced_only_by_a_whole_result() {
    let (place, data) = (Place::new(), noise(MIB));
    fs::write(place.file("file"), &data).unwrap();
    place.ok(&format!("{SEAL} --in file --out file"), b"");
    let (sealed, before) = (fs::read(place.file("file")).unwrap(), place.listing());
    for name in ["file", "new"] {
        place.run(&format!("{OPEN} --out {name}"), &sealed[..sealed.len() - 1]).refused(1, "cut short");
    }
    assert_eq!(place.listing(), before);
    place.ok(&format!("{OPEN} --in file --out file"), b"");
    assert!(fs::read(place.file("file")).unwrap() == data);
    assert_eq!(fs::metadata(place.file("file")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_killed_open_leaves_no_plaintext_behind() {
    // Not every file system that holds temporary files can make one with no name. This one can.
    let place = Place::within("/dev/shm".as_ref());
    let (sealed, before) = (place.ok(SEAL, &noise(8 * MIB)), place.listing());
    let mut open = Command::new(BINARY);
    let open = open.args(OPEN.split(' ')).args(["--out", "plain"]).current_dir(&place.0);
    let mut open = open.stdin(Stdio::piped()).spawn().unwrap();
    open.stdin.as_mut().unwrap().write_all(&sealed[..7 * MIB]).unwrap();
    open.kill().and_then(|()| open.wait()).unwrap();
    assert_eq!(place.listing(), before);
}

#[test]
fn appending_to_the_input_is_refused_before_it_fills_the_disk() {
    let place = Place::new();
    fs::write(place.file("file"), b"data").unwrap();
    let appending = File::options().append(true).open(place.file("file")).unwrap();
    finish(place.command(&format!("{SEAL} --in file")).stdout(appending).spawn().unwrap()).refused(2, "same file");
    assert_eq!(fs::read(place.file("file")).unwrap(), b"data");
}

#[test]
fn a_long_seal_shows_progress_on_a_terminal_and_erases_it() {
    let place = Place::new();
    let feed = "head -c 17000000 /dev/zero; until [ -e seen ]; do echo; sleep 0.2; done";
    let line = format!("({feed}) | \"$BINARY\" {SEAL} >/dev/null");
    let mut script = place.start(&["script", "-qec", &line], "/dev/null");
    let mut terminal = script.env("BINARY", BINARY).env("SHELL", "/bin/sh").spawn().unwrap();
    let (_keyboard, mut start) = (terminal.stdin.take(), [0; 14]);
    terminal.stdout.as_mut().unwrap().read_exact(&mut start).unwrap();
    fs::write(place.file("seen"), b"").unwrap();
    assert_eq!(&start, b"\rsealed 16 MiB");
    assert!(finish(terminal).output.ends_with(b"MiB/s\x1b[K\r\x1b[K"));
}

#[test]
fn streams_pass_both_ways_with_the_python_implementation() {
    let place = Place::new();
    let public = |name| String::from_utf8(place.ok(&format!("public --identity {name}"), b"")).unwrap();
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(public);
    let python = |arguments: String, input: &[u8]| place.feed(place.python("envelope.py", &arguments), input).ok();
    for data in [0, 1, MIB, 2 * MIB + 7].map(noise) {
        let theirs = python(format!("seal alice été {carol} {bob}"), &data);
        assert!(place.ok(&format!("{OPEN} --context été"), &theirs) == data);
        let ours = place.ok(&format!("{SEAL} --to carol --context été"), &data);
        assert!(python(format!("open carol été {alice}"), &ours) == data);
    }
}

#[test]
fn the_python_implementation_makes_the_published_vectors_and_agrees_with_their_outcomes() {
    let place = Place::new();
    let made = place.feed(place.python("vectors.py", ""), b"").ok();
    assert!(made == include_bytes!("../../seal-core/tests/vectors/envelope-v2.json"));
}

/// A directory with the keys `alice`, `bob` and `carol`.
struct Place(TempDir);

struct Ended {
    code: i32,
    output: Vec<u8>,
    errors: String,
}

impl Place {
    fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    fn within(parent: &Path) -> Self {
        let place = Self(TempDir::new_in(parent).unwrap());
        for name in ["alice", "bob", "carol"] {
            place.ok(&format!("keygen --out {name}"), b"");
        }
        place
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn listing(&self) -> std::collections::BTreeSet<PathBuf> {
        fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// The time-out turns a hang into a failure.
    fn start(&self, program: &[&str], arguments: &str) -> Command {
        let mut command = Command::new("timeout");
        command.arg("300").args(program).args(arguments.split_whitespace()).current_dir(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn command(&self, arguments: &str) -> Command {
        self.start(&[BINARY], arguments)
    }

    /// Debian's interpreter is the one that sees Debian's `cryptography`.
    fn python(&self, script: &str, arguments: &str) -> Command {
        let script = format!("{}/../seal-core/tests/reference/{script}", env!("CARGO_MANIFEST_DIR"));
        self.start(&["/usr/bin/python3", "-B", &script], arguments)
    }

    /// The input is a file, so that spans end at the same places however busy the machine is.
    fn feed(&self, mut command: Command, input: &[u8]) -> Ended {
        fs::write(self.file("input"), input).unwrap();
        finish(command.stdin(File::open(self.file("input")).unwrap()).spawn().unwrap())
    }

    fn run(&self, arguments: &str, input: &[u8]) -> Ended {
        self.feed(self.command(arguments), input)
    }

    fn ok(&self, arguments: &str, input: &[u8]) -> Vec<u8> {
        self.run(arguments, input).ok()
    }
}

impl Ended {
    fn ok(self) -> Vec<u8> {
        assert_eq!(self.code, 0, "{}", self.errors);
        self.output
    }

    #[track_caller]
    fn refused(self, code: i32, cause: &str) {
        assert!(self.errors.contains(cause) && self.errors.contains("\n  next: "), "{}", self.errors);
        assert_eq!((self.code, self.output.len()), (code, 0));
    }
}

fn finish(child: Child) -> Ended {
    let ended = child.wait_with_output().unwrap();
    Ended { code: ended.status.code().unwrap(), output: ended.stdout, errors: String::from_utf8(ended.stderr).unwrap() }
}

fn noise(length: usize) -> Vec<u8> {
    (0..length as u64).map(|index| (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8).collect()
}
