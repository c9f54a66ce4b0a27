//! What is wrong with a tier's disk, and waits for that disk that end even if it hangs.

use std::io;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::Tier;

pub const READ_PATIENCE: Duration = Duration::from_secs(3);
/// The kernel holds writers back for seconds on a disk that is merely busy.
pub const WRITE_PATIENCE: Duration = Duration::from_secs(10);
/// A full, broken or slow disk is left alone for at least this long.
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Health {
    /// What an earlier process left is not in the books yet, so nothing may be added.
    pub is_restoring: bool,
    pub is_stalled: bool,
    /// Each lives as long as a job that was given up on.
    overdue: Vec<Weak<()>>,
    /// Why writes fail.
    broken: Option<String>,
    pub shortage: Option<String>,
    paused_until: Option<Instant>,
}

impl Health {
    pub fn takes_writes(&self) -> bool {
        !self.is_restoring && !self.needs_probe()
    }

    pub fn needs_probe(&self) -> bool {
        self.is_stalled || self.broken.is_some()
    }

    pub fn stall(&mut self, job: Weak<()>, now: Instant) {
        (self.is_stalled, self.paused_until) = (true, Some(now + PAUSE));
        self.overdue.push(job);
    }

    pub fn fail(&mut self, error: &io::Error, now: Instant) {
        self.paused_until = Some(now + PAUSE);
        self.broken = Some(explain(error));
    }

    /// Whether it is time to try the disk again.
    pub fn has_rested(&mut self, now: Instant) -> bool {
        self.overdue.retain(|job| job.strong_count() > 0);
        self.overdue.is_empty() && self.paused_until.is_none_or(|until| now >= until)
    }

    /// The disk has answered a probe in good time.
    pub fn probed(&mut self, result: &io::Result<()>) {
        self.is_stalled = !self.overdue.is_empty();
        self.broken = result.as_ref().err().map(explain);
    }

    pub fn fault(&self) -> Option<String> {
        let slow = "the disk is slow or hung, so reads pass it over. Check the disk and its load.";
        let slow = self.is_stalled.then(|| slow.to_owned());
        slow.or_else(|| self.broken.clone().or_else(|| self.shortage.clone()))
    }
}

fn explain(error: &io::Error) -> String {
    let (state, fix) = match Errno::from_io_error(error) {
        Some(Errno::NOSPC | Errno::DQUOT) => ("is full or out of inodes", "Free some room"),
        Some(Errno::ROFS) => ("is read-only", "Check it, and mount it for writing"),
        _ => ("is lost or failing", "Check it and the cache folder"),
    };
    format!("the disk {state}, so nothing new is cached: {error}. {fix}.")
}

impl Tier {
    /// The cause and the fix, while the tier cannot do all of its job.
    pub fn fault(&self) -> Option<String> {
        self.contents.lock().health.fault()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.contents.lock().health.is_stalled
    }

    /// Blocks, but gives `None` once `patience` is over. The job then goes on by itself, and no
    /// other starts until it has ended, so a hung disk takes a bounded number of threads.
    pub(super) fn within<T: Send + 'static>(
        self: &Arc<Self>,
        patience: Duration,
        job: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> Option<T> {
        let Some(runtime) = &self.helpers else {
            return Some(job(self));
        };
        if self.is_stalled() {
            return None;
        }
        let (tier, running, (answer, answered)) = (self.clone(), Arc::new(()), sync_channel(1));
        let overdue = Arc::downgrade(&running);
        runtime.spawn_blocking(move || {
            let (result, _running) = (job(&tier), running);
            drop(tier);
            let _ = answer.send(result);
        });
        let result = answered.recv_timeout(patience);
        if let Err(RecvTimeoutError::Timeout) = result {
            self.contents.lock().health.stall(overdue, Instant::now());
        }
        result.ok()
    }
}
