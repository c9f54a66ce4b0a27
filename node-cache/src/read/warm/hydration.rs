//! One node's part of a DatasetCache. It counts what is there, fetches the rest, and then watches for
//! losses. It remembers nothing, so it resumes after a restart by counting again.

use std::collections::HashSet;
use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use larder_core::Selection;
use larder_core::blocks::{Block, BlockStart, Layout, Member, Slots};
use larder_core::eviction::Need;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Duty, Errand, Orders, Trouble, blocks};
use crate::read::{LocalTier, Snapshot};
use crate::tier::Tier;

const TICK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A pass stops looking for other nodes' blocks after this many were not there yet.
const MAX_WAITS: u32 = 64;
/// After this many failed blocks in a row, each further one slows the pass down.
const FAILURES_BEFORE_SLOWING: u32 = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub selection: Selection,
    /// Where the blocks of `keep` stay.
    pub tier: Option<LocalTier>,
    pub keep: Slots,
    /// The blocks that this node puts into the regional store.
    pub fill: Slots,
    /// Take blocks outside `fill` only from the store.
    pub await_store: bool,
    /// A new value forgets which blocks were seen in the store.
    pub round: u64,
}

/// Bytes are those of the selected files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub is_counted: bool,
    pub kept_bytes: u64,
    pub filled_bytes: u64,
    pub is_done: bool,
    pub failure: Option<String>,
    pub is_store_failing: bool,
}

struct Assignment {
    work: Work,
    progress: Mutex<Progress>,
}

impl Assignment {
    fn new(work: Work, progress: Progress) -> Arc<Self> {
        let progress = Mutex::new(progress);
        Arc::new(Self { work, progress })
    }
}

/// Dropping it stops the work, and makes the bytes ordinary cache.
pub struct Hydration(watch::Sender<Arc<Assignment>>);

impl Hydration {
    pub(crate) fn start(snapshot: Arc<Snapshot>, work: Work) -> Self {
        let (assign, assigned) = watch::channel(Assignment::new(work, Progress::default()));
        let keeper = Keeper {
            snapshot: snapshot.clone(),
            tier: None,
            counting: Arc::default(),
            filled: HashSet::new(),
        };
        snapshot.runtime().spawn(keeper.run(assigned));
        Self(assign)
    }

    pub fn update(&self, work: Work) {
        if self.0.borrow().work != work {
            // New work is often the answer to a failure, and must not seem to have mended it.
            let Progress {
                failure,
                is_store_failing,
                ..
            } = self.progress();
            let progress = Progress {
                failure,
                is_store_failing,
                ..Progress::default()
            };
            self.0.send_replace(Assignment::new(work, progress));
        }
    }

    pub fn progress(&self) -> Progress {
        self.0.borrow().progress.lock().clone()
    }
}

struct Keeper {
    snapshot: Arc<Snapshot>,
    tier: Option<Arc<Tier>>,
    /// A count for earlier work must not end after that for the next.
    counting: Arc<tokio::sync::Mutex<()>>,
    /// The blocks that were seen in the store in this round.
    filled: HashSet<BlockStart>,
}

#[derive(Default)]
struct Count {
    kept: u64,
    to_keep: u64,
    filled: u64,
    to_fill: u64,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.move_to(None);
    }
}

impl Keeper {
    async fn run(mut self, mut assigned: watch::Receiver<Arc<Assignment>>) {
        let mut round = None;
        loop {
            let assignment = assigned.borrow_and_update().clone();
            let work = &assignment.work;
            if round.replace(work.round) != Some(work.round) {
                self.filled.clear();
            }
            self.move_to(
                work.tier
                    .and_then(|kind| self.snapshot.cache.tier(kind))
                    .cloned(),
            );
            tokio::select! {
                changed = assigned.changed() => if changed.is_err() { return },
                None = self.carry_out(&assignment) => return,
            }
        }
    }

    fn move_to(&mut self, tier: Option<Arc<Tier>>) {
        if self.tier.as_ref().map(Arc::as_ptr) != tier.as_ref().map(Arc::as_ptr) {
            self.tier
                .iter()
                .for_each(|old| old.leave(self.snapshot.holder));
            tier.iter()
                .for_each(|new| new.join_keeper(self.snapshot.holder));
            self.tier = tier;
        }
    }

    /// Returns only when the process ends.
    async fn carry_out(&mut self, assignment: &Arc<Assignment>) -> Option<Infallible> {
        let layout = self.snapshot.regional.layout(self.snapshot.index()).await?;
        let mut pause = Duration::ZERO;
        let (tier, holder) = (self.tier.clone(), self.snapshot.holder);
        let look = || {
            let tier = tier.clone();
            spawn_blocking(move || tier.map_or(0, |tier| tier.losses(holder))).map(Result::ok)
        };
        loop {
            let losses = look().await?;
            let count = self.count(&layout, assignment).await?;
            let is_done = count.kept >= count.to_keep && count.filled >= count.to_fill;
            {
                let mut progress = assignment.progress.lock();
                if is_done {
                    *progress = Progress::default();
                }
                (progress.is_counted, progress.is_done) = (true, is_done);
                (progress.kept_bytes, progress.filled_bytes) = (count.kept, count.filled);
            }
            // Only a count that nothing was lost since may say that all is there.
            let almost_all = count.to_keep.saturating_sub(1);
            let doubt = async {
                while look().await == Some(losses) {
                    sleep(TICK).await;
                }
                let mut progress = assignment.progress.lock();
                (progress.is_done, progress.kept_bytes) =
                    (false, progress.kept_bytes.min(almost_all));
            };
            if is_done {
                let since = Instant::now();
                doubt.await;
                // A disk that keeps losing bytes must not fetch them again at full speed.
                pause = pause.saturating_sub(since.elapsed());
                continue;
            }
            let pass = sleep(pause).then(|()| self.pass(&layout, assignment, almost_all));
            let only_waits = tokio::select! {
                only_waits = pass => only_waits,
                never = doubt.then(|()| pending()) => never,
            };
            let longest = if only_waits { TICK } else { LONGEST_PAUSE };
            pause = (pause * 2).clamp(TICK / 2, longest);
        }
    }

    async fn count(&self, layout: &Arc<Layout>, assignment: &Arc<Assignment>) -> Option<Count> {
        let turn = self.counting.clone().lock_owned().await;
        let (snapshot, tier, filled) = (
            self.snapshot.clone(),
            self.tier.clone(),
            self.filled.clone(),
        );
        let (layout, assignment) = (layout.clone(), assignment.clone());
        let count = move || {
            let (work, mut count, _turn) = (&assignment.work, Count::default(), turn);
            let own = layout.blocks(&work.selection).filter(|block| {
                let (slot, bytes) = (block.slot(), block.bytes_in(&work.selection));
                let (keeps, fills) = (
                    work.tier.is_some() && work.keep.contains(slot),
                    work.fill.contains(slot),
                );
                count.to_keep += u64::from(keeps) * bytes;
                count.to_fill += u64::from(fills) * bytes;
                count.filled += u64::from(fills && filled.contains(&block.start())) * bytes;
                keeps
            });
            let members = own.flat_map(|block| block.members);
            let members = members.filter(|member| work.selection.contains(member.entry));
            let wanted = members.map(|member| (snapshot.member(&member).id, member.span));
            let kept = match tier {
                Some(tier) => tier.census(snapshot.holder, wanted),
                None => wanted.fold(0, |none, _| none),
            };
            Count { kept, ..count }
        };
        spawn_blocking(count).await.ok()
    }

    /// Tries each block that is lacking, once. Returns whether it ended waiting for others, with no failure.
    async fn pass(&mut self, layout: &Layout, assignment: &Assignment, almost_all: u64) -> bool {
        let Assignment { work, progress } = assignment;
        let (waits, filled) = (AtomicU32::new(0), self.filled.clone());
        // What a tier refuses has been downloaded for nothing.
        let has_room = AtomicBool::new(work.tier.is_some());
        let errand = |block: Block| {
            let slot = block.slot();
            let keeps = has_room.load(Relaxed) && work.keep.contains(slot);
            let duty = match work.fill.contains(slot) {
                true if !filled.contains(&block.start()) => Duty::Fill,
                false if work.await_store => Duty::Await,
                _ => Duty::Read,
            };
            let is_worth_a_try = match duty {
                Duty::Await => keeps && waits.load(Relaxed) < MAX_WAITS,
                _ => keeps || duty == Duty::Fill,
            };
            let is_kept = |member: &Member| keeps && work.selection.contains(member.entry);
            ready(is_worth_a_try.then(|| Errand::new(block, duty, is_kept)))
        };
        let orders = Orders {
            tiers: self.tier.iter().cloned().collect(),
            need: Need::Kept,
            is_background: true,
        };
        let errands = blocks(layout, &work.selection).filter_map(errand);
        let mut outcomes = self.snapshot.run_errands(orders, errands);
        let (mut failure, mut is_store_failing, mut failures_in_a_row) = (None, false, 0);
        while let Some(outcome) = outcomes.next().await {
            let is_new =
                outcome.was_to_fill && outcome.is_in_store && self.filled.insert(outcome.block);
            let filled_bytes = u64::from(is_new) * outcome.bytes_in(&work.selection);
            is_store_failing |= matches!(outcome.trouble, Some(Trouble::Store(_)));
            let why = match outcome.trouble {
                Some(Trouble::Source(why) | Trouble::Store(why)) => Some(why),
                Some(Trouble::NoRoom) => {
                    has_room.store(false, Relaxed);
                    Some(NO_ROOM.to_owned())
                }
                Some(Trouble::NoLease | Trouble::NotYetInStore) => {
                    waits.fetch_add(1, Relaxed);
                    None
                }
                None => None,
            };
            failures_in_a_row = if why.is_some() && outcome.newly_kept == 0 {
                failures_in_a_row + 1
            } else {
                0
            };
            failure = failure.or(why);
            {
                let mut progress = progress.lock();
                if outcome.newly_kept > 0 {
                    progress.kept_bytes =
                        (progress.kept_bytes + outcome.newly_kept).min(almost_all);
                }
                progress.filled_bytes += filled_bytes;
                progress.is_store_failing |= is_store_failing;
                progress.failure = progress.failure.take().or_else(|| failure.clone());
            }
            if failures_in_a_row > FAILURES_BEFORE_SLOWING {
                sleep(TICK / 10).await;
            }
        }
        let only_waits = failure.is_none() && waits.load(Relaxed) > 0;
        let mut progress = progress.lock();
        (progress.failure, progress.is_store_failing) = (failure, is_store_failing);
        only_waits
    }
}

const NO_ROOM: &str = "the tier does not take the bytes: open files hold its room, or its disk is full \
                       or failing. See the log of the node's daemon.";
