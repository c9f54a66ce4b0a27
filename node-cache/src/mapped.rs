//! Memory-maps indexes: from a disk, or from sealed memory, where no fault of a disk reaches them.
#![allow(unsafe_code, reason = "mapping a file is unsafe if the file changes")]

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use larder_core::index::{Index, IndexError};
use memmap2::Mmap;

use crate::Error;

/// How many bytes of mounted indexes a node keeps in memory. The rest stay mapped from its disk.
pub const INDEX_MEMORY: usize = 256 << 20;

/// The file must be one that Larder wrote whole and never writes again.
pub fn map_index(file: &File) -> Result<Index, Error> {
    Ok(Index::open(Bytes::from_owner(map(file)?))?)
}

fn map(file: &File) -> Result<Mmap, Error> {
    // SAFETY: index files are private to the daemon, and are only ever replaced or unlinked.
    unsafe { Mmap::map(file) }.map_err(Error::MapIndex)
}

/// Counts the indexes that are in memory.
#[derive(Clone, Default)]
pub struct IndexMemory(Arc<AtomicUsize>);

struct Counted(Mmap, IndexMemory);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len(), Relaxed);
    }
}

impl IndexMemory {
    /// Puts a sealed copy in the place of `index`, and returns its file. `None` without room for it.
    pub fn take_in(&self, index: &mut Index) -> Result<Option<File>, Error> {
        let bytes = index.as_bytes();
        let with_it = |used: usize| {
            used.checked_add(bytes.len())
                .filter(|&sum| sum <= INDEX_MEMORY)
        };
        if self.0.fetch_update(Relaxed, Relaxed, with_it).is_err() {
            return Ok(None);
        }
        let copy = larder_keeper::sealed("index", bytes).map_err(Error::MapIndex);
        let copy = copy.and_then(|file| Ok((self.map(&file)?, file)));
        self.0.fetch_sub(bytes.len(), Relaxed);
        let (copy, file) = copy?;
        if copy.id() != index.id() {
            return Err(IndexError::Damaged.into());
        }
        *index = copy;
        Ok(Some(file))
    }

    /// For a file that [`Self::take_in`] returned, in this process or an earlier one.
    pub fn map(&self, file: &File) -> Result<Index, Error> {
        let map = map(file)?;
        self.0.fetch_add(map.len(), Relaxed);
        Ok(Index::open(Bytes::from_owner(Counted(map, self.clone())))?)
    }
}
