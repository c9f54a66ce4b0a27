use super::*;

fn copy(tier: &Arc<Tier>, seed: u64, size: u64, span: Range<u64>) -> bool {
    store_as(tier, (HOLDER, Need::Away), seed, size, span) != Stored::Refused
}

#[test]
fn small_copies_give_way_and_take_nothing_that_is_at_home_with_them() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 4 << 20);
    let size = 20_000;
    let is_home = |seed: &u64| seed.is_multiple_of(4);
    for seed in 0..700 {
        match is_home(&seed) {
            true => assert_eq!(store(&tier, seed, size, 0..size), Stored::Kept),
            false => assert!(copy(&tier, seed, size, 0..size) || seed > 150),
        }
    }
    assert!(
        (0..700)
            .filter(is_home)
            .all(|it| has(&tier, it, size, 0..size))
    );
    assert!(!has(&tier, 1, size, 0..size));
}

#[test]
fn a_large_object_loses_only_its_copies_and_their_room_is_really_free() {
    // In one object, and in many.
    for (objects, parts) in [(1, 64), (16, 4)] {
        let (folder, budget) = (tempfile::tempdir().unwrap(), 6 << 20);
        let tier = open(folder.path(), budget);
        let (size, span) = (parts * 4 * CHUNK - 5, |n| {
            n * 4 * CHUNK..(n + 1) * 4 * CHUNK
        });
        let all = (0..objects).flat_map(|seed| (0..parts).map(move |n| (seed, n)));
        let all = all.map(|(seed, n)| (n % 4 == 1, seed, span(n).start..span(n).end.min(size)));
        for (is_home, seed, span) in all.clone() {
            match is_home {
                true => assert_ne!(store(&tier, seed, size, span), Stored::Refused),
                false => drop(copy(&tier, seed, size, span)),
            }
            assert!(on_disk(folder.path()) <= tier.used() && tier.used() <= budget);
        }
        let again = open(folder.path(), budget);
        assert_eq!(again.used(), tier.used());
        for tier in [tier, again] {
            for (is_home, seed, span) in all.clone() {
                assert!(has(&tier, seed, size, span) || !is_home);
            }
            assert!(!has(&tier, 0, size, span(0)));
            assert_eq!(tier.metrics.checksum_failures.get(), 0);
        }
    }
}

#[tokio::test]
async fn a_copy_is_passed_through_and_stays_until_it_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), LARGE * 3 / 2);
    assert!(copy(&tier, 1, LARGE, 0..LARGE));
    let file = whole(&tier, 1).await.unwrap();
    assert_eq!(store(&tier, 2, LARGE, 0..LARGE), Stored::Refused);
    drop(file);
    assert_eq!(store(&tier, 2, LARGE, 0..LARGE), Stored::MadeWhole);
    assert_eq!(files(folder.path()).len(), 2);
    assert!(!copy(&tier, 1, LARGE, 0..LARGE));
}

#[tokio::test]
async fn a_file_that_was_passed_through_gets_no_holes_under_a_mapping_that_outlives_its_close() {
    use std::os::fd::AsFd;
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), LARGE * 3 / 2);
    assert_eq!(store(&tier, 1, LARGE, 0..CHUNK), Stored::Kept);
    assert!(copy(&tier, 1, LARGE, CHUNK..LARGE));
    let passed = whole(&tier, 1).await.unwrap();
    let mapped = std::fs::File::from(passed.as_fd().try_clone_to_owned().unwrap());
    let bytes = || crate::tier::folder::read_exactly(&mapped, 0, LARGE).unwrap();
    let before = bytes();
    drop(passed);
    assert_eq!(store(&tier, 2, LARGE, 0..LARGE), Stored::MadeWhole);
    assert!(bytes() == before);
}
