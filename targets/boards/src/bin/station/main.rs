//! A station with a pump to look after. The same source serves every board.
//!
//! It takes its enrolment code from the file `enrolment-code` on the debugger's host, if there is one.

#![no_std]
#![no_main]

mod steps;

use boards::host::{self, print};
use boards::{Flash, Modem, Noise, Timer, board};
use seal_firmware::{Board, Decimal, Memory, StartError, Station, Storage, Turn, Wait};
use semihosting::process;

#[boards::entry]
fn main() -> ! {
    boards::stack::paint();
    board::init();
    if let Err(error) = run(&mut Memory::new()) {
        say(|| error.explain(&mut print));
        process::exit(1);
    }
    say(|| print(b"stopped"));
    process::exit(0)
}

#[inline(never)]
fn run(memory: &mut Memory) -> Result<(), StartError> {
    let (mut flash, timer) = (Flash, Timer::default());
    // Borrowed where they lie, since `?` would leave a second copy of each on the stack.
    let mut storage = Storage::open(&mut flash, 0..Flash::SIZE);
    let storage = storage.as_mut().map_err(|error| *error)?;
    enrol(storage)?;
    let board = Board {
        transport: &mut Modem(&timer),
        clock: &timer,
        entropy: &mut Noise,
        version: env!("CARGO_PKG_VERSION"),
        architecture: board::ARCHITECTURE,
    };
    let mut station = Station::start(board, storage, memory, steps::STEPS);
    let station = station.as_mut().map_err(|error| *error)?;
    say(|| {
        print(b"started as ");
        print(&station.fingerprint().text());
    });

    let mut pump = steps::Pump::default();
    loop {
        match station.serve(&mut pump, Wait::ForRequest) {
            Ok(Turn::Stopped) => return Ok(()),
            Ok(Turn::Busy | Turn::Idle) => {}
            Err(trouble) => say(|| trouble.explain(&mut print)),
        }
    }
}

#[inline(never)]
fn enrol(storage: &mut Storage) -> Result<(), StartError> {
    match host::read(c"enrolment-code", &mut [0; 2048]) {
        Some(code) => storage.enrol(str::from_utf8(code).unwrap_or_default(), &mut Noise),
        None => Ok(()),
    }
}

/// Makes a line on the console of what `text` prints.
fn say(text: impl FnOnce()) {
    print(b"station: ");
    text();
    print(b"\n");
}

/// A handler that ignores its argument lets the linker drop every panic's text, and the code that formats it.
#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    if let Some(site) = panic.location().filter(|_| cfg!(feature = "panic-sites")) {
        say(|| {
            [b"panic at ", site.file().as_bytes(), b":", Decimal::new(site.line().into()).digits()]
                .into_iter()
                .for_each(print)
        });
    }
    process::exit(101)
}
