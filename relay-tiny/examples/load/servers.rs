//! The servers that are compared, each started afresh on loopback and used in its own way.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rand_core::UnwrapErr;
use seal_core::Identity;
use seal_core::token::{self, Role, Scope};
use tempfile::TempDir;

use crate::support::client::{document, head, request};
use crate::support::process::{Relay, status};
use crate::support::{Random, wait_until};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Relay,
    Ntfy,
    Nchan,
}

/// Where the peers' programs are, and a directory on the disk under test.
pub struct Setup {
    pub ntfy: String,
    pub nginx: String,
    pub nchan: String,
    pub scratch: String,
}

pub struct Server {
    pub address: SocketAddr,
    process: Process,
    payload: Vec<u8>,
}

enum Process {
    /// With signed grants, and one for each station, as in real use.
    Relay {
        relay: Box<Relay>,
        control: String,
        signer: Box<Identity>,
    },
    Peer {
        child: Child,
        _directory: TempDir,
    },
}

impl Setup {
    pub fn directory(&self) -> TempDir {
        TempDir::new_in(&self.scratch).unwrap()
    }

    pub fn start(&self, kind: Kind) -> Server {
        let directory = self.directory();
        if kind == Kind::Relay {
            let signer = Identity::generate(&mut UnwrapErr(getrandom::SysRng));
            let relay = Box::new(Relay::start_in(directory, &[("ESTATES", &format!("e:{}", signer.public()))]));
            let control = grant(&signer, Role::Control, Scope::Estate);
            let payload = document(1, &Random(1).bytes(1024));
            return Server {
                address: relay.address,
                process: Process::Relay { relay, control, signer: Box::new(signer) },
                payload,
            };
        }
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (mut command, text) = match kind {
            Kind::Ntfy => (Command::new(&self.ntfy), ntfy_settings(address)),
            _ => (Command::new(&self.nginx), nchan_settings(address, Path::new(&self.nchan))),
        };
        fs::write(directory.path().join("settings.yml"), text).unwrap();
        match kind {
            Kind::Ntfy => command.args(["serve", "--config", "settings.yml"]),
            _ => command.args(["-p", ".", "-e", "error.log", "-c", "settings.yml"]),
        };
        let child = command.current_dir(&directory).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the peer listens", || TcpStream::connect(address).is_ok());
        Server { address, process: Process::Peer { child, _directory: directory }, payload: vec![b'x'; 1024] }
    }
}

impl Server {
    /// A request that posts 1 KiB.
    pub fn post(&self, queue: &str) -> Vec<u8> {
        match &self.process {
            Process::Relay { control, .. } => request("POST", &format!("/v1/e/{queue}/c2s"), control, &self.payload),
            Process::Peer { .. } => request("POST", &format!("/{queue}"), "", &self.payload),
        }
    }

    /// A request that waits for the next post.
    pub fn poll(&self, queue: &str) -> Vec<u8> {
        match &self.process {
            Process::Relay { signer, .. } => {
                let token = grant(signer, Role::Station, Scope::Station(&queue.parse().unwrap()));
                head("GET", &format!("/v1/e/{queue}/c2s"), &token, "")
            }
            Process::Peer { .. } => head("GET", &format!("/{queue}/json"), "", ""),
        }
    }

    /// The end of what [`Self::post`] posts, as a poll returns it.
    pub fn marker(&self) -> &[u8] {
        &self.payload[self.payload.len() - 24..]
    }

    pub fn relay(&self) -> Option<&Relay> {
        if let Process::Relay { relay, .. } = &self.process { Some(relay) } else { None }
    }

    pub fn resident_mib(&self) -> f64 {
        let pid = match &self.process {
            Process::Relay { relay, .. } => relay.child.id(),
            Process::Peer { child, .. } => child.id(),
        };
        status(pid, "VmRSS") as f64 / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Self::Peer { child, .. } = self {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn grant(signer: &Identity, role: Role, scope: Scope<'_>) -> String {
    let mut text = String::new();
    token::issue(signer, &"e".parse().unwrap(), role, scope, token::NEVER, u64::MAX, &mut text).unwrap();
    text
}

/// As durable as the relay: SQLite syncs each message before the answer.
fn ntfy_settings(address: SocketAddr) -> String {
    format!(
        "listen-http: {address}
cache-file: cache.db
cache-startup-queries: pragma journal_mode = WAL; pragma synchronous = full;
visitor-request-limit-exempt-hosts: 127.0.0.1
visitor-subscription-limit: 20000
global-topic-limit: 100000
log-level: error
"
    )
}

/// One process, with messages in memory only.
fn nchan_settings(address: SocketAddr, module: &Path) -> String {
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path {name};"));
    format!(
        "load_module {}; daemon off; master_process off; pid nginx.pid; worker_rlimit_nofile 12000;
events {{ worker_connections 11000; }}
http {{
  access_log off; keepalive_requests 100000000; nchan_shared_memory_size 2g; nchan_message_buffer_length 256;
  client_body_buffer_size 16k; {}
  server {{
    listen {address} backlog=4096;
    location ~ ^/([\\w-]+)/json$ {{ nchan_subscriber longpoll; nchan_channel_id $1; }}
    location ~ ^/([\\w-]+)$ {{ nchan_publisher; nchan_channel_id $1; }}
  }}
}}
",
        module.display(),
        temporary.concat(),
    )
}
