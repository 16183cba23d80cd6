//! Workers that read in turn, work at once, and write in the order in which they read.
//!
//! A span stays with one thread from read to write, so it stays in that core's cache.

use std::io::PipeWriter;
use std::sync::{Condvar, Mutex};
use std::thread;

use super::Output;
use crate::{Failure, Result};

/// Each worker holds a span, so this bounds memory.
const MAX_WORKERS: usize = 4;
/// Data is read to the start of a page: on some processors the kernel copies four times slower to just past one.
const PAGE: usize = 4096;

pub(super) struct Turns<'o, R> {
    reading: Mutex<(R, u64)>,
    writing: Mutex<Writing<'o>>,
    written: Condvar,
}

/// A place in the order of writing.
pub(super) struct Turn(u64);

struct Writing<'o> {
    output: &'o mut Output,
    next: u64,
    failure: Option<Failure>,
    stopper: Option<PipeWriter>,
}

impl<'o, R: Send> Turns<'o, R> {
    /// Calls `step` over and over on each worker until it returns `None`. Returns the failure that
    /// comes first in the stream, and drops `stopper` as soon as there is one. Each worker has a
    /// buffer of `buffer_size` bytes, in which `step` reads data to the offset `data_at`.
    pub fn run(
        reader: R,
        output: &'o mut Output,
        (buffer_size, data_at): (usize, usize),
        stopper: PipeWriter,
        step: impl Fn(&Self, &mut [u8]) -> Option<()> + Sync,
    ) -> Result<()> {
        super::input::widen_pipe(&output.file);
        let writing = Mutex::new(Writing { output, next: 0, failure: None, stopper: Some(stopper) });
        let turns = Self { reading: Mutex::new((reader, 0)), writing, written: Condvar::new() };
        let work = || {
            let mut memory = vec![0; buffer_size + PAGE];
            let start = memory[data_at..].as_ptr().align_offset(PAGE).min(PAGE);
            while step(&turns, &mut memory[start..][..buffer_size]).is_some() {}
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS) {
                // A thread that cannot be had only costs speed.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        turns.writing.into_inner().unwrap().failure.map_or(Ok(()), Err)
    }

    /// Reads while no other worker does. `None` at the end of the stream.
    pub fn read<T>(&self, read: impl FnOnce(&mut R) -> Result<Option<T>>) -> Option<(Turn, Result<T>)> {
        let (reader, taken) = &mut *self.reading.lock().unwrap();
        let result = read(reader).transpose()?;
        *taken += 1;
        Some((Turn(*taken - 1), result))
    }

    /// Waits for `turn`, then writes or fails. `None` once the stream has failed.
    pub fn write(&self, turn: Turn, bytes: Result<&[u8]>) -> Option<()> {
        let waiting = |writing: &mut Writing<'_>| writing.next != turn.0 && writing.failure.is_none();
        let mut writing = self.written.wait_while(self.writing.lock().unwrap(), waiting).unwrap();
        if writing.failure.is_none() {
            writing.failure = bytes.and_then(|bytes| writing.output.put(bytes)).err();
            writing.next += 1;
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
