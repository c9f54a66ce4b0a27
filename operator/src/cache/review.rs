//! What the latest turn found of one DatasetCache, for the gate. A recorded status may be older: it
//! may be the last leader's, or its write may still be due.

use larder_crds::{DatasetCache, DatasetCacheStatus};

#[derive(Clone, Default)]
pub struct Review {
    /// None while it cannot be decided, and what was recorded merely stands.
    pub(super) decided: Option<DatasetCacheStatus>,
    /// How much of its files the store has: by the last listing or, since then, the nodes' word.
    pub stored_bytes: u64,
    /// Whether the tier of each of its nodes is large enough for a whole copy.
    pub fits_each_node: bool,
}

impl Review {
    /// Whether the recorded conditions are the ones that this leader has decided on.
    pub fn confirms(&self, cache: &DatasetCache) -> bool {
        let Some((decided, recorded)) = self.decided.as_ref().zip(cache.status.as_ref()) else {
            return false;
        };
        decided.snapshot == recorded.snapshot
            && decided.observed_generation == recorded.observed_generation
            && decided.conditions.iter().all(|new| {
                let old = recorded.condition(&new.type_);
                old.is_some_and(|old| (&old.status, &old.reason) == (&new.status, &new.reason))
            })
    }
}
