//! The memory that listings share, and which of them gives way when it runs out.

use std::collections::HashMap;
use std::sync::Arc;

use larder_core::ByteSize;
use larder_origin::Meter;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::trouble::{Reason, Trouble};

/// The chart's default for the operator.
pub const DEFAULT_LIMIT: ByteSize = ByteSize::new(4 << 30);
/// A listing within this part of the pool is small. No more than this many run at once.
const SHARES: u64 = 64;
const ADVICE: &str = "raise the chart value operator.resources.limits.memory";

#[derive(Clone)]
pub struct Pool {
    bytes: u64,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    opened: u64,
    rows: HashMap<u64, Row>,
}

#[derive(Default)]
struct Row {
    bytes: u64,
    /// Its last listing was too large, so this one probably is.
    is_suspect: bool,
    /// Its memory cannot be had back by stopping it.
    is_fixed: bool,
    /// Why it must stop.
    refusal: Option<Trouble>,
    refused: Arc<Notify>,
}

/// One listing's memory, until it is dropped.
pub struct Account {
    pool: Pool,
    number: u64,
    refused: Arc<Notify>,
}

impl Default for Pool {
    fn default() -> Self {
        Self::within(DEFAULT_LIMIT)
    }
}

impl Pool {
    /// A quarter of the process's limit is left for all its other work.
    pub fn within(limit: ByteSize) -> Self {
        Self {
            bytes: limit.bytes() / 4 * 3,
            books: Arc::default(),
        }
    }

    pub fn open(&self, is_suspect: bool) -> Account {
        let mut books = self.books.lock();
        books.opened += 1;
        let (number, refused) = (books.opened, Arc::<Notify>::default());
        let row = Row {
            is_suspect,
            refused: refused.clone(),
            ..Row::default()
        };
        books.rows.insert(number, row);
        Account {
            pool: self.clone(),
            number,
            refused,
        }
    }

    /// Room for other work that grows with a snapshot, if there is any.
    pub fn hold(&self, bytes: u64) -> Option<Account> {
        let account = self.open(false);
        account.take(bytes).ok()?;
        account.finishing();
        Some(account)
    }

    /// The most for one listing. The rest lets small ones pass while it cannot be stopped.
    fn most(&self) -> u64 {
        self.bytes / 8 * 7
    }

    /// Large before small, suspect before sound, and young before old: so the oldest sound listing
    /// always gets to its end.
    fn loser(&self, books: &Books) -> Option<u64> {
        let running = || books.rows.iter().filter(|(_, row)| row.refusal.is_none());
        let total: u64 = running().map(|(_, row)| row.bytes).sum();
        let stoppable = running().filter(|(_, row)| total > self.bytes && !row.is_fixed);
        let rank = |(number, row): (&u64, &Row)| {
            (row.bytes > self.bytes / SHARES, row.is_suspect, *number)
        };
        stoppable.map(rank).max().map(|(.., number)| number)
    }
}

impl Row {
    fn refuse(&mut self, reason: Reason, message: String) {
        (self.refusal).get_or_insert_with(|| Trouble::new(reason, message));
        self.refused.notify_one();
    }
}

impl Account {
    pub fn refusal(&self) -> Option<Trouble> {
        let books = self.pool.books.lock();
        books.rows.get(&self.number)?.refusal.clone()
    }

    /// Waits until the listing must stop, which may be while its source is silent.
    pub async fn refused(&self) -> Trouble {
        loop {
            match self.refusal() {
                Some(trouble) => return trouble,
                None => self.refused.notified().await,
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut Row)) {
        if let Some(row) = self.pool.books.lock().rows.get_mut(&self.number) {
            change(row);
        }
    }
}

impl Meter for Account {
    fn take(&self, bytes: u64) -> Result<(), String> {
        let (pool, mut books) = (&self.pool, self.pool.books.lock());
        if let Some(row) = books.rows.get_mut(&self.number) {
            row.bytes = row.bytes.saturating_add(bytes);
            if row.bytes > pool.most() {
                let message = format!(
                    "the listing needs over {} of memory, which is all that the operator has for \
                     one. Split the Dataset by prefix, narrow it with include, or {ADVICE}.",
                    ByteSize::new(pool.most())
                );
                row.refuse(Reason::TooLarge, message);
            }
        }
        while let Some(row) = pool.loser(&books).and_then(|it| books.rows.get_mut(&it)) {
            let message = format!(
                "the listing gave way to others, with which it shares {} of memory. It starts \
                 again by itself. To list more at once, {ADVICE}.",
                ByteSize::new(pool.bytes)
            );
            row.refuse(Reason::ListingDeferred, message);
        }
        drop(books);
        self.refusal().map_or(Ok(()), |it| Err(it.message))
    }

    fn give_back(&self, bytes: u64) {
        // The index outlives the keys that it was made from.
        self.change(|row| {
            row.bytes -= if row.is_fixed {
                0
            } else {
                bytes.min(row.bytes)
            }
        });
    }

    fn finishing(&self) {
        self.change(|row| row.is_fixed = true);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.pool.books.lock().rows.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use larder_core::PathFilter;
    use larder_core::index::{IndexBuilder, Listed};

    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_large_the_suspect_and_the_young_give_way_first() {
        const NO: Option<Reason> = None;
        const DEFERRED: Option<Reason> = Some(Reason::ListingDeferred);
        // Oldest first, each with its mebibytes and its kind. The pool has 3,072.
        for (listings, expected) in [
            ([(1000, ""), (1000, ""), (1000, "")], [NO, NO, NO]),
            ([(1000, ""), (2050, ""), (40, "")], [NO, DEFERRED, NO]),
            ([(2050, ""), (1000, ""), (40, "")], [NO, DEFERRED, NO]),
            ([(1000, "suspect"), (2500, ""), (1, "")], [DEFERRED, NO, NO]),
            ([(2050, ""), (1000, "fixed"), (40, "")], [DEFERRED, NO, NO]),
            (
                [(1, ""), (2700, ""), (1, "")],
                [NO, Some(Reason::TooLarge), NO],
            ),
        ] {
            let pool = Pool::default();
            let accounts = listings.map(|(size, kind)| {
                let account = pool.open(kind == "suspect");
                assert_eq!(
                    account.take(size * MIB).is_ok(),
                    account.refusal().is_none()
                );
                if kind == "fixed" {
                    account.finishing();
                }
                account
            });
            let reasons = accounts.map(|it| it.refusal().map(|it| it.reason));
            assert_eq!(reasons, expected, "{listings:?}");
            assert!(pool.books.lock().rows.is_empty());
        }
    }

    #[test]
    fn ten_million_files_with_keys_of_60_bytes_fit_the_default_chart() {
        let values = include_str!("../../../charts/larder/values.yaml");
        let limit = values.split_once("limits:\n      memory: ").unwrap().1;
        assert_eq!(limit.lines().next().unwrap().parse(), Ok(DEFAULT_LIMIT));
        // The worst kind: names that share nothing, with multipart ETags.
        let mut builder = IndexBuilder::new(PathFilter::default());
        for number in 0..1000u32 {
            let hex = blake3::hash(&number.to_le_bytes()).to_hex();
            let listed = Listed {
                path: hex[..60].as_bytes(),
                size: 1 << 25,
                mtime: 1_800_000_000,
                version: &format!("{}-12", &hex[32..]),
            };
            builder.add(listed).unwrap();
        }
        let pages = 64 * 2 * MIB;
        let all = builder.peak_memory() * 10_000 + pages;
        assert!(Pool::default().hold(all).is_some(), "{all}");
    }
}
