//! A mistake ends the command, with the cause and the fix, and leaves no mount.

use std::net::TcpListener;

use larder_testbed::MountCommand;
use larder_testbed::s3::Fault;

use crate::bucket::{Bucket, LARDER};

#[track_caller]
fn refused(command: MountCommand, words: &[&str]) {
    let exited = command.try_start().map(drop).unwrap_err();
    assert!(
        matches!(exited.status.code(), Some(1 | 2)),
        "{}",
        exited.status
    );
    for word in words {
        assert!(
            exited.stderr.contains(word),
            "no {word:?} in: {}",
            exited.stderr
        );
    }
    assert!(!exited.stderr.contains("testbed-secret"));
}

#[test]
fn a_wrong_source_is_named() {
    let bucket = Bucket::new(1, 10);
    let at = |url, endpoint: &str| {
        MountCommand::new(LARDER, url).args(["--anonymous", "--endpoint", endpoint])
    };
    let endpoint = bucket.server.endpoint();
    let closed = TcpListener::bind("127.0.0.77:0")
        .unwrap()
        .local_addr()
        .unwrap();
    refused(at("bucket/data", &endpoint), &["bucket/data", "s3://"]);
    refused(
        at("s3://me:testbed-secret@bucket", &endpoint),
        &["larder: "],
    );
    refused(at("s3://typo/data", &endpoint), &["\"typo\""]);
    refused(at("s3://bucket/typo", &endpoint), &["typo"]);
    refused(
        at("s3://bucket", &format!("http://{closed}")),
        &[&closed.to_string()],
    );
    refused(bucket.command().args(["--include", "*.jpg"]), &["include"]);
    bucket
        .server
        .on_request(|_| Some(Fault::Error(403, "InvalidAccessKeyId")));
    refused(bucket.command(), &["AWS_ACCESS_KEY_ID"]);
}

#[test]
fn a_wrong_flag_is_named() {
    let bucket = Bucket::new(1, 10);
    for flag in ["--disk-size", "--memory-size"] {
        refused(bucket.command().args([flag, "900Pi"]), &[flag, "has only"]);
    }
    refused(
        bucket.command().args(["--disk-size", "10 gigs"]),
        &["--disk-size", "2Gi"],
    );
    refused(
        bucket.command().args(["--memory-size", "-1"]),
        &["--memory-size", "2Gi"],
    );
    refused(
        bucket.command().args(["--exclude", "a["]),
        &["\"a[\"", "glob"],
    );
}

#[test]
fn a_wrong_folder_is_named_and_left_as_it_was() {
    let (bucket, folder) = (Bucket::new(1, 10), tempfile::tempdir().unwrap());
    let file = folder.path().join("file");
    std::fs::write(&file, "mine").unwrap();
    refused(bucket.command().at(folder.path()), &["is not empty"]);
    refused(
        bucket.command().at(&file),
        &["cannot mount on", "empty folder"],
    );
    refused(
        bucket.command().cache_dir(&file),
        &["cache folder", "writable"],
    );
    let first = bucket.command().start();
    refused(
        bucket.command().cache_dir(first.cache_dir()),
        &["another Larder"],
    );
    assert_eq!(std::fs::read_to_string(file).unwrap(), "mine");
}
