//! What really happened, and the five promises held against it.

use super::world::{Errand, World};
use super::{OPERATORS, who};
use crate::codec::Decode;
use crate::link::{Job, Outcome, Reply, RunId};

/// The truth about one request. Its place in [`World::asked`] is its id.
#[derive(Clone, Debug, Hash)]
pub struct Asked {
    pub operator: usize,
    pub errand: Errand,
    pub expires: u64,
    /// Whether the engineer was told that it had been stored.
    pub is_stored: bool,
    pub is_cancelled: bool,
    pub has_started: bool,
    /// Why it must not start from now on.
    pub barred: Option<&'static str>,
    /// Whether replies to it may have gone down with the station.
    pub is_damaged: bool,
    /// How long its log is, and a bit for each byte of it that was not cut.
    pub length: u64,
    pub written: u64,
    pub finished: Option<Outcome>,
}

/// What control has filed about one request.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Log {
    has_started: bool,
    /// A bit for each byte.
    pub bytes: u64,
    pub ended: Option<(Outcome, Option<u64>)>,
    pub in_doubt: bool,
}

pub fn id(request: usize) -> RunId {
    RunId { bytes: (request as u64).to_be_bytes() }
}

pub fn index(id: RunId) -> usize {
    u64::from_be_bytes(id.bytes) as usize
}

/// Every log has contents of its own, so that a byte in the wrong place shows.
pub fn byte_at(id: RunId, offset: u64) -> u8 {
    (index(id) as u64 * 67 + offset) as u8
}

pub fn bits(offset: u64, length: usize) -> u64 {
    ((1 << length) - 1) << offset
}

impl Log {
    pub fn keep(&mut self, reply: Reply<'_>) {
        match reply {
            Reply::Started { .. } => self.has_started = true,
            Reply::Output { id, offset, bytes, .. } => {
                assert!(bytes.iter().zip(offset..).all(|(&byte, at)| byte == byte_at(id, at)), "2: a wrong byte");
                assert!(self.holds(reply) || self.bytes >> offset == 0, "2: output came after a gap was declared");
                self.bytes |= bits(offset, bytes.len());
            }
            Reply::Ended { outcome, length, .. } => self.ended = self.ended.or(Some((outcome, length))),
        }
    }

    fn holds(&self, reply: Reply<'_>) -> bool {
        match reply {
            Reply::Started { .. } => self.has_started,
            Reply::Output { offset, bytes, .. } => bits(offset, bytes.len()) & !self.bytes == 0,
            Reply::Ended { .. } => self.ended.is_some(),
        }
    }
}

impl World {
    /// The station is about to carry out `job`.
    pub fn check_start(&mut self, job: &Job<'_>) {
        let (request, now) = (index(job.request.id), self.unix() / 1000);
        let asked = &self.asked[request];
        assert!(!asked.has_started, "1: a request ran twice");
        assert_eq!(asked.barred, None, "4: a request ran that must not");
        assert_eq!((who(job.run.operator()), &job.request.order), (asked.operator, &asked.errand.order()), "1: forged");
        assert!(self.disk.is_trusted(asked.operator), "1: a revoked member's request ran");
        assert!(now <= asked.expires, "1: an expired request ran");
        assert!(!self.is_stopped, "1: a stopped station ran a request");
        if asked.errand.is_step() {
            let overtook =
                |later: &Asked| later.operator == asked.operator && later.errand.is_step() && later.has_started;
            assert!(!self.asked[request..].iter().any(overtook), "1: steps ran out of order");
            assert!(self.running.is_none(), "1: two steps ran at once");
        }
        self.asked[request].has_started = true;
    }

    /// What must hold after every action.
    pub fn check(&mut self) {
        for (operator, record) in self.disk.released.drain(..) {
            let reply = Reply::decode_all(&record).unwrap();
            let is_safe = self.homes[operator].synced.log(index(reply.id())).holds(reply);
            assert!(is_safe, "2: the station dropped a record that control has not saved");
        }
        for (request, asked) in self.asked.iter_mut().enumerate() {
            let log = self.homes[asked.operator].files.log(request);
            assert!(log.bytes & !asked.written == 0 && (asked.has_started || log.bytes == 0), "2: invented output");
            assert!(!log.in_doubt || self.has_lost_state, "3: a request is in doubt though nothing was lost");
            match log.ended {
                None if log.in_doubt => asked.barred = asked.barred.or(Some("it was reported in doubt")),
                None => {}
                Some((outcome, length)) => {
                    asked.check_answer(outcome, length, self.has_lost_state);
                    asked.barred = Some("it was answered");
                }
            }
        }
    }

    /// What must hold once the relay has behaved for long enough.
    pub fn check_delivered(&self) {
        for (request, asked) in self.asked.iter().enumerate().filter(|(_, asked)| self.disk.is_trusted(asked.operator))
        {
            let log = self.homes[asked.operator].files.log(request);
            assert!(log.ended.is_some() || log.in_doubt || !asked.is_stored, "2: a request got no answer");
            if asked.has_started && !asked.is_damaged {
                assert_eq!(log.bytes, asked.written, "2: part of a log never arrived");
                assert_eq!(log.ended.map(|(outcome, _)| outcome), asked.finished, "2: an answer never arrived");
            }
        }
        for operator in 0..OPERATORS {
            let is_foreign =
                |(request, asked): (usize, &Asked)| asked.operator != operator && self.filed(operator, request);
            assert!(!self.asked.iter().enumerate().any(is_foreign), "a reply went to another operator");
        }
    }

    fn filed(&self, operator: usize, request: usize) -> bool {
        let log = self.homes[operator].files.log(request);
        log.has_started || log.bytes != 0 || log.ended.is_some()
    }
}

impl Asked {
    /// Control is never told anything false.
    fn check_answer(&self, outcome: Outcome, length: Option<u64>, has_lost_state: bool) {
        assert!(length.is_none_or(|length| length == self.length), "2: the length of a log hides a gap");
        let is_true = match outcome {
            Outcome::Exited { .. } | Outcome::Cancelled | Outcome::TimedOut => self.finished == Some(outcome),
            Outcome::Interrupted => self.is_damaged,
            Outcome::Withdrawn => !self.has_started && self.is_cancelled,
            Outcome::EpochEnded => !self.has_started && has_lost_state,
            Outcome::Expired | Outcome::Busy | Outcome::Untrusted => !self.has_started,
            Outcome::Refused | Outcome::Unreadable => false,
        };
        assert!(is_true, "1: the answer {outcome:?} is false for {self:?}");
    }
}
