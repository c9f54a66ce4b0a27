//! A node's mounts: made, left with the holders, and taken over from an earlier worker.
//!
//! A mount's own parcel is a note of the version and the snapshot's id
//! as text; and the open table's file, followed by the index's if that is in memory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use larder_core::index::Index;
use larder_core::open_mode::wants_passthrough;
use larder_keeper::Parcel;
use larder_proto::mount_point;
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::fs::{FileSystem, OpenTable};
use crate::fuse::{self, Connection, Deposit};
use crate::read::{Regional, Snapshot};
use crate::{Error, MountSpec, Node};

const KIND: &str = "snapshot";
const VERSION: u8 = 1;

/// A mount whose readers wait for [`Node::resume`] or [`Node::abandon`].
pub struct LeftMount {
    pub path: PathBuf,
    /// The device number that it and its bind mounts have.
    pub device: u64,
    /// `None` if it was too large for memory. Load it again, and check it.
    pub index: Option<Index>,
    snapshot: Vec<u8>,
    table: File,
    connection: fuse::Left,
}

impl LeftMount {
    pub fn is_of(&self, index: &Index) -> bool {
        self.snapshot == index.id().to_string().as_bytes()
    }
}

fn note(snapshot: &str) -> Vec<u8> {
    [&[VERSION], snapshot.as_bytes()].concat()
}

pub(crate) fn failed(at: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::Mount {
        path: at.to_owned(),
        cause,
    }
}

impl Node {
    pub async fn mount(&self, spec: MountSpec, at: &Path) -> Result<Mount, Error> {
        self.mount_with(spec, Regional::default(), at).await
    }

    /// A mount that reads and fills a regional store, whenever `regional` has one. It is with the
    /// holders from before this returns until it has ended.
    pub async fn mount_with(
        &self,
        mut spec: MountSpec,
        regional: Regional,
        at: &Path,
    ) -> Result<Mount, Error> {
        block_in_place(|| {
            let index = self.index_memory.take_in(&mut spec.index)?;
            let device = fuse::mount(&spec.name, at).map_err(failed(at))?;
            // Only root may register files, and offering `open` for nothing would slow everyone else.
            let passthrough = self.options.passthrough
                && wants_passthrough(spec.index.summary())
                && rustix::process::geteuid().is_root();
            let stack_depth = passthrough.then(|| self.stack_depth());
            let served = Connection::establish(device, stack_depth).and_then(|connection| {
                let table = OpenTable::open(larder_keeper::memory_file("opens")?)?;
                let files = [table.file().try_clone_to_owned()?].into_iter();
                let own = Parcel {
                    note: note(&spec.index.id().to_string()),
                    descriptors: files.chain(index.map(Into::into)).collect(),
                };
                let place = (at, mount_point::device(at)?.ok_or(io::ErrorKind::NotFound)?);
                let deposit = connection.deposit(&self.options.holders, KIND, place, own)?;
                self.serve(spec, regional, (connection, deposit), table, place)
            });
            served
                .inspect_err(|_| drop(fuse::unmount(at)))
                .map_err(failed(at))
        })
    }

    /// The mounts that an earlier worker left. Ask before making any. It blocks to check their indexes.
    pub fn left_mounts(&self) -> Vec<LeftMount> {
        let unpack = |(connection, own): (fuse::Left, Parcel)| {
            let mut files = own.descriptors.into_iter().map(File::from);
            let (Some((&VERSION, snapshot)), Some(table)) = (own.note.split_first(), files.next())
            else {
                tracing::error!(path = ?connection.path, "a newer Larder left this mount, which ends now");
                connection.abandon();
                return None;
            };
            Some(LeftMount {
                path: connection.path.clone(),
                device: connection.device,
                index: files
                    .next()
                    .and_then(|file| self.index_memory.map(&file).ok()),
                snapshot: snapshot.to_vec(),
                table,
                connection,
            })
        };
        let left = fuse::left(&self.options.holders, KIND);
        left.into_iter().filter_map(unpack).collect()
    }

    /// Serves it again. If that fails it is abandoned.
    pub async fn resume(
        &self,
        mut left: LeftMount,
        mut spec: MountSpec,
        regional: Regional,
    ) -> Result<Mount, Error> {
        block_in_place(|| {
            let path = left.path.clone();
            if !left.is_of(&spec.index) {
                self.abandon(left);
                return Err(failed(&path)(io::Error::other(
                    "its snapshot's index is lost",
                )));
            }
            spec.index = left.index.take().unwrap_or(spec.index);
            let served = left.connection.adopt().and_then(|adopted| {
                let table = OpenTable::open(left.table)?;
                self.serve(spec, regional, adopted, table, (&path, left.device))
            });
            served
                .inspect_err(|_| drop(fuse::unmount_device(&path, left.device)))
                .map_err(failed(&path))
        })
    }

    /// Unmounts it. Its readers get `ENOTCONN`, and wait no longer.
    pub fn abandon(&self, left: LeftMount) {
        left.connection.abandon();
    }

    fn serve(
        &self,
        spec: MountSpec,
        regional: Regional,
        (connection, deposit): (Connection, Deposit),
        table: OpenTable,
        (path, device): (&Path, u64),
    ) -> io::Result<Mount> {
        let may_pass_through = self.options.passthrough && connection.features().passthrough();
        let snapshot = Snapshot::open(self.cache.clone(), spec, regional, may_pass_through);
        let file_system = FileSystem::new(snapshot, connection.clone(), table, deposit);
        Ok(Mount::new(
            path,
            device,
            fuse::serve(connection, file_system)?,
        ))
    }
}

/// Dropping it leaves the mount in place.
pub struct Mount {
    path: PathBuf,
    device: u64,
    ended: watch::Receiver<()>,
}

impl Mount {
    pub(crate) fn new(path: &Path, device: u64, ended: watch::Receiver<()>) -> Self {
        let path = path.to_owned();
        Self {
            path,
            device,
            ended,
        }
    }

    /// The device number that it and its bind mounts have.
    pub fn device(&self) -> Option<u64> {
        Some(self.device)
    }

    /// Bind mounts and open files go on working for as long as a worker serves them.
    pub async fn unmount(self) -> Result<(), Error> {
        let Self { path, device, .. } = self;
        let result = block_in_place(|| fuse::unmount_device(&path, device));
        result.map_err(|cause| Error::Unmount { path, cause })
    }

    /// Waits until nothing uses the file system any more.
    pub async fn ended(&self) {
        let _ = self.ended.clone().changed().await;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_note_of_version_1_keeps_its_bytes() {
        assert_eq!(super::note("3f9c"), b"\x013f9c");
    }
}
