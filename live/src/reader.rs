//! Reads one version of a file from wherever it is by now: this node, its writer's, or the bucket.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::BoxFuture;
use larder_core::live::{Answer, Content, Object, Query, Stat};
use larder_origin::{ObjectRef, Source};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::time::sleep;

use crate::blobs::Sealed;
use crate::message::{PIECE, Request};
use crate::share::{PATIENCE, RETRY_PAUSE, Share};

const HOLDER_LIMIT: Duration = Duration::from_secs(10);
/// For a rename or a chmod, which has replaced the object, to be reported.
const MOVE_TIME: Duration = Duration::from_secs(5);

/// Gives a range of an object of the given size, or `None` if it is gone or has been waited for enough.
pub type Archive =
    Arc<dyn Fn(Object, u64, Range<u64>) -> BoxFuture<'static, Option<Bytes>> + Send + Sync>;

/// An archive with no cache.
pub fn straight_from(source: Source) -> Archive {
    Arc::new(move |Object { path, version }, size, range| {
        let mut download = source.read(
            ObjectRef {
                path: path.into_bytes(),
                size,
                version,
            },
            range,
        );
        let reading = async move {
            let mut all = BytesMut::new();
            while let Some(bytes) = download.next().await.ok()? {
                all.extend_from_slice(&bytes);
            }
            Some(all.freeze())
        };
        reading.boxed()
    })
}

pub struct Reader {
    share: Arc<Share>,
    path: String,
    stat: Mutex<Stat>,
    /// Open, so that it stays readable when the file is replaced or deleted.
    local: Option<Arc<Sealed>>,
}

impl Reader {
    pub(crate) fn new(share: Arc<Share>, path: &str, stat: Stat) -> Self {
        let staged = stat.content.as_ref().and_then(|content| content.staged);
        // A buddy has the bytes too.
        let local = staged
            .and_then(|(_, blob)| share.blobs.sealed(blob).ok())
            .map(Arc::new);
        Self {
            share,
            path: path.to_owned(),
            stat: Mutex::new(stat),
            local,
        }
    }

    /// What there is of `range`. `ESTALE` if the file has been replaced or deleted, and its bytes with it.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, Errno> {
        let size = self.stat.lock().size();
        let mut range = range.start.min(size)..range.end.min(size);
        let mut parts = Vec::new();
        while !range.is_empty() {
            let end = range.end.min(range.start + PIECE);
            parts.push(self.piece(range.start..end).await?);
            range.start = end;
        }
        Ok(match parts.as_slice() {
            [only] => only.clone(),
            parts => parts.concat().into(),
        })
    }

    async fn piece(&self, range: Range<u64>) -> Result<Bytes, Errno> {
        let (began, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            let stat = self.stat.lock().clone();
            let content = stat.content.as_ref().ok_or(Errno::ISDIR)?;
            if let Some(bytes) = self.fetch(content, &range).await
                && bytes.len() as u64 == range.end - range.start
            {
                return Ok(bytes);
            }
            sleep(pause).await;
            pause = (pause + RETRY_PAUSE).min(Duration::from_secs(1));
            let locate = Query::Locate {
                content: content.id,
                path: self.path.clone(),
            };
            let found = match self.share.query(locate).await? {
                Ok(Answer::Stat(found)) if found.has_same_content(&stat) => found,
                _ => return Err(Errno::STALE),
            };
            // The archive has waited for the bucket already. A writer's node may be restarting.
            let limit = if content.object.is_some() {
                MOVE_TIME
            } else {
                PATIENCE
            };
            if found.content == stat.content && began.elapsed() > limit && pause > RETRY_PAUSE * 5 {
                return Err(Errno::IO);
            }
            *self.stat.lock() = found;
        }
    }

    async fn fetch(&self, content: &Content, range: &Range<u64>) -> Option<Bytes> {
        if let Some(local) = self.local.clone() {
            let range = range.clone();
            if let Ok(Ok(bytes)) = tokio::task::spawn_blocking(move || local.read(range)).await {
                return Some(bytes);
            }
        }
        // The tiers and peers spread a restore that the one writer's node could not serve.
        if let Some(object) = content.object.clone() {
            let archive = self.share.archive.read().clone();
            if let Some(bytes) = archive(object, content.size, range.clone()).await {
                return Some(bytes);
            }
        }
        let (holder, blob) = content.staged?;
        let request = Request::Read(blob, range.clone());
        Some(
            self.share
                .ask_within(HOLDER_LIMIT, holder, &request, &[])
                .await
                .ok()?
                .1,
        )
    }
}
