//! A FUSE daemon of any make as a child process: started, watched, measured and cleaned up.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::holds_within;

const MOUNT_DEADLINE: Duration = Duration::from_secs(180);
const EXIT_DEADLINE: Duration = Duration::from_secs(60);
/// `USER_HZ`, the unit of times in /proc.
const TICK: Duration = Duration::from_millis(10);

/// A running daemon. Dropping it kills the process and detaches its mount.
#[derive(Debug)]
pub struct Daemon {
    child: Child,
    at: PathBuf,
    log: NamedTempFile,
}

/// How a daemon ended.
#[derive(Debug)]
pub struct Exited {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Daemon {
    /// Runs `command`, which must stay in the foreground, until it has mounted `at` or exited.
    pub fn start(mut command: Command, at: &Path) -> Result<Daemon, Exited> {
        let log = NamedTempFile::new().expect("make a log file");
        let sink = || log.as_file().try_clone().expect("share the log file");
        let at = resolve(at);
        let child = command
            .stdin(Stdio::null())
            .stdout(sink())
            .stderr(sink())
            .spawn()
            .unwrap_or_else(|e| {
                panic!(
                    "cannot run {:?}: {e}. Build it, or install it with scripts/tools",
                    command.get_program()
                )
            });
        let mut daemon = Daemon { child, at, log };
        // A killed daemon's mount may still be there, and must not pass for the new one.
        let settled = holds_within(MOUNT_DEADLINE, || {
            !daemon.is_running() || (is_mounted(&daemon.at) && is_served(&daemon.at))
        });
        assert!(settled, "neither mounted nor exited:\n{}", daemon.stderr());
        if daemon.is_running() {
            Ok(daemon)
        } else {
            Err(daemon.wait())
        }
    }

    /// The mount point.
    pub fn path(&self) -> &Path {
        &self.at
    }

    /// The process that serves: Larder's worker, or a daemon of another make itself.
    pub fn pid(&self) -> u32 {
        self.worker().unwrap_or(self.child.id())
    }

    /// The process that was started.
    pub fn parent_pid(&self) -> u32 {
        self.child.id()
    }

    /// A child that runs the same program.
    fn worker(&self) -> Option<u32> {
        let parent = self.child.id().to_string();
        let program = std::fs::read_link(format!("/proc/{parent}/exe")).ok()?;
        let is_worker = |pid: &u32| {
            stat_field(*pid, 1).as_ref() == Some(&parent)
                && std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it == program)
        };
        let names = std::fs::read_dir("/proc").ok()?.flatten();
        let mut pids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.find(is_worker)
    }

    /// Sends SIGKILL to Larder's worker, and waits until another serves the mount.
    pub fn kill_worker(&self) {
        let worker = self.worker_other_than(None);
        send(worker, Signal::KILL);
        self.worker_other_than(Some(worker));
        assert!(is_served(&self.at), "the mount has ended");
    }

    fn worker_other_than(&self, old: Option<u32>) -> u32 {
        let mut found = None;
        let _ = holds_within(EXIT_DEADLINE, || {
            found = self.worker().filter(|&worker| Some(worker) != old);
            found.is_some()
        });
        found.unwrap_or_else(|| panic!("no worker has started:\n{}", self.stderr()))
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("poll the daemon").is_none()
    }

    /// All that it has printed so far, on either stream.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).expect("read the log")).into_owned()
    }

    /// The most memory it has had resident, mapped files included, in bytes.
    pub fn peak_rss(&self) -> u64 {
        let status = self.proc_file("status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
        kib.unwrap_or_else(|| panic!("the daemon has exited:\n{}", self.stderr())) * 1024
    }

    /// User and system time of all its threads so far.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let (_, fields) = stat.rsplit_once(')').expect("a process name in brackets");
        let times = fields.split_whitespace().skip(11).take(2);
        TICK * times
            .map(|ticks| ticks.parse::<u32>().expect("a tick count"))
            .sum::<u32>()
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Exited {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL and waits for the exit. The dead mount stays until this value is dropped.
    pub fn kill(&mut self) -> Exited {
        self.kill_both();
        self.wait()
    }

    fn kill_both(&mut self) {
        let worker = self.is_running().then(|| self.worker()).flatten();
        let _ = self.child.kill();
        let _ = self.child.wait();
        // It dies with its parent. Its descriptors are closed once only its main thread's husk is left.
        let is_gone = |pid| {
            let (state, threads) = (stat_field(pid, 0), stat_field(pid, 17));
            state.is_none_or(|state| state == "Z") && threads.is_none_or(|count| count == "1")
        };
        let _ = holds_within(EXIT_DEADLINE, || worker.is_none_or(is_gone));
    }

    /// Those that freeze and thaw go to the process that serves. The rest go where a user's would.
    pub fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may be another process's.
        if self.is_running() {
            let is_for_worker = [Signal::STOP, Signal::CONT].contains(&signal);
            send(
                if is_for_worker {
                    self.pid()
                } else {
                    self.parent_pid()
                },
                signal,
            );
        }
    }

    /// Waits for it to exit by itself.
    pub fn wait(&mut self) -> Exited {
        let exited = holds_within(EXIT_DEADLINE, || !self.is_running());
        assert!(exited, "the daemon did not exit:\n{}", self.stderr());
        Exited {
            status: self.child.wait().expect("reap the daemon"),
            stderr: self.stderr(),
        }
    }

    fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.pid()))
            .unwrap_or_else(|e| panic!("the daemon has exited ({e}):\n{}", self.stderr()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- daemon at {} ---\n{}", self.at.display(), self.stderr());
        }
        self.kill_both();
        // A mount that still answers belongs to a successor.
        let dead = is_mounted(&self.at) && !is_served(&self.at);
        if dead && unmount(&self.at, UnmountFlags::DETACH).is_err() {
            let _ = Command::new("fusermount3")
                .arg("-uz")
                .arg(&self.at)
                .status();
        }
    }
}

fn send(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id");
    kill_process(pid, signal).expect("signal the daemon");
}

/// Counted from the first after the name.
fn stat_field(pid: u32, number: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(number)?
            .to_owned(),
    )
}

/// Whether something is mounted at `path`, even if its daemon is dead.
pub fn is_mounted(path: &Path) -> bool {
    let mut wanted = Vec::new();
    for &byte in resolve(path).as_os_str().as_bytes() {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => wanted.extend(format!("\\{byte:03o}").bytes()),
            _ => wanted.push(byte),
        }
    }
    let table = std::fs::read("/proc/self/mountinfo").expect("read the mount table");
    table
        .split(|&b| b == b'\n')
        .any(|line| line.split(|&b| b == b' ').nth(4) == Some(&wanted))
}

/// The kernel never caches `statfs`, so an answer comes from a live daemon.
fn is_served(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok()
}

/// Resolves links without touching `path` itself, which may be a dead mount.
fn resolve(path: &Path) -> PathBuf {
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or_else(|| path.to_owned())
}
