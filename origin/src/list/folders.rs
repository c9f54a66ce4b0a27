//! Lists by folders, for a store that cannot begin at a key. A folder is first listed whole, and is
//! split by delimiter only if it is large and made of large folders.

use super::plan::{Cursor, Halt, Plan, WIDTH};
use super::{Entry, Page, Query};

pub(super) struct Folders {
    /// A stack, so that it holds at most one page of folders for each level and request.
    ready: Vec<Cursor>,
}

impl Folders {
    pub fn new(prefix: &[u8]) -> Self {
        Self {
            ready: vec![Cursor::new(Query::all(prefix))],
        }
    }

    fn is_worth_splitting(&self, prefix: &[u8], first_page: &[Entry]) -> bool {
        let mut folders: Vec<_> = (first_page.iter())
            .filter_map(|entry| {
                let path = entry.key.strip_prefix(prefix)?;
                Some(&path[..path.iter().position(|&byte| byte == b'/')?])
            })
            .collect();
        let is_mostly_folders = folders.len() * 2 > first_page.len();
        folders.dedup();
        // With more folders than this to a page, a request for each is slower than one for all.
        is_mostly_folders && folders.len() <= WIDTH / 4 && self.ready.len() < WIDTH
    }
}

impl Plan for Folders {
    type Part = Cursor;

    fn take(&mut self) -> Option<Cursor> {
        self.ready.pop()
    }

    fn accept(&mut self, mut cursor: Cursor, mut page: Page) -> Result<Vec<Entry>, Halt> {
        let prefix = cursor.query.prefix.clone();
        let is_first_whole = cursor.query.token.is_none() && !cursor.query.delimited;
        if cursor.advance(&mut page)? {
            if is_first_whole && self.is_worth_splitting(&prefix, &page.entries) {
                self.ready.push(Cursor::new(Query {
                    delimited: true,
                    ..Query::all(&prefix)
                }));
                return Ok(Vec::new());
            }
            self.ready.push(cursor);
        }
        for folder in page.folders {
            if folder.len() <= prefix.len() || !folder.starts_with(&prefix) {
                return Err(Halt::Unsuited);
            }
            self.ready.push(Cursor::new(Query::all(&folder)));
        }
        Ok(page.entries)
    }
}
