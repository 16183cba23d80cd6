//! Our control, driving a stock station.

use std::fs;

use e2e::{ESTATE, decode, encode, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::station::{NAME, REPLIES, REQUESTS, Stock, field, idle, log, progress, status};

#[test]
fn run_sends_stocks_request_and_shows_the_output_as_it_comes() {
    let stock = Stock::registered();
    let mut run = stock.world.spawn(&["run", "disk", "HOSTS=a b", "PORT=1", "X=", "Y=it's{1,2}"]);
    let request = stock.take();
    let (id, expires) = (field(&request, "id"), field(&request, "expires"));
    let expected = format!(
        "version: 1\nid: {id}\nstep: steps/disk.sh\nmode: read-only\ntarget: db-a\nexpires: {expires}\n\
         env: HOSTS='a b' PORT=1 X= Y='it'\\''s{{1,2}}'\ncancel:\nstop:\nnote:\n"
    );
    assert_eq!((&request, expires.len(), stock.seen.get()), (&expected, 20, 1));

    let output = format!("first\n\n{}\n00:00:00 | last\n", "=".repeat(60));
    stock.post("status", &status("running", &request, ""));
    stock.post("status", &progress(&request));
    stock.post("progress", &(log("first", None) + "00:00:2"));
    run.wait_for_stdout("first\n");
    assert_eq!(stock.world.json(&["status"])["state"], "running");
    stock.post("log", &log(&output, Some(7)));
    stock.post("status", &idle(&request, 7));
    let outcome = run.finish();
    assert_eq!((outcome.exits(7), outcome.stderr.as_str()), (output, ""));

    assert!(stock.world.ok(&["logs", id]).contains("23:59:59.000 | first\n00:00:29.000 | \n"));
    assert_eq!(stock.world.json(&["logs", id, "--gaps"])[0]["milliseconds"], 30_000);
    assert!(stock.world.json(&["logs", id])["stock_facts"].as_str().unwrap().contains("user        : svc"));
    let report = stock.world.json(&["status"]);
    assert_eq!(
        [&report["state"], &report["version"], &report["actions"]],
        [&json!("idle"), &json!("v1"), &json!(false)]
    );
    stock.world.ok(&["doctor"]);
    assert_eq!(stock.relay.state().unleased, 0);
}

#[test]
fn logs_that_wait_together_each_find_their_run_however_the_relay_orders_or_repeats_them() {
    let stock = Stock::registered();
    let first = stock.world.send(&["env"]);
    let request = stock.take();
    assert_eq!(field(&request, "step"), "env");
    stock.post("status", &status("running", &request, ""));
    let second = stock.world.send(&["fix.ps1", "--confirm"]);
    let big = format!("{}\n", "x".repeat(1023)).repeat(5900);
    stock.post("log", &log(&big, Some(0)));
    stock.post("status", &idle(&request, 0));
    let request = stock.take();
    assert!(request.contains("step: steps/fix.ps1\nmode:\n") && request.contains("env: CONFIRM=yes\n"), "{request}");
    stock.run(&request, "second\n", 1);

    let waiting = stock.relay.take(REPLIES);
    waiting.iter().rev().chain(&waiting[1..]).for_each(|message| stock.relay.put(REPLIES, message));
    assert_eq!(stock.world.run(&["watch", &second]).exits(1), "second\n");
    assert!(stock.world.ok(&["watch", &first]) == big);
    assert_eq!(stock.world.json(&["logs"]).as_array().unwrap().len(), 2);
}

#[test]
fn a_relay_that_drops_statuses_cannot_pass_one_runs_log_off_as_anothers() {
    let stock = Stock::registered();
    let id = stock.world.send(&["x"]);
    let request = stock.take();
    stock.post("status", &status("running", &request, ""));
    stock.out.set(stock.out.get() + 3);
    stock.post("log", &log("a later run\n", Some(0)));
    stock.post("status", &idle("id: 20260104T090000Z-other", 0));
    assert_eq!(stock.world.run(&["watch", &id]).says(253, "in doubt").stdout, b"");
    let logs = stock.world.json(&["logs"]);
    assert_eq!(stock.world.ok(&["logs", logs[1]["id"].as_str().unwrap(), "--raw"]), "a later run\n");
}

#[test]
fn each_way_that_a_run_can_end_is_reported() {
    let stock = Stock::registered();
    let ends = |messages: &dyn Fn(&str)| {
        let id = stock.world.send(&["x"]);
        messages(&stock.take());
        stock.world.run(&["watch", &id])
    };
    let running = |request: &str, state: &str, more: &str| {
        stock.post("status", &status("running", request, ""));
        stock.post("status", &status("a-state-of-the-future", request, ""));
        stock.post("status", &status(state, request, more));
    };
    ends(&|request| stock.post("status", &status("refused", request, "reason:   unknown step\x1b[2J")))
        .says(125, "unknown step\\u{1b}");
    ends(&|request| running(request, "undelivered", "exit:     3\nlog:      <none>\nnote:     needs CONFIRM"))
        .says(125, "needs CONFIRM");
    ends(&|request| running(request, "undelivered", "exit:     5\nlog:      ops-logs/x.txt\nnote:     HTTP 413"))
        .says(5, "(HTTP 413), and v1 cannot resend it");
    ends(&|request| running(request, "starting", "")).says(251, "interrupted");
    let cancelled = ends(&|request| {
        running(request, "cancelled", "exit:     130");
        stock.post("log", &log("so far\n", None));
    });
    assert_eq!(cancelled.exits(130), "so far\n");
}

#[test]
fn a_request_never_replaces_one_that_is_waiting_unless_that_was_given_up() {
    let stock = Stock::registered();
    let first = stock.world.send(&["x"]);
    stock
        .world
        .run(&["run", "y", "--wait", "1s"])
        .says(254, &format!("nothing was sent: db-a has yet to take {first}"));
    assert_eq!(stock.relay.depth(REQUESTS), 1);
    stock.world.run(&["cancel", &first]).says(1, "v1 cannot cancel");
    stock.world.send(&["y"]);
    stock.run(&stock.take(), "", 0);
    stock.world.run(&["watch", &first]).says(125, "a newer request took its place");
}

#[test]
fn what_v1_cannot_do_is_said_and_sends_nothing() {
    let stock = Stock::registered();
    stock.write("script.sh", "true");
    for line in ["send --script script.sh", "send x --timeout 1m", "steps", "rotate --only key", "trust show"] {
        stock.world.run(&line.split(' ').collect::<Vec<_>>()).says(1, "v1 cannot");
    }
    stock.world.run(&["send", "x", "A=1\nstop: yes"]).says(1, "only one line");
    assert_eq!(stock.relay.depth(REQUESTS), 0);

    let mut run = stock.world.spawn(&["run", "x"]);
    let request = stock.take();
    stock.post("status", &progress(&request));
    stock.post("progress", &log("begun", None));
    run.wait_for_stdout("begun");
    stock.world.run(&["cancel"]).says(1, "v1 cannot cancel");
    run.signal(Signal::INT);
    run.finish().says(254, "v1 cannot cancel");
    assert_eq!(stock.relay.depth(REQUESTS), 0);
}

#[test]
fn stop_repeats_the_last_id_and_waits_for_the_station() {
    let stock = Stock::registered();
    let id = stock.world.send(&["x"]);
    stock.run(&stock.take(), "", 0);
    let stop = stock.world.spawn(&["stop", "--wait", "80s"]);
    let request = stock.take();
    assert_eq!((field(&request, "id"), field(&request, "stop"), field(&request, "step")), (&*id, "yes", ""));
    stock.post("status", &status("stopped", &request, ""));
    stop.finish().says(0, "has stopped");
    assert_eq!(stock.world.json(&["stations"])[0]["state"], "stopped");
    stock.world.ok(&["watch", &id]);
}

#[test]
fn a_trust_change_counts_only_once_the_station_confirms_it() {
    let stock = Stock::registered();
    stock.plant_set();
    stock.world.ok(&["station", "add", NAME, "station.key", "--v1", "--set", "set"]);
    stock.tool("keygen --out alice.key").ok();
    let roles = || {
        let set = stock.world.json(&["trust", "show"]);
        set["entries"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["role"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    stock.world.run(&["trust", "add", "alice", "alice.key", "--wait", "1s"]).says(1, "has not confirmed");
    assert_eq!(roles(), "anchor");
    let request = stock.change_set();
    assert!(
        request.contains("step:\nmode:\ntarget: db-a\nexpires:\n") && request.contains("note:\ntrust-version: 1\n")
    );
    assert_eq!(roles(), "anchor member");

    let revoke = stock.world.spawn(&["trust", "revoke", "alice", "--wait", "80s"]);
    stock.change_set();
    revoke.finish().says(0, "has revoked alice");
    assert_eq!(roles(), "anchor revoked");
    stock.world.ok(&["doctor"]);

    stock.tool("trust anchor --set set --anchor control.pub --name renamed").ok();
    stock.tool("keygen --out bob.key").ok();
    let add = stock.world.spawn(&["trust", "add", "bob", "bob.key", "--wait", "80s"]);
    stock.change_set();
    add.finish().says(1, "serial");
    assert_eq!(roles(), "anchor revoked");
    assert!(stock.world.run(&["doctor"]).exits(1).contains("trusted set differs"));
}

#[test]
fn forged_renumbered_and_v2_messages_are_counted_and_change_nothing() {
    let stock = Stock::registered();
    let id = stock.world.send(&["x"]);
    let request = stock.take();
    let genuine = stock.seal("status", &idle(&request, 0));
    let mut altered = decode(genuine["body"].as_str().unwrap());
    altered[150] ^= 1;
    let v2 = stock.tool("seal --identity station.key --to control.pub --in message").stdout;
    for (seq, body) in [(9, genuine["body"].clone()), (1, encode(&altered).into()), (1, encode(&v2).into())] {
        stock.relay.put(REPLIES, &json!({"seq": seq, "body": body}));
    }
    stock.world.run(&["status"]).says(0, "registered as v1");
    let report = stock.world.json(&["status"]);
    assert_eq!((&report["rubbish"], &report["unanswered"][0]["id"]), (&json!(3), &json!(id)));
    assert_eq!((stock.relay.depth(REPLIES), stock.relay.depth(REQUESTS)), (0, 0));
}

#[test]
fn a_v2_station_is_never_spoken_to_in_v1_whatever_arrives() {
    let stock = Stock::registered();
    stock.world.run(&["station", "add", NAME, "station.key"]).says(1, "registered as v1");
    stock.world.ok(&["station", "add", NAME, "station.key", "--replace"]);
    stock.post("status", &status("idle", "id: 1", ""));
    stock.world.run(&["run", "x", "--wait", "2s"]).says(254, "nothing was sent");
    assert_eq!(stock.world.json(&["status"])["rubbish"], 1);
    let sent = stock.relay.take(REQUESTS);
    assert!(
        !sent.is_empty() && sent.iter().all(|message| decode(message["body"].as_str().unwrap()).starts_with(b"HLG"))
    );
    stock.world.run(&["station", "add", NAME, "station.key", "--v1"]).says(1, "registered as v2");
}

#[test]
fn lost_counters_do_not_strand_the_station() {
    let stock = Stock::registered();
    stock.seen.set(5000);
    fs::remove_dir_all(stock.world.home.join("links").join(ESTATE)).unwrap();
    stock.world.run(&["send", "x"]).says(0, "was lost");
    stock.run(&stock.take(), "ok\n", 0);
    assert_eq!(stock.world.ok(&["watch"]), "ok\n");
}

#[test]
fn a_post_that_fails_says_whether_the_request_may_still_run() {
    let stock = Stock::registered();
    stock.relay.state().refuses_posts = Some(401);
    stock.world.run(&["send", "x"]).says(1, "nothing was sent");
    assert_eq!(stock.world.json(&["logs"]), json!([]));
    stock.relay.state().refuses_posts = Some(504);
    stock.world.run(&["send", "x"]).says(1, "may or may not be queued");
    stock.relay.state().refuses_posts = None;
    stock.world.send(&["x"]);
    stock.take();
    assert_eq!(stock.seen.get(), 3);
}

#[test]
fn a_log_that_cannot_be_stored_yet_is_not_lost() {
    let stock = Stock::registered();
    let settings = stock.world.home.join("settings").join(ESTATE).join("estate.env");
    let roomy = fs::read_to_string(&settings).unwrap();
    fs::write(&settings, roomy.clone() + "MAX_LOGS=64K\n").unwrap();
    let (id, output) = (stock.world.send(&["x"]), "0123456789\n".repeat(20_000));
    stock.run(&stock.take(), &output, 0);
    stock.world.run(&["watch", &id]).says(254, "limit");
    fs::write(&settings, roomy).unwrap();
    assert!(stock.world.ok(&["watch", &id]) == output);
    eventually("the relay is empty", || {
        stock.world.run(&["status"]).code == Some(0) && stock.relay.depth(REPLIES) == 0
    });
}
