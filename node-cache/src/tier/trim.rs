//! Deletes what the Region's rules want gone, and counts every eviction for the operator.

use std::time::Instant;

use larder_core::eviction::{Cause, Rules};

use super::Tier;
use super::contents::Contents;

impl Tier {
    /// Blocks. One unit at a time, so that readers and writers get their turns.
    pub fn trim(&self, rules: &Rules) {
        while self.takes_writes() {
            let admission = self.admission.lock();
            let mut contents = self.contents.lock();
            let Some((unit, bytes, cause)) = contents.ledger.trim(rules, Instant::now()) else {
                return;
            };
            self.count_eviction(&mut contents, cause, bytes);
            contents.forget_unit(unit);
            drop(contents);
            self.delete(&[unit]);
            parking_lot::MutexGuard::unlock_fair(admission);
        }
    }

    /// Bytes by cause, since the last call.
    pub fn take_evictions(&self) -> Vec<(Cause, u64)> {
        let evictions = std::mem::take(&mut self.contents.lock().evictions);
        evictions.into_iter().collect()
    }

    pub(super) fn count_eviction(&self, contents: &mut Contents, cause: Cause, bytes: u64) {
        if bytes > 0 {
            self.metrics.evicted.inc_by(bytes);
            let total = contents.evictions.entry(cause).or_default();
            *total = total.saturating_add(bytes);
        }
    }
}
