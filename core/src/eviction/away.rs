//! Copies whose home is another node. Their home has them too, so they are the cheapest to lose.
//!
//! A large object's blocks have many homes. Evicting it whole would lose those that only this node
//! holds, so a unit gives up its copies and keeps the rest.

use super::{Ledger, Unit, UnitId};

impl Unit {
    /// An unheld unit goes whole, and a keeper may want the copies.
    pub(super) fn has_copies_to_give(&self) -> bool {
        self.away > 0 && self.keeps.is_empty() && !self.holders.is_empty()
    }
}

impl Ledger {
    pub fn has(&self, id: UnitId) -> bool {
        self.units.contains_key(&id)
    }

    /// `bytes` that came as copies are to stay for as long as their unit does.
    pub fn settle(&mut self, id: UnitId, bytes: u64) {
        self.update(id, |unit| unit.away = unit.away.saturating_sub(bytes));
    }

    pub(super) fn thin(&mut self, id: UnitId) {
        self.update(id, |unit| unit.bytes -= std::mem::take(&mut unit.away));
    }
}
