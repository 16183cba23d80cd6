//! The logs that have come back. Each run has three files in its station's directory, named by its
//! id, so that nothing a station sends chooses a path:
//!
//! | File | Holds |
//! |---|---|
//! | `ID.json` | the request and its outcome |
//! | `ID.out` | the output, byte for byte |
//! | `ID.times` | when each piece was read. A piece counts as stored once it is listed here |
//!
//! The estate's `index` lists the steps in the order sent, so that no command has to read every log.

mod filer;
mod reader;
mod record;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use filer::Filer;
pub use reader::{Piece, Reader};
pub use record::{NO_ANSWER, REFUSED, Record};
use seal_bin::{Because, Failure, Result, files};
use seal_core::Name;
use seal_core::link::RunId;

use crate::estate::Estate;

/// One station's logs.
#[derive(Clone)]
pub struct Shelf {
    pub station: Name,
    directory: PathBuf,
    index: PathBuf,
}

impl Shelf {
    pub fn new(estate: &Estate, station: &Name) -> Self {
        Self {
            station: station.clone(),
            directory: estate.logs_dir.join("stations").join(station.as_str()),
            index: index_path(estate),
        }
    }

    pub fn record(&self, id: RunId) -> Result<Option<Record>> {
        let path = self.path(id, "json");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.cannot("read", &path)?,
        };
        match serde_json::from_slice::<serde_json::Value>(&bytes) {
            Ok(value) if value["version"].as_u64() > Some(record::VERSION) => Err(Failure::newer(&path)),
            // A damaged record costs its details, and never the output beside it.
            value => {
                Ok(Some(value.and_then(serde_json::from_value).unwrap_or_else(|_| Record::unknown(&self.station, id))))
            }
        }
    }

    pub fn existing(&self, id: RunId) -> Result<Record> {
        self.record(id)?.ok_or_else(|| {
            Failure::new(format_args!("the log of {id} is gone")).next("`heliograph logs` lists those that are kept")
        })
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let path = self.directory.join(format!("{}.json", record.id));
        serde_json::to_vec_pretty(record)
            .map_err(std::io::Error::from)
            .and_then(|text| files::replace(&path, &text))
            .cannot("write", &path)
    }

    /// Adds `id` to the index.
    pub fn list(&self, id: RunId) -> Result<()> {
        let append = || {
            let mut index = File::options().append(true).create(true).mode(0o600).open(&self.index)?;
            // Shared with other appends, and kept apart from `Index::tidy`.
            index.lock_shared()?;
            let is_new = index.metadata()?.len() == 0;
            // Starting each line with its newline keeps a torn one from spoiling the next.
            index.write_all(format!("\n{id} {}", self.station).as_bytes())?;
            index.sync_data()?;
            if is_new { files::sync_dir(files::parent(&self.index)) } else { Ok(()) }
        };
        append().cannot("write", &self.index)
    }

    pub fn reader(&self, id: RunId) -> Reader {
        Reader::new(self.path(id, "out"), self.path(id, "times"))
    }

    pub fn path(&self, id: RunId, extension: &str) -> PathBuf {
        self.directory.join(format!("{id}.{extension}"))
    }

    pub fn remove(&self, id: RunId) {
        for path in ["out", "times", "json"]
            .map(|extension| self.path(id, extension))
            .iter()
            .chain([&self.directory.join(filer::USED)])
        {
            let _ = fs::remove_file(path);
        }
    }

    /// Every run on this shelf, listed or not.
    pub fn ids(&self) -> Vec<RunId> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| RunId::parse(entry.file_name().to_str()?.strip_suffix(".json")?)).collect()
    }
}

/// The estate's steps, oldest first.
pub struct Index(Vec<u8>);

impl Index {
    pub fn load(estate: &Estate) -> Result<Self> {
        let path = index_path(estate);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self(Vec::new())),
            read => read.map(Self).cannot("read", &path),
        }
    }

    /// The runs whose ids start with `prefix`, on one station or all, that still have a log.
    pub fn runs<'a>(
        &'a self,
        estate: &'a Estate,
        station: Option<&'a Name>,
        prefix: &'a str,
    ) -> impl DoubleEndedIterator<Item = (Shelf, RunId)> + 'a {
        let lines = self.0.split(|&byte| byte == b'\n').filter(move |line| line.starts_with(prefix.as_bytes()));
        let lines = lines.filter_map(|line| str::from_utf8(line).ok()?.trim_end().split_once(' '));
        let lines = lines.filter(move |(_, name)| station.is_none_or(|station| station.as_str() == *name));
        let runs = lines.filter_map(|(id, name)| Some((Shelf::new(estate, &name.parse().ok()?), RunId::parse(id)?)));
        runs.filter(|(shelf, id)| shelf.path(*id, "json").exists())
    }

    /// The run that `prefix` names, or the newest if there is no prefix.
    pub fn find(estate: &Estate, station: Option<&Name>, prefix: Option<&str>) -> Result<(Name, RunId)> {
        let (index, wanted) = (Self::load(estate)?, prefix.unwrap_or_default().trim().to_ascii_lowercase());
        // A station can speak of runs that nobody sent, and must not choose which counts as the last.
        let was_sent = |(shelf, id): &(Shelf, RunId)| shelf.existing(*id).is_ok_and(|record| !record.step.is_empty());
        let mut found = index
            .runs(estate, station, &wanted)
            .rev()
            .filter(|run| prefix.is_some() || was_sent(run))
            .map(|(shelf, id)| (shelf.station, id));
        // Orders such as `stop` are not listed, but their whole id finds them.
        let unlisted = || {
            let id = RunId::parse(&wanted)?;
            estate
                .stations()
                .into_iter()
                .find(|name| Shelf::new(estate, name).path(id, "json").exists())
                .map(|name| (name, id))
        };
        match (found.next().or_else(unlisted), prefix) {
            (Some(run), Some(prefix)) if found.any(|other| other != run) => {
                Err(Failure::misuse(format_args!("more than one run starts with {prefix}"))
                    .next("give more of the id, or -s STATION"))
            }
            (Some(run), _) => Ok(run),
            (None, Some(prefix)) => {
                Err(Failure::new(format_args!("no run starts with {prefix}")).next("`heliograph logs` lists them"))
            }
            (None, None) => Err(Failure::new("nothing has been sent from here yet")
                .next("`heliograph run env` runs a step, and `heliograph logs` lists any logs")),
        }
    }

    /// Drops the lines of the logs that have been removed.
    pub fn tidy(estate: &Estate) -> Result<()> {
        let path = index_path(estate);
        let Ok(index) = File::options().write(true).open(&path) else { return Ok(()) };
        index.lock().cannot("lock", &path)?;
        let kept: String =
            Self::load(estate)?.runs(estate, None, "").map(|(shelf, id)| format!("\n{id} {}", shelf.station)).collect();
        // The last newline keeps the newest line apart from what a crash leaves after it.
        rewrite(&index, (kept + "\n").as_bytes(), &path)
    }
}

/// In place, since others wait on this file's lock. A crash part-way leaves lines twice, and loses none.
fn rewrite(mut file: &File, contents: &[u8], path: &Path) -> Result<()> {
    file.write_all(contents)
        .and_then(|()| file.sync_data())
        .and_then(|()| file.set_len(contents.len() as u64))
        .cannot("write", path)
}

fn index_path(estate: &Estate) -> PathBuf {
    estate.logs_dir.join("index")
}
