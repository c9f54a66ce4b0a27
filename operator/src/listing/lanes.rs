//! Turns to list. Their number bounds the operator's memory, and they are split so that neither
//! broken Datasets, nor scheduled refreshes, nor one namespace can take them all.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Someone has just made or changed something, and is waiting.
    Asked,
    /// The last try failed.
    Retry,
    /// A timer ran out, or an index was lost.
    Routine,
}

impl Lane {
    fn turns(self) -> usize {
        match self {
            Self::Asked => 8,
            Self::Retry | Self::Routine => 4,
        }
    }
}

/// One semaphore for each lane, and one for each namespace's share of it. Each lives while in use.
#[derive(Default)]
pub struct Lanes(Mutex<HashMap<Queue, Weak<Semaphore>>>);

type Queue = (Lane, Option<String>);

pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Lanes {
    pub async fn turn(&self, lane: Lane, namespace: &str) -> Turn {
        let share = self.semaphore((lane, Some(namespace.to_owned())), lane.turns() * 3 / 4);
        let share = share.acquire_owned().await.ok();
        let whole = self.semaphore((lane, None), lane.turns());
        Turn {
            _permits: [share, whole.acquire_owned().await.ok()],
        }
    }

    fn semaphore(&self, queue: Queue, turns: usize) -> Arc<Semaphore> {
        let mut all = self.0.lock();
        all.retain(|_, semaphore| semaphore.strong_count() > 0);
        all.get(&queue).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(turns));
            all.insert(queue, Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take_all(lanes: &Lanes, lane: Lane, namespace: &str) -> Vec<Turn> {
        std::iter::from_fn(|| lanes.turn(lane, namespace).now_or_never()).collect()
    }

    #[test]
    fn one_namespace_leaves_turns_for_others_and_the_total_is_bounded() {
        let lanes = Lanes::default();
        let taken = ["a", "b", "c"].map(|namespace| take_all(&lanes, Lane::Asked, namespace));
        assert_eq!(taken.each_ref().map(Vec::len), [6, 2, 0]);
        drop(taken);
        assert_eq!(take_all(&lanes, Lane::Asked, "c").len(), 6);
    }

    #[test]
    fn retries_and_refreshes_do_not_hold_up_a_new_dataset() {
        let lanes = Lanes::default();
        let _busy = [Lane::Retry, Lane::Routine].map(|lane| take_all(&lanes, lane, "a"));
        assert_eq!(take_all(&lanes, Lane::Asked, "a").len(), 6);
    }
}
