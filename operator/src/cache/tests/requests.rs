//! What a DatasetCache is told before room comes into it.

use super::*;
use crate::fixtures::{id, live_dataset};

#[test]
fn a_request_that_cannot_start_says_why() {
    let ready = || {
        Some(dataset_in_state(
            Some(id(1).to_string()),
            "True",
            "SnapshotReady",
        ))
    };
    let broken = || {
        Some(dataset_in_state(
            Some(id(1).to_string()),
            "False",
            "AccessDenied",
        ))
    };
    let region = Region::new("default", Default::default());
    #[rustfmt::skip]
    let cases = [
        (json!({}), None, true, "DatasetNotFound", "\"images\""),
        (json!({}), Some(dataset()), true, "DatasetNotReady", "being listed"),
        (json!({}), broken(), true, "DatasetNotReady", "its own words"),
        (json!({}), Some(live_dataset()), true, "InvalidSpec", "is ReadWrite"),
        (json!({"regionName": "west"}), ready(), false, "RegionNotFound", "\"west\""),
        (json!({"tier": "Tape"}), ready(), true, "InvalidSpec", "spec.tier"),
        (json!({"placement": "Near"}), ready(), true, "InvalidSpec", "spec.placement"),
        (json!({"startAt": "soon"}), ready(), true, "InvalidSpec", "spec.startAt"),
        (json!({"expireAfterIdle": "0s"}), ready(), true, "InvalidSpec", "spec.expireAfterIdle"),
        (json!({"startAt": at(1).to_string()}), ready(), true, "Scheduled", "starts at 2027"),
    ];
    for (spec, dataset, has_region, reason, words) in cases {
        let (cache, region) = (cache("images", 0, spec), has_region.then_some(&region));
        let refusal = Request::of(&cache, dataset.map(Arc::new), region, at(0));
        let refusal = refusal.err().unwrap();
        assert_eq!(refusal.reason, reason);
        assert!(refusal.message.contains(words), "{}", refusal.message);
    }
}

#[test]
fn what_is_cached_stays_while_its_dataset_is_not_ready() {
    let mut cache = cache("images", 0, json!({}));
    cache.status = Some(object(json!({"snapshot": id(1).to_string()})));
    let region = Region::new("default", Default::default());
    for (reason, is_listing) in [("SecretNotFound", false), ("Listing", true)] {
        let dataset = dataset_in_state(Some(id(1).to_string()), "False", reason);
        let request = Request::of(&cache, Some(dataset.into()), Some(&region), at(0)).unwrap();
        assert_eq!(request.snapshot, id(1));
        assert_eq!(request.outage.unwrap().is_listing, is_listing);
    }
}

#[test]
fn a_scheduled_cache_holds_nothing_until_its_start_which_counts_as_a_use() {
    let mut world = World::with_nodes(&[500]);
    let spec = json!({"startAt": at(100).to_string(), "expireAfterIdle": "10s"});
    world.add("x", spec);
    assert_eq!(world.tasks("n1"), []);
    world.second = 105;
    world.turn();
    assert_eq!(world.events, ["x Scheduled", "x Admitted"]);
    assert_eq!(world.tasks("n1").len(), 1);
}
