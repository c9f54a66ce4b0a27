//! Holds hydration to a rate.

use std::time::{Duration, Instant};

/// Time lost to a late wake-up may be made up, but no more than this.
const CREDIT_SECONDS: f64 = 0.1;

/// A block starts once those before it are paid for, so it runs at most one block ahead.
#[derive(Default)]
pub struct Pace {
    bytes_per_second: Option<u64>,
    debt: f64,
    settled: Option<Instant>,
}

impl Pace {
    /// `None` is no limit.
    pub fn set_rate(&mut self, bytes_per_second: Option<u64>, now: Instant) {
        self.settle(now);
        self.bytes_per_second = bytes_per_second;
    }

    /// Lets `bytes` start, or says how long to wait at the present rate.
    pub fn admit(&mut self, bytes: u64, now: Instant) -> Result<(), Duration> {
        self.settle(now);
        match self.bytes_per_second {
            None => Ok(()),
            Some(1..) if self.debt <= 0.0 => {
                self.debt += bytes as f64;
                Ok(())
            }
            Some(rate) => {
                let wait = Duration::try_from_secs_f64(self.debt / rate as f64);
                Err(wait.unwrap_or(Duration::MAX))
            }
        }
    }

    fn settle(&mut self, now: Instant) {
        let elapsed = now.duration_since(self.settled.replace(now).unwrap_or(now));
        self.debt = self.bytes_per_second.map_or(0.0, |rate| {
            (self.debt - rate as f64 * elapsed.as_secs_f64()).max(-CREDIT_SECONDS * rate as f64)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_after_a_long_rest_and_a_change_counts_at_once() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        pace.set_rate(Some(1000), start);
        let tick = |n: u64| start + Duration::from_millis(60_000 + n * 10);
        let started = (0..1000).filter(|&n| pace.admit(500, tick(n)).is_ok());
        assert_eq!(started.count(), 21);
        pace.set_rate(Some(0), tick(1000));
        assert_eq!(pace.admit(1, tick(9000)), Err(Duration::MAX));
        pace.set_rate(None, tick(9000));
        assert_eq!(pace.admit(u64::MAX, tick(9000)), Ok(()));
    }
}
