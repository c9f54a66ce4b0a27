//! Registers a cache file with the kernel, which then reads it without asking the daemon.
#![allow(unsafe_code, reason = "these two ioctls have no safe wrapper")]

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;
use rustix::ioctl::{self, Ioctl, IoctlOutput, Opcode, Setter, opcode};

use super::Connection;
use super::abi::BackingMap;

const FUSE_IOCTL_GROUP: u8 = 229;
const CLOSE: Opcode = opcode::write::<u32>(FUSE_IOCTL_GROUP, 2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackingId(pub u32);

struct Open(BackingMap);

// SAFETY: FUSE_DEV_IOC_BACKING_OPEN only reads one `fuse_backing_map`, and returns the id.
unsafe impl Ioctl for Open {
    type Output = BackingId;

    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        opcode::write::<BackingMap>(FUSE_IOCTL_GROUP, 1)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        (&raw mut self.0).cast()
    }

    unsafe fn output_from_ptr(id: IoctlOutput, _: *mut c_void) -> Result<BackingId> {
        Ok(BackingId(id as u32))
    }
}

impl Connection {
    /// The kernel keeps the file open, so `file` may be closed afterwards.
    pub(crate) fn open_backing(&self, file: BorrowedFd<'_>) -> Result<BackingId> {
        let map = BackingMap {
            fd: file.as_raw_fd(),
            ..BackingMap::default()
        };
        // SAFETY: the device is /dev/fuse, for which `Open` is right.
        unsafe { ioctl::ioctl(self.device(), Open(map)) }
    }

    pub(crate) fn close_backing(&self, id: BackingId) -> Result<()> {
        // SAFETY: on /dev/fuse, FUSE_DEV_IOC_BACKING_CLOSE only reads one `u32`.
        unsafe { ioctl::ioctl(self.device(), Setter::<CLOSE, u32>::new(id.0)) }
    }
}
