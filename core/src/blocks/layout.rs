//! Where a snapshot is cut. Blocks that are already in stores depend on every number here.
//!
//! A pack ends before a file whose path has a low enough hash, so adding or removing files moves the
//! cuts only nearby, and a refresh leaves the other packs as they were.

use std::ops::Range;

use super::{Block, Member, Slot, path_hash};
use crate::Selection;
use crate::chunk::{BLOCK, SMALL};
use crate::index::{EntryId, Index, Located};

const MIN_PACK: u64 = 2 << 20;
/// Past the minimum, a cut comes this far apart on average.
const CUT_SPACING: u64 = 2 << 20;
const MAX_PACK: u64 = 8 << 20;
/// What a tiny file counts as, which limits the members of a pack.
const MIN_WEIGHT: u64 = 4 << 10;
/// Limits the scan for a pack whose members lie among many large files.
const MAX_PACK_ENTRIES: u32 = 8192;

/// The entry and offset of a block's first byte. It names the block within one snapshot.
pub type BlockStart = (EntryId, u64);

pub struct Layout {
    index: Index,
    /// From the first member of each pack to just past its last.
    packs: Vec<Range<EntryId>>,
}

impl Layout {
    /// Scans the whole index.
    pub fn new(index: Index) -> Self {
        let (mut packs, mut pack_weight) = (Vec::<Range<EntryId>>::new(), 0);
        for small in index.files(index.all()).filter(is_small) {
            let weight = small.file.size.max(MIN_WEIGHT);
            let is_cut = pack_weight >= MIN_PACK && path_hash(&small.path) % CUT_SPACING < weight;
            let fits = !is_cut && pack_weight + weight <= MAX_PACK;
            match packs.last_mut() {
                Some(pack) if fits && small.entry.0 - pack.start.0 < MAX_PACK_ENTRIES => {
                    pack.end = small.entry.next();
                    pack_weight += weight;
                }
                _ => {
                    packs.push(small.entry..small.entry.next());
                    pack_weight = weight;
                }
            }
        }
        Self { index, packs }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Each block that holds any of the selected bytes, once.
    pub fn blocks<'a>(
        &'a self,
        selection: &'a Selection,
    ) -> impl Iterator<Item = Block> + Send + 'a {
        let ranges = selection.ranges().iter();
        let files = ranges.flat_map(|range| self.index.files(range.clone()));
        let mut packed_until = EntryId::ROOT;
        files.flat_map(move |file| {
            let is_new = is_small(&file) && file.entry >= packed_until;
            let pack = is_new.then(|| self.pack_of(file.entry)).flatten();
            packed_until = pack.map_or(packed_until, |pack| pack.end);
            let end = if is_small(&file) { 0 } else { file.file.size };
            let offsets = (0..end).step_by(BLOCK as usize);
            let parts = offsets.map(move |offset| part(&file, offset));
            pack.map(|pack| self.pack(pack)).into_iter().chain(parts)
        })
    }

    /// The block with the byte at `offset` of a file of `size` bytes.
    pub fn start_of(&self, entry: EntryId, size: u64, offset: u64) -> Option<BlockStart> {
        match size {
            ..=SMALL => Some((self.pack_of(entry)?.start, 0)),
            _ => Some((entry, offset - offset % BLOCK)),
        }
    }

    pub fn block(&self, (entry, offset): BlockStart) -> Option<Block> {
        let file = self.index.files(entry..entry.next()).next()?;
        match is_small(&file) {
            true => Some(self.pack(self.pack_of(entry)?)),
            false => (offset < file.file.size).then(|| part(&file, offset)),
        }
    }

    /// The slot of the block that starts there, without listing its members.
    pub fn slot(&self, (entry, offset): BlockStart) -> Option<Slot> {
        let file = self.index.files(entry..entry.next()).next()?;
        (offset < file.file.size).then(|| Slot::of_block(&file.path, offset))
    }

    fn pack_of(&self, entry: EntryId) -> Option<&Range<EntryId>> {
        let at = self.packs.partition_point(|pack| pack.end <= entry);
        self.packs.get(at).filter(|pack| pack.start <= entry)
    }

    fn pack(&self, entries: &Range<EntryId>) -> Block {
        let files = self.index.files(entries.clone()).filter(is_small);
        let members = files.map(|file| member(file, 0)).collect();
        Block { members }
    }
}

/// An empty file is in no block.
fn is_small(file: &Located) -> bool {
    (1..=SMALL).contains(&file.file.size)
}

fn part(file: &Located, offset: u64) -> Block {
    let members = vec![member(file.clone(), offset)];
    Block { members }
}

fn member(Located { entry, path, file }: Located, offset: u64) -> Member {
    Member {
        entry,
        path,
        version: file.version,
        size: file.size,
        span: offset..file.size.min(offset.saturating_add(BLOCK)),
    }
}
