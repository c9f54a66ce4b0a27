//! Decides when to fetch a snapshot behind a job that reads it at random, and in which order.
//!
//! Nobody can guess the next file of a shuffled epoch, but all of them will be read. So a streak of
//! misses starts a sweep of the smallest folder that holds them all: a job on `train/` does not pull
//! `test/`. Each further miss pays for a stretch of it, so the sweep ends soon after the job does.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::chunk::BLOCK;
use crate::index::{Entry, EntryId, Index, Kind};

/// This many misses within [`STREAK_TIME`] are a job. Fewer are somebody looking around.
pub const STREAK: usize = 32;
const STREAK_TIME: Duration = Duration::from_secs(30);
const CREDIT_PER_MISS: u64 = 64 << 20;
const MAX_CREDIT: u64 = 4 << 30;
/// Misses after a whole sweep mean that there is no room, or that the source fails.
const REST: Duration = Duration::from_secs(30);

/// The room that hydration leaves for demand reads. If a snapshot does not fit, guesses could
/// crowd out a job that reads only a part of it, and that part might have fitted.
pub fn headroom(snapshot_bytes: u64, capacity: u64) -> u64 {
    snapshot_bytes.saturating_sub(capacity).min(capacity / 2)
}

struct Sweep {
    scope: Range<EntryId>,
    entry: EntryId,
    offset: u64,
    entries_left: u32,
    ended: Option<Instant>,
}

pub struct Hydration {
    index: Index,
    misses: VecDeque<(Instant, EntryId)>,
    credit: u64,
    sweep: Option<Sweep>,
}

impl Hydration {
    pub fn new(index: Index) -> Self {
        Self {
            index,
            misses: VecDeque::with_capacity(STREAK),
            credit: 0,
            sweep: None,
        }
    }

    /// Notes a read that nothing had foreseen. Returns whether there is now something to fetch.
    pub fn missed(&mut self, entry: EntryId, now: Instant) -> bool {
        if self.misses.len() == STREAK {
            self.misses.pop_front();
        }
        self.misses.push_back((now, entry));
        let Some(scope) = self.streak_scope(now) else {
            return false;
        };
        let current = self.sweep.as_ref().filter(|sweep| sweep.scope == scope);
        match current.map(|sweep| sweep.ended) {
            Some(None) => {}
            Some(Some(ended)) if now.duration_since(ended) < REST => return false,
            // Starting at the miss also runs ahead of a job that reads its files in order.
            _ => {
                self.sweep = Some(Sweep {
                    entries_left: scope.end.0 - scope.start.0,
                    scope,
                    entry,
                    offset: 0,
                    ended: None,
                });
            }
        }
        self.credit = (self.credit + CREDIT_PER_MISS).min(MAX_CREDIT);
        true
    }

    /// The next block of the sweep. Call [`Self::fetched`] for what of it was not cached.
    pub fn next(&mut self, now: Instant) -> Option<(Entry, Range<u64>)> {
        let sweep = self.sweep.as_mut().filter(|sweep| sweep.ended.is_none())?;
        while self.credit > 0 {
            let entry = self.index.entry(sweep.entry);
            let Some(entry) = entry.filter(|_| sweep.entries_left > 0) else {
                self.stop(now);
                return None;
            };
            if let Kind::File(file) = &entry.kind
                && sweep.offset < file.size
            {
                let block = sweep.offset..file.size.min(sweep.offset + BLOCK);
                sweep.offset = block.end;
                return Some((entry, block));
            }
            (sweep.entry, sweep.offset) = (sweep.entry.next(), 0);
            if sweep.entry >= sweep.scope.end {
                sweep.entry = sweep.scope.start;
            }
            sweep.entries_left -= 1;
        }
        None
    }

    pub fn fetched(&mut self, bytes: u64) {
        self.credit = self.credit.saturating_sub(bytes);
    }

    /// Ends the sweep. Another of the same folder starts only after a rest.
    pub fn stop(&mut self, now: Instant) {
        self.credit = 0;
        if let Some(sweep) = &mut self.sweep {
            sweep.ended = Some(now);
        }
    }

    fn streak_scope(&self, now: Instant) -> Option<Range<EntryId>> {
        let &(oldest, _) = self.misses.front()?;
        if self.misses.len() < STREAK || now.duration_since(oldest) > STREAK_TIME {
            return None;
        }
        let entries = self.misses.iter().map(|&(_, entry)| entry);
        self.index.enclosing(entries.clone().min()?, entries.max()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PathFilter;
    use crate::index::{IndexBuilder, Listed};

    /// A hundred files each in `test/`, `train/a/` and `train/b/`.
    fn index(size: u64) -> Index {
        let mut builder = IndexBuilder::new(PathFilter::default());
        for number in 0..300 {
            let path = format!("{}/{number}", ["test", "train/a", "train/b"][number / 100]);
            let object = Listed {
                path: path.as_bytes(),
                size,
                mtime: 0,
                version: "",
            };
            builder.add(object).unwrap();
        }
        Index::open(builder.finish().into()).unwrap()
    }

    fn training_files(index: &Index) -> Vec<EntryId> {
        let is_training = |entry: &Entry| {
            matches!(entry.kind, Kind::File(_)) && index.path(entry).unwrap().starts_with(b"train")
        };
        let files = index.entries(index.all()).filter(is_training);
        files.map(|entry| entry.id).collect()
    }

    fn after_misses(index: &Index, count: usize, gap: Duration) -> (Hydration, Instant) {
        let (mut policy, mut now) = (Hydration::new(index.clone()), Instant::now());
        for &file in training_files(index).iter().step_by(5).take(count) {
            now += gap;
            policy.missed(file, now);
        }
        (policy, now)
    }

    fn drain(policy: &mut Hydration, now: Instant) -> Vec<(EntryId, u64)> {
        let fetch = || {
            let (entry, block) = policy.next(now)?;
            policy.fetched(block.end - block.start);
            Some((entry.id, block.end - block.start))
        };
        std::iter::from_fn(fetch).collect()
    }

    #[test]
    fn a_streak_fetches_the_folder_that_is_read_once_and_no_other() {
        let index = index(1000);
        let (mut policy, now) = after_misses(&index, STREAK, Duration::ZERO);
        let mut fetched: Vec<_> = drain(&mut policy, now).iter().map(|b| b.0).collect();
        fetched.sort();
        assert_eq!(fetched, training_files(&index));
    }

    #[test]
    fn few_or_slow_misses_fetch_nothing() {
        for (count, gap) in [(STREAK - 1, 0), (STREAK + 8, 2)] {
            let (mut policy, now) = after_misses(&index(1000), count, Duration::from_secs(gap));
            assert_eq!(drain(&mut policy, now), []);
        }
    }

    #[test]
    fn a_huge_dataset_is_fetched_only_as_long_as_misses_pay_for_it() {
        let (mut policy, now) = after_misses(&index(1 << 40), STREAK + 1, Duration::ZERO);
        let bytes: u64 = drain(&mut policy, now).iter().map(|block| block.1).sum();
        assert_eq!(bytes, 2 * CREDIT_PER_MISS);
    }

    #[test]
    fn the_less_a_snapshot_fits_the_more_room_is_left_for_demand() {
        let left = [50, 100, 110, 1000].map(|bytes| headroom(bytes, 100));
        assert_eq!(left, [0, 0, 10, 50]);
    }

    #[test]
    fn a_finished_sweep_rests_before_it_starts_again() {
        let index = index(1000);
        let (mut policy, now) = after_misses(&index, STREAK, Duration::ZERO);
        drain(&mut policy, now);
        let file = training_files(&index)[0];
        assert!(!policy.missed(file, now));
        assert!(policy.missed(file, now + REST));
    }
}
