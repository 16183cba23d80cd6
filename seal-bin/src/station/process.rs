//! Starting a step: in its own process group, with a clean environment, perhaps as another user.

use std::fs::{self, File};
use std::io::{self, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use seal_core::link::RunId;

use super::config::Options;
use super::steps::{Approved, Source, StepSettings};
use crate::redact::Redactor;
use crate::{Failure, Result};

/// All that a step inherits from the station's environment.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ"];

/// Ends the step's process group if the station dies first, which it sees as the end of its input.
const WARDEN: &str = r#"read -r group && ! read -r _ && kill -TERM "-$group" && { sleep 2; kill -KILL "-$group"; }"#;

/// The user that steps run as.
pub struct Account {
    name: String,
    uid: u32,
    gid: u32,
    home: String,
}

impl Account {
    /// `None` for the station's own user.
    pub fn choose(options: &Options) -> Result<Option<Self>> {
        if options.allow_scripts && !options.allow_actions {
            return Err(Failure::misuse("--allow-scripts needs --allow-actions, since a script is an action")
                .next("add --allow-actions"));
        }
        let own = rustix::process::geteuid();
        let account = options.run_as.as_deref().map(Self::find).transpose()?;
        if account.is_some() && !own.is_root() {
            return Err(Failure::misuse("only root can use --run-as")
                .next("start the station as root, or leave the option out"));
        }
        if account.as_ref().map_or(own.as_raw(), |account| account.uid) == 0 && !options.allow_root {
            return Err(Failure::new("steps would run as root")
                .next("start it as another user, or add --run-as USER or --allow-root"));
        }
        Ok(account)
    }

    /// Reads /etc/passwd itself, because a static binary cannot load the system's name services.
    fn find(user: &str) -> Result<Self> {
        let account = |name: &str, uid: &str, gid: &str, home: &str| {
            Some(Self { name: name.into(), uid: uid.parse().ok()?, gid: gid.parse().ok()?, home: home.into() })
        };
        let listed = fs::read_to_string("/etc/passwd").unwrap_or_default().lines().find_map(|line| {
            match line.split(':').collect::<Vec<_>>()[..] {
                [name, _, uid, gid, _, home, ..] if name == user || uid == user => account(name, uid, gid, home),
                _ => None,
            }
        });
        listed.or_else(|| user.split_once(':').and_then(|(uid, gid)| account(uid, uid, gid, "/"))).ok_or_else(|| {
            Failure::misuse(format_args!("/etc/passwd has no user {user}"))
                .next("give a local user's name, or numbers as UID:GID")
        })
    }
}

/// Keeps the station's memory, environment and inherited descriptors from the steps that it runs.
pub fn protect_secrets() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    close_fds::set_fds_cloexec(3, &[]);
    // A limit on file size should fail a write, not end the station.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
}

/// A step that is running.
pub struct Started {
    child: Child,
    warden: Child,
    /// Both of its output streams.
    pub output: PipeReader,
    pub redactor: Redactor,
}

pub fn spawn(
    step: Approved<'_>,
    account: Option<&Account>,
    settings: &StepSettings,
    author: &str,
    id: RunId,
) -> Result<Started> {
    let redactor = settings.redactor()?;
    let mut command = Command::new(on_path(&step.interpreter[0]));
    command.args(&step.interpreter[1..]).env_clear().stdin(Stdio::null());
    set_apart(&mut command);
    command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    if let Some(Account { name, uid, gid, home }) = account {
        command.uid(*uid).gid(*gid).envs([("USER", name), ("LOGNAME", name), ("HOME", home)]);
    }
    command
        .envs(step.vars)
        .envs(settings.vars())
        .env("HELIOGRAPH_RUN", id.to_string())
        .env("HELIOGRAPH_AUTHOR", author);
    let started = (|| {
        let mut warden = warden(WARDEN)?;
        let (output, child) = launch(command, &step.source, step.name, account).inspect_err(|_| drop(warden.wait()))?;
        let _ = warden.stdin.as_mut().map(|stdin| writeln!(stdin, "{}", child.id()));
        crate::stream::widen_pipe(&output);
        Ok(Started { child, warden, output, redactor })
    })();
    started.map_err(|error: io::Error| {
        Failure::new(format_args!("cannot start {} with {}: {error}", step.name, step.interpreter[0]))
            .next("check the step's #! line, and that the station has that program")
    })
}

/// Gives the step a process group of its own, and no way to the terminal that the station may have.
#[allow(unsafe_code)]
fn set_apart(command: &mut Command) {
    if File::open("/dev/tty").is_err() {
        command.process_group(0);
    } else {
        // SAFETY: this runs between fork and exec, where `setsid` is safe: one system call, with no allocation or lock.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
}

/// Runs `script` in a process group of its own, with an input that ends when the station does, however that is.
pub fn warden(script: &str) -> io::Result<Child> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env_remove("RELAY_TOKEN").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// Given a bare name and a new environment, the standard library would fork and open a socket pair.
fn on_path(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").filter(|_| !program.contains('/')).unwrap_or_default();
    let mut candidates = std::env::split_paths(&path)
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(program));
    candidates.find(|candidate| candidate.is_file()).unwrap_or(program.into())
}

fn launch(
    mut command: Command,
    source: &Source,
    name: &str,
    account: Option<&Account>,
) -> io::Result<(PipeReader, Child)> {
    let _open_until_spawned;
    match source {
        Source::File(path) => command.arg(path),
        Source::BuiltIn(text) => command.args(["-c", text, name]),
        Source::Text(text) => {
            let path;
            (_open_until_spawned, path) = in_memory(text)?;
            command.arg(path)
        }
    };
    let (output, writer) = io::pipe()?;
    // Or the step could not open /dev/stderr.
    std::os::unix::fs::fchown(&writer, account.map(|account| account.uid), None).unwrap_or_default();
    Ok((output, command.stdout(writer.try_clone()?).stderr(writer).spawn()?))
}

/// Gives the interpreter a script that is on no disk, and in no argument that `ps` would show.
fn in_memory(text: &[u8]) -> io::Result<(File, String)> {
    #[cfg(target_os = "linux")]
    let (file, directory) =
        (File::from(rustix::fs::memfd_create("step", rustix::fs::MemfdFlags::empty())?), "/proc/self/fd");
    #[cfg(not(target_os = "linux"))]
    let (file, directory) = (tempfile::tempfile()?, "/dev/fd");
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
    std::os::unix::fs::FileExt::write_all_at(&file, text, 0)?;
    let path = format!("{directory}/{}", file.as_raw_fd());
    Ok((file, path))
}

impl Started {
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Waits for the step to exit, but leaves it unreaped, so that its group's number is not reused while we may signal it.
    pub fn waiter(&self) -> impl FnOnce() + Send + use<> {
        let pid = self.group();
        move || {
            let _ =
                rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        }
    }

    /// Its exit code as a shell would give it.
    pub fn reap(mut self) -> u8 {
        let _ = self.warden.stdin.take().map(|mut stdin| stdin.write_all(b"done\n"));
        let _ = self.warden.wait();
        let status = self.child.wait().ok();
        status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
            .map_or(255, |code| code as u8)
    }
}
