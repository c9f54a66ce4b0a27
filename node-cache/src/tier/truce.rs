//! Keeps readers from evicting while it is not yet known which bytes must stay.

use std::sync::Arc;

use super::Tier;
use super::contents::Contents;

/// While one is held, only what a Task keeps may displace anything. Free room is still filled.
pub struct Truce(Arc<Tier>);

impl Tier {
    pub fn truce(self: &Arc<Self>) -> Truce {
        self.contents.lock().truces += 1;
        Truce(self.clone())
    }

    pub(super) fn breaks_truce(&self, contents: &Contents, cost: u64) -> bool {
        let budget = contents.max_bytes.min(self.budget());
        contents.truces > 0 && cost > budget.saturating_sub(contents.ledger.used())
    }
}

impl Drop for Truce {
    fn drop(&mut self) {
        self.0.contents.lock().truces -= 1;
    }
}
