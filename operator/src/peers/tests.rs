//! Who is a home, and when a key is signed, on a clock that is set.

use std::time::{Duration, Instant};

use larder_core::Selection;
use larder_peer::Trust;
use larder_proto::operator as wire;
use prost::Message;

use super::*;
use crate::context::{snapshot_to_wire, uid};
use crate::fixtures::{at, dataset, id, index};
use crate::trust;

fn snapshot(number: u8) -> wire::Snapshot {
    snapshot_to_wire(&dataset(), id(number))
}

fn report(mounted: &[wire::Snapshot], former_mounts: Vec<wire::FormerMount>) -> wire::SyncRequest {
    wire::SyncRequest {
        lingering: mounted.to_vec(),
        peering: Some(wire::Peering {
            former_mounts,
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn hear(roll: &mut Roll, node: &str, port: u16, report: &wire::SyncRequest, now: Instant) {
    roll.heard(node, Some(([127, 0, 0, 1], port).into()), report, now);
}

/// Each group of the first snapshot in order, as `NAME:PORT ...`. The node `far` is in another Region.
fn homes(roll: &Roll, holdings: &[Holding]) -> Vec<String> {
    let zone_of = |node: &str| (node != "far").then(String::new);
    let peers = describe(roll, [snapshot(1)].iter(), holdings, zone_of);
    let text = |group: u32| {
        let places = peers.groups[group as usize].nodes.iter();
        let nodes = places.map(|&place| &peers.nodes[place as usize]);
        let words = nodes.map(|it| it.address.replace("127.0.0.1", &it.name));
        words.collect::<Vec<_>>().join(" ")
    };
    let homes = &peers.snapshots[0];
    let groups = homes.caches.iter().map(|it| it.holders);
    groups.chain([homes.readers]).map(text).collect()
}

#[test]
fn a_reader_keeps_its_place_through_a_restart_and_for_ten_minutes_after_it_unmounts() {
    let (mut roll, start) = (Roll::default(), Instant::now());
    for (second, node, port, is_mounted, expected, is_unsettled) in [
        (0, "a", 1, true, "a:1", true),
        (30, "a", 1, true, "a:1", false),
        (31, "b", 1, true, "a:1 b:1", true),
        (60, "a", 2, false, "a:2 b:1", false),
        (180, "b", 1, true, "b:1", false),
        (620, "b", 1, true, "b:1", false),
        (625, "a", 2, false, "a:2 b:1", false),
        (630, "a", 2, false, "b:1", false),
    ] {
        let now = start + Duration::from_secs(second);
        let mounted = Vec::from_iter(is_mounted.then(|| snapshot(1)));
        hear(&mut roll, node, port, &report(&mounted, vec![]), now);
        assert_eq!(homes(&roll, &[]), [expected], "at {second}");
        assert_eq!(roll.is_unsettled(&snapshot(1), now), is_unsettled);
    }
}

#[test]
fn a_new_leader_learns_of_former_mounts_and_lets_them_lapse_on_time() {
    let (mut roll, start) = (Roll::default(), Instant::now());
    for (node, seconds_ago) in [("a", 590), ("b", 10), ("c", u32::MAX)] {
        let former = wire::FormerMount {
            snapshot: Some(snapshot(1)),
            seconds_ago,
        };
        hear(&mut roll, node, 1, &report(&[], vec![former]), start);
    }
    assert_eq!(homes(&roll, &[]), ["a:1 b:1"]);
    let later = start + Duration::from_secs(10);
    hear(&mut roll, "c", 1, &report(&[], vec![]), later);
    assert_eq!(homes(&roll, &[]), ["b:1"]);
}

#[test]
fn holders_come_before_readers_and_only_the_regions_own_peers_are_named() {
    let (mut roll, now) = (Roll::default(), Instant::now());
    for node in ["a", "far"] {
        hear(&mut roll, node, 1, &report(&[snapshot(1)], vec![]), now);
    }
    for node in ["b", "c"] {
        hear(&mut roll, node, 1, &report(&[], vec![]), now);
    }
    roll.heard("old", None, &wire::SyncRequest::default(), now);
    let (dataset, selection) = (dataset(), Selection::all(&index(1)));
    let lists = [(1, "far"), (1, "b c old"), (2, "c"), (1, "a b")];
    let lists = lists.map(|(id, nodes)| (id, Vec::from_iter(nodes.split(' ').map(String::from))));
    let holdings = lists.each_ref().map(|(number, nodes)| Holding {
        dataset_uid: uid(&dataset),
        snapshot: id(*number),
        selection: &selection,
        nodes,
    });
    assert_eq!(homes(&roll, &holdings), ["b:1 c:1", "a:1 b:1", "a:1"]);
    let alone = ["old", "a", "unheard"].map(|node| roll.stands_alone(node));
    assert_eq!(alone, [true, false, false]);
}

#[test]
fn a_thousand_caches_on_a_thousand_nodes_fit_and_more_is_cut_off_whole() {
    let (mut roll, now) = (Roll::default(), Instant::now());
    let name = |n| format!("ip-10-200-100-{n:04}.us-west-2.compute.internal");
    let nodes: Vec<_> = (0..1000).map(name).collect();
    let uids: Vec<_> = (0..10_000).map(|n| format!("{n:036}")).collect();
    let snapshots = uids.iter().map(|uid| {
        let mut snapshot = snapshot(1);
        snapshot.dataset.as_mut().unwrap().uid.clone_from(uid);
        snapshot
    });
    let snapshots: Vec<_> = snapshots.collect();
    for node in &nodes {
        hear(&mut roll, node, 7444, &report(&snapshots[..3], vec![]), now);
    }
    let selection = Selection::all(&index(1));
    let holdings = uids.iter().map(|dataset_uid| Holding {
        dataset_uid,
        snapshot: id(1),
        selection: &selection,
        nodes: &nodes,
    });
    let holdings: Vec<_> = holdings.collect();
    let zone_of = |_: &str| Some("us-west-2a".to_owned());

    let peers = describe(&roll, snapshots[..1000].iter(), &holdings, zone_of);
    assert_eq!((peers.nodes.len(), peers.snapshots.len()), (1000, 1000));
    assert!(peers.encoded_len() < 200_000, "{}", peers.encoded_len());

    let peers = describe(&roll, snapshots.iter(), &holdings, zone_of);
    assert!((1000..10_000).contains(&peers.snapshots.len()));
    assert!(peers.encoded_len() <= homes::BUDGET);
    let last = peers.snapshots.last().unwrap();
    assert_eq!(last.readers as usize, peers.groups.len() - 1);
}

#[test]
fn a_key_is_signed_again_only_after_a_third_of_a_week_or_for_another_subject() {
    const HOUR: i64 = 3600;
    let [signer, other] = [(); 2].map(|()| trust::for_tests("operator").0);
    let [key, new_key] = [(); 2].map(|()| Trust::pending().public_key().unwrap());
    let renew = |signer: &Signer, realm, key: &[u8], receipt, hours| {
        let peering = wire::Peering {
            public_key: key.to_vec(),
            receipt,
            ..Default::default()
        };
        signer.renew("n1", realm, &peering, at(hours * HOUR))
    };
    let first = renew(&signer, "west", &key, None, 0).unwrap().unwrap();
    for (signer, realm, key, hours, is_signed) in [
        (&signer, "west", &key, 55, false),
        (&signer, "west", &key, 56, true),
        (&signer, "east", &key, 0, true),
        (&signer, "west", &new_key, 0, true),
        (&other, "west", &key, 0, true),
    ] {
        let next = renew(signer, realm, key, first.receipt.clone(), hours);
        assert_eq!(next.unwrap().is_some(), is_signed, "{realm} {hours}");
    }
    assert!(renew(&signer, "west", b"no key", None, 0).is_err());
}
