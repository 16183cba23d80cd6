//! `heliograph`: the engineer's command. It is a library only so that `fuzz/` can reach what reads files.
//!
//! | Module | Holds |
//! |---|---|
//! | `estate`, `peer` | settings: the key, the relay and the pinned stations |
//! | `link` | one link's state on disk, under its lock |
//! | `mailbox`, `http` | carrying that link's messages to and from the relay |
//! | `session`, `fleet` | waiting for answers, from one station or many |
//! | `logs` | the logs that have come back |
//! | `stock` | stock heliograph's stations, which speak v1 |

pub mod estate;
mod fleet;
mod http;
mod link;
pub mod logs;
pub mod mailbox;
pub mod peer;
mod screen;
mod session;
pub mod stock;
mod verbs;

pub fn main() -> std::process::ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    // `heliograph -e prod run` means `heliograph run -e prod`.
    if arguments.len() > 2 && ["-e", "--estate"].iter().any(|flag| arguments[0] == *flag) {
        arguments.rotate_left(2);
    }
    verbs::PROGRAM.main(arguments)
}
