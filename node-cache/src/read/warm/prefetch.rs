//! `larder prefetch`: warms files, folders and byte ranges of a mount, and says how far it is.

use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, stream};
use larder_core::blocks::{Block, Layout};
use larder_core::chunk::{self, BLOCK, SMALL};
use larder_core::eviction::Need;
use larder_core::index::{EntryId, Index, Kind};
use larder_core::{ByteSize, Selection};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::{Duty, Errand, Orders, Trouble, blocks};
use crate::read::{Cache, LocalTier, Snapshot};
use crate::tier::Tier;

/// Each pass but the first checks that nothing was evicted meanwhile.
const MAX_PASSES: usize = 3;
/// A prefetch of more entries than this takes a scan, and holds many blocks at once.
const FEW_ENTRIES: usize = 16;
const TURNS_OF_A_LARGE_ONE: u32 = 16;
const NO_STORE: &str = "there is no regional store. Give the node's Region a store, or `larder mount` \
                        the flag --regional-store.";
const NO_LEASE: &str = "the operator has reserved no room for these files in the regional store. See \
                        the Dataset's events, or make a DatasetCache for them.";
const STOPPING: &str = "the daemon is stopping. Try again.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wish {
    /// A file or a folder.
    pub entry: EntryId,
    /// Of a file. It may reach past the end.
    pub range: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The disk tier, and the memory tier for what that refuses.
    Local,
    Tier(LocalTier),
    Regional,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefetchProgress {
    /// 0 until the prefetch is known to be possible.
    pub total_bytes: u64,
    pub done_bytes: u64,
    pub outcome: Option<Result<(), String>>,
}

/// Dropping it cancels what has not started.
pub struct Prefetch {
    progress: Arc<Mutex<PrefetchProgress>>,
    task: AbortHandle,
}

impl Prefetch {
    pub fn progress(&self) -> PrefetchProgress {
        self.progress.lock().clone()
    }
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
struct Wanted {
    whole: Selection,
    /// Whole chunks of large files that are not in `whole`, with no overlap.
    ranges: Vec<(EntryId, Range<u64>)>,
    bytes: u64,
}

impl Wanted {
    fn new(index: &Index, wishes: Vec<Wish>, target: Target) -> Self {
        let (mut trees, mut ranges) = (Vec::new(), Vec::new());
        for Wish { entry, range } in wishes {
            let Some(entry) = index.entry(entry) else {
                continue;
            };
            match &entry.kind {
                Kind::File(file) if range.start >= file.size.min(range.end) => {}
                Kind::File(file) if file.size > SMALL => {
                    let Range { mut start, mut end } = chunk::widen(&range, file.size);
                    if target == Target::Regional {
                        (start, end) = (
                            start - start % BLOCK,
                            end.next_multiple_of(BLOCK).min(file.size),
                        );
                    }
                    match end - start == file.size {
                        true => trees.push(entry.tree()),
                        false => ranges.push((entry.id, start..end)),
                    }
                }
                _ => trees.push(entry.tree()),
            }
        }
        let whole = Selection::from_ranges(trees);
        ranges.retain(|(entry, _)| !whole.contains(*entry));
        ranges.sort_by_key(|(entry, range)| (*entry, range.start));
        ranges.dedup_by(|next, kept| {
            let touches = next.0 == kept.0 && next.1.start <= kept.1.end;
            if touches {
                kept.1.end = kept.1.end.max(next.1.end);
            }
            touches
        });
        let files = whole.ranges().iter().flat_map(|it| index.files(it.clone()));
        let lengths = ranges.iter().map(|(_, range)| range.end - range.start);
        let bytes = files.map(|it| it.file.size).chain(lengths).sum();
        Self {
            whole,
            ranges,
            bytes,
        }
    }

    /// The ranges, as blocks that are cut down to them.
    fn parts<'a>(&'a self, layout: &'a Layout) -> impl Iterator<Item = Block> + Send + 'a {
        self.ranges.iter().flat_map(move |(entry, range)| {
            let offsets = (range.start - range.start % BLOCK..range.end).step_by(BLOCK as usize);
            offsets.filter_map(move |offset| {
                let mut part = layout.block((*entry, offset))?;
                let span = &mut part.members.first_mut()?.span;
                *span = span.start.max(range.start)..span.end.min(range.end);
                Some(part)
            })
        })
    }
}

impl Snapshot {
    pub fn prefetch(self: &Arc<Self>, wishes: Vec<Wish>, target: Target) -> Prefetch {
        let progress = Arc::<Mutex<PrefetchProgress>>::default();
        let (snapshot, shared) = (self.clone(), progress.clone());
        let task = self.runtime().spawn(async move {
            let outcome = snapshot.warm_wishes(wishes, target, &shared).await;
            shared.lock().outcome = Some(outcome);
        });
        let task = task.abort_handle();
        Prefetch { progress, task }
    }

    async fn warm_wishes(
        self: &Arc<Self>,
        wishes: Vec<Wish>,
        target: Target,
        progress: &Mutex<PrefetchProgress>,
    ) -> Result<(), String> {
        let (index, turns) = (self.index().clone(), self.prefetches.clone());
        let trees = wishes
            .iter()
            .filter_map(|wish| Some(index.entry(wish.entry)?.tree()));
        let mut entries = trees.flat_map(|tree| tree.start.0..tree.end.0);
        let (wanted, turn) = match entries.nth(FEW_ENTRIES) {
            None => (Wanted::new(&index, wishes, target), None),
            Some(_) => {
                let turn = turns.acquire_many_owned(TURNS_OF_A_LARGE_ONE).await.ok();
                let size_up = move || (Wanted::new(&index, wishes, target), turn);
                tokio::task::spawn_blocking(size_up)
                    .await
                    .or(Err(STOPPING))?
            }
        };
        let tiers = self.tiers_for(target, wanted.bytes).await?;
        progress.lock().total_bytes = wanted.bytes;
        let _turn = match turn {
            None => self.prefetches.clone().acquire_owned().await.ok(),
            turn => turn,
        };
        let layout = self.regional.layout(self.index()).await.ok_or(STOPPING)?;
        let files = Selection::from_ranges(wanted.ranges.iter().map(|(it, _)| *it..it.next()));
        let files = &files.union(&wanted.whole);

        for pass in 0..MAX_PASSES {
            let errand = |(block, is_uncut): (Block, bool)| {
                let fills = pass == 0 && is_uncut && self.regional.is_writable(&block);
                let duty = if fills || target == Target::Regional {
                    Duty::Fill
                } else {
                    Duty::Read
                };
                Errand::new(block, duty, |it| {
                    target != Target::Regional && files.contains(it.entry)
                })
            };
            let whole = blocks(&layout, &wanted.whole).map(|block| (block, true));
            let parts = stream::iter(wanted.parts(&layout)).map(|part| (part, false));
            let orders = Orders {
                tiers: tiers.clone(),
                need: Need::Read,
                is_background: false,
            };
            let mut outcomes = self.run_errands(orders, whole.chain(parts).map(errand));
            let mut newly_kept = 0;
            while let Some(outcome) = outcomes.next().await {
                let mut progress = progress.lock();
                match outcome.trouble {
                    Some(Trouble::Source(why)) => return Err(why),
                    Some(Trouble::NoRoom) => return Err(no_room(&progress)),
                    Some(Trouble::Store(why)) if target == Target::Regional => return Err(why),
                    Some(Trouble::NoLease) if target == Target::Regional => {
                        return Err(NO_LEASE.into());
                    }
                    _ if pass == 0 => progress.done_bytes += outcome.bytes_in(files),
                    _ => {}
                }
                newly_kept += outcome.newly_kept;
            }
            if newly_kept == 0 {
                return Ok(());
            }
        }
        Err(no_room(&progress.lock()))
    }

    /// Refuses at once what could never work.
    async fn tiers_for(&self, target: Target, bytes: u64) -> Result<Vec<Arc<Tier>>, String> {
        let (name, tiers) = match target {
            Target::Local => ("the node's cache", self.cache.tiers.clone()),
            Target::Tier(kind) => (
                kind.describe(),
                Vec::from_iter(self.cache.tier(kind).cloned()),
            ),
            Target::Regional if self.regional.shelf().is_none() => return Err(NO_STORE.into()),
            Target::Regional => {
                // Without a lease, the blocks may still all be there.
                self.regional.await_lease().await;
                return Ok(Vec::new());
            }
        };
        let budget = Cache::capacity_of(&tiers);
        if bytes <= budget {
            return Ok(tiers);
        }
        let (bytes, budget) = (ByteSize::new(bytes), ByteSize::new(budget));
        Err(format!(
            "{bytes} can never fit in {name}, of {budget}. Prefetch less, or enlarge it."
        ))
    }
}

fn no_room(progress: &PrefetchProgress) -> String {
    let [done, total] = [progress.done_bytes, progress.total_bytes].map(ByteSize::new);
    format!(
        "the cache had room for only about {done} of {total}: DatasetCaches and other mounts hold \
         the rest, or its disk is full. Prefetch less, or enlarge it."
    )
}
