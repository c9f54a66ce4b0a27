//! Reads that never wait for the disk, so that a peer is served without a change of thread.

use std::io::IoSliceMut;
use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::{self, CHUNK, SUM_LEN, Sum, checksum};
use larder_core::eviction::{Holder, UnitId};
use rustix::io::ReadWriteFlags;

use super::Tier;
use super::folder::Part;

impl Tier {
    /// The chunks of `span`, checked, and their stored checksums. `None` if the kernel does not have
    /// all that in memory, or if anything is wrong: [`Tier::read`] then deals with it.
    pub fn peek(
        &self,
        holder: Holder,
        object: ObjectId,
        span: &Range<u64>,
    ) -> Option<(Vec<Bytes>, Vec<Sum>)> {
        let slot = {
            let mut contents = self.contents.lock();
            let slot = *contents.slots.get(&object)?;
            contents.ledger.touch(holder, slot.unit, Instant::now());
            (contents.run(object, span) == (true, span.end)).then_some(slot)?
        };
        let (numbers, len) = (chunk::numbers(span), span.end - span.start);
        let mut sums = vec![Sum::default(); (numbers.end - numbers.start) as usize];
        let sums_at = u64::from(slot.sums_at) + numbers.start * SUM_LEN;
        self.peek_at(slot.unit, Part::Toc, sums_at, sums.as_flattened_mut())?;
        let mut bytes = vec![0; len as usize];
        self.peek_at(
            slot.unit,
            Part::Data,
            u64::from(slot.data_at) + span.start,
            &mut bytes,
        )?;
        let bytes = Bytes::from(bytes);
        let chunks: Vec<_> = bytes
            .chunks(CHUNK as usize)
            .map(|it| bytes.slice_ref(it))
            .collect();
        let found = chunks
            .iter()
            .zip(numbers)
            .map(|(chunk, number)| checksum(object, number, chunk));
        found.eq(sums.iter().copied()).then(|| {
            self.metrics.served(len);
            (chunks, sums)
        })
    }

    fn peek_at(&self, unit: UnitId, part: Part, at: u64, into: &mut [u8]) -> Option<()> {
        let (file, len) = (self.folder.open_if_known(unit, part)?, into.len());
        let read = rustix::io::preadv2(
            file,
            &mut [IoSliceMut::new(into)],
            at,
            ReadWriteFlags::NOWAIT,
        );
        (read == Ok(len)).then_some(())
    }
}
