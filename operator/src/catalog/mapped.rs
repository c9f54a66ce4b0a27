//! Memory-maps an index, so that however many are in use, the kernel can take their memory back.
#![allow(unsafe_code, reason = "mapping a file is unsafe if the file changes")]

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use larder_core::index::Index;
use memmap2::Mmap;

/// The outer `None` says nothing about the file's bytes.
pub fn open(path: &Path) -> Option<Option<Index>> {
    // SAFETY: the catalog's files are the operator's, and are only ever replaced or unlinked.
    let map = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
    Some(Index::open(Bytes::from_owner(map)).ok())
}
