//! Watches Regions and Nodes, and runs one task for each Region, so that none holds up another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use larder_crds::{Region, RegionStatus};
use tokio::task::{AbortHandle, JoinSet};

use super::{Site, tend};
use crate::context::Context;

const EVERY: Duration = Duration::from_millis(500);

/// Ends only if a watch does.
pub async fn run(cx: Arc<Context>) {
    let (regions, regions_writer) = reflector::store();
    let (nodes, nodes_writer) = reflector::store();
    let region_events = watcher(Api::all(cx.client.clone()), watcher::Config::default());
    let node_events = watcher(Api::all(cx.client.clone()), watcher::Config::default());
    // Only the labels are needed.
    let node_events = node_events.modify(|node: &mut PartialObjectMeta<Node>| {
        (node.metadata.annotations, node.metadata.managed_fields) = (None, None);
    });
    tokio::select! {
        () = follow(region_events.default_backoff().reflect(regions_writer)) => {}
        () = follow(node_events.default_backoff().reflect(nodes_writer)) => {}
        () = oversee(&cx, &regions, &nodes) => {}
    }
}

async fn follow<K: Resource<DynamicType = ()>>(
    events: impl futures::Stream<Item = watcher::Result<watcher::Event<K>>>,
) {
    let logged = events.for_each(|event| async {
        if let Err(error) = event {
            tracing::warn!(kind = %K::kind(&()), %error, "a watch failed, and starts again");
        }
    });
    logged.await;
}

async fn oversee(
    cx: &Arc<Context>,
    regions: &Store<Region>,
    nodes: &Store<PartialObjectMeta<Node>>,
) {
    if regions.wait_until_ready().await.is_err() || nodes.wait_until_ready().await.is_err() {
        return;
    }
    let mut tasks = JoinSet::new();
    let mut tended = HashMap::<String, (Arc<Site>, AbortHandle)>::new();
    loop {
        let nodes = nodes.state().into_iter();
        let labels = nodes.map(|node| (node.name_any(), node.labels().clone()));
        cx.regions.survey(regions.state(), labels);
        while tasks.try_join_next().is_some() {}
        tended.retain(|name, (site, task)| {
            let exists = cx
                .regions
                .site(name)
                .is_some_and(|it| Arc::ptr_eq(&it, site));
            if !exists {
                task.abort();
                cx.metrics.measure_region(name, &RegionStatus::default());
                tracing::info!(
                    region = name,
                    "a Region was deleted. Its store is left as it is"
                );
            }
            exists && !task.is_finished()
        });
        for name in cx.regions.all().iter().map(|region| region.name_any()) {
            if let Some(site) = cx
                .regions
                .site(&name)
                .filter(|_| !tended.contains_key(&name))
            {
                let task = tend::run(cx.clone(), name.clone(), site.clone());
                tended.insert(name, (site, tasks.spawn(task)));
            }
        }
        tokio::time::sleep(EVERY).await;
    }
}
