//! A disk that is slow to restore, or that hangs.

use larder_testbed::wait_until;
use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

const DEADLINE: Duration = Duration::from_secs(60);

/// As a daemon has it before its first round.
fn unrestored(folder: &Path) -> Arc<Tier> {
    let (_, [metrics, _]) = Metrics::register(&mut Registry::default());
    let folder = Folder::new(File::open(folder).unwrap().into());
    Tier::new(folder, CHUNK, Some(Handle::current()), metrics)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_held_before_the_restore_outlasts_a_smaller_budget() {
    let folder = tempfile::tempdir().unwrap();
    let earlier = open(folder.path(), 1 << 30);
    for seed in 1..4 {
        store(&earlier, seed, LARGE, 0..LARGE);
    }
    let tier = unrestored(folder.path());
    let [first, second] = [(); 2].map(|()| tier.hold(id(1)));
    drop(first);
    assert!(tier.is_blind());
    tier.watch(Some(Sharing {
        keep_free_percent: 0,
        budget: Box::new(|_| 1),
    }));
    wait_until(DEADLINE, || files(folder.path()).len() <= 2);
    assert!(!tier.is_blind() && whole(&tier, 1).await.is_some());
    drop(second);
    wait_until(DEADLINE, || files(folder.path()).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_hangs_is_given_up_and_the_tier_passed_over_until_it_ends() {
    let folder = tempfile::tempdir().unwrap();
    let earlier = open(folder.path(), 1 << 30);
    for seed in 1..3 {
        store(&earlier, seed, LARGE, 0..LARGE);
    }
    let tier = unrestored(folder.path());
    tier.restore(|_| 1 << 30).unwrap();
    // Opening a FIFO waits for a writer.
    let hung = files(folder.path()).remove(0);
    std::fs::remove_file(&hung).unwrap();
    mkfifoat(CWD, &hung, Mode::RUSR | Mode::WUSR).unwrap();
    let seen = [1, 2].map(|seed| has(&tier, seed, LARGE, 0..1));
    let fault = tier.fault();
    let _writer = File::options().read(true).write(true).open(&hung).unwrap();
    assert_eq!(seen, [false; 2]);
    assert!(fault.unwrap().contains("slow or hung"));
    tier.watch(None);
    wait_until(DEADLINE, || tier.fault().is_none());
    assert!(has(&tier, 2, LARGE, 0..LARGE));
}
