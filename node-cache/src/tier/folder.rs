//! The files of a tier: `N.data` and `N.toc` for each unit. Any other name is left alone.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use larder_core::eviction::UnitId;
use parking_lot::RwLock;
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

#[derive(Clone, Copy)]
pub enum Part {
    Data,
    Toc,
}

fn file_name(unit: UnitId, part: Part) -> String {
    match part {
        Part::Data => format!("{:016x}.data", unit.0),
        Part::Toc => format!("{:016x}.toc", unit.0),
    }
}

fn unit_named(name: &str) -> Option<UnitId> {
    let unit = UnitId(u64::from_str_radix(name.split_once('.')?.0, 16).ok()?);
    let is_ours = [Part::Data, Part::Toc]
        .iter()
        .any(|&part| file_name(unit, part) == name);
    // No tier counts this high, and the next unit's number must not overflow.
    (is_ours && unit.0 < u64::MAX / 2).then_some(unit)
}

type Remake = Box<dyn Fn() -> io::Result<OwnedFd> + Send + Sync>;

pub struct Folder {
    fd: RwLock<OwnedFd>,
    remake: Option<Remake>,
}

impl Folder {
    pub fn new(folder: OwnedFd) -> Self {
        let fd = RwLock::new(folder);
        Self { fd, remake: None }
    }

    /// How to get another, if somebody who wipes the cache deletes the folder itself.
    pub fn remade_by(
        self,
        remake: impl Fn() -> io::Result<OwnedFd> + Send + Sync + 'static,
    ) -> Self {
        let remake = Some(Box::new(remake) as Remake);
        Self { remake, ..self }
    }

    /// Oldest first.
    pub fn units(&self) -> io::Result<BTreeSet<UnitId>> {
        let listing = self.open_name(".", OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut units = BTreeSet::new();
        for entry in Dir::new(listing)? {
            units.extend(entry?.file_name().to_str().ok().and_then(unit_named));
        }
        Ok(units)
    }

    /// `None` unless the kernel can open it without the disk, which takes Linux 5.12.
    pub fn open_if_known(&self, unit: UnitId, part: Part) -> Option<OwnedFd> {
        let (flags, cached) = (
            OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NOATIME,
            rustix::fs::ResolveFlags::CACHED,
        );
        rustix::fs::openat2(
            &*self.fd.read(),
            file_name(unit, part),
            flags,
            Mode::empty(),
            cached,
        )
        .ok()
    }

    /// Whether a file of the unit is gone for certain.
    pub fn lacks(&self, unit: UnitId) -> bool {
        [Part::Data, Part::Toc].into_iter().any(|part| {
            let found = rustix::fs::statat(
                &*self.fd.read(),
                file_name(unit, part),
                AtFlags::SYMLINK_NOFOLLOW,
            );
            matches!(found, Err(Errno::NOENT))
        })
    }

    pub fn open(&self, unit: UnitId, part: Part) -> io::Result<File> {
        self.open_name(&file_name(unit, part), OFlags::RDONLY)
    }

    pub fn open_to_write(&self, unit: UnitId, part: Part) -> io::Result<File> {
        self.open_name(&file_name(unit, part), OFlags::WRONLY)
    }

    /// `toc` is how the table starts, and zeros fill it up to `toc_len`.
    pub fn create(&self, unit: UnitId, toc: &[u8], toc_len: u64) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let create_data = || self.open_name(&file_name(unit, Part::Data), flags);
        match (create_data(), &self.remake) {
            (Err(error), Some(remake)) if error.kind() == io::ErrorKind::NotFound => {
                *self.fd.write() = remake()?;
                create_data()?
            }
            (created, _) => created?,
        };
        let table = self.open_name(&file_name(unit, Part::Toc), flags)?;
        table.write_all_at(toc, 0)?;
        table.set_len(toc_len)
    }

    pub fn delete(&self, unit: UnitId) -> io::Result<()> {
        for part in [Part::Toc, Part::Data] {
            match rustix::fs::unlinkat(&*self.fd.read(), file_name(unit, part), AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn open_name(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NOATIME;
        Ok(rustix::fs::openat(&*self.fd.read(), name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}

/// Reads into memory that is not cleared first, which would cost as much as the copy.
pub fn read_exactly(file: &File, at: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    while (bytes.len() as u64) < len {
        let at = at + bytes.len() as u64;
        if retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), at))? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(len as usize);
    Ok(bytes)
}

/// One call for all the chunks, so that the page cache gets large folios.
pub fn write_all(file: &File, mut at: u64, chunks: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> = chunks.iter().map(|chunk| IoSlice::new(chunk)).collect();
    let mut slices = slices.as_mut_slice();
    while !slices.is_empty() {
        match retry_on_intr(|| rustix::io::pwritev(file, slices, at))? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => {
                IoSlice::advance_slices(&mut slices, written);
                at += written as u64;
            }
        }
    }
    Ok(())
}
