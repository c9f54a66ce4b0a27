//! The node's live folders: those that pods mount, those that it is the spare of, and those that its
//! disk has a journal of. This module talks to the plugin and the operator, and `life` acts.

mod life;
mod saving;
mod state;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use larder_live::Room;
use larder_proto::operator::{self as proto, Grant, Pod, ResolveResponse, SyncResponse};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

pub use self::saving::Heirlooms;
use self::state::{State, Volume};
use super::parcel::Parcel;
use super::shared_mount::{Location, is_on};
use super::{Context, Error};
use crate::{LocalTier, Node};

const ROUND: Duration = Duration::from_secs(1);
/// Within the time that the plugin's call gets, and past that in which a dead member is given up.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(75);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Folders {
    /// By the Dataset's uid. Each has a task, which alone removes it.
    states: Mutex<BTreeMap<String, State>>,
    changed: watch::Sender<()>,
    /// Holds a folder for each, named after the uid.
    dir: PathBuf,
    /// Every journal in `dir` is among `states`.
    is_scanned: AtomicBool,
    is_closing: AtomicBool,
    room: Room,
    parcel: Parcel,
    metrics: crate::PendingMetrics,
}

impl Folders {
    pub fn new(node: &Node, cache_dir: &Path, registry: &mut Registry) -> Self {
        // Less than the disk tier leaves free, so that it gives way to writers.
        let floor = node.options.keep_free_percent.saturating_sub(1);
        Self {
            states: Mutex::default(),
            changed: watch::Sender::new(()),
            dir: cache_dir.join("pending"),
            is_scanned: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            room: Room::new(cache_dir).keeping_free(floor),
            parcel: Parcel::new(&node.options.holders, "service/folders"),
            metrics: crate::PendingMetrics::register(registry),
        }
    }

    /// Changes a folder's state, and starts its task if it is new.
    fn enter(&self, cx: &Arc<Context>, uid: &str, change: impl FnOnce(&mut State)) {
        // It becomes a path.
        if uid.is_empty()
            || !uid
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'-')
        {
            return;
        }
        let mut states = self.states.lock();
        change(states.entry(uid.to_owned()).or_insert_with(|| {
            life::start(cx.clone(), uid.to_owned());
            State::new(Instant::now())
        }));
        self.changed.send_replace(());
    }

    fn with<T>(&self, uid: &str, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.states.lock().get_mut(uid).map(act)
    }

    /// Finds the journals that an earlier daemon left, and keeps the metrics.
    pub async fn run(&self, cx: &Arc<Context>) -> Infallible {
        loop {
            if !self.is_scanned.load(Ordering::Acquire) {
                let (dir, is_healthy) = (self.dir.clone(), is_disk_healthy(&cx.node));
                if let Ok(Ok(uids)) = tokio::task::spawn_blocking(move || journals(&dir)).await {
                    uids.iter().for_each(|uid| self.enter(cx, uid, |_| {}));
                    self.is_scanned.store(is_healthy, Ordering::Release);
                }
            }
            {
                let states = self.states.lock();
                let failing = states.values().filter_map(|it| it.trouble()).count();
                let statuses = states.values().flat_map(|it| &it.status);
                self.metrics.measure(statuses, failing);
            }
            sleep(ROUND).await;
        }
    }

    /// The mount of a volume that is asked for again, which needs no operator.
    pub fn rejoin(&self, target: &Path, pod: &Pod, dataset: &str) -> Option<Location> {
        self.states.lock().values_mut().find_map(|state| {
            let is_same = state.dataset()?.name == dataset;
            let location = state
                .location
                .clone()
                .filter(|it| is_on(&it.path, it.device))?;
            let volume = state.volumes.get_mut(target);
            let volume = volume.filter(|volume| is_same && volume.pod.uid == pod.uid)?;
            volume.offered = Some(Instant::now());
            Some(location)
        })
    }

    /// Waits until this node is a member, and has mounted the folder.
    pub async fn acquire(
        &self,
        cx: &Arc<Context>,
        target: &Path,
        pod: Pod,
        answer: ResolveResponse,
    ) -> Result<Location, Error> {
        let folder = answer.folder.unwrap_or_default();
        let grant = Grant {
            dataset: folder.dataset.clone(),
            source: answer.source,
            credentials: answer.credentials,
            read_timeout_millis: answer.read_timeout_millis,
        };
        let uid = &folder
            .dataset
            .as_ref()
            .ok_or(Error::Malformed("Dataset"))?
            .uid;
        let mut changes = self.changed.subscribe();
        self.enter(cx, uid, |state| {
            (state.grant, state.durability) = (Some(grant), folder.durability());
            (state.refusal, state.failure) = (None, None);
            let volume = Volume { pod, offered: None };
            state.volumes.insert(target.to_owned(), volume);
        });
        cx.outbox.hurry();
        let mounted = async {
            loop {
                match self.with(uid, |state| state.offer(target, Instant::now())) {
                    Some(None) => drop(changes.changed().await),
                    Some(Some(outcome)) => return outcome,
                    None => return Err(Error::Withdrawn),
                }
            }
        };
        let outcome = timeout(ADMISSION_TIMEOUT, mounted).await;
        let outcome = outcome.unwrap_or(Err(Error::NotAdmitted));
        if outcome.is_err() {
            self.with(uid, |state| {
                state
                    .volumes
                    .retain(|path, it| path != target || it.offered.is_some());
            });
        }
        // Before the answer, so that the next daemon knows of every mount that a pod has.
        self.save();
        outcome
    }

    pub fn release(&self, target: &Path) {
        for state in self.states.lock().values_mut() {
            // A release that arrives late must not undo a newer publish.
            if state.volumes.contains_key(target) && !state.is_bound_at(target) {
                state.volumes.remove(target);
            }
        }
        self.changed.send_replace(());
        self.save();
    }

    pub fn report(&self, node: &Node) -> proto::FolderReports {
        let is_complete = self.is_scanned.load(Ordering::Acquire) && is_disk_healthy(node);
        let mut states = self.states.lock();
        let folders = states.iter_mut().map(|(uid, state)| state.report(uid));
        proto::FolderReports {
            folders: folders.collect(),
            is_complete,
        }
    }

    /// Takes the answer to the last `report`.
    pub fn follow(&self, cx: &Arc<Context>, answer: &SyncResponse) {
        for folder in &answer.folders {
            let Some(dataset) = &folder.dataset else {
                continue;
            };
            let grant = answer.grants.iter().find(|it| it.dataset == folder.dataset);
            if folder.is_spare || self.with(&dataset.uid, |_| ()).is_some() {
                self.enter(cx, &dataset.uid, |state| state.follow(folder, grant));
            }
        }
        for uid in &answer.gone_folders {
            self.with(uid, |state| state.is_gone = true);
        }
        self.save();
    }

    /// Stops the folders, but for those whose mounts the keeper holds for the next daemon.
    pub async fn close(&self) {
        let mut changes = self.changed.subscribe();
        self.is_closing.store(true, Ordering::Release);
        self.changed.send_replace(());
        let ended = async {
            while !self.states.lock().is_empty() {
                let _ = changes.changed().await;
            }
        };
        if timeout(CLOSE_TIMEOUT, ended).await.is_err() {
            warn!("a live folder did not stop in time. Its journal keeps what is pending");
        }
    }
}

fn is_disk_healthy(node: &Node) -> bool {
    let mut disks = node.tiers().filter(|(name, _)| *name == LocalTier::Disk);
    disks.all(|(_, tier)| tier.fault().is_none())
}

fn journals(dir: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect()
}
