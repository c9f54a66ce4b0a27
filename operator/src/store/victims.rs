//! What a store deletes, out of all that nothing holds. Pure.

use std::collections::BTreeMap;

use super::plan::{Marked, Seen};
use super::table::sum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    DatasetDeleted,
    Superseded,
    Expiry,
    Room,
    Watermark,
}

#[derive(Debug)]
pub struct Deletion {
    pub shelf: usize,
    pub cause: Cause,
    pub rows: Vec<usize>,
    pub bytes: u64,
}

/// The order in which room is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Worth {
    Dead,
    Idle,
    InUse,
}

struct Chooser<'a> {
    shelves: &'a [Marked<'a>],
    /// For each stored row: it is held, or its fate is sealed.
    is_settled: Vec<Vec<bool>>,
    /// What the store holds once claims and readers have filled their room, and the victims are gone.
    projected: u64,
    deletions: BTreeMap<(usize, Cause), Vec<usize>>,
}

/// Also says whether the watermarks took anything.
pub fn choose(seen: &Seen, shelves: &[Marked], held: u64) -> (Vec<Deletion>, bool) {
    let mut chooser = Chooser::new(shelves, held);
    for (at, shelf) in shelves.iter().enumerate() {
        let facts = shelf.facts;
        if facts.is_abandoned {
            chooser.take(at, Cause::DatasetDeleted, None, |_| true);
        }
        // Until then, nodes take the unchanged files of new packs from the old ones.
        let current_is_whole = || {
            facts
                .current
                .iter()
                .any(|it| shelf.table.fill(it).is_whole())
        };
        if shelf.claims_are_whole.unwrap_or_else(current_is_whole) {
            chooser.take(at, Cause::Superseded, None, |row| shelf.marks[row].is_dead);
        }
        if !facts.in_use {
            let idle = seen.now.duration_since(facts.last_use).unwrap_or_default();
            let is_old = seen.rules.expire_after_idle.is_some_and(|it| idle > it);
            let is_expired = |row: usize| is_old || shelf.marks[row].is_expired;
            chooser.take(at, Cause::Expiry, None, is_expired);
        }
    }
    let is_high = chooser.projected > seen.rules.high;
    let mut by_age: Vec<_> = shelves.iter().enumerate().collect();
    by_age.sort_by_key(|(_, shelf)| shelf.facts.last_use);
    let mut take_down_to = |target, cause, may_take: fn(Worth, &Marked) -> bool| {
        let before = chooser.projected;
        for class in [Worth::Dead, Worth::Idle, Worth::InUse] {
            for &(at, shelf) in by_age.iter().filter(|(_, shelf)| may_take(class, shelf)) {
                chooser.take(at, cause, Some(target), |row| worth(shelf, row) == class);
            }
        }
        chooser.projected < before
    };
    take_down_to(seen.rules.capacity, Cause::Room, |_, _| true);
    let is_trimming =
        (is_high || seen.is_trimming) && take_down_to(seen.rules.low, Cause::Watermark, is_trimmed);
    (chooser.finish(), is_trimming)
}

fn worth(shelf: &Marked, row: usize) -> Worth {
    match (shelf.marks[row].is_dead, shelf.facts.in_use) {
        (true, _) => Worth::Dead,
        (false, false) => Worth::Idle,
        (false, true) => Worth::InUse,
    }
}

fn is_trimmed(class: Worth, shelf: &Marked) -> bool {
    match class {
        Worth::Dead => shelf.claims_are_whole != Some(false),
        Worth::Idle => true,
        Worth::InUse => false,
    }
}

impl<'a> Chooser<'a> {
    fn new(shelves: &'a [Marked<'a>], held: u64) -> Self {
        let mut projected = held;
        let settle = |shelf: &Marked| {
            let settle = |row: usize| {
                let is_settled = shelf.marks[row].is_held || shelf.table.is_going(row);
                let size = shelf.table.stored(row).filter(|_| !is_settled);
                projected = projected.saturating_add(size.unwrap_or_default());
                is_settled
            };
            (0..shelf.table.keys()).map(settle).collect()
        };
        Self {
            is_settled: shelves.iter().map(settle).collect(),
            deletions: BTreeMap::new(),
            shelves,
            projected,
        }
    }

    /// Takes the rows that `fits`, until the store is down to `target`.
    fn take(&mut self, at: usize, cause: Cause, target: Option<u64>, fits: impl Fn(usize) -> bool) {
        let shelf = &self.shelves[at];
        for (row, is_settled) in self.is_settled[at].iter_mut().enumerate() {
            let size = shelf.table.stored(row).unwrap_or_default();
            if target.is_some_and(|target| self.projected <= target) {
                return;
            }
            if *is_settled || !fits(row) {
                continue;
            }
            *is_settled = true;
            self.projected = self.projected.saturating_sub(size);
            // A node could still write it again. It goes in a later turn.
            if !shelf.marks[row].is_promised {
                self.deletions.entry((at, cause)).or_default().push(row);
            }
        }
    }

    fn finish(self) -> Vec<Deletion> {
        let deletion = |((shelf, cause), rows): ((usize, Cause), Vec<usize>)| Deletion {
            bytes: sum(rows
                .iter()
                .filter_map(|&row| self.shelves[shelf].table.stored(row))),
            shelf,
            cause,
            rows,
        };
        self.deletions.into_iter().map(deletion).collect()
    }
}
