//! What users have stored must open in every later release. Each archive here was written by one
//! version of the formats, and is never changed. Its keys are for these tests only.
//!
//! When a format changes, add an archive: `cargo test --test stored -- --ignored`.

use std::fs;
use std::path::PathBuf;

use e2e::{Process, Station, World, repository};

const ARCHIVES: [&str; 1] = ["formats-1.tar.gz"];
/// The longest that a relay keeps a message. The stored request lasts as long.
const TEN_YEARS: &str = "3650d";

fn archive(name: &str) -> PathBuf {
    repository().join("e2e/tests/stored").join(name)
}

fn sh(world: &World, script: &str) -> String {
    Process::spawn(world.command("sh".as_ref()).args(["-ec", script]).arg(&world.programs.seal)).finish().ok()
}

fn unpacked(name: &str) -> (World, Station) {
    let mut world = World::new();
    world.relay = None;
    sh(&world, &format!("rm -r home spool; tar --no-same-owner -xzf {}", archive(name).display()));
    world.relay_settings = vec![
        ("ESTATES".into(), format!("payments:{}", world.ok(&["public"]).trim())),
        ("RETENTION".into(), TEN_YEARS.into()),
    ];
    world.use_url(&world.url());
    let mut station = Station::new(&world, "web-01");
    station.set("RELAY_URL", world.url());
    station.set("RELAY_SEAL_SHA256", &sh(&world, "sha256sum < \"$0\"")[..64]);
    (world, station)
}

fn ids(world: &World) -> Vec<String> {
    fs::read_to_string(world.path("ids")).unwrap().lines().map(String::from).collect()
}

#[test]
fn stored_keys_streams_logs_and_the_relays_spool_open() {
    for name in ARCHIVES {
        let (mut world, _station) = unpacked(name);
        assert_eq!(
            sh(&world, "\"$0\" open --identity web-01/station.key --from control.pub --context kept < stream"),
            "sealed\n"
        );
        assert_eq!(world.ok(&["logs", &ids(&world)[0], "--raw"]), "collected\n");
        // The station is away, so this can only come from the spool, in control's stored epoch.
        world.start_relay();
        assert_eq!(world.ok(&["watch", &ids(&world)[1]]), "uncollected\n");
    }
}

#[test]
fn both_ends_stored_link_state_goes_on_in_its_epoch() {
    for name in ARCHIVES {
        let (mut world, mut station) = unpacked(name);
        fs::remove_dir_all(world.path("spool")).unwrap();
        world.start_relay();
        station.start(&[]);
        assert_eq!(world.ok(&["watch", &ids(&world)[1]]), "uncollected\n");
        assert_eq!(world.ok(&["watch", &ids(&world)[2]]), "unsent\n");
        assert_eq!(station.read("marks"), "collected\nuncollected\nunsent\n");
        assert_eq!(world.json(&["trust", "show"])["entries"][1]["name"], "alice");
    }
}

#[test]
#[ignore = "writes the newest archive, if it does not exist"]
fn write_the_newest_archive() {
    let path = archive(ARCHIVES[ARCHIVES.len() - 1]);
    assert!(!path.exists(), "an archive is never changed: add a name to ARCHIVES");
    let mut world = World::new();
    let mut station = world.station("web-01", &[]);
    station.step("say", "# heliograph-env: WORD\necho $WORD | tee -a marks");
    fs::write(world.path("control.pub"), world.ok(&["public"])).unwrap();
    let alice = sh(&world, "\"$0\" keygen --out alice.key >/dev/null; \"$0\" public --identity alice.key");
    world.ok(&["trust", "add", "alice", alice.trim()]);
    let mut sent = vec![world.send(&["say", "WORD=collected"])];
    world.ok(&["watch"]);
    world.ok(&["stop"]);
    station.process.take().unwrap().finish().ok();
    sent.push(world.send(&["say", "WORD=uncollected"]));
    station.run(&["--allow-root", "--once"]).ok();

    // The last request is sent past an empty relay, so that the log before it stays uncollected.
    world.relay = None;
    fs::rename(world.path("spool"), world.path("kept")).unwrap();
    world.start_relay();
    sent.push(world.send(&["say", "WORD=unsent", "--expires", TEN_YEARS]));
    world.relay = None;
    fs::write(world.path("ids"), sent.join("\n")).unwrap();
    let script = "rm -r spool; mv kept spool; sed -i '/^RELAY_SEAL/d' web-01/station.env
        echo sealed | \"$0\" seal --identity home/settings/payments/control.key --to web-01/station.key --context kept > stream";
    sh(
        &world,
        &format!("{script}\ntar --owner=0 --group=0 -czf {} home spool web-01 control.pub stream ids", path.display()),
    );
}
