//! A station with a pump to look after. The same source serves every board.
//!
//! It takes its enrolment code from the file `enrolment-code` on the debugger's host, if there is one.

#![no_std]
#![no_main]

mod steps;

use boards::{Flash, Modem, Noise, Timer, board};
use seal_firmware::{Board, Memory, StartError, Station, Storage, Turn, Wait};
use semihosting::io::Read;
use semihosting::{eprintln, fs, process};

#[boards::entry]
fn main() -> ! {
    boards::stack::paint();
    board::init();
    if let Err(error) = run() {
        eprintln!("station: {error}");
        process::exit(1);
    }
    eprintln!("station: stopped");
    process::exit(0)
}

#[inline(never)]
fn run() -> Result<(), StartError> {
    let (mut flash, mut memory, timer) = (Flash, Memory::new(), Timer::default());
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
    let mut station = Station::start(board, storage, &mut memory, steps::STEPS);
    let station = station.as_mut().map_err(|error| *error)?;
    eprintln!("station: started as {}", station.fingerprint());

    let mut pump = steps::Pump::default();
    loop {
        match station.serve(&mut pump, Wait::ForRequest) {
            Ok(Turn::Stopped) => return Ok(()),
            Ok(Turn::Busy | Turn::Idle) => {}
            Err(trouble) => eprintln!("station: {trouble}"),
        }
    }
}

#[inline(never)]
fn enrol(storage: &mut Storage) -> Result<(), StartError> {
    let mut code = [0; 2048];
    match fs::File::open(c"enrolment-code").and_then(|mut file| file.read(&mut code)) {
        Ok(length) => storage.enrol(str::from_utf8(&code[..length]).unwrap_or_default(), &mut Noise),
        Err(_) => Ok(()),
    }
}

/// A handler that ignores its argument lets the linker drop every panic's text, and the code that formats it.
#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    if let Some(site) = panic.location().filter(|_| cfg!(feature = "panic-sites")) {
        eprintln!("station: panic at {}:{}", site.file(), site.line());
    }
    process::exit(101)
}
