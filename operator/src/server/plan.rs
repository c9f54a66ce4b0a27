//! What a node is to do for its Region: its Tasks, its shelves, its rate and its eviction rules.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;
use larder_core::SnapshotId;
use larder_crds::{Dataset, Region};
use larder_proto::operator as wire;

use crate::cache::Order;
use crate::context::{Context, uid};

/// `reads` are the snapshots that are mounted or linger.
pub fn plan(
    cx: &Context,
    node: &str,
    reads: &[(Arc<Dataset>, SnapshotId)],
    orders: Vec<Order>,
) -> wire::Plan {
    let Some(region) = cx.regions.region_of(node) else {
        return wire::Plan::default();
    };
    let hydrated = orders.iter().map(|order| (&order.dataset, order.snapshot));
    let snapshots = reads
        .iter()
        .map(|(dataset, id)| (dataset, *id))
        .chain(hydrated);
    let mut named = HashSet::new();
    let shelves = snapshots
        .filter(|&(dataset, id)| named.insert((uid(dataset), id)))
        .filter_map(|(dataset, id)| cx.regions.shelf_for(node, dataset, id));
    let shelves = shelves.collect();
    let has_work = orders.iter().any(|order| order.is_fetching);
    wire::Plan {
        store: cx.regions.store_for(node),
        shelves,
        tasks: orders.into_iter().map(|order| order.task).collect(),
        hydration_bytes_per_second: part_of_rate(cx, node, has_work),
        eviction: Some(rules(&region)),
        peers: None,
    }
}

/// Books the part as the node's.
pub fn part_of_rate(cx: &Context, node: &str, has_work: bool) -> Option<u64> {
    let region = cx.regions.region_of(node)?;
    // The Region's condition reports a rate that cannot be read.
    let rate = region.spec.hydration_rate().ok()??.bytes();
    Some(
        cx.caches
            .part_of_rate(&region.name_any(), node, has_work, rate),
    )
}

fn rules(region: &Region) -> wire::EvictionRules {
    let eviction = &region.spec.eviction;
    let expiry = eviction.expire_after_idle().ok().flatten();
    wire::EvictionRules {
        high_watermark_percent: eviction.high_watermark_percent.into(),
        low_watermark_percent: eviction.low_watermark_percent.into(),
        expire_after_idle_seconds: expiry.map(|after| after.as_secs()),
    }
}
