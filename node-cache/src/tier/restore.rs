//! Reads a tier's tables of contents at start, so that the cache is as warm as it was.

use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::time::{Instant, SystemTime};

use larder_core::chunk::{CHUNK, SMALL};
use larder_core::eviction::UnitId;

use super::contents::{Contents, Large, Slot, Unit};
use super::folder::{Folder, Part};
use super::store::{UNIT_OVERHEAD, chunk_cost};
use super::toc::{self, HEADER, Record};

/// Deletes units that cannot be read, and the longest idle of the rest if the budget has shrunk.
pub fn restore(folder: &Folder, budget: u64) -> io::Result<Contents> {
    let (mut contents, mut found, mut doomed) = (Contents::new(budget), Vec::new(), Vec::new());
    // In the order of their making, so that of two copies of an object the later one counts.
    for unit in folder.units()? {
        contents.next_unit = UnitId(unit.0 + 1);
        match load(folder, unit, &mut contents) {
            Ok((cost, used)) if contents.units.contains_key(&unit) => {
                found.push((used, unit, cost))
            }
            Ok(_) => doomed.push(unit),
            Err(error) => {
                tracing::warn!(unit = unit.0, %error, "dropping a cache file that cannot be read");
                doomed.push(unit);
            }
        }
    }
    found.sort_unstable();
    let (now, wall_clock) = (Instant::now(), SystemTime::now());
    for (used, unit, cost) in found {
        doomed.extend(contents.ledger.restore(unit, cost));
        let idle = wall_clock.duration_since(used).unwrap_or_default();
        contents
            .ledger
            .backdate(unit, now.checked_sub(idle).unwrap_or(now));
    }
    for unit in doomed {
        contents.forget_unit(unit);
        folder.delete(unit)?;
    }
    Ok(contents)
}

/// Returns the room that the unit takes, and its last use.
fn load(folder: &Folder, unit: UnitId, contents: &mut Contents) -> io::Result<(u64, SystemTime)> {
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
        }
    })?;
    // A crash can leave bytes that no record owns up to.
    let cost = cost.max((data.blocks() + toc.blocks()) * 512);
    Ok((cost, toc.modified()?))
}

fn slot_of(unit: UnitId, record: &Record, at: u64) -> Option<Slot> {
    Some(Slot {
        unit,
        data_at: record.data_at.try_into().ok()?,
        sums_at: (at + Record::SUMS_AT).try_into().ok()?,
    })
}
