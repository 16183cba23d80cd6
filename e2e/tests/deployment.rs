//! The whole loop through real servers on loopback: the nginx and Caddy configurations in
//! `targets/relay`, a private CA, a forward proxy with a password, and several relays.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::{Process, Station, World, eventually, numbers, repository};
use tempfile::TempDir;

/// Where the servers listen, and the name in their certificate. Clients take their ports on another address.
const FRONT: &str = "127.0.0.3";
/// Where the forward proxy connects from.
const PROXY_SOURCE: &str = "127.0.0.4";

/// A server that is killed when this is dropped.
struct Server {
    address: String,
    process: Process,
    _directory: TempDir,
}

impl Server {
    /// Runs a program from a Debian package, on the `settings` that are made for its address.
    fn start(world: &World, package: &str, words: &[&str], settings: impl Fn(&str) -> String) -> Self {
        let unpacked = Process::spawn(Command::new(repository().join("scripts/unpack")).arg(package)).finish().ok();
        let address = TcpListener::bind((FRONT, 0)).unwrap().local_addr().unwrap().to_string();
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("settings"), settings(&address)).unwrap();
        let mut command = world.command(&Path::new(unpacked.trim()).join(words[0]));
        let mut process = Process::spawn(command.args(&words[1..]).current_dir(&directory));
        eventually("the server listens", || process.has_exited() || TcpStream::connect(&address).is_ok());
        assert!(!process.has_exited(), "{package} did not start");
        Self { address, process, _directory: directory }
    }

    fn url(&self) -> String {
        format!("https://{}/heliograph", self.address)
    }
}

/// A shipped configuration, with each example value changed for the test's.
fn shipped(name: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(
        fs::read_to_string(repository().join("targets/relay").join(name)).unwrap(),
        |text, (from, to)| {
            assert!(text.contains(from), "{name} no longer has {from}");
            text.replace(from, to)
        },
    )
}

/// Makes `ca.pem`, and with it `fullchain.pem` and `privkey.pem`, which serve a server or a client.
fn make_certificates(world: &World) -> String {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = format!("-addext subjectAltName=IP:{FRONT} -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key");
    for words in [
        format!("{new} -subj /CN=test-ca -keyout ca.key -out ca.pem"),
        format!("{new} -subj /CN=relay -keyout privkey.pem -out fullchain.pem {leaf}"),
    ] {
        Process::spawn(world.command(Path::new("openssl")).args(words.split(' '))).finish().ok();
    }
    world.path("ca.pem").display().to_string()
}

/// `more` goes in the `http` block, beside the shipped file.
fn nginx(world: &World, name: &str, relays: &[(&str, &str)], more: &str) -> Server {
    let certificates = world.path("").display().to_string();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    Server::start(world, "nginx", &["usr/sbin/nginx", "-p", ".", "-e", "stderr", "-c", "settings"], |address| {
        let own = [("listen 443", &*format!("listen {address}")), ("/etc/ssl/relay.example.org/", &certificates)];
        let (site, temporary) = (shipped(name, &[&own, relays].concat()), temporary.concat());
        format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} {more}\n{site} }}"
        )
    })
}

fn nginx_for_one(world: &World, more: &str) -> Server {
    nginx(world, "nginx.conf", &[("127.0.0.1:8080", &world.address)], more)
}

fn set(world: &mut World, variables: &[(&str, &str)]) {
    world.environment = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
}

/// Enrols a station through `front`, and runs a step whose log takes several large messages.
fn whole_loop(world: &World, front: &Server) -> Station {
    world.use_url(&front.url());
    let station = world.station("sql01", &[]);
    station.step("count", "seq 400000; exit 3");
    assert!(world.run(&["run", "count"]).exits(3) == numbers(400_000));
    station
}

/// Control's and the station's own checks both fail, and say `why`.
#[track_caller]
fn neither_gets_through(world: &World, station: &Station, why: &str) {
    let mut elsewhere = Station::new(world, "sql01");
    elsewhere.launcher.clone_from(&station.launcher);
    for outcome in [world.run(&["doctor"]), elsewhere.run(&["check", "--allow-root"])] {
        let said = outcome.exits(1) + &outcome.stderr;
        assert!(said.contains(why) && !said.contains("wrong-secret"), "{said}");
    }
}

#[test]
fn the_loop_runs_through_nginx_under_a_sub_path_only_for_those_who_trust_its_ca() {
    let mut world = World::new();
    let ca = make_certificates(&world);
    let front = nginx_for_one(&world, "");
    set(&mut world, &[("CURL_CA_BUNDLE", &ca)]);
    let station = whole_loop(&world, &front);
    set(&mut world, &[]);
    neither_gets_through(&world, &station, "CURL_CA_BUNDLE");
}

#[test]
fn when_a_wrong_clock_makes_tls_fail_the_error_names_the_date() {
    let mut world = World::new();
    let ca = make_certificates(&world);
    let front = nginx_for_one(&world, "");
    set(&mut world, &[("CURL_CA_BUNDLE", &ca)]);
    world.use_url(&front.url());
    let mut station = world.enrol("sql01");
    let in_1970 = ["faketime", "--exclude-monotonic", "1970-01-02 12:00:00"];

    let mut control = world.command(in_1970[0].as_ref());
    control.env("HELIOGRAPH_HOME", &world.home).args(&in_1970[1..]).arg(&world.programs.control).args(["run", "env"]);
    Process::spawn(&mut control).finish().says(254, "this machine's clock says 1970-01-02");
    // Only curl believes faketime here: the static binary that names the date reads the real one.
    station.launcher.splice(0..0, in_1970.map(PathBuf::from));
    let said = station.run(&["check", "--allow-root"]).exits(1);
    assert!(said.contains("not yet valid") && said.contains("this machine's clock says"), "{said}");
}

/// Starts the station as each shipped service does, with `world`'s variables only in the services' settings file.
fn runs_under_the_services(world: &World, mut station: Station) {
    station.kill();
    let directory = station.directory.display().to_string();
    let unit = fs::read_to_string(repository().join("station/heliograph-station.service")).unwrap();
    let unit =
        unit.replace("/opt/heliograph-station", &directory).replace("/etc/default", &format!("{directory}/default"));
    station.write("heliograph-station.service", &unit);
    fs::copy(&world.programs.script, station.path("heliograph-station")).unwrap();
    let mut verify = world.command("systemd-analyze".as_ref());
    let verdict = Process::spawn(verify.arg("verify").arg(station.path("heliograph-station.service"))).finish();
    assert!(!(verdict.ok() + &verdict.stderr).contains("heliograph-station.service"), "{}", verdict.stderr);

    let value = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let settings = value("EnvironmentFile=-");
    let variables: String =
        station.environment.split_off(2).iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    fs::create_dir(station.path("default")).unwrap();
    fs::write(settings, format!("{variables}STATION_OPTIONS=--allow-root\nSTATION_DIRECTORY={directory}\nSTATION_PID={directory}/pid\nSTATION_LOG=log\n")).unwrap();

    // No systemd is running, so the shell stands in for it.
    station.launcher = vec!["sh".into()];
    let service =
        Process::spawn(&mut station.command(&["-ac", &format!(". {settings}; exec {}", value("ExecStart="))]));
    world.ok(&["stop"]);
    service.finish().ok();

    station.set("STATION_DEFAULTS", settings);
    let init = repository().join("station/heliograph-station.init").display().to_string();
    station.run(&[&init, "start"]).ok();
    let ran = world.run(&["run", "tools", "--wait", "60s"]);
    station.run(&[&init, "stop"]).ok();
    ran.ok();
}

#[test]
fn the_loop_runs_through_caddy_under_a_sub_path() {
    let mut world = World::new();
    let ca = make_certificates(&world);
    let [certificate, key] = ["fullchain.pem", "privkey.pem"].map(|name| world.path(name).display().to_string());
    let words = ["usr/bin/caddy", "run", "--adapter", "caddyfile", "--config", "settings"];
    let front = Server::start(&world, "caddy", &words, |address| {
        let site = format!("https://{address} {{\nbind {FRONT}\ntls {certificate} {key}");
        let site = shipped("Caddyfile", &[("relay.example.org {", &site), ("127.0.0.1:8080", &world.address)]);
        format!("{{\nadmin off\nauto_https off\nocsp_stapling off\n}}\n{site}")
    });
    set(&mut world, &[("SSL_CERT_FILE", &ca)]);
    whole_loop(&world, &front);
}

#[test]
fn both_ends_trust_the_systems_ca_store() {
    let mut world = World::new();
    fs::create_dir(world.path("store")).unwrap();
    fs::copy(make_certificates(&world), world.path("store/ca-certificates.crt")).unwrap();
    // The program sees the test's store in place of the system's, in a namespace of its own.
    let wrap = |program: &Path| -> PathBuf {
        let (wrapper, store) = (world.path(&program.file_name().unwrap().to_string_lossy()), world.path("store"));
        let inside = format!(r#"mount --bind "{}" /etc/ssl/certs && exec "$0" "$@""#, store.display());
        fs::write(&wrapper, format!("#!/bin/sh\nexec unshare -rm sh -c '{inside}' '{}' \"$@\"\n", program.display()))
            .unwrap();
        fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();
        wrapper
    };
    if Process::spawn(&mut Command::new(wrap(Path::new("true")))).finish().code != Some(0) {
        return eprintln!("skipped: this user cannot make a mount namespace");
    }
    (world.programs.control, world.programs.script) = (wrap(&world.programs.control), wrap(&world.programs.script));
    whole_loop(&world, &nginx_for_one(&world, ""));
}

#[test]
fn the_loop_runs_through_a_forward_proxy_that_demands_a_password() {
    let mut world = World::new();
    let ca = make_certificates(&world);
    let front = nginx_for_one(&world, &format!("allow {PROXY_SOURCE}; deny all;"));
    let proxy = Server::start(&world, "tinyproxy-bin", &["usr/bin/tinyproxy", "-d", "-c", "settings"], |address| {
        let [port, allowed] = [address, &front.address].map(|address| address.rsplit(':').next().unwrap());
        format!("Listen {FRONT}\nPort {port}\nBind {PROXY_SOURCE}\nConnectPort {allowed}\nBasicAuth ada open-sesame\n")
    });
    let [right, wrong] =
        ["open%2Dsesame", "wrong-secret"].map(|password| format!("http://ada:{password}@{}", proxy.address));
    set(&mut world, &[("CURL_CA_BUNDLE", &ca), ("https_proxy", &right), ("no_proxy", "example.org")]);
    runs_under_the_services(&world, whole_loop(&world, &front));
    let station = Station::new(&world, "sql01");

    set(&mut world, &[("CURL_CA_BUNDLE", &ca), ("HTTPS_PROXY", &wrong)]);
    neither_gets_through(&world, &station, "cannot get through the proxy");
    // A SOCKS proxy is tried too, and this one hangs up.
    let rude = TcpListener::bind((FRONT, 0)).unwrap();
    let socks = rude.local_addr().unwrap();
    let (greeted, greetings) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        rude.incoming().flatten().try_for_each(|mut client| {
            let mut version = [0];
            greeted.send(client.read_exact(&mut version).map(|()| version[0]).ok())
        })
    });
    set(&mut world, &[("CURL_CA_BUNDLE", &ca), ("all_proxy", &format!("socks5h://{socks}"))]);
    neither_gets_through(&world, &station, "proxy");
    assert!(greetings.try_iter().filter(|version| *version == Some(5)).count() >= 2);
    // Going round the proxy meets nginx's refusal.
    for exempt in [FRONT, "localhost, 127.0.0.0/24"] {
        set(&mut world, &[("CURL_CA_BUNDLE", &ca), ("all_proxy", &right), ("NO_PROXY", exempt)]);
        neither_gets_through(&world, &station, "403");
    }
    assert!(proxy.process.stdout().contains(&format!("CONNECT {}", front.address)));
}

#[test]
fn a_station_takes_a_client_certificate_from_curl_conf() {
    let mut world = World::new();
    let ca = make_certificates(&world);
    let front = nginx_for_one(&world, &format!("ssl_client_certificate {ca}; ssl_verify_client on;"));
    set(&mut world, &[("CURL_CA_BUNDLE", &ca)]);
    world.use_url(&front.url());
    let code = world.ok(&["plant", "sql01"]);
    world.use_url(&world.url());

    let mut station = Station::new(&world, "sql01");
    station.run(&["enrol", code.trim()]).says(1, "400");
    station.write("curl.conf", "cert = ../fullchain.pem\nkey = ../privkey.pem\n");
    station.run(&["enrol", code.trim()]).ok();
    station.step("hello", "echo hello");
    station.start(&[]);
    assert_eq!(world.ok(&["run", "hello"]), "hello\n");
}

#[test]
fn a_log_arrives_whole_though_its_relay_and_that_relays_disk_are_destroyed_mid_run() {
    let mut world = World::new();
    let ca = make_certificates(&world);
    let start_shard = |index: usize| {
        world.address = "127.0.0.2:0".into();
        world.relay_settings.push(("SPOOL".into(), world.path(&format!("spool{index}")).display().to_string()));
        world.start_relay();
        (world.address.clone(), world.relay.take().unwrap(), world.path(&format!("spool{index}")))
    };
    let mut shards: Vec<_> = (0..3).map(start_shard).collect();
    let examples = ["192.0.2.1:8080", "192.0.2.2:8080", "192.0.2.3:8080"];
    let relays: Vec<_> = examples.into_iter().zip(shards.iter().map(|shard| shard.0.as_str())).collect();
    let front = nginx(&world, "nginx-shards.conf", &relays, "");
    set(&mut world, &[("CURL_CA_BUNDLE", &ca)]);
    world.use_url(&front.url());

    // A refusal is logged with its station, by the relay that the station belongs to.
    let queues = format!("{}/v1/payments/other[10-49]{{,~0123}}/{{c2s,s2c}}", front.url());
    Process::spawn(world.command(Path::new("curl")).args(["-s", &queues])).finish().ok();
    let refusals = |name: &str| shards.iter().map(|shard| shard.1.stdout().matches(name).count()).collect::<Vec<_>>();
    eventually("every refusal is logged", || refusals("\"other").iter().sum::<usize>() == 160);
    assert!(!refusals("\"other").contains(&0), "a relay has no station");
    assert!((10..50).all(|number| refusals(&format!("\"other{number}")).contains(&4)), "a station is on two relays");

    let station = world.station("sql01", &[]);
    let wait_for = |name| format!("until [ -e '{}' ]; do sleep 0.05; done", station.path(name).display());
    station
        .step("count", &format!("seq 10; {}; seq 11 300000; {}; seq 300001 400000", wait_for("go"), wait_for("end")));
    let mut run = world.spawn(&["run", "count"]);
    run.wait_for_stdout("10\n");

    // With control stopped, what the station sends next is on the relay's disk and nowhere nearer to control.
    run.signal(rustix::process::Signal::STOP);
    station.write("go", "");
    let holds_log = |spool: &Path| e2e::files_under(&spool.join("bodies")).len() > 1;
    eventually("a relay holds part of the log", || shards.iter().any(|shard| holds_log(&shard.2)));
    let (_, relay, spool) = shards.remove(shards.iter().position(|shard| holds_log(&shard.2)).unwrap());
    drop(relay);
    fs::remove_dir_all(spool).unwrap();
    station.write("end", "");
    run.signal(rustix::process::Signal::CONT);
    assert!(run.finish().ok() == numbers(400_000));
}
