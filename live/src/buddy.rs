//! With durability `Peer`, a second member holds a copy of this one's steps and their bytes.
//!
//! Bytes travel outside the lock on what is mirrored, so that no step's news waits behind a large file.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use larder_core::live::roster::{Durability, MemberId};
use larder_core::live::{Blob, Stamp, Step};
use tokio::time::sleep;

use crate::blobs;
use crate::coordinator::wall_clock;
use crate::ledger::Change;
use crate::message::{Mirror, PIECE, Request, Response};
use crate::share::{RETRY_PAUSE, Share, Trouble};

/// The last piece of a blob is answered after a sync.
const LIMIT: Duration = Duration::from_secs(30);

/// What a buddy is to be told.
#[derive(Clone, Copy)]
pub enum News {
    /// A file's bytes, ahead of its step.
    Bytes(Blob),
    /// All of this member's steps, with their bytes.
    Steps,
    /// That a step is in the bucket.
    Committed(Stamp),
}

/// What the buddy is known to hold.
#[derive(Default)]
pub struct Mirrored {
    buddy: Option<MemberId>,
    /// Their revisions. `None` if unknown.
    steps: Option<BTreeMap<Stamp, u32>>,
    number: u64,
    /// Members that are leaving.
    declined: HashSet<MemberId>,
    /// Steps that are in the bucket, which the journal shows only once the buddy knows.
    committed: HashSet<Stamp>,
}

impl Share {
    fn needs_buddy(&self) -> bool {
        self.state.lock().durability == Durability::Peer || self.ledger(|it| it.buddy.is_some())
    }

    /// Returns once the buddy, if there must be one, has the news. The caller limits the wait.
    pub async fn mirror(self: &Arc<Self>, news: News) {
        let mut failures = 0;
        while self.needs_buddy() {
            let epoch = || self.ledger(|it| it.roster.as_ref().map(|it| it.epoch));
            let began = epoch();
            let tried = tokio::select! {
                tried = self.tell(news) => tried,
                () = self.until(|| (epoch() != began).then_some(())) => Err("a member was lost".into()),
            };
            let Err(why) = tried else {
                break;
            };
            failures += 1;
            if failures > 10 {
                let why = format!("writers wait, since durability is Peer: {why}");
                self.set_trouble(Trouble::Buddy, Some(why));
            }
            sleep(RETRY_PAUSE * failures.min(10)).await;
        }
        self.set_trouble(Trouble::Buddy, None);
    }

    async fn tell(self: &Arc<Self>, news: News) -> Result<(), String> {
        if let News::Committed(stamp) = news {
            return self.tell_committed(stamp).await;
        }
        let buddy = self.choose_buddy(&mut *self.mirrored.lock().await).await?;
        if let News::Bytes(blob) = news {
            // If it is damaged, its step finds that.
            return self.send_blob(buddy, blob).await.map(drop);
        }
        if self.mirrored.lock().await.steps.is_none() {
            let _turn = self.catching_up.lock().await;
            let steps = self.ledger(|ledger| Vec::from_iter(ledger.steps.values().cloned()));
            self.send_blobs(buddy, &steps).await?;
        }
        self.tell_steps(&mut *self.mirrored.lock().await).await
    }

    /// It keeps its buddy until that is lost or leaves, so that no stale copy is ever inherited.
    async fn choose_buddy(self: &Arc<Self>, mirrored: &mut Mirrored) -> Result<MemberId, String> {
        let (kept, next) = self.ledger(|ledger| {
            let members = ledger.roster.iter().flat_map(|roster| &roster.members);
            let able = members.filter(|it| it.id != ledger.member && it.address.is_some());
            let willing = able
                .map(|it| it.id)
                .filter(|id| !mirrored.declined.contains(id));
            (
                ledger.buddy,
                willing.min_by_key(|id| id.0.wrapping_sub(ledger.member.0)),
            )
        });
        let buddy = kept.or(next).ok_or_else(|| {
            mirrored.declined.clear();
            "the folder has no second node. Add one, or choose another durability."
        })?;
        if mirrored.buddy.replace(buddy) != kept {
            mirrored.steps = None;
        }
        if kept.is_none() {
            self.record([Change::Buddy(Some(buddy))]);
            self.sync().await.map_err(|errno| errno.to_string())?;
        }
        Ok(buddy)
    }

    /// Sends `mirror` under the next number.
    async fn send_mirror(
        self: &Arc<Self>,
        buddy: MemberId,
        mirrored: &mut Mirrored,
        mirror: Mirror,
    ) -> Result<Response, String> {
        mirrored.number = wall_clock().0.max(mirrored.number + 1);
        let (owner, busy) = self.ledger(|ledger| (ledger.member, ledger.busy.clone()));
        let mirror = Mirror {
            owner,
            number: mirrored.number,
            busy,
            ..mirror
        };
        Ok(self
            .ask_within(LIMIT, buddy, &Request::Mirror(Box::new(mirror)), &[])
            .await?
            .0)
    }

    async fn tell_committed(self: &Arc<Self>, stamp: Stamp) -> Result<(), String> {
        let mirrored = &mut *self.mirrored.lock().await;
        mirrored.committed.insert(stamp);
        // Then nobody holds a copy, and an upload need not wait for a buddy to be found.
        let Some(buddy) = self.ledger(|ledger| ledger.buddy) else {
            return Ok(());
        };
        let mirror = Mirror {
            finished: vec![stamp],
            ..Mirror::default()
        };
        // One that declines has no copy.
        self.send_mirror(buddy, mirrored, mirror).await?;
        mirrored.steps.as_mut().map(|steps| steps.remove(&stamp));
        Ok(())
    }

    async fn tell_steps(self: &Arc<Self>, mirrored: &mut Mirrored) -> Result<(), String> {
        let buddy = self.choose_buddy(mirrored).await?;
        // Until the answer, the buddy may hold either.
        let known = mirrored.steps.take();
        let (revisions, steps) = self.ledger(|ledger| {
            mirrored
                .committed
                .retain(|stamp| ledger.steps.contains_key(stamp));
            let pending = ledger
                .steps
                .values()
                .filter(|it| !mirrored.committed.contains(&it.stamp));
            let revisions: BTreeMap<_, _> =
                pending.clone().map(|it| (it.stamp, it.revision)).collect();
            let is_new = |it: &&Step| {
                known.as_ref().and_then(|known| known.get(&it.stamp)) != Some(&it.revision)
            };
            (revisions, Vec::from_iter(pending.filter(is_new).cloned()))
        });
        let gone = known
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(|it| !revisions.contains_key(it));
        let finished: Vec<_> = gone.copied().collect();
        let is_last = revisions.is_empty() && self.state.lock().durability != Durability::Peer;
        if known.is_some() && steps.is_empty() && finished.is_empty() && !is_last {
            mirrored.steps = known;
            return Ok(());
        }
        self.send_blobs(buddy, &steps).await?;
        let mirror = Mirror {
            is_whole: known.is_none(),
            is_last,
            steps,
            finished,
            ..Mirror::default()
        };
        match self.send_mirror(buddy, mirrored, mirror).await? {
            Response::Done if is_last => self.record([Change::Buddy(None)]),
            Response::Done => mirrored.steps = Some(revisions),
            Response::Declined { is_leaving: true } => {
                mirrored.declined.insert(buddy);
                self.record([Change::Buddy(None)]);
                return Err("the second node is leaving".into());
            }
            _ => {
                self.state.lock().sent.clear();
                return Err("the second node has lost its copy".into());
            }
        }
        Ok(())
    }

    async fn send_blobs(self: &Arc<Self>, buddy: MemberId, steps: &[Step]) -> Result<(), String> {
        for step in steps {
            if let Some(blob) = step.blob()
                && !self.send_blob(buddy, blob).await?
            {
                self.lose(step);
                return Err("a pending file is damaged".into());
            }
        }
        Ok(())
    }

    /// Returns false if this node's own copy is damaged or gone.
    async fn send_blob(self: &Arc<Self>, buddy: MemberId, blob: Blob) -> Result<bool, String> {
        let mut offset = match self.state.lock().sent.get(&(buddy, blob.id)) {
            Some(&sent) if sent >= blob.size => return Ok(true),
            sent => sent.copied().unwrap_or(0),
        };
        let read = |offset: u64| {
            let blobs = self.blobs.clone();
            tokio::task::spawn_blocking(move || blobs.sealed(blob)?.read(offset..offset + PIECE))
        };
        let mut reading = read(offset);
        loop {
            let bytes = match reading.await.map_err(io::Error::other).flatten() {
                Err(error) if blobs::is_lost(&error) => return Ok(false),
                read => read.map_err(|error| error.to_string())?,
            };
            let end = offset + bytes.len() as u64;
            reading = read(end);
            let piece = Request::Piece {
                blob: blob.id,
                offset,
                is_last: end == blob.size,
            };
            if let Err(why) = self.ask_within(LIMIT, buddy, &piece, &bytes).await {
                self.state.lock().sent.remove(&(buddy, blob.id));
                return Err(why);
            }
            if end == blob.size {
                self.state.lock().sent.insert((buddy, blob.id), end);
                return Ok(true);
            }
            offset = end;
        }
    }
}
