//! Runs the `console` blocks of the README and the manual, in order, against the real programs.
//!
//! A prompt names the machine. `…` in the output shown stands for any text, and a word with `…` in a
//! later command stands for what was really printed there. A command that ends in `&` is left running.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use e2e::{Process, World, repository};

const PAGES: [&str; 4] = ["README.md", "docs/control.md", "docs/station.md", "docs/seal.md"];

fn matches(shown: &str, printed: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    wildmatch::WildMatchPattern::<'…', '\0'>::new(&squeeze(shown)).matches(&squeeze(printed))
}

#[test]
fn the_commands_in_the_manual_do_what_it_shows() {
    let mut world = World::new();
    world.relay = None;
    let bin = world.path("bin");
    fs::create_dir(&bin).unwrap();
    for program in [&world.programs.control, &world.programs.seal, &world.programs.relay] {
        symlink(program, bin.join(program.file_name().unwrap())).unwrap();
    }
    // The tests may be run by root, which the manual's reader is not.
    let shim = format!(
        "#!/bin/sh\ncase $1 in enrol | pin) ;; *) set -- \"$@\" --allow-root ;; esac\nexec {} \"$@\"\n",
        world.programs.script.display()
    );
    fs::write(bin.join("heliograph-station"), shim).unwrap();
    fs::set_permissions(bin.join("heliograph-station"), fs::Permissions::from_mode(0o755)).unwrap();

    let (mut words, mut running, mut count) = (HashMap::<String, String>::new(), Vec::new(), 0);
    let text: String = PAGES.iter().map(|page| fs::read_to_string(repository().join(page)).unwrap()).collect();
    for block in text.split("```console\n").skip(1).map(|block| block.split("```").next().unwrap()) {
        let mut lines = block.lines().peekable();
        let prompt = |line: &str| {
            line.split_once("$ ")
                .filter(|(machine, _)| !machine.contains(' '))
                .map(|(machine, typed)| (machine.to_owned(), typed.to_owned()))
        };
        while let Some((machine, typed)) = lines.next().and_then(prompt) {
            let typed = typed.split("  #").next().unwrap().trim().replace("https://relay.example.com", &world.url());
            let line =
                typed.split(' ').map(|word| words.get(word).map_or(word, String::as_str)).collect::<Vec<_>>().join(" ");
            fs::create_dir_all(world.path(&machine)).unwrap();
            let mut shell = world.command("sh".as_ref());
            shell
                .current_dir(world.path(&machine))
                .env("HOME", world.path(&machine))
                .env("HELIOGRAPH_RELAY_ADDR", &world.address);
            shell.env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
            count += 1;
            if let Some(line) = line.strip_suffix(" &") {
                let mut process = Process::spawn(shell.args(["-c", &format!("exec env {line} 2>&1")]));
                process.wait_for_stdout(if line.contains("heliograph-relay") { "listening" } else { "serving" });
                running.push(process);
                continue;
            }
            let outcome = Process::spawn(shell.args(["-c", &format!("exec 2>&1; {line}")])).finish();
            let printed = String::from_utf8_lossy(&outcome.stdout).replace(&world.url(), "https://relay.example.com");
            let mut rest = printed.lines();
            let mut shows_failure = false;
            while let Some(shown) = lines.next_if(|line| prompt(line).is_none()) {
                let real = rest
                    .find(|real| matches(shown, real))
                    .unwrap_or_else(|| panic!("`{line}` did not print `{shown}`:\n{printed}"));
                let pairs =
                    shown.split_whitespace().zip(real.split_whitespace()).filter(|(shown, _)| shown.contains('…'));
                words.extend(pairs.map(|(shown, real)| (shown.into(), real.into())));
                shows_failure |= shown.contains("was refused");
            }
            assert_eq!(outcome.code == Some(0), !shows_failure, "`{line}`:\n{printed}");
        }
    }
    assert!(count > 30, "only {count} commands were found");
}

#[test]
fn every_test_that_the_security_claims_name_exists() {
    let is_source = |path: &std::path::PathBuf| path.extension().is_some_and(|extension| extension == "rs");
    let files = ["e2e", "relay-tiny", "seal-bin", "seal-core"]
        .iter()
        .flat_map(|name| e2e::files_under(&repository().join(name)));
    let source: String = files.filter(is_source).map(|file| fs::read_to_string(file).unwrap()).collect();
    let page = fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let names: Vec<&str> = page.split('`').skip(1).step_by(2).filter(|word| word.matches('_').count() > 3).collect();
    assert!(names.len() > 30);
    names.iter().for_each(|name| assert!(source.contains(&format!("fn {name}()")), "{name}"));
}

#[test]
fn the_demonstration_runs_a_step_and_leaves_nothing_behind() {
    let world = World::new();
    let scratch = world.path("scratch");
    fs::create_dir(&scratch).unwrap();
    let mut demo = world.command(&repository().join("scripts/demo"));
    let shown =
        Process::spawn(demo.env("HELIOGRAPH_BIN", world.programs.control.parent().unwrap()).env("TMPDIR", &scratch))
            .finish()
            .ok();
    assert!(shown.contains("| == kernel") || shown.contains("| host: "), "{shown}");
    assert!(shown.contains("\"post\""), "{shown}");
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
}
