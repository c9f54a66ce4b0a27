//! A tier's rounds: it backs off from a full disk, probes a bad one, and looks for lost files.

use std::io;
use std::ops::Bound;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use larder_core::disk::{Holding, Space};
use larder_core::eviction::{Cause, UnitId};
use rustix::io::Errno;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Tier;
use super::folder::Part;
use super::health::{READ_PATIENCE, WRITE_PATIENCE};

const EVERY: Duration = Duration::from_secs(1);
/// Units that one round looks at.
const SWEEP_BATCH: usize = 128;

/// How a tier shares its disk.
pub struct Sharing {
    pub keep_free_percent: u8,
    /// The budget, from the room that the disk has for the tier.
    pub budget: Box<dyn Fn(u64) -> u64 + Send + Sync>,
}

/// Runs until the tier is dropped. The memory tier has no `sharing`.
pub async fn watch(tier: Weak<Tier>, sharing: Option<Sharing>) {
    let (sharing, mut said) = (Arc::new(sharing), None);
    while let Some(strong) = tier.upgrade() {
        let (sharing, running) = (sharing.clone(), Arc::new(()));
        let overdue = Arc::downgrade(&running);
        let is_restoring = strong.contents.lock().health.is_restoring;
        let mut round = spawn_blocking(move || {
            let _running = running;
            strong.round(sharing.as_ref().as_ref());
        });
        // A large cache takes minutes to restore.
        let patience = WRITE_PATIENCE * if is_restoring { 60 } else { 1 };
        if timeout(patience, &mut round).await.is_err() {
            if let Some(tier) = tier.upgrade() {
                tier.contents.lock().health.stall(overdue, Instant::now());
                tier.announce(&mut said);
            }
            let _ = round.await;
        }
        if let Some(tier) = tier.upgrade() {
            tier.announce(&mut said);
        }
        sleep(EVERY).await;
    }
}

impl Tier {
    fn announce(&self, said: &mut Option<String>) {
        let (tier, fault) = (self.metrics.name, self.fault());
        self.metrics.faulty.set(fault.is_some().into());
        match &fault {
            _ if fault == *said => {}
            Some(fault) => tracing::warn!(tier, "{fault}"),
            None => tracing::info!(tier, "the tier works again"),
        }
        *said = fault;
    }

    fn round(&self, sharing: Option<&Sharing>) {
        let mut contents = self.contents.lock();
        let health = &mut contents.health;
        let must_probe = health.needs_probe() && health.has_rested(Instant::now());
        drop(contents);
        if must_probe {
            self.probe();
        }
        if self.is_stalled() {
            return;
        }
        let Some(sharing) = sharing else {
            return self.sweep();
        };
        let result = self.share(sharing);
        let health = &mut self.contents.lock().health;
        if let (Err(error), false) = (result, health.needs_probe()) {
            health.fail(&error, Instant::now());
        }
        self.restored.notify_all();
    }

    fn share(&self, sharing: &Sharing) -> io::Result<()> {
        let is_restoring = self.contents.lock().health.is_restoring;
        let (mut space, is_read_only) = self.folder.space()?;
        if is_restoring {
            self.is_in_memory.store(self.folder.is_tmpfs(), Relaxed);
            let free = space.bytes.free;
            let budget = |held| (sharing.budget)(free.saturating_add(held));
            self.set_budget(self.budget().max(budget(0)));
            self.restore(budget)?;
            space = self.folder.space().map_or(space, |(space, _)| space);
        }
        self.fit(&space, sharing);
        self.restored.notify_all();
        self.sweep();
        if is_read_only {
            return Err(Errno::ROFS.into());
        }
        self.shed();
        Ok(())
    }

    fn probe(&self) {
        let since = Instant::now();
        let mut result = self.folder.probe();
        // Another disk may have taken its place, or the same one may be back.
        if result.is_err() && self.folder.remake().is_ok() {
            let _admission = self.admission.lock();
            let mut contents = self.contents.lock();
            contents.health.is_restoring = true;
            for unit in contents.units.keys().copied().collect::<Vec<_>>() {
                contents.forget_unit(unit);
            }
            contents.undeleted.clear();
            drop(contents);
            result = self.folder.probe();
        }
        if result.is_ok() {
            let _admission = self.admission.lock();
            let undeleted = std::mem::take(&mut self.contents.lock().undeleted);
            self.delete(&undeleted);
        }
        if since.elapsed() < READ_PATIENCE {
            self.contents.lock().health.probed(&result);
        }
    }

    /// Lowers or raises what the tier may hold to what the disk can spare.
    fn fit(&self, space: &Space, sharing: &Sharing) {
        // A disk that was full at the start has a budget once it has room.
        let room = space.bytes.free.saturating_add(self.used());
        if room / 2 > self.budget() {
            self.set_budget(self.budget().max((sharing.budget)(room)));
        }
        let mut contents = self.contents.lock();
        let held = Holding {
            bytes: contents.ledger.used(),
            units: contents.units.len() as u64,
        };
        let allowed = space.allowance(held, sharing.keep_free_percent);
        contents.ledger.set_budget(allowed.bytes.min(self.budget()));
        contents.max_bytes = allowed.bytes;
        contents.max_units = allowed.units;
        contents.health.is_restoring = false;
        let percent = sharing.keep_free_percent;
        (contents.health).weigh(space, percent, allowed.bytes, self.budget());
    }

    /// Gives back what the tier holds above its allowance.
    fn shed(&self) {
        let since = Instant::now();
        while since.elapsed() < EVERY {
            let _admission = self.admission.lock();
            let mut contents = self.contents.lock();
            let is_over = contents.ledger.is_over_budget()
                || contents.units.len() as u64 > contents.max_units;
            let Some((unit, bytes)) = is_over.then(|| contents.ledger.shed()).flatten() else {
                return;
            };
            self.count_eviction(&mut contents, Cause::Room, bytes);
            contents.forget_unit(unit);
            drop(contents);
            self.delete(&[unit]);
        }
    }

    /// Looks at the next few units for files that were cut or deleted.
    fn sweep(&self) {
        let mut contents = self.contents.lock();
        let after = contents.swept.map_or(Bound::Unbounded, Bound::Excluded);
        let next = contents.ends.range((after, Bound::Unbounded));
        let batch: Vec<(UnitId, _)> = next.take(SWEEP_BATCH).map(|(a, b)| (*a, *b)).collect();
        contents.swept = batch.get(SWEEP_BATCH - 1).map(|&(unit, _)| unit);
        drop(contents);
        for (unit, ends) in batch {
            let check = |(part, end)| match self.folder.len(unit, part)? < end {
                true => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                false => Ok(()),
            };
            if let Err(error) = [Part::Data, Part::Toc]
                .into_iter()
                .zip(ends)
                .try_for_each(check)
            {
                self.failed(unit, &error);
            }
        }
    }
}
