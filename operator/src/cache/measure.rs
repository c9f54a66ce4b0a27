//! How many bytes of a selection fall into each slot. It takes a scan of the index, so it is done
//! once, in the background.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::sync::{Arc, OnceLock};

use larder_core::blocks::{Layout, SLOTS, Slot};
use larder_core::{PathError, Selection, SnapshotId};
use tokio::sync::{Notify, Semaphore};

use crate::catalog::Key;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Of the files.
    pub bytes: u64,
    /// What they take in a node's tier.
    pub room: u64,
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.room = self.room.saturating_add(other.room);
    }
}

pub struct Measure {
    pub snapshot: SnapshotId,
    pub selection: Selection,
    pub total: Size,
    /// Only those that hold something.
    pub slots: Vec<(Slot, Size)>,
}

impl Measure {
    pub fn take(layout: &Layout, selection: Selection) -> Self {
        let (mut sizes, mut total) = (vec![Size::default(); SLOTS], Size::default());
        for block in layout.blocks(&selection) {
            let size = Size {
                bytes: block.bytes_in(&selection),
                room: block.room_in(&selection),
            };
            sizes[block.slot().number()] += size;
            total += size;
        }
        let slots = Slot::all().zip(sizes).filter(|(_, size)| size.bytes > 0);
        Self {
            snapshot: layout.index().id(),
            slots: slots.collect(),
            selection,
            total,
        }
    }
}

pub struct Job {
    pub selection: Selection,
    pub measure: OnceLock<Arc<Measure>>,
}

type Jobs = HashMap<(Key, Vec<String>), Result<Arc<Job>, PathError>>;

pub struct Measures {
    asked: Jobs,
    /// Those of the turn before that this one has yet to ask for.
    earlier: Jobs,
    lanes: Arc<Semaphore>,
    ended: Arc<Notify>,
}

impl Measures {
    pub fn new(ended: Arc<Notify>) -> Self {
        Self {
            asked: Jobs::new(),
            earlier: Jobs::new(),
            lanes: Arc::new(Semaphore::new(2)),
            ended,
        }
    }

    /// Forgets what nobody has asked for since the last call.
    pub fn sweep(&mut self) {
        self.earlier = std::mem::take(&mut self.asked);
    }

    /// None while the index is not at hand.
    pub fn get(
        &mut self,
        index: Key,
        paths: &[String],
        layout: impl FnOnce() -> Option<Arc<Layout>>,
    ) -> Option<Result<Arc<Job>, PathError>> {
        let key = (index, paths.to_vec());
        let known = self.earlier.remove(&key);
        let job = match known.or_else(|| self.asked.get(&key).cloned()) {
            Some(job) => job,
            None => self.start(layout()?, paths),
        };
        self.asked.insert(key, job.clone());
        Some(job)
    }

    fn start(&self, layout: Arc<Layout>, paths: &[String]) -> Result<Arc<Job>, PathError> {
        let job = Arc::new(Job {
            selection: Selection::of_paths(layout.index(), paths)?,
            measure: OnceLock::new(),
        });
        let (wanted, lanes, ended) = (Arc::downgrade(&job), self.lanes.clone(), self.ended.clone());
        tokio::spawn(async move {
            let lane = lanes.acquire_owned().await;
            tokio::task::spawn_blocking(move || {
                if let Some(job) = wanted.upgrade() {
                    let take = || Arc::new(Measure::take(&layout, job.selection.clone()));
                    job.measure.get_or_init(take);
                    ended.notify_one();
                }
                drop(lane);
            });
        });
        Ok(job)
    }
}
