//! Measures the relay beside ntfy and Nchan, on loopback. `bench/relay` fetches those and runs this.

mod servers;
#[path = "../../tests/relay/support/mod.rs"]
mod support;

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use servers::{Kind, Setup};
use support::client::{Client, document, request};
use support::process::{Relay, status};
use support::{CONTROL, Random, STATION, ordeals};

const KINDS: [Kind; 3] = [Kind::Relay, Kind::Ntfy, Kind::Nchan];
const POLLS: usize = 10_000;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);

/// Prints the rows of a Markdown table, and remembers whether every target was met.
struct Report {
    met: bool,
}

type Part = fn(&Setup, &mut Report);
const PARTS: [(&str, Part); 6] =
    [("idle", idle), ("posts", posts), ("polls", polls), ("large", large), ("siege", siege), ("crashes", crashes)];

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let [ntfy, nginx, nchan, scratch] =
        [(); 4].map(|()| arguments.next().expect("usage: load NTFY NGINX NCHAN_MODULE DIRECTORY [PART...]"));
    let (setup, chosen) = (Setup { ntfy, nginx, nchan, scratch }, arguments.collect::<Vec<_>>());
    if chosen.iter().any(|name| PARTS.iter().all(|part| part.0 != name)) {
        eprintln!("bench/relay: no such part\n  next: choose from {}", PARTS.map(|part| part.0).join(", "));
        return 2.into();
    }
    support::raise_descriptor_limit();
    println!("| | relay | ntfy | Nchan | target |\n|---|---|---|---|---|");
    let mut report = Report { met: true };
    for (_, part) in PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name)) {
        part(&setup, &mut report);
    }
    u8::from(!report.met).into()
}

impl Report {
    fn row(&mut self, what: &str, decimals: usize, figures: &[f64], target: Option<(&str, bool)>) {
        let cell = |index: usize| figures.get(index).map_or(String::new(), |figure| format!("{figure:.decimals$}"));
        let verdict = target.map(|(target, met)| format!("{target}: {}", if met { "met" } else { "MISSED" }));
        println!("| {what} | {} | {} | {} | {} |", cell(0), cell(1), cell(2), verdict.unwrap_or_default());
        self.met &= target.is_none_or(|(_, met)| met);
    }

    fn at_most(&mut self, what: &str, decimals: usize, figures: &[f64], most: f64) {
        self.row(what, decimals, figures, Some((&format!("at most {most}"), figures[0] <= most)));
    }
}

fn idle(setup: &Setup, report: &mut Report) {
    let resident = KINDS.map(|kind| {
        let server = setup.start(kind);
        Client::connect(server.address).unwrap().send(&server.post("one")).reply();
        thread::sleep(Duration::from_secs(1));
        server.resident_mib()
    });
    report.at_most("resident when idle, after one post, MiB", 1, &resident, 4.0);
}

fn posts(setup: &Setup, report: &mut Report) {
    for (clients, factor) in [(1, 2.0), (64, 10.0)] {
        // The servers take turns, so that a noisy minute costs them all alike.
        let rounds = [(); ROUNDS].map(|()| KINDS.map(|kind| post_rate(setup, kind, clients)));
        let rates = [0, 1, 2].map(|kind| percentile(rounds.map(|round| round[kind]).into(), 50));
        let target = format!("{:.1} x ntfy, at least {factor}", rates[0] / rates[1]);
        let what = format!("1 KiB posts a second, {clients} at a time");
        report.row(&what, 0, &rates, Some((&target, rates[0] >= factor * rates[1])));
    }
    let directory = setup.directory();
    let (file, started) = (std::fs::File::create(directory.path().join("probe")).unwrap(), Instant::now());
    let syncs = (0..=u8::MAX).cycle().take_while(|_| started.elapsed() < ROUND);
    let count = syncs.map(|n| file.write_all_at(&[n; 4096], 0).and_then(|()| file.sync_data()).unwrap()).count();
    report.row("the disk: syncs of one block a second", 0, &[count as f64 / ROUND.as_secs_f64()], None);
}

/// One thread drives every connection, as wrk does. A thread for each would take the cores from the server.
fn post_rate(setup: &Setup, kind: Kind, clients: usize) -> f64 {
    let server = setup.start(kind);
    let (mut poll, mut events) = (mio::Poll::new().unwrap(), mio::Events::with_capacity(clients));
    let connect = |index| {
        let client = Client::connect(server.address).unwrap();
        let socket = client.stream.as_raw_fd();
        poll.registry()
            .register(&mut mio::unix::SourceFd(&socket), mio::Token(index), mio::Interest::READABLE)
            .unwrap();
        (client, 0, Vec::new())
    };
    let mut connections: Vec<_> = (0..clients).map(connect).collect();
    let send = |index: usize, (client, sent, post): &mut (Client, usize, Vec<u8>)| {
        // A new queue for every 200 messages, since a queue holds 256.
        if *sent % 200 == 0 {
            *post = server.post(&format!("c{index}-{sent}"));
        }
        client.send(post);
        *sent += 1;
    };
    let (started, mut accepted) = (Instant::now(), 0);
    connections.iter_mut().enumerate().for_each(|(index, connection)| send(index, connection));
    while started.elapsed() < ROUND {
        poll.poll(&mut events, Some(ROUND)).unwrap();
        for mio::Token(index) in events.iter().map(|event| event.token()) {
            let reply = connections[index].0.reply();
            assert!(matches!(reply.status, 200..=202), "{}", reply.text());
            accepted += 1;
            send(index, &mut connections[index]);
        }
    }
    f64::from(accepted) / started.elapsed().as_secs_f64()
}

fn polls(setup: &Setup, report: &mut Report) {
    let results = KINDS.map(|kind| wake_ups(setup, kind));
    report.at_most("resident with 10,000 polls held, MiB", 1, &results.each_ref().map(|result| result.0), 16.0);
    let latency = |rank| results.each_ref().map(|result| percentile(result.1.clone(), rank));
    report.row("from a post to its poll's answer, median, ms", 2, &latency(50), None);
    report.at_most("the same, 99th percentile, ms", 2, &latency(99), 10.0);
    let missed = results[0].1.iter().filter(|milliseconds| milliseconds.is_infinite()).count();
    report.at_most(&format!("wake-ups missed in {}", results[0].1.len()), 0, &[missed as f64], 0.0);

    let mut relay = Relay::start_in(setup.directory(), &[]);
    let hold = |index| relay.connect().poll(&format!("/v1/e/s{index}/c2s"), STATION);
    let mut held: Vec<_> = (0..POLLS).map(hold).collect();
    relay.wait_for_metric("held_polls", POLLS as u64);
    let started = Instant::now();
    relay.stop();
    let milliseconds = started.elapsed().as_secs_f64() * 1e3;
    assert!(held.iter_mut().all(|poll| poll.reply().messages().is_empty()));
    report.at_most("from SIGTERM to exit, with those polls all answered, ms", 0, &[milliseconds], 1000.0);
}

/// The memory with all polls held, and the time of each wake-up, which is infinite for a miss.
fn wake_ups(setup: &Setup, kind: Kind) -> (f64, Vec<f64>) {
    let server = setup.start(kind);
    let hold = |index: usize| {
        let mut client = Client::connect(server.address).unwrap();
        client.stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        client.send(&server.poll(&format!("q{index}")));
        (client, Instant::now())
    };
    let mut held: Vec<_> = (0..POLLS).map(hold).collect();
    match server.relay() {
        Some(relay) => relay.wait_for_metric("held_polls", POLLS as u64),
        None => thread::sleep(Duration::from_secs(3)),
    }
    let (resident, mut poster) = (server.resident_mib(), Client::connect(server.address).unwrap());
    let wake = |index: usize| {
        // A poll near the end of its 25 s could end empty and look like a miss.
        if kind == Kind::Relay && held[index].1.elapsed() > Duration::from_secs(20) {
            held[index] = hold(index);
        }
        let (queue, (poll, since)) = (format!("q{index}"), &mut held[index]);
        let (post, started) = (server.post(&queue), Instant::now());
        poster.send(&post);
        let time = poll.read_through(server.marker()).map_or(f64::INFINITY, |_| started.elapsed().as_secs_f64() * 1e3);
        poster.reply();
        if kind == Kind::Relay {
            poll.send(&server.poll(&queue));
            *since = Instant::now();
        }
        time
    };
    (resident, (0..POLLS).cycle().take(if kind == Kind::Relay { 100_000 } else { 2_000 }).map(wake).collect())
}

fn large(setup: &Setup, report: &mut Report) {
    let (rate, peak) = carry(setup, 16, 8, 8 << 20);
    report.at_most("peak resident while 16 clients move 8 MiB messages, MiB", 1, &[peak], 24.0);
    report.row("the same: posted, leased and acked, MB/s", 0, &[rate], None);
    report.row("one client and 1 MiB messages, likewise, MB/s", 0, &[carry(setup, 1, 256, 1 << 20).0], None);
}

/// The rate in decoded megabytes, and the peak of memory.
fn carry(setup: &Setup, clients: usize, messages: usize, size: usize) -> (f64, f64) {
    let relay = Relay::start_in(setup.directory(), &[]);
    let posted = document(1, &Random(2).bytes(size));
    let queues: Vec<_> = (0..clients).map(|client| format!("/v1/e/s{client}/s2c")).collect();
    let posts: Vec<_> = queues.iter().map(|queue| request("POST", queue, STATION, &posted)).collect();
    let started = Instant::now();
    in_parallel(clients, |client| {
        let (mut connection, queue) = (relay.connect(), &queues[client]);
        for _ in 0..messages {
            connection.send(&posts[client]).reply().accepted();
            let reply = connection.call("GET", &format!("{queue}?lease=60s"), CONTROL, b"");
            assert!(reply.body.len() > posted.len());
            assert_eq!(connection.ack(queue, CONTROL, reply.lease()).json()["deleted"], 1);
        }
    });
    let rate = (clients * messages * size) as f64 / 1e6 / started.elapsed().as_secs_f64();
    (rate, status(relay.child.id(), "VmHWM") as f64 / 1024.0)
}

/// An exchange that fails ends the benchmark.
fn siege(setup: &Setup, report: &mut Report) {
    let relay = Relay::start_in(setup.directory(), &[]);
    let _bad = ordeals::bad_clients(relay.address, 2000);
    let exchange = |seq| ordeals::honest_exchange(&relay, seq as u64).as_secs_f64() * 1e3;
    let times = in_parallel(8, |client| (client * 250..).take(250).map(exchange).collect::<Vec<_>>()).concat();
    let outlasted = relay.metric("connections") > 2000;
    let target = Some(("all, with the bad ones still connected", outlasted));
    report.row("honest exchanges served, of 2,000, beside 2,000 bad clients", 0, &[times.len() as f64], target);
    report.row("the same, 99th percentile, ms", 2, &[percentile(times, 99)], None);
}

fn crashes(setup: &Setup, report: &mut Report) {
    let (accepted, lost) = ordeals::crashes(&mut Relay::start_in(setup.directory(), &[]), 200);
    report.at_most(&format!("messages lost over 200 kills, of {accepted} accepted"), 0, &[lost as f64], 0.0);
}

fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn percentile(mut samples: Vec<f64>, rank: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * rank / 100]
}
