//! A bounded map whose entries expire, to spare the API server repeated questions.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct Memo<K, V> {
    lifetime: Duration,
    capacity: usize,
    entries: Mutex<HashMap<K, (Instant, V)>>,
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn new(lifetime: Duration, capacity: usize) -> Self {
        Self {
            lifetime,
            capacity,
            entries: Mutex::default(),
        }
    }

    pub fn get(&self, key: &K, now: Instant) -> Option<V> {
        let entries = self.entries.lock();
        let (expiry, value) = entries.get(key)?;
        (now < *expiry).then(|| value.clone())
    }

    /// As `put`, but the entry's life starts anew.
    pub fn renew(&self, key: K, value: V, now: Instant) {
        if let Some(entry) = self.entries.lock().get_mut(&key) {
            *entry = (now + self.lifetime, value);
            return;
        }
        self.put(key, value, now);
    }

    /// An entry that is still alive takes the new value and keeps its expiry.
    pub fn put(&self, key: K, value: V, now: Instant) {
        let mut entries = self.entries.lock();
        let alive = entries.get(&key).map(|(expiry, _)| *expiry);
        let expiry = alive.filter(|expiry| now < *expiry);
        if alive.is_none() && entries.len() >= self.capacity {
            entries.retain(|_, (expiry, _)| now < *expiry);
            if entries.len() >= self.capacity {
                entries.clear();
            }
        }
        entries.insert(key, (expiry.unwrap_or(now + self.lifetime), value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn an_entry_expires_however_often_it_is_written() {
        let (memo, start) = (Memo::new(MINUTE, 4), Instant::now());
        memo.put("key", 1, start);
        memo.put("key", 2, start + MINUTE / 2);
        assert_eq!(memo.get(&"key", start + MINUTE / 2), Some(2));
        assert_eq!(memo.get(&"key", start + MINUTE), None);
    }

    #[test]
    fn the_map_never_outgrows_its_capacity() {
        let (memo, now) = (Memo::new(MINUTE, 4), Instant::now());
        for key in 0..100 {
            memo.put(key, (), now);
            assert!(memo.entries.lock().len() <= 4);
            assert_eq!(memo.get(&key, now), Some(()));
        }
    }
}
