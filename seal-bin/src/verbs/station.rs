//! The verbs that the `heliograph-station` script calls.

use seal_bin::cli::{Args, Flag, Verb, parse_size, print};
use seal_bin::failure::say;
use seal_bin::station::{self, Options};
use seal_bin::{Result, files};

const CARRIER: Flag = Flag::with("carrier", "SCRIPT", "the heliograph-station script, which does the networking");
const ALLOW_ACTIONS: Flag = Flag::switch("allow-actions", "run steps that change things, when the engineer confirms");
const ALLOW_SCRIPTS: Flag = Flag::switch("allow-scripts", "also run scripts that the engineer sends");
const ALLOW_ROOT: Flag = Flag::switch("allow-root", "run steps as root");
const RUN_AS: Flag = Flag::with("run-as", "USER", "when started as root, run steps as this user");

pub const SERVE: Verb = Verb {
    name: "station serve",
    synopsis: "--carrier SCRIPT [OPTIONS]",
    about: "Keep the mailbox of the station in this directory, and run its steps.",
    flags: &[
        CARRIER,
        ALLOW_ACTIONS,
        ALLOW_SCRIPTS,
        ALLOW_ROOT,
        RUN_AS,
        Flag::with("spool", "SIZE", "the most output to keep for one engineer (default 2G)"),
        Flag::switch("once", "exit after serving what is waiting, or after one empty poll"),
    ],
    example: "heliograph-station --allow-actions",
    run: |args| as_station(options(args).and_then(station::serve).map(|()| 0)),
};

pub const ENROL: Verb = Verb {
    name: "station enrol",
    synopsis: "--carrier SCRIPT < CODE",
    about: "Make this directory a station, from the enrolment code on stdin.",
    flags: &[CARRIER],
    example: "heliograph-station enrol - < code.txt",
    run: |args| as_station(enrol(args)),
};

pub const CHECK: Verb = Verb {
    name: "station check",
    synopsis: "--carrier SCRIPT [OPTIONS]",
    about: "Test the station in this directory, and report every problem.",
    flags: &[CARRIER, ALLOW_ACTIONS, ALLOW_SCRIPTS, ALLOW_ROOT, RUN_AS, Flag::switch("json", "report as JSON")],
    example: "heliograph-station check",
    run: |args| station::check(&options(args)?).report(args.has("json")),
};

pub const PIN: Verb = Verb {
    name: "station pin",
    synopsis: "",
    about: "Approve the files in steps/ as they are now, and no others.",
    flags: &[],
    example: "heliograph-station pin",
    run: |args| args.finish().and_then(|()| print(station::pin()?)),
};

pub const SCRIPT: Verb = Verb {
    name: "station script",
    synopsis: "",
    about: "Print the heliograph-station script.",
    flags: &[],
    example: "heliograph-seal station script > heliograph-station && chmod +x heliograph-station",
    run: |args| args.finish().and_then(|()| print(station::SCRIPT)),
};

/// The operator typed `heliograph-station`, so that is who complains.
fn as_station(result: Result<u8>) -> Result<u8> {
    result.or_else(|failure| {
        say("heliograph-station", &failure);
        Ok(failure.code)
    })
}

fn enrol(args: &mut Args) -> Result<u8> {
    let options = options(args)?;
    let code = files::text_from(std::io::stdin(), "the code".as_ref())?;
    say("heliograph-station", station::enrol(&code, options)?);
    Ok(0)
}

fn options(args: &Args) -> Result<Options> {
    args.finish()?;
    Ok(Options {
        carrier: args.required("carrier")?.into(),
        allow_actions: args.has("allow-actions"),
        allow_scripts: args.has("allow-scripts"),
        allow_root: args.has("allow-root"),
        run_as: args.text("run-as")?.map(String::from),
        spool: args.parsed("spool", parse_size)?,
        once: args.has("once"),
    })
}
