//! Marks the Nodes that hold pending data, so that autoscalers keep them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use larder_crds::PENDING_LABEL;
use serde_json::{Value, json};

use crate::Error;

/// The Cluster Autoscaler's and Karpenter's. Each heeds only the value `true`.
const KEEP: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];
/// Those of `KEEP` that Larder set, each with the value that it had, as JSON.
const REPLACED: &str = "larder.dev/replaced-annotations";
/// A member keeps its mark between files, so that marks do not grow with their number.
const LINGER: Duration = Duration::from_secs(60);
const LIST_EVERY: Duration = Duration::from_secs(60);
const MAX_PATCHES_A_TURN: usize = 32;

pub struct Marks {
    nodes: Api<Node>,
    marked: HashSet<String>,
    listed: Option<Instant>,
    last_pending: HashMap<String, Instant>,
}

impl Marks {
    pub fn new(nodes: Api<Node>) -> Self {
        Self {
            nodes,
            marked: HashSet::new(),
            listed: None,
            last_pending: HashMap::new(),
        }
    }

    /// `members` says of each member of any folder whether it has pending data.
    pub async fn keep(&mut self, members: &HashMap<String, bool>) -> Result<(), Error> {
        let now = Instant::now();
        if self.listed.is_none_or(|at| now >= at + LIST_EVERY) {
            let ours = ListParams::default().labels(PENDING_LABEL);
            let found = self.nodes.list_metadata(&ours).await?;
            self.marked = found.iter().map(ResourceExt::name_any).collect();
            self.listed = Some(now);
        }
        let pending = members.iter().filter(|(_, has_pending)| **has_pending);
        let wanted = &mut self.last_pending;
        wanted.extend(pending.map(|(node, _)| (node.clone(), now)));
        wanted.retain(|node, at| members.contains_key(node) && now < *at + LINGER);

        let lacking = wanted.keys().filter(|node| !self.marked.contains(*node));
        let spent = self.marked.iter().filter(|it| !wanted.contains_key(*it));
        let changes = lacking.map(|node| (node.clone(), true));
        let changes = changes.chain(spent.map(|node| (node.clone(), false)));
        let changes: Vec<_> = changes.take(MAX_PATCHES_A_TURN).collect();
        let results = join_all(changes.iter().map(|(node, mark)| self.set(node, *mark))).await;
        let mut outcome = Ok(());
        for ((node, mark), result) in changes.into_iter().zip(results) {
            match result {
                Ok(()) if mark => drop(self.marked.insert(node)),
                Ok(()) => drop(self.marked.remove(&node)),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn set(&self, name: &str, mark: bool) -> Result<(), Error> {
        if let Some(node) = self.nodes.get_metadata_opt(name).await? {
            let (params, patch) = (PatchParams::default(), patch(&node.metadata, mark));
            let patch = Patch::Merge(patch);
            self.nodes.patch_metadata(name, &params, &patch).await?;
        }
        Ok(())
    }
}

/// It applies only to the version that was read, so nobody else's annotation is taken for Larder's.
fn patch(node: &ObjectMeta, mark: bool) -> Value {
    let value = |key: &str| node.annotations.as_ref()?.get(key).cloned();
    let is_set = |key: &str| value(key).as_deref() == Some("true");
    let replaced = value(REPLACED).and_then(|json| serde_json::from_str(&json).ok());
    let mut replaced: BTreeMap<String, Option<String>> = replaced.unwrap_or_default();
    let mut annotations = BTreeMap::new();
    for key in KEEP {
        if mark && !is_set(key) {
            replaced.insert(key.to_owned(), value(key));
            annotations.insert(key, Some("true".to_owned()));
        } else if let Some(former) = replaced.get(key).filter(|_| !mark && is_set(key)) {
            annotations.insert(key, former.clone());
        }
    }
    annotations.insert(REPLACED, mark.then(|| json!(replaced).to_string()));
    json!({"metadata": {
        "resourceVersion": node.resource_version,
        "labels": {PENDING_LABEL: mark.then_some("true")},
        "annotations": annotations,
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(node: &mut ObjectMeta, mark: bool) {
        let patch = patch(node, mark);
        let annotations = node.annotations.get_or_insert_default();
        for (key, value) in patch["metadata"]["annotations"].as_object().unwrap() {
            match value.as_str() {
                Some(value) => annotations.insert(key.clone(), value.to_owned()),
                None => annotations.remove(key),
            };
        }
    }

    #[test]
    fn a_node_gets_back_the_annotations_that_it_had() {
        for own in [None, Some("true"), Some("false")] {
            let own = own.map(|value| (KEEP[1].to_owned(), value.to_owned()));
            let before = ObjectMeta {
                annotations: Some(own.into_iter().collect()),
                ..ObjectMeta::default()
            };
            let mut node = before.clone();
            for _ in 0..2 {
                apply(&mut node, true);
                let annotations = node.annotations.as_ref().unwrap();
                assert_eq!(KEEP.map(|key| &*annotations[key]), ["true"; 2]);
            }
            apply(&mut node, false);
            assert_eq!(node, before);
        }
    }
}
