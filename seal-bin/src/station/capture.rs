//! A step while it runs: reading its output into the log, and ending it when it must end.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use seal_core::link::{Machine, Outcome, Run};

use super::host::{HostStation, Shared, State};
use super::process::Started;
use crate::redact::Redactor;

/// The most output in one record.
pub const MAX_OUTPUT_RECORD: usize = 60 << 10;
/// From TERM to KILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long what a finished step left running may stay silent before the run ends without it.
const STRAGGLER_SILENCE: Duration = Duration::from_secs(2);
/// How long it may keep the run open by writing.
const STRAGGLER_LIFE: Duration = Duration::from_secs(10);
/// How long a step is held up by a full spool that nobody is emptying, before its output is cut.
const PATIENCE: Duration = Duration::from_secs(30);
/// The end of a cut log usually says what went wrong, so this much of it is kept, in room set aside.
const TAIL: usize = 64 << 10;
const TAIL_ROOM: u64 = 256 << 10;

pub struct Running {
    run: Run,
    group: Pid,
    began: Instant,
    timeout: Option<Instant>,
    /// Why it is being ended, and when to use KILL.
    ending: Option<(Outcome, Instant)>,
}

impl Running {
    /// Asks the step's whole process group to end.
    pub fn end(&mut self, outcome: Outcome) {
        if self.ending.is_none() {
            self.ending = Some((outcome, Instant::now() + GRACE));
            // A stopped process acts on TERM only once it continues.
            [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| self.signal(signal));
        }
    }

    /// Acts on a cancellation or a deadline, and returns when to look again.
    pub fn supervise(&mut self, station: &HostStation) -> Option<Instant> {
        let now = Instant::now();
        if station.is_cancelled(&self.run) {
            self.end(Outcome::Cancelled);
        } else if self.timeout.is_some_and(|timeout| now >= timeout) {
            self.end(Outcome::TimedOut);
        }
        match self.ending {
            Some((_, kill_at)) if now >= kill_at => {
                self.signal(Signal::KILL);
                None
            }
            Some((_, kill_at)) => Some(kill_at),
            None => self.timeout,
        }
    }

    /// For its first moments nothing is posted, so that a quick step's whole life fits one message.
    pub fn settling(&self) -> Option<Instant> {
        Some(self.began + Duration::from_millis(15)).filter(|&until| until > Instant::now())
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the group is gone, or has made itself another user's.
        let _ = kill_process_group(self.group, signal);
    }
}

/// Follows `step` on a thread of its own, which answers the request in the end.
pub fn begin(shared: &Arc<Shared>, state: &mut State, run: Run, step: Started, timeout: u32) {
    let began = Instant::now();
    let timeout = (timeout > 0).then(|| began + Duration::from_secs(timeout.into()));
    state.running = Some(Running { run, group: step.group(), began, timeout, ending: None });
    let shared = shared.clone();
    crate::link_thread().spawn(move || follow(&shared, step)).expect("a process could start, so a thread can");
}

fn follow(shared: &Shared, mut step: Started) {
    let mut log = Log { shared, tail: VecDeque::new(), stalled: None };
    let left_behind = thread::scope(|scope| {
        let Ok((exited, notifier)) = io::pipe() else { return false };
        let waiter = step.waiter();
        scope.spawn(move || {
            waiter();
            drop(notifier);
        });
        copy(&mut step.output, &exited, &mut step.redactor, &mut log)
    });
    if let Some(mut output) = left_behind.then(|| step.output.try_clone().ok()).flatten() {
        // With nobody reading, a service that the step has started would die at its next write.
        let _ = thread::Builder::new().spawn(move || io::copy(&mut output, &mut io::sink()));
    }
    let mut guard = shared.lock();
    let state = &mut *guard;
    let Some(mut running) = state.running.take() else { return };
    if running.ending.is_some() {
        running.signal(Signal::KILL);
    }
    let code = step.reap();
    let tail = log.tail.make_contiguous();
    let written = write(shared, &mut state.station, &mut state.host, &mut running.run, tail, 0);
    running.run.cut(tail.len() - written);
    let outcome = running.ending.map_or(Outcome::Exited { code }, |(outcome, _)| outcome);
    let detail = if left_behind { "it left a process running, whose later output is not in the log" } else { "" };
    state.station.finish(&mut state.host, running.run, outcome, detail, shared.now());
    shared.notify();
}

/// Copies output until it ends. Returns whether some process still held it open.
fn copy(output: &mut PipeReader, exited: &PipeReader, redactor: &mut Redactor, log: &mut Log<'_>) -> bool {
    let (mut read, mut redacted) = (vec![0; 256 << 10], Vec::new());
    // When the step exited, and how much of what was then in the pipe is unread. That is kept, however long it takes.
    let (mut exit, mut unread, mut after_kill) = (None::<Instant>, 0, 0);
    let left_behind = loop {
        let wait = exit.map(|_| STRAGGLER_SILENCE);
        let mut watched = [PollFd::new(output, PollFlags::IN), PollFd::new(exited, PollFlags::IN)];
        let watched = &mut watched[..if exit.is_some() { 1 } else { 2 }];
        match poll(watched, wait.and_then(|wait| wait.try_into().ok()).as_ref()) {
            Ok(0) if log.is_within_grace() => {}
            Ok(0) => break true,
            Ok(_) if watched.get(1).is_some_and(|exited| !exited.revents().is_empty()) => {
                (exit, unread) = (Some(Instant::now()), rustix::io::ioctl_fionread(&*output).unwrap_or(u64::MAX));
            }
            Ok(_) => match output.read(&mut read) {
                Ok(0) => break false,
                Ok(length) => {
                    redactor.push(&read[..length], &mut redacted);
                    // Past KILL, only a process that has left the group can still be writing.
                    after_kill += usize::from(log.is_past_kill());
                    let is_overdue = unread == 0 && exit.is_some_and(|exit| exit.elapsed() >= STRAGGLER_LIFE);
                    unread = unread.saturating_sub(length as u64);
                    if after_kill > 16 || is_overdue {
                        break true;
                    }
                }
                Err(_) => {}
            },
            Err(_) => {}
        }
        if !redacted.is_empty() {
            log.add(&redacted);
            // Lets a trickle gather in the pipe, so that a chatty step does not make a record of every line.
            if redacted.len() < 4096 {
                let _ =
                    poll(&mut [PollFd::new(exited, PollFlags::IN)], Duration::from_millis(5).try_into().ok().as_ref());
            }
            redacted.clear();
        }
    };
    redactor.finish(&mut redacted);
    log.add(&redacted);
    left_behind
}

struct Log<'a> {
    shared: &'a Shared,
    /// The newest output, while the spool has no room for it.
    tail: VecDeque<u8>,
    /// Where the outbox's base stood when it was found full, and when that was.
    stalled: Option<(u64, Instant)>,
}

impl Log<'_> {
    /// While control is collecting, a full spool holds the step up. When it is not, output is cut.
    fn add(&mut self, mut bytes: &[u8]) {
        let mut guard = self.shared.lock();
        loop {
            let State { station, host, running: Some(Running { run, .. }), leaving, .. } = &mut *guard else { return };
            let end = host.outbox(run.operator()).end();
            let written = write(self.shared, station, host, run, self.tail.make_contiguous(), TAIL_ROOM);
            self.tail.drain(..written);
            if self.tail.is_empty() {
                bytes = &bytes[write(self.shared, station, host, run, bytes, TAIL_ROOM)..];
            }
            if host.outbox(run.operator()).end() != end {
                self.shared.notify();
            }
            if bytes.is_empty() {
                return;
            }
            let base = host.outbox(run.operator()).base().position;
            let (_, since) =
                *self.stalled.insert(self.stalled.filter(|&(at, _)| at == base).unwrap_or((base, Instant::now())));
            if since.elapsed() >= PATIENCE || leaving.is_some() {
                self.tail.extend(bytes);
                return run.cut(self.tail.drain(..self.tail.len().saturating_sub(TAIL)).len());
            }
            guard = self.shared.wait(guard, Some(since + PATIENCE));
        }
    }

    fn kill_at(&self) -> Option<Instant> {
        self.shared.lock().running.as_ref()?.ending.map(|(_, kill_at)| kill_at)
    }

    fn is_within_grace(&self) -> bool {
        self.kill_at().is_some_and(|kill_at| Instant::now() < kill_at)
    }

    fn is_past_kill(&self) -> bool {
        self.kill_at().is_some_and(|kill_at| Instant::now() >= kill_at)
    }
}

/// Writes as much of `bytes` as leaves `spare` bytes of room, and returns how much that was.
fn write(
    shared: &Shared,
    station: &mut HostStation,
    host: &mut dyn Machine,
    run: &mut Run,
    bytes: &[u8],
    spare: u64,
) -> usize {
    let mut written = 0;
    for record in bytes.chunks(MAX_OUTPUT_RECORD) {
        let has_room = host.outbox(run.operator()).room() > spare;
        let taken = if has_room { station.output(host, run, record, shared.now().unix) } else { 0 };
        written += taken;
        if taken < record.len() {
            break;
        }
    }
    written
}
