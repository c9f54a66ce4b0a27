//! A Dataset's namespace is its boundary.

use larder_e2e::{PodSpec, Team};
use serde_json::json;

#[test]
fn a_pod_of_another_namespace_cannot_mount_the_dataset() {
    let owner = Team::new("owner");
    let all = owner.bucket.put([("private", 1000)]);
    let dataset = owner.dataset("images");
    // Mounted and warm on the very node that the others use.
    assert_eq!(owner.pod("reader", PodSpec::claim("images")).hashes(), all);

    let other = owner.neighbour();
    let by_name = other.pod("by-name", PodSpec::inline(json!({"dataset": "images"})));
    let by_attributes = other.pod(
        "by-attributes",
        PodSpec::inline(
            json!({"dataset": "images", "namespace": owner.namespace, "uid": dataset.uid()}),
        ),
    );
    let as_the_owner = other.pod(
        "as-the-owner",
        PodSpec::inline(json!({
            "dataset": "images",
            "csi.storage.k8s.io/pod.namespace": owner.namespace,
            "csi.storage.k8s.io/pod.name": "reader",
            "csi.storage.k8s.io/pod.uid": owner.get("pod", "reader")["metadata"]["uid"],
        })),
    );
    let mut claim = owner.get("pvc", "images");
    claim["metadata"] = json!({"name": "images"});
    other.apply(claim);
    let by_claim = other.pod("by-claim", PodSpec::claim("images"));

    let not_there = format!(
        "no Dataset \"images\" in the namespace {:?}",
        other.namespace
    );
    by_name.refused(&not_there);
    by_attributes.refused("only the Datasets of its own namespace");
    as_the_owner.refused(&not_there);
    other.warning("PersistentVolumeClaim", "images", "already bound");
    assert_eq!(by_claim.phase(), "Pending");
}

#[test]
fn another_namespace_gets_no_cached_byte_without_keys_of_its_own() {
    let owner = Team::new("cached");
    let all = owner.bucket.put([("private", 1000)]);
    let snapshot = owner.dataset("images").snapshot();
    assert_eq!(owner.pod("reader", PodSpec::claim("images")).hashes(), all);

    let other = owner.neighbour();
    other.set_secret_key(Some("wrong"));
    let source = json!({"url": owner.bucket.url(), "endpoint": owner.bucket.endpoint()});
    let dataset = other.dataset_with("images", json!({"source": source, "snapshot": snapshot}));

    other
        .pod("reader", PodSpec::claim("images"))
        .refused(&format!("{}/images", other.namespace));
    assert!(dataset.get()["status"]["files"].is_null());
}

#[test]
fn host_paths_and_larders_own_identity_need_the_charts_leave() {
    let team = Team::new("access");
    let folder = json!({"url": "file:///var/lib/larder-e2e", "endpoint": null, "secretRef": null});
    let folder = team.dataset_with("folder", json!({"source": folder}));
    let ambient = team.dataset_with("ambient", json!({"source": {"secretRef": null}}));

    folder.not_ready("access.hostPaths");
    ambient.not_ready("access.ambientIdentityNamespaces");
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
}

#[test]
fn a_claim_that_is_not_larders_is_left_alone() {
    let team = Team::new("foreign");
    let all = team.bucket.put([("a", 1000)]);
    team.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "images"},
        "spec": {
            "storageClassName": "",
            "accessModes": ["ReadOnlyMany"],
            "resources": {"requests": {"storage": "1"}},
        },
    }));
    let before = team.get("pvc", "images");

    team.dataset("images").not_ready("PersistentVolumeClaim");
    team.kubectl("delete dataset images").run();
    let dataset = team.dataset("images");
    dataset.not_ready("PersistentVolumeClaim");
    let after = team.get("pvc", "images");
    assert_eq!(after["spec"], before["spec"]);
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert!(after["metadata"]["ownerReferences"].is_null());

    team.kubectl("delete pvc images").run();
    dataset.ready();
    assert_eq!(team.pod("reader", PodSpec::claim("images")).hashes(), all);
}
