//! What a tier deletes before anybody needs the room: expiry and the watermarks.

use std::time::{Duration, Instant};

use super::{Ledger, UnitId};

/// For units that no mount reads and no keeper keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// A tier that is fuller than this is trimmed down to the low watermark.
    pub high_watermark_percent: u32,
    pub low_watermark_percent: u32,
    pub expire_after_idle: Option<Duration>,
}

/// Why bytes were evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// A reader or a keeper needed their room.
    Room,
    Watermark,
    Expiry,
}

impl Ledger {
    /// Removes the next unit that the rules want gone, and gives its size and the cause.
    pub fn trim(&mut self, rules: &Rules, now: Instant) -> Option<(UnitId, u64, Cause)> {
        let is_above = |percent: u32| {
            u128::from(self.used) * 100 > u128::from(self.budget) * u128::from(percent)
        };
        let is_too_full = is_above(rules.high_watermark_percent)
            || self.is_trimming && is_above(rules.low_watermark_percent);
        let victim = self.longest_idle().and_then(|id| {
            let unit = self.units.get(&id)?;
            let idle = unit.used_at.map(|at| now.duration_since(at));
            let cause = match idle.zip(rules.expire_after_idle) {
                Some((idle, limit)) if idle > limit => Cause::Expiry,
                _ => is_too_full.then_some(Cause::Watermark)?,
            };
            Some((id, unit.bytes, cause))
        });
        self.is_trimming = is_too_full && victim.is_some();
        victim.inspect(|&(id, ..)| self.remove(id))
    }

    /// While the disk is short of room. What is above it goes by [`shed`](Self::shed).
    pub fn set_budget(&mut self, budget: u64) {
        self.budget = budget;
    }

    pub fn is_over_budget(&self) -> bool {
        self.used > self.budget
    }

    /// Removes the unit that is missed least, and gives its size. Even kept ones go in the end: a
    /// full disk would cost the node its pods.
    pub fn shed(&mut self) -> Option<(UnitId, u64)> {
        let mut mounted: Vec<_> = self.accounts.values().map(|it| &it.shelf).collect();
        mounted.sort_by_key(|shelf| std::cmp::Reverse(shelf.bytes));
        let shelves = [&self.unheld].into_iter().chain(mounted);
        let shelves = shelves.chain([&self.partly_kept, &self.wholly_kept]);
        let ids = shelves.flat_map(|shelf| &shelf.by_last_use).map(|it| it.1);
        let id = { ids }.find(|&id| self.pins(id) == 0)?;
        let bytes = self.units.get(&id)?.bytes;
        self.remove(id);
        Some((id, bytes))
    }

    pub fn pins(&self, id: UnitId) -> u32 {
        self.units.get(&id).map_or(0, |unit| unit.pins)
    }

    /// A pack that a mount has disowned is still read, so it goes only when its room is needed.
    fn longest_idle(&self) -> Option<UnitId> {
        let is_read = |id| self.accounts.values().any(|it| it.disowned.contains(&id));
        let unheld = self.may_evict().then_some(&self.unheld.by_last_use)?;
        let mut ids = unheld.iter().map(|&(_, id)| id);
        ids.find(|&id| !is_read(id) && self.pins(id) == 0)
    }
}
