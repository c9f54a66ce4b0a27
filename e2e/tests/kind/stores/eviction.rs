//! Three Datasets compete for a store with room for two.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use larder_e2e::{Cache, FIRST, Hashes, Pod, PodSpec, SECOND, Team};
use serde_json::json;

use super::{MI, number};

const EACH: usize = 12 * MI;
const CAPACITY: usize = 30 * MI;

/// Reads epoch after epoch, each with nothing left on the node, until `steps` ends.
fn read_during(pod: &Pod, all: &Hashes, steps: impl FnOnce() + Send) {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _running = running;
            steps();
        });
        // The pause leaves the cluster some CPU.
        while ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            FIRST.wipe_disk_tier();
            FIRST.drop_page_cache(pod);
            assert_eq!(&pod.hashes(), all);
        }
    });
}

#[track_caller]
fn decides(winners: [&Cache; 2], loser: &Cache, reason: &str) {
    loser.refused(reason);
    assert!(!loser.is_ready());
    for winner in winners {
        winner.ready();
    }
}

#[test]
fn recency_priority_pin_and_expiry_each_decide_and_nothing_else_is_harmed() {
    let team = Team::alone("evict");
    let region = team.region(&[FIRST, SECOND], json!({"store": {"capacity": CAPACITY}}));
    let foreign = [
        "foreign",
        "larder-v1/foreign",
        "larder-v1/old/blocks/foreign",
    ];
    let foreign = region.store.put(foreign.map(|path| (path, 1000)));
    let [read, ..] = ["a", "b", "c"].map(|name| {
        let files = team.bucket.put_many(name, 4, EACH / 4);
        team.dataset_with(name, json!({"include": [format!("{name}/**")]}));
        files
    });
    let cache = |name| team.cache(name, json!({"regionName": region.name, "tier": "Regional"}));
    let a = cache("a");
    a.ready();
    let reader = team.pod("reader", PodSpec::claim("a"));
    let b = cache("b");
    b.ready();

    read_during(reader.running(), &read, || {
        // Recency: a began first, but is being read, so b is the least recently used.
        let c = cache("c");
        decides([&a, &c], &b, "Displaced");

        // Priority beats recency, and then even a reader.
        b.patch(json!({"priority": 10})).unwrap();
        decides([&a, &b], &c, "Displaced");
        c.patch(json!({"priority": 5})).unwrap();
        decides([&b, &c], &a, "Displaced");

        // A pin beats priority, and expiry.
        let pinned = json!({"pin": true, "priority": -1, "expireAfterIdle": "1s"});
        b.patch(pinned).unwrap();
        b.ready();
        a.patch(json!({"priority": 20, "expireAfterIdle": "5s"}))
            .unwrap();
        decides([&a, &b], &c, "Displaced");

        // Expiry beats priority, and spares what is being read.
        b.patch(json!({"pin": false, "priority": 30})).unwrap();
        decides([&a, &c], &b, "Expired");
    });

    let peak = region.store.peak_bytes();
    println!("the store held at most {peak} bytes of {CAPACITY}");
    assert!((2 * EACH..=CAPACITY).contains(&peak), "{peak}");
    region.holds("two", |bytes| (2 * EACH..CAPACITY).contains(&bytes));
    region.ready_when(|status| {
        let used = number(&status["usedBytes"]);
        status["capacityBytes"] == CAPACITY && (2 * EACH..CAPACITY).contains(&used)
    });
    assert_eq!(region.store.hashes("foreign"), foreign);
}
