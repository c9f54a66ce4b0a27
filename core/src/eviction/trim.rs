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

    /// A pack that a mount has disowned is still read, so it goes only when its room is needed.
    fn longest_idle(&self) -> Option<UnitId> {
        let is_read = |id| self.accounts.values().any(|it| it.disowned.contains(&id));
        let is_pinned = |id| self.units.get(&id).is_some_and(|unit| unit.pins > 0);
        let unheld = self.may_evict().then_some(&self.unheld.by_last_use)?;
        let mut ids = unheld.iter().map(|&(_, id)| id);
        ids.find(|&id| !is_read(id) && !is_pinned(id))
    }
}
