//! What is wrong with a tier's disk, and waits for that disk that end even if it hangs.

use std::io;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use larder_core::disk::{Space, Supply};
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
    /// The same of each write, and when it began.
    writes: Vec<(Weak<()>, Instant)>,
    /// Why writes fail.
    broken: Option<String>,
    shortage: Option<String>,
    /// What the tier was allowed when its disk was last short of bytes.
    squeezed_to: Option<u64>,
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

    /// `None` if the tier takes none. The write counts as running while the result lives.
    pub fn begin_write(&mut self, now: Instant) -> Option<Arc<()>> {
        let running = self.takes_writes().then(|| Arc::new(()))?;
        self.writes.retain(|(job, _)| job.strong_count() > 0);
        self.writes.push((Arc::downgrade(&running), now));
        Some(running)
    }

    fn has_hung_write(&mut self, now: Instant) -> bool {
        self.writes.retain(|(job, _)| job.strong_count() > 0);
        let is_late = |(_, since): &mut (_, Instant)| now >= *since + WRITE_PATIENCE;
        for (job, _) in self.writes.extract_if(.., is_late).collect::<Vec<_>>() {
            self.stall(job, now);
        }
        self.is_stalled
    }

    /// A unit that is given back frees more than was asked, which must not pass for a recovery. So a
    /// shortage lasts until the tier is `allowed` its whole budget, or twice what it was left with.
    pub fn weigh(&mut self, space: &Space, percent: u8, allowed: u64, budget: u64) {
        let inodes = Supply::default();
        self.squeezed_to = match (Space { inodes, ..*space }).shortage(percent) {
            Some(_) => Some(allowed),
            None => (self.squeezed_to).filter(|&was| allowed < budget && allowed / 2 <= was),
        };
        // The first words stay, so that changing figures are not news every second.
        let now = space.shortage(percent);
        if now.is_some() || self.squeezed_to.is_some() {
            self.shortage = self.shortage.take().or(now);
        } else {
            self.shortage = None;
        }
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

    /// Once it has, the tier is passed over until that write has ended.
    pub fn has_hung_write(&self) -> bool {
        self.contents.lock().health.has_hung_write(Instant::now())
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
        let Some(runtime) = self.helpers() else {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_stays_too_full_while_the_cache_is_held_small() {
        let mut health = Health::default();
        // Free of 1,000, of which 200 stay free, and what that allows a tier with a budget of 400.
        for (free, allowed, is_short) in [
            (300, 90, false),
            (150, 50, true),
            (250, 40, true),
            (400, 190, false),
            (200, 390, true),
            (260, 450, false),
        ] {
            let (bytes, inodes) = (Supply { total: 1000, free }, Supply::default());
            health.weigh(&Space { bytes, inodes }, 20, allowed, 400);
            assert_eq!(health.fault().is_some(), is_short, "{free} free");
        }
    }

    #[test]
    fn a_write_that_hangs_closes_the_tier_until_it_has_ended() {
        let (mut health, now) = (Health::default(), Instant::now());
        let (late, rested) = (now + WRITE_PATIENCE, now + WRITE_PATIENCE + PAUSE);
        drop(health.begin_write(now));
        assert!(!health.has_hung_write(late));
        let running = health.begin_write(now);
        assert!(!health.has_hung_write(now) && health.has_hung_write(late));
        assert!(health.begin_write(late).is_none() && !health.has_rested(rested));
        drop(running);
        assert!(health.has_rested(rested));
    }
}
