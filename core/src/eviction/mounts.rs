//! Mounts: holders that keep what they read for as long as nobody has a better right to the room.

use std::collections::HashSet;
use std::time::Instant;

use super::{Holder, Ledger, Shelf, UnitId};

pub(super) struct Account {
    pub(super) shelf: Shelf,
    pub(super) snapshot_bytes: u64,
    /// Grows by at most `snapshot_bytes` an epoch, so it measures time in epochs.
    pub(super) refused: u64,
    pub(super) last_active: Instant,
    pub(super) has_claimed: bool,
    /// Packs that it reads but does not hold on to, since much of each is not in its snapshot.
    pub(super) disowned: HashSet<UnitId>,
}

impl Ledger {
    /// Nothing is evicted until the new holder has [claimed](Self::claim) what is already here.
    pub fn join(&mut self, holder: Holder, snapshot_bytes: u64, now: Instant) {
        let account = Account {
            shelf: Shelf::default(),
            snapshot_bytes,
            refused: 0,
            last_active: now,
            has_claimed: false,
            disowned: HashSet::new(),
        };
        self.accounts.entry(holder).or_insert(account);
    }

    /// `wanted` of the unit's `objects` are in the holder's snapshot. A pack that refreshes have left
    /// a quarter dead stays readable, but makes room first: that is how packs are compacted.
    pub fn claim(&mut self, holder: Holder, id: UnitId, wanted: usize, objects: usize) {
        let account = self.accounts.get_mut(&holder);
        // A unit that it made itself may have grown since it was counted.
        let is_older = self
            .units
            .get(&id)
            .is_some_and(|unit| unit.maker != Some(holder));
        let Some(account) = account.filter(|_| is_older) else {
            return;
        };
        let is_worth_holding = wanted * 4 > objects * 3;
        if !is_worth_holding {
            account.disowned.insert(id);
        }
        self.update(id, |unit| {
            unit.holders.retain(|&other| other != holder);
            if is_worth_holding {
                unit.holders.insert(0, holder);
            }
        });
    }

    pub fn finish_claims(&mut self, holder: Holder) {
        if let Some(account) = self.accounts.get_mut(&holder) {
            account.has_claimed = true;
        }
    }

    /// For a mount that ends. Reads from the page cache are not seen, so all that it holds may have
    /// been in use until now.
    pub fn touch_all(&mut self, holder: Holder, now: Instant) {
        for id in self.held_by(holder) {
            self.touch(holder, id, now);
        }
    }

    /// Least recently used first.
    pub(super) fn held_by(&self, holder: Holder) -> Vec<UnitId> {
        if !self.accounts.contains_key(&holder) {
            return Vec::new();
        }
        let units = self.units.iter();
        let held = units.filter(|(_, unit)| unit.holders.contains(&holder));
        let mut held: Vec<_> = held.map(|(&id, unit)| (unit.last_use, id)).collect();
        held.sort_unstable();
        held.into_iter().map(|(_, id)| id).collect()
    }
}
