//! Opens what lies under a folder, and nothing else.
//!
//! Each name is opened from its parent's descriptor, never following a link. So a link that is
//! swapped in at any moment leads nowhere.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags, Stat, openat};
use rustix::io::Errno;

/// An absolute path. If it has a link in it, nothing opens.
pub(super) struct Root(pub PathBuf);

impl Root {
    fn join(&self, path: &[u8]) -> PathBuf {
        self.0.join(OsStr::from_bytes(path))
    }

    pub fn open_folder(&self, path: &[u8]) -> io::Result<OwnedFd> {
        self.open(&self.join(path), OFlags::RDONLY | OFlags::DIRECTORY)
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        for entry in Dir::new(self.open_folder(b"")?)? {
            if !matches!(entry?.file_name().to_bytes(), b"." | b"..") {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A regular file, or a link to one under the root. Anything else is not found.
    pub fn open_file(&self, path: &[u8]) -> io::Result<File> {
        let path = self.join(path);
        // Without NONBLOCK, opening a FIFO waits for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = match self.open(&path, flags) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                self.open(&path.canonicalize()?, flags)
            }
            opened => opened,
        }?;

        if !is_file(&rustix::fs::fstat(&fd)?) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(fd.into())
    }

    /// What a link leads to, if that is a regular file under the root. It is not opened for reading.
    pub fn follow(&self, link: &[u8]) -> Option<Stat> {
        let fd = self
            .open(&self.join(link).canonicalize().ok()?, OFlags::PATH)
            .ok()?;
        rustix::fs::fstat(fd).ok().filter(is_file)
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        if !path.starts_with(&self.0) || path.components().any(|c| c == Component::ParentDir) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (always, through) = (
            OFlags::NOFOLLOW | OFlags::CLOEXEC,
            OFlags::PATH | OFlags::DIRECTORY,
        );
        let mut names = path.iter();
        let last = names.next_back().unwrap_or_default();
        let mut folder = None;
        for name in names {
            folder = Some(open_in(folder, name, through | always)?);
        }
        open_in(folder, last, flags | always)
    }
}

/// The first name is `/`, which needs no parent.
fn open_in(folder: Option<OwnedFd>, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(match folder {
        Some(folder) => openat(folder, name, flags, Mode::empty()),
        None => rustix::fs::open(name, flags, Mode::empty()),
    }?)
}

pub(super) fn is_file(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
}

/// A writer can set the mtime back, but not the ctime.
pub(super) fn version(stat: &Stat) -> String {
    let (mtime, ctime) = (
        (stat.st_mtime, stat.st_mtime_nsec),
        (stat.st_ctime, stat.st_ctime_nsec),
    );
    format!("{:x}.{:x}-{:x}.{:x}", mtime.0, mtime.1, ctime.0, ctime.1)
}
