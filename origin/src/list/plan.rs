//! What every way of listing has in common: it hands out queries and takes their pages. A plan
//! does no I/O, so tests run it against a model store.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Entry, Page, Query};

/// Requests under way at once.
pub(super) const WIDTH: usize = 64;
const MAX_EMPTY_PAGES: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// Split the keys into ranges. The store must sort, and begin where it is told.
    Ranges,
    /// Split by delimiter.
    Folders,
    /// Follow the tokens, which every store can do.
    Serial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// The store cannot be listed this way. What came so far may have gaps.
    Unsuited,
    /// The store's tokens lead nowhere.
    Endless,
}

pub(super) trait Plan {
    /// A part of the listing that one chain of pages covers.
    type Part: AsRef<Query> + Send + Sync + 'static;

    /// A part whose next page can be asked for now.
    fn take(&mut self) -> Option<Self::Part>;

    /// Takes that page, and gives the entries that no other page will give.
    fn accept(&mut self, part: Self::Part, page: Page) -> Result<Vec<Entry>, Halt>;
}

/// A query that moves from page to page, and notices if it goes round in circles.
#[derive(Debug)]
pub(super) struct Cursor {
    pub query: Query,
    pages: u64,
    empty_pages: u32,
    /// The token of the latest page whose number is a power of two. A cycle comes back to it.
    landmark: Option<u64>,
}

impl Cursor {
    pub fn new(query: Query) -> Self {
        Self {
            query,
            pages: 0,
            empty_pages: 0,
            landmark: None,
        }
    }

    /// Moves past `page`, and says whether there is another.
    pub fn advance(&mut self, page: &mut Page) -> Result<bool, Halt> {
        let Some(token) = page.next.take() else {
            return Ok(false);
        };
        let mut hasher = DefaultHasher::new();
        token.hash(&mut hasher);
        let hash = Some(hasher.finish());
        let is_empty = page.entries.is_empty() && page.folders.is_empty();
        self.empty_pages = if is_empty { self.empty_pages + 1 } else { 0 };
        if hash == self.landmark || self.empty_pages > MAX_EMPTY_PAGES {
            return Err(Halt::Endless);
        }
        self.pages += 1;
        if self.pages.is_power_of_two() {
            self.landmark = hash;
        }
        self.query.token = Some(token);
        Ok(true)
    }
}

impl AsRef<Query> for Cursor {
    fn as_ref(&self) -> &Query {
        &self.query
    }
}

pub(super) struct Serial(Option<Cursor>);

impl Serial {
    pub fn new(prefix: &[u8]) -> Self {
        Self(Some(Cursor::new(Query::all(prefix))))
    }
}

impl Plan for Serial {
    type Part = Cursor;

    fn take(&mut self) -> Option<Cursor> {
        self.0.take()
    }

    fn accept(&mut self, mut cursor: Cursor, mut page: Page) -> Result<Vec<Entry>, Halt> {
        self.0 = cursor.advance(&mut page)?.then_some(cursor);
        Ok(page.entries)
    }
}
