//! Idle connections, bounded for each peer, in all and in age. Pure: time is an argument.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// A burst of requests to one peer finds the connections of the last burst.
const PER_PEER: usize = 256;
/// Two for each of a thousand peers.
const IN_ALL: usize = 2048;
pub const MAX_IDLE: Duration = Duration::from_secs(60);

/// The oldest first.
pub struct Pool<T>(VecDeque<(SocketAddr, Instant, T)>);

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    /// The one used last, so that those which a burst left over grow old.
    pub fn take(&mut self, peer: SocketAddr) -> Option<T> {
        let at = self.0.iter().rposition(|(to, ..)| *to == peer)?;
        self.0.remove(at).map(|(.., connection)| connection)
    }

    pub fn put(&mut self, peer: SocketAddr, connection: T, now: Instant) {
        if self.0.iter().filter(|(to, ..)| *to == peer).count() >= PER_PEER {
            return;
        }
        if self.0.len() >= IN_ALL {
            self.0.pop_front();
        }
        self.0.push_back((peer, now, connection));
    }

    pub fn expire(&mut self, now: Instant) {
        (self.0).retain(|(_, since, _)| now.saturating_duration_since(*since) < MAX_IDLE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(port: usize) -> SocketAddr {
        ([127, 0, 0, 1], port as u16).into()
    }

    #[test]
    fn a_peer_keeps_a_burst_and_no_more_and_the_newest_is_used_first() {
        let (mut pool, now) = (Pool::new(), Instant::now());
        (0..2 * PER_PEER).for_each(|number| pool.put(peer(1), number, now));
        assert_eq!(pool.take(peer(2)), None);
        assert!(std::iter::from_fn(|| pool.take(peer(1))).eq((0..PER_PEER).rev()));
    }

    #[test]
    fn the_oldest_goes_when_the_pool_is_full_or_its_time_is_up() {
        let (mut pool, now) = (Pool::new(), Instant::now());
        (0..IN_ALL).for_each(|number| pool.put(peer(number), number, now));
        pool.put(peer(IN_ALL), IN_ALL, now + MAX_IDLE / 2);
        assert_eq!((pool.take(peer(0)), pool.take(peer(1))), (None, Some(1)));
        pool.expire(now + MAX_IDLE);
        assert_eq!(pool.take(peer(2)), None);
        assert_eq!(pool.take(peer(IN_ALL)), Some(IN_ALL));
    }
}
