//! The units that an object's bytes are checked, fetched and stored in.

use std::ops::Range;

use bytes::Bytes;
use twox_hash::XxHash3_64;

use crate::ObjectId;

/// What one checksum covers, and so the least that is fetched or stored.
pub const CHUNK: u64 = 64 << 10;
/// The most that one background request fetches.
pub const BLOCK: u64 = 4 << 20;
/// An object up to this size is fetched whole and stored in a pack.
pub const SMALL: u64 = 512 << 10;

pub const SUM_LEN: u64 = 8;

pub type Sum = [u8; SUM_LEN as usize];

/// Never zero. It depends on the object and the position, so misplaced bytes fail it too.
pub fn checksum(object: ObjectId, number: u64, chunk: &[u8]) -> Sum {
    let id = u128::from_le_bytes(object.to_bytes());
    let seed = (id as u64 ^ (id >> 64) as u64).wrapping_add(number);
    XxHash3_64::oneshot_with_seed(seed, chunk)
        .max(1)
        .to_le_bytes()
}

/// The checksums of consecutive chunks, of which the first has the number `first`.
pub fn sums(
    object: ObjectId,
    first: u64,
    chunks: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> impl Iterator<Item = Sum> {
    let numbered = chunks.into_iter().zip(first..);
    numbered.map(move |(chunk, number)| checksum(object, number, chunk.as_ref()))
}

/// Bytes that start at a chunk's start, as chunks. Nothing is copied.
pub fn split(bytes: &Bytes) -> impl Iterator<Item = Bytes> {
    bytes.chunks(CHUNK as usize).map(|it| bytes.slice_ref(it))
}

/// `range`, widened to whole chunks of an object of `size` bytes.
pub fn widen(range: &Range<u64>, size: u64) -> Range<u64> {
    let end = range.end.min(size).next_multiple_of(CHUNK).min(size);
    (range.start - range.start % CHUNK).min(end)..end
}

/// The numbers of the chunks that `range` touches.
pub fn numbers(range: &Range<u64>) -> Range<u64> {
    range.start / CHUNK..range.end.div_ceil(CHUNK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_widens_to_chunks_but_not_past_the_end() {
        assert_eq!(widen(&(1..CHUNK + 1), 9 * CHUNK), 0..2 * CHUNK);
        assert_eq!(widen(&(CHUNK..u64::MAX), CHUNK + 5), CHUNK..CHUNK + 5);
        assert!(widen(&(3 * CHUNK..4 * CHUNK), CHUNK).is_empty());
        assert_eq!(numbers(&(CHUNK..2 * CHUNK + 1)), 1..3);
    }
}
