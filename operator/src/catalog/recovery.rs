//! Getting lost indexes back from the nodes: whom to ask, and when to stop waiting.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use larder_core::SnapshotId;
use parking_lot::Mutex;

use super::{Key, Shelf};

/// Time for every node to find a new leader and report, several times over.
const GRACE: Duration = Duration::from_secs(20);
/// How long a node that was asked may be silent before another is.
const PATIENCE: Duration = Duration::from_secs(10);
/// A node that offers an index and never delivers must not hold its Dataset up for ever.
const MAX_AWAITED_ASKS: u32 = 5;
const MAX_ASKS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Recovery(Mutex<HashMap<SnapshotId, Missing>>);

struct Missing {
    shelves: HashSet<Shelf>,
    awaited_until: Instant,
    ask_after: Instant,
    asks: u32,
}

impl Missing {
    fn expect_bytes(&mut self, now: Instant) {
        self.ask_after = now + PATIENCE;
        if self.asks <= MAX_AWAITED_ASKS {
            self.awaited_until = self.awaited_until.max(now + GRACE);
        }
    }
}

impl Recovery {
    /// Notes that the catalog lacks `key`, and says whether a node may yet bring it.
    pub fn awaits(&self, key: Key, now: Instant) -> bool {
        let mut all = self.0.lock();
        let missing = all.entry(key.id).or_insert_with(|| Missing {
            shelves: HashSet::new(),
            awaited_until: now + GRACE,
            ask_after: now,
            asks: 0,
        });
        missing.shelves.insert(key.shelf);
        now < missing.awaited_until
    }

    /// Makes `keys` all that is missing.
    pub fn want_only(&self, keys: &HashSet<Key>, now: Instant) {
        self.0.lock().retain(|id, missing| {
            missing
                .shelves
                .retain(|shelf| keys.contains(&shelf.key(*id)));
            !missing.shelves.is_empty()
        });
        for key in keys {
            self.awaits(*key, now);
        }
    }

    /// Which of a node's indexes it should upload. One node at a time is asked for each.
    pub fn ask(&self, held: impl Iterator<Item = SnapshotId>, now: Instant) -> Vec<SnapshotId> {
        let mut all = self.0.lock();
        let asked = held.filter(|id| match all.get_mut(id) {
            Some(missing) if now >= missing.ask_after => {
                missing.asks = missing.asks.saturating_add(1);
                missing.expect_bytes(now);
                true
            }
            _ => false,
        });
        asked.take(MAX_ASKS_AT_ONCE).collect()
    }

    /// Notes that bytes of `id` arrive, and says whether they are wanted.
    pub fn arriving(&self, id: SnapshotId, now: Instant) -> bool {
        let mut all = self.0.lock();
        let missing = all.get_mut(&id);
        missing.map(|missing| missing.expect_bytes(now)).is_some()
    }

    pub fn missing(&self) -> HashSet<Key> {
        let all = self.0.lock();
        let keys = all
            .iter()
            .flat_map(|(id, it)| it.shelves.iter().map(|shelf| shelf.key(*id)));
        keys.collect()
    }

    /// Where the catalog lacks `id`.
    pub fn places(&self, id: SnapshotId) -> Vec<Key> {
        let all = self.0.lock();
        let shelves = all
            .get(&id)
            .into_iter()
            .flat_map(|missing| &missing.shelves);
        shelves.map(|shelf| shelf.key(id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{dataset, id};

    fn missing() -> (Recovery, Key, Instant) {
        let (recovery, now) = (Recovery::default(), Instant::now());
        let key = Shelf::of(&dataset()).key(id(1));
        assert!(recovery.awaits(key, now));
        (recovery, key, now)
    }

    #[test]
    fn an_index_that_no_node_offers_is_given_up_and_still_taken_later() {
        let (recovery, key, start) = missing();
        assert!(!recovery.awaits(key, start + GRACE));
        assert_eq!(
            recovery.ask([id(1)].into_iter(), start + GRACE * 9),
            [id(1)]
        );
    }

    #[test]
    fn one_node_at_a_time_is_asked_and_only_for_what_is_missing() {
        let (recovery, _, start) = missing();
        let held = || [id(2), id(1)].into_iter();
        assert_eq!(recovery.ask(held(), start), [id(1)]);
        assert_eq!(recovery.ask(held(), start), []);
        assert_eq!(recovery.ask(held(), start + PATIENCE), [id(1)]);
        assert!(!recovery.arriving(id(2), start));
    }

    #[test]
    fn a_slow_upload_is_waited_for() {
        let (recovery, key, start) = missing();
        for step in 1..20 {
            assert!(recovery.awaits(key, start + PATIENCE * step));
            assert!(recovery.arriving(id(1), start + PATIENCE * step));
        }
    }

    #[test]
    fn a_node_that_never_delivers_is_not_waited_for_for_ever() {
        let (recovery, key, start) = missing();
        for step in 0..20 {
            recovery.ask([id(1)].into_iter(), start + PATIENCE * step);
        }
        assert!(!recovery.awaits(key, start + PATIENCE * 19));
    }

    #[test]
    fn an_index_that_is_no_longer_missing_is_no_longer_wanted() {
        let (recovery, key, start) = missing();
        assert_eq!(recovery.places(id(1)), [key]);
        recovery.want_only(&HashSet::new(), start);
        assert_eq!(recovery.places(id(1)), []);
    }
}
