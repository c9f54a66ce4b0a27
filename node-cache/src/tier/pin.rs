//! Keeps units from eviction while they are written, or open.

use std::sync::Arc;

use larder_core::ObjectId;
use larder_core::eviction::UnitId;

use super::Tier;
use super::contents::Contents;

/// Keeps a unit until it is dropped.
pub(super) struct Pin {
    pub tier: Arc<Tier>,
    unit: UnitId,
}

impl Pin {
    pub fn new(tier: &Arc<Tier>, contents: &mut Contents, unit: UnitId) -> Self {
        contents.ledger.pin(unit);
        let tier = tier.clone();
        Self { tier, unit }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.tier.contents.lock().ledger.unpin(self.unit);
    }
}

/// Keeps the file of a large object that an earlier process passed through, until it is dropped.
/// That file need not be whole, nor in the books yet.
pub struct Hold {
    tier: Arc<Tier>,
    object: ObjectId,
}

/// All the holds on one object share one pin.
#[derive(Default)]
pub struct Held {
    count: usize,
    unit: Option<UnitId>,
}

impl Tier {
    pub fn hold(self: &Arc<Self>, object: ObjectId) -> Hold {
        let mut contents = self.contents.lock();
        let held = contents.held.entry(object).or_default();
        held.count += 1;
        if held.count == 1 {
            contents.pin_held(object);
        }
        let tier = self.clone();
        Hold { tier, object }
    }
}

impl Contents {
    pub fn pin_held(&mut self, object: ObjectId) {
        let unit = self.large(object).map(|(unit, _)| unit);
        unit.into_iter().for_each(|unit| self.ledger.pin(unit));
        self.held.entry(object).or_default().unit = unit;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let contents = &mut *self.tier.contents.lock();
        match contents.held.get_mut(&self.object) {
            Some(held) if held.count > 1 => held.count -= 1,
            _ => {
                if let Some(unit) = contents.held.remove(&self.object).and_then(|it| it.unit) {
                    contents.ledger.unpin(unit);
                }
            }
        }
    }
}
