//! What a new leader claims, and plans from, while its store has judged nothing.

use std::time::Duration;

use kube::runtime::reflector::{self, store::Writer};
use kube::runtime::watcher::Event;
use larder_core::index::Index;
use larder_crds::Dataset;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::catalog::Catalog;
use crate::fixtures::cluster::Cluster;
use crate::fixtures::{dataset, index, object};
use crate::region::{self, Standing};
use crate::{Metrics, Policy};

/// The DatasetCache "c" is a pin of file-2. Only the Region's status says that it has room.
struct Leader {
    cx: Arc<Context>,
    observer: Observer,
    cluster: Cluster,
    datasets: Writer<Dataset>,
    _folder: TempDir,
}

impl Leader {
    async fn start() -> Self {
        let (cluster, folder) = (Cluster::new(dataset()), tempfile::tempdir().unwrap());
        let list = |items| json!({"metadata": {"resourceVersion": "1"}, "items": items});
        let url = format!("file://{}/store", folder.path().display());
        let region = json!({
            "metadata": {"name": "default", "uid": "r"},
            "spec": {"store": {"url": url, "capacity": "1Gi"}},
            "status": {"admittedCaches": ["c"]},
        });
        cluster.put("/apis/larder.dev/v1alpha1/regions", list(json!([region])));
        cluster.put("/api/v1/nodes", list(json!([])));
        for name in ["c", "new"] {
            cluster.tell_caches(Event::Apply(object(json!({
                "metadata": {"namespace": "team", "name": name, "uid": name},
                "spec": {"datasetName": "images", "paths": ["file-2"], "pin": true},
            }))));
        }
        let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
        let metrics = Metrics::register(&mut Default::default());
        let (store, datasets) = reflector::store();
        let (mut cx, _) =
            Context::new(cluster.client(), Policy::default(), catalog, store, metrics);
        cx.store_paths.push(folder.path().to_owned());
        cx.caches.watched.get_or_init(|| cluster.caches());
        let cx = Arc::new(cx);
        // The keeper ends once the store is open, so it never judges.
        tokio::select! {
            () = region::run(cx.clone()) => panic!("a watch ended"),
            () = until(|| cx.regions.is_ready()) => {}
        }
        Self {
            observer: Observer::new(&cx),
            _folder: folder,
            cx,
            cluster,
            datasets,
        }
    }

    fn refresh_without_index(&mut self, index: &Index) {
        self.cluster.make_ready(index.id());
        let event = Event::Apply(self.cluster.dataset());
        self.datasets.apply_watcher_event(&event);
    }

    async fn refresh(&mut self, index: &Index) {
        self.refresh_without_index(index);
        let key = Shelf::of(&dataset()).key(index.id());
        self.cx.catalog.put(key, index).await.unwrap();
        until(|| self.cx.layouts.get(&dataset(), index.id()).is_some()).await;
    }

    fn lose_patience(&mut self) {
        self.observer.since = self.observer.since.map(|it| it - PATIENCE);
    }

    fn observe(&mut self) -> Option<Seen> {
        self.observer.observe(&self.cx, Timestamp::now())
    }

    fn claims(&mut self) -> Vec<(String, (SnapshotId, Option<Selection>))> {
        self.observe();
        self.observer.claimed.clone().into_iter().collect()
    }
}

async fn until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never came to that");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_cache_that_has_only_store_room_claims_it_blind_while_its_index_is_lost() {
    let (mut leader, index) = (Leader::start().await, index(3));
    leader.refresh_without_index(&index);
    assert_eq!(leader.claims(), []);
    leader.lose_patience();
    assert_eq!(leader.claims(), [("c".into(), (index.id(), None))]);
}

#[tokio::test]
async fn a_listing_that_outlasts_patience_counts_as_a_failing_store_until_it_ends() {
    let mut leader = Leader::start().await;
    leader.refresh(&index(3)).await;
    assert!(leader.observe().is_none());
    leader.lose_patience();
    for _ in 0..2 {
        let caches = leader.observe().unwrap().caches;
        let standing = |at: usize| &caches[at].1.as_ref().unwrap().standing;
        assert!(matches!(standing(0), Standing::Failing(why) if why.contains("being listed")));
        assert_eq!(*standing(1), Standing::Unknown);
    }
    let cache = leader.observe().unwrap().caches.remove(0).0;
    for standing in [Standing::NoStore, Standing::Unknown] {
        let reviewed = leader.observer.overdue.review(&cache, standing.clone());
        assert_eq!(reviewed, standing);
    }
}

#[tokio::test]
async fn a_pin_keeps_its_store_room_when_a_refresh_removes_its_path_and_after_a_restart() {
    let (mut leader, old, new) = (Leader::start().await, index(3), index(2));
    leader.refresh(&old).await;
    leader.observe();
    leader.refresh(&new).await;
    let selection = Selection::of_paths(&old, &["file-2".into()]).ok();
    assert_eq!(leader.claims(), [("c".into(), (old.id(), selection))]);
    let (_, wish) = leader.observe().unwrap().caches.remove(0);
    assert_eq!(wish.err().unwrap().reason, reason::PATH_NOT_FOUND);

    leader.observer = Observer::new(&leader.cx);
    assert_eq!(leader.claims(), [("c".into(), (new.id(), None))]);
}
