//! Writes fetched chunks into a tier: first the room, then the bytes, then their checksums.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::{self, CHUNK, SMALL};
use larder_core::eviction::{Cause, Holder, Need, UnitId};
use rustix::fs::FallocateFlags;

use super::contents::{Contents, Large, OpenPack, Slot, Unit};
use super::folder::{Part, write_all};
use super::toc::{HEADER, Record, SUM_LEN, Sum};
use super::{Pin, Tier};

/// What a unit costs beside its bytes: the last block of both files, and the file system's records.
pub const UNIT_OVERHEAD: u64 = 16 << 10;
const MAX_PACK: u64 = 16 << 20;

/// Whole chunks of one object. For a small object, all of them.
pub struct Chunks<'a> {
    pub object: ObjectId,
    pub size: u64,
    pub span: Range<u64>,
    pub bytes: &'a [Bytes],
    pub sums: &'a [Sum],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Refused,
    Kept,
    /// They were the last that a large object lacked.
    MadeWhole,
}

/// Where chunks would go, and what that costs.
struct Placement {
    slot: Slot,
    cost: u64,
    is_new_unit: bool,
}

impl Tier {
    /// Blocks for as long as the disk does. Whoever waits for that asks [`Self::has_hung_write`].
    pub fn store(self: &Arc<Self>, holder: Holder, chunks: &Chunks<'_>, need: Need) -> Stored {
        let running = self.contents.lock().health.begin_write(Instant::now());
        let stored = match running {
            Some(_) => self.store_now(holder, chunks, need),
            None => Stored::Refused,
        };
        if stored == Stored::Refused {
            let len = chunks.span.end - chunks.span.start;
            self.metrics.refused.inc_by(len);
        }
        stored
    }

    fn store_now(self: &Arc<Self>, holder: Holder, chunks: &Chunks<'_>, need: Need) -> Stored {
        let len = chunks.span.end - chunks.span.start;
        let stored = self.reserve(holder, chunks, need).and_then(|reserved| {
            let Some((slot, _pin)) = reserved else {
                return Ok(Stored::Refused);
            };
            self.write(slot, chunks)?;
            self.metrics.written.inc_by(len);
            let numbers = chunk::numbers(&chunks.span);
            let mut contents = self.contents.lock();
            contents.written(slot, chunks.span.end);
            let is_whole = contents.publish(chunks.object, slot, numbers);
            drop(contents);
            Ok(if is_whole {
                Stored::MadeWhole
            } else {
                Stored::Kept
            })
        });
        stored.unwrap_or_else(|error| {
            self.metrics.errors.inc();
            tracing::warn!(tier = self.metrics.name, %error, "cannot write to the cache");
            let mut contents = self.contents.lock();
            contents.health.fail(&error, Instant::now());
            // Records after a missing one would be lost at the next start.
            contents.close_packs(holder);
            Stored::Refused
        })
    }

    fn reserve(
        self: &Arc<Self>,
        holder: Holder,
        chunks: &Chunks<'_>,
        need: Need,
    ) -> io::Result<Option<(Slot, Pin)>> {
        let (_admission, now) = (self.admission.lock(), Instant::now());
        let mut contents = self.contents.lock();
        if !contents.health.takes_writes() {
            return Ok(None);
        }
        let before = contents.ledger.used();
        let (place, mut victims) = self.admit(&mut contents, holder, chunks, need, now);
        let added = place.as_ref().map_or(0, |place| place.cost);
        let evicted = before + added - contents.ledger.used();
        self.count_eviction(&mut contents, Cause::Room, evicted);
        let Some(place) = place else {
            drop(contents);
            self.delete(&victims);
            return Ok(None);
        };
        let (unit, room) = (place.slot.unit, self.room_for(chunks));
        occupy(&mut contents, (holder, need), chunks, &place, room);
        let pin = Pin::new(self, &mut contents, unit);
        let mut holes = Vec::new();
        victims.retain(|&victim| {
            let thinned = contents.ledger.has(victim).then(|| contents.thin(victim));
            thinned.flatten().map(|it| holes.push(it)).is_none()
        });
        drop(contents);

        self.delete(&victims);
        holes.iter().for_each(|holes| self.punch(holes));
        if place.is_new_unit {
            let (mut toc, mut toc_len) = (HEADER.to_vec(), HEADER.len() as u64);
            if chunks.size > SMALL {
                toc.extend(record(chunks, place.slot).head());
                toc_len += Record::len(chunks.size);
            }
            let created = self.folder.create(unit, &toc, toc_len);
            created.inspect_err(|_| self.delete(&[unit]))?;
        }
        Ok(Some((place.slot, pin)))
    }

    /// The place that the ledger has granted, if any, and the units to delete either way.
    fn admit(
        &self,
        contents: &mut Contents,
        holder: Holder,
        chunks: &Chunks<'_>,
        need: Need,
        now: Instant,
    ) -> (Option<Placement>, Vec<UnitId>) {
        let mut doomed = Vec::new();
        loop {
            let place = self.place(contents, (holder, need), chunks);
            let unit = place.slot.unit;
            if place.is_new_unit && contents.units.len() as u64 >= contents.max_units {
                return (None, doomed);
            }
            if need != Need::Kept && self.breaks_truce(contents, place.cost) {
                return (None, doomed);
            }
            if need != Need::Away {
                contents.settle(unit, self.room_for(chunks));
            }
            if let Some(victims) = contents.ledger.admit(holder, unit, place.cost, need, now) {
                doomed.extend(victims);
                return (Some(place), doomed);
            }
            // The next place is in a new unit, so this happens once at most.
            if need != Need::Kept || !contents.ledger.start_over(holder, unit) {
                return (None, doomed);
            }
            contents.forget_unit(unit);
            doomed.push(unit);
        }
    }

    fn place(
        &self,
        contents: &mut Contents,
        (holder, need): (Holder, Need),
        chunks: &Chunks<'_>,
    ) -> Placement {
        let record_len = Record::len(chunks.size);
        let slot = |unit, data_at, record_at: u32| Slot {
            unit,
            data_at,
            sums_at: record_at + Record::SUMS_AT as u32,
        };
        let (existing, cost, first_cost) = if chunks.size <= SMALL {
            // A pack is evicted whole, so it is a small part of even a small tier.
            let limit = (self.budget() / 16).min(MAX_PACK);
            let fits =
                |pack: &&OpenPack| u64::from(pack.data_len + pack.toc_len) + chunks.size <= limit;
            let pack = contents.open_packs.get(&(holder, need == Need::Away));
            let pack = pack.filter(fits);
            let end = pack.map(|pack| slot(pack.unit, pack.data_len, pack.toc_len));
            (end, chunks.size + record_len, UNIT_OVERHEAD)
        } else {
            let large = contents.large(chunks.object);
            let is_paid = |&n: &u64| large.as_ref().is_some_and(|(_, l)| l.paid.contains(n));
            let unpaid = self.room_for(chunks).filter(|number| !is_paid(number));
            let cost = unpaid.map(|number| chunk_cost(chunks.size, number)).sum();
            let start = large.map(|(unit, _)| slot(unit, 0, HEADER.len() as u32));
            (start, cost, UNIT_OVERHEAD + record_len)
        };
        Placement {
            slot: existing.unwrap_or(slot(contents.next_unit, 0, HEADER.len() as u32)),
            cost: cost + if existing.is_none() { first_cost } else { 0 },
            is_new_unit: existing.is_none(),
        }
    }

    /// The numbers of the chunks whose room a write to a large object takes.
    fn room_for(&self, chunks: &Chunks<'_>) -> Range<u64> {
        let Range { start, end } = chunks.span;
        let end = end.next_multiple_of(self.granule).min(chunks.size);
        chunk::numbers(&(start - start % self.granule..end))
    }

    fn write(&self, slot: Slot, chunks: &Chunks<'_>) -> io::Result<()> {
        let data = self.folder.open_to_write(slot.unit, Part::Data)?;
        if let len @ SMALL.. = chunks.span.end - chunks.span.start {
            // One extent spares ext4 its books for each page. A real fault shows in the write.
            let at = u64::from(slot.data_at) + chunks.span.start;
            let _ = rustix::fs::fallocate(&data, FallocateFlags::KEEP_SIZE, at, len);
        }
        write_all(
            &data,
            u64::from(slot.data_at) + chunks.span.start,
            chunks.bytes,
        )?;
        let toc = self.folder.open_to_write(slot.unit, Part::Toc)?;
        let (sums, sums_at) = (chunks.sums.as_flattened(), u64::from(slot.sums_at));
        if chunks.size <= SMALL {
            let whole_record = [&record(chunks, slot).head(), sums].concat();
            toc.write_all_at(&whole_record, sums_at - Record::SUMS_AT)
        } else {
            toc.write_all_at(sums, sums_at + chunks.span.start / CHUNK * SUM_LEN)
        }
    }
}

/// With room for an extent record, in case the chunk has holes on both sides.
pub fn chunk_cost(size: u64, number: u64) -> u64 {
    (size - number * CHUNK).min(CHUNK) + 32
}

fn record(chunks: &Chunks<'_>, slot: Slot) -> Record {
    Record {
        object: chunks.object,
        size: chunks.size,
        data_at: slot.data_at.into(),
    }
}

/// Marks an admitted place as taken, so that the next writer gets another.
fn occupy(
    contents: &mut Contents,
    (holder, need): (Holder, Need),
    chunks: &Chunks<'_>,
    place: &Placement,
    room: Range<u64>,
) {
    let Slot {
        unit,
        data_at,
        sums_at,
    } = place.slot;
    let is_away = need == Need::Away;
    if place.is_new_unit {
        contents.next_unit.0 += 1;
    }
    if chunks.size <= SMALL {
        let pack = OpenPack {
            unit,
            data_len: data_at + chunks.size as u32,
            toc_len: sums_at + (Record::len(chunks.size) - Record::SUMS_AT) as u32,
        };
        contents.open_packs.insert((holder, is_away), pack);
        let members = Vec::new();
        contents.units.entry(unit).or_insert(Unit::Pack { members });
        return;
    }
    contents.slots.insert(chunks.object, place.slot);
    let new = || Unit::Large(Large::new(chunks.object, chunks.size));
    if let Unit::Large(large) = contents.units.entry(unit).or_insert_with(new) {
        for number in room {
            if !large.paid.contains(number) {
                large.paid.set(number, true);
                large.away.set(number, is_away);
            }
        }
    }
    if is_away && place.is_new_unit {
        let overhead = UNIT_OVERHEAD + Record::len(chunks.size);
        contents.ledger.settle(unit, overhead);
    }
}
