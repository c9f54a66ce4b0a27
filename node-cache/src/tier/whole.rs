//! Whole large objects, for passthrough. The kernel reads those unchecked, so each is checked from
//! end to end first, and again if anything has written to it since.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use larder_core::ObjectId;
use larder_core::eviction::Holder;
use parking_lot::Mutex;

use super::contents::Slot;
use super::folder::Part;
use super::{Pin, Tier};

/// Small enough to stay in the processor's cache between the read and the checksum.
const CHECK_STEP: u64 = 256 << 10;

/// Changes when a file is written, cut or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    len: u64,
    ctime: (i64, i64),
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            inode: metadata.ino(),
            len: metadata.len(),
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

#[derive(Default)]
pub struct Verdict {
    /// The file as it was when it passed.
    passed: Mutex<Option<Stamp>>,
    /// One check at a time: the next finds the work done.
    checking: tokio::sync::Mutex<()>,
}

impl Verdict {
    pub fn has_ever_passed(&self) -> bool {
        self.passed.lock().is_some()
    }
}

pub enum Whole {
    Checked(WholeFile),
    Unchecked(Check),
}

/// A cache file with exactly the object's bytes. It is not evicted while this is held.
pub struct WholeFile {
    file: File,
    _pin: Pin,
}

impl AsFd for WholeFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

pub struct Check {
    object: ObjectId,
    size: u64,
    slot: Slot,
    verdict: Arc<Verdict>,
    pin: Pin,
}

impl Tier {
    /// `None` unless every chunk of a large object is in this tier.
    pub fn whole(self: &Arc<Self>, holder: Holder, object: ObjectId, size: u64) -> Option<Whole> {
        let check = self.check(holder, object, size)?;
        let file = self.folder.open(check.slot.unit, Part::Data).ok();
        Some(match file.filter(|file| check.has_passed(file)) {
            Some(file) => Whole::Checked(check.approve(file)),
            None => Whole::Unchecked(check),
        })
    }

    fn check(self: &Arc<Self>, holder: Holder, object: ObjectId, size: u64) -> Option<Check> {
        let mut contents = self.contents.lock();
        let slot = *contents.slots.get(&object)?;
        let (unit, large) = contents.large(object)?;
        let verdict = (large.is_whole() && large.size == size).then(|| large.verdict.clone())?;
        let pin = Pin::new(self, &mut contents, unit);
        self.touch(contents, holder, unit);
        Some(Check {
            object,
            size,
            slot,
            verdict,
            pin,
        })
    }
}

impl Check {
    /// `None` if the file is damaged. The tier has then forgotten the damaged chunks.
    pub async fn run(self) -> Option<WholeFile> {
        let verdict = self.verdict.clone();
        let _turn = verdict.checking.lock().await;
        tokio::task::spawn_blocking(|| self.read_all()).await.ok()?
    }

    fn read_all(self) -> Option<WholeFile> {
        let tier = &self.pin.tier;
        let files = tier.open_unit(self.slot.unit)?;
        if self.has_passed(&files.data) {
            return Some(self.approve(files.data));
        }
        let stamp = Stamp::of(&files.data).ok()?;
        if stamp.len != self.size {
            tier.failed(self.slot.unit, &io::Error::other("it has the wrong length"));
            return None;
        }
        for at in (0..self.size).step_by(CHECK_STEP as usize) {
            let span = at..self.size.min(at + CHECK_STEP);
            tier.read_checked(&files, self.object, self.slot, &span)?;
        }
        *self.verdict.passed.lock() = Some(stamp);
        self.has_passed(&files.data)
            .then(|| self.approve(files.data))
    }

    fn has_passed(&self, file: &File) -> bool {
        Stamp::of(file).is_ok_and(|stamp| *self.verdict.passed.lock() == Some(stamp))
    }

    fn approve(self, file: File) -> WholeFile {
        WholeFile {
            file,
            _pin: self.pin,
        }
    }
}
