//! The prefetches of one mount: how many it takes, and when it gives one up. Time is an argument.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use larder_proto::control::Ticket;

/// A client asks many times a second. One that is silent for this long has died.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// The most paths of all prefetches together: some 50 MiB.
pub const MAX_PATHS: usize = 1 << 21;
/// A prefetch counts as this many paths more than it has, so 16,000 small ones fit.
const OVERHEAD: usize = 128;

struct Held<T> {
    value: T,
    weight: usize,
    /// `None` if nobody watches it.
    heard: Option<Instant>,
}

pub struct Tickets<T> {
    held: HashMap<Ticket, Held<T>>,
    weight: usize,
    /// A hash with a random key makes a counter unguessable.
    key: RandomState,
    issued: u64,
}

impl<T> Tickets<T> {
    pub fn new() -> Self {
        Self {
            held: HashMap::new(),
            weight: 0,
            key: RandomState::new(),
            issued: 0,
        }
    }

    pub fn issue(&mut self) -> Ticket {
        loop {
            self.issued += 1;
            let ticket = Ticket(self.key.hash_one(self.issued));
            if ticket.0 != 0 && !self.held.contains_key(&ticket) {
                return ticket;
            }
        }
    }

    pub fn has_room(&self, paths: usize) -> bool {
        self.weight + paths + OVERHEAD <= MAX_PATHS
    }

    /// `ticket` is new, or was just removed.
    pub fn insert(&mut self, ticket: Ticket, value: T, paths: usize, now: Instant) {
        let weight = paths + OVERHEAD;
        self.weight += weight;
        let held = Held {
            value,
            weight,
            heard: Some(now),
        };
        self.held.insert(ticket, held);
    }

    /// Notes that the client is alive.
    pub fn renew(&mut self, ticket: Ticket, now: Instant) -> Option<&T> {
        let held = self.held.get_mut(&ticket)?;
        held.heard = held.heard.and(Some(now));
        Some(&held.value)
    }

    /// From now on it is kept until it has ended.
    pub fn detach(&mut self, ticket: Ticket) {
        if let Some(held) = self.held.get_mut(&ticket) {
            held.heard = None;
        }
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let held = self.held.remove(&ticket)?;
        self.weight -= held.weight;
        Some(held.value)
    }

    /// Drops what a silent client watched, and what nobody watches and has ended.
    pub fn sweep(&mut self, now: Instant, mut has_ended: impl FnMut(&T) -> bool) {
        let gone = self.held.extract_if(|_, held| match held.heard {
            Some(heard) => now.saturating_duration_since(heard) > PATIENCE,
            None => has_ended(&held.value),
        });
        self.weight -= gone.map(|(_, held)| held.weight).sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value says whether it has ended.
    fn add(tickets: &mut Tickets<bool>, has_ended: bool, heard: Option<Instant>) -> Ticket {
        let ticket = tickets.issue();
        tickets.insert(ticket, has_ended, 1, heard.unwrap_or_else(Instant::now));
        if heard.is_none() {
            tickets.detach(ticket);
        }
        ticket
    }

    #[test]
    fn a_watched_prefetch_lasts_as_long_as_its_client_asks() {
        let (mut tickets, start) = (Tickets::new(), Instant::now());
        let [running, ended, silent] =
            [false, true, false].map(|has_ended| add(&mut tickets, has_ended, Some(start)));
        tickets.renew(running, start + PATIENCE);
        tickets.renew(ended, start + PATIENCE);
        tickets.sweep(start + 2 * PATIENCE, |&has_ended| has_ended);
        let left = [running, ended, silent].map(|ticket| tickets.remove(ticket));
        assert_eq!(left, [Some(false), Some(true), None]);
        assert_eq!(tickets.weight, 0);
    }

    #[test]
    fn a_detached_prefetch_lasts_until_it_has_ended() {
        let (mut tickets, start) = (Tickets::new(), Instant::now());
        let both = [false, true].map(|has_ended| add(&mut tickets, has_ended, None));
        tickets.sweep(start + 1000 * PATIENCE, |&has_ended| has_ended);
        let left = both.map(|ticket| tickets.remove(ticket));
        assert_eq!(left, [Some(false), None]);
    }

    #[test]
    fn the_table_is_bounded_and_what_has_ended_makes_room() {
        let mut tickets = Tickets::new();
        assert!(!tickets.has_room(MAX_PATHS));
        while tickets.has_room(1) {
            add(&mut tickets, true, None);
        }
        assert!((16_000..17_000).contains(&tickets.held.len()));
        tickets.sweep(Instant::now(), |&has_ended| has_ended);
        assert!(tickets.has_room(MAX_PATHS - OVERHEAD));
    }

    #[test]
    fn one_mounts_tickets_say_nothing_of_anothers() {
        assert_ne!(Tickets::<()>::new().issue(), Tickets::<()>::new().issue());
    }
}
