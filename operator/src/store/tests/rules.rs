//! Each rule of eviction, by example. Sizes are in blocks.

use std::time::Duration;

use super::BLOCK;
use super::model::{Dataset, Model, NOW};
use crate::store::plan::Verdict;
use crate::store::victims::Cause::{self, *};

fn d(pieces: u32) -> Dataset {
    Dataset::new(pieces)
}

fn check(promise: &str, mut model: Model, stored: &[usize], causes: &[(usize, Cause)]) {
    model.settle();
    assert_eq!(model.stored(), stored, "{promise}");
    assert_eq!(Vec::from_iter(model.causes), causes, "{promise}");
}

#[test]
fn a_store_of_a_hundred_blocks_ends_up_with_what_ranks_highest() {
    let had = |pieces, last_use, priority| d(pieces).stored(last_use).claimed(priority, false);
    let new = |pieces, priority| {
        Dataset {
            last_use: NOW,
            ..d(pieces)
        }
        .claimed(priority, false)
    };
    let pinned = |pieces| d(pieces).stored(0).claimed(0, true);
    let read = |pieces| d(pieces).stored(0).read();
    #[rustfmt::skip]
    let cases: &[(_, &[_], &[_], &[_])] = &[
        ("claims fill all of it", &[new(60, 0), new(40, 0), new(2, 0)], &[60, 40, 0], &[]),
        ("recency decides among equals", &[had(45, 2, 0), had(45, 1, 0), new(45, 0)], &[45, 0, 45], &[(1, Room), (1, Watermark)]),
        ("priority beats recency", &[had(45, 2, 0), had(45, 1, 1), new(45, 0)], &[0, 45, 45], &[(0, Room), (0, Watermark)]),
        ("a pin beats priority", &[pinned(60), new(60, 9)], &[60, 0], &[]),
        ("an equal does not displace a reader", &[read(60).claimed(0, false), new(60, 0)], &[60, 0], &[]),
        ("a displaced reader loses only what the room needs", &[read(60).claimed(0, false), new(60, 1)], &[40, 60], &[(0, Room)]),
        ("what can never fit displaces nothing", &[had(50, 0, 0), new(101, 9)], &[50, 0], &[]),
        ("a reader stops at the high watermark", &[had(50, 0, 0), d(70).read()], &[50, 40], &[]),
        ("a reader does not push another out", &[d(70).read(), read(50)], &[40, 50], &[]),
        ("idle data stays up to the high watermark", &[d(50).stored(1), d(40).read()], &[50, 40], &[]),
        ("and then goes to the low one, oldest first", &[d(30).stored(2), d(20).stored(1), d(55).read()], &[25, 0, 55], &[(0, Watermark), (1, Room), (1, Watermark)]),
        ("a refresh collects what changed", &[had(41, 0, 0).refreshed(10..50)], &[41], &[(0, Superseded)]),
        ("an old snapshot stays while nothing fills the new one", &[d(41).stored(0).refreshed(10..50)], &[41], &[]),
        ("and goes before idle data", &[d(30).stored(0), d(40).stored(9).refreshed(50..60), new(45, 0)], &[30, 5, 45], &[(1, Room), (1, Watermark)]),
        ("a pin that outgrows the store keeps its blocks", &[pinned(60).refreshed(0..200), new(60, 9)], &[60, 0], &[]),
        ("a claim whose index is lost keeps its blocks", &[Dataset { is_frozen: true, ..d(95).stored(0) }, new(60, 9)], &[95, 0], &[]),
        ("a deleted Dataset goes", &[Dataset { is_abandoned: true, ..d(5).stored(NOW) }], &[0], &[(0, DatasetDeleted)]),
    ];
    for (promise, datasets, stored, causes) in cases {
        check(promise, Model::new(100, *datasets), stored, causes);
    }
}

#[test]
fn expiry_spares_pins_readers_and_the_recently_used() {
    let old = || d(5).stored(NOW - 21);
    let datasets = [
        old(),
        old().claimed(9, false),
        old().claimed(0, true),
        old().read(),
        d(5).stored(NOW - 20),
    ];
    let mut model = Model::new(100, datasets);
    model.rules.expire_after_idle = Some(Duration::from_secs(20));
    check(
        "expiry",
        model,
        &[0, 0, 5, 5, 5],
        &[(0, Expiry), (1, Expiry)],
    );
}

#[test]
fn a_lowered_capacity_is_reached_but_for_the_pins() {
    let claimed = |pin| d(30).stored(0).claimed(0, pin);
    let mut model = Model::new(40, [claimed(true), claimed(false), claimed(true)]);
    assert_eq!(model.settle().pinned, 60 * BLOCK);
    assert_eq!(model.stored(), [30, 0, 30]);
}

#[test]
fn displaced_room_is_leased_only_after_the_old_lease_and_the_old_blocks_are_gone() {
    let mut model = Model::new(100, [d(60).claimed(0, false)]);
    model.settle();
    model.datasets.push(d(60).claimed(1, false));
    // Whether the old lease lingers; then whether the turn deleted, and leased the newcomer.
    for (linger, deletes, leases) in [
        (true, false, false),
        (false, false, false),
        (false, true, false),
        (false, false, true),
    ] {
        let plan = model.turn(linger);
        let Verdict::Held { is_leased, .. } = plan.verdicts[1] else {
            panic!("the higher priority was refused");
        };
        assert_eq!((!plan.deletions.is_empty(), is_leased), (deletes, leases));
    }
}

#[test]
fn old_packs_stay_above_the_watermark_until_the_new_snapshot_is_whole() {
    let refreshed = d(85).stored(0).claimed(0, false).refreshed(10..94);
    let mut model = Model::new(100, [refreshed]);
    assert!((0..3).all(|_| model.turn(false).deletions.is_empty()));
    model.fill();
    assert_eq!(model.turn(false).deletions[0].bytes, 11 * BLOCK);
}
