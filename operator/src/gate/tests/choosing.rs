//! Which cache serves a pod, which one the gate makes, and which nodes the pod then prefers.

use larder_crds::Placement;

use super::*;
use crate::gate::made;

fn in_pool(pool: &str) -> GatedPod {
    pod(json!({"nodeSelector": {"pool": pool}}))
}

fn requiring(terms: Value) -> GatedPod {
    let required = json!({"nodeSelectorTerms": terms});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": required});
    pod(json!({"affinity": {"nodeAffinity": affinity}}))
}

fn one_of(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})
}

fn made_for(pod: &GatedPod, world: &World) -> Option<DatasetCache> {
    survey(&pod.wants, world).missing.pop()
}

fn patch(pod: &GatedPod, world: &World) -> Value {
    match step(pod, world, &mut Wait::new(at(0)), 0) {
        Step::Open(_, preferred) => pod.opening(&preferred),
        waits => panic!("{waits:?}"),
    }
}

fn preferred(patch: &Value) -> &Value {
    &patch["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
}

#[test]
fn the_patch_keeps_other_gates_and_preferences_and_names_the_pods_version() {
    let own = json!({"weight": 80, "preference": one_of("zone", &["z"])});
    let gates = json!([{"name": "quota"}, {"name": "larder.dev/warm"}]);
    let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": [own]});
    let pod = pod(json!({"schedulingGates": gates, "affinity": {"nodeAffinity": affinity}}));
    let patch = patch(&pod, &world([cache(json!({}), WARM)]));
    assert_eq!(patch["metadata"]["resourceVersion"], "7");
    assert_eq!(patch["spec"]["schedulingGates"], json!([{"name": "quota"}]));
    let ours = json!({"weight": 50, "preference": one_of("kubernetes.io/hostname", &["a-1"])});
    assert_eq!(preferred(&patch), &json!([own, ours]));
}

#[test]
fn a_thousand_holders_are_named_by_their_labels() {
    let names: Vec<_> = (1000..2000).map(|n| format!("a-{n}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut world = world([cache(json!({"nodeSelector": {"pool": "a"}}), WARM)]);
    world.regions = vec![region("default", json!({}), &names)];
    let holders = world.regions[0].nodes.iter().map(|node| node.name.clone());
    world.caches.get_mut(&images()).unwrap()[0].holders = holders.collect();
    let expected = json!([{"weight": 50, "preference": one_of("pool", &["a"])}]);
    assert_eq!(preferred(&patch(&pod(json!({})), &world)), &expected);
}

#[test]
fn only_a_live_pod_with_our_gate_is_kept() {
    let mut deleted = manifest(json!({}));
    deleted["metadata"]["deletionTimestamp"] = json!(at(0).to_string());
    let foreign = manifest(json!({"schedulingGates": [{"name": "quota"}]}));
    for pod in [deleted, foreign, manifest(json!({"schedulingGates": null}))] {
        assert!(GatedPod::of(object(pod)).is_none());
    }
}

#[test]
fn a_pod_gets_a_cache_unless_one_is_on_its_nodes_or_in_their_store() {
    let on = |pool| json!({"nodeSelector": {"pool": pool}});
    for (spec, is_served) in [
        (json!({}), true),
        (on("a"), true),
        (on("b"), false),
        (on("none-yet"), false),
        (json!({"nodeSelector": {"gpu": "none-yet"}}), true),
        (
            json!({"tier": "Regional", "nodeSelector": {"pool": "b"}}),
            true,
        ),
        (json!({"regionName": "far"}), false),
    ] {
        let made = made_for(&in_pool("a"), &world([cache(spec.clone(), WARM)]));
        assert_eq!(made.is_none(), is_served, "{spec}");
    }
}

#[test]
fn pods_that_choose_the_same_nodes_share_the_cache_that_the_dataset_owns() {
    let made = made_for(&in_pool("a"), &world([])).unwrap();
    assert_eq!(
        made.metadata.owner_references.as_ref().unwrap()[0].uid,
        "uid-1"
    );
    assert_eq!(json!(made.spec.node_selector), json!({"pool": "a"}));
    assert_eq!(made.spec.placement, Placement::Spread);
    let mut world = world([made]);
    assert!(made_for(&in_pool("a"), &world).is_none());
    assert!(made_for(&requiring(json!([one_of("pool", &["a"])])), &world).is_none());
    assert!(made_for(&pod(json!({})), &world).is_some());

    world.regions[0].has_store = false;
    assert!(made_for(&in_pool("a"), &world).is_none());
    world.regions[0].has_peers = false;
    let made = made_for(&in_pool("a"), &world).unwrap();
    assert_eq!(made.spec.placement, Placement::Replicate);
}

fn two_regions(caches: impl IntoIterator<Item = DatasetCache>) -> World {
    let mut world = world(caches);
    world.regions = vec![
        region("default", json!({}), &["a-1", "a-2"]),
        region("east", json!({"pool": "b"}), &["b-1"]),
        region("empty", json!({"pool": "c"}), &[]),
    ];
    world
}

#[test]
fn the_cache_is_made_in_the_region_where_the_pod_will_run() {
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["b-1.internal"]});
    let not_a = json!({"key": "pool", "operator": "NotIn", "values": ["a"]});
    for (pod, expected) in [
        (pod(json!({})), "default"),
        (in_pool("b"), "east"),
        (in_pool("c"), "empty"),
        (in_pool("d"), "default"),
        (requiring(json!([{"matchFields": [by_name]}])), "east"),
        (requiring(json!([{"matchExpressions": [not_a]}])), "east"),
    ] {
        let made = made_for(&pod, &two_regions([])).unwrap();
        assert_eq!(made.spec.region_name, expected, "{:?}", pod.wants.nodes);
    }
}

#[test]
fn a_pod_that_can_run_in_two_regions_goes_to_the_warm_one() {
    let east = cache(json!({"regionName": "east", "tier": "Regional"}), WARM);
    let world = two_regions([cache(json!({}), HYDRATING), east]);
    let patch = patch(&pod(json!({})), &world);
    assert_eq!(preferred(&patch)[0]["preference"], one_of("pool", &["b"]));
}

#[test]
fn only_a_cache_of_the_gate_that_has_long_been_of_no_use_is_deleted() {
    const DAY: i64 = 24 * 3600;
    let ours = |reason, used: i64| {
        let mut cache = made_for(&in_pool("a"), &world([])).unwrap();
        let mut status = status(&[("Admitted", reason)]);
        status["lastUsed"] = json!(at(used).to_string());
        (cache.metadata.generation, cache.status) = (Some(1), Some(object(status)));
        cache
    };
    let (mut pinned, mut adopted) = (ours("Expired", 0), ours("Expired", 0));
    pinned.spec.pin = true;
    adopted.metadata.labels = None;
    for (cache, is_spent) in [
        (ours("Expired", -DAY), true),
        (ours("TooLarge", 0), true),
        (ours("TooLarge", DAY), false),
        (ours("NoEligibleNode", DAY), true),
        (ours("Scheduled", 0), false),
        (ours("True", 0), false),
        (pinned, false),
        (adopted, false),
    ] {
        assert!(!made::is_spent(&cache, at(DAY)));
        assert_eq!(made::is_spent(&cache, at(DAY + 1)), is_spent, "{cache:?}");
    }
}
