//! A mount's inodes and handles in a memory file, for the next worker. It is a row of records of one
//! size, each of which starts with its version and is replaced by one write, so a kill tears none.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

const VERSION: u8 = 1;
const SIZE: usize = 512;
const INODE: u8 = 1;
const HANDLE: u8 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InodeRecord {
    pub id: u64,
    /// 0 once it has no name.
    pub parent: u64,
    pub lookups: u64,
    pub draft: u64,
    pub content: u64,
    pub size: u64,
    /// 0 if it has none.
    pub span: [u64; 2],
    pub mtime: i64,
    /// With the type's bits.
    pub mode: u32,
    pub has_draft: u8,
    pub is_current: u8,
    pub is_killed: u8,
    pub name_len: u8,
    pub name: [u8; 256],
}

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Handle {
    pub id: u64,
    pub node: u64,
    /// The lock owner, and so the process, that wrote last. 0 if only a mapping has.
    pub writer: u64,
    /// The owner of a lock through it that no close has freed.
    pub locker: u64,
    /// The last `O_APPEND` request, and where it wrote: it may come again.
    pub append: [u64; 2],
    pub can_read: u8,
    pub can_write: u8,
    pub has_written: u8,
    pub unused: [u8; 5],
}

pub enum Record {
    Inode(Box<InodeRecord>),
    Handle(Handle),
}

#[derive(Clone, Copy)]
pub struct Place(u64);

pub struct Records {
    file: File,
    free: Vec<Place>,
    len: u64,
}

impl Records {
    pub fn open(file: File) -> io::Result<(Self, Vec<(Place, Record)>)> {
        let len = file.metadata()?.len().div_ceil(SIZE as u64);
        let (mut free, mut found) = (Vec::new(), Vec::new());
        for place in (0..len).map(Place) {
            let mut bytes = [0; SIZE];
            file.read_exact_at(&mut bytes, place.0 * SIZE as u64)?;
            let record = match bytes {
                [0, ..] => None,
                [VERSION, INODE, ref rest @ ..] => FromBytes::read_from_prefix(rest)
                    .ok()
                    .map(|(it, _)| Record::Inode(Box::new(it))),
                [VERSION, HANDLE, ref rest @ ..] => FromBytes::read_from_prefix(rest)
                    .ok()
                    .map(|(it, _)| Record::Handle(it)),
                _ => return Err(io::Error::other("a newer Larder left this mount")),
            };
            match record {
                Some(record) => found.push((place, record)),
                None => free.push(place),
            }
        }
        Ok((Self { file, free, len }, found))
    }

    pub fn take(&mut self) -> Place {
        self.free.pop().unwrap_or_else(|| {
            self.len += 1;
            self.write(Place(self.len - 1), 0, 0, &[]);
            Place(self.len - 1)
        })
    }

    pub fn save_inode(&self, place: Place, inode: &InodeRecord) {
        self.write(place, VERSION, INODE, inode.as_bytes());
    }

    pub fn save_handle(&self, place: Place, handle: &Handle) {
        self.write(place, VERSION, HANDLE, handle.as_bytes());
    }

    pub fn free(&mut self, place: Place) {
        self.write(place, 0, 0, &[]);
        self.free.push(place);
    }

    fn write(&self, place: Place, version: u8, kind: u8, body: &[u8]) {
        let mut bytes = [0; SIZE];
        bytes[..2].copy_from_slice(&[version, kind]);
        bytes[2..2 + body.len()].copy_from_slice(body);
        if let Err(error) = self.file.write_all_at(&bytes, place.0 * SIZE as u64) {
            tracing::warn!(%error, "an open file will not outlast a restart of the daemon");
        }
    }
}

impl Handle {
    pub fn new(id: u64, node: u64, can_read: bool, can_write: bool) -> Self {
        let (can_read, can_write) = (can_read.into(), can_write.into());
        Self {
            id,
            node,
            can_read,
            can_write,
            ..Self::new_zeroed()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    #[test]
    fn records_of_version_1_keep_their_layout_and_a_later_one_is_refused() {
        let file = larder_keeper::memory_file("test").unwrap();
        let (mut records, _) = Records::open(file.try_clone().unwrap()).unwrap();
        let place = records.take();
        records.save_handle(place, &Handle::new(7, 9, true, false));
        let mut bytes = [0; 52];
        file.read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(
            [
                bytes[0], bytes[1], bytes[2], bytes[10], bytes[50], bytes[51]
            ],
            [1, 2, 7, 9, 1, 0]
        );
        assert_eq!(
            (offset_of!(InodeRecord, mode), offset_of!(InodeRecord, name)),
            (72, 80)
        );

        file.write_all_at(&[2], 0).unwrap();
        assert!(Records::open(file).is_err());
    }
}
