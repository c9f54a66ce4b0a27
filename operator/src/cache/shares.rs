//! Which slots of a selection each node has, and how much that is.

use std::collections::HashMap;
use std::sync::Arc;

use larder_core::blocks::{self, SLOTS, Slots};

use super::measure::{Measure, Size};

/// The slots, dealt out to some nodes. A node's seat is its place in `nodes`.
pub struct Spread {
    /// In order, and at least one.
    pub nodes: Vec<String>,
    pub slots: Vec<Slots>,
    /// A hash of each seat's slots.
    pub digests: Vec<u32>,
    /// The seat that has each slot.
    owners: Vec<usize>,
}

impl Spread {
    fn new(nodes: Vec<String>) -> Self {
        let (slots, mut owners) = (blocks::spread(&nodes), vec![0; SLOTS]);
        for (seat, share) in slots.iter().enumerate() {
            share.iter().for_each(|slot| owners[slot.number()] = seat);
        }
        let digests = slots.iter().map(|share| digest(&[&share.to_bytes()]));
        Self {
            digests: digests.collect(),
            nodes,
            slots,
            owners,
        }
    }

    pub fn seat(&self, node: &str) -> Option<usize> {
        self.nodes.binary_search_by(|it| it.as_str().cmp(node)).ok()
    }
}

/// The same in every operator process.
pub fn digest(parts: &[&[u8]]) -> u32 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let mut hash = [0; 4];
    hasher.finalize_xof().fill(&mut hash);
    u32::from_le_bytes(hash)
}

pub struct Shares {
    pub spread: Arc<Spread>,
    pub measure: Arc<Measure>,
    /// By seat.
    pub sizes: Vec<Size>,
}

impl Shares {
    fn new(spread: Arc<Spread>, measure: Arc<Measure>) -> Self {
        let mut sizes = vec![Size::default(); spread.nodes.len()];
        for (slot, size) in &measure.slots {
            sizes[spread.owners[slot.number()]] += *size;
        }
        Self {
            spread,
            measure,
            sizes,
        }
    }
}

/// Remembers its deals: one over a thousand nodes takes 16 million hashes.
#[derive(Default)]
pub struct Dealer {
    spreads: HashMap<Vec<String>, Arc<Spread>>,
    /// By the addresses of the spread and the measure, which the value keeps alive. The flag says
    /// whether it was asked for since the last sweep.
    shares: HashMap<(usize, usize), (Arc<Shares>, bool)>,
}

impl Dealer {
    /// `nodes` are in order. None if there are none.
    pub fn deal(&mut self, measure: &Arc<Measure>, nodes: Vec<String>) -> Option<Arc<Shares>> {
        nodes.first()?;
        let spread = self.spreads.entry(nodes);
        let spread = spread.or_insert_with_key(|nodes| Arc::new(Spread::new(nodes.clone())));
        let key = (Arc::as_ptr(spread).addr(), Arc::as_ptr(measure).addr());
        let new = || (Arc::new(Shares::new(spread.clone(), measure.clone())), true);
        let (shares, is_asked) = self.shares.entry(key).or_insert_with(new);
        *is_asked = true;
        Some(shares.clone())
    }

    /// Forgets what nobody has asked for since the last call.
    pub fn sweep(&mut self) {
        let shares = &mut self.shares;
        shares.retain(|_, (_, is_asked)| std::mem::take(is_asked));
        self.spreads.retain(|_, it| Arc::strong_count(it) > 1);
    }
}
