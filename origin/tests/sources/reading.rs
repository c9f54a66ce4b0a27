//! Reads give exactly the range of the listed version, or an error, whatever the store does.

use std::time::Duration;

use futures::future::try_join_all;
use larder_origin::ErrorKind::*;
use larder_testbed::s3::{Fault, Gate};
use larder_testbed::{S3Server, content};
use parking_lot::Mutex;

use crate::snapshot::{Snapshot, assert_fails, aws_keys};

const SIZE: usize = 1 << 20;

async fn one_object() -> (S3Server, Snapshot, Vec<u8>) {
    let (server, bytes) = (S3Server::start("data"), content::bytes(1, SIZE));
    server.put("x", bytes.clone());
    let snapshot = Snapshot::of(&server, "").await.unwrap();
    (server, snapshot, bytes)
}

/// One fault for each of the next requests.
fn script<const N: usize>(server: &S3Server, faults: [Fault; N]) {
    let faults = Mutex::new(faults.into_iter());
    server.on_request(move |_| faults.lock().next());
}

fn raw(head: &str, body: &[u8]) -> Fault {
    Fault::Raw(
        [
            format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").as_bytes(),
            body,
        ]
        .concat(),
    )
}

#[tokio::test]
async fn a_read_is_one_request_for_just_its_bytes_on_a_kept_connection() {
    let (server, snapshot, bytes) = one_object().await;
    drop(snapshot.source.read(snapshot.files["x"].clone(), 0..10));
    for at in (0..500).map(|n| n * 1001) {
        let read = snapshot.read_range("x", at..at + 100_000).await.unwrap();
        assert!(read == bytes[at as usize..][..100_000]);
    }
    assert_eq!(
        (server.counts().gets, server.counts().body_bytes),
        (500, 500 * 100_000)
    );
    assert!(
        (1..=4).contains(&server.connections()),
        "{}",
        server.connections()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn hundreds_of_reads_run_at_once() {
    let (server, snapshot, bytes) = one_object().await;
    let gate = Gate::new();
    server.on_request({
        let gate = gate.clone();
        move |_| Some(Fault::Hold(gate.clone()))
    });
    let opener = std::thread::spawn(move || {
        larder_testbed::wait_until(Duration::from_secs(60), || gate.waiting() >= 200);
        gate.release();
    });
    let reads = (0..200).map(|n| snapshot.read_range("x", n * 1000..(n + 1) * 1000));
    assert!(try_join_all(reads).await.unwrap().concat() == bytes[..200_000]);
    opener.join().unwrap();
}

#[tokio::test]
async fn a_whole_body_or_a_part_of_the_range_still_gives_the_range() {
    let (server, snapshot, bytes) = one_object().await;
    script(&server, [Fault::IgnoreRange]);
    assert!(snapshot.read_range("x", 600_001..700_000).await.unwrap() == bytes[600_001..700_000]);
    let etag = server.etag("x").unwrap();
    let head = format!("206 OK\r\nETag: {etag}\r\nContent-Range: bytes 8-11/{SIZE}");
    script(&server, [raw(&head, &bytes[8..12])]);
    assert_eq!(
        snapshot.read_range("x", 10..20).await.unwrap(),
        bytes[10..20]
    );
}

#[tokio::test]
async fn a_broken_answer_is_resumed_where_it_broke() {
    let (server, snapshot, bytes) = one_object().await;
    script(
        &server,
        [
            Fault::CloseAfter(300_000),
            Fault::CloseAfter(1),
            Fault::CloseAfter(0),
        ],
    );
    assert!(snapshot.read("x").await.unwrap() == bytes);
    assert_eq!(server.counts().body_bytes, SIZE as u64);
    script(
        &server,
        [Fault::Reset, Fault::ResetAfter(500_000), Fault::IgnoreRange],
    );
    assert!(snapshot.read("x").await.unwrap() == bytes);
}

#[tokio::test]
async fn a_store_that_goes_silent_is_asked_again() {
    let check = async |fault| {
        let (server, snapshot, bytes) = one_object().await;
        script(&server, [fault]);
        assert!(snapshot.read("x").await.unwrap() == bytes);
    };
    tokio::join!(
        check(Fault::Hold(Gate::new())),
        check(Fault::HoldAfter(1000, Gate::new()))
    );
}

#[tokio::test]
async fn a_changed_object_fails_at_once_even_if_the_store_ignores_the_condition() {
    let (server, snapshot, _) = one_object().await;
    server.put("x", content::bytes(2, SIZE));
    assert_fails(
        snapshot.read("x"),
        Changed,
        &["\"x\" has changed", "Refresh"],
    )
    .await;
    script(&server, [Fault::IgnoreIfMatch]);
    assert_fails(snapshot.read("x"), Changed, &["has changed"]).await;
    server.delete("x");
    assert_fails(snapshot.read("x"), Changed, &["was deleted"]).await;
    assert_eq!(server.counts().gets, 3);
}

#[tokio::test]
async fn an_answer_with_no_etag_is_believed_only_if_the_object_is_still_listed_so() {
    let (server, snapshot, bytes) = one_object().await;
    let head = format!("206 OK\r\nContent-Range: bytes 0-2/{SIZE}");
    script(&server, [raw(&head, &bytes[..3])]);
    assert_eq!(snapshot.read_range("x", 0..3).await.unwrap(), bytes[..3]);
    server.put("x", content::bytes(2, SIZE));
    script(&server, [raw(&head, b"new")]);
    assert_fails(snapshot.read_range("x", 0..3), Changed, &[]).await;
}

#[tokio::test]
async fn an_object_that_changes_during_a_break_is_never_mixed() {
    let (server, snapshot, bytes) = one_object().await;
    script(&server, [Fault::CloseAfter(1000), Fault::IgnoreIfMatch]);
    let mut download = snapshot
        .source
        .read(snapshot.files["x"].clone(), 0..SIZE as u64);
    let mut got = download.next().await.unwrap().unwrap().to_vec();
    server.put("x", content::bytes(2, SIZE));
    let error = loop {
        match download.next().await {
            Ok(more) => got.extend(more.unwrap()),
            Err(error) => break error,
        }
    };
    assert_eq!((error.kind(), &got[..]), (Changed, &bytes[..1000]));
    assert_eq!(download.next().await, Err(error));
}

#[tokio::test]
async fn throttling_passes_or_is_named_and_is_never_a_missing_file() {
    let (server, snapshot, bytes) = one_object().await;
    script(
        &server,
        [Fault::Status(503), Fault::Status(500), Fault::Status(429)],
    );
    assert!(snapshot.read("x").await.unwrap() == bytes);
    script(&server, [raw("429 Too Many\r\nRetry-After: 3600", b"")]);
    assert_fails(snapshot.read("x"), Throttled, &["throttling"]).await;
}

#[tokio::test]
async fn a_failure_that_will_not_pass_costs_one_request() {
    let (server, snapshot, _) = one_object().await;
    let etag = server.etag("x").unwrap();
    let elsewhere = format!("206 OK\r\nETag: {etag}\r\nContent-Range: bytes 5-7/{SIZE}");
    for (fault, kind, words) in [
        (Fault::Status(403), Denied, "s3:GetObject"),
        (Fault::Error(400, "ExpiredToken"), Denied, "expired"),
        (Fault::Error(403, "InvalidObjectState"), Denied, "archived"),
        (Fault::Error(403, "RequestTimeTooSkewed"), Denied, "clock"),
        (
            Fault::Error(404, "NoSuchBucket"),
            NotFound,
            "does not exist",
        ),
        (
            raw("404 Not Found", b"default backend"),
            BadResponse,
            "does not answer as S3",
        ),
        (raw(&elsewhere, b"abc"), BadResponse, "another range"),
    ] {
        script(&server, [fault]);
        assert_fails(snapshot.read("x"), kind, &[words]).await;
    }
    assert_fails(
        snapshot.read_range("x", 1..SIZE as u64 + 1),
        InvalidSpec,
        &["not within"],
    )
    .await;
}

#[tokio::test]
async fn a_live_source_takes_rotated_credentials() {
    let (server, snapshot, bytes) = one_object().await;
    server.on_request(|request| {
        let is_new = request
            .header("authorization")
            .unwrap()
            .contains("Credential=new/");
        (!is_new).then_some(Fault::Error(403, "InvalidAccessKeyId"))
    });
    assert_fails(snapshot.read("x"), Denied, &["access key"]).await;
    snapshot.source.set_credentials(aws_keys("new", ""));
    assert_fails(
        snapshot.read("x"),
        Denied,
        &["AWS_SECRET_ACCESS_KEY is not"],
    )
    .await;
    snapshot
        .source
        .clone()
        .set_credentials(aws_keys("new", "secret"));
    assert!(snapshot.read("x").await.unwrap() == bytes);
}

#[tokio::test]
async fn a_gzipped_object_is_never_read_inflated() {
    let (server, snapshot, bytes) = one_object().await;
    let head = format!(
        "200 OK\r\nETag: W/{}\r\nContent-Length: 8",
        server.etag("x").unwrap()
    );
    let inflated = raw(&head, b"inflated");
    script(&server, [inflated.clone(), inflated.clone()]);
    assert_fails(snapshot.read_range("x", 0..4), BadResponse, &["recoded"]).await;
    server.on_request(move |request| {
        assert!(
            !request
                .header("authorization")
                .unwrap()
                .contains("accept-encoding")
        );
        (request.header("accept-encoding") != Some("gzip")).then(|| inflated.clone())
    });
    assert!(snapshot.read("x").await.unwrap() == bytes);
}

#[tokio::test]
async fn a_passing_failure_of_the_search_for_an_old_version_is_not_final() {
    let (server, snapshot, bytes) = one_object().await;
    let cut_short = raw("200 OK\r\nContent-Length: 100", b"<List");
    for fault in [Fault::Status(500), cut_short] {
        script(&server, [Fault::Error(412, "PreconditionFailed"), fault]);
        assert!(snapshot.read("x").await.unwrap() == bytes);
    }
}

#[tokio::test]
async fn working_credentials_stand_in_until_new_ones_have_worked() {
    let (server, snapshot, bytes) = one_object().await;
    let refuse = |key: &'static str| {
        server.on_request(move |request| {
            let is_refused = request.header("authorization")?.contains(key);
            is_refused.then_some(Fault::Error(403, "InvalidAccessKeyId"))
        });
    };
    refuse("Credential=typo/");
    for bad in [aws_keys("typo", "secret"), aws_keys("half", "")] {
        snapshot.source.set_credentials(bad);
        assert!(snapshot.read("x").await.unwrap() == bytes);
    }
    snapshot.source.set_credentials(aws_keys("new", "secret"));
    assert!(snapshot.read("x").await.unwrap() == bytes);
    refuse("Credential=new/");
    assert_fails(snapshot.read("x"), Denied, &["access key"]).await;
}
