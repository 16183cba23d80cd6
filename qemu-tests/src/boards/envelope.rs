//! Seal and open on a board, against `heliograph-seal` on this machine.

use std::path::Path;

use e2e::{Process, Programs};

use super::{Board, image};
use crate::Figures;
use crate::desk::{Desk, sample};

/// Runs `targets/boards/src/bin/footprint.rs`.
pub fn measure(board: Board, image: &Path) -> Figures {
    let (desk, seal, log) = (Desk::new(), Programs::default().seal, sample(64 << 10));
    let (me, peer) = (desk.keygen(&seal, "board"), desk.keygen(&seal, "host"));
    desk.write("board.key", e2e::decode(me["secret"].as_str().unwrap()));
    desk.write("peer", e2e::decode(peer["public"].as_str().unwrap()));
    desk.write("log", &log);
    desk.write("text", sample(64));
    desk.ok(&seal, "seal -i host --to board.pub --in text -o request");

    let report = Process::spawn(board.command(image, desk.path()).args(["-icount", "shift=0"])).finish();
    report.ok();
    assert_eq!(desk.read("request.out"), sample(64));
    desk.ok(&seal, "open -i host --from board.pub --in log.sealed -o log.out");
    assert!(desk.read("log.out") == log);

    let figures = Vec::from_iter(report.stderr.split_whitespace().filter_map(|word| word.parse::<u64>().ok()));
    let [open_stack, opening, seal_stack, sealing] = figures[..] else { panic!("the board said {:?}", report.stderr) };
    assert!(opening > 1_000_000 && sealing > opening, "the board's timer is not counting instructions");
    let note = format!("sealing takes {seal_stack} of the stack; opening 64 bytes, {opening} instructions");
    Figures {
        flash: Some(image::flash(image)),
        stack: Some(open_stack.max(seal_stack)),
        instructions: Some(sealing),
        note,
    }
}

/// Runs `targets/c/example`, whose exit code is an `hg_result`.
pub fn c_example(board: Board, image: &Path) -> Figures {
    let (desk, seal) = (Desk::new(), Programs::default().seal);
    let run = |expected| Process::spawn(&mut board.command(image, desk.path())).finish().exits(expected);
    run(0);
    desk.keygen(&seal, "peer");
    desk.keygen(&seal, "stranger");
    desk.write("text", "valve 3 is open\n".repeat(30));
    desk.write("long", sample(2000));
    let sealed = |arguments: &str| desk.run(&seal, &format!("seal {arguments}")).stdout;
    let good = sealed("-i peer --to board.pub --context request --in text");

    let mut altered = good.clone();
    altered[300] ^= 1;
    for (request, result) in [
        (b"plain text".to_vec(), 3),
        (sealed("-i peer --to stranger.pub --context request --in text"), 4),
        (sealed("-i stranger --to board.pub --context request --in text"), 5),
        (sealed("-i peer --to board.pub --context other --in text"), 6),
        (good[..good.len() - 1].to_vec(), 7),
        (altered, 8),
        (sealed("-i peer --to board.pub --context request --in long"), 9),
        (good, 0),
    ] {
        assert!(!desk.path().join("answer").exists());
        desk.write("request", request);
        run(result);
    }
    let answer = desk.ok(&seal, "open -i peer --from board.pub --context answer --in answer");
    assert_eq!(answer, "VALVE 3 IS OPEN\n".repeat(30));
    desk.write("peer.pub", "!".repeat(86));
    run(2);
    Figures { flash: Some(image::flash(image)), ..Figures::default() }
}
