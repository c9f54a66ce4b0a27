//! One FUSE mount, from fetching its index to unmounting. Each has a task of its own, so a slow
//! Dataset holds up no other, and a caller that gives up does not undo a long download.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use larder_core::index::Index;
use larder_origin::{Credentials, Source, SourceSpec};
use larder_proto::mount_point;
use larder_proto::operator::{self as proto, GetIndexRequest, Pod};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tracing::{Instrument, info, info_span, warn};

use super::sync::{self, MAX_PROBLEMS};
use super::table::Key;
use super::{Context, Error};
use crate::MountSpec;

#[derive(Clone)]
pub struct SharedMount {
    phase: watch::Receiver<Phase>,
    control: Arc<Control>,
}

struct Control {
    retired: Notify,
    /// The latest credentials, and the source that has them, once there is one.
    access: Mutex<(proto::Credentials, Option<Source>)>,
}

#[derive(Clone)]
enum Phase {
    Mounting,
    Up(Location),
    Down(Error),
}

#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    pub device: u64,
}

impl PartialEq for SharedMount {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.control, &other.control)
    }
}

impl SharedMount {
    /// `pod` is the node's right to the index.
    pub fn start(cx: Arc<Context>, key: Key, pod: Pod, credentials: proto::Credentials) -> Self {
        let (announce, phase) = watch::channel(Phase::Mounting);
        let control = Arc::new(Control {
            retired: Notify::new(),
            access: Mutex::new((credentials, None)),
        });
        let dataset = format!("{}/{}", key.dataset.namespace, key.dataset.name);
        let span = info_span!("mount", dataset, snapshot = %key.id);
        let task = Task {
            cx,
            key,
            control: control.clone(),
            announce,
        };
        tokio::spawn(task.run(pod).instrument(span));
        Self { phase, control }
    }

    pub async fn ready(&self) -> Result<Location, Error> {
        let mut phase = self.phase.clone();
        let settled = phase.wait_for(|it| !matches!(it, Phase::Mounting)).await;
        match settled.as_deref() {
            Ok(Phase::Up(location)) => Ok(location.clone()),
            Ok(Phase::Down(error)) => Err(error.clone()),
            Ok(Phase::Mounting) | Err(_) => Err(Error::Withdrawn),
        }
    }

    /// Whether another volume may join. Not if it failed, or was unmounted from outside.
    pub fn is_usable(&self) -> bool {
        let phase = self.phase.borrow().clone();
        match phase {
            Phase::Mounting => true,
            Phase::Up(Location { path, device }) => is_on(&path, device),
            Phase::Down(_) => false,
        }
    }

    pub fn is_bound_at(&self, target: &Path) -> bool {
        let phase = self.phase.borrow().clone();
        matches!(phase, Phase::Up(Location { device, .. }) if is_on(target, device))
    }

    pub fn set_credentials(&self, credentials: &proto::Credentials) {
        let (current, source) = &mut *self.control.access.lock();
        // Setting the same ones again would discard the tokens that were made from them.
        if current != credentials {
            current.clone_from(credentials);
            if let Some(source) = source {
                source.set_credentials(for_origin(credentials));
            }
        }
    }

    /// Unmounts, or gives up mounting. That goes on if the caller stops waiting.
    pub async fn retire(&self) {
        self.control.retired.notify_one();
        let mut phase = self.phase.clone();
        let _ = phase.wait_for(|it| matches!(it, Phase::Down(_))).await;
    }
}

/// In doubt it is, since a wrong "no" would unmount under a job.
fn is_on(path: &Path, device: u64) -> bool {
    mount_point::device(path).map_or(true, |found| found == Some(device))
}

fn for_origin(credentials: &proto::Credentials) -> Credentials {
    if credentials.ambient {
        Credentials::Ambient
    } else {
        Credentials::Keys(credentials.keys.clone())
    }
}

struct Task {
    cx: Arc<Context>,
    key: Key,
    control: Arc<Control>,
    announce: watch::Sender<Phase>,
}

impl Task {
    async fn run(self, pod: Pod) {
        let result = self.live(pod).await;
        if let Err(error) = &result {
            warn!("{error}");
        }
        let end = result.err().unwrap_or(Error::Withdrawn);
        self.announce.send_replace(Phase::Down(end));
        self.cx.outbox.hurry();
    }

    async fn live(&self, pod: Pod) -> Result<(), Error> {
        let (source, index) = tokio::select! {
            parts = async { tokio::try_join!(self.source(), self.index(pod)) } => parts?,
            () = self.control.retired.notified() => return Ok(()),
        };
        // A new folder each time, so that a mount never meets its predecessor on the way out.
        let mounts_dir = &self.cx.mounts_dir;
        let folder = tempfile::TempDir::with_prefix_in(format!("{}-", self.key.id), mounts_dir);
        let path = folder.map_err(Error::file(mounts_dir))?.keep();
        let served = self.serve(source, index, &path).await;
        served.and(mount_point::remove(&path).map_err(Error::file(&path)))
    }

    async fn source(&self) -> Result<Source, Error> {
        let wanted = self.key.source.clone();
        let spec = SourceSpec {
            url: wanted.url.parse()?,
            endpoint: wanted.endpoint,
            region: wanted.region,
            anonymous: wanted.anonymous,
        };
        let first = self.control.access.lock().0.clone();
        let source = Source::connect(spec, for_origin(&first)).await?;
        let (latest, slot) = &mut *self.control.access.lock();
        if *latest != first {
            source.set_credentials(for_origin(latest));
        }
        Ok(slot.insert(source).clone())
    }

    async fn index(&self, pod: Pod) -> Result<Index, Error> {
        let (cx, id) = (&self.cx, self.key.id);
        if let Some(index) = cx.indexes.load(id).await {
            return Ok(index);
        }
        let wish = GetIndexRequest {
            pod: Some(pod),
            snapshot: Some(self.key.snapshot()),
        };
        let download = || cx.indexes.download(id, wish.clone(), &cx.operator);
        sync::patiently(&cx.outbox, download).await
    }

    async fn serve(&self, source: Source, index: Index, path: &Path) -> Result<(), Error> {
        let failed = |error: crate::Error| Error::Mount(error.to_string());
        let (reporter, mut problems) = mpsc::channel(MAX_PROBLEMS);
        let spec = MountSpec {
            namespace: self.key.dataset.namespace.clone(),
            name: self.key.dataset.name.clone(),
            source,
            index,
            problems: Some(reporter),
        };
        let mount = self.cx.node.mount(spec, path).await.map_err(failed)?;
        let Ok(Some(device)) = mount_point::device(path) else {
            mount.unmount().await.map_err(failed)?;
            return Err(Error::Mount(format!("{path:?} was removed")));
        };
        info!("mounted");
        let path = path.to_owned();
        self.announce
            .send_replace(Phase::Up(Location { path, device }));
        self.cx.outbox.hurry();
        loop {
            tokio::select! {
                Some(problem) = problems.recv() => self.cx.outbox.report(&self.key, problem),
                () = self.control.retired.notified() => break info!("unmounting"),
                () = mount.ended() => break warn!("the mount was ended from outside"),
            }
        }
        mount.unmount().await.map_err(failed)
    }
}
