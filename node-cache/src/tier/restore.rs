//! Reads a tier's tables of contents at start, so that the cache is as warm as it was.

use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::time::{Instant, SystemTime};

use larder_core::chunk::{CHUNK, SMALL};
use larder_core::eviction::UnitId;

use super::Tier;
use super::contents::{Contents, Large, Slot, Unit};
use super::folder::{Folder, Part};
use super::store::{UNIT_OVERHEAD, chunk_cost};
use super::toc::{self, HEADER, Record};

/// A unit that an earlier process left.
struct Left {
    unit: UnitId,
    /// Its part of the budget.
    cost: u64,
    on_disk: u64,
    last_use: SystemTime,
}

impl Tier {
    /// Blocks. Deletes units that cannot be read, and the longest idle of the rest if the budget has
    /// shrunk. The tier holds nothing before, and its mounts and keepers stay.
    pub(super) fn restore(&self, budget: impl FnOnce(u64) -> u64) -> io::Result<()> {
        let folder = &self.folder;
        let (mut contents, mut found, mut doomed) = (Contents::new(0), Vec::new(), Vec::new());
        // In the order of their making, so that of two copies of an object the later one counts.
        for unit in folder.units()? {
            contents.next_unit = UnitId(unit.0 + 1);
            match load(folder, unit, &mut contents) {
                Ok(left) if contents.units.contains_key(&unit) => found.push(left),
                Ok(_) => doomed.push(unit),
                Err(error) => {
                    tracing::warn!(unit = unit.0, %error, "dropping a cache file that cannot be read");
                    doomed.push(unit);
                }
            }
        }
        let budget = budget(found.iter().map(|left| left.on_disk).sum());
        self.set_budget(budget);
        found.sort_by_key(|left| left.last_use);
        let (left, _admission) = (contents, self.admission.lock());
        let mut contents = self.contents.lock();
        (contents.slots, contents.units, contents.ends) = (left.slots, left.units, left.ends);
        contents.next_unit = contents.next_unit.max(left.next_unit);
        // What goes here may be open. `Tier::shed` spares those, and follows.
        let held: Vec<_> = contents.held.keys().copied().collect();
        let limit = if held.is_empty() { budget } else { u64::MAX };
        contents.ledger.set_budget(limit);
        let (now, wall_clock) = (Instant::now(), SystemTime::now());
        for Left {
            unit,
            cost,
            last_use,
            ..
        } in found
        {
            doomed.extend(contents.ledger.restore(unit, cost));
            let idle = wall_clock.duration_since(last_use).unwrap_or_default();
            contents
                .ledger
                .backdate(unit, now.checked_sub(idle).unwrap_or(now));
        }
        doomed.iter().for_each(|&unit| contents.forget_unit(unit));
        held.into_iter().for_each(|it| contents.pin_held(it));
        contents.ledger.set_budget(budget);
        drop(contents);
        self.delete(&doomed);
        Ok(())
    }
}

fn load(folder: &Folder, unit: UnitId, contents: &mut Contents) -> io::Result<Left> {
    let table = folder.open(unit, Part::Toc)?;
    let (data, toc) = (
        folder.open(unit, Part::Data)?.metadata()?,
        table.metadata()?,
    );
    let mut cost = UNIT_OVERHEAD;
    toc::parse(BufReader::new(table), |record, at, present| {
        let Some(slot) = slot_of(unit, &record, at) else {
            return;
        };
        cost += Record::len(record.size);
        if record.size <= SMALL {
            cost += record.size;
            let is_complete = present.len() as u64 == record.size.div_ceil(CHUNK);
            let members = Vec::new();
            let is_pack = |unit: &Unit| matches!(unit, Unit::Pack { .. });
            if is_complete && is_pack(contents.units.entry(unit).or_insert(Unit::Pack { members }))
            {
                contents.publish(record.object, slot, 0..0);
                contents.written(slot, record.size);
            }
        } else if at == HEADER.len() as u64 && record.data_at == 0 && !present.is_empty() {
            cost += present
                .iter()
                .map(|&n| chunk_cost(record.size, n))
                .sum::<u64>();
            let large = Large::new(record.object, record.size);
            contents.units.insert(unit, Unit::Large(large));
            contents.slots.insert(record.object, slot);
            contents.publish(record.object, slot, present.iter().copied());
            let end = present.last().map_or(0, |last| (last + 1) * CHUNK);
            contents.written(slot, end.min(record.size));
        }
    })?;
    let on_disk = (data.blocks() + toc.blocks()) * 512;
    Ok(Left {
        unit,
        // A crash can leave bytes that no record owns up to.
        cost: cost.max(on_disk),
        on_disk,
        last_use: toc.modified()?,
    })
}

fn slot_of(unit: UnitId, record: &Record, at: u64) -> Option<Slot> {
    Some(Slot {
        unit,
        data_at: record.data_at.try_into().ok()?,
        sums_at: (at + Record::SUMS_AT).try_into().ok()?,
    })
}
