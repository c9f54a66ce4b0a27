//! Guesses which bytes of one large object are read next.
//!
//! It sees what the kernel asks for: pieces of about 128 KiB, slightly out of order, from any number
//! of threads, and with no handle to tell them apart. So it groups reads into runs by their offsets.

#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::chunk::{BLOCK, CHUNK};

const MAX_RUNS: usize = 16;
/// A read this close to the end of a run continues it.
const SLACK: u64 = 512 << 10;
/// More than the kernel's own readahead asks for on behalf of one stray read.
const SEQUENTIAL_AFTER: u64 = 256 << 10;
const GROWTH: u64 = 32;
const MIN_PART: u64 = 512 << 10;
/// A run that is longer than this is a stream, not a record.
const MAX_RECORD: u64 = 16 << 20;
/// The kernel rounds each read to pages, so equal strides differ by this much.
const STRIDE_ERROR: u64 = 16 << 10;
const MAX_STRIDES_AHEAD: u64 = 64;
/// A run counts as live for this many reads of the object.
const LIVE_FOR: u64 = 256;

struct Run {
    start: u64,
    end: u64,
    bytes_read: u64,
    /// How long the run before was, if it was short enough to be a record.
    previous: u64,
    /// The length of the latest records, if they were alike. This run is thought to be another.
    expected: u64,
    fetched_to: u64,
    last_read: u64,
}

impl Run {
    fn is_stream(&self) -> bool {
        self.bytes_read >= self.expected + SEQUENTIAL_AFTER
    }

    /// What is fetched past the end of a record is wasted, so a run that may be one grows slowly.
    fn window(&self) -> u64 {
        let may_be_record = self.bytes_read <= 2 * self.previous;
        let growth = if may_be_record { 1 } else { GROWTH };
        (self.bytes_read - self.expected).saturating_mul(growth)
    }
}

/// The starts of the latest runs, while they are evenly spaced.
#[derive(Default)]
struct Stride {
    first: u64,
    last: u64,
    steps: u64,
    fetched_steps: u64,
}

impl Stride {
    fn length(&self) -> Option<u64> {
        (self.last - self.first).checked_div(self.steps)
    }

    fn record(&mut self, start: u64) {
        let (step, last) = (start.checked_sub(self.last), self.last);
        let repeats = (self.length().zip(step)).is_some_and(|(a, b)| a.abs_diff(b) <= STRIDE_ERROR);
        if !repeats {
            *self = Self::default();
            self.first = last.min(start);
        }
        self.steps += u64::from(step.is_some_and(|step| step > 0));
        self.last = start;
    }
}

pub struct Readahead {
    size: u64,
    /// Oldest first.
    runs: Vec<Run>,
    stride: Stride,
    reads: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The read starts somewhere new.
    Jump,
    Continued,
}

impl Readahead {
    pub fn new(size: u64) -> Self {
        Self {
            size,
            runs: Vec::new(),
            stride: Stride::default(),
            reads: 0,
        }
    }

    /// Notes a read, and calls `fetch` for each part that is worth getting now. `share` is how many
    /// bytes this object may have ahead of its readers. A part that `fetch` refuses is offered again
    /// at the next read.
    pub fn observe(
        &mut self,
        read: Range<u64>,
        is_miss: bool,
        share: u64,
        mut fetch: impl FnMut(Range<u64>) -> bool,
    ) -> Access {
        self.reads += 1;
        let (size, reads) = (self.size, self.reads);
        let is_live_stream = |run: &&Run| run.is_stream() && reads - run.last_read < LIVE_FOR;
        let streams = self.runs.iter().filter(is_live_stream).count().max(1);
        let Some(run) = (self.runs.iter_mut()).rfind(|run| run.end.abs_diff(read.start) <= SLACK)
        else {
            self.jump(read, share, fetch);
            return Access::Jump;
        };
        run.end = run.end.max(read.end);
        run.bytes_read += read.end - read.start;
        run.last_read = reads;
        if run.is_stream() {
            let window = run.window().min(share / streams as u64).max(2 * MIN_PART);
            // Several parts to a window, so that several connections fill it.
            let part = (window / 8).next_power_of_two().clamp(MIN_PART, BLOCK);
            // A miss means that what was fetched has failed, or was dropped while the reader paused.
            if is_miss || run.fetched_to < read.start {
                run.fetched_to = read.start;
            }
            while run.fetched_to < size {
                let end = (run.fetched_to + 1).next_multiple_of(part).min(size);
                if end > run.end + window || !fetch(run.fetched_to..end) {
                    break;
                }
                run.fetched_to = end;
            }
        }
        Access::Continued
    }

    fn jump(&mut self, read: Range<u64>, share: u64, mut fetch: impl FnMut(Range<u64>) -> bool) {
        // A read of the first byte starts a new pass, which the last one says nothing about.
        let before = self.runs.last().filter(|_| read.start > 0);
        let length = before.map_or(0, |run| run.end - run.start);
        let previous = if length <= MAX_RECORD { length } else { 0 };
        let repeats = before.is_some_and(|run| run.previous.abs_diff(previous) <= CHUNK);
        let expected = if repeats { previous } else { 0 };
        // All at once, in place of requests that would each wait for the one before.
        let at_once = match read.start {
            0 if self.size <= BLOCK => self.size,
            // More than the kernel's own readahead asks for, so the program reads in earnest.
            0 if read.end >= MIN_PART => read.end.saturating_mul(GROWTH).min(share),
            0 => MIN_PART,
            _ => expected,
        };
        let end = (read.start + at_once).min(self.size);
        let is_fetched = end > read.end && in_blocks(read.start..end).all(&mut fetch);

        if self.runs.len() == MAX_RUNS {
            let stalest = (0..MAX_RUNS).min_by_key(|&at| self.runs[at].last_read);
            self.runs.remove(stalest.unwrap_or(0));
        }
        self.runs.push(Run {
            start: read.start,
            end: read.end,
            bytes_read: read.end - read.start,
            previous,
            expected,
            fetched_to: if is_fetched { end } else { read.start },
            last_read: self.reads,
        });
        self.stride.record(read.start);
        self.follow_stride(previous, share, fetch);
    }

    fn follow_stride(
        &mut self,
        record: u64,
        share: u64,
        mut fetch: impl FnMut(Range<u64>) -> bool,
    ) {
        let stride = &mut self.stride;
        let Some(length) = stride.length().filter(|_| stride.steps >= 3 && record > 0) else {
            return;
        };
        // The error of the measured stride adds up with each step, so look no further than this.
        let ahead = (stride.steps * 2)
            .min(MAX_STRIDES_AHEAD)
            .min(share / record);
        for step in stride.fetched_steps.max(stride.steps) + 1..=stride.steps + ahead {
            let start = (stride.last).saturating_add(length.saturating_mul(step - stride.steps));
            let end = start.saturating_add(record + STRIDE_ERROR).min(self.size);
            if start >= end || !in_blocks(start.saturating_sub(STRIDE_ERROR)..end).all(&mut fetch) {
                break;
            }
            stride.fetched_steps = step;
        }
    }
}

fn in_blocks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = range.clone().step_by(BLOCK as usize);
    starts.map(move |at| at..range.end.min(at + BLOCK))
}
