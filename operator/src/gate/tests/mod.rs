//! The gate's decisions, on a cluster that is described and a clock that is set.

mod awaiting;
mod choosing;
mod opening;
mod spreading;

use std::sync::Arc;

use larder_crds::{Dataset, DatasetCache};
use serde_json::{Value, json};

use super::nodes::Node;
use super::plan::{Step, Wait, plan};
use super::pod::GatedPod;
use super::state::survey;
use super::world::{Cache, Name, Region, World};
use crate::fixtures::{at, dataset, id, object};

/// Each is a type and a reason. The reason "True" stands for that status.
type Conditions<'a> = &'a [(&'a str, &'a str)];

const WARM: Conditions = &[("Admitted", "True"), ("Ready", "True")];
const HYDRATING: Conditions = &[("Admitted", "True"), ("Ready", "Hydrating")];

fn images() -> Name {
    ("team".to_owned(), "images".to_owned())
}

fn status(conditions: Conditions) -> Value {
    let conditions = conditions.iter().map(|&(type_, reason)| {
        let is_status = ["True", "Unknown"].contains(&reason);
        json!({
            "type": type_, "status": if is_status { reason } else { "False" }, "reason": reason,
            "message": "its own words.", "lastTransitionTime": at(0).to_string(),
        })
    });
    let conditions: Vec<_> = conditions.collect();
    json!({"snapshot": id(1).to_string(), "observedGeneration": 1, "conditions": conditions})
}

fn dataset_in(conditions: Conditions) -> Dataset {
    Dataset {
        status: Some(object(status(conditions))),
        ..dataset()
    }
}

fn cache(mut spec: Value, conditions: Conditions) -> DatasetCache {
    spec["datasetName"] = json!("images");
    let metadata = json!({"namespace": "team", "name": "warm", "generation": 1});
    object(json!({"metadata": metadata, "spec": spec, "status": status(conditions)}))
}

/// The part of a node's name before the dash is its label `pool`.
fn region(name: &str, selector: Value, nodes: &[&str]) -> Region {
    let nodes = nodes.iter().map(|name| Node {
        name: format!("{name}.internal"),
        labels: object(json!({"kubernetes.io/hostname": name, "pool": name.split('-').next()})),
    });
    Region {
        name: name.to_owned(),
        selector: object(selector),
        has_store: true,
        has_peers: true,
        nodes: nodes.collect(),
    }
}

/// A Ready Dataset, and a Region with a store. The node a-1 holds each cache.
fn world(caches: impl IntoIterator<Item = DatasetCache>) -> World {
    let caches = caches.into_iter().map(|cache| Cache {
        object: Arc::new(cache),
        holders: vec!["a-1.internal".to_owned()],
        stored_bytes: 0,
        is_confirmed: true,
        fits_each_node: true,
    });
    World {
        datasets: [(images(), Arc::new(dataset_in(&[("Ready", "True")])))].into(),
        claims: [].into(),
        caches: [(images(), caches.collect())].into(),
        regions: vec![region("default", json!({}), &["a-1", "a-2", "b-1"])],
    }
}

/// Unless `spec` says otherwise, it has our gate and mounts the claim `images`.
fn manifest(spec: Value) -> Value {
    let mut pod = json!({
        "metadata": {"namespace": "team", "name": "train", "uid": "pod-1", "resourceVersion": "7"},
        "spec": {
            "containers": [],
            "schedulingGates": [{"name": "larder.dev/warm"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "images"}}],
        },
    });
    for (field, value) in spec.as_object().unwrap() {
        pod["spec"][field] = value.clone();
    }
    pod
}

fn pod(spec: Value) -> GatedPod {
    GatedPod::of(object(manifest(spec))).unwrap()
}

fn step(pod: &GatedPod, world: &World, wait: &mut Wait, seconds: i64) -> Step {
    let findings = survey(&pod.wants, world).findings;
    plan(&findings, wait, pod.patience, at(seconds))
}

fn reason(step: Step) -> String {
    match step {
        Step::Wait(notice) | Step::Open(notice, _) => notice.reason,
    }
}

/// The reasons of the events at these times, in a world that stands still.
fn reasons<const N: usize>(pod: &GatedPod, world: &World, times: [i64; N]) -> [String; N] {
    let mut wait = Wait::new(at(0));
    times.map(|seconds| reason(step(pod, world, &mut wait, seconds)))
}
