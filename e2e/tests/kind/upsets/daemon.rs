//! Larder's processes end, and a job reads on.

use std::time::Duration;

use larder_e2e::{Damage, FIRST, PodSpec, Role, Team, canary};

#[test]
fn a_job_sees_no_error_through_kills_of_daemon_plugin_keeper_and_kubelet() {
    let team = Team::only_on("kills", FIRST);
    let _source = team.source();
    let job = team.reader(FIRST);
    let mounts = FIRST.mounts();
    let pause_at = |fault: &dyn Fn()| {
        fault();
        job.goes_on()
    };

    // The pauses below mean something only if the job's reads reach the worker.
    let stall = Duration::from_secs(1);
    let worker = FIRST.pid(Role::Worker);
    let stalled = pause_at(&|| FIRST.while_stopped(worker, || std::thread::sleep(stall)));
    assert!(stalled >= stall / 2, "{stalled:?}");

    let parent = FIRST.pid(Role::Parent);
    let pauses = [(); 20].map(|()| pause_at(&|| FIRST.crash(Role::Worker)));
    println!("pauses at 20 kills of the worker: {pauses:.2?}");
    assert_eq!(FIRST.pid(Role::Parent), parent, "the kubelet had to help");

    for _ in 0..5 {
        std::thread::scope(|scope| {
            scope.spawn(|| FIRST.crash(Role::Plugin));
            FIRST.crash(Role::Keeper);
        });
        FIRST.settle();
        canary::assert_not_on_nodes();
    }
    job.goes_on();

    let pause = pause_at(&|| FIRST.exhaust_memory());
    println!("pause at an OOM kill: {pause:.2?}");
    FIRST.settle();
    let pause = pause_at(&|| FIRST.crash(Role::Parent));
    println!("pause at a kill of the container: {pause:.2?}");
    pause_at(&|| FIRST.restart_kubelet());

    let is_ours = |mount: &&String| mount.contains(&job.uid);
    let now = FIRST.mounts();
    assert!(now.iter().filter(is_ours).eq(mounts.iter().filter(is_ours)));
    job.pod.delete();
    FIRST.forgets(&job.uid);
}

#[test]
fn every_hash_is_right_after_every_cache_file_was_corrupted_while_the_daemon_was_down() {
    let team = Team::only_on("corrupt", FIRST);
    let mut all = team.bucket.put_many("small", 20, 100_000);
    all.extend(team.bucket.put_many("large", 3, 5 << 20));
    team.dataset("images");
    let pod = team.pod("reader", PodSpec::claim("images"));
    assert_eq!(pod.hashes(), all);

    // Tables of contents that are whole must not vouch for data that is not, so the data goes first.
    for files in ["-name '*.data'", ""] {
        FIRST.settle();
        team.bucket.traffic();
        FIRST.while_stopped(FIRST.kubelet(), || {
            FIRST.end_daemon();
            assert!(FIRST.damage(Damage::Flip, files) >= 4);
        });
        FIRST.drop_page_cache(&pod);
        assert_eq!(pod.hashes(), all);
        assert_ne!(team.bucket.traffic().requests, [""; 0]);
    }
    assert_eq!(team.pod("new", PodSpec::claim("images")).hashes(), all);
}
