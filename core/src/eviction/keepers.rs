//! Keepers: holders whose bytes were admitted to the tier, and stay whether they are read or not.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::{Holder, Ledger, Unit, UnitId};

#[derive(Default)]
pub(super) struct Keeper {
    units: BTreeSet<UnitId>,
    /// Still kept, until the census that is under way ends without having found them.
    unconfirmed: BTreeSet<UnitId>,
    pub(super) has_counted: bool,
    /// It has had to give up kept bytes to be rid of others beside them. Readers may not add to its
    /// units then, or it would do so for ever.
    is_cramped: bool,
    losses: u64,
    last_inspected: Option<UnitId>,
}

/// One keeper's hold on one unit.
pub(super) struct Keep {
    keeper: Holder,
    wants_all: bool,
}

impl Unit {
    pub(super) fn is_wholly_kept(&self) -> bool {
        self.keeps.iter().any(|keep| keep.wants_all)
    }
}

impl Ledger {
    /// Nothing is evicted until the new keeper has [finished a census](Self::finish_census).
    pub fn join_keeper(&mut self, holder: Holder) {
        self.keepers.entry(holder).or_default();
    }

    /// The keeper goes on to [keep](Self::keep) each unit that it still wants.
    pub fn begin_census(&mut self, holder: Holder) {
        if let Some(keeper) = self.keepers.get_mut(&holder) {
            keeper.unconfirmed.append(&mut keeper.units);
        }
    }

    /// This is no use of the unit: it keeps its place in the order of last use.
    pub fn keep(&mut self, holder: Holder, id: UnitId) {
        let keeper = self.keepers.get_mut(&holder);
        let Some(keeper) = keeper.filter(|_| self.units.contains_key(&id)) else {
            return;
        };
        let was_kept = keeper.unconfirmed.remove(&id);
        if keeper.units.insert(id) && !was_kept {
            let keep = Keep {
                keeper: holder,
                wants_all: true,
            };
            self.update(id, |unit| unit.keeps.push(keep));
        }
    }

    /// Says whether all of a kept unit is of use to its keeper.
    pub fn set_wants_all(&mut self, holder: Holder, id: UnitId, wants_all: bool) {
        self.update(id, |unit| {
            let own = unit.keeps.iter_mut().filter(|keep| keep.keeper == holder);
            own.for_each(|keep| keep.wants_all = wants_all);
        });
    }

    /// Lets go of up to `limit` units that the census did not find. Call it until it returns true.
    pub fn finish_census(&mut self, holder: Holder, limit: usize) -> bool {
        for _ in 0..limit {
            let Some(keeper) = self.keepers.get_mut(&holder) else {
                return true;
            };
            let Some(id) = keeper.unconfirmed.pop_first() else {
                keeper.has_counted = true;
                return true;
            };
            self.update(id, |unit| unit.keeps.retain(|keep| keep.keeper != holder));
        }
        false
    }

    /// The keeper has all that it wants, so readers may use the room that is left.
    pub fn satisfy(&mut self, holder: Holder) {
        if let Some(keeper) = self.keepers.get_mut(&holder) {
            keeper.is_cramped = false;
        }
    }

    /// Grows whenever a unit of the keeper is removed or [damaged](Self::damage).
    pub fn losses(&self, holder: Holder) -> u64 {
        self.keepers.get(&holder).map_or(0, |keeper| keeper.losses)
    }

    /// The unit has lost some of its bytes.
    pub fn damage(&mut self, id: UnitId) {
        self.for_keepers_of(id, |keeper| keeper.losses += 1);
    }

    /// The next `limit` of the keeper's units, round and round.
    pub fn next_to_inspect(&mut self, holder: Holder, limit: usize) -> Vec<UnitId> {
        let Some(keeper) = self.keepers.get_mut(&holder) else {
            return Vec::new();
        };
        let after = keeper
            .last_inspected
            .map_or(Bound::Unbounded, Bound::Excluded);
        let round = keeper.units.range((after, Bound::Unbounded));
        let round = round.chain(&keeper.units).copied();
        let next: Vec<_> = round.take(limit.min(keeper.units.len())).collect();
        keeper.last_inspected = next.last().copied();
        next
    }

    /// For a keeper that was refused room in a unit which holds other bytes too: removes the unit,
    /// if it may go, so that the keeper can fill it afresh.
    pub fn start_over(&mut self, holder: Holder, id: UnitId) -> bool {
        let unit = self.units.get(&id).filter(|_| self.may_evict());
        let may_go = unit.is_some_and(|unit| unit.pins == 0 && !unit.is_wholly_kept());
        if may_go {
            self.keep(holder, id);
            self.evict(id);
        }
        may_go
    }

    pub(super) fn evict(&mut self, id: UnitId) {
        self.for_keepers_of(id, |keeper| keeper.is_cramped = true);
        self.remove(id);
    }

    pub(super) fn is_closed_to_readers(&self, id: UnitId) -> bool {
        let keeps = self.units.get(&id).into_iter().flat_map(|unit| &unit.keeps);
        let mut keepers = keeps.filter_map(|keep| self.keepers.get(&keep.keeper));
        keepers.any(|keeper| keeper.is_cramped)
    }

    /// Bytes are added to a unit, by a keeper or not. Until their next census, its other keepers
    /// take it that they do not want them.
    pub(super) fn grow(&mut self, id: UnitId, bytes: u64, keeper: Option<Holder>) {
        let mut wants_all = false;
        self.update(id, |unit| {
            wants_all = unit.bytes == 0;
            unit.bytes += bytes;
            for keep in &mut unit.keeps {
                keep.wants_all &= Some(keep.keeper) == keeper || bytes == 0;
                wants_all |= Some(keep.keeper) == keeper && keep.wants_all;
            }
        });
        if let Some(keeper) = keeper {
            self.keep(keeper, id);
            self.set_wants_all(keeper, id, wants_all);
        }
    }

    pub(super) fn take_from_keepers(&mut self, id: UnitId) {
        self.for_keepers_of(id, |keeper| {
            keeper.units.remove(&id);
            keeper.unconfirmed.remove(&id);
            keeper.losses += 1;
        });
    }

    fn for_keepers_of(&mut self, id: UnitId, mut change: impl FnMut(&mut Keeper)) {
        for keep in self.units.get(&id).into_iter().flat_map(|unit| &unit.keeps) {
            if let Some(keeper) = self.keepers.get_mut(&keep.keeper) {
                change(keeper);
            }
        }
    }
}
