//! The service that the CSI plugin calls: gives each volume its snapshot's mount, and takes down the
//! mounts that no volume uses.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use larder_proto::daemon::daemon_server::Daemon;
use larder_proto::daemon::{AcquireRequest, AcquireResponse, ReleaseRequest, ReleaseResponse};
use larder_proto::operator::{Credentials, Pod, ResolveRequest};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status};
use tracing::info;

use super::peers::Directory;
use super::shared_mount::{Location, SharedMount};
use super::table::{Key, Table};
use super::{Context, Error, shelves, sync};

/// Shorter than the plugin waits, so that the pod's event gives the true cause.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(90);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Volumes {
    cx: Arc<Context>,
    /// `None` once the daemon stops.
    table: Arc<Mutex<Option<Table<SharedMount>>>>,
}

impl Volumes {
    pub fn new(cx: Arc<Context>) -> Self {
        Self {
            cx,
            table: Arc::new(Mutex::new(Some(Table::new()))),
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Table<SharedMount>) -> Option<T>) -> Option<T> {
        self.table.lock().as_mut().and_then(act)
    }

    async fn mount(self, target: PathBuf, claim: ResolveRequest) -> Result<Location, Error> {
        let pod = claim.pod.clone().ok_or(Error::Malformed("pod"))?;
        let resolve = || async {
            let sent = Instant::now();
            Ok((self.cx.operator.resolve(claim.clone()).await?, sent))
        };
        let (answer, sent) = sync::patiently(&self.cx.outbox, resolve).await?;
        let key = Key::parse(answer.snapshot.unwrap_or_default(), answer.source)?;
        let offer = answer.store.zip(answer.shelf);
        let shelf = self.cx.shelves.for_mount(key.snapshot(), offer, sent).await;
        if let Some(peers) = answer.peers {
            self.cx.shelves.set_homes(&Directory::new(peers), sent);
        }
        let access = (answer.credentials.unwrap_or_default(), shelf);
        let joined = self.with(|table| Some(self.join(table, &target, pod, key, access)));
        let (mount, unused) = joined.ok_or(Error::Withdrawn)?;
        self.retire(unused).await;
        match mount.ready().await {
            Ok(location) => {
                let offer = |table: &mut Table<_>| table.offer(&target, &mount, Instant::now());
                self.with(|table| offer(table).then_some(location))
                    .ok_or(Error::Withdrawn)
            }
            Err(error) => {
                self.retire(self.with(|table| table.detach(&target, &mount)))
                    .await;
                Err(error)
            }
        }
    }

    /// Finds or starts the mount under the table's lock, so that concurrent volumes get the same one.
    /// Also returns the mount that `target` had before, if it is now unused.
    fn join(
        &self,
        table: &mut Table<SharedMount>,
        target: &Path,
        pod: Pod,
        key: Key,
        (credentials, shelf): (Credentials, shelves::Handle),
    ) -> (SharedMount, Option<SharedMount>) {
        let mut entries = table.entries().iter();
        let mount = match entries.find(|entry| entry.key == key && entry.mount.is_usable()) {
            Some(entry) => {
                entry.mount.set_credentials(&credentials);
                entry.mount.clone()
            }
            None => {
                let source = self.cx.sources.link(key.clone(), credentials);
                SharedMount::start(self.cx.clone(), source, shelf, pod.clone())
            }
        };
        let unused = table.attach(target, pod, key, &mount);
        (mount, unused)
    }

    async fn retire(&self, unused: Option<SharedMount>) {
        self.cx.outbox.hurry();
        if let Some(mount) = unused {
            mount.retire().await;
        }
    }

    /// Forgets the volumes that are not really mounted: their release was lost, or their plugin
    /// ended before it bound them.
    pub async fn reconcile(&self) -> Infallible {
        loop {
            sleep(RECONCILE_INTERVAL).await;
            let now = Instant::now();
            let due = self.with(|table| Some(table.due(now)));
            for volume in due.unwrap_or_default() {
                let (target, mount) = &volume;
                if mount.is_bound_at(target) {
                    continue;
                }
                info!(path = ?target, "forgetting a volume that is not mounted");
                // It may have been acquired again since it was found due.
                let unused = self.with(|table| {
                    let is_due = table.due(now).contains(&volume);
                    is_due.then(|| table.detach(target, mount))?
                });
                self.retire(unused).await;
            }
        }
    }

    /// Each mount, with the pods that use it.
    pub fn in_use(&self) -> Vec<(Key, Vec<Pod>)> {
        let list = |table: &mut Table<_>| {
            let entries = table.entries().iter();
            let uses = entries.map(|entry| (entry.key.clone(), entry.pods().cloned().collect()));
            Some(uses.collect())
        };
        self.with(list).unwrap_or_default()
    }

    /// Unmounts everything, and mounts nothing more.
    pub async fn close(&self) {
        let table = self.table.lock().take();
        let entries = table.iter().flat_map(Table::entries);
        join_all(entries.map(|entry| entry.mount.retire())).await;
    }
}

#[tonic::async_trait]
impl Daemon for Volumes {
    async fn acquire(
        &self,
        request: Request<AcquireRequest>,
    ) -> Result<Response<AcquireResponse>, Status> {
        let AcquireRequest { target, claim } = request.into_inner();
        // A task of its own finishes the volume's bookkeeping, even when the caller hangs up.
        let mounting = tokio::spawn(self.clone().mount(target.into(), claim.unwrap_or_default()));
        let location = timeout(ACQUIRE_TIMEOUT, mounting)
            .await
            .map_err(|_| Error::StillMounting)?
            .map_err(|_| Error::Withdrawn)??;
        Ok(Response::new(AcquireResponse {
            path: location.path.to_string_lossy().into_owned(),
            device: location.device,
            is_writable: false,
        }))
    }

    async fn release(
        &self,
        request: Request<ReleaseRequest>,
    ) -> Result<Response<ReleaseResponse>, Status> {
        let target = PathBuf::from(request.into_inner().target);
        let unused = self.with(|table| {
            let mount = table.mount_of(&target)?.clone();
            // A release that arrives late must not undo a newer publish.
            (!mount.is_bound_at(&target)).then(|| table.detach(&target, &mount))?
        });
        self.retire(unused).await;
        Ok(Response::new(ReleaseResponse {}))
    }
}
