//! Sealed streams between architectures.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::thread;

use super::Machine;
use crate::Figures;
use crate::desk::{Desk, sample};

/// The first machine opens what each has sealed, with a key that the sealer made.
pub fn opens_what_all_sealed(all: &[Machine]) -> Figures {
    let (desk, reader) = (Desk::new(), &all[0].programs.seal);
    // Three spans, and a short last one.
    let (long, short) = (sample((2 << 20) + 1001), sample(3000));
    desk.write("long", &long);
    desk.write("short", &short);
    desk.keygen(reader, "reader");
    for Machine { architecture: name, programs, .. } in all {
        desk.keygen(&programs.seal, name);
        desk.ok(&programs.seal, &format!("seal -i {name} --to reader.pub --context day --in long -o {name}.v2"));
        let opened = desk.run(reader, &format!("open -i reader --from {name}.pub --context day --in {name}.v2"));
        opened.ok();
        assert!(opened.stdout == long, "what {name} sealed opens as something else");

        let route = "--estate e --station s --dir c2s --kind request";
        desk.ok(
            &programs.seal,
            &format!("seal -i {name} --peer reader.pub {route} --seq 7 --in short --out {name}.v1"),
        );
        desk.write("answer", [&b"["[..], &desk.read(&format!("{name}.v1")), b"]"].concat());
        let opened = desk.run(reader, &format!("open -i reader --peer {name}.pub {route} --in answer"));
        opened.ok();
        assert!(opened.stdout == [b"7\n", &short[..]].concat(), "what {name} sealed in v1 opens as something else");
    }
    Figures { note: format!("from {} architectures", all.len()), ..Figures::default() }
}

/// Counts what a byte costs to seal, as the difference between two lengths.
///
/// Without NEON, ChaCha20 alone takes 976 operations a block, or 15 a byte, and Poly1305 several more. Without the
/// SHA-2 instructions, SHA-256 takes over 25.
pub fn uses_vector_instructions(machine: &Machine) -> Figures {
    // Past 64 KiB the program takes larger buffers, whose cost would be counted too.
    const EXTRA: u64 = 48 << 10;
    let (desk, seal) = (Desk::new(), &machine.programs.seal);
    desk.keygen(seal, "key");
    let [short, long] = [4096, 4096 + EXTRA].map(|length| {
        desk.write("data", sample(length as usize));
        let mut command = desk.command(seal, "seal -i key --to key.pub --in data");
        // One line for each instruction. QEMU 8.1 renamed the first variable.
        command.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1").env("QEMU_LOG", "exec,nochain");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let count = BufReader::new(child.stderr.take().unwrap()).split(b'\n').count() as u64;
        assert!(child.wait().unwrap().success());
        count
    });
    let each = (long - short) as f64 / EXTRA as f64;
    assert!((3.0..20.0).contains(&each), "sealing takes {each:.1} instructions a byte");
    Figures {
        instructions: Some(long - short),
        note: format!("for 48 KiB more: {each:.1} a byte"),
        ..Figures::default()
    }
}

/// Seals and opens through pipes, with each mebibyte numbered.
pub fn passes_four_gibibytes(machine: &Machine) -> Figures {
    const MEBIBYTES: u64 = 4100;
    let (desk, seal) = (Desk::new(), &machine.programs.seal);
    let numbered = |block: &mut [u8], number: u64| block[..8].copy_from_slice(&number.to_be_bytes());
    desk.keygen(seal, "key");
    let start = |arguments, input| desk.command(seal, arguments).stdin(input).stdout(Stdio::piped()).spawn().unwrap();
    let mut sealer = start("seal -i key --to key.pub", Stdio::piped());
    let mut opener = start("open -i key --from key.pub", sealer.stdout.take().unwrap().into());
    let (mut input, mut output) = (sealer.stdin.take().unwrap(), opener.stdout.take().unwrap());
    thread::spawn(move || {
        let mut block = sample(1 << 20);
        (0..MEBIBYTES).try_for_each(|number| {
            numbered(&mut block, number);
            input.write_all(&block)
        })
    });
    let (mut expected, mut block) = (sample(1 << 20), vec![0; 1 << 20]);
    for number in 0..MEBIBYTES {
        numbered(&mut expected, number);
        output.read_exact(&mut block).unwrap();
        assert!(block == expected, "mebibyte {number} differs");
    }
    assert_eq!(output.read(&mut block).unwrap(), 0);
    assert!(sealer.wait().unwrap().success() && opener.wait().unwrap().success());
    Figures { note: format!("{MEBIBYTES} MiB"), ..Figures::default() }
}
