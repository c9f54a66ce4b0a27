//! The indexes that this node holds: a file each, named after its id. They outlive their mounts, to
//! spare the next pod a download and to give back to an operator that has lost them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::SystemTime;

use bytes::Bytes;
use futures::stream::{Stream, TryStreamExt, try_unfold};
use larder_core::SnapshotId;
use larder_core::index::Index;
use larder_origin::Body;
use larder_proto::operator::GetIndexRequest;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::Error;
use super::operator::Operator;
use crate::{INDEX_MEMORY, map_index};

/// Bounds on the indexes that no mount and no Task uses.
const MAX_IDLE_BYTES: u64 = 1 << 30;
const MAX_IDLE_COUNT: usize = 256;
/// Above what the most files that a snapshot may have would take.
const MAX_INDEX_SIZE: u64 = 64 << 30;
const PARTIAL_PREFIX: &str = "partial-";

pub struct Indexes {
    dir: PathBuf,
}

struct Idle {
    id: SnapshotId,
    size: u64,
    last_use: SystemTime,
}

impl Indexes {
    /// A broken disk must not keep the daemon from the mounts that wait for it.
    pub fn open(dir: PathBuf) -> Self {
        if let Err(error) = prepare(&dir).map_err(Error::file(&dir)) {
            warn!("{error}");
        }
        Self { dir }
    }

    pub fn cache_dir(&self) -> &std::path::Path {
        self.dir.parent().unwrap_or(&self.dir)
    }

    /// The index, if it is here and whole. A damaged one is deleted.
    pub async fn load(&self, id: SnapshotId) -> Option<Index> {
        let path = self.dir.join(id.to_string());
        let load = move || {
            verify(&File::open(&path).ok()?, id)
                .inspect_err(|error| {
                    warn!(?path, "deleting a stored index: {error}");
                    let _ = fs::remove_file(&path);
                })
                .ok()
        };
        spawn_blocking(load).await.ok()?
    }

    /// Into memory, if the disk does not take it.
    pub async fn download(
        &self,
        id: SnapshotId,
        wish: GetIndexRequest,
        operator: &Operator,
    ) -> Result<Index, Error> {
        match self
            .receive(id, Self::pieces(wish.clone(), operator).await?)
            .await
        {
            Err(error @ Error::File { .. }) => {
                warn!("{error}");
                let file = larder_keeper::memory_file("index").map_err(|_| error.clone())?;
                let pieces = Self::pieces(wish, operator).await?;
                self.fill(file, id, pieces, (INDEX_MEMORY as u64, error))
                    .await
            }
            result => result,
        }
    }

    async fn pieces(
        wish: GetIndexRequest,
        operator: &Operator,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>>, Error> {
        let chunks = operator.get_index(wish).await?;
        let pieces = try_unfold((chunks, 0), move |(mut chunks, before)| async move {
            let Some(chunk) = operator.next_chunk(&mut chunks).await? else {
                return Ok(None);
            };
            match before + chunk.data.len() as u64 {
                received if received > chunk.total_size => Err(Error::Malformed("index size")),
                received => Ok(Some((chunk.data, (chunks, received)))),
            }
        });
        Ok(pieces)
    }

    /// From the Region's store.
    pub async fn copy(&self, id: SnapshotId, body: Body) -> Result<Index, Error> {
        let pieces = try_unfold(body, |mut body| async move {
            Ok(body.next().await?.map(|piece| (piece, body)))
        });
        self.receive(id, pieces).await
    }

    /// No `fsync`: each load checks the hash, and so finds what a power cut has torn.
    async fn receive(
        &self,
        id: SnapshotId,
        pieces: impl Stream<Item = Result<Bytes, Error>>,
    ) -> Result<Index, Error> {
        let failed = Error::file(&self.dir);
        // Somebody may have wiped the cache folder.
        make_folder(&self.dir).map_err(&failed)?;
        let partial = NamedTempFile::with_prefix_in(PARTIAL_PREFIX, &self.dir).map_err(&failed)?;
        let (file, partial) = partial.into_parts();
        let limit = (MAX_INDEX_SIZE, Error::Malformed("index size"));
        let index = self.fill(file, id, pieces, limit).await?;
        let kept = partial.persist(self.dir.join(id.to_string()));
        kept.map_err(|cause| failed(cause.into()))?;
        Ok(index)
    }

    async fn fill(
        &self,
        file: File,
        id: SnapshotId,
        pieces: impl Stream<Item = Result<Bytes, Error>>,
        (max_size, too_large): (u64, Error),
    ) -> Result<Index, Error> {
        let failed = Error::file(&self.dir);
        let mut file = tokio::fs::File::from_std(file);
        let (mut pieces, mut received) = (pin!(pieces), 0);
        while let Some(piece) = pieces.try_next().await? {
            received += piece.len() as u64;
            if received > max_size {
                return Err(too_large);
            }
            file.write_all(&piece).await.map_err(&failed)?;
        }
        file.flush().await.map_err(&failed)?;
        let file = file.into_std().await;
        let index = spawn_blocking(move || verify(&file, id)).await;
        index.map_err(|cause| failed(cause.into()))?
    }

    /// Deletes the idle indexes that are over the bounds, and names those that stay.
    pub async fn prune(&self, in_use: HashSet<SnapshotId>) -> Result<Vec<SnapshotId>, Error> {
        let dir = self.dir.clone();
        let held = spawn_blocking(move || prune(&dir, &in_use)).await;
        held.unwrap_or_else(|cause| Err(cause.into()))
            .map_err(Error::file(&self.dir))
    }
}

fn make_folder(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Makes the folder, or clears it of downloads that a crash cut short.
fn prepare(dir: &Path) -> io::Result<()> {
    make_folder(dir)?;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name.to_string_lossy().starts_with(PARTIAL_PREFIX) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn verify(file: &File, id: SnapshotId) -> Result<Index, Error> {
    let cause = match map_index(file) {
        Ok(index) if index.id() == id => return Ok(index),
        Ok(index) => format!("its hash is {}", index.id()),
        Err(error) => error.to_string(),
    };
    Err(Error::BadIndex { id, cause })
}

fn prune(dir: &Path, in_use: &HashSet<SnapshotId>) -> io::Result<Vec<SnapshotId>> {
    let (mut held, mut idle) = (Vec::new(), Vec::new());
    make_folder(dir)?;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let id = entry.file_name().to_string_lossy().parse();
        let (Ok(id), Ok(metadata)) = (id, entry.metadata()) else {
            continue;
        };
        held.push(id);
        if in_use.contains(&id) {
            // The time only ranks it, once it is idle.
            let _ = File::open(entry.path()).and_then(|file| file.set_modified(SystemTime::now()));
        } else {
            let (size, last_use) = (metadata.len(), metadata.modified()?);
            idle.push(Idle { id, size, last_use });
        }
    }
    for id in victims(idle, MAX_IDLE_BYTES, MAX_IDLE_COUNT) {
        fs::remove_file(dir.join(id.to_string()))?;
        held.retain(|other| *other != id);
    }
    Ok(held)
}

/// Keeps the most recently used that fit. One that is too large displaces no other.
fn victims(mut idle: Vec<Idle>, mut bytes: u64, mut count: usize) -> Vec<SnapshotId> {
    idle.sort_by_key(|index| Reverse(index.last_use));
    let mut victims = Vec::new();
    for index in idle {
        if count > 0 && index.size <= bytes {
            count -= 1;
            bytes -= index.size;
        } else {
            victims.push(index.id);
        }
    }
    victims
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn id(number: usize) -> SnapshotId {
        SnapshotId::of(&number.to_le_bytes())
    }

    #[test]
    fn the_longest_idle_go_first() {
        // Sizes from the oldest to the newest, with room for 3 indexes and 10 bytes.
        let cases: [(&[u64], &[usize]); 4] = [
            (&[3, 3, 4], &[]),
            (&[3, 4, 4], &[0]),
            (&[1, 1, 1, 1, 1], &[1, 0]),
            (&[5, 5, 11], &[2]),
        ];
        for (sizes, expected) in cases {
            let idle = sizes.iter().enumerate().map(|(at, &size)| Idle {
                id: id(at),
                size,
                last_use: SystemTime::UNIX_EPOCH + Duration::from_secs(at as u64),
            });
            let expected: Vec<_> = expected.iter().copied().map(id).collect();
            assert_eq!(victims(idle.collect(), 10, 3), expected, "{sizes:?}");
        }
    }

    #[tokio::test]
    async fn only_idle_indexes_and_cut_downloads_are_deleted() {
        let dir = tempfile::tempdir().unwrap();
        for name in [id(0).to_string(), id(1).to_string(), "partial-x".into()] {
            let file = File::create(dir.path().join(name)).unwrap();
            file.set_len(MAX_IDLE_BYTES + 1).unwrap();
        }
        let indexes = Indexes::open(dir.path().to_owned());
        assert_eq!(indexes.prune([id(1)].into()).await.unwrap(), [id(1)]);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
