//! The bytes of a block, version 1. Integers are little-endian.
//!
//! ```text
//! header   version u8, "LARDBLK"
//! members  object id [16], start u64, length u64, then for each chunk: checksum u64, its bytes
//! ```
//! The index gives every offset, so one ranged read fetches any chunk with its checksum. The heads
//! are for a later snapshot, which takes its unchanged files out of an older pack.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::Member;
use crate::ObjectId;
use crate::chunk::{CHUNK, SUM_LEN, checksum};

pub const HEADER: &[u8; 8] = b"\x01LARDBLK";
pub const HEAD_LEN: u64 = 32;

/// What `bytes` of a member take, with their checksums.
pub fn framed_len(bytes: u64) -> u64 {
    bytes + bytes.div_ceil(CHUNK) * SUM_LEN
}

/// Where the member of that number starts.
pub fn offset_of(members: &[Member], number: usize) -> u64 {
    let before = members.iter().take(number);
    let lengths = before.map(|member| HEAD_LEN + framed_len(member.bytes()));
    HEADER.len() as u64 + lengths.sum::<u64>()
}

/// Where whole chunks of a member are. `span` is in the file's own offsets.
pub fn range_of(members: &[Member], number: usize, span: &Range<u64>) -> Option<Range<u64>> {
    let skipped = span.start.checked_sub(members.get(number)?.span.start)?;
    let start = offset_of(members, number) + HEAD_LEN + framed_len(skipped);
    Some(start..start + framed_len(span.end - span.start))
}

/// Appends a member. Each of `chunks` is one whole chunk.
pub fn put_member(out: &mut Vec<u8>, object: ObjectId, start: u64, chunks: &[Bytes]) {
    let len: usize = chunks.iter().map(Bytes::len).sum();
    out.extend_from_slice(&object.to_bytes());
    out.extend_from_slice(&start.to_le_bytes());
    out.extend_from_slice(&(len as u64).to_le_bytes());
    for (chunk, number) in chunks.iter().zip(start / CHUNK..) {
        out.extend_from_slice(&checksum(object, number, chunk));
        out.extend_from_slice(chunk);
    }
}

/// The bytes of one chunk, if they match the checksum before them.
pub fn checked(object: ObjectId, number: u64, framed: &Bytes) -> Option<Bytes> {
    let (sum, chunk) = framed.split_first_chunk()?;
    (checksum(object, number, chunk) == *sum).then(|| framed.slice_ref(chunk))
}

/// The sound members of a pack, each with its chunks. It stops where the bytes make no sense.
pub fn members(block: Bytes) -> impl Iterator<Item = (ObjectId, Vec<Bytes>)> {
    let mut rest = match block.strip_prefix(HEADER) {
        Some(rest) => block.slice_ref(rest),
        None => Bytes::new(),
    };
    let next = move || {
        let object = ObjectId::from_bytes(rest.try_get_u128().ok()?.to_be_bytes());
        let (start, len) = (rest.try_get_u64_le().ok()?, rest.try_get_u64_le().ok()?);
        let left = rest.len() as u64;
        if len > left || framed_len(len) > left {
            return None;
        }
        let framed = rest.split_to(framed_len(len) as usize);
        let chunks = framed
            .chunks((SUM_LEN + CHUNK) as usize)
            .zip(start / CHUNK..);
        let chunks = chunks.map(|(chunk, n)| checked(object, n, &framed.slice_ref(chunk)));
        Some(chunks.collect::<Option<_>>().map(|chunks| (object, chunks)))
    };
    std::iter::from_fn(next).flatten()
}
