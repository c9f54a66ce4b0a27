//! Hydration through a store, and reading from it.

use larder_e2e::{FIRST, Fault, PodSpec, Region, SECOND, Team, release};
use serde_json::json;

use super::{MI, number};

#[test]
fn a_gated_job_starts_once_its_cache_is_ready_and_its_first_epoch_spares_the_source() {
    let team = Team::alone("job");
    let region = team.region(&[FIRST, SECOND], json!({}));
    let mut all = team.bucket.put_many("small", 150, 100_000);
    all.extend(team.bucket.put([("large", 20 * MI), ("last", 3 * MI)]));
    team.dataset("images").ready();
    team.bucket.set_fault(Some((Fault::Hold, "/last")));
    let cache = team.cache("images", json!({"regionName": region.name}));
    let spec = PodSpec::claim("images").among(region.pool.selector());
    let pods = team.job("train", 2, spec.gated());

    cache.status_when("mostly there", |status| number(&status["percent"]) > 50);
    for pod in &pods {
        pod.event("WaitingForData");
        assert!(pod.is_gated() && pod.spec()["nodeName"].is_null());
    }
    assert!(!cache.is_ready());
    team.bucket.set_fault(None);

    pods[0].event("DataWarm");
    assert!(cache.is_ready());
    team.bucket.traffic();
    for pod in &pods {
        pod.node().drop_page_cache(pod);
        assert_eq!(pod.hashes(), all);
    }
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
    assert_eq!(team.caches().len(), 1);
}

#[test]
fn with_the_nodes_wiped_the_store_alone_serves_small_files_in_few_requests() {
    const FILES: usize = 800;
    let team = Team::alone("wiped");
    let region = team.region(&[FIRST, SECOND], json!({}));
    let all = team.bucket.put_many("small", FILES, 100_000);
    team.dataset("images");
    let spec = json!({"regionName": region.name, "tier": "Regional"});
    team.cache("images", spec).ready();
    region.ready_when(|status| number(&status["usedBytes"]) > FILES * 100_000);
    let before = team.pod("before", PodSpec::claim("images"));
    assert_eq!(before.hashes(), all);
    before.delete();

    release::wipe_workers();
    region.store.traffic();
    team.assert_warm(FIRST, &all);

    let mut traffic = region.store.traffic();
    assert!(traffic.bytes > FILES * 100_000, "{}", traffic.bytes);
    // The operator lists the store all the while, whether or not anything reads.
    traffic.requests.retain(|line| !line.contains("list-type"));
    println!("{} requests for {FILES} files", traffic.requests.len());
    assert!(
        traffic.requests.len() < FILES / 20,
        "{:#?}",
        traffic.requests
    );
}

#[test]
fn what_one_node_reads_with_no_cache_another_gets_from_the_store() {
    let team = Team::alone("demand");
    let region = team.region(&[FIRST, SECOND], json!({}));
    let mut all = team.bucket.put_many("small", 50, 100_000);
    all.extend(team.bucket.put([("large", 10 * MI)]));
    team.dataset("images");

    assert_eq!(team.pod("first", PodSpec::claim("images")).hashes(), all);

    region.holds("it all", |bytes| bytes > 5_000_000 + 10 * MI);
    // Or the first would serve it.
    region.pool.remove(FIRST);
    region.ready_when(|status| status["nodes"] == 1);
    region.store.traffic();
    team.assert_warm(SECOND, &all);
    assert!(region.store.traffic().bytes > 5_000_000 + 10 * MI);
}

#[test]
fn hydration_keeps_to_the_rate_and_resumes_after_the_operator_and_a_daemon_are_killed() {
    const BYTES: usize = 200 * MI;
    const RATE: usize = 6 * MI;
    let team = Team::alone("killed");
    let region = team.region(&[FIRST, SECOND], json!({"hydrationBytesPerSecond": RATE}));
    let mut all = team.bucket.put_many("large", 10, 18 * MI);
    all.extend(team.bucket.put_many("small", 160, MI / 8));
    team.dataset("images").ready();
    team.bucket.traffic();
    let start = std::time::Instant::now();
    let cache = team.cache("images", json!({"regionName": region.name}));

    let status = cache.status_when("under way", |status| {
        number(&status["percent"]) >= 25 && status["eta"].is_string()
    });
    let early = team.bucket.traffic().bytes;
    // A slow machine only widens this. Each node may be two blocks ahead.
    let allowed = RATE as f64 * start.elapsed().as_secs_f64() + (32 * MI) as f64;
    assert!(
        (early as f64) < allowed,
        "{early} bytes in {:?}",
        start.elapsed()
    );
    assert!(status["rate"].is_string() && status["estimatedCompletionTime"].is_string());
    assert!(early < BYTES * 3 / 4, "too late to interrupt: {early}");

    release::crash_leader();
    release::crash(FIRST, "daemon");
    Region::patch(&region.name, json!({"hydrationBytesPerSecond": null}));

    cache.ready();
    let bytes = early + team.bucket.traffic().bytes;
    println!("the source sent {bytes} bytes of {BYTES}");
    assert!((BYTES..BYTES + BYTES / 10).contains(&bytes), "{bytes}");
    team.assert_warm(FIRST, &all);
    release::scale_operator(2);
}

#[test]
fn a_refresh_downloads_what_changed_and_the_old_snapshot_is_collected() {
    let team = Team::alone("refresh");
    let region = team.region(&[FIRST, SECOND], json!({}));
    let mut all = team.bucket.put_many("small", 200, 100_000);
    all.extend(team.bucket.put([("kept", 12 * MI), ("shrinks", 24 * MI)]));
    let dataset = team.dataset("images");
    let cache = team.cache("images", json!({"regionName": region.name}));
    cache.ready();

    let changes = [
        ("small/0100.bin", 100_000),
        ("small/new", 100_000),
        ("shrinks", 3 * MI),
    ];
    all.extend(team.bucket.put(changes));
    team.bucket.traffic();
    let snapshot = dataset.refresh();

    cache.ready_when(|status| status["snapshot"] == snapshot);
    let bytes = team.bucket.traffic().bytes;
    assert!((3 * MI..4 * MI).contains(&bytes), "{bytes}");
    region.holds("one snapshot", |bytes| bytes < 20_100_000 + 16 * MI);
    team.assert_warm(FIRST, &all);
}

#[test]
fn ready_turns_false_when_a_nodes_cache_is_wiped_and_true_when_it_is_back() {
    let team = Team::alone("lost");
    let all = team.bucket.put([("a", 9 * MI), ("b", 1000)]);
    team.dataset("images");
    let cache = team.cache("images", json!({"nodeSelector": FIRST.selector()}));
    cache.ready();

    team.bucket.set_fault(Some((Fault::Hold, "GET")));
    FIRST.wipe_disk_tier();

    cache.status_when("empty", |status| status["cachedBytes"] == 0);
    assert!(!cache.is_ready());
    team.bucket.set_fault(None);
    cache.ready();
    team.assert_warm(FIRST, &all);
}

#[test]
fn with_no_node_for_it_yet_a_pod_waits_until_the_store_is_warm() {
    let team = Team::alone("scale-up");
    let region = team.region(&[FIRST], json!({}));
    let all = team.bucket.put([("a", 9 * MI)]);
    team.dataset("images").ready();
    team.bucket.set_fault(Some((Fault::Hold, "GET")));
    let gpus = larder_e2e::Pool::of(&[]);
    let spec = PodSpec::claim("images").among(region.pool.selector());
    let spec = spec.with(json!({"spec": {"nodeSelector": gpus.selector()}}));
    let pod = team.pod("train", spec.gated());

    pod.event("store is being filled");
    assert!(pod.is_gated());
    team.bucket.set_fault(None);

    assert!(pod.event("StoreWarm").contains("NoEligibleNode"));
    team.bucket.traffic();
    region.pool.add(SECOND);
    region.ready_when(|status| status["nodes"] == 2);
    gpus.add(SECOND);
    assert_eq!(pod.hashes(), all);
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
    assert_eq!(team.caches()[0].get()["spec"]["placement"], "Spread");
}
