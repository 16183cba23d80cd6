//! What an engineer can ask of this board.

use seal_firmware::{Ended, Log, Mode, Step};

#[derive(Default)]
pub struct Pump {
    /// Since the last reset.
    litres: u32,
}

pub const STEPS: &[Step<Pump>] = &[
    Step { name: "meter", mode: Mode::ReadOnly, description: "Show the litres pumped", vars: &[], run: meter },
    Step { name: "pump", mode: Mode::Action, description: "Pump some water", vars: &["LITRES"], run: pump },
    Step {
        name: "monitor",
        mode: Mode::ReadOnly,
        description: "Read the meter until cancelled",
        vars: &[],
        run: monitor,
    },
    Step { name: "pattern", mode: Mode::ReadOnly, description: "Send a 64 KiB test pattern", vars: &[], run: pattern },
    Step { name: "memory", mode: Mode::ReadOnly, description: "Show the most RAM used", vars: &[], run: memory },
];

fn meter(pump: &mut Pump, log: &mut Log) -> Result<u8, Ended> {
    log.number(pump.litres.into())?;
    log.write(b" litres\n")?;
    Ok(0)
}

fn pump(pump: &mut Pump, log: &mut Log) -> Result<u8, Ended> {
    let Some(&[digit @ b'1'..=b'9']) = log.var("LITRES") else {
        log.write(b"set LITRES to a number from 1 to 9\n")?;
        return Ok(2);
    };
    pump.litres = pump.litres.saturating_add((digit - b'0').into());
    meter(pump, log)
}

fn monitor(pump: &mut Pump, log: &mut Log) -> Result<u8, Ended> {
    loop {
        meter(pump, log)?;
        log.pause(500)?;
    }
}

fn pattern(_: &mut Pump, log: &mut Log) -> Result<u8, Ended> {
    for line in 1000..2024 {
        log.number(line)?;
        log.write(b" the quick brown fox jumps over the lazy dog and pumps on .\n")?;
    }
    Ok(0)
}

fn memory(_: &mut Pump, log: &mut Log) -> Result<u8, Ended> {
    let (stack, spare) = boards::stack::depth_and_spare();
    log.write(b"stack ")?;
    log.number(stack as u64)?;
    log.write(b"\nspare ")?;
    log.number(spare as u64)?;
    log.write(b"\n")?;
    Ok(0)
}
