//! Why a node cannot start or mount.

use std::io;
use std::path::{Path, PathBuf};

use larder_core::index::IndexError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use {path:?} as the cache folder: {cause}. Choose a writable folder on a local disk."
    )]
    CacheDir { path: PathBuf, cause: io::Error },
    #[error("another Larder uses the cache folder {0:?}. Stop it, or choose another folder.")]
    CacheDirInUse(PathBuf),
    #[error(
        "cannot set up the memory tier: {0}. Make /dev/shm writable, or set the memory size to 0."
    )]
    MemoryTier(io::Error),
    #[error("cannot mount on {path:?}: {cause}.")]
    Mount { path: PathBuf, cause: io::Error },
    #[error("cannot unmount {path:?}: {cause}.")]
    Unmount { path: PathBuf, cause: io::Error },
    #[error("cannot map a snapshot index: {0}. Check the disk of the cache folder.")]
    MapIndex(io::Error),
    #[error(transparent)]
    Index(#[from] IndexError),
}

impl Error {
    pub(crate) fn cache_dir(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        Self::CacheDir { path, cause }
    }
}
