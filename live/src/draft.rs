//! A file that this node is writing. Others see it only as it was last published.

use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use larder_core::live::{Answer, Blob, BlobId, DraftId, Meta, Op, Pace, Refusal, Stat, logs};
use rustix::io::Errno;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::Token;
use crate::blobs::Open;
use crate::buddy::News;
use crate::ledger::{Change, DraftState, Ledger};
use crate::message::PIECE;
use crate::names::errno_of;
use crate::reader::Reader;
use crate::share::{PATIENCE, RETRY_PAUSE, Share, errno};

const FULL_DISK_TRIES: usize = 50;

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

    /// Gives a new draft the first `keep` bytes of the file that it has claimed, unless a crash came
    /// after that was done.
    pub(crate) async fn fill(
        &self,
        path: &str,
        stat: &Stat,
        keep: u64,
        is_new: bool,
    ) -> Result<(), Errno> {
        let (share, work) = (&self.0.share, &mut *self.0.work.lock().await);
        if work.state.is_filled {
            return Ok(());
        }
        let (size, keep) = (stat.size(), keep.min(stat.size()));
        let staged = stat
            .content
            .as_ref()
            .and_then(|it| it.staged)
            .filter(|_| keep == size && size > 0);
        let own = staged.filter(|&(holder, _)| holder == share.member());
        if !own.is_some_and(|(_, blob)| self.go_on_with(work, blob)) {
            // A crash may have left it with a part of the copy, or with a blob that is not its own.
            self.prepare(work, 0, 0).await?;
            work.blob.set_len(0).map_err(|error| errno(&error))?;
            let reader = Reader::new(share.clone(), path, stat.clone());
            while let at = work.blob.len()
                && at < keep
            {
                let bytes = reader.read(at..keep.min(at + PIECE)).await?;
                self.put(work, at, &bytes).await?;
            }
        }
        self.edit(work, |state| {
            (state.is_filled, state.mode) = (true, stat.meta.mode);
            state.is_dirty = is_new || keep < size;
            state.mtime = (!state.is_dirty).then_some(stat.meta.mtime);
            state.is_rewritten = false;
            state.extends = !is_new && keep == size && size > 0;
        });
        work.unpublished = work.state.is_dirty.then(Instant::now);
        Ok(())
    }

    /// Takes the file's own blob, so that adding a line to a log copies nothing.
    fn go_on_with(&self, work: &mut Work, blob: Blob) -> bool {
        if work.state.sealed == Some(blob) {
            return true;
        }
        let (share, mut found) = (&self.0.share, None);
        // Under the journal's lock, which the sweep takes to delete a blob.
        share.update(|ledger| {
            let is_free = ledger.drafts.values().all(|other| other.blob != blob.id);
            let open = share.blobs.open_to_write(blob.id, blob.size, false).ok();
            found = open.filter(|it| is_free && it.len() == blob.size);
            if found.is_none() {
                return Vec::new();
            }
            (work.state.blob, work.state.sealed) = (blob.id, Some(blob));
            vec![Change::Draft(self.0.id, Some(work.state.clone()))]
        });
        // Its last bytes are summed again, which must not hide their damage.
        let is_sound = |_: &Open| {
            let sealed = share.blobs.sealed(blob);
            sealed
                .and_then(|it| it.read(blob.size - 1..blob.size))
                .is_ok()
        };
        let is_taken = found.is_some();
        work.is_spoilt |= is_taken && !found.as_ref().is_some_and(is_sound);
        found.into_iter().for_each(|open| work.blob = open);
        is_taken
    }

    async fn put(&self, work: &mut Work, offset: u64, bytes: &[u8]) -> Result<(), Errno> {
        let len = bytes.len() as u64;
        for _ in 0..FULL_DISK_TRIES {
            if work.credit < len {
                let stat = Arc::new((work.blob.len(), meta_of(work)));
                *self.0.stalled.lock() = Arc::downgrade(&stat);
                work.credit = self.0.share.room.wait_for(len).await?;
            }
            work.credit -= len;
            match block_in_place(|| work.blob.write(offset, bytes)) {
                // Another writer took the room first, or the disk has less than it says.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => work.credit = 0,
                written => return written.map_err(|error| errno(&error)),
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(Errno::NOSPC)
    }

    /// Before a change at `offset`. Published bytes may still be read or uploaded, so to change any of
    /// them it moves to a copy of its first `keep` bytes.
    async fn prepare(&self, work: &mut Work, offset: u64, keep: u64) -> Result<(), Errno> {
        let (share, len) = (&self.0.share, work.blob.len());
        if let Some(sealed) = work.state.sealed.filter(|sealed| offset < sealed.size) {
            let failed = |error| errno(&error);
            let id = BlobId(fastrand::u64(..));
            let old = share.blobs.sealed(sealed).map_err(failed)?;
            // The sweep spares a blob for as long as somebody holds this.
            let pin = Arc::new(());
            share.state.lock().pinned.insert(id, Arc::downgrade(&pin));
            let mut copy = share.blobs.open_to_write(id, 0, true).map_err(failed)?;
            while let at = copy.len()
                && at < keep.min(len)
            {
                let end = keep.min(len).min(at + PIECE);
                share.room.wait_for(end - at).await?;
                let bytes = || match at < sealed.size {
                    true => old.read(at..end),
                    false => read_raw(&work.blob, at..end),
                };
                block_in_place(|| copy.write(at, &bytes()?)).map_err(failed)?;
            }
            work.blob = copy;
            self.edit(work, |state| {
                (state.blob, state.sealed, state.is_dirty, state.is_rewritten) =
                    (id, None, true, true)
            });
        }
        self.edit(work, |state| {
            (state.is_dirty, state.mtime) = (true, None);
            state.is_rewritten |= offset != len;
        });
        work.unpublished.get_or_insert_with(Instant::now);
        Ok(())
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

    /// What `close` and `fsync` do: publishes it, and returns when that is as safe as the folder's
    /// durability says. Gives the file as it is now, if anything had changed and it still has a name.
    pub async fn commit(&self) -> Result<Option<Stat>, Errno> {
        let stat = self
            .publish_if_dirty(&mut *self.0.work.lock().await)
            .await?;
        self.0.share.settle().await.map(|()| stat)
    }

    async fn publish_if_dirty(&self, work: &mut Work) -> Result<Option<Stat>, Errno> {
        if !work.state.is_dirty {
            return Ok(None);
        }
        if work.owed > 0 && !self.is_log(work) {
            return Err(Errno::NOSPC);
        }
        let appends = work.state.extends && !work.state.is_rewritten;
        let stat = self
            .publish(work, if appends { Pace::Append } else { Pace::Firm })
            .await?;
        let mtime = meta_of(work).mtime;
        self.edit(work, |state| {
            (state.is_dirty, state.mtime) = (false, Some(mtime));
            // A log that is synced after each line is uploaded as one that is opened for each.
            (state.extends, state.is_rewritten) = (true, false);
        });
        Ok(stat)
    }

    async fn publish(&self, work: &mut Work, pace: Pace) -> Result<Option<Stat>, Errno> {
        let share = &self.0.share;
        let sealed = block_in_place(|| work.blob.seal());
        work.is_spoilt |= sealed
            .as_ref()
            .is_err_and(|it| it.kind() != io::ErrorKind::StorageFull);
        let blob = sealed.map_err(|error| errno(&error))?;
        if work.is_spoilt {
            return Err(Errno::IO);
        }
        self.edit(work, |state| state.sealed = Some(blob));
        // Nobody may see a file, and build on it, that one node's loss would take.
        timeout(PATIENCE, share.mirror(News::Bytes(blob)))
            .await
            .map_err(|_| share.gave_up())?;
        let (draft, Meta { mode, mtime, .. }) = (self.0.id, meta_of(work));
        let answer = share
            .perform(
                Token::random(),
                Op::Publish {
                    draft,
                    blob,
                    mode,
                    mtime,
                    pace,
                },
            )
            .await?;
        work.unpublished = None;
        match answer {
            Ok(Answer::Stat(stat)) => Ok(Some(stat)),
            // The folder went on without this node, and the file is no longer its to write.
            Err(Refusal::Unclaimed) if work.state.member != share.member() => Err(Errno::STALE),
            Err(Refusal::Unclaimed) => Ok(None),
            Ok(_) => Err(Errno::IO),
            Err(refusal) => Err(errno_of(&refusal)),
        }
    }

    fn is_log(&self, work: &Work) -> bool {
        let head = read_raw(&work.blob, 0..logs::SAMPLE as u64).unwrap_or_default();
        let is_log = |path: String| {
            logs::is_log(
                &path,
                work.blob.len(),
                &head,
                work.state.is_opened_to_append,
            )
        };
        !work.state.is_rewritten && self.path().is_some_and(is_log)
    }

    /// Publishes a log that has had new lines for an interval.
    pub(crate) async fn glance(&self) {
        let shortest = self.0.share.state.lock().log_interval;
        let Ok(mut work) = self.0.work.try_lock() else {
            return;
        };
        let interval = logs::interval(work.blob.len(), shortest);
        if work
            .unpublished
            .is_some_and(|since| since.elapsed() >= interval)
            && !work.is_closed
        {
            if self.is_log(&work) {
                let _ = self.publish(&mut work, Pace::Lazy).await;
            } else {
                work.unpublished = Some(Instant::now());
            }
        }
    }

    /// Ends it, and lets others write the file. Gives the file as `commit` does. It can still be read.
    pub async fn close(&self, ending: Ending) -> Result<Option<Stat>, Errno> {
        let (share, work) = (&self.0.share, &mut *self.0.work.lock().await);
        if work.is_closed {
            return Ok(None);
        }
        let is_kept = work.state.is_filled && (ending == Ending::Closed || self.is_log(work));
        let published = match is_kept {
            true => self.publish_if_dirty(work).await,
            false => Ok(None),
        };
        // If this fails, the folder's upkeep finds the claim.
        let _ = share.perform(Token::random(), Op::Release(self.0.id)).await;
        work.is_closed = true;
        share.record([Change::Draft(self.0.id, None)]);
        share.drafts.lock().remove(&self.0.id);
        if matches!(published, Ok(Some(_))) {
            share.settle().await?;
        }
        published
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
