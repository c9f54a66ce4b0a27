//! Fills the store on demand: each block that a reader missed is put together and written, behind it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures::{StreamExt, stream};
use larder_core::blocks::{BlockStart, Layout};
use larder_core::eviction::Need;
use tokio::sync::mpsc;

use crate::read::Snapshot;
use crate::read::snapshot::Role;
use crate::read::warm::{Duty, Errand, Orders, Trouble};

/// A terabyte of blocks. Past it, a block is written when it is missed again.
const MAX_QUEUED: usize = 1 << 18;

#[derive(Default)]
pub struct Fills {
    /// Each with whether the store's copy is damaged.
    queue: VecDeque<(BlockStart, bool)>,
    /// Queued or under way.
    unfinished: HashSet<BlockStart>,
    /// Wakes the filler, while one runs. It ends when this is dropped.
    filler: Option<mpsc::Sender<()>>,
}

impl Fills {
    fn finish(&mut self, block: BlockStart) {
        self.unfinished.remove(&block);
        if self.unfinished.is_empty() {
            self.filler = None;
        }
    }
}

impl Snapshot {
    pub(super) fn queue_fill(self: &Arc<Self>, block: BlockStart, is_damaged: bool) {
        // The operator has told each keeper which blocks are its own to write.
        if self.role == Role::Keeper && !is_damaged {
            return;
        }
        let mut fills = self.fills.lock();
        if fills.unfinished.len() >= MAX_QUEUED || !fills.unfinished.insert(block) {
            return;
        }
        fills.queue.push_back((block, is_damaged));
        let filler = fills.filler.get_or_insert_with(|| {
            let (wake, woken) = mpsc::channel(1);
            let (snapshot, busy) = (self.clone(), self.regional.begin_filling());
            self.cache.runtime.spawn(async move {
                snapshot.fill(woken).await;
                drop(busy);
            });
            wake
        });
        let _ = filler.try_send(());
    }

    async fn fill(self: &Arc<Self>, woken: mpsc::Receiver<()>) {
        let Some(layout) = self.regional.layout(self.index()).await else {
            return;
        };
        let errands = stream::unfold(woken, |mut woken| async {
            loop {
                match self.next_fill(&layout).await {
                    Some(errand) => return Some((errand, woken)),
                    None => woken.recv().await?,
                }
            }
        });
        let orders = Orders {
            tiers: self.cache.tiers.clone(),
            need: Need::Guess,
            is_background: false,
        };
        let (mut outcomes, mut has_warned) = (self.run_errands(orders, errands), false);
        while let Some(outcome) = outcomes.next().await {
            if let Some(Trouble::Store(why)) = &outcome.trouble
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!("cannot fill the regional store: {why}");
            }
            self.fills.lock().finish(outcome.block);
        }
    }

    async fn next_fill(&self, layout: &Layout) -> Option<Errand> {
        let mut is_hopeless = false;
        loop {
            let (start, is_damaged) = self.fills.lock().queue.pop_front()?;
            is_hopeless = is_hopeless || !self.regional.await_lease().await;
            let block = (!is_hopeless).then(|| layout.block(start)).flatten();
            let Some(block) = block.filter(|block| self.regional.is_writable(block)) else {
                self.fills.lock().finish(start);
                tokio::task::consume_budget().await;
                continue;
            };
            let duty = match is_damaged || self.regional.is_absent(start) {
                true => Duty::Write,
                false => Duty::Fill,
            };
            // The job will read the neighbours too.
            let keeps = self.role == Role::Mount && self.may_guess(start.0, block.stored_len());
            return Some(Errand::new(block, duty, |_| keeps));
        }
    }
}
