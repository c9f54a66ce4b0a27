//! Which node holds which block. Blocks fall into a fixed number of slots, and each slot goes to the
//! node that scores highest for it, so a node that joins or leaves moves only its own share.

use std::fmt;

use twox_hash::XxHash3_64;

use crate::homes::{NodeSeed, score};

pub const SLOTS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u16);

impl Slot {
    /// Of the block that starts at `offset` of the file at `path`.
    pub fn of_block(path: &[u8], offset: u64) -> Self {
        Self::of(XxHash3_64::oneshot_with_seed(!offset, path))
    }

    pub(super) fn of(hash: u64) -> Self {
        Self((hash % SLOTS as u64) as u16)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..SLOTS as u16).map(Self)
    }

    /// Less than [`SLOTS`].
    pub fn number(self) -> usize {
        self.0.into()
    }
}

/// A set of slots, a bit each. The default has none.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Slots(Vec<u8>);

impl Slots {
    pub fn all() -> Self {
        Self(vec![u8::MAX; SLOTS / 8])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, slot: Slot) -> bool {
        let byte = self.0.get(slot.number() / 8);
        byte.is_some_and(|byte| byte >> (slot.0 % 8) & 1 == 1)
    }

    pub fn insert(&mut self, slot: Slot) {
        self.0.resize(SLOTS / 8, 0);
        self.0[slot.number() / 8] |= 1 << (slot.0 % 8);
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        Slot::all().filter(|&slot| self.contains(slot))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.clone()
    }

    /// Slots past the end of `bytes` are not in the set.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut bytes = bytes[..bytes.len().min(SLOTS / 8)].to_vec();
        let is_empty = bytes.iter().all(|&byte| byte == 0);
        bytes.resize(if is_empty { 0 } else { SLOTS / 8 }, 0);
        Self(bytes)
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slots({} of {SLOTS})", self.iter().count())
    }
}

/// Each node's share, in the order of `nodes`. The order does not change who gets what.
pub fn spread(nodes: &[impl AsRef<str>]) -> Vec<Slots> {
    let seeds: Vec<_> = nodes
        .iter()
        .map(|node| NodeSeed::of(node.as_ref()))
        .collect();
    let mut shares = vec![Slots::default(); nodes.len()];
    for slot in Slot::all() {
        let bids = shares.iter_mut().zip(&seeds);
        if let Some((share, _)) = bids.max_by_key(|&(_, &seed)| score(seed, slot)) {
            share.insert(slot);
        }
    }
    shares
}
