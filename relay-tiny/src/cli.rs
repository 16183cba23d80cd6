//! The command line.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use lexopt::prelude::*;

use crate::failure::Failure;
use crate::settings::{Limits, Settings};
use crate::{VERSION, server};

const USAGE: &str = "heliograph-relay [--config FILE] [health | version | --help]";
const HELP: &str = "
Queues sealed messages between heliograph's control and its stations. It speaks plain
HTTP, so put a TLS proxy in front of it. Logs are JSON lines on stdout.

Example:
  HELIOGRAPH_RELAY_ESTATES=\"payments:$(heliograph public)\" heliograph-relay

  --config FILE   read NAME=VALUE lines over the environment, and again on SIGHUP
  health          exit 0 if the relay with these settings answers
  version         print the version

Settings, each with HELIOGRAPH_RELAY_ before its name:
  ESTATES        ESTATE:CONTROL_PUB[:STATION_PUB],...  tokens are grants that these keys sign
                 or ESTATE:CONTROL_TOKEN:STATION_TOKEN,...
  STATIONS       ESTATE:STATION:ROLE:TOKEN,...  in place of ESTATES
  REVOKED        the SHA-256 of each revoked token, in hex
  HOSTED         on: refuse tokens that cover a whole estate
  LEASE_KEY      an Ed25519 public key that signs grants of up to 15 minutes
  ADDR           HOST:PORT to listen on (:8080)
  SPOOL          the directory for messages (~/.local/state/heliograph-relay)
  METRICS_ADDR   HOST:PORT for /metrics, or `public` to serve it on ADDR (off)
  CONFIG         the same as --config

Limits, named likewise, with their defaults:
";
const HEALTH_PATIENCE: Duration = Duration::from_secs(5);

enum Command {
    Serve,
    Health,
    Version,
    Help,
}

/// Runs the relay as its arguments and environment say.
pub fn main() -> ExitCode {
    let result = parse().and_then(|(command, file)| match command {
        Command::Serve => server::run(file),
        Command::Health => health(file.as_deref()),
        Command::Version => print(&format!("heliograph-relay {VERSION}\n")),
        Command::Help => print(&format!("Usage: {USAGE}\n{HELP}{}", Limits::help())),
    });
    let Err(Failure { cause, next, exit_code }) = result else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "heliograph-relay: {cause}\n  next: {next}");
    exit_code.into()
}

/// An argument is never quoted back, since a setting given as one would hold tokens.
fn parse() -> Result<(Command, Option<PathBuf>), Failure> {
    let misuse = |cause| Failure::misuse(cause, format!("usage: {USAGE}"));
    let unknown = || misuse("unknown argument; settings come from the environment or a file");
    let mut file = std::env::var_os("HELIOGRAPH_RELAY_CONFIG").filter(|path| !path.is_empty());
    let (mut parser, mut command) = (lexopt::Parser::from_env(), Command::Serve);
    while let Some(argument) = parser.next().map_err(|_| unknown())? {
        match argument {
            Long("config") => file = Some(parser.value().map_err(|_| misuse("--config needs a file"))?),
            Short('h') | Long("help") => command = Command::Help,
            Short('V') | Long("version") => command = Command::Version,
            Value(word) if word == "version" => command = Command::Version,
            Value(word) if word == "health" => command = Command::Health,
            _ => return Err(unknown()),
        }
    }
    Ok((command, file.map(PathBuf::from)))
}

fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::runtime(format!("cannot write to stdout: {error}"), "send it somewhere else"))
        }
        _ => Ok(()),
    }
}

/// For a container that holds no other program to ask with.
fn health(file: Option<&Path>) -> Result<(), Failure> {
    let address = Settings::read_address(file)?;
    let mut answers = server::resolve("ADDR", &address)?.into_iter().map(ask_health);
    let first = answers.next().unwrap_or(Err(io::ErrorKind::AddrNotAvailable.into()));
    first.or_else(|error| answers.find_map(Result::ok).ok_or(error)).map_err(|error| {
        Failure::runtime(format!("no healthy relay at {address}: {error}"), "start it, or read its log")
    })
}

fn ask_health(mut place: SocketAddr) -> io::Result<()> {
    if place.ip().is_unspecified() {
        place.set_ip(if place.is_ipv6() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() });
    }
    let mut stream = TcpStream::connect_timeout(&place, HEALTH_PATIENCE)?;
    stream.set_read_timeout(Some(HEALTH_PATIENCE))?;
    stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.take(4096).read_to_string(&mut answer)?;
    if answer.contains(r#""ok":true"#) { Ok(()) } else { Err(io::Error::other("something else answered")) }
}
