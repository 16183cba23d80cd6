//! A link message, sealed and framed for the relay.

use std::ops::Deref;

use seal_core::envelope::{MIN_BUFFER, OVERHEAD, Seed};
use seal_core::framing::{Post, post_len};
use seal_core::link::{Outbox, Outgoing, Place};
use seal_core::{Identity, PublicIdentity};

use crate::{Failure, Result};

/// The body of a post. Using one again spares a release's allocator mapping two mebibytes afresh.
#[derive(Default)]
pub struct PostBody {
    frame: Vec<u8>,
    text: Vec<u8>,
}

impl PostBody {
    /// Seals `message` in one frame.
    pub fn seal(
        mut self,
        message: &Outgoing,
        (me, to): (&Identity, &PublicIdentity),
        place: &Place,
        outbox: &dyn Outbox,
    ) -> Result<Self> {
        self.frame.resize((message.padded_len() + OVERHEAD).max(MIN_BUFFER), 0);
        self.text.clear();
        self.text.reserve_exact(post_len(message.seq(), message.sealed_len(place, to, self.frame.len())));
        let Ok(post) = Post::new(message.seq(), self.text);
        let sealed = message.seal((me, to), place, outbox, Seed::new(&mut crate::rng()), &mut self.frame, post);
        let Ok(text) = sealed
            .map_err(|error| Failure::new(format_args!("cannot seal a message to {}: {error:?}", to.fingerprint())))?
            .finish();
        Ok(Self { text, ..self })
    }
}

impl Deref for PostBody {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.text
    }
}
