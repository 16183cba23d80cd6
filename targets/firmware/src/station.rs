//! The station: how it starts, and one turn of its loop.

use seal_core::link::{self, Job, Order, Outcome, Place, Status};
use seal_core::{Identity, Name};

use crate::board::is_alive;
use crate::http::Client;
use crate::mail::{Hardware, Mail, Pace};
use crate::orders::{Pending, Runner};
use crate::step::Listing;
use crate::storage::{Logs, MAX_SETTINGS, Settings};
use crate::{Board, Log, Mode, StartError, Step, Storage, Trouble};

/// The largest request in bytes. Control knows it, and refuses to send more. A step with its variables may take
/// about 400 of them.
pub const MAX_REQUEST: usize = 448;

/// A message with that many bytes of records, padded; with the longest names, its preamble and signature; and sealed.
const MAX_PADDED: usize = 544;
const MAX_SPAN: usize = 307 + MAX_PADDED + 64;
pub(crate) const MAX_SEALED: usize = 121 + 4 + MAX_SPAN + 16;
pub(crate) const WORK: usize = MAX_SEALED + MAX_SPAN;

/// One operator. Steps may fill three quarters of the inbox: three small ones, or one of the largest.
pub(crate) type Link = link::Station<1, 4, { MAX_REQUEST * 4 / 3 }>;

const _: () = assert!(WORK >= seal_core::framing::buffer_for(MAX_SEALED) && WORK >= Link::MAX_STATE);
const _: () = assert!(WORK >= MAX_SETTINGS);

/// All the RAM that a station needs, apart from its stack. It may be a static or a local.
pub struct Memory {
    me: Option<Identity>,
    link: Option<Link>,
    work: [u8; WORK],
    request: [u8; MAX_REQUEST],
    pending: Pending,
}

impl Memory {
    /// Memory that no station has used.
    pub const fn new() -> Self {
        Self { me: None, link: None, work: [0; WORK], request: [0; MAX_REQUEST], pending: Pending::new() }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

/// A running station. Call [`serve`](Self::serve) in a loop.
pub struct Station<'a, 'f, App> {
    runner: Runner<'a, 'f>,
    request: &'a mut [u8; MAX_REQUEST],
    steps: &'a [Step<App>],
}

/// What a station does when the relay has nothing for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Holds the line for up to 25 s, so that a request starts as soon as it is sent.
    ForRequest,
    /// Returns, so that the firmware can do other work or sleep.
    No,
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// There may be more to do: serve again soon.
    Busy,
    /// Nothing came, and nothing is due.
    Idle,
    /// Control has stopped this station. It starts nothing more until it is started again.
    Stopped,
}

impl<'a, 'f, App> Station<'a, 'f, App> {
    /// Carries on from what `storage` holds. A step that a reset cut short is answered as interrupted.
    #[inline(never)] // What it builds on the stack must be gone before the station serves.
    pub fn start<'b: 'a>(
        board: Board<'b>,
        storage: &'a mut Storage<'f>,
        memory: &'a mut Memory,
        steps: &'a [Step<App>],
    ) -> Result<Self, StartError> {
        let (Board { transport, clock, entropy, version, architecture }, Memory { me, link, work, request, pending }) =
            (board, memory);
        let name = |text: &str| text.parse::<Name>().map_err(|_| StartError::Name);
        steps.iter().try_for_each(|step| name(step.name).map(drop))?;
        let actions = steps.iter().any(|step| step.mode == Mode::Action);
        let status = Status { actions, ..Status::new(name(version)?, name(architecture)?, MAX_REQUEST as u32) };
        if !storage.is_enrolled() {
            return Err(StartError::NotEnrolled);
        } else if !is_alive(entropy) {
            return Err(StartError::NoEntropy);
        }

        let Ok(Settings { key, pending: is_pending, code }) = &storage.settings(work) else {
            return Err(StartError::Flash);
        };
        let me = me.insert(Identity::from_bytes((*key).try_into().map_err(|_| StartError::Flash)?));
        let place = Place { estate: code.estate.clone(), station: code.station.clone() };
        let (control, secret) = (code.control, is_pending.then_some(code.secret));

        let mut machine = Hardware { logs: Logs(storage), entropy, control };
        let saved = machine.logs.0.state(work).ok().flatten();
        let link = link.insert(Link::restore(&mut machine, saved, status));
        if let Some(secret) = secret {
            link.enrol(&mut machine, &control, secret);
        }
        link.greet(&mut machine, &control);

        let client = Client::new(transport);
        let mail = Mail { link, machine, clock, client, me, place, work, pace: Pace::NEW };
        pending.clear();
        Ok(Self { runner: Runner { mail, pending, is_stopping: false }, request, steps })
    }

    /// What an engineer reads back to check that control has pinned this board's key.
    pub fn fingerprint(&self) -> seal_core::Fingerprint {
        self.runner.mail.me.public().fingerprint()
    }

    /// Carries out one request and posts its answer; or, with none to start, asks the relay for more.
    ///
    /// After an error the next turn first waits, for a time that doubles up to a minute.
    pub fn serve(&mut self, app: &mut App, wait: Wait) -> Result<Turn, Trouble> {
        let has_worked = self.work(app);
        let Runner { mail, is_stopping, .. } = &mut self.runner;
        if *is_stopping {
            mail.link.stop(&mut mail.machine);
            return mail.post().map(|()| Turn::Stopped);
        } else if has_worked {
            return mail.post().map(|()| Turn::Busy);
        }
        let has_heard = mail.exchange(wait == Wait::ForRequest)?;
        if mail.link.fault().is_some() {
            return Err(Trouble::Flash);
        }
        Ok(if has_heard || mail.due_soon().is_some() { Turn::Busy } else { Turn::Idle })
    }

    #[inline(never)]
    fn work(&mut self, app: &mut App) -> bool {
        let (runner, listing) = (&mut self.runner, Listing(self.steps));
        let Some(job) = runner.next_job(self.request) else { return false };
        if let Order::Step { ref name, script: None, vars, confirmed, timeout } = job.request.order
            && let Some(step) = self.steps.iter().find(|step| step.name.as_bytes() == name.as_bytes())
        {
            let Job { run, .. } = job;
            if let Some(objection) = step.objection(vars, confirmed) {
                runner.finish(run, Outcome::Refused, objection);
            } else {
                let mut log = Log::new(runner, run, vars, timeout, Some(&listing));
                // An error comes only from a log that has ended, and that knows why.
                let code = (step.run)(app, &mut log).unwrap_or(1);
                log.close(code);
            }
        } else if let Some(run) = runner.obey(job) {
            runner.list(run, &listing);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use seal_core::codec::Encode;
    use seal_core::envelope::{Context, Kind, Route, sealed_len};
    use seal_core::link::{RECORD_OVERHEAD, Request, RunId};
    use seal_core::{Direction, token};

    use super::*;

    #[test]
    fn with_the_longest_names_a_token_fits_a_request_and_a_request_fits_the_buffers() {
        let (name, me): (Name, _) = ("n".repeat(Name::MAX).parse().unwrap(), Identity::from_bytes(&[1; 64]));
        let (mut text, scope) = (std::string::String::new(), token::Scope::Station(&name));
        token::issue(&me, &name, token::Role::Station, scope, token::NEVER, u64::MAX, &mut text).unwrap();
        let request =
            Request { id: RunId { bytes: [0; 8] }, issued: 0, expires: 0, order: Order::Token { token: &text } };
        assert!(request.encoded_len() + RECORD_OVERHEAD <= MAX_REQUEST);

        let (estate, station, direction, kind) = (name.clone(), name, Direction::ToStation, Kind::Data);
        let route = Route { estate, station, direction, kind, seq: 0, epoch: <_>::default(), recipient: *me.public() };
        assert_eq!(sealed_len(&Context::Link { route }, MAX_PADDED, 1 << 20), MAX_SEALED);
    }
}
