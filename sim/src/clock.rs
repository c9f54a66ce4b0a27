//! Simulated time: a queue of events. Those of one instant come in the order that they were set.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

pub struct Clock<E> {
    /// The policies take an `Instant`, and use only differences.
    epoch: Instant,
    now: Duration,
    /// Nanoseconds, the order of setting, and the place in `events`.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    events: Vec<Option<E>>,
    free: Vec<usize>,
    set: u64,
}

impl<E> Clock<E> {
    pub fn new() -> Self {
        Self {
            epoch: Instant::now(),
            now: Duration::ZERO,
            queue: BinaryHeap::new(),
            events: Vec::new(),
            free: Vec::new(),
            set: 0,
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub fn after(&mut self, delay: Duration, event: E) {
        self.at(self.now + delay, event);
    }

    pub fn at(&mut self, time: Duration, event: E) {
        let place = self.free.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[place] = Some(event);
        self.set += 1;
        let nanos = time.max(self.now).as_nanos() as u64;
        self.queue.push(Reverse((nanos, self.set, place)));
    }

    /// Moves on to the next event.
    pub fn advance(&mut self) -> Option<E> {
        let Reverse((nanos, _, place)) = self.queue.pop()?;
        self.now = Duration::from_nanos(nanos);
        self.free.push(place);
        self.events[place].take()
    }
}

/// One direction of a network card, or the source's whole bandwidth. It carries pieces in turn.
pub struct Link {
    piece_time: Duration,
    free_at: Duration,
}

impl Link {
    pub fn new(piece_time: Duration) -> Self {
        let free_at = Duration::ZERO;
        Self {
            piece_time,
            free_at,
        }
    }

    /// When a piece that is ready at `start` has gone through.
    pub fn send(&mut self, start: Duration) -> Duration {
        self.receive(start + self.piece_time)
    }

    /// When a piece has gone through whose last byte would come at `end` if the link were free.
    pub fn receive(&mut self, end: Duration) -> Duration {
        self.free_at = end.max(self.free_at + self.piece_time);
        self.free_at
    }
}
