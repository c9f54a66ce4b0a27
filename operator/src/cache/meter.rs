//! How fast a DatasetCache fills.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

/// A mean over a window, unlike a decaying one, comes to rest when the bytes do.
const WINDOW: SignedDuration = SignedDuration::from_secs(20);
/// Nodes report once a second, so a shorter span would mostly measure that.
const MIN_SPAN: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub struct Meter(VecDeque<(Timestamp, u64)>);

impl Meter {
    /// Bytes a second, if they move. `None` starts afresh.
    pub fn read(&mut self, bytes: Option<u64>, now: Timestamp) -> Option<u64> {
        let goes_on = |&(at, before): &(Timestamp, u64)| at <= now && Some(before) <= bytes;
        if !self.0.back().is_some_and(goes_on) {
            self.0.clear();
        }
        let bytes = bytes?;
        self.0.retain(|(at, _)| now.duration_since(*at) <= WINDOW);
        self.0.push_back((now, bytes));
        let &(since, before) = self.0.front()?;
        let span = now.duration_since(since);
        let rate = ((bytes - before) as f64 / span.as_secs_f64()) as u64;
        (span >= MIN_SPAN && rate > 0).then_some(rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn the_rate_is_smooth_ends_with_a_stall_and_starts_afresh_after_a_loss() {
        let mut meter = Meter::default();
        for (second, bytes, expected) in [
            (0, Some(5000), None),
            (1, Some(5400), None),
            (2, Some(5400), Some(200)),
            (4, Some(6000), Some(250)),
            (21, Some(6000), Some(30)),
            (24, Some(6000), None),
            (26, Some(0), None),
            (28, Some(100), Some(50)),
            (29, None, None),
            (32, Some(9000), None),
        ] {
            assert_eq!(meter.read(bytes, at(second)), expected, "at {second}");
        }
    }
}
