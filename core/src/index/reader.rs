//! Reads an index in place. Damaged bytes give `None`, never a panic or an endless loop.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{FILE, FOLDER, GROUP, Input, MAGIC, ROW_LEN, RawFile, VERSION};
use super::{Entry, EntryId, File, Folder, Kind, SkipReason, Skipped, SkippedKey, Summary};
use crate::SnapshotId;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    #[error("the snapshot index is damaged. Refresh the Dataset to list it again.")]
    Damaged,
    #[error("the snapshot index has format {0}, and this Larder reads {VERSION}. Upgrade Larder.")]
    UnknownVersion(u8),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Index(Arc<Sections>);

struct Sections {
    id: SnapshotId,
    summary: Summary,
    entries: u32,
    all: Bytes,
    folders: Bytes,
    groups: Bytes,
    records: Bytes,
}

impl std::fmt::Debug for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Index").field(&self.id()).finish()
    }
}

impl Sections {
    fn split(all: &Bytes) -> Option<Self> {
        let mut input = Input(all.get(1 + MAGIC.len()..)?);
        let entries: u32 = input.u64()?.try_into().ok()?;
        let folders: u32 = input.u64()?.try_into().ok()?;
        let (files, bytes, newest_mtime) = (input.u64()?, input.u64()?, input.u64()? as i64);
        let (count, records_len) = (input.u64()?, input.u64()?.try_into().ok()?);
        let mut section = |len: usize| input.take(len).map(|part| all.slice_ref(part));
        let folders = section((folders as usize).checked_mul(ROW_LEN)?)?;
        let groups = section((entries.div_ceil(GROUP) as usize).checked_mul(ROW_LEN)?)?;
        let records = section(records_len)?;
        let mut examples = Vec::new();
        while let Some(code) = input.byte() {
            let reason = SkipReason::from_code(code)?;
            let key = input.string()?.to_vec();
            examples.push(SkippedKey { key, reason });
        }
        let summary = Summary {
            files,
            bytes,
            newest_mtime,
            skipped: Skipped { count, examples },
        };
        Some(Self {
            id: SnapshotId::of(all),
            summary,
            entries,
            all: all.clone(),
            folders,
            groups,
            records,
        })
    }
}

impl Index {
    /// Hashes all the bytes. Compare [`Index::id`] with the id that you asked for.
    pub fn open(bytes: Bytes) -> Result<Self, IndexError> {
        match bytes.split_first() {
            Some((&VERSION, rest)) if rest.starts_with(MAGIC) => {}
            Some((&other, rest)) if rest.starts_with(MAGIC) => {
                return Err(IndexError::UnknownVersion(other));
            }
            _ => return Err(IndexError::Damaged),
        }
        let index = Self(Arc::new(
            Sections::split(&bytes).ok_or(IndexError::Damaged)?,
        ));
        index.folder(EntryId::ROOT).ok_or(IndexError::Damaged)?;
        Ok(index)
    }

    pub fn id(&self) -> SnapshotId {
        self.0.id
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0.all
    }

    pub fn summary(&self) -> &Summary {
        &self.0.summary
    }

    /// Every entry, the root too.
    pub fn all(&self) -> Range<EntryId> {
        EntryId::ROOT..EntryId(self.0.entries)
    }

    pub fn entry(&self, id: EntryId) -> Option<Entry> {
        self.entries(id..id.next()).next()
    }

    pub fn folder(&self, id: EntryId) -> Option<Folder> {
        match self.entry(id)?.kind {
            Kind::Folder(folder) => Some(folder),
            Kind::File(_) => None,
        }
    }

    pub fn entries(&self, range: Range<EntryId>) -> Entries<'_> {
        Entries {
            index: self,
            scan: self.scan_from(range.start.0),
            end: range.end.0.min(self.0.entries),
        }
    }

    pub fn lookup(&self, folder: &Folder, name: &[u8]) -> Option<Entry> {
        let (start, end) = (folder.children.start.0, folder.children.end.0);
        // The groups whose first entry is one of these children.
        let heads = start.div_ceil(GROUP)..end.div_ceil(GROUP);
        let after = partition_point(heads, |group| {
            self.first_name(group).is_some_and(|first| first <= name)
        });
        let mut scan = self.scan_from(start.max(after.saturating_sub(1) * GROUP))?;
        while scan.next < end {
            let record = scan.advance()?;
            match scan.name.as_slice().cmp(name) {
                Ordering::Less => {}
                Ordering::Equal => return self.unpack(&scan, record),
                Ordering::Greater => break,
            }
        }
        None
    }

    /// `None` for the root.
    pub fn parent(&self, id: EntryId) -> Option<Folder> {
        let numbers = 0..(self.0.folders.len() / ROW_LEN) as u32;
        let after = partition_point(numbers, |number| {
            self.folder_row(number).is_some_and(|row| row[1] <= id.0)
        });
        let parent = self.numbered_folder(after.checked_sub(1)?)?;
        (parent.id < id && parent.children.contains(&id)).then_some(parent)
    }

    /// The entry's key, less the snapshot's prefix.
    pub fn path(&self, entry: &Entry) -> Option<Vec<u8>> {
        let mut names = Vec::new();
        let mut id = entry.id;
        while id != EntryId::ROOT {
            id = self.parent(id)?.id;
            if id != EntryId::ROOT {
                names.push(self.entry(id)?.name);
            }
        }
        let mut path = Vec::with_capacity(128);
        for name in names.iter().rev() {
            path.extend_from_slice(name);
            path.push(b'/');
        }
        path.extend_from_slice(&entry.name);
        Some(path)
    }

    /// The smallest run of entries that is one file or one folder's tree, and holds both.
    pub fn enclosing(&self, first: EntryId, last: EntryId) -> Option<Range<EntryId>> {
        if first == last {
            return Some(first..first.next());
        }
        let mut folder = self.parent(first)?;
        while !folder.descendants.contains(&last) {
            folder = self.parent(folder.id)?;
        }
        Some(folder.descendants)
    }

    fn folder_row(&self, number: u32) -> Option<[u32; 4]> {
        let mut row = Input(self.0.folders.get(number as usize * ROW_LEN..)?);
        Some([row.u32()?, row.u32()?, row.u32()?, row.u32()?])
    }

    fn numbered_folder(&self, number: u32) -> Option<Folder> {
        let [id, first, end, subfolders] = self.folder_row(number)?;
        let next = self.folder_row(number.checked_add(1)?);
        let after_children = next.map_or(self.0.entries, |row| row[1]);
        let ordered = first <= after_children && after_children <= end && end <= self.0.entries;
        ordered.then_some(Folder {
            id: EntryId(id),
            children: EntryId(first)..EntryId(after_children),
            descendants: EntryId(first)..EntryId(end),
            subfolders,
        })
    }

    /// A group's records, and the place of its first file.
    fn group(&self, number: u32) -> Option<(Input<'_>, u64)> {
        let mut row = Input(self.0.groups.get(number as usize * ROW_LEN..)?);
        let offset: usize = row.u64()?.try_into().ok()?;
        Some((Input(self.0.records.get(offset..)?), row.u64()?))
    }

    fn first_name(&self, group: u32) -> Option<&[u8]> {
        let (mut input, _) = self.group(group)?;
        let (_shared, len) = (input.byte()?, input.byte()?);
        input.take(len.into())
    }

    fn scan_from(&self, id: u32) -> Option<Scan<'_>> {
        let (input, place) = self.group(id / GROUP)?;
        let mut scan = Scan {
            input,
            next: id - id % GROUP,
            name: Vec::with_capacity(64),
            place,
        };
        while scan.next < id {
            scan.advance()?;
        }
        Some(scan)
    }

    fn unpack(&self, scan: &Scan<'_>, record: Record<'_>) -> Option<Entry> {
        let kind = match record {
            Record::Folder(number) => Kind::Folder(self.numbered_folder(number)?),
            Record::File(file) => Kind::File(File {
                size: file.size,
                mtime: file.mtime,
                version: file.version(),
                place: scan.place - file.size,
            }),
        };
        Some(Entry {
            id: EntryId(scan.next - 1),
            name: scan.name.clone(),
            kind,
        })
    }
}

enum Record<'a> {
    File(RawFile<'a>),
    Folder(u32),
}

/// Walks the records in order, undoing the sharing of names.
struct Scan<'a> {
    input: Input<'a>,
    next: u32,
    name: Vec<u8>,
    place: u64,
}

impl<'a> Scan<'a> {
    fn advance(&mut self) -> Option<Record<'a>> {
        let (shared, len) = (self.input.byte()?, self.input.byte()?);
        self.name.truncate(shared.into());
        self.name.extend_from_slice(self.input.take(len.into())?);
        self.next = self.next.checked_add(1)?;
        match self.input.byte()? {
            FOLDER => Some(Record::Folder(self.input.number()?.try_into().ok()?)),
            FILE => {
                let file = self.input.file()?;
                self.place = self.place.checked_add(file.size)?;
                Some(Record::File(file))
            }
            _ => None,
        }
    }
}

pub struct Entries<'a> {
    index: &'a Index,
    scan: Option<Scan<'a>>,
    end: u32,
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let scan = self.scan.as_mut().filter(|scan| scan.next < self.end)?;
        let record = scan.advance()?;
        self.index.unpack(scan, record)
    }
}

/// The first number in `range` for which `is_before` fails, or its end.
fn partition_point(mut range: Range<u32>, is_before: impl Fn(u32) -> bool) -> u32 {
    while range.start < range.end {
        let middle = range.start.midpoint(range.end);
        if is_before(middle) {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    range.start
}
