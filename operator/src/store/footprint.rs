//! What a selection of a snapshot takes in a store, without the index that it was worked out from.

use std::sync::Arc;

use larder_core::blocks::{BlockName, Item, Layout};
use larder_core::index::EntryId;
use larder_core::{Selection, SnapshotId};

/// An `Item` in two thirds of the memory: a store has millions. Blocks sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Block([u64; 3]),
    Index(SnapshotId),
    Used,
}

impl From<Item> for Name {
    fn from(item: Item) -> Self {
        match item {
            Item::Block(BlockName { anchor, content }) => {
                Self::Block([anchor, (content >> 64) as u64, content as u64])
            }
            Item::Index(id) => Self::Index(id),
            Item::Used => Self::Used,
        }
    }
}

impl From<Name> for Item {
    fn from(name: Name) -> Self {
        match name {
            Name::Block([anchor, high, low]) => Self::Block(BlockName {
                anchor,
                content: (u128::from(high) << 64) | u128::from(low),
            }),
            Name::Index(id) => Self::Index(id),
            Name::Used => Self::Used,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Piece {
    pub name: Name,
    pub size: u64,
    /// Of its first member.
    pub entry: EntryId,
}

#[derive(Debug)]
pub struct Footprint {
    pub selection: Selection,
    /// The index, then the blocks in the order of their entries.
    pub pieces: Vec<Piece>,
    /// Its part of the operator's memory.
    pub room: Option<crate::listing::Account>,
}

impl Footprint {
    /// About what it and the books of its blocks take. One huge file makes many blocks of a tiny index.
    pub fn memory(layout: &Layout, selection: &Selection) -> u64 {
        let ranges = selection.ranges().iter();
        let files = ranges.flat_map(|range| layout.index().files(range.clone()));
        let bytes = files.fold(0u64, |sum, it| sum.saturating_add(it.file.size));
        bytes / larder_core::chunk::BLOCK * 2 * size_of::<Piece>() as u64
    }

    /// Scans the selected entries.
    pub fn new(layout: &Layout, selection: Selection) -> Self {
        let index = Piece {
            name: Name::Index(layout.index().id()),
            size: layout.index().as_bytes().len() as u64,
            entry: EntryId::ROOT,
        };
        let blocks = layout.blocks(&selection).map(|block| Piece {
            name: Item::Block(block.name()).into(),
            size: block.stored_len(),
            entry: block.start().0,
        });
        let mut pieces: Vec<_> = [index].into_iter().chain(blocks).collect();
        pieces.shrink_to_fit();
        Self {
            selection,
            pieces,
            room: None,
        }
    }

    /// The most pieces, up to `limit`, that a lease can name: it names whole files.
    pub fn cut(&self, limit: usize) -> usize {
        let Some(next) = self.pieces.get(limit) else {
            return self.pieces.len();
        };
        match self.pieces.partition_point(|it| it.entry < next.entry) {
            // The index alone serves nobody.
            ..=1 => 0,
            pieces => pieces,
        }
    }
}

/// All of a footprint, or the start of a whole snapshot's up to a `cut`.
#[derive(Clone, Debug)]
pub struct Part {
    pub footprint: Arc<Footprint>,
    pub pieces: usize,
}

impl Part {
    pub fn all(footprint: &Arc<Footprint>) -> Self {
        Self {
            footprint: footprint.clone(),
            pieces: footprint.pieces.len(),
        }
    }

    pub fn selection(&self) -> Selection {
        match self.footprint.pieces.get(self.pieces) {
            Some(next) => Selection::from_ranges(Some(EntryId::ROOT..next.entry)),
            None => self.footprint.selection.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::index_of;

    #[test]
    fn a_lease_on_any_cut_lets_a_node_write_only_the_pieces_before_it() {
        let sizes = (0..90).map(|file| if file % 7 == 3 { 9 << 20 } else { 400_000 });
        let layout = Layout::new(index_of(sizes, "v1"));
        let footprint = Arc::new(Footprint::new(&layout, Selection::all(layout.index())));
        for limit in 0..=footprint.pieces.len() {
            let part = Part {
                pieces: footprint.cut(limit),
                footprint: footprint.clone(),
            };
            assert!(part.pieces <= limit && part.pieces + 3 >= limit);
            if part.pieces > 0 {
                let selection = part.selection();
                let writable = layout.blocks(&selection).map(|it| Item::Block(it.name()));
                let reserved = footprint.pieces[1..part.pieces].iter();
                assert!(writable.eq(reserved.map(|piece| Item::from(piece.name))));
            }
        }
    }
}
