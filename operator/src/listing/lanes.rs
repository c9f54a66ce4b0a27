//! Turns to list. Their number bounds the operator's connections, and they are split so that neither
//! broken Datasets, nor scheduled refreshes, nor one namespace can take them all.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::trouble::{Reason, Trouble};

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

/// Turns for listings that have outlasted their first, and one namespace's share of them.
const LONG_TURNS: usize = 32;
const LONG_SHARE: usize = 16;

pub struct Lanes {
    /// One for each lane, and one for each namespace's share of it. Each lives while in use.
    semaphores: Mutex<HashMap<Queue, Weak<Semaphore>>>,
    /// How long a listing may keep a turn that others queue for.
    pub(super) brief: Duration,
}

/// No lane stands for the long turns.
type Queue = (Option<Lane>, Option<String>);

pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            semaphores: Mutex::default(),
            // Time enough to learn that an endpoint is dead.
            brief: Duration::from_secs(15),
        }
    }
}

impl Lanes {
    pub async fn turn(&self, lane: Lane, namespace: &str) -> Turn {
        let share = (Some(lane), Some(namespace.to_owned()));
        let share = self.semaphore(share, lane.turns() * 3 / 4);
        let share = share.acquire_owned().await.ok();
        let whole = self.semaphore((Some(lane), None), lane.turns());
        Turn {
            _permits: [share, whole.acquire_owned().await.ok()],
        }
    }

    /// Holds `turn` briefly, and then a long one in its place. It ends only if none is free.
    pub async fn keep(&self, turn: Turn, namespace: &str) -> Trouble {
        tokio::time::sleep(self.brief).await;
        let take = |queue, turns| self.semaphore(queue, turns).try_acquire_owned().ok();
        let share = take((None, Some(namespace.to_owned())), LONG_SHARE);
        if let Some(_long) = share.zip(take((None, None), LONG_TURNS)) {
            drop(turn);
            return std::future::pending().await;
        }
        let message = format!(
            "the listing is slow, and only {LONG_TURNS} slow ones run at once, {LONG_SHARE} of them \
             for one namespace. It starts again by itself. Mend or delete any Dataset whose source \
             hangs."
        );
        Trouble::new(Reason::ListingDeferred, message)
    }

    fn semaphore(&self, queue: Queue, turns: usize) -> Arc<Semaphore> {
        let mut all = self.semaphores.lock();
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
