//! What every regional store promises, and how a bucket's faults and refusals reach the caller.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use larder_origin::ErrorKind::*;
use larder_origin::{Error, Store};
use larder_testbed::s3::{Body, Fault, Gate, Kind};
use larder_testbed::{S3Server, content, wait_until};
use parking_lot::Mutex;

use crate::snapshot::{assert_fails, aws_keys, keys, spec};

const DEADLINE: Duration = Duration::from_secs(60);

pub fn block() -> Bytes {
    content::bytes(1, 4 << 20).into()
}

pub async fn read(store: &Store, key: &str, range: Range<u64>) -> Result<Option<Vec<u8>>, Error> {
    let Some(mut body) = store.get(key, range).await? else {
        return Ok(None);
    };
    let mut all = Vec::new();
    while let Some(bytes) = body.next().await? {
        all.extend_from_slice(&bytes);
    }
    Ok(Some(all))
}

/// Each key, with its size.
pub async fn listed(store: &Store, prefix: &str) -> BTreeMap<String, u64> {
    let mut all = BTreeMap::new();
    let listing = store.list(prefix, |stored| {
        assert_eq!(all.insert(stored.key, stored.size), None, "listed twice");
    });
    listing.await.unwrap();
    all
}

pub async fn names(store: &Store, prefix: &str) -> Vec<String> {
    listed(store, prefix).await.into_keys().collect()
}

/// For a store that is empty. It runs as a task, as a caller's work does.
pub async fn assert_keeps_objects(store: Store) {
    let task = tokio::spawn(async move {
        store.check().await.unwrap();
        assert!(listed(&store, "v1/").await.is_empty());
        assert_eq!(store.size("v1/a/block").await, Ok(None));
        assert_eq!(read(&store, "v1/a/block", 0..9).await, Ok(None));

        let (block, len) = (block(), block().len() as u64);
        store.put("v1/a/block", block.clone()).await.unwrap();
        store.put("v1/b/c/tiny", "x".into()).await.unwrap();
        store.put("v10/used", "the first".into()).await.unwrap();
        store.put("v10/used", "second".into()).await.unwrap();
        for (range, held) in [
            (0..u64::MAX, &block[..]),
            (5..3 << 20, &block[5..3 << 20]),
            (len - 3..len + 9, &block[block.len() - 3..]),
            (len..len + 9, &[]),
            (u64::MAX - 1..u64::MAX, &[]),
            (7..7, &[]),
        ] {
            let got = read(&store, "v1/a/block", range.clone()).await.unwrap();
            assert!(got.unwrap() == held, "{range:?}");
        }
        assert_eq!(
            read(&store, "v10/used", 0..99).await,
            Ok(Some("second".into()))
        );
        assert_eq!(store.size("v1/a/block").await, Ok(Some(len)));
        assert_eq!(store.size("v1/b/c/tiny").await, Ok(Some(1)));
        assert_eq!(store.size("v1/b").await, Ok(None));

        let both = [("v1/a/block".into(), len), ("v1/b/c/tiny".into(), 1)];
        assert_eq!(listed(&store, "v1/").await, both.into());
        let now = jiff::Timestamp::now().as_second();
        let is_recent = |stored: larder_origin::Stored| assert!((now - stored.mtime).abs() < 600);
        store.list("", is_recent).await.unwrap();

        let doomed = ["v1/a/block", "v1/never", "v1/b/c/tiny"].map(String::from);
        store.delete(&doomed).await.unwrap();
        assert_eq!(names(&store, "").await, ["v10/used"]);
        assert_eq!(store.size("v1/a/block").await, Ok(None));
    });
    task.await.unwrap();
}

/// Apart from the rest, since the Google emulator crashes on an empty upload.
pub async fn assert_keeps_an_empty_object(store: &Store) {
    store.put("empty", Bytes::new()).await.unwrap();
    assert_eq!(read(store, "empty", 0..9).await, Ok(Some(vec![])));
    assert_eq!(store.size("empty").await, Ok(Some(0)));
    store.delete(&["empty".into()]).await.unwrap();
}

async fn start() -> (S3Server, Store) {
    let server = S3Server::start("b");
    let spec = spec(&server.url("my store"), &server.endpoint());
    let store = Store::connect(spec, aws_keys("id", "secret")).await;
    (server, store.unwrap())
}

#[tokio::test]
async fn a_store_keeps_objects_under_its_prefix_and_touches_no_other() {
    let (server, store) = start().await;
    server.put("my store2/v1/a/block", "foreign");
    server.put("my store/v1/marker/", "");
    assert_eq!(server.counts().requests(), 0);
    assert_keeps_an_empty_object(&store).await;
    assert_keeps_objects(store).await;
    let left = [
        "my store/v1/marker/",
        "my store/v10/used",
        "my store2/v1/a/block",
    ];
    let keys: Vec<_> = server.objects().into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, left.map(str::as_bytes));
}

#[tokio::test]
async fn each_call_costs_one_request_and_an_upload_is_not_hashed() {
    let (server, store) = start().await;
    server.on_request(|request| {
        let is_unsigned = request.header("x-amz-content-sha256") == Some("UNSIGNED-PAYLOAD");
        (!is_unsigned).then_some(Fault::Status(400))
    });
    store.put("a/k", block()).await.unwrap();
    read(&store, "a/k", 10..20).await.unwrap();
    read(&store, "a/none", 10..20).await.unwrap();
    listed(&store, "a/").await;
    store.delete(&["a/k".into()]).await.unwrap();
    let counts = server.counts();
    assert_eq!(
        (counts.puts, counts.gets, counts.lists, counts.deletes),
        (1, 2, 1, 1)
    );
    assert_eq!((counts.put_bytes, counts.body_bytes), (4 << 20, 10));
}

#[tokio::test]
async fn an_upload_outlasts_passing_faults() {
    let (server, store) = start().await;
    let faults = Mutex::new(vec![
        Fault::Status(503),
        Fault::ResetAfter(1 << 20),
        Fault::CloseAfter(1),
    ]);
    server.on_request(move |_| faults.lock().pop());
    store.put("k", block()).await.unwrap();
    assert!(server.get("my store/k").unwrap() == block());
    assert_eq!(
        (server.counts().puts, server.counts().put_bytes),
        (4, 4 << 20)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_is_dropped_stores_nothing() {
    let (server, store) = start().await;
    let gate = Gate::new();
    let held = gate.clone();
    server.on_request(move |_| Some(Fault::HoldAfter(1, held.clone())));
    let writer = store.clone();
    // More than the sockets' buffers hold.
    let upload = tokio::spawn(async move { writer.put("k", vec![1; 64 << 20].into()).await });
    wait_until(DEADLINE, || gate.waiting() == 1);
    upload.abort();
    assert!(upload.await.unwrap_err().is_cancelled());
    gate.release();
    wait_until(DEADLINE, || server.connections() == 0);
    assert_eq!(server.objects(), []);
}

#[tokio::test]
async fn a_read_gives_the_right_bytes_or_soon_an_error() {
    let (server, store) = start().await;
    server.put("my store/k", "0123456789");
    server.on_request(|_| Some(Fault::IgnoreRange));
    assert_eq!(read(&store, "k", 2..5).await, Ok(Some("234".into())));
    assert_eq!(read(&store, "k", 20..50).await, Ok(Some(vec![])));

    let short = "HTTP/1.1 206 x\r\nContent-Range: bytes 2-3/10\r\nContent-Length: 2\r\n\r\n23";
    let no_store = "HTTP/1.1 404 x\r\nContent-Length: 0\r\n\r\n";
    for (fault, kind, says) in [
        (Fault::Status(503), Throttled, "throttling"),
        (
            Fault::Error(404, "NoSuchBucket"),
            NotFound,
            "does not exist",
        ),
        (
            Fault::Raw(no_store.into()),
            BadResponse,
            "does not answer as S3",
        ),
        (Fault::Raw(short.into()), BadResponse, "other bytes"),
        (Fault::CloseAfter(1), Unreachable, "closed the connection"),
        (Fault::HoldAfter(1, Gate::new()), Unreachable, "too slowly"),
        (Fault::Hold(Gate::new()), Unreachable, "did not answer"),
    ] {
        server.on_request(move |_| Some(fault.clone()));
        let words = ["the regional store s3://b/my store/", says];
        assert_fails(read(&store, "k", 2..5), kind, &words).await;
    }
}

#[tokio::test]
async fn a_refusal_names_the_store_and_the_right_that_it_lacks() {
    let (server, store) = start().await;
    let doomed = ["k".to_owned()];
    server.on_request(|_| Some(Fault::Status(403)));
    let messages = [
        assert_fails(store.check(), Denied, &["s3:ListBucket"]).await,
        assert_fails(store.size("k"), Denied, &["s3:GetObject"]).await,
        assert_fails(store.put("k", block()), Denied, &["s3:PutObject"]).await,
        assert_fails(store.delete(&doomed), Denied, &["s3:DeleteObject"]).await,
        assert_fails(
            Store::connect(spec("s3://b", &server.endpoint()), keys(&[])),
            Denied,
            &["AWS_ACCESS_KEY_ID"],
        )
        .await,
    ];
    for message in messages {
        assert!(message.starts_with("the regional store s3://b/"));
        assert!(!message.contains("Dataset") && !message.contains("anonymous"));
    }
    server.on_request(|_| Some(Fault::Error(507, "XMinioStorageFull")));
    assert_fails(store.put("k", block()), TooLarge, &["is full"]).await;
    server.on_request(|_| Some(Fault::Error(400, "InvalidRequest")));
    assert_fails(store.put("k", block()), InvalidSpec, &["object lock"]).await;
    // Not even a missing key may pass for an upload that worked.
    server.on_request(|_| Some(Fault::Status(404)));
    assert_fails(store.put("k", block()), BadResponse, &["404"]).await;
}

#[tokio::test]
async fn what_cannot_be_a_key_is_never_sent() {
    let (server, store) = start().await;
    for key in ["", "/a", "a/", "a//b", "../a", "a/./b", "a b", "é", "a\\b"] {
        let (words, doomed) = (["cannot be a key"], ["fine".to_owned(), key.to_owned()]);
        assert_fails(store.size(key), InvalidSpec, &words).await;
        assert_fails(store.put(key, Bytes::new()), InvalidSpec, &words).await;
        assert_fails(store.delete(&doomed), InvalidSpec, &words).await;
    }
    assert_fails(store.list("a", drop), InvalidSpec, &["slash"]).await;
    assert_fails(store.list("../", drop), InvalidSpec, &["cannot be a key"]).await;
    assert_eq!(server.counts().requests(), 0);
}

fn fill(server: &S3Server, count: usize) {
    let (body, mut rng) = (Body::from("x"), fastrand::Rng::with_seed(1));
    for _ in 0..count {
        server.put(format!("my store/v1/{:016x}/b", rng.u64(..)), body.clone());
    }
}

#[tokio::test]
async fn a_long_listing_is_split_and_gives_each_key_once() {
    let (server, store) = start().await;
    fill(&server, 25_000);
    assert_eq!(listed(&store, "v1/").await.len(), 25_000);
    assert!(server.counts().lists > 25, "it went page by page");
    assert!(server.counts().lists <= 80, "{:?}", server.counts());
}

#[tokio::test]
async fn a_store_that_refuses_a_split_listing_is_listed_page_by_page_from_then_on() {
    let (server, store) = start().await;
    fill(&server, 2_500);
    server.on_request(|request| {
        let is_split = request.kind == Kind::List && request.query("start-after").is_some();
        is_split.then_some(Fault::Status(400))
    });
    assert_eq!(listed(&store, "v1/").await.len(), 2_500);
    server.on_request(|request| {
        request
            .query("start-after")
            .map(|_| Fault::Hold(Gate::new()))
    });
    let again = tokio::time::timeout(DEADLINE, listed(&store, "v1/")).await;
    assert_eq!(again.unwrap().len(), 2_500);
}
