//! A file that this node is writing. Others see it only as it was last published.

mod filling;
mod publishing;

use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use larder_core::live::{BlobId, DraftId, Meta};
use rustix::io::Errno;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::blobs::Open;
use crate::ledger::{Change, DraftState, Ledger};
use crate::share::{RETRY_PAUSE, Share, errno};

/// Why a draft's last handle went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Closed,
    /// Its writer died, so what it had not closed or synced is not whole. Only a log's is kept.
    Killed,
}

/// Cheap to clone. Its calls touch the disk in place, so they need a multi-threaded runtime, or a
/// thread that blocks on them.
#[derive(Clone)]
pub struct Draft(pub(crate) Arc<DraftInner>);

pub struct DraftInner {
    share: Arc<Share>,
    id: DraftId,
    work: tokio::sync::Mutex<Work>,
    /// Its `stat`, for as long as a write holds `work` and waits for room.
    stalled: parking_lot::Mutex<std::sync::Weak<(u64, Meta)>>,
}

struct Work {
    state: DraftState,
    blob: Open,
    /// What may be written without a look at the disk.
    credit: u64,
    /// Since when it has had bytes that others do not see.
    unpublished: Option<Instant>,
    /// A sync failed, so the kernel may have dropped bytes, and would not say so again.
    is_spoilt: bool,
    /// The end of a write that found no room. The file is not whole until a write has reached it.
    owed: u64,
    is_closed: bool,
}

impl Draft {
    /// An empty one, that is journalled before it is claimed so that its blob is never swept.
    pub(crate) fn start(share: &Arc<Share>, id: DraftId, mode: u32) -> Result<Self, Errno> {
        let state = DraftState {
            member: share.member(),
            blob: BlobId(fastrand::u64(..)),
            sealed: None,
            mode,
            mtime: None,
            is_dirty: true,
            is_filled: false,
            extends: false,
            is_rewritten: false,
            is_opened_to_append: false,
        };
        // Upkeep takes one that is journalled but not listed for abandoned.
        let mut drafts = share.drafts.lock();
        share.record([Change::Draft(id, Some(state.clone()))]);
        let blob = share.blobs.open_to_write(state.blob, 0, true);
        let blob = blob.inspect_err(|_| share.record([Change::Draft(id, None)]));
        let draft = Self::new(share, id, state, blob.map_err(|error| errno(&error))?);
        drafts.insert(id, Arc::downgrade(&draft.0));
        Ok(draft)
    }

    /// One that is open, in this process or in the one before it.
    pub(crate) fn resume(share: &Arc<Share>, id: DraftId) -> Option<Self> {
        let mut drafts = share.drafts.lock();
        if let Some(open) = drafts.get(&id).and_then(std::sync::Weak::upgrade) {
            return Some(Self(open));
        }
        let state = share.ledger(|ledger| ledger.drafts.get(&id).cloned())?;
        let kept = state.sealed.map_or(0, |blob| blob.size);
        let blob = share
            .blobs
            .open_to_write(state.blob, kept, !state.is_filled)
            .ok()?;
        let draft = Self::new(share, id, state, blob);
        drafts.insert(id, Arc::downgrade(&draft.0));
        Some(draft)
    }

    fn new(share: &Arc<Share>, id: DraftId, state: DraftState, blob: Open) -> Self {
        let unpublished = state.is_dirty.then(Instant::now);
        let work = Work {
            state,
            blob,
            credit: 0,
            unpublished,
            is_spoilt: false,
            owed: 0,
            is_closed: false,
        };
        Self(Arc::new(DraftInner {
            share: share.clone(),
            id,
            work: work.into(),
            stalled: Default::default(),
        }))
    }

    pub fn id(&self) -> DraftId {
        self.0.id
    }

    /// Where it is now. `None` once it has been deleted or replaced.
    pub fn path(&self) -> Option<String> {
        self.0.share.ledger(|ledger| {
            let claim = ledger
                .holdings
                .claims
                .iter()
                .find(|it| it.draft == self.0.id);
            claim.map(|claim| claim.path.clone())
        })
    }

    fn edit(&self, work: &mut Work, edit: impl FnOnce(&mut DraftState)) {
        let before = work.state.clone();
        edit(&mut work.state);
        if work.state != before && !work.is_closed {
            self.0
                .share
                .record([Change::Draft(self.0.id, Some(work.state.clone()))]);
        }
    }

    /// It waits while the disk is full and uploads can make room. `is_append` is for `O_APPEND`.
    pub async fn write(&self, offset: u64, bytes: &[u8], is_append: bool) -> Result<(), Errno> {
        let work = &mut *self.0.work.lock().await;
        self.check_size(offset.saturating_add(bytes.len() as u64))?;
        self.prepare(work, offset, u64::MAX).await?;
        self.edit(work, |state| state.is_opened_to_append |= is_append);
        let (written, end) = (
            self.put(work, offset, bytes).await,
            offset + bytes.len() as u64,
        );
        match written {
            Err(Errno::NOSPC) => work.owed = work.owed.max(end),
            Ok(()) if (offset + 1..=end).contains(&work.owed) => work.owed = 0,
            _ => {}
        }
        written
    }

    pub async fn truncate(&self, len: u64) -> Result<(), Errno> {
        let work = &mut *self.0.work.lock().await;
        if len < work.owed {
            work.owed = 0;
        }
        if len == work.blob.len() {
            return Ok(());
        }
        self.check_size(len)?;
        self.prepare(work, len, len).await?;
        block_in_place(|| work.blob.set_len(len)).map_err(|error| errno(&error))
    }

    fn check_size(&self, size: u64) -> Result<(), Errno> {
        (size <= self.0.share.writer.largest_object())
            .then_some(())
            .ok_or(Errno::FBIG)
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, Errno> {
        let work = self.0.work.lock().await;
        block_in_place(|| read_raw(&work.blob, range)).map_err(|error| errno(&error))
    }

    /// Its size, and its mode and time.
    pub async fn stat(&self) -> (u64, Meta) {
        let stalled = async {
            loop {
                sleep(RETRY_PAUSE).await;
                if let Some(stat) = self.0.stalled.lock().upgrade() {
                    return (*stat).clone();
                }
            }
        };
        tokio::select! {
            biased;
            work = self.0.work.lock() => (work.blob.len(), meta_of(&work)),
            stat = stalled => stat,
        }
    }

    /// Whether it has changed since it was last closed or synced. It waits for no write.
    pub fn is_dirty(&self) -> bool {
        let state = |ledger: &Ledger| Some(ledger.drafts.get(&self.0.id)?.is_dirty);
        self.0.share.ledger(state).unwrap_or(false)
    }

    /// For its next publishing. Unless it is dirty, change the file as well.
    pub async fn change(&self, mode: Option<u32>, mtime: Option<i64>) {
        let work = &mut *self.0.work.lock().await;
        self.edit(work, |state| {
            state.mode = mode.map_or(state.mode, |mode| mode & 0o7777);
            state.mtime = mtime.or(state.mtime);
        });
    }
}

fn meta_of(work: &Work) -> Meta {
    let written = || {
        let metadata = work.blob.file().metadata().ok()?;
        metadata
            .mtime()
            .checked_mul(1_000_000_000)?
            .checked_add(metadata.mtime_nsec())
    };
    Meta::plain(
        work.state.mode,
        work.state.mtime.or_else(written).unwrap_or(0),
    )
}

fn read_raw(blob: &Open, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; range.end.min(blob.len()).saturating_sub(range.start) as usize];
    blob.file().read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}
