//! Collects a listing, in any order, and writes its index.

use super::format::{self, FILE, FOLDER, GROUP, HEADER_LEN, MAGIC, ROW_LEN, VERSION};
use super::keys::{Arena, Key, SEPARATOR};
use super::layout::{self, Layout};
use super::{SkipReason, Skipped};
use crate::PathFilter;

/// Files and folders in one snapshot.
pub const MAX_ENTRIES: u64 = 200_000_000;
const MAX_VERSION_LEN: usize = 1024;
/// The memory of a file beside its name and record: its key, its place in the layout, its framing.
const FILE_COST: u64 = 12 + 16 + 4;
/// The same of a folder, which also has a row, and waits in two lists that grow by doubling.
const FOLDER_COST: u64 = 16 + 8 + 16 + 2 * (24 + 32);

/// One object as the store lists it.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    /// The raw key, less the prefix.
    pub path: &'a [u8],
    pub size: u64,
    /// Seconds since 1970.
    pub mtime: i64,
    pub version: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    #[error(
        "the source has over {MAX_ENTRIES} files and folders. Split it by prefix, or narrow it with include."
    )]
    Entries,
    #[error(
        "the store lists sizes that add up to over 8 EiB. Check that the endpoint is the right one."
    )]
    Bytes,
    #[error(
        "the store lists an ETag of over 1024 bytes. Check that the endpoint is the right one."
    )]
    Version,
}

pub struct IndexBuilder {
    filter: PathFilter,
    arena: Arena,
    keys: Vec<Key>,
    skipped: Skipped,
    bytes: u64,
    /// Never less than the entries that the keys will make.
    entries: u64,
    peak_memory: u64,
}

impl IndexBuilder {
    pub fn new(filter: PathFilter) -> Self {
        Self {
            filter,
            arena: Arena::default(),
            keys: Vec::new(),
            skipped: Skipped::default(),
            bytes: 0,
            entries: 0,
            peak_memory: 0,
        }
    }

    /// Takes any key at all. One that cannot be a path is counted, and hides no other.
    pub fn add(&mut self, object: Listed<'_>) -> Result<(), TooLarge> {
        if !self.filter.keeps(object.path) {
            return Ok(());
        }
        let marked = object.path.strip_suffix(b"/");
        let is_root_marker = object.path.is_empty();
        if !is_root_marker && let Some(reason) = SkipReason::of(marked.unwrap_or(object.path)) {
            self.skipped.add(object.path, reason);
            return Ok(());
        }
        if (is_root_marker || marked.is_some()) && object.size > 0 {
            self.skipped.add(object.path, SkipReason::MarkerWithBytes);
        }
        if object.version.len() > MAX_VERSION_LEN {
            return Err(TooLarge::Version);
        }
        self.bytes = (self.bytes.checked_add(object.size))
            .filter(|&bytes| i64::try_from(bytes).is_ok())
            .ok_or(TooLarge::Bytes)?;
        self.push(object);
        if self.entries > MAX_ENTRIES {
            return Err(TooLarge::Entries);
        }
        Ok(())
    }

    fn push(&mut self, object: Listed<'_>) {
        let key = self.arena.add(object);
        let path = key.path(&self.arena);
        let before = self.keys.last().map_or(&[][..], |k| k.path(&self.arena));
        let new_part = &path[shared_len(before, path)..];
        let folders = new_part.iter().filter(|&&byte| byte == SEPARATOR).count() as u64;
        self.entries += 1 + folders;
        // In the arena, and again in the index, where the first name of each group is whole.
        let record = key.record(&self.arena).len();
        let indexed = new_part.len() + path.len().div_ceil(GROUP as usize) + record;
        self.peak_memory += (path.len() + record + indexed) as u64;
        self.peak_memory += FILE_COST + folders * FOLDER_COST;
        self.keys.push(key);
    }

    /// The bytes of memory that the keys so far will take at the end of [`Self::finish`].
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }

    /// The same objects give the same bytes, whatever order they came in.
    pub fn finish(self) -> Vec<u8> {
        self.finish_and_count().0
    }

    /// As [`Self::finish`], and how many files the index has.
    pub fn finish_and_count(mut self) -> (Vec<u8>, u64) {
        let arena = &self.arena;
        self.keys.sort_unstable_by(|a, b| {
            let by_path = a.path(arena).cmp(b.path(arena));
            by_path.then_with(|| a.record(arena).cmp(b.record(arena)))
        });
        self.keys.dedup_by(|a, b| a.path(arena) == b.path(arena));
        let layout = layout::arrange(arena, &self.keys, &mut self.skipped);
        let files = layout.entries.len() - layout.folders.len();
        (self.encode(&layout), files as u64)
    }

    fn encode(&self, layout: &Layout) -> Vec<u8> {
        // Nearly always enough, and what stays untouched takes no memory.
        let mut out = Vec::with_capacity(self.arena.bytes() + layout.entries.len() * 8);
        out.resize(HEADER_LEN, 0);
        for folder in &layout.folders {
            let row = [
                folder.entry,
                folder.first_child,
                folder.end,
                folder.subfolders,
            ];
            out.extend(row.into_iter().flat_map(u32::to_le_bytes));
        }
        let groups_at = out.len();
        let groups = layout.entries.len().div_ceil(GROUP as usize);
        out.resize(groups_at + groups * ROW_LEN, 0);
        let records_at = out.len();

        let (mut files, mut bytes, mut newest) = (0u64, 0u64, 0i64);
        for (number, group) in layout.entries.chunks(GROUP as usize).enumerate() {
            let row = [(out.len() - records_at) as u64, bytes].map(u64::to_le_bytes);
            out[groups_at + number * ROW_LEN..][..ROW_LEN].copy_from_slice(row.as_flattened());
            let mut before: &[u8] = &[];
            for entry in group {
                let name = entry.name(&self.arena, &self.keys);
                let shared = shared_len(before, name);
                out.extend([shared as u8, (name.len() - shared) as u8]);
                out.extend_from_slice(&name[shared..]);
                before = name;
                if let Some(folder) = entry.folder {
                    out.push(FOLDER);
                    format::put_number(&mut out, folder.into());
                    continue;
                }
                let key = self.keys[entry.key as usize];
                out.push(FILE);
                out.extend_from_slice(key.record(&self.arena));
                let (size, mtime) = key.size_and_mtime(&self.arena);
                (files, bytes, newest) = (files + 1, bytes + size, newest.max(mtime));
            }
        }

        let counts = [
            layout.entries.len() as u64,
            layout.folders.len() as u64,
            files,
            bytes,
            newest as u64,
            self.skipped.count,
            (out.len() - records_at) as u64,
        ];
        out[0] = VERSION;
        out[1..8].copy_from_slice(MAGIC);
        out[8..HEADER_LEN].copy_from_slice(counts.map(u64::to_le_bytes).as_flattened());
        for example in &self.skipped.examples {
            out.push(example.reason as u8);
            format::put_string(&mut out, &example.key);
        }
        out
    }
}

fn shared_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
