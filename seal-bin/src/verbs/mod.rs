//! The verbs of `heliograph-seal`.

mod identity;
mod pipeline;

use seal_bin::cli::{Flag, Program};

pub const PROGRAM: Program = Program {
    name: "heliograph-seal",
    about: "Signs then encrypts streams, and keeps a heliograph station's mailbox. It does no networking.",
    verbs: &[identity::KEYGEN, identity::PUBLIC, identity::FINGERPRINT, pipeline::SEAL, pipeline::OPEN],
};

const IDENTITY: Flag = Flag::with("identity", "KEY", "your key file").short('i');
