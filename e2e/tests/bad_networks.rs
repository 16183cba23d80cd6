//! Whatever lies between the ends may fail in any way. Each way is named once, and loses nothing.

use std::fs;
use std::io::{Read, Write};
use std::time::Duration;

use e2e::proxy::{Fault, Proxy};
use e2e::{Station, World, eventually, numbers};

fn behind_a_proxy() -> (World, Proxy, Station) {
    let world = World::new();
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    (world, proxy, station)
}

#[test]
fn each_kind_of_failure_is_named_once_at_both_ends_and_loses_nothing() {
    let faults = [
        (Fault::CutReply, "reply was cut short"),
        (Fault::Answer(200, "<html>Please log in</html>"), "in place of the relay (HTTP 200)"),
        (
            Fault::Answer(401, r#"{"error":"no","reason":"bad-credential"}"#),
            "refuses the token (HTTP 401, bad-credential)",
        ),
        (Fault::Answer(429, r#"{"error":"no","reason":"queue-full"}"#), "has no room (HTTP 429, queue-full)"),
        (Fault::Answer(503, "upstream is down"), "is failing (HTTP 503"),
    ];
    std::thread::scope(|scope| {
        for (fault, words) in faults {
            scope.spawn(move || {
                let (world, proxy, mut station) = behind_a_proxy();
                station.step("count", "echo run >> marks; n=1; until [ -e go ]; do echo $n; n=$((n + 1)); sleep 0.1; done; echo $((n - 1)) > last");
                let mut run = world.spawn(&["run", "count"]);
                run.wait_for_stdout("1\n");
                let earlier = proxy.seen().len();
                proxy.set(move |_| fault.clone());
                // Ends the polls that were already held, so that both ends meet the fault.
                proxy.seen().iter().filter(|request| request.posts("c2s") || request.posts("s2c")).for_each(|post| drop(proxy.replay(post)));
                run.wait_for_stderr(words);
                station.process().wait_for_stderr(words);
                eventually("it has been tried again", || proxy.seen().len() > earlier + 12);
                proxy.set(|_| Fault::None);
                station.write("go", "");

                let outcome = run.finish();
                assert_eq!(outcome.ok(), numbers(station.read("last").trim().parse().unwrap()));
                assert_eq!(station.read("marks"), "run\n");
                for log in [outcome.stderr, station.process().stderr()] {
                    assert_eq!(log.matches(words).count(), 1, "{log}");
                }
            });
        }
    });
}

#[test]
fn a_proxy_that_cuts_polls_is_named_once_and_slows_nothing() {
    let (world, proxy, mut station) = behind_a_proxy();
    proxy.set(|_| Fault::CutAfter(Duration::from_secs(3)));
    world.ok(&["run", "tools"]);
    let earlier = proxy.seen().len();
    eventually("several polls have been cut", || {
        proxy.seen()[earlier..].iter().filter(|request| request.polls("c2s")).count() > 4
    });
    world.ok(&["run", "tools"]);
    assert_eq!(station.process().stderr().matches("cuts polls after").count(), 1);
}

#[test]
fn a_receipt_from_a_relay_that_kept_nothing_is_healed_by_resending() {
    let (world, proxy, station) = behind_a_proxy();
    station.step("count", "echo run >> marks; seq 500000");
    let mut posts = 0;
    proxy.set(move |request| {
        posts += u32::from(request.posts("c2s") || request.posts("s2c"));
        if (request.posts("c2s") || request.posts("s2c")) && posts % 3 == 1 && posts < 20 {
            Fault::Answer(202, "")
        } else {
            Fault::None
        }
    });
    assert!(world.ok(&["run", "count"]) == numbers(500_000));
    assert_eq!(station.read("marks"), "run\n");
}

#[test]
fn a_malformed_message_in_a_batch_costs_only_itself_and_is_counted() {
    let (world, proxy, mut station) = behind_a_proxy();
    station.kill();
    proxy.set(|_| Fault::Edit("[{", r#"[7,{"seq":"x"},{"seq":1,"body":"!!"},{"seq":1,"body":"AAAA"},{"#));
    let id = world.send(&["tools"]);
    station.start(&[]);
    world.ok(&["watch", &id]);
    let status = world.json(&["status"]);
    assert!(status["rubbish"].as_u64() >= Some(4) && status["station_rubbish"].as_u64() >= Some(4), "{status}");
}

#[test]
fn a_wiped_relay_is_healed_in_both_directions() {
    let mut world = World::new();
    let mut station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    station.step("count", "echo run >> marks; seq 300000");
    let wipe = |world: &mut World| {
        world.relay = None;
        fs::remove_dir_all(world.path("spool")).unwrap();
        world.start_relay();
    };
    let log = world.send(&["count"]);
    station.process().wait_for_stderr(&format!("{log} exited"));
    wipe(&mut world);
    assert!(world.ok(&["watch", &log]) == numbers(300_000));

    station.kill();
    let request = world.send(&["count"]);
    wipe(&mut world);
    station.start(&[]);
    assert!(world.ok(&["watch", &request]) == numbers(300_000));
    assert_eq!(station.read("marks"), "run\nrun\n");
}

#[test]
fn a_batch_that_fails_while_the_next_is_staged_loses_nothing_and_leaves_no_file() {
    let (world, proxy, mut station) = behind_a_proxy();
    station.step("count", "seq 5000000");
    // Nothing is taken until the whole log is waiting, so that every batch is full.
    proxy.set(|request| if request.posts("s2c") { Fault::Answer(429, "") } else { Fault::None });
    let id = world.send(&["count"]);
    station.process().wait_for_stderr(&format!("{id} exited"));
    station.kill();
    let (second_batch, mut has_failed) = (station.path("state/post-23"), false);
    let (tell, failed) = std::sync::mpsc::channel();
    proxy.set(move |request| {
        if request.body.len() < 1 << 20 || std::mem::replace(&mut has_failed, true) {
            return Fault::None;
        }
        eventually("both batches are staged", || second_batch.exists());
        tell.send(()).map_or(Fault::None, |()| Fault::Answer(503, ""))
    });
    station.start(&[]);
    assert!(world.ok(&["watch", &id]) == numbers(5_000_000));
    assert_eq!(failed.try_recv(), Ok(()));
    let staged = |number| station.path(&format!("state/post-{number}")).exists();
    eventually("no staged file is left", || !(0..24).any(staged));
}

#[test]
fn a_proxy_that_limits_bodies_gets_smaller_ones() {
    let (world, proxy, station) = behind_a_proxy();
    proxy.set(|request| if request.body.len() > 300_000 { Fault::Answer(413, "too large") } else { Fault::None });
    station.step("count", "seq 500000");
    assert!(world.ok(&["run", "count"]) == numbers(500_000));
}

#[test]
fn a_request_that_the_relay_will_not_take_is_not_reported_sent_and_never_runs() {
    let (world, proxy, station) = behind_a_proxy();
    station.step("mark", "echo ran >> marks");
    proxy.set(|request| if request.posts("c2s") { Fault::Answer(503, "") } else { Fault::None });
    assert_eq!(world.run(&["send", "mark"]).says(1, "is not queued, and has been cancelled").stdout, b"");
    proxy.set(|_| Fault::None);
    world.ok(&["run", "tools"]);
    assert_eq!(station.read("marks"), "");
}

#[test]
fn a_finished_log_of_16_mib_waits_whole_at_the_relay_with_both_ends_away() {
    let (world, _proxy, mut station) = behind_a_proxy();
    station.kill();
    station.step("large", "seq 2236100");
    let id = world.send(&["large"]);
    station.run(&["--allow-root", "--once"]).ok();
    let expected = numbers(2_236_100);
    assert!(expected.len() > 16 << 20 && world.ok(&["watch", &id]) == expected);
}

#[test]
fn a_chatty_step_does_not_fill_the_queue_while_control_is_away() {
    let (world, proxy, mut station) = behind_a_proxy();
    station.step("chatty", "for n in $(seq 600); do echo $n; sleep 0.01; done");
    let earlier = proxy.seen().len();
    let id = world.send(&["chatty"]);
    station.process().wait_for_stderr(&format!("{id} exited"));
    let posts = proxy.seen()[earlier..].iter().filter(|request| request.posts("s2c")).count();
    assert!(posts < 40, "{posts} posts");
    assert_eq!(world.ok(&["watch"]), numbers(600));
}

#[test]
fn output_beyond_the_spool_is_held_up_for_a_reader_and_otherwise_cut_with_its_place_and_size_stated() {
    let world = World::new();
    let mut station = world.station("web-01", &["--spool", "1M"]);
    station.step("count", "seq 1000000");
    let whole = numbers(1_000_000);
    assert!(world.ok(&["run", "count"]) == whole);

    let id = world.send(&["count"]);
    station.process().wait_for_stderr(&format!("{id} exited"));
    let outcome = world.run(&["watch"]);
    let notice = outcome.stderr.lines().find(|line| line.contains("missing after byte")).expect("the cut is stated");
    let figures: Vec<usize> = notice.split([' ', ':']).filter_map(|word| word.parse().ok()).collect();
    let (missing, place) = (figures[0], figures[1]);
    assert!(place > 512 << 10 && outcome.ok() == [&whole[..place], &whole[place + missing..]].concat());
    assert!(outcome.stdout.ends_with(b"\n1000000\n"));
    assert!(world.ok(&["logs", "--last"]).contains(&format!("\n[{missing} bytes of output are missing here]\n")));
}

#[test]
fn a_full_queue_and_expired_messages_are_healed_by_resending() {
    for (setting, value) in [("MAX_DEPTH", "3"), ("RETENTION", "1s")] {
        let mut world = World::new();
        world.relay_settings.push((setting.into(), value.into()));
        world.start_relay();
        let mut station = world.station("web-01", &[]);
        station.step("count", "echo run >> marks; seq 1000000");
        world.ok(&["run", "tools"]);
        let id = world.send(&["count"]);
        station.process().wait_for_stderr(&format!("{id} exited"));
        if setting == "MAX_DEPTH" {
            station.process().wait_for_stderr("queue-full");
        } else {
            std::thread::sleep(Duration::from_secs(3));
        }
        assert!(world.ok(&["watch"]) == numbers(1_000_000));
        assert_eq!(station.read("marks"), "run\n");
    }
}

#[test]
fn a_broken_handshake_is_not_blamed_on_a_certificate_and_another_protocol_is_named() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    for (scheme, answer, why) in [("https", "", "cannot reach the relay"), ("http", "SSH-2.0-x\r\n", "not speak HTTP")]
    {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        station.set("RELAY_URL", format!("{scheme}://{}", server.local_addr().unwrap()));
        std::thread::spawn(move || {
            let mut client = server.accept()?.0;
            client.read(&mut [0; 4096]).and_then(|_| client.write_all(answer.as_bytes()))
        });
        let said = station.run(&["check", "--allow-root"]).exits(1);
        assert!(said.contains(why), "{said}");
    }
}
