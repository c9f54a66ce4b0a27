//! What each node last said of its Tasks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use larder_proto::operator as wire;

use super::assignment::Revision;
use crate::trouble::clip;

/// More than a Plan can hold.
const MAX_TASKS: usize = 16_384;
const MAX_UID_BYTES: usize = 64;
const MAX_FAILURE_BYTES: usize = 700;

/// By node.
pub type Reports = HashMap<String, Arc<Heard>>;

#[derive(Clone)]
pub struct Heard {
    pub at: Instant,
    /// By the DatasetCache's uid.
    pub tasks: HashMap<String, Report>,
    /// The DatasetCaches whose Tasks did not fit into its last Plan.
    pub held_back: Arc<HashSet<String>>,
}

#[derive(Clone)]
pub struct Report {
    pub revision: Revision,
    /// None until the node has counted.
    pub kept_bytes: Option<u64>,
    pub filled_bytes: u64,
    pub is_done: bool,
    pub failure: Option<String>,
    pub is_store_failing: bool,
}

impl Heard {
    pub fn new(tasks: &[wire::TaskReport], before: Option<&Self>, at: Instant) -> Self {
        let tasks = tasks.iter().filter(|it| it.cache.len() <= MAX_UID_BYTES);
        let tasks = tasks.take(MAX_TASKS).map(|task| {
            let before = before.and_then(|before| before.tasks.get(&task.cache));
            (task.cache.clone(), Report::new(task, before))
        });
        Self {
            at,
            tasks: tasks.collect(),
            held_back: before.map(|it| it.held_back.clone()).unwrap_or_default(),
        }
    }
}

impl Report {
    /// It failed before it could count, for want of credentials or the index, so it fetches nothing.
    pub fn is_stuck(&self) -> bool {
        self.failure.is_some() && self.kept_bytes.is_none()
    }

    fn new(task: &wire::TaskReport, before: Option<&Self>) -> Self {
        let revision = Revision(task.revision);
        let failure = Some(&task.failure).filter(|failure| !failure.is_empty());
        // A node counts again for each revision. Bytes that it is still to keep have not moved.
        let standing =
            before.filter(|it| it.revision.keeps_the_same(revision) && failure.is_none());
        Self {
            revision,
            kept_bytes: match task.is_counted {
                true => Some(task.kept_bytes),
                false => standing.and_then(|before| before.kept_bytes),
            },
            filled_bytes: task.filled_bytes,
            is_done: task.is_counted && task.is_done,
            failure: failure.map(|failure| clip(failure.clone(), MAX_FAILURE_BYTES)),
            is_store_failing: task.is_store_failing,
        }
    }
}
