//! What the station's threads share, and the [`Machine`] that seal-core runs on here.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use seal_core::codec::Encode;
use seal_core::hex::Hex;
use seal_core::link::{Fault, Machine, MemoryOutbox, Now, Outbox, Outcome, Place, Request, RunId, Station, Status};
use seal_core::trust::{MAX_MEMBERS, TrustedSet};
use seal_core::{Identity, PublicIdentity};

use super::capture::Running;
use super::carrier::Carrier;
use super::config::{Config, Options, STATE};
use super::spool::{Spool, fault};
use super::steps::StepSettings;
use super::{audit, say};
use crate::relay::{Call, Complaints, RelayUrl, Trouble};
use crate::twin::Twin;
use crate::{Because, Failure, Result, files, keys};

/// The most bytes of requests in one message: room for a script of 64 KiB and its variables.
pub const MAX_REQUEST: usize = 96 << 10;
const DEFAULT_SPOOL: u64 = 2 << 30;
/// How long the last messages get, from the signal or from the last one that went out.
pub const FAREWELL: Duration = Duration::from_secs(15);
const SMALLEST_SPOOL: u64 = 1 << 20;

pub type HostStation = Station<{ MAX_MEMBERS + 1 }, 160, { 256 << 10 }>;

pub struct Shared {
    pub options: Options,
    pub config: Config,
    pub url: RelayUrl,
    pub place: Place,
    pub carrier: Carrier,
    complaints: Mutex<Complaints>,
    state: Mutex<State>,
    changed: Condvar,
    started: Instant,
    /// The kernel lock that makes this the only process to number records.
    _lock: File,
}

pub struct State {
    pub station: Box<HostStation>,
    pub host: Host,
    pub identity: Arc<Identity>,
    /// The key being rotated in. It takes over when the anchor first seals to it.
    pub next_identity: Option<Arc<Identity>>,
    pub running: Option<Running>,
    /// A batch is being taken in. Nothing starts meanwhile, since it may hold a cancellation.
    pub receiving: bool,
    pub acknowledging: bool,
    pub posting: bool,
    /// Whether a poll has come back empty, or a step has had its turn, for `--once`.
    pub has_served: bool,
    pub has_polled: bool,
    /// Set when the station is to exit: what to say last, and the latest time to go.
    pub leaving: Option<(Result<&'static str>, Instant)>,
    /// A signal has come, so whoever sent it will not wait long.
    pub is_hurried: bool,
}

pub struct Host {
    ledger: Twin,
    spools: HashMap<PublicIdentity, Spool>,
    spool_bound: u64,
    /// Stands in for a spool that cannot be opened. It has no room, so nothing runs for that operator.
    no_spool: MemoryOutbox<0>,
    pub trusted: Box<TrustedSet>,
    pub step_settings: StepSettings,
}

impl Shared {
    pub fn open(options: Options) -> Result<Self> {
        let config = Config::load()?;
        let (url, place, token, identity) = (config.url()?, config.place()?, config.token()?, config.identity()?);
        let next_path = config.next_key_path()?;
        let next_identity = next_path.exists().then(|| keys::load_identity(&next_path).map(Arc::new)).transpose()?;
        let trusted = config.trusted()?;
        let spool_bound = options.spool.unwrap_or(DEFAULT_SPOOL);
        if spool_bound < SMALLEST_SPOOL {
            return Err(Failure::misuse("--spool is less than 1M").next("give a larger size"));
        }
        let step_settings = StepSettings::load(&config, &identity)?;

        let lock = lock_state()?;
        let carrier = Carrier::new(&options.carrier)?;
        carrier.use_token(&token)?;
        let (ledger, saved) = Twin::open(&Path::new(STATE).join("ledger"), HostStation::MAX_STATE + 64)?;
        let anchor = trusted.anchor().key;
        let mut host = Host {
            ledger,
            spools: HashMap::new(),
            spool_bound,
            no_spool: MemoryOutbox::default(),
            trusted,
            step_settings,
        };
        let name = |text: &str| text.parse().map_err(Failure::new);
        let status = Status::new(name(env!("CARGO_PKG_VERSION"))?, name(std::env::consts::ARCH)?, MAX_REQUEST as u32);
        let status = Status { actions: options.allow_actions, scripts: options.allow_scripts, ..status };
        let mut station = Box::new(HostStation::restore(&mut host, saved.as_deref(), status));
        host.spool(&anchor)?;
        drop(audit::open());
        if let Some(secret) = config.pending()? {
            station.enrol(&mut host, &anchor, secret);
        }

        let identity = Arc::new(identity);
        let state = State {
            station,
            host,
            identity,
            next_identity,
            running: None,
            receiving: false,
            acknowledging: false,
            posting: false,
            has_served: false,
            has_polled: false,
            leaving: None,
            is_hurried: false,
        };
        Ok(Self {
            options,
            config,
            url,
            place,
            carrier,
            complaints: Mutex::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            started: Instant::now(),
            _lock: lock,
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Changes the state, and wakes every thread that waits on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.notify();
        result
    }

    pub fn notify(&self) {
        self.changed.notify_all();
    }

    /// Gives up the lock until something changes, or `deadline` passes.
    pub fn wait<'a>(&self, state: MutexGuard<'a, State>, deadline: Option<Instant>) -> MutexGuard<'a, State> {
        match deadline {
            Some(deadline) => {
                self.changed.wait_timeout(state, deadline.saturating_duration_since(Instant::now())).unwrap().0
            }
            None => self.changed.wait(state).unwrap(),
        }
    }

    /// Logs how a call to the relay went, if that is news.
    pub fn note(&self, call: Call, trouble: Option<&Trouble>) {
        self.complaints.lock().unwrap().note(call, trouble).inspect(|news| say(news));
    }

    pub fn now(&self) -> Now {
        Now { monotonic: self.started.elapsed().as_millis() as u64, unix: Some(crate::unix_millis()) }
    }

    /// A deadline of seal-core's as an instant.
    pub fn instant(&self, monotonic: u64) -> Instant {
        self.started + Duration::from_millis(monotonic)
    }
}

impl State {
    /// Ends any run, and gives the last messages a few seconds to go out. The first reason stands.
    pub fn leave(&mut self, why: Result<&'static str>, run_outcome: Outcome) {
        self.leaving.get_or_insert((why, Instant::now() + FAREWELL));
        self.running.iter_mut().for_each(|running| running.end(run_outcome));
    }
}

fn lock_state() -> Result<File> {
    let path = Path::new(STATE);
    files::make_dir(path).cannot("create", path)?;
    // A directory can be locked on a read-only disk too.
    let directory = File::open(path).cannot("open", path)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(std::fs::TryLockError::WouldBlock) => {
            Err(Failure::new("a station is already running in this directory").next("stop that one first"))
        }
        Err(error) => Err(error).cannot("lock", path),
    }
}

impl Host {
    pub fn spool(&mut self, operator: &PublicIdentity) -> Result<&mut Spool> {
        use std::collections::hash_map::Entry;
        match self.spools.entry(*operator) {
            Entry::Occupied(open) => Ok(open.into_mut()),
            Entry::Vacant(slot) => {
                let directory = Path::new(STATE).join(format!("outbox-{}", Hex(&operator.fingerprint().0)));
                Ok(slot.insert(Spool::open(&directory, self.spool_bound)?))
            }
        }
    }

    /// Bytes that operators have not yet reported, in all.
    pub fn backlog(&self) -> u64 {
        self.spools.values().map(Spool::backlog).sum()
    }

    /// An operator's name and fingerprint.
    pub fn author(&self, operator: &PublicIdentity) -> String {
        let name =
            self.trusted.entries().find(|entry| entry.key == *operator).map_or("unknown", |entry| entry.name.as_str());
        format!("{name} {}", operator.fingerprint())
    }
}

impl Machine for Host {
    fn save(&mut self, state: &dyn Encode) -> Result<(), Fault> {
        self.ledger.save(state, true).map_err(fault)
    }

    fn outbox(&mut self, operator: &PublicIdentity) -> &mut dyn Outbox {
        if let Err(failure) = self.spool(operator) {
            say(failure);
        }
        self.spools.get_mut(operator).map_or(&mut self.no_spool, |spool| spool)
    }

    fn trusts(&self, operator: &PublicIdentity) -> bool {
        self.trusted.active(operator).is_some()
    }

    fn random(&mut self) -> [u8; 16] {
        crate::random()
    }

    fn taken(&mut self, operator: &PublicIdentity, request: &Request<'_>) {
        audit::taken(&self.author(operator), request, &mut self.step_settings.masker());
    }

    fn answered(&mut self, operator: &PublicIdentity, id: RunId, outcome: Outcome, detail: &str) {
        audit::answered(&self.author(operator), id, outcome, detail);
        let code = if let Outcome::Exited { code } = outcome { format!(" {code}") } else { String::new() };
        let detail = if detail.is_empty() {
            String::new()
        } else {
            format!(": {}", crate::failure::Harmless(detail.lines().next().unwrap_or_default()))
        };
        say(format_args!("{id} {}{code}{detail}", outcome.word()));
    }
}
