//! What a coordinator does by itself: reads the bucket, and grants the steps whose time has come.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use larder_core::live::{Books, Found, LONGEST_LINK, Loss, MAX_ENTRIES, Meta, Object};
use larder_origin::{Error, ObjectRef};
use tokio::time::sleep;

use super::{Coordinator, wall_clock};
use crate::labels;
use crate::share::Share;

const TICK: Duration = Duration::from_millis(20);
/// Between looks at what other tools have done to the bucket, while the folder is in use.
const RELIST: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(3600);
/// Members abort their own uploads. One that is this old belongs to a member that is gone.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);
const HEADS_AT_ONCE: usize = 64;

impl Coordinator {
    pub async fn run(&self, share: &Share) -> Infallible {
        self.gather(share).await;
        tokio::select! {
            never = self.keep_time(share) => never,
            never = self.relist(share) => never,
            never = sweep(share) => never,
        }
    }

    /// Every member joins before the listing, so a step is in the listing or in an account.
    async fn gather(&self, share: &Share) {
        loop {
            let is_complete = || {
                let roster = share.ledger(|ledger| ledger.roster.clone())?;
                let desk = &mut *self.desk.lock();
                let absent = roster
                    .members
                    .iter()
                    .filter(|it| !desk.accounts.contains_key(&it.id));
                let absent: Vec<_> = absent.map(|member| member.name.as_str()).take(8).collect();
                if !absent.is_empty() {
                    desk.delay = format!(
                        "the coordinator waits for {}. Check Larder there.",
                        absent.join(", ")
                    );
                }
                absent.is_empty().then(|| (roster, desk.accounts.clone()))
            };
            let Some((roster, accounts)) = self.hold(is_complete).await else {
                continue;
            };
            let listing = match list(share).await {
                Ok(listing) => listing,
                Err(why) => {
                    self.desk.lock().delay = why;
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let desk = &mut *self.desk.lock();
            // Those who came during the listing are new members, or are back from being lost.
            let late = desk
                .accounts
                .extract_if(.., |id, _| !accounts.contains_key(id));
            let late: Vec<_> = late.collect();
            let rebuild =
                || Books::rebuild(listing, accounts, &roster.lost, share.writer.longest_path());
            let (mut books, loss) = tokio::task::block_in_place(rebuild);
            late.into_iter()
                .for_each(|(member, account)| books.adopt(member, account.steps));
            desk.origin = (wall_clock().max(books.clock()), Instant::now());
            (desk.books, desk.accounts) = (Some(books), Default::default());
            if let Some(loss) = loss {
                share.notify("NodeLost", lament(&loss));
            }
            self.changed.send_replace(());
            return;
        }
    }

    async fn keep_time(&self, share: &Share) -> Infallible {
        loop {
            self.hold(|| (!self.desk.lock().books.as_ref()?.is_settled()).then_some(()))
                .await;
            let roster = share.ledger(|ledger| ledger.roster.clone());
            {
                let desk = &mut *self.desk.lock();
                let now = desk.now();
                if let (Some(books), Some(roster)) = (&mut desk.books, roster) {
                    let members: HashSet<_> = roster.members.iter().map(|it| it.id).collect();
                    for (member, _) in desk.seats.extract_if(|id, _| !members.contains(id)) {
                        books.dismiss(member, now);
                    }
                    if books.advance(now) {
                        self.changed.send_replace(());
                    }
                }
            }
            sleep(TICK).await;
        }
    }

    async fn relist(&self, share: &Share) -> Infallible {
        let (mut pause, mut listed) = (RELIST, Instant::now());
        loop {
            sleep(pause).await;
            let settled_at = || {
                let desk = self.desk.lock();
                desk.books
                    .as_ref()
                    .filter(|it| it.is_settled())
                    .map(Books::clock)
            };
            let (Some(before), true) = (settled_at(), self.desk.lock().last_use > listed) else {
                continue;
            };
            listed = Instant::now();
            if let Ok(listing) = list(share).await
                && let Some(books) = &mut self.desk.lock().books
                && books.clock() == before
            {
                tokio::task::block_in_place(|| books.refresh(listing));
            }
            pause = RELIST.max(listed.elapsed() * 20);
        }
    }

    pub(super) async fn describe(&self, share: &Share, objects: Vec<Object>) -> Result<(), Error> {
        let describe = |object: Object| async move {
            let meta = meta_of(share, &object).await?;
            let desk = &mut *self.desk.lock();
            let now = desk.now();
            match (&mut desk.books, meta) {
                (Some(books), Some(meta)) => books.describe(&object, meta),
                (Some(books), None) => books.forget(&object, now),
                (None, _) => {}
            }
            Ok(())
        };
        stream::iter(objects)
            .map(Ok)
            .try_for_each_concurrent(HEADS_AT_ONCE, describe)
            .await
    }
}

async fn meta_of(share: &Share, object: &Object) -> Result<Option<Meta>, Error> {
    let Some((listed, labels)) = share.writer.head(&object.path).await? else {
        return Ok(None);
    };
    let (mut meta, is_link) = labels::parse(&labels, listed.mtime);
    if is_link && listed.size <= LONGEST_LINK as u64 {
        let (path, size, version) = (listed.path.into_bytes(), listed.size, listed.version);
        let mut download = share.writer.source().read(
            ObjectRef {
                path,
                size,
                version,
            },
            0..size,
        );
        let mut target = Vec::new();
        while let Some(bytes) = download.next().await? {
            target.extend_from_slice(&bytes);
        }
        meta.link = String::from_utf8(target).ok();
    }
    Ok(Some(meta))
}

async fn list(share: &Share) -> Result<Vec<Found>, String> {
    let (mut listing, too_many) = (Vec::new(), tokio::sync::Notify::new());
    let listed = share.writer.list(|it| match listing.len() < MAX_ENTRIES {
        true => listing.push(Found {
            object: Object {
                path: it.path,
                version: it.version,
            },
            size: it.size,
            mtime: it.mtime,
        }),
        false => too_many.notify_one(),
    });
    tokio::select! {
        biased;
        () = too_many.notified() => {}
        listed = listed => listed.map_err(|error| error.to_string())?,
    }
    match listing.len() < MAX_ENTRIES {
        true => Ok(listing),
        false => Err(format!(
            "the prefix holds {MAX_ENTRIES} objects or more, too many for a writable folder. Write to a longer prefix."
        )),
    }
}

async fn sweep(share: &Share) -> Infallible {
    loop {
        let own = share.ledger(|ledger| ledger.uploads.keys().cloned().collect());
        match share.writer.sweep(ABANDONED, &own).await {
            Ok(0) => {}
            Ok(count) => tracing::info!("aborted {count} abandoned multipart uploads"),
            Err(error) => tracing::warn!("cannot sweep abandoned multipart uploads: {error}"),
        }
        sleep(SWEEP).await;
    }
}

fn lament(Loss { set_aside, dropped }: &Loss) -> String {
    let examples: Vec<_> = set_aside
        .iter()
        .take(3)
        .map(|path| format!(" {path:?}"))
        .collect();
    format!(
        "a node was lost while it had files to upload. Of what waited for them, {} files go to \
         lost+found/{}, and {dropped} deletes and renames are dropped. Resume from the last whole \
         checkpoint. With durability Peer, another node would have finished the upload.",
        set_aside.len(),
        examples.join(",")
    )
}
