//! What a tier holds, and where. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use larder_core::ObjectId;
use larder_core::chunk::{self, CHUNK};
use larder_core::eviction::{Cause, Holder, Ledger, UnitId};

use super::health::Health;
use super::pin::Held;
use super::whole::Verdict;

/// Where an object's bytes and checksums start. Both offsets are small: packs are, and a large
/// object is alone in its unit. There is one of these for each cached file, so each byte counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub unit: UnitId,
    pub data_at: u32,
    pub sums_at: u32,
}

pub enum Unit {
    Pack { members: Vec<ObjectId> },
    Large(Large),
}

pub struct Large {
    pub object: ObjectId,
    pub size: u64,
    pub readable: ChunkSet,
    /// Chunks that take room. One that failed its checksum does, and is overwritten for free.
    pub paid: ChunkSet,
    /// Those of `paid` that are copies from another home.
    pub away: ChunkSet,
    pub verdict: Arc<Verdict>,
}

impl Large {
    pub fn new(object: ObjectId, size: u64) -> Self {
        Self {
            object,
            size,
            readable: ChunkSet::default(),
            paid: ChunkSet::default(),
            away: ChunkSet::default(),
            verdict: Arc::default(),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.readable.len == self.size.div_ceil(CHUNK)
    }
}

/// The pack that a holder's small objects are being added to, and where it ends.
#[derive(Clone, Copy)]
pub struct OpenPack {
    pub unit: UnitId,
    pub data_len: u32,
    pub toc_len: u32,
}

pub struct Contents {
    pub ledger: Ledger,
    pub truces: usize,
    /// What the disk has room for, which may be less than the budget.
    pub max_bytes: u64,
    /// A tree, since a hash table of millions doubles its memory while it grows.
    pub slots: BTreeMap<ObjectId, Slot>,
    pub units: HashMap<UnitId, Unit>,
    /// By holder, and by whether they are for copies from another home.
    pub open_packs: HashMap<(Holder, bool), OpenPack>,
    pub next_unit: UnitId,
    pub health: Health,
    /// What the disk has inodes for.
    pub max_units: u64,
    /// How long each unit's data file and table are at least.
    pub ends: BTreeMap<UnitId, [u64; 2]>,
    /// Where the sweep of `ends` goes on.
    pub swept: Option<UnitId>,
    /// Units that are out of the books, and whose files wait for the disk to recover.
    pub undeleted: Vec<UnitId>,
    pub held: HashMap<ObjectId, Held>,
    /// Units whose last use is not on the disk yet.
    pub unrecorded: BTreeSet<UnitId>,
    pub is_recording: bool,
    /// Bytes, since they were last asked for.
    pub evictions: BTreeMap<Cause, u64>,
}

impl Contents {
    pub fn new(budget: u64) -> Self {
        Self {
            ledger: Ledger::new(budget),
            truces: 0,
            max_bytes: u64::MAX,
            slots: BTreeMap::new(),
            units: HashMap::new(),
            open_packs: HashMap::new(),
            next_unit: UnitId(0),
            health: Health::default(),
            max_units: u64::MAX,
            ends: BTreeMap::new(),
            swept: None,
            undeleted: Vec::new(),
            held: HashMap::new(),
            unrecorded: BTreeSet::new(),
            is_recording: false,
            evictions: BTreeMap::new(),
        }
    }

    /// Notes that an object's bytes up to `end`, and their checksums, are in its unit's files.
    pub fn written(&mut self, slot: Slot, end: u64) {
        if self.units.contains_key(&slot.unit) {
            let [data, toc] = self.ends.entry(slot.unit).or_default();
            *data = end.saturating_add(slot.data_at.into()).max(*data);
            *toc = (u64::from(slot.sums_at) + end.div_ceil(CHUNK) * chunk::SUM_LEN).max(*toc);
        }
    }

    /// Forgets the bytes of a large object but not its files, which are then written again in place.
    pub fn empty(&mut self, unit: UnitId) -> bool {
        let Some(Unit::Large(large)) = self.units.get_mut(&unit) else {
            return false;
        };
        large.readable = ChunkSet::default();
        self.ends.remove(&unit);
        self.ledger.damage(unit);
        true
    }

    pub fn close_packs(&mut self, holder: Holder) {
        self.open_packs.retain(|&(writer, _), _| writer != holder);
    }

    /// Whether the object is large, and this chunk of it takes no room.
    pub fn has_freed(&mut self, object: ObjectId, number: u64) -> bool {
        let large = self.large(object);
        large.is_some_and(|(_, large)| !large.paid.contains(number))
    }

    pub fn large(&mut self, object: ObjectId) -> Option<(UnitId, &mut Large)> {
        let unit = self.slots.get(&object)?.unit;
        match self.units.get_mut(&unit)? {
            Unit::Large(large) => Some((unit, large)),
            Unit::Pack { .. } => None,
        }
    }

    /// Whether the first chunk of `span` is here, and up to where the same holds.
    pub fn run(&self, object: ObjectId, span: &Range<u64>) -> (bool, u64) {
        let large = match self
            .slots
            .get(&object)
            .and_then(|slot| self.units.get(&slot.unit))
        {
            _ if self.health.is_stalled => return (false, span.end),
            None => return (false, span.end),
            Some(Unit::Pack { .. }) => return (true, span.end),
            Some(Unit::Large(large)) => large,
        };
        let is_here = large.readable.contains(span.start / CHUNK);
        let change = chunk::numbers(span).find(|&n| large.readable.contains(n) != is_here);
        (is_here, change.map_or(span.end, |number| number * CHUNK))
    }

    /// Makes chunks readable, unless their unit has gone meanwhile. Returns whether that made a
    /// large object whole.
    pub fn publish(
        &mut self,
        object: ObjectId,
        slot: Slot,
        numbers: impl Iterator<Item = u64>,
    ) -> bool {
        match self.units.get_mut(&slot.unit) {
            None => false,
            Some(Unit::Pack { members }) => {
                members.push(object);
                // Whoever kept an earlier copy must look for this one.
                if let Some(earlier) = self.slots.insert(object, slot) {
                    self.ledger.damage(earlier.unit);
                }
                false
            }
            Some(Unit::Large(large)) => {
                for number in numbers {
                    large.readable.set(number, true);
                    large.paid.set(number, true);
                }
                large.is_whole()
            }
        }
    }

    pub fn forget_chunk(&mut self, object: ObjectId, slot: Slot, number: u64) {
        if self.slots.get(&object) != Some(&slot) {
            return;
        }
        self.ledger.damage(slot.unit);
        match self.large(object) {
            Some((_, large)) => large.readable.set(number, false),
            None => drop(self.slots.remove(&object)),
        }
    }

    pub fn forget_unit(&mut self, id: UnitId) {
        self.ledger.remove(id);
        self.ends.remove(&id);
        self.open_packs.retain(|_, pack| pack.unit != id);
        let objects = match self.units.remove(&id) {
            None => return,
            Some(Unit::Pack { members }) => members,
            Some(Unit::Large(large)) => vec![large.object],
        };
        for object in objects {
            if self.slots.get(&object).is_some_and(|slot| slot.unit == id) {
                self.slots.remove(&object);
            }
        }
    }
}

/// A set of chunk numbers, a bit each.
#[derive(Default)]
pub struct ChunkSet {
    words: Vec<u64>,
    len: u64,
}

impl ChunkSet {
    pub fn count(&self) -> u64 {
        self.len
    }

    pub fn contains(&self, number: u64) -> bool {
        let word = self.words.get((number / 64) as usize);
        word.is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        (0..self.words.len() as u64 * 64).filter(|&number| self.contains(number))
    }

    pub fn set(&mut self, number: u64, is_in: bool) {
        if self.contains(number) == is_in {
            return;
        }
        let word = (number / 64) as usize;
        self.words.resize(self.words.len().max(word + 1), 0);
        self.words[word] ^= 1 << (number % 64);
        self.len = if is_in { self.len + 1 } else { self.len - 1 };
    }
}
