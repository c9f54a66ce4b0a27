//! Streams indexes to nodes, and takes lost ones back from them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use larder_core::index::Index;
use larder_core::{ByteSize, SnapshotId};
use larder_proto::operator as wire;
use tokio::io::AsyncReadExt;
use tonic::{Status, Streaming};

use super::Service;
use super::auth::Node;
use crate::catalog::{Key, Shelf};
use crate::context::Context;

const CHUNK_BYTES: u64 = 256 << 10;
const MAX_UPLOAD_BYTES: u64 = 8 << 30;
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

pub type Chunks = BoxStream<'static, Result<wire::IndexChunk, Status>>;

impl Service {
    pub(super) async fn send_index(
        &self,
        node: &Node,
        request: wire::GetIndexRequest,
    ) -> Result<Chunks, Status> {
        let snapshot = request.snapshot.unwrap_or_default();
        let id = parse_id(&snapshot.id)?;
        let pods = request.pod.as_slice();
        let Some(dataset) = self.readable_or_assigned(node, &snapshot, pods).await? else {
            return Err(match request.pod {
                Some(_) => Status::permission_denied(
                    "the Dataset or the pod was deleted while the volume was being mounted. Make it again.",
                ),
                None if self.cx.caches.has_bearings() => Status::permission_denied(format!(
                    "no DatasetCache has work on the snapshot {id} for this node."
                )),
                None => Status::unavailable("the operator has just started."),
            });
        };
        let key = Shelf::of(&dataset).key(id);
        let Some((file, size)) = self.cx.catalog.read(key).await else {
            self.cx.wake(&dataset);
            let message = format!("the index of the snapshot {id} is being recovered.");
            return Err(Status::unavailable(message));
        };
        let download = Download {
            cx: self.cx.clone(),
            hasher: blake3::Hasher::new(),
            key,
            file,
            size,
        };
        Ok(futures::stream::try_unfold(download, Download::next).boxed())
    }

    pub(super) async fn receive_index(
        &self,
        mut stream: Streaming<wire::PutIndexRequest>,
    ) -> Result<(), Status> {
        let mut message = next(&mut stream).await?;
        let id = parse_id(message.as_ref().map_or("", |first| &first.id))?;
        let size = message
            .iter()
            .flat_map(|first| &first.chunk)
            .map(|chunk| chunk.total_size)
            .sum();
        let wanted = || {
            let wanted = self.cx.recovery.arriving(id, Instant::now());
            let unwanted = || Status::failed_precondition(format!("the index {id} is not wanted."));
            wanted.then_some(()).ok_or_else(unwanted)
        };
        wanted()?;
        let _turn = self.uploads.acquire().await;
        let mut bytes = Vec::new();
        if size > MAX_UPLOAD_BYTES || bytes.try_reserve_exact(size as usize).is_err() {
            let message = format!(
                "an index of {} is too large to take back.",
                ByteSize::new(size)
            );
            return Err(Status::invalid_argument(message));
        }
        let _room = self.cx.listings.memory.hold(size).ok_or_else(|| {
            let size = ByteSize::new(size);
            Status::resource_exhausted(format!(
                "the operator has no memory for an index of {size}."
            ))
        })?;
        let damaged =
            || Status::invalid_argument(format!("the bytes are not those of the index {id}."));
        while let Some(request) = message {
            wanted()?;
            let data = request.chunk.unwrap_or_default().data;
            if (bytes.len() + data.len()) as u64 > size {
                return Err(damaged());
            }
            bytes.extend_from_slice(&data);
            message = next(&mut stream).await?;
        }
        let opened = tokio::task::spawn_blocking(|| Index::open(bytes.into()).ok()).await;
        let index = opened
            .ok()
            .flatten()
            .filter(|index| index.id() == id)
            .ok_or_else(damaged)?;
        for key in self.cx.recovery.places(id) {
            self.cx.catalog.put(key, &index).await?;
        }
        tracing::info!(%id, "an index was recovered from a node");
        self.cx.metrics.indexes_recovered.inc();
        Ok(())
    }
}

struct Download {
    cx: Arc<Context>,
    key: Key,
    file: tokio::fs::File,
    size: u64,
    hasher: blake3::Hasher,
}

impl Download {
    async fn next(mut self) -> Result<Option<(wire::IndexChunk, Self)>, Status> {
        let left = self.size - self.hasher.count();
        if left == 0 {
            return Ok(None);
        }
        let mut data = vec![0; left.min(CHUNK_BYTES) as usize];
        let read = self.file.read_exact(&mut data).await;
        self.hasher.update(&data);
        let id = self.key.id.to_string();
        // A file that rots after its first check would otherwise fail every mount for ever.
        let rotten = left <= CHUNK_BYTES && !self.hasher.finalize().to_hex().starts_with(&id);
        if read.is_err() || rotten {
            self.cx.catalog.distrust(self.key);
            let message =
                format!("the index of the snapshot {id} is damaged, and is being recovered.");
            return Err(Status::unavailable(message));
        }
        let chunk = wire::IndexChunk {
            data: data.into(),
            total_size: self.size,
        };
        Ok(Some((chunk, self)))
    }
}

async fn next(
    stream: &mut Streaming<wire::PutIndexRequest>,
) -> Result<Option<wire::PutIndexRequest>, Status> {
    let message = tokio::time::timeout(CHUNK_TIMEOUT, stream.message()).await;
    message.map_err(|_| Status::unavailable("the upload of the index stalled."))?
}

fn parse_id(text: &str) -> Result<SnapshotId, Status> {
    text.parse::<SnapshotId>()
        .map_err(|error| Status::invalid_argument(error.to_string()))
}
