//! What all cases share: the server, the data, and one way to mount any entrant.

use std::cell::OnceCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use larder_testbed::{Daemon, Exited, LarderMount, MountCommand, S3Server};
use tempfile::TempDir;

use crate::cases::Case;
use crate::dataset::Dataset;
use crate::entrant::{Contestant, Entrant};
use crate::machine::touch_free_memory;
use crate::reader::walk;
use crate::row::Figure;
use crate::scale::{DISTANT, FULL, PATIENCE, QUICK, Scale};
use crate::watchdog::Watchdog;
use crate::{Args, rivals};

const TMPFS: rustix::fs::FsWord = 0x0102_1994;

pub struct Arena {
    pub server: S3Server,
    pub scale: Scale,
    pub runs: usize,
    pub larder: PathBuf,
    pub with_rivals: bool,
    images: OnceCell<Dataset>,
    training_set: OnceCell<Dataset>,
    copies: OnceCell<Vec<Figure>>,
    work: TempDir,
}

impl Arena {
    pub fn new(args: &Args) -> Result<Arena> {
        ensure!(
            args.larder.is_file(),
            "{} is not a file. Build it with `cargo build --release -p larder`",
            args.larder.display()
        );
        let dir = args.dir.display();
        let work = TempDir::with_prefix_in("larder-bench-", &args.dir)
            .with_context(|| format!("cannot write in {dir}. Name another folder with --dir"))?;
        let on_disk = rustix::fs::statfs(work.path())?.f_type != TMPFS;
        ensure!(
            on_disk,
            "{dir} is in memory. Name a folder on a disk with --dir"
        );
        Ok(Arena {
            server: S3Server::start("bench"),
            scale: if args.quick { QUICK } else { FULL },
            runs: args.runs.get(),
            larder: args.larder.canonicalize()?,
            with_rivals: !args.no_rivals,
            images: OnceCell::new(),
            training_set: OnceCell::new(),
            copies: OnceCell::new(),
            work,
        })
    }

    pub fn folder(&self) -> &Path {
        self.work.path()
    }

    /// The files of 100 KB, which several cases read.
    pub fn images(&self) -> &Dataset {
        self.images
            .get_or_init(|| Dataset::images(&self.server, self.folder(), self.scale.small_files))
    }

    /// The files that a job starts on.
    pub fn training_set(&self) -> &Dataset {
        let files = self.scale.training_files;
        (self.training_set)
            .get_or_init(|| Dataset::shared_images(&self.server, self.folder(), "training", files))
    }

    /// The figures of `rclone copy`, which are measured once for all the cases that need them.
    pub fn copies(&self, measure: fn(&Arena) -> Vec<Figure>) -> &[Figure] {
        if !self.with_rivals {
            return &[];
        }
        self.copies.get_or_init(|| measure(self))
    }

    /// Those that mount: Larder, and each rival in each of its settings.
    pub fn entrants(&self, case: Case) -> Vec<Entrant> {
        let setting = match case {
            Case::HalfCache | Case::Memory => "--memory-size 0",
            _ => "",
        };
        let mut entrants = vec![Entrant {
            contestant: Contestant::Larder,
            setting,
        }];
        if self.with_rivals {
            for (contestant, settings) in [
                (Contestant::Rclone, rivals::rclone_settings(case)),
                (Contestant::S3fs, rivals::s3fs_settings(case)),
            ] {
                entrants.extend(settings.iter().map(|&setting| Entrant {
                    contestant,
                    setting,
                }));
            }
        }
        entrants
    }

    /// Starts the entrant's daemon with an empty cache, of `cache_size` bytes if given.
    pub fn mount(
        &self,
        entrant: Entrant,
        dataset: &Dataset,
        cache_size: Option<u64>,
    ) -> Result<Mounted> {
        self.mount_with(entrant, dataset, cache_size, &[])
    }

    /// `flags` are for Larder, beside its setting.
    pub fn mount_with(
        &self,
        entrant: Entrant,
        dataset: &Dataset,
        cache_size: Option<u64>,
        flags: &[String],
    ) -> Result<Mounted> {
        // s3fs is bounded through free space, which stays put only where nothing else writes.
        let in_memory = entrant.contestant == Contestant::S3fs && cache_size.is_some();
        let cache = TempDir::with_prefix_in(
            "cache-",
            if in_memory {
                Path::new("/dev/shm")
            } else {
                self.folder()
            },
        )?;
        let at = TempDir::with_prefix_in("mount-", self.folder())?;
        let places = rivals::Places {
            server: &self.server,
            prefix: dataset.prefix,
            at: at.path(),
            cache_dir: cache.path(),
            cache_size,
        };
        let rival = |command| Daemon::start(command, at.path()).map(Process::Rival);
        let process = match entrant.contestant {
            Contestant::TlsStream
            | Contestant::Local
            | Contestant::Download
            | Contestant::RcloneCopy => Ok(Process::None(dataset.folder.clone())),
            Contestant::Rclone => rival(rivals::rclone(entrant.setting, &places)),
            Contestant::S3fs => rival(rivals::s3fs(entrant.setting, &places)?),
            Contestant::Larder | Contestant::PlainReads => {
                MountCommand::s3(&self.larder, &self.server, dataset.prefix)
                    .at(at.path())
                    .cache_dir(cache.path())
                    .args(entrant.setting.split_whitespace())
                    .args(flags)
                    .args(cache_size.map(|bytes| format!("--disk-size={bytes}")))
                    .try_start()
                    .map(Process::Larder)
            }
        };
        let process = process.map_err(|Exited { status, stderr }| {
            anyhow!("it did not mount ({status}): {}", stderr.trim())
        })?;
        let mut mounted = Mounted {
            watchdog: None,
            process,
            cache,
            _at: at,
        };
        let lifetime = PATIENCE * self.runs.max(3) as u32;
        mounted.watchdog = mounted
            .daemon()
            .map(|daemon| Watchdog::start(daemon.parent_pid(), lifetime));
        Ok(mounted)
    }

    /// Waits until the daemon has stopped fetching and storing, and the disk has caught up.
    pub fn settle(&self, mounted: &Mounted) -> Result<()> {
        const WINDOW: Duration = Duration::from_millis(500);
        let start = Instant::now();
        loop {
            let (counts, cpu) = (self.server.counts(), mounted.cpu_time());
            self.flush_disk()?;
            std::thread::sleep(WINDOW);
            // A daemon that polls is never quite idle.
            if self.server.counts() == counts && mounted.cpu_time() - cpu <= WINDOW / 4 {
                return Ok(());
            }
            ensure!(start.elapsed() < PATIENCE, "it never came to rest");
        }
    }

    /// Puts the machine in the same state before each cold run, which will fill `pages` bytes of
    /// memory, and moves the store away.
    pub fn prepare_cold(&self, pages: u64) -> Result<()> {
        self.flush_disk()?;
        touch_free_memory(pages)?;
        self.server.shape(DISTANT);
        self.server.reset_counts();
        Ok(())
    }

    /// So that no one is timed while another's bytes are written back.
    pub fn flush_disk(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(std::fs::File::open(self.folder())?)?)
    }
}

/// A dataset as one entrant shows it. Dropping it ends the daemon and deletes its cache.
pub struct Mounted {
    watchdog: Option<Watchdog>,
    // Declared before the folders, since the mount must go first.
    process: Process,
    cache: TempDir,
    _at: TempDir,
}

enum Process {
    None(PathBuf),
    Larder(LarderMount),
    Rival(Daemon),
}

impl Mounted {
    pub fn path(&self) -> &Path {
        match &self.process {
            Process::None(folder) => folder,
            Process::Larder(mount) => mount.path(),
            Process::Rival(daemon) => daemon.path(),
        }
    }

    pub fn daemon(&self) -> Option<&Daemon> {
        match &self.process {
            Process::None(_) => None,
            Process::Larder(mount) => Some(mount),
            Process::Rival(daemon) => Some(daemon),
        }
    }

    /// The sum of one of Larder's metrics.
    pub fn metric(&self, name: &str) -> Option<f64> {
        match &self.process {
            Process::Larder(mount) => mount.metrics().sum(name, &[]),
            _ => None,
        }
    }

    pub fn cpu_time(&self) -> Duration {
        self.daemon().map_or(Duration::ZERO, Daemon::cpu_time)
    }

    pub fn drop_page_cache(&self) {
        larder_testbed::page_cache::evict([self.cache.path(), self.path()]);
    }

    /// The room that its cache takes.
    pub fn cache_bytes(&self) -> Result<u64> {
        let mut blocks = 0;
        walk(self.cache.path(), PATIENCE, |file| {
            // It may have been evicted since it was listed.
            blocks += file.metadata().map_or(0, |meta| meta.blocks());
            Ok(())
        })?;
        Ok(blocks * 512)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        self.watchdog = None;
        // Lets it clear what it keeps outside its cache folder.
        if let Process::Larder(mount) = &mut self.process {
            mount.terminate();
        }
    }
}
