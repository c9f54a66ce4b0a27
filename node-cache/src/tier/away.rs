//! Copies whose home is another node, within a large object: they are cut out, and the rest stays.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use larder_core::chunk::CHUNK;
use larder_core::eviction::UnitId;
use rustix::fs::FallocateFlags;

use super::Tier;
use super::contents::{Contents, Unit};
use super::folder::Part;
use super::store::chunk_cost;
use super::toc::{HEADER, Record, SUM_LEN};

/// Runs of chunk numbers that are out of the books, and still in a unit's files.
pub struct Holes {
    unit: UnitId,
    runs: Vec<Range<u64>>,
}

impl Contents {
    /// These chunks are wanted here for their own sake, so they no longer count as copies.
    pub fn settle(&mut self, unit: UnitId, numbers: Range<u64>) {
        let Some(Unit::Large(large)) = self.units.get_mut(&unit) else {
            return;
        };
        for number in numbers {
            if large.away.contains(number) {
                large.away.set(number, false);
                self.ledger.settle(unit, chunk_cost(large.size, number));
            }
        }
    }

    /// Forgets a unit's copies. `None` if the unit has to go whole.
    pub fn thin(&mut self, unit: UnitId) -> Option<Holes> {
        let Some(Unit::Large(large)) = self.units.get_mut(&unit) else {
            return None;
        };
        // A mapping of a passed-through file outlives its close, and would read a hole as zeros.
        if large.verdict.has_ever_passed() {
            return None;
        }
        let mut runs = Vec::<Range<u64>>::new();
        for number in std::mem::take(&mut large.away).iter() {
            large.readable.set(number, false);
            large.paid.set(number, false);
            match runs.last_mut() {
                Some(run) if run.end == number => run.end += 1,
                _ => runs.push(number..number + 1),
            }
        }
        (large.paid.count() > 0).then_some(Holes { unit, runs })
    }
}

impl Tier {
    /// Frees the room, or else deletes the whole unit. The caller holds `admission`.
    pub(super) fn punch(&self, holes: &Holes) {
        if let Err(error) = self.try_punch(holes) {
            tracing::debug!(tier = self.metrics.name, %error, "cannot free part of a cache file");
            self.delete(&[holes.unit]);
        }
    }

    fn try_punch(&self, Holes { unit, runs }: &Holes) -> io::Result<()> {
        let toc = self.folder.open_to_write(*unit, Part::Toc)?;
        let data = self.folder.open_to_write(*unit, Part::Data)?;
        for run in runs {
            let (count, sums_at) = (run.end - run.start, HEADER.len() as u64 + Record::SUMS_AT);
            let absent = vec![0; (count * SUM_LEN) as usize];
            toc.write_all_at(&absent, sums_at + run.start * SUM_LEN)?;
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(&data, flags, run.start * CHUNK, count * CHUNK)?;
        }
        Ok(())
    }
}
