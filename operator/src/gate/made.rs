//! The DatasetCache that the gate makes for a pod that has none, and when it is deleted again.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use larder_crds::{
    ADMITTED, Dataset, DatasetCache, DatasetCacheSpec, MADE_BY_LABEL, Placement, reason,
};
use serde_json::json;

use super::nodes::NodeChoice;
use super::world::Region;
use crate::context::uid;

const MAKER: &str = "gate";
const EXPIRE_AFTER_IDLE: &str = "24h";

pub fn is_ours(cache: &DatasetCache) -> bool {
    let maker = cache.labels().get(MADE_BY_LABEL);
    maker.is_some_and(|maker| maker == MAKER)
}

/// Its name follows from its spec, so the pods of a job, and of its next run, share one.
pub fn cache(dataset: &Dataset, region: &Region, nodes: &NodeChoice) -> DatasetCache {
    // A node gets the other nodes' shares from them or from the store. Else it needs all the data.
    let placement = match region.has_peers || region.has_store {
        true => Placement::Spread,
        false => Placement::Replicate,
    };
    let name = dataset.name_any();
    let stem = name[..name.floor_char_boundary(48)].trim_end_matches(['-', '.']);
    let identity = json!([uid(dataset), region.name, nodes.labels, placement]);
    let hash = blake3::hash(identity.to_string().as_bytes()).to_hex();
    DatasetCache {
        metadata: ObjectMeta {
            name: Some(format!("{stem}-{}", &hash[..10])),
            namespace: dataset.namespace(),
            labels: Some([(MADE_BY_LABEL.to_owned(), MAKER.to_owned())].into()),
            owner_references: dataset.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        },
        spec: DatasetCacheSpec {
            dataset_name: name,
            region_name: region.name.clone(),
            placement,
            node_selector: nodes.labels.clone(),
            expire_after_idle: Some(EXPIRE_AFTER_IDLE.to_owned()),
            ..DatasetCacheSpec::default()
        },
        status: None,
    }
}

/// Whether it is the gate's, and has had no room on a node for as long as it may be idle.
pub fn is_spent(cache: &DatasetCache, now: Timestamp) -> bool {
    let spent = || {
        let period = SignedDuration::try_from(cache.spec.expire_after_idle().ok()??).ok()?;
        let status = cache.status.as_ref()?;
        let refused = status.condition(ADMITTED).filter(|c| c.status == "False")?;
        // Else the store may hold it for a job that still runs.
        let is_homeless =
            [reason::NO_ELIGIBLE_NODE, reason::REGION_NOT_FOUND].contains(&refused.reason.as_str());
        let used = status.last_used.as_ref().filter(|_| !is_homeless);
        let since = used.max(Some(&refused.last_transition_time))?;
        let is_current = status.observed_generation == cache.metadata.generation;
        Some(
            is_current
                && refused.reason != reason::SCHEDULED
                && now.duration_since(since.0) > period,
        )
    };
    is_ours(cache) && !cache.spec.pin && spent() == Some(true)
}
