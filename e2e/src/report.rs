//! What `larder-reader` has seen in a span of time.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub bytes: u64,
    pub wrong: Incidents,
    pub failed: Incidents,
    /// The longest read of a cached file through the daemon.
    pub longest_pause: Duration,
    pub tasks: usize,
    /// The tasks that have finished a step.
    pub advanced: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Incidents {
    pub count: u64,
    pub first: Option<String>,
}

impl Incidents {
    pub fn note(&mut self, what: String) {
        let first = Some(what);
        self.add(&Self { count: 1, first });
    }

    fn add(&mut self, later: &Self) {
        self.count += later.count;
        self.first = self.first.take().or_else(|| later.first.clone());
    }
}

impl Report {
    pub fn add(&mut self, later: &Self) {
        self.bytes += later.bytes;
        self.wrong.add(&later.wrong);
        self.failed.add(&later.failed);
        self.longest_pause = self.longest_pause.max(later.longest_pause);
        self.tasks = later.tasks;
        self.advanced.extend(&later.advanced);
    }

    pub fn is_clean(&self) -> bool {
        self.wrong.count + self.failed.count == 0
    }
}
