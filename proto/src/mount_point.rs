//! How the CSI plugin and the daemon tell and undo a mount. Nothing here sends the mounted file
//! system a request, so none of it fails or hangs on a FUSE mount whose server is dead or frozen.

use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

/// More mounts than anything but a fault would stack on one folder.
const MAX_STACKED: usize = 1024;

/// The `st_dev` of `path`, which a bind mount shares with its source. `None` if there is no `path`.
pub fn device(path: &Path) -> io::Result<Option<u64>> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    match statx(CWD, path, flags, StatxFlags::TYPE) {
        Ok(found) => Ok(Some(makedev(found.stx_dev_major, found.stx_dev_minor))),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Detaches every mount on `path`, if there is any. Files that are open stay so.
pub fn detach(path: &Path) -> io::Result<()> {
    for _ in 0..MAX_STACKED {
        match unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        }
    }
    Err(Errno::BUSY.into())
}

/// Detaches every mount on `path`, and removes the empty folder beneath, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    detach(path)?;
    match fs::remove_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
