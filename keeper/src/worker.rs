//! A worker's tie to its parent.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

use crate::wire::{Kind, Link};

/// The parent's pid, the link's descriptor, and how many workers came before.
pub(crate) const VARIABLE: &str = "LARDER_WORKER";
/// How often a worker calls [`Parent::beat`].
pub const BEAT_INTERVAL: Duration = Duration::from_secs(1);

static PARENT: OnceLock<Parent> = OnceLock::new();

pub struct Parent {
    pub(crate) link: Link,
    pub(crate) restarts: u64,
}

impl Parent {
    /// `None` unless [`crate::supervise`] started this process, which from now on dies with it.
    /// Call it once, on the main thread.
    pub fn attach() -> io::Result<Option<&'static Self>> {
        let Ok(value) = std::env::var(VARIABLE) else {
            return Ok(None);
        };
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let numbers: Vec<i32> = value.split(' ').flat_map(str::parse).collect();
        let parent = match numbers[..] {
            [pid, socket, restarts] if Pid::as_raw(getppid()) == pid => Self {
                link: Link(crate::process::inherited(socket)?),
                restarts: restarts.unsigned_abs().into(),
            },
            _ => {
                let cause = format!("the parent that {VARIABLE} names is gone. Unset the variable");
                return Err(io::Error::other(cause));
            }
        };
        // `ps` would call it "exe".
        let _ = std::fs::write("/proc/self/comm", "larder");
        Ok(Some(PARENT.get_or_init(|| parent)))
    }

    pub(crate) fn get() -> Option<&'static Self> {
        PARENT.get()
    }

    /// A worker that stops calling this is killed and replaced. It never waits.
    pub fn beat(&self) {
        let _ = self.link.try_say(Kind::BEAT);
    }
}
