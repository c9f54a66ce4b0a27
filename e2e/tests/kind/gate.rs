//! The ways in which the gate opens in the Region `default`, which has no store.

use larder_e2e::{FIRST, Fault, PodSpec, Pool, SECOND, Team, eventually, require};
use serde_json::{Value, json};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn patience(duration: &str) -> Value {
    json!({"metadata": {"annotations": {"larder.dev/warm-patience": duration}}})
}

#[test]
fn the_pods_of_a_job_with_no_cache_get_one_between_them() {
    let team = Team::new("made");
    let all = team.bucket.put_many("train", 20, 100_000);
    let pool = Pool::of(&[FIRST, SECOND]);
    let spec = PodSpec::claim("images").among(pool.selector()).gated();
    let pods = team.job("train", 3, spec);
    pods[0].event("no Dataset or claim \"images\"");
    let dataset = team.dataset("images");

    for pod in &pods {
        pod.event("DataWarm");
    }

    team.bucket.traffic();
    assert!(pods.iter().all(|pod| pod.hashes() == all));
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
    let caches = team.caches();
    assert_eq!(caches.len(), 1);
    let cache = caches[0].get();
    assert_eq!(
        cache["metadata"]["ownerReferences"][0]["uid"],
        dataset.uid()
    );
    assert_eq!(cache["spec"]["placement"], "Spread");
    assert_eq!(cache["spec"]["nodeSelector"], pool.selector());
}

#[test]
fn a_pod_goes_to_the_node_with_its_data_and_keeps_its_other_gate_and_preference() {
    let team = Team::new("prefer");
    team.bucket.put([("a", 1000)]);
    team.dataset("images");
    team.cache("images", json!({"nodeSelector": SECOND.selector()}));
    let zone = json!({"key": "zone", "operator": "Exists"});
    let own = json!({"weight": 1, "preference": {"matchExpressions": [zone]}});
    let spec = json!({
        "nodeSelector": null,
        "schedulingGates": [{"name": "example.com/quota"}, {"name": "larder.dev/warm"}],
        "affinity": {"nodeAffinity": {PREFERRED: [own]}},
    });
    let inline = PodSpec::inline(json!({"dataset": "images"}));
    let pod = team.pod("train", inline.with(json!({"spec": spec})));

    pod.event("DataWarm");

    let spec = pod.spec();
    assert_eq!(
        spec["schedulingGates"],
        json!([{"name": "example.com/quota"}])
    );
    assert_eq!(spec["affinity"]["nodeAffinity"][PREFERRED][0], own);
    team.kubectl("patch pod train --type merge --patch")
        .arg(r#"{"spec": {"schedulingGates": null}}"#)
        .run();
    assert_eq!(pod.running().spec()["nodeName"], SECOND.name());
}

#[test]
fn a_pod_that_mounts_no_dataset_is_let_go() {
    let team = Team::new("plain");
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    team.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "scratch"}, "spec": spec}));
    let pod = team.pod("train", PodSpec::claim("scratch").gated());
    pod.event("NoDataset");
    assert!(!pod.is_gated());
    assert!(team.caches().is_empty());
}

#[test]
fn with_no_node_for_it_a_pod_is_let_go_and_its_cache_is_deleted_in_the_end() {
    let team = Team::new("no-node");
    team.bucket.put([("a", 1000)]);
    team.dataset("images");
    let spec = PodSpec::claim("images").among(json!({"gpu": "none-yet"}));
    let pod = team.pod("train", spec.gated());

    assert!(pod.event("DataNotWarm").contains("NoEligibleNode"));
    assert!(!pod.is_gated());

    let shorter = json!({"expireAfterIdle": "1s"});
    team.caches()[0].patch(shorter).unwrap();
    team.event("Dataset", "images", "CacheDeleted");
    eventually("the cache to go", || {
        require(team.caches().is_empty(), "it")
    });
}

#[test]
fn a_pod_gives_up_on_a_missing_dataset_and_on_fetches_that_keep_failing() {
    let team = Team::new("give-up");
    team.bucket.put([("good", 3 << 20), ("bad", 3 << 20)]);
    team.dataset("images").ready();
    team.bucket.set_fault(Some((Fault::Deny, "/bad")));
    let cache = team.cache("images", json!({"nodeSelector": FIRST.selector()}));
    cache.lacks("Ready", "FetchFailed");
    let gated = |claim| PodSpec::claim(claim).gated();
    let patient = team.pod("patient", gated("images"));
    let failing = team.pod("failing", gated("images").with(patience("5s")));
    let missing = team.pod("missing", gated("imagse").with(patience("5s")));

    assert!(failing.event("GaveUpWaiting").contains("FetchFailed"));
    assert!(missing.event("GaveUpWaiting").contains("\"imagse\""));

    assert!(!failing.is_gated() && !missing.is_gated());
    assert!(patient.event("DataNotComing").contains("FetchFailed"));
    assert!(patient.is_gated());
}

#[test]
fn a_waiting_pod_revives_an_expired_cache() {
    let team = Team::new("revive");
    team.bucket.put([("a", 1000)]);
    team.dataset("images").ready();
    let spec = json!({"nodeSelector": FIRST.selector(), "expireAfterIdle": "2s"});
    let cache = team.cache("images", spec);
    cache.refused("Expired");

    let pod = team.pod("train", PodSpec::claim("images").gated());

    pod.event("DataWarm");
    assert!(cache.is_ready());
    assert_eq!(team.caches().len(), 1);
}

#[test]
fn a_policy_that_refuses_the_affinity_or_the_cache_holds_no_pod() {
    let team = Team::new("policy");
    team.bucket.put([("a", 1000)]);
    team.dataset("images");
    team.dataset("uncached").ready();
    let cache = team.cache("images", json!({"nodeSelector": FIRST.selector()}));
    cache.ready();
    // Its own Namespace owns it, and so takes it along.
    let uid = team.get("namespace", &team.namespace)["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "v1", "kind": "Namespace", "name": team.namespace, "uid": uid});
    let object = |kind: &str, spec: Value| {
        let metadata = json!({"name": team.namespace, "ownerReferences": [owner]});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["pods", "datasetcaches"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": team.namespace}});
    let allowed = "object.kind == 'Pod' && !has(object.spec.affinity)";
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": allowed, "message": "not here"}],
    });
    team.apply(object("ValidatingAdmissionPolicy", policy));
    let binding = json!({"policyName": team.namespace, "validationActions": ["Deny"]});
    team.apply(object("ValidatingAdmissionPolicyBinding", binding));
    eventually("the policy to apply", || {
        let refusal = cache.patch(json!({"priority": fastrand::u16(..)})).err();
        refusal.ok_or_else(|| "no refusal".to_owned())
    });

    let warm = team.pod("warm", PodSpec::claim("images").gated());
    let cold = PodSpec::claim("uncached").gated().with(patience("10s"));
    let cold = team.pod("cold", cold);

    assert!(warm.event("AffinityRefused").contains("not here"));
    assert!(cold.event("CacheNotMade").contains("not here"));
    warm.running();
    cold.running();
}
