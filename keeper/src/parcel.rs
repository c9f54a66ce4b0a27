//! What a holder holds, and the files in memory that carry more than a note can.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, SealFlags};

#[derive(Debug, Default)]
pub struct Parcel {
    /// Up to 32 KiB.
    pub note: Vec<u8>,
    /// Up to 16.
    pub descriptors: Vec<OwnedFd>,
}

impl Parcel {
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        let descriptors = self.descriptors.iter().map(OwnedFd::try_clone);
        Ok(Self {
            note: self.note.clone(),
            descriptors: descriptors.collect::<io::Result<_>>()?,
        })
    }
}

/// An empty file that no disk backs. `label` shows in `/proc/PID/fd`.
pub fn memory_file(label: &str) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    Ok(rustix::fs::memfd_create(format!("larder-{label}"), flags)?.into())
}

/// A [`memory_file`] that nobody can change or cut.
pub fn sealed(label: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = memory_file(label)?;
    file.write_all(bytes)?;
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    rustix::fs::fcntl_add_seals(&file, seals)?;
    Ok(file)
}
