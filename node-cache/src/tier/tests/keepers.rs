//! Keepers and trimming, on real files.

use std::time::{Duration, SystemTime};

use larder_core::eviction::{Cause, Rules};

use super::*;

const KEEPER: Holder = Holder(1);
const DAY: Duration = Duration::from_secs(86_400);

fn keep(tier: &Arc<Tier>, seed: u64, size: u64, span: Range<u64>) -> bool {
    store_as(tier, (KEEPER, Need::Kept), seed, size, span) != Stored::Refused
}

fn census(tier: &Arc<Tier>, wanted: impl IntoIterator<Item = (u64, Range<u64>)>) -> u64 {
    tier.join_keeper(KEEPER);
    let wanted = wanted.into_iter().map(|(seed, range)| (id(seed), range));
    tier.census(KEEPER, wanted)
}

#[test]
fn a_census_counts_exactly_the_wanted_bytes_that_are_here() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 1 << 30);
    (0..1500).for_each(|seed| assert_eq!(store(&tier, seed, 10, 0..10), Stored::Kept));
    store(&tier, 5000, LARGE, CHUNK..3 * CHUNK);
    store(&tier, 5000, LARGE, SMALL..LARGE);
    assert_eq!(census(&tier, (300..1600).map(|seed| (seed, 0..10))), 12_000);
    let parts = [(5000, 0..2 * CHUNK), (5000, SMALL + 1..u64::MAX)];
    assert_eq!(census(&tier, parts), CHUNK + LARGE - SMALL - 1);
}

#[test]
fn during_a_truce_a_reader_fills_free_room_and_evicts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let earlier = open(folder.path(), 8 << 20);
    (0..50).for_each(|seed| _ = store(&earlier, seed, CHUNK, 0..CHUNK));
    drop(earlier);
    let tier = open(folder.path(), 8 << 20);
    let truce = tier.truce();
    (1000..1300).for_each(|seed| _ = store(&tier, seed, CHUNK, 0..CHUNK));
    assert!(tier.has_part_of(id(1000)));
    assert_eq!(tier.take_evictions(), []);
    drop(truce);
    (2000..2300).for_each(|seed| _ = store(&tier, seed, CHUNK, 0..CHUNK));
    assert_ne!(tier.take_evictions(), []);
}

#[test]
fn a_share_fits_although_a_reader_filled_the_packs_with_other_files_too() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 8 << 20);
    (0..200).for_each(|seed| _ = store(&tier, seed, CHUNK, 0..CHUNK));
    let share = || (0..200).step_by(2).map(|seed| (seed, 0..CHUNK));
    let mut rounds = 0;
    while census(&tier, share()) < 100 * CHUNK {
        for (seed, span) in share().filter(|&(seed, _)| !tier.has_part_of(id(seed))) {
            assert!(keep(&tier, seed, CHUNK, span));
        }
        assert!(on_disk(folder.path()) <= 8 << 20);
        rounds += 1;
        assert!(rounds < 10);
    }
    assert!(matches!(tier.take_evictions()[..], [(Cause::Room, 1..)]));
    assert_eq!(tier.take_evictions(), []);
}

#[test]
fn a_share_of_one_huge_file_fits_while_a_reader_reads_the_rest_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let (tier, size) = (open(folder.path(), 25 * CHUNK), 100 * CHUNK);
    let chunk = |number| number * CHUNK..(number + 1) * CHUNK;
    let read_others = || (20..100).for_each(|n| _ = store(&tier, 1, size, chunk(n)));
    store(&tier, 1, size, chunk(0));
    read_others();
    assert_eq!(census(&tier, [(1, 0..20 * CHUNK)]), CHUNK);
    for number in (1..20).chain([0]) {
        assert!(keep(&tier, 1, size, chunk(number)));
        read_others();
    }
    assert_eq!(tier.losses(KEEPER), 1);
    assert_eq!(census(&tier, [(1, 0..20 * CHUNK)]), 20 * CHUNK);
    assert_eq!(store(&tier, 1, size, chunk(50)), Stored::Kept);
}

#[test]
fn a_damaged_chunk_and_a_wiped_folder_are_losses() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 1 << 30);
    let wanted = || [(1, 0..LARGE), (2, 0..10)];
    assert_eq!(census(&tier, wanted()), 0);
    assert!(keep(&tier, 1, LARGE, 0..LARGE) && keep(&tier, 2, 10, 0..10));
    assert_eq!(tier.losses(KEEPER), 0);

    flip(&files(folder.path())[0], 0);
    assert!(!has(&tier, 1, LARGE, 0..1));
    assert_eq!(tier.losses(KEEPER), 1);
    assert_eq!(census(&tier, wanted()), LARGE - CHUNK + 10);

    for file in files(folder.path()) {
        std::fs::remove_file(file).unwrap();
    }
    assert_eq!((tier.losses(KEEPER), tier.used()), (3, 0));
    assert!(keep(&tier, 2, 10, 0..10));
    assert_eq!(census(&tier, wanted()), 10);
}

#[test]
fn a_first_census_does_not_count_files_that_were_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 1 << 30);
    store(&tier, 1, 10, 0..10);
    std::fs::remove_file(&files(folder.path())[0]).unwrap();
    assert_eq!(census(&tier, [(1, 0..10)]), 0);
}

#[test]
fn last_use_outlasts_a_restart_and_decides_what_goes() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 1 << 30);
    (0..4).for_each(|seed| _ = store(&tier, seed, LARGE, 0..LARGE));
    let paths = files(folder.path());
    for (unit, days_ago) in paths.chunks(2).zip([9, 1, 3, 4]) {
        let toc = File::open(&unit[1]).unwrap();
        toc.set_modified(SystemTime::now() - DAY * days_ago)
            .unwrap();
    }
    let ctime = || paths[0].metadata().map(|it| (it.ctime(), it.ctime_nsec()));
    let before = ctime().unwrap();
    assert!(has(&tier, 0, LARGE, 0..1));
    assert_eq!(ctime().unwrap(), before);

    let again = open(folder.path(), LARGE * 7 / 2);
    let held = || [0, 1, 2, 3].map(|seed| again.has_part_of(id(seed)));
    assert_eq!(held(), [true, true, true, false]);
    let each = again.used() / 3;
    again.trim(&Rules {
        high_watermark_percent: 100,
        low_watermark_percent: 100,
        expire_after_idle: Some(2 * DAY),
    });
    assert_eq!(held(), [true, true, false, false]);
    assert_eq!(again.take_evictions(), [(Cause::Expiry, each)]);
    assert_eq!(files(folder.path()).len(), 4);
}
