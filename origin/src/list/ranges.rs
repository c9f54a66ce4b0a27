//! Lists by key ranges. Whenever a range has more to give and a request slot is idle, the rest of
//! the range is cut into pieces. The ranges always tile the keys, so a bad cut costs one request
//! and never a key.

use std::collections::{HashMap, VecDeque};

use super::cuts::{self, Progress};
use super::plan::{Cursor, Halt, Plan, WIDTH};
use super::{Entry, Page, Query};

/// Cuts allowed after the first page. Each later page that is wholly of use allows
/// [`CUTS_PER_PAGE`] more, which bounds the waste for any set of keys.
pub(super) const FIRST_CUTS: usize = 6;
pub(super) const CUTS_PER_PAGE: usize = 2;

/// The keys after `passed`, up to and with `until`.
#[derive(Debug)]
pub(super) struct KeyRange {
    cursor: Cursor,
    passed: Option<Vec<u8>>,
    until: Option<Vec<u8>>,
    /// Where the run of keys began whose length sets the stride of the next cuts.
    origin: Option<Vec<u8>>,
}

impl AsRef<Query> for KeyRange {
    fn as_ref(&self) -> &Query {
        &self.cursor.query
    }
}

pub(super) struct Ranges {
    ready: VecDeque<KeyRange>,
    /// Ranges that are ready or under way.
    open: usize,
    cuts_allowed: usize,
    seams: Seams,
}

impl Ranges {
    pub fn new(prefix: &[u8]) -> Self {
        let all = KeyRange {
            cursor: Cursor::new(Query::all(prefix)),
            passed: None,
            until: None,
            origin: None,
        };
        Self {
            ready: [all].into(),
            open: 1,
            cuts_allowed: FIRST_CUTS - CUTS_PER_PAGE,
            seams: Seams::default(),
        }
    }

    /// Queues the rest of `range`, after the page of `entries`, in as many pieces as are of use.
    fn divide(&mut self, mut range: KeyRange, entries: &[Entry]) {
        self.cuts_allowed += CUTS_PER_PAGE;
        let prefix = range.cursor.query.prefix.clone();
        let origin = range
            .origin
            .take()
            .unwrap_or_else(|| entries[0].key.clone());
        let progress = Progress {
            prefix: &prefix,
            origin: &origin,
            page: entries,
            until: range.until.as_deref(),
        };
        // Between two cuts keys tend to lie in clumps, where a row of guesses is wrong all along.
        let wanted = if range.until.is_some() { 1 } else { WIDTH };
        let count = wanted.min(self.cuts_allowed).min(WIDTH - self.open);
        let cuts = cuts::choose(&progress, count);
        self.cuts_allowed -= cuts.len();
        self.open += cuts.len();
        // Only the last piece keeps the origin. Its strides grow, and the others measure anew.
        let until = range.until.take();
        for cut in cuts {
            let query = Query {
                after: Some(cut.clone()),
                ..Query::all(&prefix)
            };
            let next = KeyRange {
                cursor: Cursor::new(query),
                passed: Some(cut.clone()),
                until: None,
                origin: None,
            };
            range.until = Some(cut);
            self.ready.push_back(std::mem::replace(&mut range, next));
        }
        self.ready.push_back(KeyRange {
            until,
            origin: Some(origin),
            ..range
        });
    }
}

impl Plan for Ranges {
    type Part = KeyRange;

    fn take(&mut self) -> Option<KeyRange> {
        self.ready.pop_front()
    }

    fn accept(&mut self, mut range: KeyRange, mut page: Page) -> Result<Vec<Entry>, Halt> {
        let is_first_page = range.cursor.query.token.is_none();
        let has_more = range.cursor.advance(&mut page)?;
        let mut entries = page.entries;
        if entries
            .first()
            .is_some_and(|first| Some(&first.key) == range.cursor.query.after.as_ref())
        {
            entries.remove(0);
        }
        let keys = range
            .passed
            .iter()
            .chain(entries.iter().map(|entry| &entry.key));
        if !keys.is_sorted_by(|a, b| a < b) {
            // Order does not matter to a listing of one page.
            let is_whole = is_first_page && !has_more && range.passed.is_none();
            return if is_whole {
                Ok(entries)
            } else {
                Err(Halt::Unsuited)
            };
        }
        if let Some(cut) = &range.cursor.query.after
            && range.passed.as_ref() == Some(cut)
            && (!entries.is_empty() || !has_more)
        {
            self.seams.meet(
                cut,
                Side::After(entries.first().map(|first| first.key.clone())),
            )?;
        }
        let last = entries.last().map(|entry| entry.key.clone());
        let is_past_end = range.until.is_some() && last > range.until;
        if let Some(until) = range.until.as_ref().filter(|_| is_past_end) {
            let inside = entries.partition_point(|entry| entry.key <= *until);
            if let Some(beyond) = entries.drain(inside..).next() {
                self.seams.meet(until, Side::Before(beyond.key))?;
            }
        }
        if is_past_end || !has_more {
            self.open -= 1;
        } else if last.is_some() {
            range.passed = last;
            self.divide(range, &entries);
        } else {
            self.ready.push_back(range);
        }
        Ok(entries)
    }
}

/// The first key after a cut, as the range on that side of it saw it.
enum Side {
    Before(Vec<u8>),
    After(Option<Vec<u8>>),
}

/// Both neighbours of a cut see the first key after it. That exposes a store which skips keys when
/// told to begin at one that it does not have.
#[derive(Default)]
struct Seams(HashMap<Vec<u8>, Side>);

impl Seams {
    fn meet(&mut self, cut: &[u8], side: Side) -> Result<(), Halt> {
        match (self.0.remove(cut), side) {
            (Some(Side::Before(key)), Side::After(first))
            | (Some(Side::After(first)), Side::Before(key)) => first
                .filter(|first| *first <= key)
                .map(drop)
                .ok_or(Halt::Unsuited),
            (_, side) => {
                self.0.insert(cut.to_vec(), side);
                Ok(())
            }
        }
    }
}
