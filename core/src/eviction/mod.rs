//! What a tier keeps when it is full.
//!
//! Training reads everything once an epoch, in a new order each time. Replacing the least recently
//! used bytes then throws out what is about to be read: with room for half, 15% of reads hit. So a
//! dataset never displaces itself. It keeps whichever part came first, and half of its reads hit.
//!
//! Room is taken, in this order, from
//! 1. what no mounted snapshot contains, or has much use for, least recently used first;
//! 2. a mounted snapshot that nobody has read for [`IDLE`];
//! 3. a mounted snapshot that holds more than the one that asks, until the two are level;
//! 4. the asker's own units that its epochs have left behind.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

pub const IDLE: Duration = Duration::from_secs(30 * 60);

/// What is evicted as one: a pack, or all that is held of a large object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId(pub u64);

/// A mounted snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A reader wants these bytes.
    Read,
    /// A reader may want them. They displace nothing that is mounted.
    Guess,
}

#[derive(Default)]
struct Unit {
    bytes: u64,
    pins: u32,
    maker: Option<Holder>,
    /// The last one used it last, and pays for it.
    holders: Vec<Holder>,
    last_use: u64,
    /// Its payer's `refused` at the last use.
    refused_at_use: u64,
}

#[derive(Default)]
struct Shelf {
    by_last_use: BTreeSet<(u64, UnitId)>,
    bytes: u64,
}

struct Account {
    shelf: Shelf,
    snapshot_bytes: u64,
    /// Grows by at most `snapshot_bytes` an epoch, so it measures time in epochs.
    refused: u64,
    last_active: Instant,
    has_claimed: bool,
    /// Packs that it reads but does not hold on to, since much of each is not in its snapshot.
    disowned: HashSet<UnitId>,
}

/// The books of one tier. What it admits never adds up to more than the budget.
pub struct Ledger {
    budget: u64,
    used: u64,
    uses: u64,
    units: HashMap<UnitId, Unit>,
    accounts: BTreeMap<Holder, Account>,
    unheld: Shelf,
}

impl Ledger {
    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            used: 0,
            uses: 0,
            units: HashMap::new(),
            accounts: BTreeMap::new(),
            unheld: Shelf::default(),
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

    pub fn leave(&mut self, holder: Holder) {
        let held = self
            .units
            .iter()
            .filter(|(_, unit)| unit.holders.contains(&holder));
        for id in held.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.update(id, |unit| unit.holders.retain(|&other| other != holder));
        }
        self.accounts.remove(&holder);
    }

    pub fn touch(&mut self, holder: Holder, id: UnitId, now: Instant) {
        let Some(account) = self.accounts.get_mut(&holder) else {
            return;
        };
        account.last_active = now;
        self.uses += 1;
        let (last_use, refused) = (self.uses, account.refused);
        let is_disowned = account.disowned.contains(&id);
        self.update(id, |unit| {
            unit.last_use = last_use;
            unit.holders.retain(|&other| other != holder);
            if !is_disowned {
                unit.holders.push(holder);
                unit.refused_at_use = refused;
            }
        });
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
    /// written, or `None` if they are better not kept.
    pub fn admit(
        &mut self,
        holder: Holder,
        id: UnitId,
        bytes: u64,
        need: Need,
        now: Instant,
    ) -> Option<Vec<UnitId>> {
        let short = self.used.saturating_add(bytes).saturating_sub(self.budget);
        let victims = match short {
            0 => Some(Vec::new()),
            _ => self.victims(holder, id, short, need, now),
        };
        let account = self.accounts.get_mut(&holder)?;
        account.last_active = now;
        let Some(victims) = victims else {
            account.refused += if need == Need::Read { bytes } else { 0 };
            return None;
        };
        victims.iter().for_each(|&victim| self.remove(victim));
        self.units.entry(id).or_insert_with(|| Unit {
            maker: Some(holder),
            ..Unit::default()
        });
        self.update(id, |unit| unit.bytes += bytes);
        self.touch(holder, id, now);
        Some(victims)
    }

    pub fn remove(&mut self, id: UnitId) {
        if let Some(unit) = self.units.remove(&id) {
            self.used -= unit.bytes;
            let shelf = self.shelf_of(&unit);
            shelf.by_last_use.remove(&(unit.last_use, id));
            shelf.bytes -= unit.bytes;
        }
    }

    fn may_evict(&self) -> bool {
        self.accounts.values().all(|account| account.has_claimed)
    }

    fn victims(
        &self,
        holder: Holder,
        growing: UnitId,
        short: u64,
        need: Need,
        now: Instant,
    ) -> Option<Vec<UnitId>> {
        let own = self.accounts.get(&holder).filter(|_| self.may_evict())?;
        let (mut victims, mut freed) = (Vec::new(), 0);
        // `may_go` sees a unit and what its shelf would hold without it.
        let mut take = |shelf: &Shelf, may_go: &dyn Fn(&Unit, u64) -> bool| {
            let mut left = shelf.bytes;
            for &(_, id) in &shelf.by_last_use {
                let Some(unit) = self.units.get(&id).filter(|u| u.pins == 0 && id != growing)
                else {
                    continue;
                };
                left -= unit.bytes;
                if freed >= short || !may_go(unit, left) {
                    break;
                }
                freed += unit.bytes;
                victims.push(id);
            }
        };
        take(&self.unheld, &|_, _| true);
        if need == Need::Read {
            let is_idle = |account: &Account| now.duration_since(account.last_active) >= IDLE;
            let others = self.accounts.iter().filter(|&(&other, _)| other != holder);
            let mut others: Vec<_> = others.map(|(_, account)| account).collect();
            others.sort_by_key(|other| std::cmp::Reverse((is_idle(other), other.shelf.bytes)));
            for other in others {
                take(&other.shelf, &|_, left| {
                    is_idle(other) || left >= own.shelf.bytes + short
                });
            }
            // Two uses of a unit that every epoch reads are less than two epochs apart.
            take(&own.shelf, &|unit, _| {
                own.refused.saturating_sub(unit.refused_at_use) / 2 > own.snapshot_bytes
            });
        }
        (freed >= short).then_some(victims)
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
        change(&mut unit);
        let shelf = self.shelf_of(&unit);
        shelf.by_last_use.insert((unit.last_use, id));
        shelf.bytes += unit.bytes;
        self.used = self.used - bytes_before + unit.bytes;
        self.units.insert(id, unit);
    }

    fn shelf_of(&mut self, unit: &Unit) -> &mut Shelf {
        let payer = unit.holders.last().and_then(|h| self.accounts.get_mut(h));
        payer.map_or(&mut self.unheld, |account| &mut account.shelf)
    }
}
