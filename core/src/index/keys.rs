//! The keys of a listing, held compactly until it is complete.

use super::Listed;
use super::format::{self, Input};

/// Stands for `/` while keys are sorted. It is below every byte of a name, so the keys of a folder
/// stay together: `out`, `out/x`, `out.txt`.
pub const SEPARATOR: u8 = 0;
const PAGE: usize = 1 << 20;
/// Room for the longest path and version that the builder takes.
const LONGEST: usize = 8 << 10;

/// A million small allocations would cost twice the memory, and so would one that keeps doubling.
#[derive(Default)]
pub struct Arena {
    pages: Vec<Vec<u8>>,
}

/// A path, with [`SEPARATOR`] for each slash, followed by its file record.
#[derive(Clone, Copy)]
pub struct Key {
    page: u32,
    at: u32,
    path_len: u16,
    record_len: u16,
}

impl Arena {
    pub fn add(&mut self, object: Listed<'_>) -> Key {
        if self
            .pages
            .last()
            .is_none_or(|page| page.len() + LONGEST > PAGE)
        {
            self.pages.push(Vec::with_capacity(PAGE));
        }
        let number = self.pages.len() - 1;
        let page = &mut self.pages[number];
        let at = page.len();
        let separated = |&byte: &u8| if byte == b'/' { SEPARATOR } else { byte };
        page.extend(object.path.iter().map(separated));
        format::put_file(page, object.size, object.mtime, object.version);
        Key {
            page: number as u32,
            at: at as u32,
            path_len: object.path.len() as u16,
            record_len: (page.len() - at - object.path.len()) as u16,
        }
    }

    pub fn bytes(&self) -> usize {
        self.pages.iter().map(Vec::len).sum()
    }
}

impl Key {
    pub fn path(self, arena: &Arena) -> &[u8] {
        &self.bytes(arena)[..self.path_len.into()]
    }

    pub fn record(self, arena: &Arena) -> &[u8] {
        &self.bytes(arena)[self.path_len.into()..][..self.record_len.into()]
    }

    pub fn size_and_mtime(self, arena: &Arena) -> (u64, i64) {
        let file = Input(self.record(arena)).file();
        file.map_or((0, 0), |file| (file.size, file.mtime))
    }

    fn bytes(self, arena: &Arena) -> &[u8] {
        &arena.pages[self.page as usize][self.at as usize..]
    }
}
