//! `qemu-tests BUILD [--slow] TARGET...` checks what `qemu-tests/run` has built in `BUILD`, and prints a table.
//! `qemu-tests board TARGET IMAGE HOST:PORT` serves `qemu-tests/board`.

mod boards;
mod desk;
mod linux;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;

/// Most checks spend most of their time waiting.
const AT_ONCE: usize = 3;

/// One row of the table. It fails by panicking.
struct Check {
    target: &'static str,
    name: &'static str,
    run: Box<dyn Fn() -> Figures + Send + Sync>,
}

#[derive(Default)]
struct Figures {
    /// Bytes of flash, or of a Linux binary.
    flash: Option<u64>,
    stack: Option<u64>,
    instructions: Option<u64>,
    note: String,
}

impl Check {
    fn new(target: &'static str, name: &'static str, run: impl Fn() -> Figures + Send + Sync + 'static) -> Self {
        Self { target, name, run: Box::new(run) }
    }
}

/// Fails if `figure` is over its `limit`.
#[track_caller]
fn within(what: &str, figure: u64, limit: u64) -> Option<u64> {
    assert!(figure <= limit, "{what} is {figure}, and its limit is {limit}");
    Some(figure)
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (build, wanted) = (PathBuf::from(arguments.next().unwrap_or_default()), Vec::from_iter(arguments));
    if let (Some("board"), [target, image, relay]) = (build.to_str(), &wanted[..]) {
        let status = boards::run_by_hand(target, image.as_ref(), relay).expect("no board has that target");
        return if status.expect("cannot start QEMU").success() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let is_wanted = |word: &str| wanted.iter().any(|wanted| wanted == word);
    let mut checks = boards::checks(&build, &is_wanted);
    checks.extend(linux::checks(&build, &is_wanted));
    if checks.is_empty() {
        eprintln!("qemu-tests: there is nothing to check\n  next: make qemu");
        return ExitCode::from(2);
    }

    let results = run_all(&checks);
    row(["target", "check", "result", "flash", "stack", "instructions", ""]);
    for (check, figures) in checks.iter().zip(&results) {
        let (result, none) = (if figures.is_some() { "ok" } else { "FAILED" }, Figures::default());
        let Figures { flash, stack, instructions, note } = figures.as_ref().unwrap_or(&none);
        let [flash, stack, instructions] =
            [flash, stack, instructions].map(|n| n.map_or("-".into(), |n| n.to_string()));
        row([check.target, check.name, result, &flash, &stack, &instructions, note]);
    }
    if results.iter().all(Option::is_some) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_all(checks: &[Check]) -> Vec<Option<Figures>> {
    let mut results = Vec::from_iter(checks.iter().map(|_| None));
    let waiting = Mutex::new(checks.iter().zip(&mut results));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((check, result)) = next() {
                    *result = catch_unwind(AssertUnwindSafe(&check.run)).ok();
                    eprintln!("{}: {}: {}", check.target, check.name, if result.is_some() { "ok" } else { "FAILED" });
                }
            });
        }
    });
    results
}

fn row([target, check, result, flash, stack, instructions, note]: [&str; 7]) {
    println!(
        "{}",
        format!("{target:30} {check:22} {result:6} {flash:>8} {stack:>6} {instructions:>12}  {note}").trim_end()
    );
}
