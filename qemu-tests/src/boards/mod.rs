//! The bare-metal targets.

mod envelope;
mod image;
mod modem;
mod station;

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};

use crate::{Check, Figures, within};

#[derive(Clone, Copy)]
struct Board {
    target: &'static str,
    qemu: &'static [&'static str],
}

const M4: Board = Board { target: "thumbv7em-none-eabihf", qemu: &["qemu-system-arm", "-M", "mps2-an386"] };
const BOARDS: [Board; 3] = [
    M4,
    Board { target: "thumbv6m-none-eabi", qemu: &["qemu-system-arm", "-M", "microbit"] },
    Board {
        target: "riscv32imac-unknown-none-elf",
        qemu: &["qemu-system-riscv32", "-M", "virt", "-cpu", "rv32,zkr=true", "-bios", "none"],
    },
];

/// The limits of docs/embedded.md, for the Cortex-M4.
const ENVELOPE_FLASH: u64 = 36 << 10;
const ENVELOPE_STACK: u64 = 8 << 10;
const SEAL_INSTRUCTIONS: u64 = 13_000_000;
const SEAL_INSTRUCTIONS_WITH_TABLES: u64 = 10_500_000;
const STATION_FLASH: u64 = 64 << 10;
/// On every board. Only the micro:bit comes near it.
const SPARE_RAM: u64 = 1 << 10;

pub fn checks(build: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Check> {
    let mut checks = vec![];
    for board in BOARDS.into_iter().filter(|board| is_wanted(board.target)) {
        let mut add = |name, program: &str, run: fn(Board, &Path) -> Figures| {
            let image = build.join(board.target).join("images").join(program);
            checks.push(Check::new(board.target, name, move || run(board, &image)));
        };
        add("station", "station", |board, image| {
            let (stack, spare) = station::serves(board, image);
            assert!(spare >= SPARE_RAM, "only {spare} bytes of RAM are spare");
            let flash = within("flash", image::flash(image), board.limit(STATION_FLASH));
            Figures { flash, stack: Some(stack), note: format!("{spare} bytes of RAM spare"), ..Figures::default() }
        });
        add("open, and seal 64 KiB", "footprint", |board, image| {
            let figures = envelope::measure(board, image);
            within("flash", figures.flash.unwrap(), board.limit(ENVELOPE_FLASH));
            within("stack", figures.stack.unwrap(), board.limit(ENVELOPE_STACK));
            within("sealing", figures.instructions.unwrap(), board.limit(SEAL_INSTRUCTIONS));
            figures
        });
        if board.target == M4.target {
            add("the same with tables", "footprint-tables", |board, image| {
                let figures = envelope::measure(board, image);
                within("sealing", figures.instructions.unwrap(), SEAL_INSTRUCTIONS_WITH_TABLES);
                figures
            });
            add("C example", "c-example", envelope::c_example);
            add("panic sites", "station-panic-sites", |_, image| image::check_panic_sites(image));
        }
    }
    checks
}

/// Runs a firmware for a person to try, with a modem that reaches `relay`. `None` if `target` is not a board's.
pub fn run_by_hand(target: &str, image: &Path, relay: &str) -> Option<io::Result<ExitStatus>> {
    let mut qemu = BOARDS.iter().find(|board| board.target == target)?.command(image, Path::new("."));
    modem::attach(qemu.args(["-monitor", "none"]), relay);
    Some(qemu.status())
}

impl Board {
    /// QEMU running `image`, whose semihosting files are in `directory`.
    fn command(self, image: &Path, directory: &Path) -> Command {
        let mut command = Command::new(self.qemu[0]);
        command.args(&self.qemu[1..]).args(["-display", "none", "-semihosting", "-kernel"]).arg(image);
        command.current_dir(directory);
        command
    }

    fn limit(self, for_m4: u64) -> u64 {
        if self.target == M4.target { for_m4 } else { u64::MAX }
    }
}
