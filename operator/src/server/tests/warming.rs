//! DatasetCaches as a node meets them, with the real controllers and a folder for a store.

use std::path::Path;

use kube::runtime::watcher::Event;
use larder_core::Selection;
use larder_core::blocks::{Item, Key, Layout};
use larder_crds::{DatasetCache, READY};
use tokio::task::JoinSet;

use super::*;
use crate::{cache, region, store};

/// The Region has the nodes n1 and n2, and the DatasetCache is for n1.
pub fn cluster_to_warm(index: &Index, region: Value) -> Cluster {
    let cluster = cluster_with(index);
    let list = |items| json!({"metadata": {"resourceVersion": "1"}, "items": items});
    let region = json!({
        "metadata": {"name": "default", "uid": "r"},
        "spec": region,
        "status": {"members": ["n1", "n2"]},
    });
    cluster.put("/apis/larder.dev/v1alpha1/regions", list(json!([region])));
    let node = |name| {
        let labels = json!({"name": name, "topology.kubernetes.io/zone": format!("zone-{name}")});
        json!({"metadata": {"name": name, "labels": labels}})
    };
    cluster.put("/api/v1/nodes", list(json!([node("n1"), node("n2")])));
    cluster.tell_caches(Event::Apply(object::<DatasetCache>(json!({
        "metadata": {"namespace": "team", "name": "warm", "uid": "c", "generation": 1},
        "spec": {"datasetName": "images", "nodeSelector": {"name": "n1"}},
    }))));
    cluster
}

/// The controllers end when the set is dropped.
pub async fn lead(cluster: &Cluster, indexes: &[&Index]) -> (Leader, JoinSet<()>) {
    let (leader, mut tasks) = (Leader::start(cluster, indexes).await, JoinSet::new());
    let (cx, caches) = (leader.cx.clone(), cluster.caches());
    tasks.spawn(region::run(cx.clone()));
    tasks.spawn(async move { drop(cache::follow(&cx, caches).await) });
    (leader, tasks)
}

pub async fn eventually<T>(mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let search = async {
        loop {
            if let Some(found) = found().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let found = tokio::time::timeout(Duration::from_secs(90), search).await;
    found.expect("it never came to that")
}

pub fn idle() -> wire::SyncRequest {
    let disk = wire::TierUsage {
        tier: wire::Tier::Disk.into(),
        capacity_bytes: 1 << 30,
        ..Default::default()
    };
    wire::SyncRequest {
        tiers: vec![disk],
        ..Default::default()
    }
}

fn done(task: &wire::Task) -> wire::SyncRequest {
    let report = wire::TaskReport {
        cache: task.cache.clone(),
        revision: task.revision,
        is_counted: true,
        kept_bytes: u64::MAX,
        is_done: true,
        ..Default::default()
    };
    wire::SyncRequest {
        tasks: vec![report],
        ..idle()
    }
}

impl Leader {
    /// Both nodes call until n1's Plan is as wanted.
    async fn planned(
        &self,
        request: &wire::SyncRequest,
        is_wanted: impl Fn(&wire::Plan) -> bool,
    ) -> (wire::Plan, wire::SyncResponse) {
        eventually(async || {
            self.sync("n2", idle()).await;
            let answer = self.sync("n1", request.clone()).await;
            Some((answer.plan.clone().filter(&is_wanted)?, answer))
        })
        .await
    }

    async fn index_for_task(&self, node: &str, index: &Index) -> Result<(), Code> {
        let request = wire::GetIndexRequest {
            pod: None,
            snapshot: snapshot(index),
        };
        let answer = self.client.clone().get_index(from(node, request)).await;
        answer.map(drop).map_err(|status| status.code())
    }
}

fn is_ready(cluster: &Cluster) -> bool {
    let status = cluster.caches().state()[0].status.clone();
    status.is_some_and(|it| it.condition(READY).unwrap().status == "True")
}

#[tokio::test]
async fn a_task_gives_its_node_and_no_other_the_credentials_the_index_and_the_rate() {
    let (index, other) = (index(100), index(2));
    let cluster = cluster_to_warm(&index, json!({"hydrationBytesPerSecond": 1000}));
    let (leader, _controllers) = lead(&cluster, &[&index, &other]).await;
    let (plan, answer) = leader.planned(&idle(), |plan| plan.tasks.len() == 1).await;
    assert_eq!(plan.tasks[0].snapshot, snapshot(&index));
    assert_eq!(
        answer.grants[0].credentials.as_ref().unwrap().keys["KEY"],
        "one"
    );
    assert_eq!(
        (plan.hydration_bytes_per_second, answer.next_sync_seconds),
        (Some(1000), 1)
    );
    assert_eq!(leader.cx.caches.holders("c"), ["n1"]);

    let mut pretence = done(&plan.tasks[0]);
    pretence.lingering.extend(snapshot(&index));
    let answer = leader.sync("n2", pretence).await;
    assert_eq!((answer.grants, answer.next_sync_seconds), (vec![], 5));
    let bystander = answer.plan.unwrap();
    assert_eq!(
        (bystander.tasks, bystander.hydration_bytes_per_second),
        (vec![], Some(0))
    );
    let denied = Err(Code::PermissionDenied);
    assert_eq!(leader.index_for_task("n1", &index).await, Ok(()));
    assert_eq!(leader.index_for_task("n1", &other).await, denied);
    assert_eq!(leader.index_for_task("n2", &index).await, denied);

    cluster.tell_caches(Event::Delete((*cluster.caches().state()[0]).clone()));
    let (_, answer) = leader.planned(&idle(), |plan| plan.tasks.is_empty()).await;
    assert_eq!(answer.grants, []);
    assert_eq!(leader.index_for_task("n1", &index).await, denied);
}

#[tokio::test]
async fn a_new_leader_with_an_empty_catalog_withdraws_no_task_and_writes_only_what_changes() {
    let index = index(100);
    let cluster = cluster_to_warm(&index, json!({}));
    let (leader, controllers) = lead(&cluster, &[&index]).await;
    let (plan, _) = leader.planned(&idle(), |plan| plan.tasks.len() == 1).await;
    let mut report = done(&plan.tasks[0]);
    report.held_indexes.push(index.id().to_string());
    leader.sync("n1", report.clone()).await;
    eventually(async || is_ready(&cluster).then_some(())).await;
    assert_eq!(cluster.first_event().await["reason"], "Admitted");
    drop(controllers);

    let (leader, _controllers) = lead(&cluster, &[]).await;
    assert_eq!(
        leader.index_for_task("n1", &index).await,
        Err(Code::Unavailable)
    );
    eventually(async || {
        let answer = leader.sync("n1", report.clone()).await;
        assert_eq!(answer.plan, None);
        answer.wanted_indexes.first().map(drop)
    })
    .await;
    leader.upload(&index, &index).await.unwrap();
    assert_eq!(leader.planned(&report, |_| true).await.0, plan);
    assert!(is_ready(&cluster));

    report.tasks[0].kept_bytes = 10;
    leader.sync("n1", report).await;
    let writes = eventually(async || {
        let cached = cluster.caches().state()[0].status.as_ref()?.cached_bytes;
        let writes = leader.cx.metrics.cache_status_writes.get();
        (cached == Some(10) && writes > 0).then_some(writes)
    });
    assert_eq!((writes.await, is_ready(&cluster)), (1, false));
}

/// Only the names and the sizes matter to the operator.
fn fill(folder: &Path, index: &Index) {
    for block in Layout::new(index.clone()).blocks(&Selection::all(index)) {
        let key = Key {
            shelf: store::shelf_of(&dataset()),
            item: Item::Block(block.name()),
        };
        let path = folder.join(key.to_string());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, vec![0; block.stored_len() as usize]).unwrap();
    }
}

#[tokio::test]
async fn a_cache_is_ready_when_the_store_has_its_blocks_and_not_when_a_node_says_so() {
    let (index, folder) = (index(100), tempfile::tempdir().unwrap());
    let url = format!("file://{}/", folder.path().display());
    let cluster = cluster_to_warm(&index, json!({"store": {"url": url, "capacity": "1Gi"}}));
    let (leader, _controllers) = lead(&cluster, &[&index]).await;
    let is_leased = |plan: &wire::Plan| plan.shelves.iter().any(|it| it.lease_seconds > 0);
    let (plan, _) = leader.planned(&idle(), is_leased).await;
    let first = &plan.tasks[0];
    assert_eq!(first.fill_slots, first.keep_slots);

    let is_again = |plan: &wire::Plan| plan.tasks[0].round != first.round;
    let (again, _) = leader.planned(&done(first), is_again).await;
    assert!(!is_ready(&cluster));
    fill(folder.path(), &index);
    let is_stored = |plan: &wire::Plan| plan.tasks[0].fill_slots.is_empty();
    leader.planned(&done(&again.tasks[0]), is_stored).await;
    eventually(async || is_ready(&cluster).then_some(())).await;

    let reader = pod(&cluster, "team", "reader", json!({}));
    let resolved = leader.resolve("n1", &reader).await.unwrap();
    assert_eq!(resolved.store.unwrap().location.unwrap().url, url);
    assert_eq!(resolved.shelf.unwrap().id, plan.shelves[0].id);
}

#[tokio::test]
async fn a_task_that_fails_before_it_can_count_takes_none_of_the_rate() {
    let index = index(100);
    let cluster = cluster_to_warm(&index, json!({"hydrationBytesPerSecond": 1000}));
    let (leader, _controllers) = lead(&cluster, &[&index]).await;
    let (plan, _) = leader.planned(&idle(), |plan| plan.tasks.len() == 1).await;
    for (is_counted, rate) in [(false, 0), (true, 1000)] {
        let mut report = done(&plan.tasks[0]);
        let task = &mut report.tasks[0];
        (task.is_counted, task.is_done, task.failure) = (is_counted, false, "denied".into());
        let answer = leader.sync("n1", report).await;
        assert_eq!(answer.grants.len(), 1);
        assert_eq!(answer.plan.unwrap().hydration_bytes_per_second, Some(rate));
        assert_eq!(leader.cx.caches.is_fetching("n1"), is_counted);
    }
}
