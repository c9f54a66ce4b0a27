//! Looks at and drops the page cache of chosen files, leaving the rest of the machine's alone.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Advice, FileType, FsWord, fadvise, fstat, fstatfs, lstat};

use crate::holds_within;

const TMPFS: FsWord = 0x0102_1994;
const FUSE: FsWord = 0x6573_5546;

/// How much of some files is in the page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Residency {
    pub resident_pages: u64,
    pub pages: u64,
}

impl Residency {
    /// From 0 to 1. Empty files count as resident.
    pub fn share(self) -> f64 {
        if self.pages == 0 {
            1.0
        } else {
            self.resident_pages as f64 / self.pages as f64
        }
    }
}

/// Measures the file at `path`, or all files under it, without reading them.
pub fn residency(path: impl AsRef<Path>) -> Residency {
    let mut total = Residency::default();
    each_file(path.as_ref(), &mut |path, file| {
        let one = measure(file).unwrap_or_else(|e| panic!("mincore {}: {e}", path.display()));
        total.resident_pages += one.resident_pages;
        total.pages += one.pages;
    });
    total
}

/// Drops the cached pages of all files under `roots`, and fails the test if any stay.
///
/// Name a mount together with its cache folder: a passed-through file's pages are those of its
/// backing file. Files on tmpfs are left alone, since the page cache is their only home.
pub fn evict<P: AsRef<Path>>(roots: impl IntoIterator<Item = P>) {
    let roots: Vec<P> = roots.into_iter().collect();
    let mut kept = Vec::new();
    // Pages under readahead or writeback cannot be dropped at once.
    let dropped = holds_within(Duration::from_secs(60), || {
        kept.clear();
        for root in &roots {
            each_file(root.as_ref(), &mut |path, file| {
                if !evict_file(file).unwrap_or_else(|e| panic!("evict {}: {e}", path.display())) {
                    kept.push(path.to_owned());
                }
            });
        }
        kept.is_empty()
    });
    assert!(
        dropped,
        "{} files stay in the page cache, such as {:?}: is one mapped, or its cache folder not named?",
        kept.len(),
        kept.first()
    );
}

fn evict_file(file: &File) -> io::Result<bool> {
    let kind = fstatfs(file)?.f_type;
    if kind == TMPFS {
        return Ok(true);
    }
    let attempt = || {
        fadvise(file, 0, None, Advice::DontNeed)?;
        measure(file).map(|seen| seen.resident_pages == 0)
    };
    if attempt()? {
        return Ok(true);
    }
    if kind != FUSE {
        file.sync_data()?;
    }
    attempt()
}

/// Files that vanish on the way are passed over: a live cache deletes some.
fn each_file(path: &Path, visit: &mut dyn FnMut(&Path, &File)) {
    fn walk(path: &Path, visit: &mut dyn FnMut(&Path, &File)) -> io::Result<()> {
        // Not `metadata`: it asks for the birth time too, and s3fs never answers that.
        let kind = FileType::from_raw_mode(lstat(path)?.st_mode);
        if kind.is_file() {
            visit(path, &File::open(path)?);
        } else if kind.is_dir() {
            for entry in path.read_dir()? {
                match walk(&entry?.path(), visit) {
                    Err(e) if e.kind() == ErrorKind::NotFound => {}
                    other => other?,
                }
            }
        }
        Ok(())
    }
    walk(path, visit).unwrap_or_else(|e| panic!("walk {}: {e}", path.display()));
}

// mincore has no safe wrapper.
#[allow(unsafe_code)]
fn measure(file: &File) -> io::Result<Residency> {
    let len = fstat(file)?.st_size as usize;
    if len == 0 {
        return Ok(Residency::default());
    }
    // Private, because FUSE refuses shared mappings of direct handles.
    // SAFETY: the mapping is never read, so it does not matter if the file changes.
    let map = unsafe {
        memmap2::MmapOptions::new()
            .len(len)
            .map_copy_read_only(file)?
    };
    // SAFETY: sysconf takes no pointer.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut pages = vec![0u8; len.div_ceil(page_size)];
    // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
    if unsafe { libc::mincore(map.as_ptr().cast_mut().cast(), len, pages.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Residency {
        resident_pages: pages.iter().filter(|page| *page & 1 == 1).count() as u64,
        pages: pages.len() as u64,
    })
}

/// Maps all of a file that nobody will change.
#[allow(unsafe_code)]
pub fn map(file: &File, is_shared: bool) -> impl std::ops::Deref<Target = [u8]> + use<> {
    let options = memmap2::MmapOptions::new();
    // SAFETY: the caller leaves the file as it is.
    let map = unsafe {
        match is_shared {
            true => options.map(file),
            false => options.map_copy_read_only(file),
        }
    };
    map.expect("map the file")
}
