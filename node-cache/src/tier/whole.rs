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
use super::health::READ_PATIENCE;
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
        let unit = check.slot.unit;
        let open = move |tier: &Arc<Self>| tier.folder.open(unit, Part::Data).ok();
        let known = self.folder.open_if_known(unit, Part::Data).map(File::from);
        let file = known.or_else(|| self.within(READ_PATIENCE, open)?);
        Some(match file.filter(|file| check.has_passed(file)) {
            Some(file) => Whole::Checked(check.approve(file)),
            None => Whole::Unchecked(check),
        })
    }

    fn check(self: &Arc<Self>, holder: Holder, object: ObjectId, size: u64) -> Option<Check> {
        let mut contents = self.contents.lock();
        if contents.health.is_stalled {
            return None;
        }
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
            let unit = self.slot.unit;
            // The kernel goes on reading an open file, so that very file must be mended.
            let is_open = tier.contents.lock().ledger.pins(unit) > 1;
            let cut = || {
                tier.folder
                    .open_to_write(unit, Part::Data)?
                    .set_len(self.size)
            };
            if is_open && stamp.len < self.size {
                tier.failed(unit, &io::ErrorKind::UnexpectedEof.into());
            } else if !is_open || cut().is_err() {
                tier.failed(unit, &io::Error::other("it has the wrong length"));
            }
            return None;
        }
        let mut is_sound = true;
        for at in (0..self.size).step_by(CHECK_STEP as usize) {
            let span = at..self.size.min(at + CHECK_STEP);
            if !tier.run(self.object, &span).0 {
                return None;
            }
            // All the damage is found in one go, so that it is mended in one.
            is_sound &= tier
                .read_checked(&files, self.object, self.slot, &span)
                .is_some();
        }
        if !is_sound {
            return None;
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
