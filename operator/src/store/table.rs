//! One shelf as numbered rows: what a listing showed, then what is wanted and absent.
//!
//! Planning marks rows, so a turn hashes and sorts nothing however large the store is.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use super::footprint::{Footprint, Name, Part};

/// What a listing showed of one shelf.
#[derive(Default)]
pub struct Stock {
    items: Vec<(Name, u64)>,
    newest_mtime: i64,
}

impl Stock {
    pub fn add(&mut self, name: Name, size: u64, mtime: i64) {
        self.items.push((name, size));
        self.newest_mtime = self.newest_mtime.max(mtime);
    }
}

#[derive(Default)]
pub struct Table {
    /// Sorted. These are the first rows.
    stock: Stock,
    bytes: u64,
    /// For each row, the larger of its size and the size that it should have.
    room: Vec<u64>,
    /// For each stored row, whether its deletion has begun.
    going: Vec<bool>,
    absent: HashMap<Name, u32>,
    placed: Vec<(Weak<Footprint>, Arc<[u32]>)>,
}

/// A `Part` as rows of a table.
#[derive(Clone)]
pub struct Span {
    pub part: Part,
    rows: Arc<[u32]>,
}

impl Span {
    pub fn rows(&self) -> impl Iterator<Item = usize> + Clone {
        let rows = self.rows.iter().take(self.part.pieces);
        rows.map(|&row| row as usize)
    }

    /// Its start, with at most `limit` rows.
    pub fn cut(&self, limit: usize) -> Self {
        let mut span = self.clone();
        span.part.pieces = self.part.footprint.cut(limit.min(self.part.pieces));
        span
    }
}

/// How much of a span is in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    pub stored: u64,
    pub total: u64,
}

impl Fill {
    pub fn is_whole(self) -> bool {
        self.stored == self.total
    }
}

impl Table {
    pub fn new(mut stock: Stock) -> Self {
        stock.items.sort_unstable();
        stock.items.dedup_by_key(|(name, _)| *name);
        stock.items.shrink_to_fit();
        let room: Vec<_> = stock.items.iter().map(|(_, size)| *size).collect();
        Self {
            bytes: sum(room.iter().copied()),
            going: vec![false; room.len()],
            room,
            stock,
            ..Self::default()
        }
    }

    pub fn place(&mut self, part: Part) -> Span {
        let footprint = Arc::downgrade(&part.footprint);
        if let Some((_, rows)) = self.placed.iter().find(|(it, _)| it.ptr_eq(&footprint)) {
            let rows = rows.clone();
            return Span { part, rows };
        }
        let pieces = part.footprint.pieces.iter();
        let rows: Arc<[u32]> = pieces.map(|it| self.make_row(it.name, it.size)).collect();
        self.placed.push((footprint, rows.clone()));
        Span { part, rows }
    }

    fn make_row(&mut self, name: Name, size: u64) -> u32 {
        let next = self.room.len() as u32;
        let row = match self.stock.items.binary_search_by_key(&name, |it| it.0) {
            Ok(row) => row as u32,
            Err(_) => *self.absent.entry(name).or_insert(next),
        };
        match self.room.get_mut(row as usize) {
            Some(room) => *room = size.max(*room),
            None => self.room.push(size),
        }
        row
    }

    pub fn rows(&self) -> usize {
        self.room.len()
    }

    /// The number of stored rows.
    pub fn keys(&self) -> usize {
        self.stock.items.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn written_at(&self) -> SystemTime {
        let since_epoch = Duration::from_secs(self.stock.newest_mtime.unsigned_abs());
        let time = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
        time.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn stored(&self, row: usize) -> Option<u64> {
        self.stock.items.get(row).map(|(_, size)| *size)
    }

    /// The most that the row can take, if a node may write it.
    pub fn room(&self, row: usize) -> u64 {
        self.room.get(row).copied().unwrap_or_default()
    }

    pub fn is_going(&self, row: usize) -> bool {
        self.going.get(row) == Some(&true)
    }

    pub fn lists(&self, name: Name) -> bool {
        let items = &self.stock.items;
        items.binary_search_by_key(&name, |it| it.0).is_ok()
    }

    /// Notes that the row's deletion begins. Gives its name and size.
    pub fn give_up(&mut self, row: usize) -> Option<(Name, u64)> {
        *self.going.get_mut(row)? = true;
        self.stock.items.get(row).copied()
    }

    /// A piece of the wrong size is not there.
    pub fn fill(&self, span: &Span) -> Fill {
        let pieces = span.rows().zip(&span.part.footprint.pieces);
        let sizes = pieces.map(|(row, piece)| (row, piece.size));
        let intact = sizes.clone().filter(|&(row, size)| self.has(row, size));
        Fill {
            stored: sum(intact.map(|(_, size)| size)),
            total: sum(sizes.map(|(_, size)| size)),
        }
    }

    pub fn has_index(&self, span: &Span) -> bool {
        let mut pieces = span.rows().zip(&span.part.footprint.pieces);
        pieces
            .next()
            .is_some_and(|(row, it)| self.has(row, it.size))
    }

    fn has(&self, row: usize, size: u64) -> bool {
        self.stored(row) == Some(size) && !self.is_going(row)
    }
}

/// Sizes come from a bucket, so they may be anything.
pub fn sum(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}
