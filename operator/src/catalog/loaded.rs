//! Reads an index into memory that listings make room for. It is not mapped, since a bad sector
//! would then end the process.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use larder_core::index::Index;

use crate::listing::{Account, Pool};

struct Loaded {
    bytes: Vec<u8>,
    _room: Account,
}

impl AsRef<[u8]> for Loaded {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The outer `None` says nothing about the file's bytes.
pub fn open(path: &Path, memory: &Pool) -> Option<Option<Index>> {
    let file = File::open(path).ok()?;
    let size = file.metadata().ok()?.len();
    let (_room, mut bytes) = (memory.seize(size)?, Vec::new());
    bytes.try_reserve_exact(size.try_into().ok()?).ok()?;
    file.take(size).read_to_end(&mut bytes).ok()?;
    Some(Index::open(Bytes::from_owner(Loaded { bytes, _room })).ok())
}
