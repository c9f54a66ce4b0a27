//! Reads that never wait for the disk, so that a peer is served without a change of thread.

use std::ffi::c_long;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::{self, CHUNK, SUM_LEN, Sum};
use larder_core::eviction::{Holder, UnitId};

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
        let sums_at = u64::from(slot.sums_at) + numbers.start * SUM_LEN;
        let sums_len = (numbers.end - numbers.start) * SUM_LEN;
        let sums = self.peek_at(slot.unit, Part::Toc, sums_at, sums_len)?;
        let data_at = u64::from(slot.data_at) + span.start;
        let bytes = self.peek_at(slot.unit, Part::Data, data_at, len)?;
        let sums: Vec<Sum> = sums.as_chunks().0.to_vec();
        let found = chunk::sums(object, numbers.start, bytes.chunks(CHUNK as usize));
        found.eq(sums.iter().copied()).then(|| (bytes.into(), sums))
    }

    /// Reads into memory that is not cleared first, which would cost as much as the copy.
    #[allow(unsafe_code, reason = "rustix's preadv2 takes only cleared memory")]
    fn peek_at(&self, unit: UnitId, part: Part, at: u64, len: u64) -> Option<Vec<u8>> {
        let (file, len) = (self.folder.open_if_known(unit, part)?, len as usize);
        let mut bytes = Vec::<u8>::with_capacity(len);
        let into = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: len,
        };
        let [fd, flags] = [file.as_raw_fd(), libc::RWF_NOWAIT].map(c_long::from);
        let [count, low, high] = [1, at, at >> 32].map(|it| it as c_long);
        // SAFETY: the kernel writes within `into`, and the length is set only if it wrote all of it.
        unsafe {
            let read = libc::syscall(
                libc::SYS_preadv2,
                fd,
                &raw const into,
                count,
                low,
                high,
                flags,
            );
            (usize::try_from(read) == Ok(len)).then(|| bytes.set_len(len))?;
        }
        Some(bytes)
    }
}
