//! Gathers the `World` from the watches, and asks the API server about claims that they lack.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, ResourceExt};
use larder_crds::{Dataset, DatasetCache, READY};

use super::nodes::Node;
use super::world::{Cache, Name, Region, World};
use crate::context::Context;
use crate::volume::UID_LABEL;

const ASK_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ASKS_A_TURN: usize = 64;
const ASK_AGAIN_IF_MISSING: Duration = Duration::from_secs(5);
const ASK_AGAIN_IF_FOUND: Duration = Duration::from_secs(300);

pub fn dataset_of(cache: &DatasetCache) -> Name {
    let namespace = cache.namespace().unwrap_or_default();
    (namespace, cache.spec.dataset_name.clone())
}

pub fn regions(cx: &Context) -> Vec<Region> {
    let regions = cx.regions.all().into_iter();
    regions.map(|object| region(cx, &object)).collect()
}

/// Adds the Datasets of these names, with their claims and caches.
pub async fn datasets(
    cx: &Context,
    world: &mut World,
    names: &HashSet<Name>,
    caches: &[Arc<DatasetCache>],
    claims: &mut Claims,
) {
    let datasets = names.iter().filter_map(|name| {
        let dataset = cx.cached(&name.0, &name.1)?;
        let is_going = dataset.metadata.deletion_timestamp.is_some();
        (!is_going).then(|| (name.clone(), dataset))
    });
    let datasets: HashMap<_, _> = datasets.collect();
    // A Dataset is Ready only while the claim of its name is its own.
    let in_doubt = names.iter();
    let in_doubt = in_doubt.filter(|name| !datasets.get(name).is_some_and(|d| is_ready(d)));
    world.claims = claims.look_up(cx, in_doubt.collect()).await;
    world.datasets = datasets;
    if world.datasets.is_empty() {
        return;
    }
    for object in caches {
        let dataset = dataset_of(object);
        if names.contains(&dataset) && object.metadata.deletion_timestamp.is_none() {
            let caches = world.caches.entry(dataset).or_default();
            caches.push(cache(cx, object));
        }
    }
    // So that a pod's event does not change with the order of the watch's copy.
    for caches in world.caches.values_mut() {
        caches.sort_by_key(|cache| cache.object.name_any());
    }
}

fn is_ready(dataset: &Dataset) -> bool {
    let ready = dataset.status.as_ref().and_then(|s| s.condition(READY));
    ready.is_some_and(|ready| ready.status == "True")
}

fn cache(cx: &Context, object: &Arc<DatasetCache>) -> Cache {
    let uid = object.uid().unwrap_or_default();
    let review = cx.caches.review(&uid);
    let mut holders = cx.caches.holders(&uid);
    holders.sort();
    Cache {
        object: object.clone(),
        holders,
        is_confirmed: review.confirms(object),
        stored_bytes: review.stored_bytes,
        fits_each_node: review.fits_each_node,
    }
}

fn region(cx: &Context, object: &larder_crds::Region) -> Region {
    let name = object.name_any();
    let (members, roll) = (cx.regions.members(&name), cx.peers.read());
    let has_peers = !members.iter().any(|it| roll.stands_alone(&it.name));
    let nodes = members.into_iter().map(|member| Node {
        name: member.name,
        labels: member.labels,
    });
    Region {
        nodes: nodes.collect(),
        selector: object.spec.node_selector.clone(),
        has_store: object.spec.store.is_some(),
        has_peers,
        name,
    }
}

/// Whether each claim is a Dataset's, or None if it was not found; and when to ask again. To watch
/// every claim of the cluster would cost more than these few questions.
#[derive(Default)]
pub struct Claims(HashMap<Name, (Option<bool>, Instant)>);

impl Claims {
    async fn look_up(&mut self, cx: &Context, names: HashSet<&Name>) -> HashMap<Name, bool> {
        let now = Instant::now();
        self.0.retain(|name, _| names.contains(name));
        let due = |name: &Name| self.0.get(name).map(|(_, due)| *due);
        let mut stale: Vec<_> = names.into_iter().collect();
        stale.retain(|name| due(name).is_none_or(|due| due <= now));
        stale.sort_by_key(|name| due(name));
        stale.truncate(MAX_ASKS_A_TURN);
        let answers = futures::future::join_all(stale.iter().map(|name| ask(cx, name))).await;
        for (name, answer) in stale.into_iter().zip(answers) {
            let pause = answer.map_or(ASK_AGAIN_IF_MISSING, |_| ASK_AGAIN_IF_FOUND);
            self.0.insert(name.clone(), (answer, now + pause));
        }
        let known = self.0.iter();
        let found = known.filter_map(|(name, (answer, _))| Some((name.clone(), (*answer)?)));
        found.collect()
    }
}

async fn ask(cx: &Context, (namespace, name): &Name) -> Option<bool> {
    // A pod's author writes the name, and it becomes part of a URL.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    if !name.bytes().all(is_plain) || !name.starts_with(char::is_alphanumeric) {
        return None;
    }
    let claims = Api::<PersistentVolumeClaim>::namespaced(cx.client.clone(), namespace);
    let answer = tokio::time::timeout(ASK_TIMEOUT, claims.get_metadata_opt(name)).await;
    let claim = answer.ok()?.ok()??;
    Some(claim.labels().contains_key(UID_LABEL))
}
