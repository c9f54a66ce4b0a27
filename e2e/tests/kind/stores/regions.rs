//! Several Regions, a folder as a store, and the Region that the chart describes.

use larder_e2e::release::{self, Restore};
use larder_e2e::{FIRST, PodSpec, Region, SECOND, Team, eventually, kubectl, require};
use serde_json::json;

use super::MI;

#[test]
fn each_of_two_regions_fills_its_own_store_and_one_is_a_shared_folder() {
    let team = Team::alone("two");
    let folder = format!("/mnt/store/{}", team.namespace);
    let store = json!({"url": format!("file://{folder}"), "endpoint": null, "secretRef": null});
    let east = team.region(&[FIRST], json!({}));
    let west = team.region(&[SECOND], json!({"store": store}));
    let in_folder = || -> usize {
        let sizes = SECOND.sh(&format!("find {folder} -type f -printf '%s\\n' || true"));
        sizes
            .lines()
            .map(|size| size.parse::<usize>().unwrap())
            .sum()
    };
    let all = team.bucket.put([("a", 9 * MI), ("b", 1000)]);
    team.dataset("images");
    let cache = |region: &Region| {
        let spec = json!({"datasetName": "images", "regionName": region.name, "tier": "Regional"});
        team.cache(&region.name, spec).ready();
    };

    cache(&west);
    assert!(in_folder() > 9 * MI);
    // It may have the index of an earlier test's Dataset.
    assert!(east.store.sizes().values().sum::<usize>() < MI);
    let reader = team.assert_warm(SECOND, &all);

    // The cache in the west is of no use to a pod in the east.
    let gated = team.pod("train", PodSpec::claim("images").on(FIRST).gated());
    gated.event("DataWarm");
    east.holds("it all", |bytes| bytes > 9 * MI);
    assert_eq!(team.caches().len(), 2);

    // The operator is not root, and the daemons are.
    reader.delete();
    Region::patch(&west.name, json!({"store": {"capacity": "2Mi"}}));
    eventually("the folder to be emptied", || {
        require(in_folder() <= 2 * MI, "full")
    });
}

#[test]
fn the_charts_values_reach_the_default_region_and_leave_a_users_edit() {
    let _team = Team::alone("values");
    let restore = Restore::later();
    let spec = || kubectl("get region default -o json").json()["spec"].take();
    Region::patch("default", json!({"eviction": {"lowWatermarkPercent": 88}}));

    release::install("--reuse-values --set region.hydrationBytesPerSecond=1Gi").run();

    assert_eq!(spec()["hydrationBytesPerSecond"], "1Gi");

    // Sound in itself, but below the low watermark that the user has set.
    release::install("--reuse-values --set region.eviction.highWatermarkPercent=85").run();
    let described = kubectl("describe region default").run();
    assert!(described.contains("ValuesRefused"), "{described}");

    drop(restore);
    let eviction = json!({"highWatermarkPercent": 90, "lowWatermarkPercent": 88});
    assert_eq!(spec(), json!({"eviction": eviction}));
    Region::patch("default", json!({"eviction": null}));
}
