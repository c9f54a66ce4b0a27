//! A pod reads a Dataset.

use larder_e2e::{FIRST, Hashes, PodSpec, SECOND, Team, eventually, require};
use serde_json::json;

#[test]
fn a_non_root_pod_reads_every_byte_through_a_claim_an_inline_volume_and_a_sub_path() {
    let team = Team::new("read");
    let small = (0..40).map(|n| (format!("train/{}/{n}.jpg", n % 4), 1000 * n + 1));
    let mut all = team.bucket.put(small);
    all.extend(team.bucket.put([
        ("train/shard.tar", (21 << 20) + 17),
        ("empty", 0),
        ("a b", 10),
        ("a+b", 20),
        ("a%20b", 30),
        ("größe/データ.txt", 40),
    ]));
    team.dataset("images");

    let claim = team.pod("claim", PodSpec::claim("images"));
    let inline = team.pod(
        "inline",
        PodSpec::inline(json!({"dataset": "images"})).on(SECOND),
    );
    let folder = team.pod("folder", PodSpec::claim("images").sub_path("train"));

    assert_eq!(claim.hashes(), all);
    assert_eq!(inline.hashes(), all);
    let train: Hashes = all
        .iter()
        .filter_map(|(path, hash)| Some((path.strip_prefix("train/")?.to_owned(), hash.clone())))
        .collect();
    assert_eq!(folder.hashes(), train);

    assert_eq!(claim.sh("id -u").unwrap().trim(), "1234");
    let refusal = claim.sh("touch /data/new").unwrap_err();
    assert!(refusal.contains("Read-only file system"), "{refusal}");
}

#[test]
fn a_second_pod_on_the_node_sends_the_bucket_no_request() {
    let team = Team::new("warm");
    let sizes = (0..50).map(|n| (format!("{n}.bin"), if n == 0 { 12 << 20 } else { 100_000 }));
    let all = team.bucket.put(sizes);
    team.dataset("images");
    let first = team.pod("first", PodSpec::claim("images"));
    assert_eq!(first.hashes(), all);
    assert!(team.bucket.traffic().bytes > (12 << 20) + 49 * 100_000);

    let second = team.pod("second", PodSpec::claim("images"));
    FIRST.drop_page_cache(second.running());
    assert_eq!(second.hashes(), all);
    assert_eq!(team.bucket.traffic().requests, [""; 0]);

    // With its last pod the mount goes, and all that the kernel knew of it.
    first.delete();
    assert_eq!(second.hashes(), all);
    second.delete();
    let third = team.pod("third", PodSpec::inline(json!({"dataset": "images"})));
    assert_eq!(third.hashes(), all);
    assert_eq!(team.bucket.traffic().requests, [""; 0]);
}

#[test]
fn include_and_exclude_choose_the_files() {
    let team = Team::new("filter");
    let chosen = team
        .bucket
        .put([("train/a.jpg", 100), ("train/deep/b.jpg", 200)]);
    team.bucket.put([("train/deep/c.tmp", 1), ("val/d.jpg", 1)]);
    let filter = json!({"include": ["train/**"], "exclude": ["**/*.tmp"]});
    let dataset = team.dataset_with("images", filter);

    assert_eq!(
        team.pod("reader", PodSpec::claim("images")).hashes(),
        chosen
    );
    let status = dataset.ready();
    assert_eq!(
        (&status["files"], &status["bytes"]),
        (&json!(2), &json!(300))
    );
    let table = team.kubectl("get datasets").run();
    assert!(table.contains("READY") && table.contains("True"), "{table}");

    dataset.patch(json!({"include": null})).unwrap();
    assert_eq!(dataset.ready()["files"], 3);
}

#[test]
fn a_key_that_cannot_be_a_path_is_counted_and_named_and_hides_no_other() {
    let team = Team::new("skipped");
    // MinIO refuses `//`, `..` and long names, but holds a folder marker that has bytes in it.
    let others = team.bucket.put([("out/x", 10), ("out.txt", 20)]);
    team.bucket.put_key("odd/");
    let dataset = team.dataset("images");

    let skipped = &dataset.ready()["skippedKeys"];
    assert_eq!(skipped["count"], 1, "{skipped}");
    assert!(
        skipped["examples"][0].to_string().contains("odd/"),
        "{skipped}"
    );
    assert_eq!(
        team.pod("reader", PodSpec::claim("images")).hashes(),
        others
    );
}

#[test]
fn the_kubelet_reports_the_size_of_the_volume() {
    let team = Team::new("stats");
    team.bucket.put([("a", 3 << 20), ("b", 1 << 20)]);
    team.dataset("images");
    team.pod("reader", PodSpec::claim("images")).running();

    let claim = json!({"name": "images", "namespace": team.namespace});
    eventually("the volume's statistics", || {
        let stats = FIRST.stats();
        let pods = stats["pods"].as_array().into_iter().flatten();
        let mut volumes = pods.filter_map(|pod| pod["volume"].as_array()).flatten();
        let volume = volumes
            .find(|volume| volume["pvcRef"] == claim)
            .ok_or("none")?;
        require(
            volume["usedBytes"] == 4 << 20 && volume["inodesUsed"] == 2,
            volume,
        )
    });
}

#[test]
fn new_keys_reach_a_running_pod_and_bad_ones_fail_no_read() {
    let team = Team::new("rotate");
    let all = team.bucket.put((0..200).map(|n| (format!("{n}.bin"), 100)));
    team.dataset("images");
    let pod = team.pod("reader", PodSpec::claim("images"));
    pod.running();

    // Each try takes a file that is not cached yet, too slowly to start hydration.
    let mut files = all.keys();
    let mut until_a_read_costs = |requests: usize| {
        eventually(&format!("a read of {requests} requests"), || {
            team.bucket.traffic();
            let read = format!("cat /data/{} > /dev/null && sleep 1", files.next().unwrap());
            pod.sh(&read).unwrap();
            let sent = team.bucket.traffic().requests;
            require(sent.len() == requests, format!("{sent:?}"))
        });
    };
    until_a_read_costs(1);
    // The bad key is tried first, and then the last that worked.
    team.set_secret_key(Some("typo"));
    until_a_read_costs(2);
    team.set_secret_key(None);
    until_a_read_costs(1);
    assert_eq!(pod.hashes(), all);
}

#[test]
fn a_pod_outlives_its_dataset_and_the_name_can_be_used_again() {
    let team = Team::new("again");
    let old = team.bucket.put([("a", 1000)]);
    team.dataset("images");
    let before = team.pod("before", PodSpec::claim("images"));
    before.running();

    team.kubectl("delete dataset images").run();
    let mut new = old.clone();
    new.extend(team.bucket.put([("b", 1000)]));
    let dataset = team.dataset("images");
    dataset.not_ready("Delete the pods that still use it");
    assert_eq!(before.hashes(), old);

    before.delete();
    dataset.ready();
    assert_eq!(team.pod("after", PodSpec::claim("images")).hashes(), new);
}
