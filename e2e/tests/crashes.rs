//! `kill -9` at any moment, through a proxy that drops, cuts and repeats; and logs of any size.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use e2e::proxy::{Fault, Proxy};
use e2e::{Process, World, eventually};

/// A seeded xorshift generator, giving numbers below `bound`.
fn dice(mut state: u64) -> impl FnMut(u64) -> u64 {
    move |bound| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state % bound
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn two_hundred_kills_lose_no_byte_and_run_nothing_twice() {
    let (rounds, seed) = (setting("KILL_ROUNDS", 200), setting("KILL_SEED", 0x9e37_79b9));
    let mut world = World::new();
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let mut station = world.station("web-01", &[]);
    station.step(
        "count",
        "# heliograph-env: N\necho $N >> marks; for part in 1 2 3 4; do seq -f \"$N.$part.%g\" 3000; sleep 0.02; done",
    );
    world.ok(&["run", "tools"]);
    let mut fault = dice(seed + 1);
    proxy.set(move |_| {
        [Fault::Drop, Fault::DropReply, Fault::CutReply, Fault::Duplicate, Fault::Answer(503, "")]
            .get(fault(60) as usize)
            .cloned()
            .unwrap_or(Fault::None)
    });

    let (mut roll, mut watchers) = (dice(seed), Vec::new());
    for round in 0..rounds {
        let run = world.spawn(&["run", "count", &format!("N={round}")]);
        std::thread::sleep(Duration::from_millis(roll(250)));
        watchers.push((round, run));
        match roll(3) {
            0 => station.start(&[]),
            1 => world.start_relay(),
            _ => drop(watchers.swap_remove(roll(watchers.len() as u64) as usize)),
        }
        // Lets the queue drain now and then, so that the kills keep landing on steps that are running.
        if round % 10 == 9 {
            watchers.drain(..).for_each(|(round, run)| check_live_output(round, run));
        }
    }
    proxy.set(|_| Fault::None);
    watchers.into_iter().for_each(|(round, run)| check_live_output(round, run));
    eventually("the last request has been answered", || world.run(&["run", "tools"]).code == Some(0));

    let marks = station.read("marks");
    let ran: BTreeSet<&str> = marks.lines().collect();
    assert_eq!(ran.len(), marks.lines().count(), "a step ran twice");
    let (mut whole, mut interrupted, mut accounted) = (0, 0, BTreeSet::new());
    for record in world.json(&["logs"]).as_array().unwrap().iter().filter(|record| record["step"] == "count") {
        let round = record["vars"][0].as_str().unwrap().strip_prefix("N=").unwrap();
        let outcome = world.run(&["watch", record["id"].as_str().unwrap()]);
        let log = String::from_utf8(outcome.stdout).unwrap();
        assert!(!outcome.stderr.contains("missing"), "{}", outcome.stderr);
        match outcome.code {
            Some(0) if log == expected(round) => whole += 1,
            Some(251) if expected(round).starts_with(&log) => interrupted += 1,
            Some(0 | 251) => panic!("the log of round {round} has lost or repeated bytes"),
            // Control was killed between naming the request and storing it.
            Some(253) => assert!(!ran.contains(round) && log.is_empty(), "round {round} ran, and is in doubt"),
            code => panic!("round {round} ended with {code:?}: {}", outcome.stderr),
        }
        accounted.insert(round.to_owned());
    }
    assert!(ran.iter().all(|&round| accounted.contains(round)), "a step ran and has no log");
    println!("{rounds} kills: {whole} logs whole, {interrupted} interrupted");
    assert!(whole > 0 && interrupted > 0);
}

fn expected(round: &str) -> String {
    (1..=4).flat_map(|part| (1..=3000).map(move |line| format!("{round}.{part}.{line}\n"))).collect()
}

fn check_live_output(round: u64, run: Process) {
    let (outcome, expected) = (run.finish(), expected(&round.to_string()));
    assert!(expected.as_bytes().starts_with(&outcome.stdout), "round {round} showed the wrong bytes");
    assert!(outcome.code != Some(0) || outcome.stdout.len() == expected.len(), "round {round} lost bytes");
}

#[test]
fn a_log_of_a_gibibyte_arrives_intact_with_every_process_under_16_mib() {
    let world = World::new();
    let mut station = world.station("web-01", &[]);
    // A line of prime length, so that no lost or repeated block can go unseen.
    let text = format!(
        "yes '{}' | head -c {}",
        &"The quick brown fox jumps over the lazy dog. ".repeat(3)[..96],
        setting("LOG_BYTES", 1 << 30)
    );
    station.step("large", &text);
    let script = format!("/usr/bin/time -f %M -o peak \"$0\" run large | cksum; {text} | cksum");
    let mut run = Process::spawn(
        world
            .command("sh".as_ref())
            .env("HELIOGRAPH_HOME", &world.home)
            .args(["-c", &script])
            .arg(&world.programs.control),
    );

    let peak_of = |pid: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
            .unwrap_or(0)
    };
    let (station_id, mut children_peak) = (station.process().id(), 0);
    for _ in 0..20_000 {
        let threads = fs::read_dir(format!("/proc/{station_id}/task")).unwrap().flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        children_peak = children.split_whitespace().map(peak_of).fold(children_peak, u64::max);
        if run.has_exited() {
            break;
        }
        std::thread::sleep(Duration::from_millis(23));
    }
    let checksums = run.finish().ok();
    assert_eq!(checksums.lines().next(), checksums.lines().nth(1));
    let control_peak = fs::read_to_string(world.path("peak")).unwrap().trim().parse().unwrap();
    let peaks = [
        control_peak,
        peak_of(&station_id.to_string()),
        peak_of(&world.relay.as_ref().unwrap().id().to_string()),
        children_peak,
    ];
    println!("peak KiB of control, station, relay and curl: {peaks:?}");
    assert!(peaks.iter().all(|&peak| peak < 16 << 10), "{peaks:?}");
}

fn strace(world: &World, options: &[&str]) -> Vec<String> {
    let trace = world.path("trace").display().to_string();
    ["strace", "-f", "-y", "-o", &trace].iter().chain(options).map(ToString::to_string).collect()
}

fn control_under(world: &World, launcher: &[String], arguments: &[&str]) -> e2e::Outcome {
    let mut command = world.command(launcher[0].as_ref());
    command.args(&launcher[1..]).arg(&world.programs.control).args(arguments).env("HELIOGRAPH_HOME", &world.home);
    Process::spawn(&mut command).finish()
}

#[test]
fn a_request_is_on_disk_at_control_once_sent_and_an_action_and_its_author_at_the_station_before_it_starts() {
    let world = World::new();
    let mut station = world.enrol("web-01");
    let (strace, trace) = (strace(&world, &["-e", "fsync,fdatasync,execve"]), world.path("trace"));
    control_under(&world, &strace, &["send", "reboot", "--confirm"]).ok();
    let calls = fs::read_to_string(&trace).unwrap();
    let since_listed = calls.split_once("/index>").expect(&calls).1;
    assert!(["/logs/payments>", "/state.a>", "/state.b>"].iter().all(|file| since_listed.contains(file)), "{calls}");

    station.write("steps/reboot.sh", "# heliograph-mode: action\n");
    station.launcher.splice(0..0, strace.iter().map(Into::into));
    station.run(&["--allow-root", "--allow-actions", "--once"]).ok();
    let calls = fs::read_to_string(&trace).unwrap();
    let between =
        calls.split_once("/audit.log>").and_then(|(_, rest)| rest.split_once("steps/reboot.sh")).expect(&calls).0;
    assert!(between.contains("/ledger.a>") && between.contains("/ledger.b>"), "{calls}");
}

#[test]
fn a_prune_that_is_killed_part_way_leaves_the_newest_log_listed() {
    let world = World::new();
    let _station = world.station("web-01", &[]);
    world.ok(&["run", "tools"]);
    let index = world.home.join("logs/payments/index");
    fs::write(&index, format!("\n0123456789abcdef db{}", fs::read_to_string(&index).unwrap())).unwrap();
    let killer = strace(&world, &["-e", "inject=ftruncate:error=EIO:signal=KILL"]);
    assert_eq!(control_under(&world, &killer, &["logs", "prune", "--older-than", "1d"]).code, None);
    assert!(world.ok(&["logs", "--last"]).contains("request: tools"));
}
