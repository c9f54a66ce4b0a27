//! Kills a process that outlives its case. A read that it never answers has no other end.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// Drop it before the process is reaped, when its id could become another's.
pub struct Watchdog {
    _called_off_on_drop: Sender<()>,
}

impl Watchdog {
    pub fn start(pid: u32, lifetime: Duration) -> Watchdog {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            if receiver.recv_timeout(lifetime) == Err(RecvTimeoutError::Timeout)
                && let Some(pid) = Pid::from_raw(pid.cast_signed())
            {
                eprintln!("  killing a process that is not done after {lifetime:?}");
                let _ = kill_process(pid, Signal::KILL);
            }
        });
        Watchdog {
            _called_off_on_drop: sender,
        }
    }
}
