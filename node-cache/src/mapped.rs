//! Memory-maps an index, so that it costs no heap and its pages can be reclaimed.
#![allow(unsafe_code, reason = "mapping a file is unsafe if the file changes")]

use std::fs::File;

use bytes::Bytes;
use larder_core::index::Index;
use memmap2::Mmap;

use crate::Error;

/// The file must be one that Larder wrote whole and never writes again.
pub fn map_index(file: &File) -> Result<Index, Error> {
    // SAFETY: index files are private to the daemon, and are only ever replaced or unlinked.
    let map = unsafe { Mmap::map(file) }.map_err(Error::MapIndex)?;
    Ok(Index::open(Bytes::from_owner(map))?)
}
