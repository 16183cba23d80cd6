//! `heliograph-seal`: everything that a station or a pipeline does with keys, and no networking.

mod verbs;

fn main() -> std::process::ExitCode {
    verbs::PROGRAM.main(std::env::args_os().skip(1))
}
