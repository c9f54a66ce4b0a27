//! `larder mount --read-write`: a live folder, from its first mount to its last upload.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, bail};
use larder_keeper::{Holders, Parcel};
use larder_live::{Config, Durability, Folder, Room};
use larder_node_cache::{LiveSpec, Mount, Node, PendingMetrics, Regional, fuse};
use larder_origin::{Credentials, Writer};
use tokio::sync::Notify;

use super::live_council::Council;
use super::live_pending::Pending;
use super::{Opened, live_ending, resume};

const MEASURE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Mount a live folder that can be written, instead of a snapshot
    #[arg(long, conflicts_with_all = ["include", "exclude", "regional_store"])]
    pub read_write: bool,

    /// Where a file is when close or fsync returns [default: node]
    #[arg(long, value_name = "WHERE", requires = "read_write")]
    durability: Option<Promise>,

    /// Go on without a peer that is silent for so long, at least 30s [default: 60s]
    #[arg(long, value_name = "TIME", requires_all = ["read_write", "peer_listen"], value_parser = super::live_council::lost_after)]
    lost_after: Option<Duration>,

    /// How often a log that stays open is uploaded
    #[arg(long, hide = true, env = "LARDER_LOG_INTERVAL_MS")]
    log_interval_ms: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Promise {
    /// On this machine's disk
    Node,
    /// On a peer's disk too
    Peer,
    /// In the bucket
    Source,
}

impl Args {
    fn durability(&self) -> Durability {
        match self.durability {
            None | Some(Promise::Node) => Durability::Node,
            Some(Promise::Peer) => Durability::Peer,
            Some(Promise::Source) => Durability::Source,
        }
    }
}

struct Running {
    node: Node,
    folder: Folder,
    council: Council,
    pending: Pending,
    /// `None` if the folder was unmounted while no worker ran.
    mount: Option<Mount>,
}

pub async fn run(
    args: &super::Args,
    holders: &Holders,
    mut terminated: Pin<&mut impl Future<Output = ()>>,
) -> anyhow::Result<()> {
    let Running {
        node,
        folder,
        council,
        pending,
        mount,
    } = tokio::select! {
        started = start(args, holders) => started?,
        () = &mut terminated => {
            fuse::abandon_all(holders);
            return Ok(());
        }
    };
    holders.put(resume::MOUNTED, Parcel::default());
    holders.ready();
    let mut is_signalled = false;
    if let Some(mount) = mount {
        tokio::select! {
            () = &mut terminated => {
                is_signalled = true;
                mount.unmount().await?;
            }
            () = mount.ended() => tracing::info!("{:?} was unmounted", args.dir),
            error = council.failed() => {
                mount.unmount().await?;
                return Err(error);
            }
        }
    }
    let first_signal = async {
        if !is_signalled {
            terminated.await;
        }
    };
    let ended = live_ending::finish(folder, &council, &pending, first_signal).await;
    node.settle().await;
    ended
}

async fn start(args: &super::Args, holders: &Holders) -> anyhow::Result<Running> {
    let durability = args.live.durability();
    if durability == Durability::Peer && args.peers.listed().is_empty() {
        bail!(
            "--durability peer needs a second node. Name the nodes with --peer, or choose node or source."
        );
    }
    let spec = args.spec()?;
    let url = spec.url.to_string();
    let is_first = holders.get(resume::CACHE_DIR).is_none();
    if is_first {
        super::check_mount_point(&args.dir)?;
    }
    let writer = Writer::connect(spec, Credentials::Ambient).await?;
    let topic = Pending::topic(&writer.source());
    let preferred = match args.cache_dir {
        None if is_first => Pending::default_cache_dir(topic, args.peers.is_listening())?,
        _ => None,
    };
    let Opened {
        node,
        cache_dir,
        mut registry,
    } = super::open_node(args, holders, preferred).await?;
    let left = node.left_live_mounts().pop();
    let is_fresh = left.is_none() && holders.get(resume::MOUNTED).is_none();
    if is_fresh {
        super::check_sizes(args, &cache_dir)?;
        check_listing(&writer).await?;
        Pending::warn_of_others(&cache_dir, Some(topic));
    }

    // The homes of a live folder's blocks are its members, so this `Regional` has no reader.
    let unread = Regional::default();
    let endpoint = args.peers.join(&node, &cache_dir, &unread, holders).await?;
    let endpoint = endpoint.endpoint;
    let pending = Pending::new(&cache_dir, topic, &url);
    let config = || Config {
        dir: pending.dir(),
        topic,
        writer: writer.clone(),
        endpoint: endpoint.clone(),
        durability,
        // Less than the disk tier leaves, so that the tier gives way to writers.
        room: Room::new(&cache_dir).keeping_free(args.tuning.keep_free_percent / 2),
    };
    let mut folder = Folder::open(config()).await?;
    if folder.status().is_leaving {
        folder.remove().await;
        folder = Folder::open(config()).await?;
    }
    pending.label();
    if let Some(interval) = args.live.log_interval_ms {
        folder.set_log_interval(Duration::from_millis(interval));
    }
    let name = super::peers::own_name(&cache_dir);
    let peers = endpoint.map(|endpoint| (endpoint, args.peers.listed().to_vec()));
    let council = Council::start(folder.clone(), topic, name, peers, args.live.lost_after)?;
    if let Some(address) = args.metrics {
        tokio::spawn(measure(
            PendingMetrics::register(&mut registry),
            folder.clone(),
        ));
        match crate::metrics::serve(address, registry).await {
            Err(error) if !is_fresh => tracing::warn!("{error:#}"),
            served => served?,
        }
    }

    let spec = LiveSpec {
        namespace: String::new(),
        name: url.clone(),
        source: writer.source(),
    };
    let mount = match left {
        Some(left) => {
            let mount = node.resume_live(left, folder.clone(), spec).await?;
            tracing::info!("took over {:?}", args.dir);
            Some(mount)
        }
        None if is_fresh => {
            council.first_round().await?;
            // Again, since the cache folder may have been made inside it.
            super::check_mount_point(&args.dir)?;
            std::fs::create_dir_all(&args.dir).map_err(|it| super::unusable(&args.dir, &it))?;
            let at = args.dir.canonicalize()?;
            let mount = node.mount_live(folder.clone(), spec, &at).await?;
            tracing::info!("mounted {url} on {:?}, to read and write", args.dir);
            Some(mount)
        }
        None => {
            folder.forget_mount();
            None
        }
    };
    Ok(Running {
        node,
        folder,
        council,
        pending,
        mount,
    })
}

async fn measure(metrics: PendingMetrics, folder: Folder) {
    loop {
        let status = folder.status();
        metrics.measure([&status].into_iter(), status.failure.is_some().into());
        tokio::time::sleep(MEASURE_INTERVAL).await;
    }
}

/// Goes no further than the first name: the coordinator makes the whole listing.
async fn check_listing(writer: &Writer) -> anyhow::Result<()> {
    let found = Notify::new();
    tokio::select! {
        listed = writer.list(|_| found.notify_one()) => listed.context("cannot list the folder"),
        () = found.notified() => Ok(()),
    }
}
