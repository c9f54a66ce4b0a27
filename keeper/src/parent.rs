//! The parent: runs this program again as the worker, holds its parcels, and replaces it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, ExitStatus};

use rustix::io::FdFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use crate::process::{STOPPING, Signals, raise_open_file_limit};
use crate::restart::{Next, Restarts};
use crate::store::Store;
use crate::wire::{Kind, Link, readable};
use crate::worker::{BEAT_INTERVAL, VARIABLE};

/// Counted and not timed, so that a pause of both processes, as by Ctrl-Z, kills nobody.
const MAX_MISSED_BEATS: u32 = 20;

struct Supervisor {
    signals: Signals,
    store: Store,
    restarts: Restarts,
}

/// Returns when a worker has ended for good, with its exit code. The process must have one thread.
pub fn supervise() -> io::Result<ExitCode> {
    raise_open_file_limit();
    forbid_core_dumps();
    let mut parent = Supervisor {
        signals: Signals::catch(STOPPING.into_iter().chain([Signal::CHILD]))?,
        store: Store::default(),
        restarts: Restarts::default(),
    };
    loop {
        let (worker, link) = parent.spawn()?;
        let (status, was_ready) = parent.watch(worker, &link)?;
        let pause = match parent.restarts.after(status, was_ready) {
            Next::Exit(code) => {
                if code != 0 && status.code().is_none() {
                    tracing::error!("the worker keeps ending ({status}). Check its memory limit");
                }
                return Ok(code.into());
            }
            Next::Restart(pause) => pause,
        };
        tracing::warn!("the worker ended ({status}). Another takes over");
        parent.hear_signals();
        readable([parent.signals.as_fd()], Some(pause))?;
    }
}

/// A worker's dump would put credentials on a disk, and readers would wait until it is written.
fn forbid_core_dumps() {
    let maximum = getrlimit(Resource::Core).maximum;
    // Not 0, which the kernel ignores where dumps go to a program.
    let current = Some(maximum.unwrap_or(1).min(1));
    if let Err(errno) = setrlimit(Resource::Core, Rlimit { current, maximum }) {
        tracing::warn!(%errno, "cannot turn core dumps off");
    }
}

impl Supervisor {
    fn spawn(&self) -> io::Result<(Child, Link)> {
        let (ours, theirs) = Link::pair()?;
        rustix::io::fcntl_setfd(&theirs.0, FdFlags::empty())?;
        let (pid, socket) = (std::process::id(), theirs.0.as_raw_fd());
        let mut arguments = std::env::args_os();
        // This very binary, even if its file has been replaced.
        let worker = Command::new("/proc/self/exe")
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            .env(VARIABLE, format!("{pid} {socket} {}", self.restarts.count))
            .spawn()?;
        Ok((worker, ours))
    }

    fn hear_signals(&mut self) -> Option<Signal> {
        let stop = self.signals.take_stop();
        self.restarts.is_stopping |= stop.is_some();
        stop
    }

    /// Returns how the worker ended, and whether it had been ready.
    fn watch(&mut self, mut worker: Child, link: &Link) -> io::Result<(ExitStatus, bool)> {
        let pid = Pid::from_child(&worker);
        // It is not reaped before the last use, so the id is its own.
        let signal = |signal| kill_process(pid, signal).unwrap_or_default();
        let (mut is_ready, mut missed) = (false, 0);
        let mut is_linked = self.store.give(link).is_ok();
        loop {
            // To the link's end, so that no parcel is lost that the worker sent as it died.
            if !is_linked && let Some(status) = worker.try_wait()? {
                self.hear_signals();
                return Ok((status, is_ready));
            }
            let signals = self.signals.as_fd();
            let source = if is_linked { link.0.as_fd() } else { signals };
            let [has_signal, has_message] = readable([signals, source], Some(BEAT_INTERVAL))?;
            if has_signal {
                self.hear_signals().into_iter().for_each(signal);
            } else if has_message {
                missed = 0;
                match self.store.hear(link) {
                    Ok(Kind::READY) => {
                        is_ready = true;
                        if self.restarts.is_stopping {
                            signal(Signal::TERM);
                        }
                    }
                    Ok(_) => {}
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => is_linked = false,
                    Err(error) => tracing::error!("a parcel will not outlast the worker: {error}"),
                }
            } else {
                missed += 1;
                if missed == MAX_MISSED_BEATS {
                    let silence = BEAT_INTERVAL * missed;
                    tracing::error!("the worker has not answered for {silence:?}, so it is killed");
                    signal(Signal::KILL);
                }
            }
        }
    }
}
