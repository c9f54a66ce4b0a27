//! The job that faults must not harm. It lists folders, holds files open and mapped, and hashes all
//! that it reads: each file's name ends in the BLAKE3 of its bytes.
//!
//! usage: larder-reader FOLDER=FILES...
//!
//! Whoever connects to port 7000 is told what has happened since the last one did. The first folder
//! must be of small files, which are never passed through, so that each probe reaches the daemon.

use std::fs::File;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use larder_e2e::Report;
use memmap2::{Mmap, UncheckedAdvice};
use rustix::fs::{Advice, fadvise};

const HELD: usize = 4;
/// Half of the reads go to this many files, which so stay cached.
const HOT: usize = 12;

fn report() -> MutexGuard<'static, Report> {
    static REPORT: LazyLock<Mutex<Report>> = LazyLock::new(Mutex::default);
    REPORT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn main() -> io::Result<()> {
    let mut tasks = 0;
    let mut spawn = |mut step: Box<dyn FnMut() + Send>| {
        let task = tasks;
        tasks += 1;
        thread::spawn(move || {
            loop {
                step();
                report().advanced.insert(task);
            }
        });
    };
    for (position, argument) in std::env::args().skip(1).enumerate() {
        let (folder, count) = argument.split_once('=').unwrap_or_default();
        let folder = PathBuf::from(folder);
        let files = list(&folder, Duration::ZERO)?;
        let (Some(last), true) = (files.last(), files.len().to_string() == count) else {
            let found = files.len();
            return Err(io::Error::other(format!("{argument}: found {found} files")));
        };
        if position == 0 {
            spawn(Box::new(prober(last.clone())?));
        }
        spawn(Box::new(lister(folder, files.clone())));
        spawn(Box::new(reader(files)?));
    }
    for mut client in TcpListener::bind("0.0.0.0:7000")?.incoming().flatten() {
        let mut taken = std::mem::take(&mut *report());
        taken.tasks = tasks;
        client.write_all(&serde_json::to_vec(&taken)?)?;
    }
    Ok(())
}

/// Reads one cached file over and over, so that its longest read is the daemon's longest pause.
fn prober(path: PathBuf) -> io::Result<impl FnMut()> {
    let file = File::open(&path)?;
    check(&path, read(&file));
    Ok(move || {
        let start = Instant::now();
        check(&path, read(&file));
        let pause = start.elapsed();
        let mut report = report();
        report.longest_pause = report.longest_pause.max(pause);
        drop(report);
        sleep(Duration::from_millis(20));
    })
}

/// Lists slowly, so that a fault finds a listing under way.
fn lister(folder: PathBuf, files: Vec<PathBuf>) -> impl FnMut() {
    move || match list(&folder, Duration::from_millis(500) / files.len() as u32) {
        Ok(listed) if listed == files => {}
        Ok(_) => report().wrong.note(format!("the listing of {folder:?}")),
        Err(error) => report().failed.note(format!("{folder:?}: {error}")),
    }
}

fn reader(files: Vec<PathBuf>) -> io::Result<impl FnMut()> {
    // Every other held file is cached first, so that a large one is passed through.
    for path in files.iter().take(HELD).step_by(2) {
        check(path, File::open(path).and_then(|file| read(&file)));
    }
    sleep(Duration::from_millis(500));
    let held = files.iter().take(HELD).map(|path| Held::open(path));
    let held = held.collect::<io::Result<Vec<_>>>()?;
    Ok(move || {
        if let Some(held) = fastrand::choice(&held) {
            held.check();
        }
        let mut bytes = 0;
        while bytes < 512 << 10 {
            let among = if fastrand::bool() { HOT } else { files.len() };
            let path = &files[fastrand::usize(..among.min(files.len()))];
            bytes += check(path, File::open(path).and_then(|file| read(&file))).max(64 << 10);
        }
        sleep(Duration::from_millis(400));
    })
}

struct Held {
    path: PathBuf,
    file: File,
    map: Mmap,
}

// Mappings have no safe interface.
#[allow(unsafe_code)]
impl Held {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        // SAFETY: a snapshot's files never change. If one does, the hash shows it.
        let map = unsafe { Mmap::map(&file)? };
        let path = path.to_owned();
        Ok(Self { path, file, map })
    }

    fn check(&self) {
        // SAFETY: nothing borrows the mapping, and its pages come back from the file.
        let unmapped = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
        check(&self.path, unmapped.and_then(|()| read(&self.file)));
        check(&self.path, forget(&self.file).map(|()| &self.map));
    }
}

/// Drops a file's pages or a folder's entries, or the kernel would answer in the daemon's place.
fn forget(file: &File) -> io::Result<()> {
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    forget(file)?;
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

/// Returns how many bytes it hashed.
fn check(path: &Path, bytes: io::Result<impl AsRef<[u8]>>) -> usize {
    let hashed = bytes.map(|bytes| (blake3::hash(bytes.as_ref()), bytes.as_ref().len()));
    let mut report = report();
    match hashed {
        Ok((hash, len)) => {
            if !path.to_string_lossy().ends_with(hash.to_hex().as_str()) {
                report.wrong.note(format!("{path:?} hashes to {hash}"));
            }
            report.bytes += len as u64;
            len
        }
        Err(error) => {
            report.failed.note(format!("{path:?}: {error}"));
            0
        }
    }
}

fn list(folder: &Path, pace: Duration) -> io::Result<Vec<PathBuf>> {
    forget(&File::open(folder)?)?;
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(list(&entry.path(), pace)?);
        } else {
            files.push(entry.path());
            sleep(pace);
        }
    }
    files.sort();
    Ok(files)
}
