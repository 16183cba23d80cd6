//! Sealing and opening a stream of any length on several cores, in constant memory.

mod input;
mod output;
mod progress;
mod turns;

use std::io;
use std::time::Duration;

use embedded_io_adapters::std::FromStd;
pub use input::Input;
pub(crate) use input::widen_pipe;
use memmap2::MmapMut;
pub use output::Output;
use seal_core::envelope::{Context, MAX_SPAN, OVERHEAD, SealError, Sealer, Seed, Slot};
use seal_core::envelope::{Data, OpenError, Opener, Refusal, SealedSpan};
use seal_core::{Identity, PublicIdentity};
use turns::Turns;

use crate::{Failure, Result};

/// The data under one signature: enough to hide the signature's cost, and little enough to stay in cache.
const SPAN: usize = 512 << 10;
/// How long data waits for more before its span is ended early.
const LINGER: Duration = Duration::from_millis(100);

/// Seals all of `input` to `output`.
pub fn seal(
    me: &Identity,
    recipients: &[PublicIdentity],
    label: &str,
    input: Input,
    output: &mut Output,
) -> Result<()> {
    output.follow(&input, "sealed")?;
    let name = output.name().to_owned();
    let failed = |error| match error {
        SealError::Io(error) => Output::failure(&name, error),
        SealError::WeakRecipient => Failure::new(error).next("ask its owner for the public key again"),
        _ => Failure::misuse(error),
    };
    // A short input is sealed here, with no threads and no large buffer.
    let mut start = vec![0; 64 << 10];
    let (length, ended) = input.source().gather(&mut start, LINGER)?;
    let mut frame = vec![0; length + OVERHEAD + seal_core::envelope::MIN_BUFFER];
    let (context, seed) = (Context::Stream { label }, Seed::new(&mut crate::rng()));
    let mut sealer = Sealer::new(me, recipients, &context, seed, &mut frame, FromStd::new(output)).map_err(failed)?;
    sealer.write(&start[..length]).map_err(failed)?;
    if ended {
        return sealer.finish().map(drop).map_err(failed);
    }

    let (slots, output) = sealer.parallel().map_err(failed)?;
    Turns::run(input, (slots, false), output.inner_mut(), (SPAN + OVERHEAD, Slot::DATA_AT), |turns, buffers| {
        turns.take(
            buffers,
            |mut source, (slots, ended), buffer| {
                if *ended {
                    return Ok(None);
                }
                let length;
                (length, *ended) = source.gather(&mut Slot::data_area(buffer)[..SPAN], LINGER)?;
                Ok(slots.take(*ended).map(|slot| (slot, buffer, length)))
            },
            |(slot, buffer, length)| slot.seal(buffer, length).map_err(Failure::new),
            |both| Slot::seal_both(both).map(|frame| frame.map_err(Failure::new)),
        )
    })
}

/// Opens all of `input` to `output`, which receives only verified bytes.
pub fn open(me: &Identity, from: &PublicIdentity, label: &str, input: Input, output: &mut Output) -> Result<()> {
    output.follow(&input, "opened")?;
    let name = input.name().to_owned();
    let failed = |error: OpenError<io::Error>| match error {
        OpenError::Io(error) => Failure::io("read", &name, &error),
        OpenError::Refused(refusal) => refused(refusal, me, from),
    };
    let mut buffer = pages(MAX_SPAN + OVERHEAD)?;
    let (mut opener, first) = Opener::new(me, from, label, &mut input.source(), &mut buffer).map_err(failed)?;
    output.put(&first)?;
    if opener.is_at_end() {
        return Ok(());
    }
    drop(buffer);

    Turns::run(input, opener.parallel(), output, (MAX_SPAN + OVERHEAD, 0), |turns, buffers| {
        let released = |opened: Result<_, Refusal>| opened.map(Data::into_inner).map_err(|why| failed(why.into()));
        turns.take(
            buffers,
            |mut source, spans, buffer| spans.read(&mut source, buffer).map_err(failed),
            |span| released(span.open()),
            |both| SealedSpan::open_both(both).map(released),
        )
    })
}

/// A buffer that starts on a page, and costs time and memory only as it is used. A release's allocator clears it all.
fn pages(length: usize) -> Result<MmapMut> {
    MmapMut::map_anon(length)
        .map_err(|error| Failure::new(format_args!("cannot get memory: {error}")).next("raise this process's limit"))
}

fn refused(refusal: Refusal, me: &Identity, from: &PublicIdentity) -> Failure {
    let next = match refusal {
        Refusal::NotSealed => "give the output of `heliograph-seal seal`".into(),
        Refusal::Mangled => {
            "seal it again with --out FILE, and move it as binary; PowerShell's `>` and `|` do this".into()
        }
        Refusal::UnknownVersion(_) => "upgrade heliograph-seal".into(),
        Refusal::NotForMe => {
            format!("--identity is {}; it must be a key that the sender gave to --to", me.public().fingerprint())
        }
        Refusal::WrongSender(_) if from == me.public() => "--from is your own key; give the sender's public key".into(),
        Refusal::WrongSender(_) => format!("--from is {}; check which key the sender used", from.fingerprint()),
        Refusal::WrongContext(_) => "give the --context that it was sealed with".into(),
        _ => String::from("get another copy from the sender"),
    };
    Failure::new(format_args!("cannot open the stream: {refusal}")).next(next)
}
