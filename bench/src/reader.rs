//! The workloads: lists of reads, run against any folder and checked against the original files.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::OFlags;

use crate::dataset::{DataFile, Dataset};
use crate::scale::{MIB, PATIENCE};

#[derive(Clone, Copy)]
enum Step {
    /// Open, read to the end, close. The file is under 1 MiB.
    Whole { file: usize },
    /// One read through a handle that stays open.
    Part { file: usize, offset: u64, len: u64 },
}

/// Steps that some threads take in order, each the next that is free.
pub struct Workload<'a> {
    dataset: &'a Dataset,
    steps: Vec<Step>,
    threads: usize,
    times_each: bool,
}

impl<'a> Workload<'a> {
    /// Each file from start to end, in reads of 1 MiB.
    pub fn sequential(dataset: &'a Dataset) -> Self {
        let steps = dataset.files.iter().enumerate().flat_map(|(file, data)| {
            (0..data.size)
                .step_by(MIB as usize)
                .map(move |offset| Step::Part {
                    file,
                    offset,
                    len: MIB.min(data.size - offset),
                })
        });
        Workload {
            dataset,
            steps: steps.collect(),
            threads: 1,
            times_each: false,
        }
    }

    /// Each aligned piece of `len` bytes once, in random order.
    pub fn random(dataset: &'a Dataset, len: u64) -> Self {
        let steps = dataset.files.iter().enumerate().flat_map(|(file, data)| {
            (0..data.size / len).map(move |piece| Step::Part {
                file,
                offset: piece * len,
                len,
            })
        });
        Workload {
            dataset,
            steps: steps.collect(),
            threads: 1,
            times_each: false,
        }
        .shuffled(0)
    }

    /// Each small file once, in the order of that epoch.
    pub fn epoch(dataset: &'a Dataset, epoch: u64, threads: usize) -> Self {
        let steps = (0..dataset.files.len())
            .map(|file| Step::Whole { file })
            .collect();
        Workload {
            dataset,
            steps,
            threads,
            times_each: false,
        }
        .shuffled(epoch)
    }

    /// Its passes record how long each step took.
    pub fn timing_each(mut self) -> Self {
        self.times_each = true;
        self
    }

    fn shuffled(mut self, seed: u64) -> Self {
        fastrand::Rng::with_seed(seed).shuffle(&mut self.steps);
        self
    }

    /// The file of each step.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        let file = |&(Step::Whole { file } | Step::Part { file, .. })| &self.dataset.files[file];
        self.steps.iter().map(file)
    }

    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// A reader of the dataset as it appears under `root`.
    pub fn under(&self, root: &Path) -> Reader<'_> {
        self.reader(
            self.dataset
                .files
                .iter()
                .map(|file| root.join(&file.path))
                .collect(),
        )
    }

    fn originals(&self) -> Reader<'_> {
        self.reader(
            self.dataset
                .files
                .iter()
                .map(|file| file.original.clone())
                .collect(),
        )
    }

    fn reader(&self, paths: Vec<PathBuf>) -> Reader<'_> {
        Reader {
            workload: self,
            handles: paths.iter().map(|_| OnceLock::new()).collect(),
            paths,
            flags: OFlags::empty(),
        }
    }

    /// Checks that a pass read what the original files hold.
    pub fn check(&self, pass: &Pass) -> Result<()> {
        let expected = self.originals().pass(pass.steps, PATIENCE)?;
        ensure!(
            (pass.bytes, pass.digest) == (expected.bytes, expected.digest),
            "it gave wrong bytes"
        );
        Ok(())
    }

    /// Takes the first `steps` again under `root`, and compares every byte.
    pub fn compare(&self, root: &Path, steps: usize) -> Result<()> {
        let (reader, originals) = (self.under(root), self.originals());
        let (mut seen, mut expected) = (vec![0; MIB as usize], vec![0; MIB as usize]);
        for &step in &self.steps[..steps] {
            let (Step::Whole { file } | Step::Part { file, .. }) = step;
            let same = reader.take(step, &mut seen)? == originals.take(step, &mut expected)?;
            ensure!(
                same,
                "it gave wrong bytes for {}",
                self.dataset.files[file].path
            );
        }
        Ok(())
    }
}

/// What one pass over the first steps of a workload did.
#[derive(Default)]
pub struct Pass {
    pub steps: usize,
    pub bytes: u64,
    pub time: Duration,
    pub waits: Vec<Duration>,
    digest: u64,
}

pub struct Reader<'a> {
    workload: &'a Workload<'a>,
    paths: Vec<PathBuf>,
    handles: Vec<OnceLock<File>>,
    flags: OFlags,
}

impl Reader<'_> {
    /// Opens with `O_DIRECT`.
    pub fn direct(mut self) -> Self {
        self.flags = OFlags::DIRECT;
        self
    }

    fn open(&self, file: usize) -> std::io::Result<File> {
        let flags = self.flags.bits().cast_signed();
        (File::options().read(true).custom_flags(flags)).open(&self.paths[file])
    }

    /// Takes the first `steps`, or as many as `limit` allows.
    pub fn pass(&self, steps: usize, limit: Duration) -> Result<Pass> {
        let (steps, next) = (&self.workload.steps[..steps], AtomicUsize::new(0));
        let mut buffers = vec![vec![1; MIB as usize + PAGE]; self.workload.threads];
        let start = Instant::now();
        let work = |buffer: &mut [u8]| -> Result<Pass> {
            let skew = buffer.as_ptr().align_offset(PAGE);
            let (buffer, mut part) = (&mut buffer[skew..], Pass::default());
            // The clock costs a few percent of a warm 4 KiB read, so it is not read at each.
            while (part.steps % 8 != 7 || start.elapsed() < limit)
                && let index = next.fetch_add(1, Ordering::Relaxed)
                && let Some(&step) = steps.get(index)
            {
                let began = self.workload.times_each.then(Instant::now);
                let bytes = self.take(step, buffer)?;
                part.waits.extend(began.map(|began| began.elapsed()));
                part.steps += 1;
                part.bytes += bytes.len() as u64;
                part.digest ^= digest(index, bytes);
            }
            Ok(part)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = buffers
                .iter_mut()
                .map(|buffer| scope.spawn(|| work(buffer)))
                .collect();
            let mut pass = Pass::default();
            for thread in threads {
                let part = thread.join().map_err(|_| anyhow!("a reader panicked"))??;
                pass.steps += part.steps;
                pass.bytes += part.bytes;
                pass.digest ^= part.digest;
                pass.waits.extend(part.waits);
            }
            Ok(Pass {
                time: start.elapsed(),
                ..pass
            })
        })
    }

    fn take<'b>(&self, step: Step, buffer: &'b mut [u8]) -> Result<&'b [u8]> {
        let (Step::Whole { file } | Step::Part { file, .. }) = step;
        let len = self
            .read(step, buffer)
            .with_context(|| format!("cannot read {}", self.paths[file].display()))?;
        Ok(&buffer[..len])
    }

    fn read(&self, step: Step, buffer: &mut [u8]) -> std::io::Result<usize> {
        match step {
            Step::Whole { file } => {
                let (mut file, mut len) = (self.open(file)?, 0);
                while let more @ 1.. = file.read(&mut buffer[len..])? {
                    len += more;
                }
                Ok(len)
            }
            Step::Part { file, offset, len } => {
                let handle = match self.handles[file].get() {
                    Some(handle) => handle,
                    None => {
                        let opened = self.open(file)?;
                        self.handles[file].get_or_init(|| opened)
                    }
                };
                handle.read_exact_at(&mut buffer[..len as usize], offset)?;
                Ok(len as usize)
            }
        }
    }
}

const PAGE: usize = 4096;

/// Folds in one word of each page: too cheap to time, and it shows any page that is misplaced.
fn digest(seed: usize, bytes: &[u8]) -> u64 {
    let words = bytes.chunks(PAGE).filter_map(<[u8]>::first_chunk);
    words.fold(seed as u64, |sum, word| {
        (sum ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

/// Lists all folders under `root`, as a data loader does first, and calls `visit` with each file.
/// Stops between folders once `limit` has passed. Returns how many files it saw.
pub fn walk(
    root: &Path,
    limit: Duration,
    mut visit: impl FnMut(&std::fs::DirEntry) -> std::io::Result<()>,
) -> Result<usize> {
    let (start, mut folders, mut files) = (Instant::now(), vec![root.to_owned()], 0);
    while start.elapsed() < limit
        && let Some(folder) = folders.pop()
    {
        for entry in folder
            .read_dir()
            .with_context(|| format!("cannot list {}", folder.display()))?
        {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else {
                visit(&entry)?;
                files += 1;
            }
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use larder_testbed::S3Server;

    use super::*;

    #[test]
    fn a_pass_over_wrong_bytes_is_refused() {
        let (server, root) = (S3Server::start("b"), tempfile::tempdir().unwrap());
        let [dataset, copy] =
            ["a", "b"].map(|name| Dataset::images(&server, &root.path().join(name), 20));
        let workload = Workload::epoch(&dataset, 1, 3);
        let check = || workload.check(&workload.under(&copy.folder).pass(20, PATIENCE).unwrap());
        check().unwrap();
        workload.compare(&copy.folder, 20).unwrap();

        let spoiled = File::options()
            .write(true)
            .open(&copy.files[7].original)
            .unwrap();
        spoiled
            .write_all_at(b"between the sampled words", 100)
            .unwrap();
        assert!(workload.compare(&copy.folder, 20).is_err());
        spoiled.write_all_at(&[0; PAGE], 3 * PAGE as u64).unwrap();
        assert!(check().is_err());
    }
}
