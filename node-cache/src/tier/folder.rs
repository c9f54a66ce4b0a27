//! The files of a tier: `N.data` and `N.toc` for each unit. Any other name is left alone.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use larder_core::disk::{Space, Supply};
use larder_core::eviction::UnitId;
use parking_lot::RwLock;
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, StatVfsMountFlags};
use rustix::io::{Errno, retry_on_intr};

const TMPFS: u64 = 0x0102_1994;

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

#[derive(Default)]
pub struct Folder {
    /// Never locked across I/O, which may hang. `None` until a lost disk is back.
    fd: RwLock<Option<Arc<OwnedFd>>>,
    remake: Option<Remake>,
}

impl Folder {
    pub fn new(folder: OwnedFd) -> Self {
        let fd = RwLock::new(Some(Arc::new(folder)));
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

    fn fd(&self) -> io::Result<Arc<OwnedFd>> {
        self.fd.read().clone().ok_or_else(|| Errno::NODEV.into())
    }

    /// Fails if the folder's path still leads to this one.
    pub fn remake(&self) -> io::Result<()> {
        let remake = self.remake.as_ref().ok_or(Errno::NOENT)?;
        let new = Arc::new(remake()?);
        let _old = self.fd.write().replace(new);
        Ok(())
    }

    /// Also whether the file system is read-only.
    pub fn space(&self) -> io::Result<(Space, bool)> {
        let it = rustix::fs::fstatvfs(self.fd()?)?;
        let [total, free] = [it.f_blocks, it.f_bavail].map(|n| n.saturating_mul(it.f_frsize));
        let bytes = Supply { total, free };
        let inodes = Supply {
            total: it.f_files,
            free: it.f_favail,
        };
        Ok((
            Space { bytes, inodes },
            it.f_flag.contains(StatVfsMountFlags::RDONLY),
        ))
    }

    pub fn is_tmpfs(&self) -> bool {
        let found = self.fd().ok().and_then(|fd| rustix::fs::fstatfs(fd).ok());
        found.is_some_and(|it| it.f_type as u64 == TMPFS)
    }

    /// Writes a little, all the way to the disk.
    pub fn probe(&self) -> io::Result<()> {
        let file = self.open_name("probe", OFlags::WRONLY | OFlags::CREATE)?;
        rustix::fs::unlinkat(self.fd()?, "probe", AtFlags::empty())?;
        file.write_all_at(&[1; 4096], 0)?;
        file.sync_data()
    }

    pub fn len(&self, unit: UnitId, part: Part) -> io::Result<u64> {
        let found =
            rustix::fs::statat(self.fd()?, file_name(unit, part), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(found.st_size.unsigned_abs())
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
            OFlags::RDONLY
                | OFlags::CLOEXEC
                | OFlags::NOFOLLOW
                | OFlags::NOATIME
                | OFlags::NONBLOCK,
            rustix::fs::ResolveFlags::CACHED,
        );
        rustix::fs::openat2(
            self.fd().ok()?,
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
            self.len(unit, part)
                .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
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
        match create_data() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.remake()?;
                create_data()?
            }
            created => created?,
        };
        let table = self.open_name(&file_name(unit, Part::Toc), flags)?;
        table.write_all_at(toc, 0)?;
        table.set_len(toc_len)
    }

    pub fn delete(&self, unit: UnitId) -> io::Result<()> {
        for part in [Part::Toc, Part::Data] {
            match rustix::fs::unlinkat(self.fd()?, file_name(unit, part), AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn open_name(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NOATIME;
        Ok(rustix::fs::openat(self.fd()?, name, flags, Mode::RUSR | Mode::WUSR)?.into())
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
