//! A source that stalls or throttles. Nothing here is timed: `make bench` measures the waits.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use larder_core::concurrency::START;
use larder_core::hedge::ADVANCE;
use larder_testbed::LarderMount;
use larder_testbed::s3::{Fault, Gate, Shaping};

use crate::bucket::{Bucket, MIB, metric};

const LATENCY: Duration = Duration::from_millis(10);

/// With no tier, so that nothing is fetched but what is read.
fn mount(bucket: &Bucket, flags: &[&str]) -> LarderMount {
    let command = bucket.command().env("LARDER_HEDGE", "on").args(flags);
    (command.args(["--disk-size=0", "--memory-size=0"])).start()
}

fn hedges(mount: &LarderMount) -> u64 {
    metric(mount, "larder_store_hedges_total", &[])
}

#[test]
fn a_held_request_or_body_is_overtaken_from_the_first_read_on_and_so_is_a_held_hedge() {
    let bucket = Bucket::new(4, 300_000);
    let (mount, gate) = (mount(&bucket, &[]), Gate::new());
    let (head, body) = (Fault::Hold(gate.clone()), Fault::HoldAfter(70_000, gate));
    let scripts = [
        vec![head.clone()],
        vec![body.clone()],
        vec![head.clone(), head],
        vec![body.clone(), body],
    ];
    for (file, script) in scripts.into_iter().enumerate() {
        let (won, next) = (
            || metric(&mount, "larder_store_hedges_won_total", &[]),
            AtomicU64::new(0),
        );
        let before = won();
        bucket
            .server
            .on_request(move |_| script.get(next.fetch_add(1, Relaxed) as usize).cloned());
        bucket.check(mount.path(), file);
        assert!(won() > before, "file {file} came without a hedge");
    }
    // The losers were dropped, so no byte was delivered twice.
    assert_eq!(
        metric(&mount, "larder_source_bytes_total", &[]),
        bucket.bytes()
    );
}

#[test]
fn readahead_that_a_reader_has_caught_up_with_is_overtaken() {
    let bucket = Bucket::new(1, 24 * MIB);
    let mount = mount(&bucket, &[]);
    let (gate, seen) = (Gate::new(), AtomicU64::new(0));
    bucket.server.on_request(move |request| {
        let is_it = request.range(u64::MAX)?.contains(&(20 * MIB as u64));
        (is_it && seen.fetch_add(1, Relaxed) == 0).then(|| Fault::Hold(gate.clone()))
    });
    let file = File::open(mount.path().join("0")).unwrap();
    (0..24).for_each(|part| bucket.check_range(&file, 0, part * MIB, MIB));
    assert!(metric(&mount, "larder_store_hedges_won_total", &[]) > 0);
}

#[test]
fn hedges_keep_to_their_budget_when_many_requests_stall() {
    let bucket = Bucket::new(300, 1000);
    let (mount, next) = (mount(&bucket, &[]), AtomicU64::new(0));
    bucket.server.on_request(move |_| {
        (next.fetch_add(1, Relaxed) % 5 == 0).then_some(Fault::Stall(Duration::from_millis(600)))
    });
    bucket.read_all(&mount, 1);
    let (gets, asked) = (
        bucket.server.counts().gets,
        metric(&mount, "larder_source_requests_total", &[]),
    );
    assert!(hedges(&mount) > 0);
    assert!(
        gets <= asked + asked / 10 + u64::from(ADVANCE),
        "{gets} for {asked}"
    );
}

#[test]
fn with_hedging_off_a_held_request_is_waited_for() {
    let bucket = Bucket::new(1, 1000);
    let by_variable = bucket.command().env("LARDER_HEDGE", "off").start();
    for mount in [by_variable, mount(&bucket, &["--no-hedge"])] {
        bucket.server.reset_counts();
        bucket
            .server
            .on_request(|_| Some(Fault::Stall(Duration::from_secs(1))));
        bucket.check(mount.path(), 0);
        assert_eq!((bucket.server.counts().gets, hedges(&mount)), (1, 0));
    }
}

#[test]
fn a_source_that_throttles_fails_no_read_and_is_soon_asked_no_more_than_it_takes() {
    const FILES: usize = 1500;
    let bucket = Bucket::new(FILES, 1000);
    let mount = mount(&bucket, &[]);
    bucket.server.shape(Shaping {
        latency: LATENCY,
        bytes_per_second: None,
    });
    bucket.server.throttle_above(Some(4));
    let next = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| {
                while let file @ ..FILES = next.fetch_add(1, Relaxed) as usize {
                    bucket.check(mount.path(), file);
                }
            });
        }
    });
    let counts = bucket.server.counts();
    assert!(
        (1..counts.gets / 20).contains(&counts.throttled),
        "{counts:?}"
    );
    assert_eq!(metric(&mount, "larder_read_errors_total", &[]), 0);
    assert!((1..=counts.throttled).contains(&metric(&mount, "larder_store_throttled_total", &[])));
    assert!(metric(&mount, "larder_store_concurrency_limit", &[]) < START as u64);
}
