//! Warming: moving whole blocks into a tier or the regional store because somebody said so. A
//! DatasetCache, `larder prefetch` and the store's fill on demand each give a stream of errands.

mod block;
mod hydration;
mod obtain;
mod prefetch;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, stream};
use larder_core::blocks::{Block, BlockStart, Layout, Member};
use larder_core::eviction::Need;
use larder_core::index::EntryId;
use larder_core::pace::Pace;
use larder_core::{ObjectId, Selection};
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

pub use self::hydration::{Hydration, Progress, Work};
pub use self::prefetch::{Prefetch, Target, Wish};
use super::{Cache, Snapshot};
use crate::tier::Tier;

/// How many blocks of one stream are looked for in the store at once, and worked on at once.
const MAX_LOOKS: usize = 16;
const MAX_BLOCKS: usize = 128;
/// DatasetCaches work on only this many blocks at once while a reader waits for the network.
const BLOCKS_BESIDE_READERS: usize = 4;
const MAX_CULPRITS: usize = 1 << 18;
/// A new rate takes effect within this time.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What all the errands of a stream share.
pub(super) struct Orders {
    /// Files to keep must be in one of these.
    pub tiers: Vec<Arc<Tier>>,
    pub need: Need,
    /// It keeps to the Region's rate, and gives way to readers.
    pub is_background: bool,
}

/// What an errand has to do with the regional store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    /// Take from it what it has.
    Read,
    /// Do nothing until another node has put the block there.
    Await,
    /// Write the block, unless it is there.
    Fill,
    Write,
}

pub(super) struct Errand {
    block: Block,
    duty: Duty,
    /// For each member, whether it is to be in a tier.
    keeps: Vec<bool>,
}

impl Errand {
    pub fn new(block: Block, duty: Duty, keeps: impl Fn(&Member) -> bool) -> Self {
        let keeps = block.members.iter().map(keeps).collect();
        Self { block, duty, keeps }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Trouble {
    Source(String),
    Store(String),
    NoRoom,
    NoLease,
    NotYetInStore,
}

pub(super) struct Outcome {
    pub block: BlockStart,
    /// Each member's entry and bytes.
    pub members: Vec<(EntryId, u64)>,
    pub newly_kept: u64,
    pub was_to_fill: bool,
    /// It was seen in the store, or put there.
    pub is_in_store: bool,
    pub trouble: Option<Trouble>,
}

impl Outcome {
    fn bytes_in(&self, selection: &Selection) -> u64 {
        let selected = self.members.iter().filter(|it| selection.contains(it.0));
        selected.map(|&(_, bytes)| bytes).sum()
    }
}

type Turns = tokio::sync::Mutex<()>;

/// What a node's errands share.
pub struct Warming {
    pace: Mutex<Pace>,
    /// Errands take turns at the pace, in the order that they came.
    pace_queue: Turns,
    background: Arc<Semaphore>,
    /// By first object and offset.
    in_hand: Mutex<HashMap<(ObjectId, u64), Weak<Turns>>>,
}

impl Default for Warming {
    fn default() -> Self {
        Self {
            pace: Mutex::default(),
            pace_queue: Turns::default(),
            background: Arc::new(Semaphore::new(MAX_BLOCKS)),
            in_hand: Mutex::default(),
        }
    }
}

impl Warming {
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        self.pace.lock().set_rate(bytes_per_second, Instant::now());
    }

    /// Two errands for one block take turns, or both would store it.
    async fn take_in_hand(&self, first: ObjectId, offset: u64) -> OwnedMutexGuard<()> {
        let turn = {
            let mut in_hand = self.in_hand.lock();
            in_hand.retain(|_, turn| turn.strong_count() > 0);
            let entry = in_hand.entry((first, offset)).or_default();
            let turn = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&turn);
            turn
        };
        turn.lock_owned().await
    }
}

impl Cache {
    async fn background_turn(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let warming = &self.warming;
        let _first = warming.pace_queue.lock().await;
        let weight = match self.metrics.reads_waiting.get() {
            0 => 1,
            _ => MAX_BLOCKS / BLOCKS_BESIDE_READERS,
        };
        let turn = warming
            .background
            .clone()
            .acquire_many_owned(weight as u32)
            .await;
        let admit = || warming.pace.lock().admit(bytes, Instant::now());
        while let Err(wait) = admit() {
            tokio::time::sleep(wait.min(LONGEST_PAUSE)).await;
        }
        turn.ok()
    }
}

impl Snapshot {
    /// An errand that has started runs to its end even if the stream is dropped, since readers may
    /// be waiting for its bytes.
    pub(super) fn run_errands<'a>(
        self: &Arc<Self>,
        orders: Orders,
        errands: impl Stream<Item = Errand> + Send + 'a,
    ) -> BoxStream<'a, Outcome> {
        let (snapshot, orders) = (self.clone(), Arc::new(orders));
        let assess = move |errand| tokio::spawn(snapshot.clone().assess(orders.clone(), errand));
        let assessed = errands.map(assess).buffered(MAX_LOOKS).boxed();
        let admitted = assessed
            .filter_map(|job| async { Some(job.ok()?.admit().await) })
            .boxed();
        let outcomes = admitted
            .map(|job| tokio::spawn(job.run()))
            .buffer_unordered(MAX_BLOCKS);
        outcomes
            .filter_map(|outcome| async { outcome.ok() })
            .boxed()
    }
}

/// The blocks of a selection. Other tasks get their turn in between, however many are passed over.
fn blocks<'a>(layout: &'a Layout, selection: &'a Selection) -> BoxStream<'a, Block> {
    let politely = |block| tokio::task::yield_now().map(|()| block);
    stream::iter(layout.blocks(selection))
        .then(politely)
        .boxed()
}
