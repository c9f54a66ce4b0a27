//! Peers that die, are kept apart, or are turned off.

use larder_e2e::release::{self, Restore};
use larder_e2e::{FIRST, PodSpec, Pool, SECOND, Team, eventually, require};
use serde_json::json;

use super::MI;

#[test]
fn a_home_that_is_killed_in_mid_epoch_fails_no_read_and_serves_again_once_it_is_back() {
    let team = Team::alone("dead-home");
    let mut all = team.bucket.put_many("early", 2, 8 * MI);
    all.extend(team.bucket.put_many("middle", 30, 2 * MI));
    all.extend(team.bucket.put_many("middle/small", 100, 100_000));
    team.dataset("images");
    let cache = team.cache("images", json!({"nodeSelector": SECOND.selector()}));
    cache.ready();
    team.bucket.traffic();
    let pod = team.pod("reader", PodSpec::claim("images"));
    pod.sh("cat /data/early/* > /dev/null").unwrap();
    assert_eq!(team.bucket.traffic().requests, [""; 0]);

    std::thread::scope(|scope| {
        let slowly =
            "for file in /data/middle/*.bin; do cat $file > /dev/null || exit; sleep 0.2; done";
        scope.spawn(|| pod.sh(slowly).unwrap());
        SECOND.kill(&release::node_pod(SECOND), "daemon");
        assert_eq!(pod.hashes(), all);
    });

    // In a new pod it has another address.
    release::restart_daemon(SECOND);
    eventually("an epoch from the home alone", || {
        FIRST.wipe_disk_tier();
        FIRST.drop_page_cache(&pod);
        team.bucket.traffic();
        let before = SECOND.bytes_served_to_peers();
        assert_eq!(pod.hashes(), all);
        let requests = team.bucket.traffic().requests.len();
        require(
            requests == 0 && SECOND.bytes_served_to_peers() > before,
            requests,
        )
    });
}

#[test]
fn nodes_of_two_regions_share_nothing() {
    const BYTES: usize = 32 * MI;
    let team = Team::alone("apart");
    let _east = team.region(&[FIRST], json!({"store": null}));
    let _west = team.region(&[SECOND], json!({"store": null}));
    let all = team.bucket.put([("large", BYTES)]);
    team.dataset("images");
    let nodes = [FIRST, SECOND];
    let pods = nodes.map(|node| team.pod(&node.name(), PodSpec::claim("images").on(node)));
    let served = || nodes.map(|node| node.bytes_served_to_peers());
    let before = served();
    for pod in &pods {
        pod.running();
    }

    for pod in &pods {
        assert_eq!(pod.hashes(), all);
        let bytes = team.bucket.traffic().bytes;
        assert!(bytes >= BYTES, "{bytes}");
    }
    assert_eq!(served(), before);
}

#[test]
fn with_peers_turned_off_the_gate_copies_the_data_to_each_node() {
    let team = Team::alone("no-peers");
    let _restore = Restore::later();
    release::install("--reuse-values --set peers.enabled=false").run();
    let all = team.bucket.put([("large", 32 * MI)]);
    team.dataset("images").ready();
    let pool = Pool::of(&[FIRST, SECOND]);

    let pod = team.pod(
        "train",
        PodSpec::claim("images").among(pool.selector()).gated(),
    );

    pod.event("DataWarm");
    assert_eq!(team.caches()[0].get()["spec"]["placement"], "Replicate");
    team.assert_warm(FIRST, &all);
    team.assert_warm(SECOND, &all);
    assert_eq!(release::system("get networkpolicies -o name").run(), "");
}
