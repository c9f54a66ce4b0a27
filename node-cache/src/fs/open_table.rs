//! Which files are open, and to which cache files they are passed through, in memory that outlasts
//! the worker. Adding or removing a handle twice is the same as once.
//!
//! The file is a header and then records, of 32 bytes each. Each write is of one, so a kill tears none.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::fuse::BackingId;

const VERSION: u8 = 1;
const RECORD: usize = 32;
/// The kernel counts backing ids up, and each worker may have died with one that it had not recorded.
const UNRECORDED_IDS: u32 = 64;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    version: u8,
    unused: [u8; 23],
    newest_id: u32,
    closing_id: u32,
}

/// A cache file that the kernel knows. All zeros for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Backing {
    pub id: u32,
    pub device: u32,
    pub inode: u64,
}

/// Free if its node is 0.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    handle: u64,
    node: u64,
    backing: Backing,
}

struct OpenFile {
    handles: usize,
    backing: Option<Backing>,
}

pub struct OpenTable {
    file: File,
    header: Header,
    /// Each handle's node, and its record's place.
    handles: HashMap<u64, (u64, u64)>,
    files: HashMap<u64, OpenFile>,
    free: Vec<u64>,
    end: u64,
}

impl OpenTable {
    /// `file` is empty, or an earlier worker's.
    pub fn open(file: File) -> io::Result<Self> {
        let mut bytes = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut bytes, 0)?;
        let new = Header {
            version: VERSION,
            ..Header::default()
        };
        let (header, records) = Header::read_from_prefix(&bytes).unwrap_or((new, &[]));
        if header.version != VERSION {
            return Err(io::Error::other("a newer Larder has its files open"));
        }
        file.write_all_at(header.as_bytes(), 0)?;
        let mut table = Self {
            file,
            header,
            handles: HashMap::new(),
            files: HashMap::new(),
            free: Vec::new(),
            end: RECORD as u64,
        };
        for record in records.chunks(RECORD).flat_map(Record::read_from_bytes) {
            match record.node {
                0 => table.free.push(table.end),
                _ => table.note(&record, table.end),
            }
            table.end += RECORD as u64;
        }
        Ok(table)
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// `None` unless the file is open.
    pub fn backing(&self, node: u64) -> Option<Option<Backing>> {
        self.files.get(&node).map(|file| file.backing)
    }

    pub fn passed_through(&self) -> impl Iterator<Item = (u64, Backing)> {
        let files = self.files.iter();
        files.filter_map(|(&node, file)| Some((node, file.backing?)))
    }

    /// Ids that no file has, but which an earlier worker may have died without closing.
    pub fn stray_ids(&self) -> Vec<BackingId> {
        let used: HashSet<u32> = self.passed_through().map(|(_, it)| it.id).collect();
        let newest = used.iter().copied().fold(self.header.newest_id, u32::max);
        let ids = (1..=UNRECORDED_IDS).map(|ahead| newest.saturating_add(ahead));
        let ids = ids.chain([self.header.newest_id, self.header.closing_id]);
        ids.filter(|id| *id != 0 && !used.contains(id))
            .map(BackingId)
            .collect()
    }

    /// Returns whether the handle is new. An open file keeps the backing that it has.
    pub fn insert(&mut self, handle: u64, node: u64, backing: Option<Backing>) -> io::Result<bool> {
        if self.handles.contains_key(&handle) {
            return Ok(false);
        }
        if let Some(backing) = backing {
            self.header.newest_id = backing.id;
            self.file.write_all_at(self.header.as_bytes(), 0)?;
        }
        let backing = self.backing(node).unwrap_or(backing).unwrap_or_default();
        let record = Record {
            handle,
            node,
            backing,
        };
        let at = self.free.last().copied().unwrap_or(self.end);
        self.file.write_all_at(record.as_bytes(), at)?;
        if self.free.pop().is_none() {
            self.end += RECORD as u64;
        }
        self.note(&record, at);
        Ok(true)
    }

    /// Returns the id to close, before the next call, if that was a passed-through file's last handle.
    pub fn remove(&mut self, handle: u64) -> io::Result<Option<BackingId>> {
        let Some(&(node, at)) = self.handles.get(&handle) else {
            return Ok(None);
        };
        let last = self.files.get(&node).filter(|file| file.handles == 1);
        let closing = last.and_then(|file| file.backing);
        if let Some(backing) = closing {
            self.header.closing_id = backing.id;
            self.file.write_all_at(self.header.as_bytes(), 0)?;
        }
        self.file.write_all_at(Record::default().as_bytes(), at)?;
        self.handles.remove(&handle);
        self.free.push(at);
        match self.files.get_mut(&node) {
            Some(file) if file.handles > 1 => file.handles -= 1,
            _ => drop(self.files.remove(&node)),
        }
        Ok(closing.map(|backing| BackingId(backing.id)))
    }

    fn note(&mut self, record: &Record, at: u64) {
        self.handles.insert(record.handle, (record.node, at));
        let backing = Some(record.backing).filter(|backing| backing.id != 0);
        let first = OpenFile {
            handles: 0,
            backing,
        };
        self.files.entry(record.node).or_insert(first).handles += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKING: Backing = Backing {
        id: 3,
        device: 4,
        inode: 5,
    };

    fn new() -> OpenTable {
        OpenTable::open(larder_keeper::memory_file("test").unwrap()).unwrap()
    }

    fn restart(table: OpenTable) -> OpenTable {
        OpenTable::open(table.file).unwrap()
    }

    #[test]
    fn a_request_that_comes_again_after_a_restart_counts_once() {
        let mut table = new();
        assert!(table.insert(10, 7, Some(BACKING)).unwrap());
        assert!(table.insert(12, 7, None).unwrap());
        table = restart(table);
        assert!(!table.insert(12, 7, None).unwrap());
        assert_eq!(table.remove(10).unwrap(), None);
        table = restart(table);
        assert_eq!(table.remove(10).unwrap(), None);
        assert_eq!(table.backing(7), Some(Some(BACKING)));
        assert!(!table.stray_ids().contains(&BackingId(3)));
        assert!(table.stray_ids().contains(&BackingId(4)));
        assert_eq!(table.remove(12).unwrap(), Some(BackingId(3)));
        table = restart(table);
        assert_eq!(table.backing(7), None);
        assert!(table.stray_ids().contains(&BackingId(3)));
        table.insert(14, 8, None).unwrap();
        assert_eq!(table.file.metadata().unwrap().len(), 96);
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        let mut table = new();
        table.insert(10, 7, Some(BACKING)).unwrap();
        let mut words = [0u32; 16];
        table.file.read_exact_at(words.as_mut_bytes(), 0).unwrap();
        assert_eq!(words, [1, 0, 0, 0, 0, 0, 3, 0, 10, 0, 7, 0, 3, 4, 5, 0]);
    }
}
