//! Whose room a full tier takes, in the order that the [module](super) gives.

use std::cmp::Reverse;
use std::time::Instant;

use super::{Account, Holder, IDLE, Ledger, Need, Shelf, Unit, UnitId};

impl Ledger {
    /// Units other than `growing` that add up to `short` bytes, if there are enough that may go.
    pub(super) fn victims(
        &self,
        holder: Holder,
        growing: UnitId,
        short: u64,
        need: Need,
        now: Instant,
    ) -> Option<Vec<UnitId>> {
        if !self.may_evict() {
            return None;
        }
        let (mut victims, mut freed) = (Vec::new(), 0);
        // `may_go` sees a unit and what its shelf would hold without it.
        let mut take = |shelf: &Shelf, may_go: &dyn Fn(&Unit, u64) -> bool| {
            let mut left = shelf.bytes;
            for &(_, id) in &shelf.by_last_use {
                let Some(unit) = self.units.get(&id).filter(|u| u.pins == 0 && id != growing)
                else {
                    continue;
                };
                left -= unit.bytes;
                if freed >= short || !may_go(unit, left) {
                    break;
                }
                freed += unit.bytes;
                victims.push(id);
            }
        };
        let is_idle = |account: &Account| now.duration_since(account.last_active) >= IDLE;
        let mut mounts: Vec<_> = self.accounts.iter().collect();
        mounts.sort_by_key(|(_, mount)| Reverse((is_idle(mount), mount.shelf.bytes)));

        take(&self.unheld, &|_, _| true);
        match (need, self.accounts.get(&holder)) {
            (Need::Kept, _) => {
                for (_, mount) in mounts {
                    take(&mount.shelf, &|_, _| true);
                }
                take(&self.partly_kept, &|_, _| true);
            }
            (Need::Read, Some(own)) => {
                for (_, other) in mounts.into_iter().filter(|&(&other, _)| other != holder) {
                    take(&other.shelf, &|_, left| {
                        is_idle(other) || left >= own.shelf.bytes + short
                    });
                }
                // Two uses of a unit that every epoch reads are less than two epochs apart.
                take(&own.shelf, &|unit, _| {
                    own.refused.saturating_sub(unit.refused_at_use) / 2 > own.snapshot_bytes
                });
            }
            (Need::Read, None) | (Need::Guess, _) => {}
        }
        (freed >= short).then_some(victims)
    }
}
