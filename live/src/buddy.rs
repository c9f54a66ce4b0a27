//! With durability `Peer`, a second member holds a copy of this one's steps and their bytes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use larder_core::live::roster::{Durability, MemberId};
use larder_core::live::{Blob, BlobId, Stamp, Step};
use tokio::time::sleep;

use crate::coordinator::wall_clock;
use crate::ledger::Change;
use crate::message::{Mirror, PIECE, Request, Response};
use crate::share::{RETRY_PAUSE, Share, Trouble};

/// The last piece of a blob is answered after a sync.
const LIMIT: Duration = Duration::from_secs(30);

/// What the buddy is known to hold.
#[derive(Default)]
pub struct Mirrored {
    buddy: Option<MemberId>,
    /// Their revisions. `None` if unknown.
    steps: Option<BTreeMap<Stamp, u32>>,
    blobs: HashMap<BlobId, u64>,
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

    /// Returns once the buddy, if there must be one, has all of this member's steps, `blob` too, and
    /// knows that `committed` is done. The caller limits the wait.
    pub async fn mirror(self: &Arc<Self>, blob: Option<Blob>, committed: Option<Stamp>) {
        let mut failures = 0;
        while self.needs_buddy() {
            let mut mirrored = self.mirrored.lock().await;
            mirrored.committed.extend(committed);
            // Nobody can hold a stale copy, and an upload need not wait for a buddy to be found.
            if committed.is_some() && self.ledger(|it| it.buddy.is_none()) {
                return;
            }
            let roster = || self.ledger(|it| it.roster.as_ref().map(|it| it.epoch));
            let epoch = roster();
            let tried = tokio::select! {
                tried = self.try_mirror(&mut mirrored, blob) => tried,
                () = self.until(|| (roster() != epoch).then_some(())) => Err("a member was lost".into()),
            };
            let Err(why) = tried else {
                break;
            };
            (mirrored.steps, mirrored.blobs) = Default::default();
            drop(mirrored);
            failures += 1;
            let why = || format!("writers wait, since durability is Peer: {why}");
            self.set_trouble(Trouble::Buddy, (failures > 10).then(why));
            sleep(RETRY_PAUSE * failures.min(10)).await;
        }
        self.set_trouble(Trouble::Buddy, None);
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
        if kept.is_none() {
            self.record([Change::Buddy(Some(buddy))]);
            self.sync().await.map_err(|errno| errno.to_string())?;
        }
        if mirrored.buddy.replace(buddy) != Some(buddy) {
            (mirrored.steps, mirrored.blobs) = Default::default();
        }
        Ok(buddy)
    }

    async fn try_mirror(
        self: &Arc<Self>,
        mirrored: &mut Mirrored,
        early: Option<Blob>,
    ) -> Result<(), String> {
        let buddy = self.choose_buddy(mirrored).await?;
        if let Some(blob) = early {
            return self.send_blob(buddy, mirrored, blob).await;
        }
        // Until the answer, the buddy may hold either.
        let known = mirrored.steps.take();
        let (owner, busy, in_use, revisions, steps) = self.ledger(|ledger| {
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
            let steps: Vec<_> = pending.filter(is_new).cloned().collect();
            (
                ledger.member,
                ledger.busy.clone(),
                ledger.blobs_in_use(),
                revisions,
                steps,
            )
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
        for blob in steps.iter().filter_map(Step::blob) {
            self.send_blob(buddy, mirrored, blob).await?;
        }
        mirrored.number = wall_clock().0.max(mirrored.number + 1);
        let (number, is_whole) = (mirrored.number, known.is_none());
        let mirror = Mirror {
            owner,
            number,
            is_whole,
            is_last,
            steps,
            finished,
            busy,
        };
        match self
            .ask_within(LIMIT, buddy, &Request::Mirror(Box::new(mirror)), &[])
            .await?
            .0
        {
            Response::Done => {}
            Response::Declined { is_leaving: true } => {
                mirrored.declined.insert(buddy);
                self.record([Change::Buddy(None)]);
                return Err("the second node is leaving".into());
            }
            Response::Failed(why) => return Err(why),
            _ => return Err("the second node has lost its copy".into()),
        }
        mirrored.blobs.retain(|id, _| in_use.contains(id));
        mirrored.steps = Some(revisions);
        if is_last {
            self.record([Change::Buddy(None)]);
            mirrored.steps = None;
        }
        Ok(())
    }

    async fn send_blob(
        self: &Arc<Self>,
        buddy: MemberId,
        mirrored: &mut Mirrored,
        blob: Blob,
    ) -> Result<(), String> {
        let mut offset = match mirrored.blobs.get(&blob.id) {
            Some(&sent) if sent >= blob.size => return Ok(()),
            sent => sent.copied().unwrap_or(0),
        };
        let sealed = Arc::new(self.blobs.sealed(blob).map_err(|error| error.to_string())?);
        let read = |offset: u64| {
            let sealed = sealed.clone();
            tokio::task::spawn_blocking(move || sealed.read(offset..offset + PIECE))
        };
        let mut reading = read(offset);
        loop {
            let bytes = reading.await.map_err(std::io::Error::other).flatten();
            let bytes = bytes.map_err(|error| error.to_string())?;
            let end = offset + bytes.len() as u64;
            reading = read(end);
            let piece = Request::Piece {
                blob: blob.id,
                offset,
                is_last: end == blob.size,
            };
            self.ask_within(LIMIT, buddy, &piece, &bytes).await?;
            if end == blob.size {
                mirrored.blobs.insert(blob.id, end);
                return Ok(());
            }
            offset = end;
        }
    }
}
