//! Settings, signals, logs and metrics.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::tempdir;

use crate::support::client::Client;
use crate::support::process::{Relay, attempt, binary, configure};
use crate::support::{CONTROL, STATION};
use crate::tokens::identity;
use crate::{C2S, S2C};

fn with_file(text: &str) -> Relay {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("settings"), text).unwrap();
    Relay::start_in(directory, &[("CONFIG", "settings")])
}

#[test]
fn a_bad_setting_is_named_with_a_next_step_and_never_quoted() {
    let public = identity(1).public().to_string();
    let cases = [
        ("ESTATES", String::new(), "no estate is set"),
        ("ESTATES", "e:a:b,SECRET".into(), "entry 2 of HELIOGRAPH_RELAY_ESTATES has the wrong number of fields"),
        ("ESTATES", "e:SECRET".into(), "no public identity"),
        ("ESTATES", "e::SECRET".into(), "empty field"),
        ("ESTATES", "e:SECRET:SECRET".into(), "same value"),
        ("ESTATES", format!("e:{public}:SECRET"), "mixes"),
        ("ESTATES", format!("e:SECRET{}:b", &public[7..]), "looks like a public identity"),
        ("STATIONS", "e:s:SECRET:control".into(), "unknown role"),
        ("STATIONS", format!("e:s:control:{public}"), "public identity for a token"),
        ("STATIONS", "e:s:control:SECRET".into(), "both set"),
        ("REVOKED", "SECRET".into(), "entry 1 of HELIOGRAPH_RELAY_REVOKED"),
        ("LEASE_KEY", "ab".repeat(64), "LEASE_KEY is not 32 bytes"),
        ("AUTHORISER", "http://user:SECRET@127.0.0.1/".into(), "HELIOGRAPH_RELAY_AUTHORISER"),
        ("HOSTED", "enabled".into(), "HOSTED"),
        ("MAX_DISK", "1.5GiB".into(), "MAX_DISK is not a size"),
        ("MAX_DEPTH", "0".into(), "MAX_DEPTH is not a whole number from 1"),
        ("ADDR", "8080".into(), "ADDR is not an address"),
        ("CONFIG", "absent".into(), "cannot read the settings"),
        ("CONFIG", "misspelt".into(), "line 2 of the settings file names no setting"),
        ("SPOOL", "misspelt/spool".into(), "cannot use"),
    ];
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("misspelt"), "# tokens\nSECRET==\n").unwrap();
    for (name, value, cause) in cases {
        let output = attempt(directory.path(), &[(name, &value)]);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(2), "{said}");
        assert!(
            said.starts_with("heliograph-relay: ") && said.contains(cause) && said.contains("\n  next: "),
            "{said}"
        );
        assert!(!said.contains("SECRET"), "{said}");
    }
}

#[test]
fn the_command_line_gives_help_a_version_and_health() {
    let (mut relay, directory) = (Relay::start(&[]), tempdir().unwrap());
    let address = relay.address.to_string();
    let run = |argument| {
        let output =
            configure(Command::new(binary()), directory.path(), &[("ADDR", &address)]).arg(argument).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(run("version"), (0, format!("heliograph-relay {}\n", env!("CARGO_PKG_VERSION"))));
    assert_eq!(run("--version"), run("version"));
    assert!(run("--help").1.contains("Example:") && run("-h").1.contains("MAX_DEPTH"));
    assert_eq!([run("serve").0, run("health").0], [2, 0]);
    assert_eq!(attempt(directory.path(), &[("ADDR", &address)]).status.code(), Some(1));
    relay.stop();
    assert_eq!(run("health").0, 1);
}

#[test]
fn with_no_spool_set_it_picks_the_state_directory_and_says_which() {
    let directory = tempdir().unwrap();
    let mut command = configure(Command::new(binary()), directory.path(), &[("SPOOL", "")]);
    command.env("HOME", directory.path());
    let relay = Relay::launch(command, directory);
    let spool = relay.path(".local/state/heliograph-relay");
    assert_eq!(relay.wait_for_event("listening")["spool"], spool.to_str().unwrap());
    assert!(spool.join("format").exists());
}

#[test]
fn a_spool_may_have_a_path_too_long_for_a_socket() {
    Relay::start(&[("SPOOL", &"long/".repeat(40))]).connect().post(C2S, CONTROL, 1, b"x").accepted();
}

#[test]
fn a_settings_file_is_read_as_people_save_it() {
    let relay = with_file(
        "\u{feff}# estates\r\n\r\nexport HELIOGRAPH_RELAY_ESTATES=\"e:a#1:b\" # live\r  estates = 'far:c=:d'\r\nmax_depth=1 # low",
    );
    let mut client = relay.connect();
    client.post(C2S, "a#1", 1, b"x").accepted();
    client.post(C2S, "a#1", 1, b"x").refused(429, "queue-full");
    client.post("/v1/far/s/c2s", "c=", 1, b"x").accepted();
    client.post(C2S, CONTROL, 1, b"x").refused(401, "bad-credential");
}

#[test]
fn sighup_takes_good_settings_refuses_bad_ones_and_drops_no_poll() {
    let relay = with_file("ESTATES=e:old:station");
    let mut poll = relay.connect().poll(C2S, "station");
    relay.wait_for_metric("held_polls", 1);
    fs::write(relay.path("settings"), "ESTATES=e:new:station\nMAX_HEAD=lots").unwrap();
    relay.signal(Signal::HUP);
    assert!(relay.wait_for_event("reload-refused")["error"].as_str().unwrap().contains("MAX_HEAD"));
    relay.connect().take(S2C, "new").refused(401, "bad-credential");

    fs::write(relay.path("settings"), "ESTATES=e:new:station\nMAX_HEAD=300\nMAX_DEPTH=1").unwrap();
    relay.signal(Signal::HUP);
    assert_eq!(relay.wait_for_event("reloaded")["needs_restart"], false);
    let mut client = relay.connect();
    client.take(S2C, "old").refused(401, "bad-credential");
    client.post(C2S, "new", 1, b"x").accepted();
    assert_eq!(poll.reply().seqs(), [1]);
    client.post(S2C, "station", 1, b"x").accepted();
    client.post(S2C, "station", 2, b"x").refused(429, "queue-full");
    client.take(S2C, &"x".repeat(300)).refused(431, "head-too-large");
}

#[test]
fn sigterm_answers_held_polls_and_waits_for_no_slow_client() {
    let mut relay = Relay::start(&[("BODY_TIMEOUT", "1h")]);
    relay.connect().post(S2C, STATION, 1, &vec![0; 8 << 20]).accepted();
    let mut stuck = Client::connect_from([127, 0, 0, 1], relay.address).poll(S2C, CONTROL);
    stuck.read_through(b"\r\n\r\n").unwrap();
    let mut polls: Vec<_> = (0..20).map(|_| relay.connect().poll(C2S, STATION)).collect();
    relay.wait_for_metric("held_polls", 20);
    relay.stop();
    for reply in polls.iter_mut().map(Client::reply) {
        assert!(reply.messages().is_empty() && reply.header("Connection") == Some("close"));
    }
    relay.restart();
    assert_eq!(relay.connect().take(S2C, CONTROL).seqs(), [1]);
}

#[test]
fn the_log_is_json_lines_with_no_token_and_no_body() {
    let relay = Relay::start(&[]);
    let mut client = relay.connect();
    client.post(C2S, CONTROL, 7, b"secret").accepted();
    let leased = client.call("GET", &format!("{C2S}?lease=5m"), STATION, b"");
    client.ack(C2S, STATION, leased.lease());
    client.post(C2S, "a-secret-guess", 1, b"secret");
    assert_eq!(relay.wait_for_event("refused")["peer"], "127.0.0.1");
    let log = fs::read_to_string(relay.path("log")).unwrap();
    let events: Vec<_> =
        log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["event"].take()).collect();
    assert_eq!(events[3..], ["listening", "post", "lease", "ack", "refused"]);
    assert!(!log.contains("secret") && !log.contains("c2VjcmV0"));
}

#[test]
fn strangers_cannot_fill_the_log() {
    let mut relay = Relay::start(&[]);
    let mut client = relay.connect();
    (0..3000).for_each(|_| client.take(C2S, "stranger").refused(401, "bad-credential"));
    assert_eq!(relay.metric(r#"refusals_total{reason="bad-credential"}"#), 3000);
    relay.stop();
    assert!((300..=900).contains(&relay.events("refused").len()));
}

#[test]
fn a_log_that_nobody_reads_stops_no_request() {
    let mut relay = Relay::start(&[]);
    relay.kill();
    relay.child =
        configure(Command::new(binary()), relay.directory.path(), &[]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(relay.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let listening: serde_json::Value =
        serde_json::from_str(&lines.find(|line| line.contains("listening")).unwrap()).unwrap();
    relay.address = listening["addr"].as_str().unwrap().parse().unwrap();
    let (mut client, queue) = (relay.connect(), format!("/v1/e/{}/c2s", "%7f".repeat(128)));
    for seq in 0..1200 {
        client.post(&queue, CONTROL, seq, b"x").accepted();
        assert_eq!(client.take(&queue, STATION).seqs(), [seq]);
    }
    assert!(relay.metric("log_lines_dropped_total") > 0);
    relay.stop();
}

#[test]
fn metrics_are_off_the_public_port_unless_asked_for() {
    assert_eq!(Relay::start(&[("METRICS_ADDR", "")]).connect().call("GET", "/metrics", "", b"").status, 404);
    let relay = Relay::start(&[("METRICS_ADDR", "127.0.0.1:0")]);
    relay.connect().post(C2S, CONTROL, 1, b"x").accepted();
    relay.connect().take(C2S, "stranger");
    assert_eq!(relay.connect().call("GET", "/metrics", "", b"").status, 404);
    let private = relay.wait_for_event("listening")["metrics_addr"].as_str().unwrap().parse().unwrap();
    let mut private = Client::connect(private).unwrap();
    let page = private.call("GET", "/metrics", "", b"").text();
    assert!(page.contains("# TYPE heliograph_relay_messages gauge\nheliograph_relay_messages 1\n"));
    assert!(page.contains("heliograph_relay_refusals_total{reason=\"bad-credential\"} 1\n"));
    assert_eq!(private.take(C2S, STATION).status, 404);
}
