//! Live folders, from a pod's mount to the bucket.

use std::fs::{self, File};
use std::io::Write;

use larder_testbed::s3::{Fault, Kind};

use super::resume::Process;
use super::rig::{Rig, eventually};

async fn with_folder() -> Rig {
    let rig = Rig::without_daemon().await;
    rig.define("out", "old").await;
    rig.operator.script().roster = Some(Default::default());
    rig
}

fn deny_uploads(rig: &Rig) {
    (rig.bucket).on_request(|request| (request.kind == Kind::Put).then_some(Fault::Status(403)));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_pod_wrote_arrives_through_a_crash_with_no_operator_and_a_reboot() {
    let mut rig = with_folder().await;
    let (keeper, daemon) = (Process::keeper(&rig), Process::daemon(&rig));
    assert!(rig.publish("a", "out").await.is_writable);
    let mut listed = larder_proto::mount_point::list().unwrap().into_iter();
    assert!(listed.any(|it| it.path == rig.target("a") && it.label == "out"));
    deny_uploads(&rig);
    let path = rig.target("a").join("new");
    fs::write(&path, "one ").unwrap();
    rig.listening.take().unwrap().kill();

    drop(daemon);
    let daemon = Process::daemon(&rig);
    let mut file = File::options().append(true).open(&path).unwrap();
    file.write_all(b"two").unwrap();
    drop(file);
    assert_eq!(rig.read("a").unwrap(), "old");
    assert!(rig.acquire("a", "out").await.unwrap().is_writable);

    drop((daemon, keeper));
    larder_proto::mount_point::remove(&rig.target("a")).unwrap();
    rig.start_operator();
    let _daemon = Process::daemon(&rig);
    let is_failing = |it: &larder_proto::operator::FolderReport| {
        it.pods.is_empty() && it.pending_bytes >= 7 && !it.failure.is_empty()
    };
    rig.report(|it| it.folders.iter().flat_map(|it| &it.folders).any(is_failing));
    rig.bucket.heal();
    eventually(|| rig.bucket.get("out/new").as_deref() == Some(b"one two"));
    eventually(|| fs::read_dir(rig.path("cache/pending")).unwrap().count() == 0);
    let roster = rig.operator.script().roster.clone().unwrap();
    assert_eq!((roster.members.len(), roster.lost.len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_hears_why_its_node_is_refused_and_a_dataset_that_is_gone_frees_the_disk() {
    let mut rig = with_folder().await;
    rig.start_daemon();
    rig.operator.script().refusal = "it is in another Region.".into();
    let refusal = rig.acquire("a", "out").await.unwrap_err();
    assert_eq!(
        refusal.message(),
        "Dataset team-a/out: it is in another Region."
    );

    rig.operator.script().refusal.clear();
    rig.catch_up();
    rig.publish("a", "out").await;
    deny_uploads(&rig);
    fs::write(rig.target("a").join("new"), "new").unwrap();
    rig.unpublish("a").await;
    rig.operator.script().datasets.clear();
    eventually(|| fs::read_dir(rig.path("cache/pending")).unwrap().count() == 0);
    assert_eq!((rig.mounts(), rig.bucket.get("out/new")), (0, None));
}
