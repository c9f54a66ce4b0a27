//! What a tier keeps when it is full.
//!
//! Training reads everything once an epoch, in a new order each time. Replacing the least recently
//! used bytes then throws out what is about to be read: with room for half, 15% of reads hit. So a
//! dataset never displaces itself. It keeps whichever part came first, and half of its reads hit.
//!
//! Room is taken, in this order, from
//! 1. what no mounted snapshot contains, or has much use for, least recently used first;
//! 2. copies whose home is another node, the asker's own too;
//! 3. a mounted snapshot that nobody has read for [`IDLE`];
//! 4. a mounted snapshot that holds more than the one that asks, until the two are level;
//! 5. the asker's own units that its epochs have left behind.
//!
//! What a keeper keeps is outside that order. A keeper takes room from the first two kinds, then from
//! any mount, and last from kept units that also hold bytes which no keeper wants.

mod away;
mod keepers;
mod mounts;
#[cfg(test)]
mod tests;
mod trim;
mod victims;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use self::keepers::{Keep, Keeper};
use self::mounts::Account;
pub use self::trim::{Cause, Rules};
use self::victims::Victims;

pub const IDLE: Duration = Duration::from_secs(30 * 60);
/// How far a unit's recorded last use may lag behind the true one.
const RECORD_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// What is evicted as one: a pack, or all that is held of a large object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId(pub u64);

/// A mounted snapshot, or a keeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A reader wants these bytes.
    Read,
    /// A reader may want them. They displace nothing that is mounted.
    Guess,
    /// A keeper wants them. They displace whatever is not kept.
    Kept,
    /// Their home is another node. They displace no more than a guess, and give way to what is
    /// read or kept.
    Away,
}

#[derive(Default)]
struct Unit {
    bytes: u64,
    /// Those of `bytes` that came as [`Need::Away`].
    away: u64,
    pins: u32,
    maker: Option<Holder>,
    /// The last one used it last, and pays for it.
    holders: Vec<Holder>,
    keeps: Vec<Keep>,
    /// Its place in the order of use.
    last_use: u64,
    used_at: Option<Instant>,
    recorded_at: Option<Instant>,
    /// Its payer's `refused` at the last use.
    refused_at_use: u64,
}

#[derive(Default)]
struct Shelf {
    by_last_use: BTreeSet<(u64, UnitId)>,
    bytes: u64,
}

/// The books of one tier. What it admits never adds up to more than the budget.
pub struct Ledger {
    budget: u64,
    used: u64,
    uses: u64,
    units: HashMap<UnitId, Unit>,
    accounts: BTreeMap<Holder, Account>,
    keepers: BTreeMap<Holder, Keeper>,
    unheld: Shelf,
    partly_kept: Shelf,
    wholly_kept: Shelf,
    /// The units of mounts that have copies to give up, by last use. Each is on a shelf too.
    with_copies: BTreeSet<(u64, UnitId)>,
    /// It is on its way down from the high watermark to the low one.
    is_trimming: bool,
}

impl Ledger {
    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            used: 0,
            uses: 0,
            units: HashMap::new(),
            accounts: BTreeMap::new(),
            keepers: BTreeMap::new(),
            unheld: Shelf::default(),
            partly_kept: Shelf::default(),
            wholly_kept: Shelf::default(),
            with_copies: BTreeSet::new(),
            is_trimming: false,
        }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    /// What a [`Need::Guess`] could get.
    pub fn spare(&self) -> u64 {
        let reclaimable = if self.may_evict() {
            self.unheld.bytes
        } else {
            0
        };
        self.budget.saturating_sub(self.used - reclaimable)
    }

    /// Enters a unit that an earlier process left, oldest first. Returns what no longer fits.
    pub fn restore(&mut self, id: UnitId, bytes: u64) -> Vec<UnitId> {
        self.uses += 1;
        let last_use = self.uses;
        self.units.entry(id).or_default();
        self.update(id, |unit| (unit.bytes, unit.last_use) = (bytes, last_use));
        let mut victims = Vec::new();
        while self.used > self.budget
            && let Some(&(_, oldest)) = self.unheld.by_last_use.first()
        {
            self.remove(oldest);
            victims.push(oldest);
        }
        victims
    }

    /// Says when a restored unit was last used. Without that, it does not expire.
    pub fn backdate(&mut self, id: UnitId, used_at: Instant) {
        if let Some(unit) = self.units.get_mut(&id) {
            unit.used_at = Some(used_at);
        }
    }

    pub fn leave(&mut self, holder: Holder) {
        for id in self.held_by(holder) {
            self.update(id, |unit| unit.holders.retain(|&other| other != holder));
        }
        self.accounts.remove(&holder);
        self.begin_census(holder);
        self.finish_census(holder, usize::MAX);
        self.keepers.remove(&holder);
    }

    pub fn touch(&mut self, holder: Holder, id: UnitId, now: Instant) {
        let mut hold = None;
        if let Some(account) = self.accounts.get_mut(&holder) {
            account.last_active = now;
            hold = (!account.disowned.contains(&id)).then_some(account.refused);
        } else if !self.keepers.contains_key(&holder) {
            return;
        }
        self.uses += 1;
        let last_use = self.uses;
        self.update(id, |unit| {
            (unit.last_use, unit.used_at) = (last_use, Some(now));
            unit.holders.retain(|&other| other != holder);
            if let Some(refused) = hold {
                unit.holders.push(holder);
                unit.refused_at_use = refused;
            }
        });
    }

    /// Whether to write down that the unit is in use, for the next process. True only now and then.
    pub fn should_record_use(&mut self, id: UnitId, now: Instant) -> bool {
        let is_due = |at| now.duration_since(at) >= RECORD_INTERVAL;
        let unit = self.units.get_mut(&id);
        let due = unit.filter(|unit| unit.recorded_at.is_none_or(is_due));
        due.map(|unit| unit.recorded_at = Some(now)).is_some()
    }

    /// A pinned unit is never a victim.
    pub fn pin(&mut self, id: UnitId) {
        if let Some(unit) = self.units.get_mut(&id) {
            unit.pins += 1;
        }
    }

    pub fn unpin(&mut self, id: UnitId) {
        if let Some(unit) = self.units.get_mut(&id) {
            unit.pins = unit.pins.saturating_sub(1);
        }
    }

    /// Adds `bytes` to a unit, new or not. Returns the units to delete before those bytes are
    /// written, or `None` if they are better not kept. A unit that the ledger still
    /// [has](Self::has) is to lose only its [away](Need::Away) copies, and may be `id` itself.
    pub fn admit(
        &mut self,
        holder: Holder,
        id: UnitId,
        bytes: u64,
        need: Need,
        now: Instant,
    ) -> Option<Vec<UnitId>> {
        let keeper = (need == Need::Kept).then_some(holder);
        let has_joined = match keeper {
            Some(_) => self.keepers.contains_key(&holder),
            None => self.accounts.contains_key(&holder),
        };
        let short = self.used.saturating_add(bytes).saturating_sub(self.budget);
        let victims = match short {
            _ if !has_joined || keeper.is_none() && self.is_closed_to_readers(id) => None,
            // A rewrite takes no room, even where the budget has shrunk.
            _ if short == 0 || bytes == 0 => Some(Victims::default()),
            _ => self.victims(holder, id, short, need, now),
        };
        let Some(victims) = victims else {
            let account = self.accounts.get_mut(&holder)?;
            account.last_active = now;
            account.refused += if need == Need::Read { bytes } else { 0 };
            return None;
        };
        victims.thinned.iter().for_each(|&victim| self.thin(victim));
        victims.whole.iter().for_each(|&victim| self.evict(victim));
        self.units.entry(id).or_insert_with(|| Unit {
            maker: Some(holder),
            ..Unit::default()
        });
        self.grow(id, bytes, keeper);
        if need == Need::Away {
            self.update(id, |unit| unit.away += bytes);
        }
        self.touch(holder, id, now);
        Some(victims.whole.into_iter().chain(victims.thinned).collect())
    }

    pub fn remove(&mut self, id: UnitId) {
        self.take_from_keepers(id);
        if let Some(unit) = self.units.remove(&id) {
            self.used -= unit.bytes;
            self.with_copies.remove(&(unit.last_use, id));
            let shelf = self.shelf_of(&unit);
            shelf.by_last_use.remove(&(unit.last_use, id));
            shelf.bytes -= unit.bytes;
        }
    }

    fn may_evict(&self) -> bool {
        self.accounts.values().all(|account| account.has_claimed)
            && self.keepers.values().all(|keeper| keeper.has_counted)
    }

    /// Takes a unit off its shelf, changes it, and puts it where it then belongs.
    fn update(&mut self, id: UnitId, change: impl FnOnce(&mut Unit)) {
        let Some(mut unit) = self.units.remove(&id) else {
            return;
        };
        let bytes_before = unit.bytes;
        let shelf = self.shelf_of(&unit);
        shelf.by_last_use.remove(&(unit.last_use, id));
        shelf.bytes -= unit.bytes;
        if unit.has_copies_to_give() {
            self.with_copies.remove(&(unit.last_use, id));
        }
        change(&mut unit);
        if unit.has_copies_to_give() {
            self.with_copies.insert((unit.last_use, id));
        }
        let shelf = self.shelf_of(&unit);
        shelf.by_last_use.insert((unit.last_use, id));
        shelf.bytes += unit.bytes;
        self.used = self.used - bytes_before + unit.bytes;
        self.units.insert(id, unit);
    }

    fn shelf_of(&mut self, unit: &Unit) -> &mut Shelf {
        if unit.is_wholly_kept() {
            return &mut self.wholly_kept;
        }
        if !unit.keeps.is_empty() {
            return &mut self.partly_kept;
        }
        let payer = unit.holders.last().and_then(|h| self.accounts.get_mut(h));
        payer.map_or(&mut self.unheld, |account| &mut account.shelf)
    }
}
