//! What the tiers keep, and for how long.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use larder_testbed::page_cache::residency;
use larder_testbed::wait_until;

use crate::bucket::{Bucket, DEADLINE, MIB, metric, settle};

const PLENTY: u64 = 1 << 30;

fn room_taken(folder: &Path) -> u64 {
    let room = |entry: std::fs::DirEntry| match entry.metadata().unwrap() {
        inner if inner.is_dir() => inner.blocks() * 512 + room_taken(&entry.path()),
        file => file.blocks() * 512,
    };
    folder
        .read_dir()
        .unwrap()
        .map(|entry| room(entry.unwrap()))
        .sum()
}

#[test]
fn each_byte_comes_from_the_bucket_once_whichever_tier_holds_it() {
    for (files, size, tier) in [
        (300, 100_000, "disk"),
        (300, 100_000, "memory"),
        (6, 5 * MIB + 1, "disk"),
    ] {
        let bucket = Bucket::new(files, size);
        let [disk, memory] = ["disk", "memory"].map(|name| if name == tier { PLENTY } else { 0 });
        let mount = bucket.mount(disk, memory);
        assert_eq!(bucket.epoch(&mount, 1), bucket.bytes(), "{size} in {tier}");
        assert_eq!(bucket.epoch(&mount, 2), 0);
        assert_eq!(bucket.server.counts().requests(), 0);
        let written = metric(&mount, "larder_tier_written_bytes_total", &[("tier", tier)]);
        assert_eq!(written, bucket.bytes());
    }
}

#[test]
fn a_large_file_in_the_memory_tier_is_passed_through_too() {
    let bucket = Bucket::new(1, 5 * MIB + 1);
    let mount = bucket.mount(0, PLENTY);
    wait_until(DEADLINE, || {
        bucket.check(mount.path(), 0);
        metric(&mount, "larder_opens_total", &[("mode", "passthrough")]) > 0
    });
    assert_eq!(bucket.server.counts().body_bytes, bucket.bytes());
}

#[test]
fn the_two_tiers_add_up_and_the_metrics_say_which_one_served() {
    let bucket = Bucket::new(200, 100_000);
    let mount = bucket.mount(bucket.bytes() * 6 / 10, bucket.bytes() * 6 / 10);
    bucket.epoch(&mount, 1);
    let served = || {
        ["disk", "memory", "source"]
            .map(|tier| metric(&mount, "larder_read_bytes_total", &[("tier", tier)]))
    };
    let before = served();
    assert_eq!(bucket.epoch(&mount, 2), 0);
    let after = served();
    let [disk, memory, source] = std::array::from_fn(|tier| after[tier] - before[tier]);
    assert_eq!((disk + memory, source), (bucket.bytes(), 0));
    assert!(disk > memory && memory > 0, "{disk} {memory}");
}

#[test]
fn with_room_for_half_each_epoch_finds_about_half_and_the_budget_holds() {
    // Up to one block of the budget stays empty, so the dataset must be many blocks.
    for (files, size) in [(1000, 100_000), (24, 8 * MIB)] {
        let bucket = Bucket::new(files, size);
        let budget = bucket.bytes() / 2;
        let mount = bucket.mount(budget, 0);
        for epoch in 1..=3 {
            let fetched = bucket.epoch(&mount, epoch) as f64 / bucket.bytes() as f64;
            let is_right = epoch == 1 || (0.5..=0.53).contains(&fetched);
            assert!(
                is_right,
                "epoch {epoch} of {size}-byte files fetched {fetched}"
            );
            assert!(room_taken(mount.cache_dir()) <= budget);
        }
    }
}

#[test]
fn with_no_tier_at_all_an_epoch_still_fetches_each_byte_once() {
    for (files, size) in [(100, 400_000), (2, 40 * MIB)] {
        let bucket = Bucket::new(files, size);
        let mount = bucket.mount(0, 0);
        assert_eq!(bucket.epoch(&mount, 1), bucket.bytes());
    }
}

#[test]
fn the_disk_is_warm_after_a_stop_and_after_a_kill() {
    for (files, size) in [(100, 100_000), (3, 3 * MIB)] {
        let (bucket, cache) = (Bucket::new(files, size), tempfile::tempdir().unwrap());
        let start = || bucket.command().cache_dir(cache.path()).start();
        let mut first = start();
        (0..files).for_each(|file| bucket.check(first.path(), file));
        assert!(first.terminate().status.success());
        let mut second = start();
        assert_eq!(bucket.epoch(&second, 1), 0);
        second.kill();
        assert_eq!(bucket.epoch(&start(), 2), 0);
    }
}

#[test]
fn a_new_snapshot_downloads_only_what_changed() {
    let (mut bucket, cache) = (Bucket::new(1000, 10_000), tempfile::tempdir().unwrap());
    bucket.epoch(&bucket.command().cache_dir(cache.path()).start(), 1);
    (7..1000)
        .step_by(100)
        .for_each(|file| bucket.overwrite(file, 5000 + file as u64));
    let mount = bucket.command().cache_dir(cache.path()).start();
    assert_eq!(bucket.epoch(&mount, 2), bucket.bytes() / 100);
}

#[test]
fn a_full_cache_of_old_versions_gives_way_to_the_new_ones() {
    let (mut bucket, cache) = (Bucket::new(100, 100_000), tempfile::tempdir().unwrap());
    let sizes = ["--disk-size", "12MB", "--memory-size", "0"];
    let start = |bucket: &Bucket| bucket.command().cache_dir(cache.path()).args(sizes).start();
    bucket.epoch(&start(&bucket), 1);
    (0..100).for_each(|file| bucket.overwrite(file, 5000 + file as u64));
    let mount = start(&bucket);
    bucket.epoch(&mount, 2);
    assert_eq!(bucket.epoch(&mount, 3), 0);
    assert!(room_taken(cache.path()) <= 12_000_000);
}

#[test]
fn a_whole_large_file_is_read_without_the_daemon_and_never_fails_an_open() {
    let bucket = Bucket::new(1, 6 * MIB);
    let mount = bucket.mount(PLENTY, 0);
    let open = || File::open(mount.path().join("0")).unwrap();
    let passed = || metric(&mount, "larder_opens_total", &[("mode", "passthrough")]);

    let opened_cold = open();
    bucket.check_range(&opened_cold, 0, 0, 6 * MIB);
    settle(&mount);
    bucket.check_range(&open(), 0, 0, 6 * MIB);
    assert_eq!(passed(), 0, "the kernel refuses two modes on one file");
    drop(opened_cold);

    wait_until(DEADLINE, || {
        drop(open());
        passed() > 0
    });
    mount.drop_page_cache();
    let reads = metric(&mount, "larder_reads_total", &[]);
    for file in [open(), open()] {
        bucket.check_range(&file, 0, 0, 6 * MIB);
    }
    assert_eq!(metric(&mount, "larder_reads_total", &[]), reads);
}

#[test]
fn small_files_are_packed_and_opened_without_the_daemon() {
    let bucket = Bucket::new(500, 10_000);
    let mount = bucket.mount(PLENTY, 0);
    bucket.epoch(&mount, 1);
    assert_eq!(
        mount.cache_dir().join("blocks").read_dir().unwrap().count(),
        2
    );
    assert_eq!(metric(&mount, "larder_opens_total", &[]), 0);
}

#[test]
fn packs_that_a_refresh_left_mostly_dead_give_their_room_back() {
    let (mut bucket, cache) = (Bucket::new(400, 20_000), tempfile::tempdir().unwrap());
    let sizes = ["--disk-size", "9Mi", "--memory-size", "0"];
    let start = |bucket: &Bucket| bucket.command().cache_dir(cache.path()).args(sizes).start();
    bucket.epoch(&start(&bucket), 1);
    for file in (0..400).filter(|file| file % 5 > 0) {
        bucket.overwrite(file, 5000 + file as u64);
    }
    let mount = start(&bucket);
    let fetched: Vec<_> = (2..6).map(|seed| bucket.epoch(&mount, seed)).collect();
    assert!(fetched[3] < bucket.bytes() / 20, "{fetched:?}");
}

#[test]
fn random_reads_of_a_large_file_do_not_overfill_the_memory_tier() {
    let bucket = Bucket::new(1, 200 * MIB);
    let mount = bucket.mount(0, 32 << 20);
    let file = File::open(mount.path().join("0")).unwrap();
    for at in (1..200).step_by(7).rev() {
        bucket.check_range(&file, 0, at * MIB, 4096);
    }
    settle(&mount);
    assert_eq!(metric(&mount, "larder_tier_errors_total", &[]), 0);
    assert!(metric(&mount, "larder_tier_used_bytes", &[]) > 28 << 20);
}

#[test]
fn hydration_leaves_room_for_a_job_that_reads_a_small_part() {
    let bucket = Bucket::new(2000, 20_000);
    let mount = bucket.mount(10 << 20, 0);
    for _ in 0..2 {
        mount.drop_page_cache();
        bucket.server.reset_counts();
        (0..200).for_each(|read| bucket.check(mount.path(), read * 770 % 2000));
        settle(&mount);
    }
    assert_eq!(bucket.server.counts().gets, 0);
}

#[test]
fn a_disk_that_fills_up_fails_no_read_and_stops_hydration() {
    let (bucket, disk) = (Bucket::new(1000, 100_000), tempfile::tempdir().unwrap());
    let flags = rustix::mount::MountFlags::empty();
    rustix::mount::mount("small", disk.path(), "tmpfs", flags, c"size=200m").unwrap();
    let sizes = ["--disk-size", "150Mi", "--memory-size", "0"];
    let mount = bucket.command().cache_dir(disk.path()).args(sizes).start();
    let filled = std::fs::write(disk.path().join("other"), vec![1; 201 * MIB]);
    rustix::mount::unmount(disk.path(), rustix::mount::UnmountFlags::DETACH).unwrap();
    assert!(filled.is_err());
    (0..100).for_each(|read| bucket.check(mount.path(), read * 277 % 1000));
    wait_until(DEADLINE, || mount.stderr().contains(" full"));
    assert!(bucket.server.counts().gets <= 100 + 2 * 128);
}

#[test]
fn a_cold_large_file_is_not_cached_twice_unless_its_readers_take_small_bites() {
    let bucket = Bucket::new(3, 20 * MIB);
    let mount = bucket.mount(PLENTY, 0);
    let open = |file: usize| File::open(mount.path().join(file.to_string())).unwrap();
    let direct = || metric(&mount, "larder_opens_total", &[("mode", "direct")]);

    let (first, beside) = (open(0), open(0));
    bucket.check_range(&first, 0, 0, 20 * MIB);
    assert_eq!(
        (direct(), residency(mount.path().join("0")).resident_pages),
        (1, 0)
    );
    bucket.check_range(&beside, 0, 0, 20 * MIB);

    let nibbled = open(1);
    (0..200).for_each(|bite| bucket.check_range(&nibbled, 1, bite * 8192, 8192));
    bucket.check(mount.path(), 2);
    assert_eq!(direct(), 2);
}
