//! Tells a leak from noise, in samples of one process over time.

use std::fmt;

use crate::{Process, Role};

/// One measure of one process, early and late in its life.
pub struct Trend {
    what: &'static str,
    early: u64,
    late: u64,
    allowed: u64,
}

impl Trend {
    /// Compares the medians of the second and the last quarter. The first is for warming up.
    fn of(what: &'static str, samples: &[u64], slack: impl Fn(u64) -> u64) -> Self {
        let median = |quarter: usize| {
            let len = samples.len();
            let mut part = samples[len * quarter / 4..(len * (quarter + 1)).div_ceil(4)].to_vec();
            part.sort_unstable();
            part[(part.len() - 1) / 2]
        };
        let (early, late) = (median(1), median(3));
        let allowed = early + slack(early);
        Self {
            what,
            early,
            late,
            allowed,
        }
    }

    pub fn has_grown(&self) -> bool {
        self.late > self.allowed
    }
}

impl fmt::Display for Trend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (what, early, late) = (self.what, self.early, self.late);
        write!(out, "{what} {early} to {late} (at most {})", self.allowed)
    }
}

/// `samples` must not be empty.
pub fn trends(samples: &[Process]) -> [Trend; 3] {
    let all = |measure: fn(&Process) -> u64| Vec::from_iter(samples.iter().map(measure));
    // A worker's buffers, connections and open cache files follow what is being read.
    let (kib, descriptors) = match samples[0].role {
        Role::Worker => (32 << 10, 32),
        Role::Operator => (4 << 10, 4),
        Role::Plugin => (2 << 10, 2),
        Role::Parent | Role::Keeper => (256, 1),
    };
    [
        Trend::of("KiB", &all(|it| it.memory_kib), |early| early / 10 + kib),
        Trend::of("descriptors", &all(|it| it.descriptors), |_| descriptors),
        Trend::of("mounts", &all(|it| it.mounts), |_| 0),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rise_is_growth_but_warming_up_and_a_spike_are_not() {
        let grows = |samples: &[u64]| Trend::of("", samples, |_| 2).has_grown();
        assert!(grows(&[1, 2, 3, 4, 5, 6, 7, 8]));
        assert!(!grows(&[1, 2, 9, 9, 9, 9, 9, 9]));
        assert!(!grows(&[5, 5, 5, 5, 5, 5, 5, 50]));
        assert!(!grows(&[5]));
    }
}
