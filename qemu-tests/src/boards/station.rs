//! The firmware station, with the real relay and the real `heliograph`.

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::path::Path;

use e2e::proxy::{Proxy, Request};
use e2e::{Process, World, eventually};

use super::{Board, modem};

const STARTED: &str = "station: started as ";

/// Returns the deepest stack, and the least RAM that was spare.
pub fn serves(board: Board, image: &Path) -> (u64, u64) {
    let mut bench = Bench::new(board, image);
    bench.enrols();
    bench.runs_steps_and_refuses_the_rest();
    bench.streams_a_long_log();
    bench.ends_a_step_on_request();
    bench.passes_over_rubbish();
    let before = bench.memory();
    bench.refuses_a_replay_after_a_reset();
    bench.keeps_the_log_of_a_step_that_a_reset_cuts_short();
    bench.outlasts_its_relay();
    let after = bench.memory();
    bench.world.ok(&["stop", "--wait", "90s"]);
    bench.qemu.finish().says(0, "station: stopped");
    (before.0.max(after.0), before.1.min(after.1))
}

struct Bench {
    qemu: Process,
    monitor: PipeWriter,
    /// Between control and the relay, to record requests as the relay's owner could.
    tap: Proxy,
    world: World,
}

impl Bench {
    fn new(board: Board, image: &Path) -> Self {
        let world = World::new();
        let mut qemu = board.command(image, &world.path(""));
        Process::spawn(&mut qemu).finish().says(1, "this board is not enrolled");

        // The longest name makes the longest messages.
        fs::write(world.path("enrolment-code"), world.ok(&["plant", &"pump".repeat(16)])).unwrap();
        let (tap, (commands, monitor)) = (Proxy::start(&world.address), io::pipe().unwrap());
        world.use_url(&tap.url);
        modem::attach(qemu.args(["-monitor", "stdio"]), &world.address);
        Self { qemu: Process::spawn_with(&mut qemu, commands.into()), monitor, tap, world }
    }

    fn enrols(&mut self) {
        self.qemu.wait_for_stderr(STARTED);
        eventually("control has pinned the board", || self.station()["fingerprint"].is_string());
        assert_eq!(self.world.ok(&["run", "meter"]), "0 litres\n");
        let station = self.station();
        self.qemu.wait_for_stderr(&format!("{STARTED}{}\n", station["fingerprint"].as_str().unwrap()));
        assert_eq!((station["actions"].as_bool(), station["scripts"].as_bool()), (Some(true), Some(false)));
    }

    fn runs_steps_and_refuses_the_rest(&self) {
        let world = &self.world;
        let listed = world.ok(&["steps", "--wait", "90s"]);
        assert!(["pump", "action", "LITRES", "Send a 64 KiB test pattern"].iter().all(|word| listed.contains(word)));
        world.run(&["run", "pump", "LITRES=2"]).says(125, "not confirmed");
        world.run(&["run", "meter", "LITRES=2"]).says(125, "variables");
        world.run(&["run", "reboot"]).says(125, "no such step");
        assert_eq!(world.ok(&["run", "--confirm", "pump", "LITRES=2"]), "2 litres\n");

        // The largest request that fits, and one byte more.
        let litres = |digits| format!("LITRES={}", "9".repeat(digits));
        assert!(world.run(&["run", "--confirm", "pump", &litres(379)]).exits(2).starts_with("set LITRES"));
        let refused = world.run(&["run", "--confirm", "pump", &litres(380)]);
        assert!(refused.code != Some(0) && refused.stderr.contains("448 bytes"), "{}", refused.stderr);
    }

    fn streams_a_long_log(&self) {
        let line = |number| format!("{number} the quick brown fox jumps over the lazy dog and pumps on .\n");
        let expected = String::from_iter((1000..2024).map(line));
        assert_eq!(expected.len(), 64 << 10);
        assert!(self.world.ok(&["run", "pattern"]) == expected, "the log differs");
    }

    fn ends_a_step_on_request(&self) {
        self.world.run(&["run", "--timeout", "1s", "monitor"]).exits(124);
        let monitor = self.monitor();
        assert!(self.world.ok(&["steps", "--wait", "90s"]).contains("meter"));
        self.world.ok(&["cancel", "--wait", "90s"]);
        monitor.finish().exits(130);
    }

    fn passes_over_rubbish(&self) {
        for length in [10, 1100, 5000] {
            let body = format!(r#"{{"seq":1,"body":"{}"}}"#, e2e::encode(&crate::desk::sample(length)));
            assert!(self.tap.replay(&self.requests().remove(0).with_body(&body)).contains("202"));
        }
        assert_eq!(self.world.ok(&["run", "meter"]), "2 litres\n");
        assert_eq!(self.station()["station_rubbish"], 3);
    }

    /// A reset empties the meter, so a request that ran again would show there.
    fn refuses_a_replay_after_a_reset(&mut self) {
        let earlier = self.requests().len();
        assert_eq!(self.world.ok(&["run", "--confirm", "pump", "LITRES=5"]), "7 litres\n");
        let recorded = self.requests().split_off(earlier);
        // Without its code, the board has only its flash to go on.
        fs::remove_file(self.world.path("enrolment-code")).unwrap();
        self.reset();
        assert!(!recorded.is_empty() && recorded.iter().all(|request| self.tap.replay(request).contains("202")));
        assert_eq!(self.world.ok(&["run", "meter"]), "0 litres\n");
    }

    fn keeps_the_log_of_a_step_that_a_reset_cuts_short(&mut self) {
        let monitor = self.monitor();
        self.reset();
        assert!(monitor.finish().exits(251).starts_with("0 litres\n"));
    }

    fn outlasts_its_relay(&mut self) {
        self.world.start_relay();
        self.qemu.wait_for_stderr("the relay is out of reach");
        assert_eq!(self.world.ok(&["run", "meter"]), "0 litres\n");
    }

    fn memory(&self) -> (u64, u64) {
        let report = self.world.ok(&["run", "memory"]);
        let mut figures = report.split_whitespace().filter_map(|word| word.parse().ok());
        (figures.next().unwrap(), figures.next().unwrap())
    }

    /// Starts a step that never ends, and waits until its output arrives.
    fn monitor(&self) -> Process {
        let mut monitor = self.world.spawn(&["run", "monitor"]);
        monitor.wait_for_stdout("litres");
        monitor
    }

    fn reset(&mut self) {
        let starts = |qemu: &Process| qemu.stderr().matches(STARTED).count();
        let before = starts(&self.qemu);
        self.monitor.write_all(b"system_reset\n").unwrap();
        eventually("the board has started again", || starts(&self.qemu) > before);
    }

    fn station(&self) -> serde_json::Value {
        self.world.json(&["stations"])[0].take()
    }

    fn requests(&self) -> Vec<Request> {
        self.tap.seen().into_iter().filter(|request| request.posts("c2s")).collect()
    }
}
