//! The table of contents of one unit of a tier, version 1. Integers are little-endian.
//!
//! ```text
//! header   version u8, "LARDTOC"
//! records  object id [16], size u64, offset in the data file u64, a checksum u64 for each chunk
//! ```
//! A pack has a record for each member. A large object's unit has one record, and its data file is
//! the object itself, with holes where chunks are missing. Their checksums are 0.
//!
//! Nothing is synced. A checksum depends on the object and the chunk's number, so whatever a crash
//! leaves behind is at worst a miss.

use std::io::{self, Read};

use larder_core::ObjectId;
use larder_core::chunk::CHUNK;
pub use larder_core::chunk::{SUM_LEN, Sum};

pub const HEADER: &[u8; 8] = b"\x01LARDTOC";
const RECORD_HEAD_LEN: u64 = 32;

pub const ABSENT: Sum = [0; SUM_LEN as usize];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub object: ObjectId,
    pub size: u64,
    pub data_at: u64,
}

impl Record {
    /// From the start of a record to its first checksum.
    pub const SUMS_AT: u64 = RECORD_HEAD_LEN;

    pub fn len(size: u64) -> u64 {
        RECORD_HEAD_LEN + size.div_ceil(CHUNK) * SUM_LEN
    }

    pub fn head(&self) -> Vec<u8> {
        let numbers = [self.size, self.data_at].map(u64::to_le_bytes);
        [&self.object.to_bytes(), numbers.as_flattened()].concat()
    }
}

/// Calls `found` with each record, its offset, and the numbers of the chunks that it has. Stops
/// quietly where a crash cut the table short.
pub fn parse(mut input: impl Read, mut found: impl FnMut(Record, u64, &[u64])) -> io::Result<()> {
    if next(&mut input)? != Some(*HEADER) {
        return Ok(());
    }
    let (mut at, mut present) = (HEADER.len() as u64, Vec::new());
    while let Some(object) = next(&mut input)?
        && let Some(size @ 1..) = next(&mut input)?.map(u64::from_le_bytes)
        && let Some(data_at) = next(&mut input)?.map(u64::from_le_bytes)
    {
        present.clear();
        for number in 0..size.div_ceil(CHUNK) {
            match next(&mut input)? {
                None => return Ok(()),
                Some(ABSENT) => {}
                Some(_) => present.push(number),
            }
        }
        let record = Record {
            object: ObjectId::from_bytes(object),
            size,
            data_at,
        };
        found(record, at, &present);
        at += Record::len(size);
    }
    Ok(())
}

fn next<const N: usize>(input: &mut impl Read) -> io::Result<Option<[u8; N]>> {
    let mut bytes = [0; N];
    match input.read_exact(&mut bytes) {
        Ok(()) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use larder_core::chunk::checksum;

    use super::*;

    const OBJECT: [u8; 16] = *b"0123456789abcdef";

    /// Caches that are already on disk depend on these values.
    #[test]
    fn format_one_never_changes() {
        let scope = larder_core::Scope::new("team", "s3://bucket");
        let object = scope.object(b"prefix/", b"key", "etag", 5);
        assert_eq!(object.to_string(), "d6ea7e49da6390a9757edf0de09e6d54");
        assert_eq!(
            u64::from_le_bytes(checksum(object, 3, b"bytes")),
            16658258020659346568
        );
        let record = Record {
            object: ObjectId::from_bytes(OBJECT),
            size: 258,
            data_at: 3,
        };
        assert_eq!(
            record.head(),
            b"0123456789abcdef\x02\x01\0\0\0\0\0\0\x03\0\0\0\0\0\0\0"
        );
    }

    #[test]
    fn a_table_cut_anywhere_gives_only_its_whole_records() {
        let record = Record {
            object: ObjectId::from_bytes(OBJECT),
            size: CHUNK + 1,
            data_at: 7,
        };
        let one = [&record.head()[..], &ABSENT, &[9; 8]].concat();
        let table = [&HEADER[..], &one, &one].concat();
        for len in 0..=table.len() {
            let mut seen = Vec::new();
            parse(&table[..len], |record, at, present| {
                seen.push((record, at, present.to_vec()))
            })
            .unwrap();
            let whole = len.saturating_sub(HEADER.len()) / one.len();
            assert_eq!(seen, [(record, 8, vec![1]), (record, 56, vec![1])][..whole]);
        }
    }
}
