//! Counts what the server is asked and what it sends.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Kind, Request};

/// Requests count when they arrive, whatever their answer; bytes just before they are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub lists: u64,
    pub heads: u64,
    pub gets: u64,
    pub puts: u64,
    pub deletes: u64,
    /// Parts of uploads, sent or copied.
    pub parts: u64,
    pub copies: u64,
    pub others: u64,
    /// Those of the above that found the server full.
    pub throttled: u64,
    /// Bytes of objects sent; listings and errors are left out.
    pub body_bytes: u64,
    /// Bytes of the puts and parts that were stored.
    pub put_bytes: u64,
}

impl Counts {
    pub fn requests(&self) -> u64 {
        self.lists
            + self.heads
            + self.gets
            + self.puts
            + self.deletes
            + self.parts
            + self.copies
            + self.others
    }
}

#[derive(Default)]
pub(super) struct Counters(Mutex<(Counts, HashMap<Vec<u8>, Counts>)>);

impl Counters {
    pub fn arrived(&self, request: &Request) {
        self.add(&request.key, |counts| match request.kind {
            Kind::List => counts.lists += 1,
            Kind::Head => counts.heads += 1,
            Kind::Get => counts.gets += 1,
            Kind::Put => counts.puts += 1,
            Kind::Delete => counts.deletes += 1,
            Kind::Part => counts.parts += 1,
            Kind::Copy => counts.copies += 1,
            _ => counts.others += 1,
        });
    }

    pub fn throttled(&self, key: &[u8]) {
        self.add(key, |counts| counts.throttled += 1);
    }

    pub fn sending(&self, key: &[u8], bytes: u64) {
        self.add(key, |counts| counts.body_bytes += bytes);
    }

    pub fn stored(&self, key: &[u8], bytes: u64) {
        self.add(key, |counts| counts.put_bytes += bytes);
    }

    fn add(&self, key: &[u8], change: impl Fn(&mut Counts)) {
        let (total, by_key) = &mut *self.0.lock();
        change(total);
        change(by_key.entry(key.to_vec()).or_default());
    }

    pub fn total(&self) -> Counts {
        self.0.lock().0
    }

    pub fn of(&self, key: &[u8]) -> Counts {
        self.0.lock().1.get(key).copied().unwrap_or_default()
    }

    pub fn fetched_keys(&self) -> Vec<Vec<u8>> {
        let (_, by_key) = &*self.0.lock();
        let fetched = by_key.iter().filter(|(_, counts)| counts.gets > 0);
        let mut keys: Vec<_> = fetched.map(|(key, _)| key.clone()).collect();
        keys.sort();
        keys
    }

    pub fn reset(&self) {
        *self.0.lock() = Default::default();
    }
}
