mod away;
mod faults;
mod keepers;

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use larder_core::chunk::{self, SMALL, checksum};
use larder_core::eviction::Need;
use larder_testbed::content;
use prometheus_client::registry::Registry;

use super::*;
use crate::metrics::Metrics;

const HOLDER: Holder = Holder(0);
const LARGE: u64 = SMALL + 3 * CHUNK + 5;

fn open(folder: &Path, budget: u64) -> Arc<Tier> {
    let (_, [metrics, _]) = Metrics::register(&mut Registry::default());
    let folder = Folder::new(File::open(folder).unwrap().into());
    let tier = Tier::open(folder, |_| budget, CHUNK, metrics).unwrap();
    tier.join(HOLDER, u64::MAX);
    tier.claim(HOLDER, Claims::new());
    tier
}

fn id(seed: u64) -> ObjectId {
    ObjectId::from_bytes(u128::from(seed).to_le_bytes())
}

fn store(tier: &Arc<Tier>, seed: u64, size: u64, span: Range<u64>) -> Stored {
    store_as(tier, (HOLDER, Need::Read), seed, size, span)
}

fn store_as(
    tier: &Arc<Tier>,
    (holder, need): (Holder, Need),
    seed: u64,
    size: u64,
    span: Range<u64>,
) -> Stored {
    let all = content::at(seed, span.start, (span.end - span.start) as usize);
    let bytes: Vec<_> = all
        .chunks(CHUNK as usize)
        .map(Bytes::copy_from_slice)
        .collect();
    let numbered = bytes.iter().zip(chunk::numbers(&span));
    let sums: Vec<_> = numbered
        .map(|(chunk, n)| checksum(id(seed), n, chunk))
        .collect();
    let chunks = Chunks {
        object: id(seed),
        size,
        span,
        bytes: &bytes,
        sums: &sums,
    };
    tier.store(holder, &chunks, need)
}

/// Whether the tier has the range. Wrong bytes fail the test.
fn has(tier: &Arc<Tier>, seed: u64, size: u64, range: Range<u64>) -> bool {
    let expected = content::at(seed, range.start, (range.end - range.start) as usize);
    let read = tier.read(HOLDER, id(seed), size, range);
    read.inspect(|bytes| assert!(*bytes == expected)).is_some()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|e| e.unwrap().path())
        .collect();
    files.sort();
    files
}

fn on_disk(folder: &Path) -> u64 {
    let paths = files(folder).into_iter().chain([folder.to_owned()]);
    paths
        .map(|path| path.metadata().unwrap().blocks() * 512)
        .sum()
}

fn flip(path: &Path, at: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[!byte[0]], at).unwrap();
}

async fn whole(tier: &Arc<Tier>, seed: u64) -> Option<WholeFile> {
    match tier.whole(HOLDER, id(seed), LARGE)? {
        Whole::Checked(file) => Some(file),
        Whole::Unchecked(check) => check.run().await,
    }
}

#[test]
fn small_objects_share_a_pack_and_all_come_back_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 1 << 30);
    let size = |seed| seed * 1000 + 1;
    for seed in 0..100 {
        assert_eq!(store(&tier, seed, size(seed), 0..size(seed)), Stored::Kept);
    }
    store(&tier, 500, LARGE, 2 * CHUNK..4 * CHUNK);
    assert_eq!(files(folder.path()).len(), 4);

    let again = open(folder.path(), 1 << 30);
    assert_eq!(again.spare(), 1 << 30);
    assert_eq!(again.metrics.used.get(), tier.metrics.used.get());
    assert!((0..100).all(|seed| has(&again, seed, size(seed), seed * 700..size(seed))));
    assert!(has(&again, 500, LARGE, 2 * CHUNK + 1..4 * CHUNK - 1));
    assert!(
        !has(&again, 500, LARGE, CHUNK..3 * CHUNK),
        "a hole is not zeros"
    );
}

#[test]
fn the_folder_never_outgrows_the_budget_across_datasets_and_a_smaller_restart() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    std::fs::write(folder.path().join("notes.data"), "").unwrap();
    let mut seed = 0;
    for budget in [8 << 20, 8 << 20, 3 << 20] {
        let tier = open(folder.path(), budget);
        let mut kept = 0;
        for _ in 0..200 {
            seed += 1;
            let (size, at) = (random.u64(1..CHUNK * 3), random.u64(0..9) * CHUNK);
            let stored = match random.bool() {
                true => store(&tier, seed, size, 0..size),
                false => store(&tier, seed / 8 + 9000, LARGE, at..at + CHUNK),
            };
            kept += u32::from(stored != Stored::Refused);
            assert!(on_disk(folder.path()) <= budget);
        }
        assert!((20..200).contains(&kept), "{kept}");
    }
    assert!(folder.path().join("notes.data").exists());
}

#[test]
fn no_flipped_byte_of_any_cache_file_is_ever_served() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut misses = 0;
    for _ in 0..100 {
        let folder = tempfile::tempdir().unwrap();
        let tier = open(folder.path(), 1 << 30);
        let objects = [(1, 10), (2, CHUNK + 1), (3, LARGE)];
        for (seed, size) in objects {
            store(&tier, seed, size, 0..size);
        }
        let victim = random.choice(files(folder.path())).unwrap();
        flip(&victim, random.u64(..victim.metadata().unwrap().len()));
        let again = open(folder.path(), 1 << 30);
        misses += u32::from(
            !objects
                .iter()
                .all(|&(seed, size)| has(&again, seed, size, 0..size)),
        );
    }
    assert!(misses >= 95, "{misses}");
}

#[tokio::test]
async fn only_a_whole_sound_file_is_passed_through_and_a_bad_chunk_costs_only_itself() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), 1 << 30);
    assert_eq!(store(&tier, 1, LARGE, CHUNK..LARGE), Stored::Kept);
    assert!(whole(&tier, 1).await.is_none());
    assert_eq!(store(&tier, 1, LARGE, 0..CHUNK), Stored::MadeWhole);
    assert!(whole(&tier, 1).await.is_some());

    let used = tier.metrics.used.get();
    flip(&files(folder.path())[0], 5 * CHUNK);
    assert!(whole(&tier, 1).await.is_none());
    assert_eq!(tier.run(id(1), &(0..LARGE)), (true, 5 * CHUNK));
    assert_eq!(
        store(&tier, 1, LARGE, 5 * CHUNK..6 * CHUNK),
        Stored::MadeWhole
    );
    assert!(whole(&tier, 1).await.is_some());
    assert_eq!(tier.metrics.used.get(), used);
}

#[tokio::test]
async fn a_file_that_is_passed_through_is_not_evicted() {
    let folder = tempfile::tempdir().unwrap();
    let tier = open(folder.path(), LARGE * 3 / 2);
    store(&tier, 1, LARGE, 0..LARGE);
    let file = whole(&tier, 1).await.unwrap();
    tier.leave(HOLDER);
    tier.join(HOLDER, u64::MAX);
    tier.claim(HOLDER, Claims::new());
    assert_eq!(store(&tier, 2, LARGE, 0..LARGE), Stored::Refused);
    drop(file);
    assert_eq!(store(&tier, 2, LARGE, 0..LARGE), Stored::MadeWhole);
    assert!(!has(&tier, 1, LARGE, 0..1));
}
