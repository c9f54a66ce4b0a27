//! A leader with one Region, whose store is a real folder, and one node.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use kube::ResourceExt;
use kube::runtime::reflector::{self, store::Writer};
use kube::runtime::watcher::Event;
use larder_core::admission::Rank;
use larder_core::blocks::{Item, Layout, ShelfId};
use larder_core::{Selection, SnapshotId};
use larder_crds::{Dataset, Region, RegionStatus};
use larder_proto::operator as wire;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::catalog::{self, Catalog, Shelf};
use crate::context::{Context, snapshot_to_wire};
use crate::fixtures::cluster::Cluster;
use crate::fixtures::{dataset, object};
use crate::region::{Standing, StoreClaim, tend};
use crate::store::tests::index_of;
use crate::{Metrics, Policy};

pub const MIB: u64 = 1 << 20;
pub const NODE: &str = "node-1";
const STATUS: &str = "/apis/larder.dev/v1alpha1/regions/r/status";

/// A Dataset whose files, of 1 MiB, are a block each.
#[derive(Clone)]
pub struct Data {
    pub dataset: Arc<Dataset>,
    pub layout: Arc<Layout>,
}

impl Data {
    pub fn new(name: &str, files: usize, version: &str) -> Self {
        let (index, mut dataset) = (index_of(vec![MIB; files], version), dataset());
        (dataset.metadata.name, dataset.metadata.uid) = (Some(name.into()), Some(name.into()));
        dataset.status.get_or_insert_default().snapshot = Some(index.id().to_string());
        let (dataset, layout) = (Arc::new(dataset), Arc::new(Layout::new(index)));
        Self { dataset, layout }
    }

    pub fn id(&self) -> SnapshotId {
        self.layout.index().id()
    }

    /// Its DatasetCache's uid is its name.
    pub fn claim(&self, priority: i32, pin: bool) -> StoreClaim {
        let name = self.dataset.name_any();
        let cache = json!({"metadata": {"uid": name}, "spec": {"datasetName": name}});
        StoreClaim {
            cache: Arc::new(object(cache)),
            dataset: self.dataset.clone(),
            snapshot: self.id(),
            selection: Some(Selection::all(self.layout.index())),
            rank: Rank {
                pin,
                priority,
                in_use: false,
                last_use: SystemTime::now(),
                is_admitted: false,
            },
        }
    }
}

pub struct Rig {
    pub cx: Arc<Context>,
    pub cluster: Cluster,
    pub region: Region,
    /// What the node asks for leases on, and fills.
    pub tasks: Vec<Data>,
    pub mounts: Vec<Data>,
    pub writing: Vec<wire::Shelf>,
    /// The node neither reports nor writes.
    pub is_silent: bool,
    /// No moment may show more in the store.
    pub limit: u64,
    datasets: Writer<Dataset>,
    leader: JoinSet<()>,
    folder: Arc<TempDir>,
}

impl Rig {
    pub async fn new(capacity: u64) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let url = format!("file://{}/store", folder.path().display());
        let spec = json!({"store": {"url": url, "capacity": capacity}});
        let region = object(json!({"metadata": {"name": "r", "uid": "r"}, "spec": spec}));
        Self::lead(folder, region, Cluster::new(dataset()), capacity).await
    }

    /// A new leader, with an empty catalog and no Dataset yet. The node goes on.
    pub async fn restart(mut self) -> Self {
        self.leader.shutdown().await;
        let mut next = Self::lead(self.folder, self.region, self.cluster, self.limit).await;
        (next.tasks, next.writing) = (self.tasks, self.writing);
        next
    }

    async fn lead(folder: Arc<TempDir>, region: Region, cluster: Cluster, limit: u64) -> Self {
        let catalog = tempfile::tempdir_in(folder.path()).unwrap().keep();
        let catalog = Catalog::open(&catalog).await.unwrap();
        let (store, datasets) = reflector::store();
        let metrics = Metrics::register(&mut Default::default());
        let (mut cx, _) =
            Context::new(cluster.client(), Policy::default(), catalog, store, metrics);
        cx.store_paths = vec![folder.path().to_owned()];
        let mut rig = Self {
            cx: Arc::new(cx),
            tasks: Vec::new(),
            mounts: Vec::new(),
            writing: Vec::new(),
            is_silent: false,
            leader: JoinSet::new(),
            cluster,
            region,
            limit,
            datasets,
            folder,
        };
        rig.survey();
        let (cx, site) = (rig.cx.clone(), rig.cx.regions.site("r").unwrap());
        rig.leader.spawn(tend::run(cx.clone(), "r".into(), site));
        rig.leader
            .spawn(async move { match catalog::restore::run(&cx).await {} });
        rig
    }

    /// Without its index.
    pub fn watch(&mut self, data: &Data) {
        let event = Event::Apply(Dataset::clone(&data.dataset));
        self.datasets.apply_watcher_event(&event);
    }

    pub async fn add(&mut self, name: &str, files: usize, version: &str) -> Data {
        let data = Data::new(name, files, version);
        let key = Shelf::of(&data.dataset).key(data.id());
        self.cx.catalog.put(key, data.layout.index()).await.unwrap();
        self.watch(&data);
        data
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    pub fn status(&self) -> RegionStatus {
        self.region.status.clone().unwrap_or_default()
    }

    pub fn standing(&self, name: &str) -> Standing {
        self.cx.regions.standing("r", name)
    }

    pub fn is_whole(&self, name: &str) -> bool {
        matches!(self.standing(name), Standing::Held { is_whole: true, .. })
    }

    pub fn has_event(&self, kind: &str, reason: &str, words: &str) -> bool {
        self.cluster.events().iter().any(|event: &Value| {
            let says = event["note"].as_str().unwrap().contains(words);
            event["regarding"]["kind"] == kind && event["reason"] == reason && says
        })
    }

    /// Runs the node and the watches until `is_done`.
    pub async fn until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while !is_done(self) {
            assert!(
                Instant::now() < deadline,
                "never {what}: {:?}",
                self.status()
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.survey();
            if !self.is_silent {
                self.sync();
            }
            let ours: u64 = files(&self.store())
                .iter()
                .filter(|it| is_ours(it.0))
                .map(|it| it.1)
                .sum();
            assert!(ours <= self.limit, "the store holds {ours} bytes");
        }
    }

    fn survey(&mut self) {
        let written = self.cluster.get(STATUS).map(object::<Region>);
        self.region.status = written.and_then(|region| region.status);
        let node = (NODE.to_owned(), BTreeMap::new());
        let regions = vec![Arc::new(self.region.clone())];
        self.cx.regions.survey(regions, [node].into_iter());
    }

    fn sync(&mut self) {
        let regions = &self.cx.regions;
        let mount = |data: &Data| wire::Mount {
            snapshot: Some(snapshot_to_wire(&data.dataset, data.id())),
            pods: Vec::new(),
        };
        let request = wire::SyncRequest {
            tiers: vec![wire::TierUsage::default()],
            mounts: self.mounts.iter().map(mount).collect(),
            writing: std::mem::take(&mut self.writing),
            ..wire::SyncRequest::default()
        };
        regions.heard(NODE, &request);
        for data in &self.mounts {
            regions.used(&data.dataset, data.id(), NODE);
        }
        for data in self.tasks.iter().chain(&self.mounts) {
            let shelf = regions.shelf_for(NODE, &data.dataset, data.id());
            let Some(shelf) = shelf.filter(|shelf| shelf.lease_seconds > 0) else {
                continue;
            };
            let id = ShelfId::parse(&shelf.id).unwrap();
            for block in data.layout.blocks(&wire::from_ranges(&shelf.writable)) {
                let key = id.key(Item::Block(block.name())).to_string();
                if write_new(&self.store().join(key), block.stored_len()) {
                    regions.look_again("r", &data.dataset.name_any());
                }
            }
            self.writing.push(shelf);
        }
    }
}

fn is_ours(key: &str) -> bool {
    larder_core::blocks::Key::parse(key).is_some()
}

pub fn write_new(path: &Path, size: u64) -> bool {
    // The keeper may remove an emptied folder in between. The next report tries again.
    let _ = fs::create_dir_all(path.parent().unwrap());
    let file = fs::File::create_new(path);
    file.map(|file| file.set_len(size).unwrap()).is_ok()
}

/// Sizes, by the path below `folder`.
pub fn files(folder: &Path) -> BTreeMap<String, u64> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        let below = files(&entry.path()).into_iter();
        found.extend(below.map(|(path, size)| (format!("{name}/{path}"), size)));
        let file = entry.metadata().ok().filter(fs::Metadata::is_file);
        found.extend(file.map(|file| (name, file.len())));
    }
    found
}
