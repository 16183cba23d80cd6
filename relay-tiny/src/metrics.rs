//! Counters and gauges, in Prometheus's text format. No label holds a name that a client chose.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::refusal::Refusal;

pub struct Metric(AtomicU64);

impl Metric {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

macro_rules! metrics {
    ($($item:ident = $kind:literal $name:literal $help:literal,)*) => {
        $(pub static $item: Metric = Metric(AtomicU64::new(0));)*
        static ALL: &[(&Metric, &str, &str, &str)] = &[$((&$item, $kind, $name, $help),)*];
    };
}

metrics! {
    CONNECTIONS = "gauge" "connections" "Open connections.",
    HELD_POLLS = "gauge" "held_polls" "Polls that wait for a message.",
    MESSAGES = "gauge" "messages" "Messages in queues.",
    SPOOL_BYTES = "gauge" "spool_bytes" "Bytes counted against MAX_DISK.",
    SPOOL_WRITABLE = "gauge" "spool_writable" "0 from a failed commit until the database is writable again.",
    ACCEPTED = "counter" "accepted_total" "Messages accepted.",
    ACCEPTED_BYTES = "counter" "accepted_bytes_total" "Bytes of base64 accepted.",
    COLLECTED = "counter" "collected_total" "Messages deleted by a read or an ack.",
    EXPIRED = "counter" "expired_total" "Messages that nobody collected in time.",
    DAMAGED = "counter" "damaged_total" "Messages dropped because their copy on disk was damaged.",
    LEASES_LAPSED = "counter" "leases_lapsed_total" "Leases that ended without an ack.",
    COMMITS = "counter" "commits_total" "Commits to disk.",
    LOG_LINES_DROPPED = "counter" "log_lines_dropped_total" "Log lines that stdout did not take.",
}

static REFUSALS: [Metric; Refusal::ALL.len()] = [const { Metric(AtomicU64::new(0)) }; Refusal::ALL.len()];

pub fn count(refusal: Refusal) {
    REFUSALS[refusal as usize].add(1);
}

pub fn render() -> String {
    let mut page = String::new();
    let mut family = |kind: &str, name: &str, help: &str, samples: BTreeMap<String, &Metric>| {
        let _ = writeln!(page, "# HELP heliograph_relay_{name} {help}\n# TYPE heliograph_relay_{name} {kind}");
        for (labels, metric) in samples {
            let _ = writeln!(page, "heliograph_relay_{name}{labels} {}", metric.0.load(Relaxed));
        }
    };
    for &(metric, kind, name, help) in ALL {
        family(kind, name, help, [(String::new(), metric)].into());
    }
    let labels = Refusal::ALL.iter().map(|refusal| format!(r#"{{reason="{}"}}"#, refusal.reason()));
    family("counter", "refusals_total", "Requests and connections refused.", labels.zip(&REFUSALS).collect());
    page
}
