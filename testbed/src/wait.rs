//! Waiting on a condition, with a deadline.

use std::time::{Duration, Instant};

/// Short, since benchmarks time how long a mount takes to appear.
const POLL: Duration = Duration::from_millis(2);

/// Polls `condition` until it holds, and says whether it did in time.
#[must_use]
pub fn holds_within(deadline: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        let waited = start.elapsed();
        if waited >= deadline {
            return false;
        }
        std::thread::sleep(POLL.max(waited / 100));
    }
    true
}

/// Polls `condition` until it holds, and fails the test if it does not in time.
#[track_caller]
pub fn wait_until(deadline: Duration, condition: impl FnMut() -> bool) {
    assert!(
        holds_within(deadline, condition),
        "the condition did not hold within {deadline:?}"
    );
}
