//! Who gets room on the nodes.

use super::*;

#[test]
fn of_three_that_compete_for_room_for_two_pin_priority_use_and_recency_decide() {
    let plain = || json!({});
    let (yes, displaced, no) = ("Admitted", "Displaced", "NoRoom");
    #[rustfmt::skip]
    let cases = [
        ([plain(), plain(), plain()], &[][..], [displaced, yes, yes]),
        ([plain(), plain(), plain()], &["x"], [yes, displaced, yes]),
        ([plain(), plain(), plain()], &["x", "y", "z"], [yes, yes, no]),
        ([plain(), plain(), json!({"priority": -1})], &["z"], [yes, yes, no]),
        ([json!({"priority": 1}), plain(), json!({"priority": 1})], &["y"], [yes, displaced, yes]),
        ([json!({"pin": true}), json!({"pin": true}), json!({"pin": true, "priority": 9})], &[], [yes, yes, no]),
    ];
    for (specs, in_use, expected) in cases {
        let mut world = World::with_nodes(&[1000]);
        world.in_use.extend(in_use);
        for (name, spec) in ["x", "y", "z"].into_iter().zip(specs) {
            world.add(name, spec);
        }
        assert_eq!(world.admissions(), expected);
        let (writes, events) = (world.writes, world.events.len());
        world.restart_operator();
        world.turn();
        assert_eq!((world.writes, world.events.len()), (writes, events));
        assert_eq!(world.tasks("n1").len(), 2);
    }
}

#[test]
fn a_displaced_cache_is_told_by_whom_once_and_returns_when_there_is_room() {
    let mut world = World::with_nodes(&[1000]);
    world.add("x", json!({}));
    world.add("pinned", json!({"pin": true}));
    let mut foreign = cache("secret", 2, json!({"priority": 5}));
    foreign.metadata.namespace = Some("other".into());
    world.caches.push(foreign);
    world.turn();
    world.turn();
    let message = world.message("x", ADMITTED);
    for words in [
        "node n1",
        "of 1000Mi is free",
        "\"pinned\" (402Mi, pinned)",
        "namespaces (1)",
    ] {
        assert!(message.contains(words), "{message}");
    }
    assert!(!message.contains("secret"));
    world.caches.pop();
    world.turn();
    world.events.retain(|event| event.starts_with('x'));
    assert_eq!(world.events, ["x Admitted", "x Displaced", "x Admitted"]);
}

#[test]
fn one_node_that_is_too_small_refuses_it_on_all_and_the_sizes_are_given() {
    let mut world = World::with_nodes(&[1000, 300]);
    world.add("x", json!({"placement": "Replicate", "priority": 9}));
    world.add("y", json!({}));
    assert_eq!(world.admissions(), ["TooLarge", "Admitted"]);
    let message = world.message("x", READY);
    let sizes =
        "its 400Mi can never fit: the node n2 would need 402Mi, and its disk tier holds 300Mi";
    assert!(message.starts_with(sizes), "{message}");
    assert!(world.tasks("n1").iter().all(|task| task.cache == "y"));
}

#[test]
fn a_refusal_is_not_repeated_because_a_new_leader_lacks_the_index_for_a_while() {
    let mut world = World::with_nodes(&[300]);
    world.add("x", json!({}));
    world.restart_operator();
    for is_index_missing in [true, false] {
        world.is_index_missing = is_index_missing;
        world.turn();
    }
    assert_eq!((world.writes, world.events), (1, vec!["x TooLarge".into()]));
}

#[test]
fn only_nodes_that_match_and_have_the_tier_are_eligible() {
    let mut world = World::with_nodes(&[500, 500, 0]);
    world.add(
        "one",
        json!({"nodeSelector": {"name": "n2"}, "paths": ["a"]}),
    );
    world.add("two", json!({}));
    world.add("none", json!({"nodeSelector": {"name": "n3"}}));
    world.add("memory", json!({"tier": "Memory"}));
    let expected = ["Admitted", "Admitted", "NoEligibleNode", "NoEligibleNode"];
    assert_eq!(world.admissions(), expected);
    assert_eq!(
        ["n1", "n2", "n3"].map(|it| world.tasks(it).len()),
        [1, 2, 0]
    );
}

#[test]
fn claims_on_the_same_bytes_count_them_once_in_any_order() {
    let specs = [
        json!({"datasetName": "d", "paths": ["a"], "placement": "Replicate"}),
        json!({"datasetName": "d", "placement": "Replicate"}),
        json!({"datasetName": "d", "paths": ["b"]}),
        json!({"datasetName": "d", "placement": "Replicate"}),
    ];
    for turns in 0..specs.len() {
        let mut world = World::with_nodes(&[410, 410]);
        for (name, spec) in ["w", "x", "y", "z"]
            .iter()
            .zip(specs.iter().cycle().skip(turns))
        {
            world.add(name, spec.clone());
        }
        world.add("other", json!({"priority": -1}));
        assert_eq!(world.admissions()[..4], ["Admitted"; 4]);
        assert_eq!(world.reasons("other")[0], "NoRoom");
    }
}

#[test]
fn an_idle_cache_expires_unless_pinned_and_returns_at_its_next_use() {
    let mut world = World::with_nodes(&[1000]);
    world.add("x", json!({"expireAfterIdle": "1m"}));
    world.add("y", json!({"expireAfterIdle": "1m", "pin": true}));
    world.second = 100;
    world.turn();
    assert_eq!(world.admissions(), ["Expired", "Admitted"]);
    assert_eq!(world.tasks("n1").len(), 1);
    world.in_use.insert("x");
    world.turn();
    assert_eq!(world.admissions(), ["Admitted", "Admitted"]);
}

#[test]
fn a_pin_outlasts_a_node_that_leaves_but_one_that_grows_must_fit_again() {
    let mut world = World::with_nodes(&[300, 300]);
    world.add("x", json!({"pin": true}));
    world.nodes.remove("n2");
    world.turn();
    assert_eq!(world.admissions(), ["Admitted"]);

    let mut world = World::with_nodes(&[700]);
    world.add("x", json!({"pin": true, "priority": 9, "paths": ["a"]}));
    world.add("y", json!({"pin": true}));
    world.caches[0].spec.paths.clear();
    world.caches[0].metadata.generation = Some(2);
    world.turn();
    assert_eq!(world.admissions(), ["NoRoom", "Admitted"]);
}

#[test]
fn while_a_capacity_is_unknown_the_status_stands_and_nothing_new_is_admitted() {
    let mut world = World::with_nodes(&[1000, 500]);
    world.add("x", json!({"placement": "Replicate"}));
    world.add("y", json!({"placement": "Replicate", "priority": -1}));
    let tasks = world.tasks("n1");
    world.restart_operator();
    world.nodes.insert("n2", None);
    world.add("z", json!({"priority": 9}));
    assert_eq!(world.admissions(), ["Admitted", "NoRoom", "Pending"]);
    assert_eq!(world.tasks("n1"), tasks);
}
