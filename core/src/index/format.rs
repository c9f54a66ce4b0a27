//! The bytes of an index, version 1. Integers are little-endian.
//!
//! ```text
//! header   version u8, "LARDIDX", then u64 each: entries, folders, files, bytes, newest mtime,
//!          skipped keys, length of the records
//! folders  u32 each: own entry, first child, end of the descendants, subfolders
//! groups   for every 16 entries, u64 each: offset in the records, place
//! records  bytes shared with the name before u8, length u8, the rest of the name, then
//!            a folder: 1, its number
//!            a file:   0, size, mtime, hex digit pairs of the version, rest of the version
//! skipped  for each example: reason u8, key
//! ```
//! Numbers in records are LEB128, and byte strings follow their length. A group's first name shares
//! nothing, so a lookup is a binary search of groups and a short scan.

pub const VERSION: u8 = 1;
pub const MAGIC: &[u8; 7] = b"LARDIDX";
pub const HEADER_LEN: usize = 64;
/// The length of a row in the folder table and in the group table.
pub const ROW_LEN: usize = 16;
pub const GROUP: u32 = 16;
pub const FILE: u8 = 0;
pub const FOLDER: u8 = 1;

const HEX: &[u8; 16] = b"0123456789abcdef";

pub fn put_number(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Most versions are hex digits, and would be half of the index if they were kept as text.
pub fn put_file(out: &mut Vec<u8>, size: u64, mtime: i64, version: &str) {
    put_number(out, size);
    put_number(out, mtime as u64);
    let digit = |byte: u8| HEX.iter().position(|&hex| hex == byte);
    let packed: Vec<u8> = (version.as_bytes().chunks_exact(2))
        .map_while(|pair| Some((digit(pair[0])? << 4 | digit(pair[1])?) as u8))
        .collect();
    put_string(out, &packed);
    put_string(out, &version.as_bytes()[packed.len() * 2..]);
}

/// A file's record, not yet unpacked.
#[derive(Clone, Copy)]
pub struct RawFile<'a> {
    pub size: u64,
    pub mtime: i64,
    version_hex: &'a [u8],
    version_rest: &'a [u8],
}

impl RawFile<'_> {
    pub fn version(&self) -> String {
        let mut text = String::with_capacity(self.version_hex.len() * 2 + self.version_rest.len());
        for byte in self.version_hex {
            text.push(HEX[usize::from(byte >> 4)].into());
            text.push(HEX[usize::from(byte & 15)].into());
        }
        text.push_str(&String::from_utf8_lossy(self.version_rest));
        text
    }
}

/// Reads from the front of a slice. `None` means that the bytes ran out or make no sense.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    pub fn number(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?.try_into().ok()?;
        self.take(len)
    }

    pub fn file(&mut self) -> Option<RawFile<'a>> {
        Some(RawFile {
            size: self.number()?,
            mtime: self.number()? as i64,
            version_hex: self.string()?,
            version_rest: self.string()?,
        })
    }
}
