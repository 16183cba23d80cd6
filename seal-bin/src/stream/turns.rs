//! Workers that read in turn, work at once, and write in the order in which they read.
//!
//! A span stays with one thread from read to write, so it stays in that core's cache.

use std::io::PipeWriter;
use std::sync::{Condvar, Mutex};
use std::thread;

use memmap2::MmapMut;

use super::input::Source;
use super::{Input, Output, pages};
use crate::{Failure, Result};

/// Each worker holds two spans, so this bounds memory.
const MAX_WORKERS: usize = 4;
/// Data is read to the start of a page: on some processors the kernel copies four times slower to just past one.
const PAGE: usize = 4096;

pub(super) struct Turns<'o, S> {
    reading: Mutex<Reading<S>>,
    writing: Mutex<Writing<'o>>,
    written: Condvar,
}

struct Reading<S> {
    input: Input,
    /// Where the stream stands.
    state: S,
    turns_taken: u64,
}

struct Writing<'o> {
    output: &'o mut Output,
    turn: u64,
    failure: Option<Failure>,
    stopper: Option<PipeWriter>,
}

impl<'o, S: Send> Turns<'o, S> {
    /// Calls `step` over and over on each worker until it returns `None`, and returns the failure that comes first in
    /// the stream. Each worker has two buffers of `buffer_size` bytes, in which data is read to the offset `data_at`.
    pub fn run(
        mut input: Input,
        state: S,
        output: &'o mut Output,
        (buffer_size, data_at): (usize, usize),
        step: impl Fn(&Self, [&mut [u8]; 2]) -> Option<()> + Sync,
    ) -> Result<()> {
        super::input::widen_pipe(&output.file);
        let turns = Self {
            writing: Mutex::new(Writing { output, turn: 0, failure: None, stopper: Some(input.stopper()?) }),
            reading: Mutex::new(Reading { input, state, turns_taken: 0 }),
            written: Condvar::new(),
        };
        let buffers = || -> Result<_> { Ok([pages(PAGE + buffer_size)?, pages(PAGE + buffer_size)?]) };
        let work = |mut buffers: [MmapMut; 2]| {
            while step(&turns, buffers.each_mut().map(|pages| &mut pages[PAGE - data_at..][..buffer_size])).is_some() {}
        };
        let own = buffers()?;
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS) {
                // A worker that cannot be had only costs speed.
                let _ = buffers().map(|buffers| thread::Builder::new().spawn_scoped(scope, || work(buffers)));
            }
            work(own);
        });
        turns.writing.into_inner().unwrap().failure.map_or(Ok(()), Err)
    }

    /// Reads two spans, and writes what `both` makes of them. A span whose partner is late, bad or missing goes to
    /// `one`. `None` once the stream has ended or failed.
    pub fn take<'b, T>(
        &self,
        [buffer, other_buffer]: [&'b mut [u8]; 2],
        read: impl Fn(Source<'_>, &mut S, &'b mut [u8]) -> Result<Option<T>>,
        one: impl Fn(T) -> Result<&'b [u8]>,
        both: impl Fn([T; 2]) -> [Result<&'b [u8]>; 2],
    ) -> Option<()> {
        let alone = |turn, span: Option<Result<T>>| span.map_or(Some(()), |span| self.write(turn, span.and_then(&one)));
        let (turn, first, second) = {
            let Reading { input, state, turns_taken } = &mut *self.reading.lock().unwrap();
            let (turn, mut first) = (*turns_taken, Some(read(input.source(), state, buffer).transpose()?));
            let second = match first {
                Some(Ok(_)) => read(input.source_or(&mut || _ = alone(turn, first.take())), state, other_buffer),
                _ => Ok(None),
            };
            let second = second.transpose();
            *turns_taken += 1 + u64::from(second.is_some());
            (turn, first, second)
        };
        match (first, second) {
            (Some(Ok(first)), Some(Ok(second))) => {
                (turn..).zip(both([first, second])).try_for_each(|(turn, bytes)| self.write(turn, bytes))
            }
            (first, second) => alone(turn, first).and_then(|()| alone(turn + 1, second)),
        }
    }

    /// Waits for `turn`, then writes. `None` once the stream has failed.
    fn write(&self, turn: u64, bytes: Result<&[u8]>) -> Option<()> {
        let waiting = |writing: &mut Writing<'_>| writing.turn != turn && writing.failure.is_none();
        let mut writing = self.written.wait_while(self.writing.lock().unwrap(), waiting).unwrap();
        if writing.failure.is_none() {
            writing.failure = bytes.and_then(|bytes| writing.output.put(bytes)).err();
            writing.turn += 1;
        }
        let failed = writing.failure.is_some();
        if failed {
            writing.stopper = None;
        }
        drop(writing);
        self.written.notify_all();
        (!failed).then_some(())
    }
}
