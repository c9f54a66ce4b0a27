//! What readers have said that they will read next: what to fetch, and what to stop waiting for.
//!
//! Not every announced read arrives. The page cache answers some, and a job may stop early. Their
//! bytes must not hold the memory that later ones need.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::chunk::BLOCK;
use crate::index::EntryId;

pub const MAX_PIECES: usize = 65_536;
/// A loader's workers overtake each other by up to the time that one batch takes.
const OVERTAKEN_LIMIT: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// At most a block of one file.
pub type Piece = (EntryId, Range<u64>);

struct Announced {
    piece: Piece,
    stream: u64,
    at: Instant,
    overtaken: Option<Instant>,
}

/// Pieces are numbered in the order that they came.
#[derive(Default)]
pub struct Schedule {
    pieces: BTreeMap<u64, Announced>,
    unfetched: BTreeSet<u64>,
    /// Entry, end and number.
    by_place: BTreeSet<(EntryId, u64, u64)>,
    /// The latest piece that each stream has read, and when it last read any.
    streams: HashMap<u64, (u64, Instant)>,
    next_number: u64,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// What does not fit is left out: its reader will ask for it.
    pub fn announce(&mut self, stream: u64, (entry, mut range): Piece, now: Instant) {
        while !range.is_empty() && self.pieces.len() < MAX_PIECES {
            let end = (range.start - range.start % BLOCK)
                .saturating_add(BLOCK)
                .min(range.end);
            let announced = Announced {
                piece: (entry, range.start..end),
                stream,
                at: now,
                overtaken: None,
            };
            self.pieces.insert(self.next_number, announced);
            self.unfetched.insert(self.next_number);
            self.by_place.insert((entry, end, self.next_number));
            self.next_number += 1;
            range.start = end;
        }
    }

    pub fn to_fetch(&self) -> Option<&Piece> {
        Some(&self.pieces.get(self.unfetched.first()?)?.piece)
    }

    /// Moves on from `piece`. Returns false if its reader came first, so that it is not to be fetched.
    pub fn start(&mut self, piece: &Piece) -> bool {
        self.to_fetch() == Some(piece) && self.unfetched.pop_first().is_some()
    }

    /// A piece that was announced twice is read twice, so a read answers only the earlier.
    pub fn read(&mut self, entry: EntryId, range: &Range<u64>, now: Instant) {
        let ends = (entry, range.start, u64::MAX)..(entry, range.end.saturating_add(BLOCK), 0);
        let overlaps = |&&(_, _, number): &&(_, _, u64)| {
            (self.pieces.get(&number)).is_some_and(|it| it.piece.1.start < range.end)
        };
        let Some(&place) = self.by_place.range(ends).take(64).find(overlaps) else {
            return;
        };
        let (_, end, number) = place;
        let Some(announced) = self.pieces.get_mut(&number) else {
            return;
        };
        announced.overtaken = Some(now);
        let latest = self
            .streams
            .get(&announced.stream)
            .map_or(number, |it| it.0);
        self.streams
            .insert(announced.stream, (latest.max(number), now));
        self.unfetched.remove(&number);
        if range.end >= end {
            self.by_place.remove(&place);
        }
    }

    /// Forgets the pieces that nobody will read any more, and returns those that were fetched.
    /// `is_stuck` says that fetching waits for memory.
    pub fn expire(&mut self, is_stuck: bool, now: Instant) -> Vec<Piece> {
        let mut spent = Vec::new();
        self.streams
            .retain(|_, &mut (_, read)| now - read < SILENCE_LIMIT);
        self.pieces.retain(|&number, announced| {
            let stream = self.streams.get(&announced.stream);
            if stream.is_some_and(|&(latest, _)| number < latest) {
                announced.overtaken.get_or_insert(now);
            }
            let is_fetched = !self.unfetched.contains(&number);
            let is_silent = stream.is_none() && now - announced.at >= SILENCE_LIMIT;
            let is_overtaken = announced
                .overtaken
                .is_some_and(|at| now - at >= OVERTAKEN_LIMIT);
            let is_spent = is_overtaken || is_silent && (is_fetched || is_stuck);
            if is_spent {
                let (entry, range) = announced.piece.clone();
                self.by_place.remove(&(entry, range.end, number));
                self.unfetched.remove(&number);
                spent.extend(is_fetched.then_some((entry, range)));
            }
            !is_spent
        });
        // What a later piece still wants stays.
        spent.retain(|(entry, range)| {
            let again = (*entry, range.end, 0)..=(*entry, range.end, u64::MAX);
            self.by_place.range(again).next().is_none()
        });
        spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn announce(schedule: &mut Schedule, stream: u64, files: Range<u32>, now: Instant) {
        files.for_each(|file| schedule.announce(stream, (EntryId(file), 0..10), now));
    }

    fn files(pieces: impl IntoIterator<Item = Piece>) -> Vec<u32> {
        pieces.into_iter().map(|(entry, _)| entry.0).collect()
    }

    fn drain(schedule: &mut Schedule) -> Vec<u32> {
        let next = || schedule.to_fetch().cloned().filter(|it| schedule.start(it));
        files(std::iter::from_fn(next))
    }

    #[test]
    fn pieces_are_fetched_in_order_unless_their_reader_came_first() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        announce(&mut schedule, 1, 0..4, now);
        schedule.announce(1, (EntryId(9), 1..2 * BLOCK + 1), now);
        schedule.read(EntryId(2), &(0..10), now);
        schedule.read(EntryId(9), &(BLOCK..BLOCK + 1), now);
        assert_eq!(drain(&mut schedule), [0, 1, 3, 9, 9]);
    }

    #[test]
    fn what_a_reader_skipped_is_given_up_but_not_what_a_slower_reader_waits_for() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        announce(&mut schedule, 1, 0..2, now);
        announce(&mut schedule, 2, 2..6, now);
        drain(&mut schedule);
        schedule.read(EntryId(4), &(0..10), now);
        assert_eq!(files(schedule.expire(true, now)), []);
        assert_eq!(
            files(schedule.expire(true, now + OVERTAKEN_LIMIT)),
            [2, 3, 4]
        );
        assert_eq!(files(schedule.expire(true, now + SILENCE_LIMIT)), [0, 1, 5]);
        assert!(schedule.is_empty() && schedule.by_place.is_empty());
    }

    #[test]
    fn a_long_list_is_bounded_and_outlasts_silence_while_it_advances() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        schedule.announce(1, (EntryId(0), 0..u64::MAX), now);
        schedule.expire(false, now + SILENCE_LIMIT);
        assert_eq!(schedule.unfetched.len(), MAX_PIECES);
        schedule.expire(true, now + SILENCE_LIMIT);
        assert!(schedule.is_empty());
    }
}
