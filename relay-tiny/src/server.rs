//! Puts the relay together, runs it, and acts on signals.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use socket2::{Domain, Socket, Type};

use crate::api::Api;
use crate::failure::Failure;
use crate::gate::{Gate, Remote};
use crate::settings::{Metrics, Settings};
use crate::store::Store;
use crate::{VERSION, log, tuning};

/// The kernel lowers this to its own maximum.
const BACKLOG: i32 = 65_535;
/// What the store and then the log each get at the end. With the gate's drain, that is under a second.
const CLOSING: Duration = Duration::from_millis(120);

pub fn run(file: Option<PathBuf>) -> Result<(), Failure> {
    // A thread that has died must not leave a relay that looks alive.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    tuning::use_few_heaps();
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    // SIGXFSZ is caught so that a file size limit fails the write and not the process.
    let signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGXFSZ]).map_err(cannot_run)?;
    log::start().map_err(cannot_run)?;
    let result = serve(file, signals);
    log::flush(Instant::now() + CLOSING);
    result
}

fn serve(file: Option<PathBuf>, mut signals: Signals) -> Result<(), Failure> {
    let settings = Settings::read(file.as_deref())?;
    let store = Store::open(&settings.places.spool, settings.limits.store)?;
    let mut listeners = vec![listen("ADDR", &settings.places.address)?];
    if let Metrics::At(address) = &settings.places.metrics {
        listeners.push(listen("METRICS_ADDR", address)?);
    }
    let bound = |index: usize| Some(listeners.get(index)?.local_addr().ok()?.to_string());
    let listening = log::event("listening")
        .with("addr", bound(0))
        .with("metrics_addr", bound(1))
        .with("spool", settings.places.spool.to_string_lossy())
        .with("max_connections", settings.limits.gate.connections)
        .with("version", VERSION);

    let api = Arc::new(Api::new(settings, store.clone()));
    let start = || {
        let (gate, exchanges) = Gate::new(api.clone(), listeners, store.scratch_directory())?;
        api.clone().start(exchanges).map(|()| gate)
    };
    let mut gate = tuning::with_patient_threads(start).map_err(cannot_run)?;
    let remote = gate.remote();
    api.settings().keys.describe();
    let on_signals = move || {
        for signal in &mut signals {
            match signal {
                SIGHUP => reload(&api, &remote, file.as_deref()),
                SIGINT | SIGTERM => remote.stop(),
                _ => {}
            }
        }
    };
    crate::spawn("signals", on_signals).map_err(cannot_run)?;
    listening.emit();

    let result = gate.run().map_err(cannot_run);
    store.close(Instant::now() + CLOSING);
    log::event("stopped").emit();
    // Exiting closes thousands of sockets sooner than dropping them one by one.
    std::mem::forget(gate);
    result
}

fn reload(api: &Api, gate: &Remote, file: Option<&Path>) {
    match Settings::read(file) {
        Ok(settings) => {
            let places = api.settings().places.clone();
            let needs_restart = settings.places != places;
            api.replace_settings(Settings { places, ..settings });
            gate.reload();
            api.settings().keys.describe();
            log::event("reloaded").with("needs_restart", needs_restart).emit();
        }
        Err(failure) => log::event("reload-refused").with("error", failure.cause).with("next", failure.next).emit(),
    }
}

/// The places that `HOST:PORT` names. With no host, that is every interface, by IPv6 and IPv4 or IPv4 alone.
pub fn resolve(setting: &str, address: &str) -> Result<Vec<SocketAddr>, Failure> {
    let everywhere = |port| vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let found = match address.strip_prefix(':').map(str::parse::<u16>) {
        Some(Ok(port)) => Ok(everywhere(port)),
        _ => address.to_socket_addrs().map(Iterator::collect),
    };
    found.map_err(|error| {
        let cause = format!("HELIOGRAPH_RELAY_{setting} is not an address: {error}");
        Failure::misuse(cause, "write HOST:PORT, such as 127.0.0.1:8080, or :8080 for every interface")
    })
}

fn listen(setting: &str, address: &str) -> Result<TcpListener, Failure> {
    let mut places = resolve(setting, address)?;
    // For a name such as localhost, clients try IPv4 whether or not they try IPv6.
    places.sort_by_key(|place| place.is_ipv6() && !place.ip().is_unspecified());
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for place in places {
        result = bind(place);
        if !result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
            break;
        }
    }
    result.map_err(|error| {
        let next = format!("stop what uses that port, or choose another with HELIOGRAPH_RELAY_{setting}");
        Failure::runtime(format!("cannot listen on {address}: {error}"), next)
    })
}

fn bind(place: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(place), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if place.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&place.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn cannot_run(error: io::Error) -> Failure {
    Failure::runtime(format!("cannot run: {error}"), "allow the relay at least 256 open files and 80 tasks")
}
