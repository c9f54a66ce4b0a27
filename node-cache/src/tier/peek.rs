//! Reads that never wait for the disk, so that a peer is served without a change of thread.

use std::io::IoSliceMut;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::{self, CHUNK, SUM_LEN, Sum};
use larder_core::eviction::{Holder, UnitId};
use rustix::io::ReadWriteFlags;

use super::Tier;
use super::contents::Slot;
use super::folder::Part;

impl Tier {
    /// The chunks of `span`, checked, and their stored checksums. `None` if the kernel does not have
    /// all that in memory, or if anything is wrong: [`Tier::read`] then deals with it.
    pub fn peek(
        self: &Arc<Self>,
        holder: Holder,
        object: ObjectId,
        span: &Range<u64>,
    ) -> Option<(Vec<Bytes>, Vec<Sum>)> {
        let (bytes, sums) = self.peek_checked(object, self.find(holder, object, span)?, span)?;
        self.metrics.served(span.end - span.start);
        Some((chunk::split(&bytes).collect(), sums))
    }

    pub(super) fn peek_checked(
        &self,
        object: ObjectId,
        slot: Slot,
        span: &Range<u64>,
    ) -> Option<(Bytes, Vec<Sum>)> {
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
        let found = chunk::sums(object, numbers.start, bytes.chunks(CHUNK as usize));
        found.eq(sums.iter().copied()).then(|| (bytes.into(), sums))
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
