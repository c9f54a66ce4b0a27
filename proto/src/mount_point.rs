//! How the CSI plugin and the daemon tell and undo a mount. Nothing here sends the mounted file
//! system a request, so none of it fails or hangs on a FUSE mount whose server is dead or frozen.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::control::FILE_SYSTEM_TYPE;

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

/// One of Larder's mounts, or a bind of it.
#[derive(Debug, PartialEq)]
pub struct Listed {
    pub path: PathBuf,
    pub device: u64,
    /// The Dataset's name.
    pub label: String,
}

/// Those in this process's mount table, living or dead.
pub fn list() -> io::Result<Vec<Listed>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let table = String::from_utf8_lossy(&table);
    Ok(table.lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Listed> {
    let (mount, file_system) = line.split_once(" - ")?;
    let file_system = file_system
        .strip_prefix(FILE_SYSTEM_TYPE)?
        .strip_prefix(' ')?;
    let mut fields = mount.split(' ');
    let (major, minor) = fields.nth(2)?.split_once(':')?;
    let escapes = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    let unescape = |text: String, (code, plain)| text.replace::<&str>(code, plain);
    let path = escapes.into_iter().fold(fields.nth(1)?.into(), unescape);
    Some(Listed {
        path: path.into(),
        device: makedev(major.parse().ok()?, minor.parse().ok()?),
        label: file_system.split(' ').next()?.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_larders_lines_of_the_mount_table_are_read() {
        let line = r"36 35 0:52 /sub /a\040b ro shared:7 - fuse.larder cats ro,user_id=0";
        let expected = Listed {
            path: "/a b".into(),
            device: makedev(0, 52),
            label: "cats".into(),
        };
        assert_eq!(parse(line), Some(expected));
        assert_eq!(parse(&line.replace("larder", "sshfs")), None);
    }
}
