//! A mistake is named where its author looks, and mending it is all that it takes.

use larder_e2e::{Dataset, Pod, PodSpec, Team, release};
use serde_json::json;

/// The condition, the Dataset's events and those of a waiting pod must all say `words`.
fn fails_with<'a>(team: &'a Team, dataset: &Dataset, words: &str) -> Pod<'a> {
    let pod = team.pod("reader", PodSpec::claim(&dataset.name));
    dataset.not_ready(words);
    team.warning("Dataset", &dataset.name, words);
    pod.refused(words);
    pod
}

#[test]
fn a_missing_bucket_is_named_and_heals_when_it_is_made() {
    let team = Team::new("bucket");
    let dataset = team.dataset("images");
    let pod = fails_with(&team, &dataset, &format!("bucket \"{}\"", team.bucket.name));

    let all = team.bucket.put([("a", 1000)]);
    dataset.ready();
    assert_eq!(pod.hashes(), all);
}

#[test]
fn a_wrong_key_is_named_but_never_shown_and_heals_with_the_secret() {
    const WRONG: &str = "not-the-key-5f1c";
    let team = Team::new("key");
    let all = team.bucket.put([("a", 1000)]);
    team.set_secret_key(Some(WRONG));
    let dataset = team.dataset("images");
    let pod = fails_with(&team, &dataset, "Secret \"creds\"");

    let shown = team.kubectl("get datasets,events,pvc -o yaml").run();
    let logs = "logs -l app.kubernetes.io/name=larder --all-containers --tail -1";
    assert!(!shown.contains(WRONG) && !release::system(logs).run().contains(WRONG));

    team.set_secret_key(None);
    dataset.ready();
    assert_eq!(pod.hashes(), all);
}

#[test]
fn a_wrong_endpoint_is_named_and_heals_with_the_spec() {
    let team = Team::new("endpoint");
    let all = team.bucket.put([("a", 1000)]);
    let closed = team.bucket.closed_endpoint();
    let dataset = team.dataset_with("images", json!({"source": {"endpoint": closed}}));
    let pod = fails_with(&team, &dataset, closed.trim_start_matches("http://"));

    dataset
        .patch(json!({"source": {"endpoint": team.bucket.endpoint()}}))
        .unwrap();
    dataset.ready();
    assert_eq!(pod.hashes(), all);
}

#[test]
fn a_pod_that_comes_before_its_dataset_and_secret_starts_once_they_are_there() {
    let team = Team::new("order");
    let all = team.bucket.put([("a", 1000)]);
    team.kubectl("delete secret creds").run();
    let pod = team.pod("reader", PodSpec::inline(json!({"dataset": "images"})));
    pod.refused("no Dataset \"images\"");

    team.dataset("images").not_ready("Secret \"creds\"");
    team.set_secret_key(None);
    assert_eq!(pod.hashes(), all);
}

#[test]
fn the_api_server_refuses_a_spec_that_cannot_work() {
    let team = Team::new("refusals");
    for (spec, words) in [
        (json!({"source": {"url": "bucket/prefix"}}), "s3://"),
        (json!({"source": {"url": "ftp://bucket/prefix"}}), "s3://"),
        (json!({"source": {"url": "s3://"}}), "spec.source.url"),
        (json!({"source": {"endpoint": "minio:9000"}}), "http"),
        (json!({"source": {"anonymous": true}}), "secretRef"),
        (json!({"refreshInterval": "often"}), "spec.refreshInterval"),
        (json!({"readTimeout": "long"}), "spec.readTimeout"),
        (json!({"readTimeout": "0s"}), "above zero"),
        (json!({"snapshot": "latest"}), "spec.snapshot"),
        (json!({"access": "WriteOnly"}), "ReadOnly"),
        (
            json!({"write": {"durability": "Peer"}}),
            "access: ReadWrite",
        ),
    ] {
        let manifest = team.dataset_manifest("images", spec.clone());
        let answer = team.kubectl("create -f -").stdin(manifest).attempt();
        assert!(
            matches!(&answer, Err(refusal) if refusal.contains(words)),
            "{spec}: {answer:?}"
        );
    }

    let moved = json!({"source": {"url": "s3://elsewhere/data"}});
    let refusal = team.dataset("images").patch(moved).unwrap_err();
    assert!(refusal.contains("url"), "{refusal}");
}

#[test]
fn helm_refuses_a_size_that_is_none() {
    let mut install = release::install("--dry-run=client --set node.diskSize=lots");
    let refusal = install.attempt().unwrap_err();
    assert!(refusal.contains("diskSize"), "{refusal}");
}

#[test]
fn a_wrong_endpoint_is_named_under_a_pin_too() {
    let team = Team::new("pinned");
    team.bucket.put([("a", 1000)]);
    let pin = team.dataset("first").snapshot();
    let closed = team.bucket.closed_endpoint();
    let spec = json!({"snapshot": pin, "source": {"endpoint": closed}});
    let dataset = team.dataset_with("images", spec);
    dataset.not_ready(closed.trim_start_matches("http://"));

    // A listing would now give another id.
    team.bucket.put([("b", 1000)]);
    let mended = json!({"source": {"endpoint": team.bucket.endpoint()}});
    dataset.patch(mended).unwrap();
    assert_eq!(dataset.snapshot(), pin);
}
