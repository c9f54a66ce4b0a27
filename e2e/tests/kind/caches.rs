//! DatasetCaches on the nodes of the Region `default`, which has no store.

use std::process::Command;

use larder_e2e::{FIRST, Fault, PodSpec, Pool, Region, SECOND, Team};
use serde_json::{Value, json};

#[test]
fn a_replicated_cache_is_whole_on_each_node_and_kubectl_shows_it() {
    let team = Team::new("replicate");
    let mut all = team.bucket.put_many("small", 30, 100_000);
    all.extend(team.bucket.put([("large", 9 << 20), ("empty", 0)]));
    let pool = Pool::of(&[FIRST, SECOND]);
    // Before its Dataset, as `kubectl apply` of a folder may have it.
    let spec = json!({"placement": "Replicate", "nodeSelector": pool.selector()});
    let cache = team.cache("images", spec);
    cache.refused("DatasetNotFound");
    team.dataset("images");

    team.kubectl("wait --for=condition=Ready --timeout=150s dcache/images")
        .run();

    let status = cache.ready();
    assert_eq!(status["nodes"], 2);
    assert_eq!(status["totalBytes"], 3_000_000 + (9 << 20));
    assert_eq!(status["cachedBytes"], status["totalBytes"]);
    let table = team.kubectl("get datasetcaches").run();
    for word in ["PERCENT", "RATE", "ETA", " 100 ", " True "] {
        assert!(table.contains(word), "{table}");
    }
    // A warm read alone could have come from the other node.
    for node in [FIRST, SECOND] {
        assert!(node.has_on_disk(9 << 20, &all["large"]));
        team.assert_warm(node, &all);
    }
}

#[test]
fn the_memory_tier_holds_a_cache_that_is_not_on_the_disk() {
    let team = Team::new("memory");
    let all = team.bucket.put([("a", 3 << 20), ("b", 1000)]);
    team.dataset("images");
    let spec = json!({"tier": "Memory", "nodeSelector": SECOND.selector()});
    team.cache("images", spec).ready();

    assert!(!SECOND.has_on_disk(3 << 20, &all["a"]));
    team.assert_warm(SECOND, &all);
}

#[test]
fn only_the_named_paths_are_fetched_and_a_wrong_one_is_named() {
    let team = Team::new("paths");
    team.bucket.put_many("train", 20, 100_000);
    team.bucket.put_many("train2", 20, 100_000);
    team.bucket.put([("labels", 1000), ("spare", 1000)]);
    team.dataset("images").ready();
    team.bucket.traffic();

    let spec = json!({"paths": ["trian", "labels"], "nodeSelector": FIRST.selector()});
    let cache = team.cache("images", spec);
    assert!(cache.refused("PathNotFound").contains("trian"));
    cache.patch(json!({"paths": ["train", "labels"]})).unwrap();

    assert_eq!(cache.ready()["totalBytes"], 2_001_000);
    let requests = team.bucket.traffic().requests;
    let is_named = |line: &String| line.contains("/train/") || line.contains("/labels");
    assert!(requests.iter().all(is_named), "{requests:?}");
    let pod = team.pod("reader", PodSpec::claim("images"));
    FIRST.drop_page_cache(pod.running());
    pod.sh("cat /data/train/* /data/labels > /dev/null")
        .unwrap();
    let requests = team.bucket.traffic().requests;
    assert!(!requests.iter().any(is_named), "{requests:?}");
}

#[test]
fn a_cache_and_its_gated_pod_wait_for_start_at() {
    let team = Team::new("start");
    let all = team.bucket.put([("a", 1000)]);
    team.dataset("images").ready();
    team.bucket.traffic();
    let spec = json!({"startAt": "2999-01-01T00:00:00Z", "nodeSelector": FIRST.selector()});
    let cache = team.cache("images", spec);
    let pod = team.pod("train", PodSpec::claim("images").gated());

    cache.refused("Scheduled");
    pod.event("starts at 2999-01-01");
    assert!(pod.is_gated());
    assert_eq!(team.bucket.traffic().requests, [""; 0]);

    let date = ["-u", "-d", "5 seconds", "+%FT%TZ"];
    let soon = Command::new("date").args(date).output().unwrap().stdout;
    let soon = String::from_utf8(soon).unwrap().trim().to_owned();
    cache.patch(json!({"startAt": soon})).unwrap();
    let status = cache.ready();
    let mut conditions = status["conditions"].as_array().unwrap().iter();
    let ready = conditions.find(|c| c["type"] == "Ready").unwrap();
    assert!(ready["lastTransitionTime"].as_str().unwrap() >= soon.as_str());
    assert_eq!(pod.hashes(), all);
}

#[test]
fn a_spread_cache_follows_a_node_that_joins_and_one_that_leaves() {
    const BYTES: usize = 16 * (4 << 20);
    let team = Team::new("join");
    let all = team.bucket.put([("large", BYTES)]);
    team.dataset("images");
    let pool = Pool::of(&[FIRST]);
    let cache = team.cache("images", json!({"nodeSelector": pool.selector()}));
    cache.ready();
    team.bucket.traffic();

    pool.add(SECOND);
    cache.ready_when(|status| status["nodes"] == 2);
    // Its share comes from the node that had it.
    assert_eq!(team.bucket.traffic().requests, [""; 0]);

    pool.remove(FIRST);
    cache.ready_when(|status| status["nodes"] == 1);
    // The node that left is no home any more, and only its share is fetched.
    let share = team.bucket.traffic().bytes;
    assert!((1..BYTES).contains(&share), "{share}");
    assert!(SECOND.has_on_disk(BYTES, &all["large"]));
    team.assert_warm(SECOND, &all);
}

#[test]
fn ready_stays_false_while_some_fetches_fail() {
    let team = Team::new("failing");
    let mut all = team.bucket.put_many("good", 4, 3 << 20);
    all.extend(team.bucket.put([("bad", 3 << 20)]));
    team.dataset("images").ready();
    team.bucket.set_fault(Some((Fault::Deny, "/bad")));
    let cache = team.cache("images", json!({"nodeSelector": FIRST.selector()}));

    cache.lacks("Ready", "FetchFailed");
    team.warning("DatasetCache", "images", "FetchFailed");
    cache.status_when("as full as it can be", |s| s["cachedBytes"] == 12 << 20);
    assert!(cache.lacks("Ready", "FetchFailed").contains("bad"));

    team.bucket.set_fault(None);
    cache.ready();
    team.assert_warm(FIRST, &all);
}

#[test]
fn what_can_never_fit_says_so_with_the_sizes_and_holds_no_pod() {
    let team = Team::new("large");
    team.bucket.put([("large", 260 << 20)]);
    team.dataset("images").ready();
    team.bucket.traffic();
    let spec = json!({"tier": "Memory", "nodeSelector": FIRST.selector()});

    let message = team.cache("images", spec).refused("TooLarge");

    assert!(
        message.contains("260") && message.contains("256Mi"),
        "{message}"
    );
    let pod = team.pod("train", PodSpec::claim("images").gated());
    assert!(pod.event("DataNotWarm").contains("TooLarge"));
    pod.running();
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
}

#[test]
fn larder_prefetch_warms_a_folder_from_a_pod_with_no_privilege() {
    let team = Team::new("prefetch");
    team.bucket.put_many("train", 20, 100_000);
    team.bucket.put([("train/large", 9 << 20)]);
    team.dataset("images");
    let spec = PodSpec::claim("images").after_larder(&["prefetch", "/data/train"]);
    let pod = team.pod("reader", spec);

    pod.running();

    assert!(team.bucket.traffic().bytes > 9 << 20);
    FIRST.drop_page_cache(&pod);
    assert_eq!(pod.hashes().len(), 21);
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
}

#[test]
fn a_bad_spec_is_refused_with_the_way_to_mend_it() {
    let team = Team::new("specs");
    let cache = |spec| team.cache_manifest("images", spec);
    let region = |spec| Region::manifest(&team.namespace, spec);
    let store = |url, capacity| region(json!({"store": {"url": url, "capacity": capacity}}));
    let attempt = |object: &Value| {
        let apply = team.kubectl("apply --dry-run=server -f -");
        apply.stdin(object).attempt()
    };
    #[rustfmt::skip]
    let cases = [
        (cache(json!({"tier": "SSD"})), "\"Regional\", \"Disk\", \"Memory\""),
        (cache(json!({"placement": "All"})), "\"Spread\", \"Replicate\""),
        (cache(json!({"datasetName": "team/images"})), "own namespace"),
        (cache(json!({"expireAfterIdle": "7d"})), "a day is 24h"),
        (cache(json!({"startAt": "tonight"})), "date-time"),
        (cache(json!({"paths": ["a/../b"]})), "with no .. in it"),
        (cache(json!({"priority": 1u64 << 40})), "spec.priority"),
        (store("s3://b", json!("lots")), "such as 512Mi"),
        (store("s3://b", json!("500m")), "such as 512Mi"),
        (store("s3://b", json!(0)), "above zero"),
        (store("https://b", json!("1Ti")), "goes in endpoint"),
        (region(json!({"store": {"url": "s3://b"}})), "capacity"),
        (region(json!({"hydrationBytesPerSecond": "0"})), "above zero"),
        (region(json!({"eviction": {"highWatermarkPercent": 70}})), "lower it"),
        (region(json!({"eviction": {"highWatermarkPercent": 300}})), "100"),
    ];
    for (object, words) in cases {
        let refusal = attempt(&object).expect_err(words);
        assert!(refusal.contains(words), "{refusal}");
    }
    attempt(&store("s3://b", json!(10u64 << 40))).unwrap();

    team.bucket.put([("a", 1000)]);
    team.dataset("images");
    let cache = team.cache("images", json!({"tier": "Regional"}));
    cache.refused("NoStore");
    let refusal = cache.patch(json!({"datasetName": "other"})).unwrap_err();
    assert!(refusal.contains("make another"), "{refusal}");
    // The API server takes this for a time. It must fail this one object, and no watch.
    cache
        .patch(json!({"startAt": "2030-01-01T00:00:00+99:99"}))
        .unwrap();
    assert!(cache.refused("InvalidSpec").contains("spec.startAt"));
    cache
        .patch(json!({"startAt": null, "regionName": "nowhere"}))
        .unwrap();
    assert!(cache.refused("RegionNotFound").contains("nowhere"));
}
