//! A node's cache, and the mounts that read through it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use larder_core::ByteSize;
use larder_core::chunk::CHUNK;
use larder_core::index::Index;
use larder_core::open_mode::wants_passthrough;
use larder_origin::Source;
use larder_peer::Endpoint;
use larder_proto::mount_point;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{mpsc, watch};

use crate::Error;
use crate::fs::FileSystem;
use crate::fuse::{self, Connection};
use crate::metrics::{Metrics, TierMetrics};
use crate::read::{Cache, Hydration, LocalTier, Problem, Regional, Snapshot, Work};
use crate::tier::{DiskHome, MemoryHome, Tier};

const SETTLE_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub cache_dir: PathBuf,
    /// `None` takes half of the room that the disk has.
    pub disk_size: Option<ByteSize>,
    pub memory_size: ByteSize,
}

pub struct MountSpec {
    /// Mounts share cached bytes only within a namespace.
    pub namespace: String,
    /// What `df` and `mount` show.
    pub name: String,
    pub source: Source,
    pub index: Index,
    /// Hears once of each object that could not be read.
    pub problems: Option<mpsc::Sender<Problem>>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Node {
    cache: Arc<Cache>,
    homes: Arc<Homes>,
}

struct Homes {
    disk: DiskHome,
    _memory: Option<MemoryHome>,
}

impl Node {
    /// Locks the cache folder and reads what it holds. Needs a multi-threaded runtime.
    pub async fn open(config: NodeConfig, registry: &mut Registry) -> Result<Self, Error> {
        raise_open_file_limit();
        let (metrics, tier_metrics) = Metrics::register(registry);
        let (tiers, homes) = tokio::task::block_in_place(|| open_tiers(&config, tier_metrics))?;
        Ok(Self {
            cache: Cache::start(tiers, metrics),
            homes: Arc::new(homes),
        })
    }

    pub async fn mount(&self, spec: MountSpec, at: &Path) -> Result<Mount, Error> {
        self.mount_with(spec, Regional::default(), at).await
    }

    /// A mount that reads and fills a regional store, whenever `regional` has one.
    pub async fn mount_with(
        &self,
        spec: MountSpec,
        regional: Regional,
        at: &Path,
    ) -> Result<Mount, Error> {
        tokio::task::block_in_place(|| self.mount_and_serve(spec, regional, at)).map_err(|cause| {
            let path = at.to_owned();
            Error::Mount { path, cause }
        })
    }

    /// Fetches this node's part of a DatasetCache, keeps it, and mends what it loses.
    pub fn hydrate(&self, spec: MountSpec, regional: Regional, work: Work) -> Hydration {
        Hydration::start(
            Snapshot::open_to_keep(self.cache.clone(), spec, regional),
            work,
        )
    }

    /// Serves other nodes from now on, and reads from those that a snapshot's [`Regional`] names.
    pub fn serve_peers(&self, endpoint: Endpoint) {
        self.cache.serve_peers(endpoint);
    }

    /// For all hydrations together. `None` is no limit.
    pub fn set_hydration_rate(&self, bytes_per_second: Option<u64>) {
        self.cache.warming.set_rate(bytes_per_second);
    }

    pub(crate) fn tiers(&self) -> impl Iterator<Item = (LocalTier, &Arc<Tier>)> {
        let kinds = [LocalTier::Disk, LocalTier::Memory].into_iter();
        kinds.filter_map(|kind| Some((kind, self.cache.tier(kind)?)))
    }

    /// Waits a little for downloads to be stored, so that the next start finds them.
    pub async fn settle(&self) {
        let _ = tokio::time::timeout(SETTLE_LIMIT, self.cache.settled()).await;
    }

    fn mount_and_serve(&self, spec: MountSpec, regional: Regional, at: &Path) -> io::Result<Mount> {
        // Only root may register files, and offering `open` for nothing would slow everyone else.
        let passthrough =
            wants_passthrough(spec.index.summary()) && rustix::process::geteuid().is_root();
        let stack_depth = passthrough.then(|| self.homes.disk.stack_depth());
        let device = fuse::mount(&spec.name, at)?;
        let served = Connection::establish(device, stack_depth).and_then(|connection| {
            let may_pass_through = connection.features().passthrough();
            let snapshot = Snapshot::open(self.cache.clone(), spec, regional, may_pass_through);
            Ok(Mount {
                ended: fuse::serve(connection.clone(), FileSystem::new(snapshot, connection))?,
                device: mount_point::device(at)?,
                path: at.to_owned(),
            })
        });
        served.inspect_err(|_| drop(fuse::unmount(at)))
    }
}

/// The disk is filled first. It outlasts a restart, and the page cache above it is memory already.
fn open_tiers(
    config: &NodeConfig,
    [disk_metrics, memory_metrics]: [TierMetrics; 2],
) -> Result<(Vec<Arc<Tier>>, Homes), Error> {
    let disk = DiskHome::open(&config.cache_dir)?;
    let open_disk = || {
        let free = disk.free()?;
        let budget = |held| disk_budget(config.disk_size, free.saturating_add(held));
        Tier::open(disk.folder()?, budget, CHUNK, disk_metrics)
    };
    let mut tiers = vec![open_disk().map_err(|cause| Error::cache_dir(&config.cache_dir, cause))?];
    let mut _memory = None;
    if let size @ 1.. = config.memory_size.bytes() {
        let home = MemoryHome::open(size, &disk).map_err(Error::MemoryTier)?;
        let tier = home
            .folder()
            .and_then(|folder| Tier::open(folder, |_| size, MemoryHome::GRANULE, memory_metrics));
        tiers.push(tier.map_err(Error::MemoryTier)?);
        _memory = Some(home);
    }
    Ok((tiers, Homes { disk, _memory }))
}

/// One size serves nodes with different disks, so too large a one is lowered and not refused.
fn disk_budget(asked: Option<ByteSize>, room: u64) -> u64 {
    match asked {
        None => room / 2,
        Some(asked) if asked.bytes() <= room => asked.bytes(),
        Some(asked) => {
            let lowered = ByteSize::new(room / 10 * 8);
            tracing::warn!("the disk has no room for a tier of {asked}, so it gets {lowered}");
            lowered.bytes()
        }
    }
}

/// Each request to the source and each passed-through file is a descriptor.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(errno) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%errno, "cannot raise the limit on open files");
    }
}

/// Dropping it leaves the mount in place.
pub struct Mount {
    path: PathBuf,
    device: Option<u64>,
    ended: watch::Receiver<()>,
}

impl Mount {
    /// The device number that it and its bind mounts have.
    pub fn device(&self) -> Option<u64> {
        self.device
    }

    /// Bind mounts and open files go on working for as long as the process lives.
    pub async fn unmount(self) -> Result<(), Error> {
        let Self { path, device, .. } = self;
        // Somebody may have unmounted it, and mounted something else there.
        let unmount = || match mount_point::device(&path)? == device {
            true => fuse::unmount(&path),
            false => Ok(()),
        };
        tokio::task::block_in_place(unmount).map_err(|cause| Error::Unmount { path, cause })
    }

    /// Waits until nothing uses the file system any more.
    pub async fn ended(&self) {
        let _ = self.ended.clone().changed().await;
    }
}
