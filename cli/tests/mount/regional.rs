//! `--regional-store`: a second server between the mount and its source.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use larder_testbed::s3::{Fault, Kind, Shaping};
use larder_testbed::{LarderMount, S3Server};

use crate::bucket::{Bucket, LARDER, MIB, metric};

const PLENTY: u64 = 1 << 30;

/// Each mount starts with an empty cache.
fn mount(bucket: &Bucket, store: &S3Server, disk: u64) -> LarderMount {
    let store = [
        "--regional-store",
        &store.url("flash"),
        "--regional-endpoint",
        &store.endpoint(),
    ];
    let sizes = ["--disk-size", &disk.to_string(), "--memory-size", "0"];
    bucket.command().args(store).args(sizes).start()
}

/// Reads every file on a new node, and returns the bytes that the source sent until it had stopped.
fn epoch(bucket: &Bucket, store: &S3Server, disk: u64) -> u64 {
    let mut mount = mount(bucket, store, disk);
    store.reset_counts();
    bucket.read_all(&mount, 7);
    assert!(mount.terminate().status.success());
    bucket.server.counts().body_bytes
}

fn prefetch(mount: &LarderMount, tier: &str) {
    let mut command = Command::new(LARDER);
    let output = command
        .args(["prefetch", "--tier", tier])
        .arg(mount.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn blocks(store: &S3Server) -> Vec<Vec<u8>> {
    let keys = store.objects().into_iter().map(|(key, _)| key);
    keys.filter(|key| !key.ends_with(b"/used")).collect()
}

#[test]
fn what_one_node_has_read_the_next_gets_from_the_store_in_few_requests() {
    for (files, size, most_requests) in [(1000, 100_000, 49), (3, 9 * MIB + 1, 60)] {
        let (bucket, store) = (Bucket::new(files, size), S3Server::start("store"));
        assert_eq!(epoch(&bucket, &store, PLENTY), bucket.bytes(), "{size}");
        assert_eq!(epoch(&bucket, &store, PLENTY), 0);
        let counts = store.counts();
        assert!(counts.requests() <= most_requests, "{size}: {counts:?}");
        assert!(
            counts.body_bytes < bucket.bytes() * 101 / 100,
            "{size}: {counts:?}"
        );
        assert!(
            blocks(&store)
                .iter()
                .all(|key| key.starts_with(b"flash/larder-v1/"))
        );
    }
}

#[test]
fn a_node_with_no_room_fills_the_store_too_and_then_reads_each_file_alone() {
    for (files, size) in [(300, 100_000), (3, 9 * MIB + 1)] {
        let (bucket, store) = (Bucket::new(files, size), S3Server::start("store"));
        let first = epoch(&bucket, &store, 0);
        assert!(first < bucket.bytes() * 3 / 2, "{size}: {first}");
        assert_eq!(epoch(&bucket, &store, 0), 0);
        assert!(
            store.counts().body_bytes < bucket.bytes() * 101 / 100,
            "{size}"
        );
    }
}

#[test]
fn a_small_read_of_a_large_file_takes_one_chunk_from_the_store() {
    let (bucket, store) = (Bucket::new(1, 9 * MIB), S3Server::start("store"));
    epoch(&bucket, &store, PLENTY);
    let mount = mount(&bucket, &store, PLENTY);
    store.reset_counts();
    bucket.check_range(
        &File::open(mount.path().join("0")).unwrap(),
        0,
        5 * MIB + 1,
        100,
    );
    assert_eq!(store.counts().body_bytes, (64 << 10) + 8);
    assert_eq!(
        metric(&mount, "larder_reads_total", &[("tier", "regional")]),
        1
    );
    assert_eq!(metric(&mount, "larder_source_bytes_total", &[]), 0);
}

#[test]
fn after_a_refresh_only_the_changed_files_come_from_the_source() {
    let (mut bucket, store) = (Bucket::new(500, 100_000), S3Server::start("store"));
    epoch(&bucket, &store, PLENTY);
    (0..500)
        .step_by(50)
        .for_each(|file| bucket.overwrite(file, 9000 + file as u64));
    let mut mount = mount(&bucket, &store, PLENTY);
    bucket.server.reset_counts();
    prefetch(&mount, "regional");
    assert_eq!(bucket.server.counts().body_bytes, 10 * 100_000);
    assert_eq!(metric(&mount, "larder_tier_used_bytes", &[]), 0);
    mount.terminate();
    assert_eq!(epoch(&bucket, &store, PLENTY), 0);
}

#[test]
fn prefetches_and_readers_of_the_same_blocks_share_their_downloads() {
    let (bucket, store) = (Bucket::new(1, 40 * MIB), S3Server::start("store"));
    let far = Shaping {
        latency: Duration::from_millis(50),
        bytes_per_second: None,
    };
    bucket.server.shape(far);
    let large = mount(&bucket, &store, 0);
    std::thread::scope(|scope| {
        drop([(); 2].map(|()| scope.spawn(|| prefetch(&large, "regional"))))
    });
    assert_eq!(bucket.server.counts().body_bytes, bucket.bytes());
    assert!(store.counts().put_bytes < bucket.bytes() * 101 / 100);

    let bucket = Bucket::new(600, 100_000);
    epoch(&bucket, &store, PLENTY);
    store.shape(far);
    let small = mount(&bucket, &store, PLENTY);
    store.reset_counts();
    std::thread::scope(|scope| {
        scope.spawn(|| prefetch(&small, "disk"));
        (0..600)
            .rev()
            .for_each(|file| bucket.check(small.path(), file));
    });
    assert!(
        store.counts().body_bytes < bucket.bytes() * 12 / 10,
        "{:?}",
        store.counts()
    );
    let stored = metric(&small, "larder_tier_written_bytes_total", &[]);
    assert!(stored < bucket.bytes() * 101 / 100, "{stored}");
}

#[test]
fn a_member_with_a_damaged_length_is_not_taken_for_whole() {
    let (mut bucket, store) = (Bucket::new(20, 64 << 10), S3Server::start("store"));
    epoch(&bucket, &store, PLENTY);
    let key = &blocks(&store)[0];
    let mut pack = store.get(key).unwrap();
    let last_length = pack.len() - (64 << 10) - 16;
    pack[last_length + 2] = 0;
    store.put(key, pack);
    bucket.overwrite(0, 99);
    let mount = mount(&bucket, &store, PLENTY);
    bucket.server.reset_counts();
    prefetch(&mount, "disk");
    assert_eq!(bucket.server.counts().gets, 2);
    bucket.read_all(&mount, 1);
    assert_eq!(bucket.server.counts().gets, 0);
}

#[test]
fn a_damaged_cut_or_swapped_block_gives_no_wrong_byte_and_is_written_again() {
    for (files, size, disk) in [
        (200, 100_000, PLENTY),
        (200, 100_000, 0),
        (2, 7 * MIB, PLENTY),
    ] {
        let (bucket, store) = (Bucket::new(files, size), S3Server::start("store"));
        epoch(&bucket, &store, PLENTY);
        let keys = blocks(&store);
        let sound: Vec<_> = keys.iter().map(|key| store.get(key).unwrap()).collect();
        let mut flipped = sound[0].clone();
        flipped[sound[0].len() / 2] ^= 1;
        store.put(&keys[0], flipped);
        store.put(&keys[1], sound[1][..1000].to_vec());
        store.put(&keys[2], sound[3].clone());
        assert!(epoch(&bucket, &store, disk) > 0);
        for (key, sound) in keys.iter().zip(&sound) {
            assert!(store.get(key).as_ref() == Some(sound), "{size} with {disk}");
        }
    }
}

#[test]
fn a_store_that_fails_is_emptied_or_takes_no_writes_fails_no_read() {
    let (bucket, store) = (Bucket::new(200, 100_000), S3Server::start("store"));
    for (kind, status) in [(Kind::Put, 403), (Kind::Get, 500)] {
        store.on_request(move |request| (request.kind == kind).then_some(Fault::Status(status)));
        assert_eq!(epoch(&bucket, &store, PLENTY), bucket.bytes());
        assert!(blocks(&store).is_empty());
    }
    store.heal();
    epoch(&bucket, &store, PLENTY);
    let mount = mount(&bucket, &store, 0);
    bucket.check(mount.path(), 0);
    blocks(&store).iter().for_each(|key| store.delete(key));
    bucket.read_all(&mount, 1);
    assert!(bucket.server.counts().body_bytes >= bucket.bytes());
}

#[test]
fn a_shared_folder_is_a_store_too() {
    let (bucket, folder) = (Bucket::new(100, 100_000), tempfile::tempdir().unwrap());
    for (url, from_source) in [("", bucket.bytes()), ("file://", 0)] {
        let url = format!("{url}{}/store", folder.path().display());
        let mut mount = bucket.command().args(["--regional-store", &url]).start();
        bucket.read_all(&mount, 1);
        mount.terminate();
        assert_eq!(bucket.server.counts().body_bytes, from_source);
    }
}

#[test]
fn a_wrong_store_is_refused_with_the_reason() {
    let bucket = Bucket::new(1, 1);
    for (url, why) in [
        ("s3://missing/flash", "missing"),
        ("s3://bucket/data/flash", "lies in the source"),
        ("flash", "has no scheme"),
    ] {
        let exited = bucket
            .command()
            .args(["--regional-store", url])
            .try_start()
            .unwrap_err();
        assert!(
            exited.stderr.contains("--regional-store") && exited.stderr.contains(why),
            "{}",
            exited.stderr
        );
    }
}
