//! Nodes of the Region `default`, which has no store, read from each other.

use larder_e2e::{FIRST, Hashes, Pod, PodSpec, Pool, SECOND, Team, release};
use serde_json::json;

const MI: usize = 1 << 20;

/// A pod on each worker reads all of a cold Dataset of `bytes`, at the same time.
fn read_on_both(team: &Team, all: &Hashes, bytes: usize) {
    team.dataset("images").ready();
    team.bucket.traffic();
    let pods =
        [FIRST, SECOND].map(|node| team.pod(&node.name(), PodSpec::claim("images").on(node)));
    for pod in &pods {
        pod.running();
    }

    std::thread::scope(|scope| {
        for pod in &pods {
            scope.spawn(move || assert_eq!(&pod.hashes(), all));
        }
    });

    let served = team.bucket.traffic().bytes;
    println!("the source sent {served} bytes of {bytes}");
    assert!((bytes..=bytes + bytes / 10).contains(&served), "{served}");
}

#[test]
fn two_workers_that_read_large_cold_files_at_once_fetch_them_once() {
    let team = Team::new("both-large");
    let all = team.bucket.put_many("shards", 4, 32 * MI);
    read_on_both(&team, &all, 128 * MI);
}

#[test]
fn two_workers_that_read_small_cold_files_at_once_fetch_them_once() {
    let team = Team::new("both-small");
    let all = team.bucket.put_many("images", 600, 100_000);
    read_on_both(&team, &all, 60_000_000);
}

#[test]
fn a_gated_job_on_a_spread_cache_with_no_store_sends_the_source_no_request() {
    let team = Team::new("spread");
    let mut all = team.bucket.put_many("small", 200, 100_000);
    all.extend(team.bucket.put([("large", 48 * MI)]));
    team.dataset("images");
    let pool = Pool::of(&[FIRST, SECOND]);
    let cache = team.cache("images", json!({"nodeSelector": pool.selector()}));
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{
        "labelSelector": {"matchLabels": {"job-name": "train"}},
        "topologyKey": "kubernetes.io/hostname",
    }]});
    let spec = PodSpec::claim("images").among(pool.selector()).gated();
    let spec = spec.with(json!({"spec": {"affinity": {"podAntiAffinity": apart}}}));
    let pods = team.job("train", 2, spec);

    for pod in &pods {
        pod.event("DataWarm");
    }

    team.bucket.traffic();
    assert_eq!(cache.ready()["nodes"], 2);
    for pod in &pods {
        pod.node().drop_page_cache(pod);
        assert_eq!(pod.hashes(), all);
    }
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
}

/// What a port answers to a line of HTTP.
fn dial(pod: &Pod, ip: &str, port: u16) -> Result<String, String> {
    let request = r"printf 'GET /healthz HTTP/1.0\r\n\r\n'; sleep 2";
    let script = format!("({request}) | timeout 20 nc -w 5 {ip} {port} | tr -cd ' -~'");
    pod.sh(&script)
}

#[test]
fn a_pod_with_no_certificate_reaches_the_metrics_and_gets_nothing_at_the_peer_port() {
    let team = Team::new("stranger");
    let all = team.bucket.put([("a", MI)]);
    team.dataset("images");
    let pod = team.pod("reader", PodSpec::claim("images"));
    assert_eq!(pod.hashes(), all);

    for node in [FIRST, SECOND] {
        let daemon = release::node_pod(node);
        let ip = daemon["status"]["podIP"].as_str().unwrap();
        node.sh(&format!(": < /dev/tcp/{ip}/7444"));

        assert!(dial(&pod, ip, 9090).unwrap().contains("200"));
        // A TLS alert ends in one byte that may be printable.
        let answer = dial(&pod, ip, 7444).unwrap();
        assert!(answer.len() <= 1, "{answer:?}");
    }
    release::system("get networkpolicy larder-node").run();
}
