//! The folders that the two tiers live in.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use larder_keeper::{Holders, Parcel};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::folder::Folder;
use crate::Error;

const OVERLAYFS: u64 = 0x794c_7630;

/// `blocks` in the cache folder, locked against other daemons.
pub struct DiskHome {
    cache_dir: PathBuf,
    /// `None` if the disk was lost or hung at the start.
    folder: Option<File>,
    stack_depth: u32,
}

impl DiskHome {
    /// Fails unless the folder can be written to.
    pub fn open(cache_dir: &Path) -> Result<Self, Error> {
        let home = Self::lock(cache_dir)?;
        let tried = tempfile::tempfile_in(cache_dir.join("blocks"));
        tried.map_err(|source| Error::cache_dir(cache_dir, source))?;
        Ok(home)
    }

    /// Whatever has become of the disk. Fails only if another daemon has the folder.
    pub fn open_any(cache_dir: &Path, patience: Duration) -> Result<Self, Error> {
        let (path, (answer, answered)) = (cache_dir.to_owned(), std::sync::mpsc::channel());
        tokio::task::spawn_blocking(move || drop(answer.send(Self::lock(&path))));
        match answered.recv_timeout(patience) {
            Ok(opened @ (Ok(_) | Err(Error::CacheDirInUse(_)))) => return opened,
            Ok(Err(error)) => tracing::warn!("{error}"),
            Err(_) => {}
        }
        Ok(Self::lost(cache_dir))
    }

    /// Its tier takes the folder once it can be had.
    pub fn lost(cache_dir: &Path) -> Self {
        Self {
            cache_dir: cache_dir.to_owned(),
            folder: None,
            stack_depth: 1,
        }
    }

    fn lock(cache_dir: &Path) -> Result<Self, Error> {
        let unusable = |source| Error::cache_dir(cache_dir, source);
        let path = cache_dir.join("blocks");
        // Other users of the machine have no right to these bytes.
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        let folder = created.and_then(|()| File::open(&path)).map_err(unusable)?;
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::CacheDirInUse(cache_dir.into())),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        let kind = rustix::fs::fstatfs(&folder).map(|usage| usage.f_type as u64);
        Ok(Self {
            cache_dir: cache_dir.to_owned(),
            folder: Some(folder),
            stack_depth: if kind == Ok(OVERLAYFS) { 2 } else { 1 },
        })
    }

    pub fn folder(&self) -> io::Result<Folder> {
        let cache_dir = self.cache_dir.clone();
        let remake = move || {
            let home = cache_dir.is_dir().then(|| Self::lock(&cache_dir));
            let home = home.transpose().map_err(io::Error::other)?;
            let folder = home.and_then(|home| home.folder);
            Ok(folder.ok_or(io::ErrorKind::NotFound)?.into())
        };
        let folder = self.folder.as_ref().map(File::try_clone).transpose()?;
        let folder = folder.map_or_else(Folder::default, |it| Folder::new(it.into()));
        Ok(folder.remade_by(remake))
    }

    /// How many file systems the mount is stacked on when it passes a file of this tier through.
    /// The kernel allows two, so asking for no more than is needed lets users put an overlay on top.
    pub fn stack_depth(&self) -> u32 {
        self.stack_depth
    }
}

const MEMORY_PARCEL: &str = "tier/memory";

/// The version, and the size.
fn memory_note(size: u64) -> Vec<u8> {
    [&[1][..], &size.to_le_bytes()].concat()
}

/// A tmpfs that is gone when the daemon and its holders are.
pub struct MemoryHome {
    folder: OwnedFd,
    /// Set if the folder has a name, which must be removed.
    path: Option<PathBuf>,
}

impl MemoryHome {
    /// The one that an earlier worker left with `holders`, unless the size has changed. The lock on
    /// `disk` makes the fallback's name ours alone.
    pub fn open(size: u64, disk: &DiskHome, holders: &Holders) -> io::Result<Self> {
        let name = match disk.folder.as_ref().and_then(|it| it.metadata().ok()) {
            Some(owner) => format!("larder-{:x}-{:x}", owner.dev(), owner.ino()),
            None => format!("larder-{}", std::process::id()),
        };
        let path = Path::new("/dev/shm").join(name);
        let note = memory_note(size);
        let left = holders.get(MEMORY_PARCEL).filter(|left| left.note == note);
        let is_there = |folder: &OwnedFd| rustix::fs::fstat(folder).is_ok_and(|it| it.st_nlink > 0);
        if let Some(folder) = left
            .and_then(|mut left| left.descriptors.pop())
            .filter(is_there)
        {
            let path = path.exists().then_some(path);
            return Ok(Self { folder, path });
        }
        let home = match private_tmpfs(size) {
            Ok(folder) => Self { folder, path: None },
            Err(_) => {
                // What a killed daemon left. If it is somebody else's, creating it fails.
                let _ = std::fs::remove_dir_all(&path);
                DirBuilder::new().mode(0o700).create(&path)?;
                let folder = File::open(&path)?.into();
                Self {
                    folder,
                    path: Some(path),
                }
            }
        };
        let descriptors = vec![home.folder.try_clone()?];
        holders.put(MEMORY_PARCEL, Parcel { note, descriptors });
        Ok(home)
    }

    /// For a node that has no memory tier any more.
    pub fn give_up(holders: &Holders) {
        holders.remove(MEMORY_PARCEL);
    }

    pub fn folder(&self) -> io::Result<Folder> {
        self.folder.try_clone().map(Folder::new)
    }

    /// A write into a hole of a file may take a whole huge page.
    pub const GRANULE: u64 = 2 << 20;
}

impl Drop for MemoryHome {
    fn drop(&mut self) {
        if let Some(path) = &self.path
            && let Err(error) = std::fs::remove_dir_all(path)
        {
            tracing::warn!(?path, %error, "cannot remove the memory tier");
        }
    }
}

/// Needs privilege. It is mounted nowhere, so not even `kill -9` leaks it.
fn private_tmpfs(size: u64) -> rustix::io::Result<OwnedFd> {
    let config = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&config, "size", size.to_string())?;
    rustix::mount::fsconfig_set_string(&config, "mode", "700")?;
    // Huge pages make mappings of passed-through files many times faster, where the kernel has them.
    let _ = rustix::mount::fsconfig_set_string(&config, "huge", "within_size");
    rustix::mount::fsconfig_create(&config)?;
    rustix::mount::fsmount(
        &config,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::empty(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_memory_tiers_note_of_version_1_keeps_its_bytes() {
        assert_eq!(super::memory_note(0x0302), [1, 2, 3, 0, 0, 0, 0, 0, 0]);
    }
}
