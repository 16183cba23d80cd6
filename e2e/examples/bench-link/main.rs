//! Times the whole loop through the real programs. `bench/link` runs it.

mod fleet;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use e2e::proxy::Proxy;
use e2e::{Programs, Station, World};

fn main() {
    let rows: [(&str, fn()); 6] = [
        ("latency", latency),
        ("throughput", throughput),
        ("scaling", scaling),
        ("history", history),
        ("idle", idle),
        ("fleet", fleet::scaling),
    ];
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    rows.iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name))
        .for_each(|(_, row)| row());
}

const MEMORY: &str = "/dev/shm";
/// Not /tmp, which is often memory too.
const DISK: &str = "/var/tmp";

fn served(parent: &str) -> (World, Station) {
    let world = World::under(Path::new(parent), Programs::default());
    let station = world.station("bench", &[]);
    station.step("empty", "");
    world.ok(&["run", "empty"]);
    (world, station)
}

/// Seconds for the whole process.
fn time(command: &mut Command) -> f64 {
    let began = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(), "{command:?}");
    began.elapsed().as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn median_of(count: usize, mut sample: impl FnMut() -> f64) -> f64 {
    median((0..count).map(|_| sample()).collect())
}

fn latency() {
    let (world, station) = served(DISK);
    let curl = median_of(51, || time(world.command("curl".as_ref()).arg(format!("{}/health", world.url()))));
    let run = median_of(51, || time(&mut world.control(&["run", "empty"])));
    println!(
        "run of an empty step, back to back, on disk: {:.1} ms; curl of /health {:.1} ms; {:.1} times (target 12)",
        run * 1e3,
        curl * 1e3,
        run / curl
    );

    station.step("ticks", "for n in $(seq 60); do date +%s.%N; sleep 0.11; done");
    let mut run = world.control(&["run", "ticks"]).stdout(Stdio::piped()).spawn().unwrap();
    let delay = |line: String| {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() - line.parse::<f64>().unwrap()
    };
    let delays = BufReader::new(run.stdout.take().unwrap()).lines().map(|line| delay(line.unwrap())).collect();
    run.wait().unwrap();
    println!("a printed line, until it shows at control: median {:.1} ms (target 100)", median(delays) * 1e3);
}

/// Writes fresh log-like text, one line in 200 with a secret to mask.
fn write_log(path: &Path, size: usize) {
    let mut state = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64 | 1;
    let (mut file, mut written) = (std::io::BufWriter::new(fs::File::create(path).unwrap()), 0);
    while written < size {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (number, secret) = (state >> 33, if (state >> 20).is_multiple_of(200) { " password=hunter2" } else { "" });
        let line = format!(
            "2027-01-02T09:14:{:02}Z INFO worker-{} GET /api/orders/{number} status=200 took={}ms{secret}\n",
            number % 60,
            number % 32,
            number % 900
        );
        file.write_all(line.as_bytes()).unwrap();
        written += line.len();
    }
}

fn throughput() {
    const SIZE: usize = 256 << 20;
    let input = tempfile::NamedTempFile::new_in(MEMORY).unwrap();
    write_log(input.path(), SIZE);
    let rate = |parent| {
        let (world, station) = served(parent);
        station.step("log", &format!("cat {}", input.path().display()));
        SIZE as f64 / 1e6 / median_of(3, || time(&mut world.control(&["run", "log"])))
    };
    println!("a 256 MiB log, state on tmpfs: {:.0} MB/s (target 100)", rate(MEMORY));
    let log = fs::read(input.path()).unwrap();
    let durable = median_of(3, || {
        let (mut file, began) = (tempfile::tempfile_in(DISK).unwrap(), Instant::now());
        log.chunks(1 << 20).for_each(|chunk| file.write_all(chunk).and_then(|()| file.sync_data()).unwrap());
        SIZE as f64 / 1e6 / began.elapsed().as_secs_f64()
    });
    let on_disk = rate(DISK);
    println!(
        "the same on disk: {on_disk:.0} MB/s; the disk takes {durable:.0} MB/s synced each MiB; {:.2} of that (target 0.2)",
        on_disk / durable
    );
}

fn scaling() {
    let (world, station) = served(DISK);
    let input = tempfile::NamedTempFile::new_in(MEMORY).unwrap();
    write_log(input.path(), 1 << 30);
    let [small, large] = [100, 1024].map(|mebibytes| {
        station.step("log", &format!("head -c {mebibytes}M {}", input.path().display()));
        time(&mut world.control(&["run", "log"]))
    });
    println!("a log of 100 MiB: {small:.2} s; of 1 GiB: {large:.2} s; {:.1} times (target about 10)", large / small);
}

fn history() {
    let (world, _station) = served(DISK);
    let logs = world.home.join("logs/payments");
    let id = world.json(&["logs", "--last"])["id"].as_str().unwrap().to_owned();
    let record = fs::read_to_string(logs.join(format!("stations/bench/{id}.json"))).unwrap();
    let mut stored = 1_u64;
    let [few, many] = [10, 10_000].map(|count| {
        let mut index = fs::File::options().append(true).open(logs.join("index")).unwrap();
        while stored < count {
            let copy = format!("{:016x}", stored.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            for (extension, contents) in
                [("json", record.replace(&id, &copy)), ("out", String::new()), ("times", String::new())]
            {
                fs::write(logs.join(format!("stations/bench/{copy}.{extension}")), contents).unwrap();
            }
            write!(index, "\n{copy} bench").unwrap();
            stored += 1;
        }
        time(&mut Command::new("sync"));
        [&["logs", "--last"][..], &["logs", &id[..8]], &["status"], &["run", "empty"]]
            .map(|arguments| (arguments.join(" "), median_of(21, || time(&mut world.control(arguments)))))
    });
    for ((command, few), (_, many)) in few.iter().zip(many) {
        println!(
            "`{command}` with 10 logs: {:.1} ms; with 10,000: {:.1} ms; {:.2} times (target 2)",
            few * 1e3,
            many * 1e3,
            many / few
        );
    }
}

fn idle() {
    let world = World::under(Path::new(DISK), Programs::default());
    let proxy = Proxy::start(&world.address);
    world.use_url(&proxy.url);
    let mut station = world.station("bench", &[]);
    world.ok(&["run", "tools"]);
    std::thread::sleep(Duration::from_secs(2));
    let process = format!("/proc/{}", station.process().id());
    let count = |file: &Path, key: &str| -> u64 {
        fs::read_to_string(file).unwrap().lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
    };
    let sample = || {
        let threads =
            fs::read_dir(format!("{process}/task")).unwrap().map(|thread| thread.unwrap().path().join("status"));
        let written =
            e2e::files_under(&station.directory).iter().map(|file| file.metadata().unwrap().modified().unwrap()).max();
        let wake_ups = threads.map(|status| count(&status, "voluntary_ctxt_switches:")).sum::<u64>();
        (proxy.seen().len(), wake_ups, written)
    };
    let (mut before, mut requests, mut woke, mut wrote) = (sample(), vec![], vec![], vec![]);
    for second in 1..=80 {
        std::thread::sleep(Duration::from_secs(1));
        let after = sample();
        requests.extend(std::iter::repeat_n(second, after.0 - before.0));
        woke.extend((after.1 != before.1).then_some(second));
        wrote.extend((after.2 != before.2).then_some(second));
        before = after;
    }
    println!(
        "an idle station, by second over 80 s: requests {requests:?}; woke outside curl {woke:?}; wrote {wrote:?}"
    );
}
