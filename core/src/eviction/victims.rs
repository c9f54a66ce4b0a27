//! Whose room a full tier takes, in the order that the [module](super) gives.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Instant;

use super::{Account, Holder, IDLE, Ledger, Need, Shelf, Unit, UnitId};

#[derive(Default)]
pub(super) struct Victims {
    pub whole: Vec<UnitId>,
    /// These lose only their away copies.
    pub thinned: BTreeSet<UnitId>,
    freed: u64,
}

impl Victims {
    fn add_whole(&mut self, id: UnitId, unit: &Unit) {
        let was_thinned = self.thinned.remove(&id);
        self.freed += unit.bytes - if was_thinned { unit.away } else { 0 };
        self.whole.push(id);
    }
}

impl Ledger {
    /// Units other than `growing` that add up to `short` bytes, if there are enough that may go.
    pub(super) fn victims(
        &self,
        holder: Holder,
        growing: UnitId,
        short: u64,
        need: Need,
        now: Instant,
    ) -> Option<Victims> {
        if !self.may_evict() {
            return None;
        }
        let mut victims = Victims::default();
        // `may_go` sees a unit and what its shelf would hold without it.
        let take = |victims: &mut Victims, shelf: &Shelf, may_go: &dyn Fn(&Unit, u64) -> bool| {
            let mut left = shelf.bytes;
            for &(_, id) in &shelf.by_last_use {
                let Some(unit) = self.units.get(&id).filter(|u| u.pins == 0 && id != growing)
                else {
                    continue;
                };
                left -= unit.bytes;
                // It went with the copies.
                if unit.has_copies_to_give() && unit.away == unit.bytes {
                    continue;
                }
                if victims.freed >= short || !may_go(unit, left) {
                    break;
                }
                victims.add_whole(id, unit);
            }
        };
        let is_idle = |account: &Account| now.duration_since(account.last_active) >= IDLE;
        let mut mounts: Vec<_> = self.accounts.iter().collect();
        mounts.sort_by_key(|(_, mount)| Reverse((is_idle(mount), mount.shelf.bytes)));

        take(&mut victims, &self.unheld, &|_, _| true);
        if matches!(need, Need::Read | Need::Kept) {
            self.take_copies(&mut victims, growing, short);
        }
        match (need, self.accounts.get(&holder)) {
            (Need::Kept, _) => {
                for (_, mount) in mounts {
                    take(&mut victims, &mount.shelf, &|_, _| true);
                }
                take(&mut victims, &self.partly_kept, &|_, _| true);
            }
            (Need::Read, Some(own)) => {
                for (_, other) in mounts.into_iter().filter(|&(&other, _)| other != holder) {
                    take(&mut victims, &other.shelf, &|_, left| {
                        is_idle(other) || left >= own.shelf.bytes + short
                    });
                }
                // Two uses of a unit that every epoch reads are less than two epochs apart.
                take(&mut victims, &own.shelf, &|unit, _| {
                    own.refused.saturating_sub(unit.refused_at_use) / 2 > own.snapshot_bytes
                });
            }
            (Need::Read, None) | (Need::Guess | Need::Away, _) => {}
        }
        (victims.freed >= short).then_some(victims)
    }

    fn take_copies(&self, victims: &mut Victims, growing: UnitId, short: u64) {
        for &(_, id) in &self.with_copies {
            if victims.freed >= short {
                break;
            }
            if let Some(unit) = self.units.get(&id).filter(|unit| unit.pins == 0) {
                victims.freed += unit.away;
                victims.thinned.insert(id);
                if unit.away == unit.bytes && id != growing {
                    victims.add_whole(id, unit);
                }
            }
        }
    }
}
