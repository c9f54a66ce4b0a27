//! Broken sources beside a sound one, over real connections.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use larder_core::ByteSize;
use larder_origin::{Credentials, SourceSpec};
use larder_testbed::S3Server;
use larder_testbed::s3::{Fault, Gate};

use super::*;
use crate::catalog::Catalog;
use crate::fixtures::cluster::Cluster;
use crate::{Metrics, Policy};

struct Rig {
    cx: Arc<Context>,
    _catalog: tempfile::TempDir,
}

impl Rig {
    async fn new() -> Self {
        let (cluster, dir) = (
            Cluster::new(crate::fixtures::dataset()),
            tempfile::tempdir().unwrap(),
        );
        let catalog = Catalog::open(dir.path()).await.unwrap();
        let metrics = Metrics::register(&mut Default::default());
        let (client, store) = (cluster.client(), cluster.store());
        let (mut cx, _) = Context::new(client, Policy::default(), catalog, store, metrics);
        cx.listings.memory = Pool::within(ByteSize::new(8 << 20));
        cx.listings.lanes.brief = Duration::from_millis(200);
        Self {
            cx: Arc::new(cx),
            _catalog: dir,
        }
    }

    fn start(&self, server: &S3Server, number: usize) -> Arc<Dataset> {
        let mut dataset = crate::fixtures::dataset();
        dataset.metadata.uid = Some(format!("{}-{number}", server.address()));
        let access = Access {
            source: SourceSpec {
                url: server.url("").parse().unwrap(),
                endpoint: Some(server.endpoint()),
                region: Some("us-east-1".into()),
                anonymous: true,
            },
            credentials: Credentials::Keys(Default::default()),
            secret_version: None,
        };
        let dataset = Arc::new(dataset);
        start(&self.cx, &dataset, access, Lane::Asked);
        dataset
    }

    async fn end(&self, dataset: &Dataset) -> Option<Trouble> {
        let ended = async {
            loop {
                match self.cx.listings.job(dataset).filter(|job| !job.running) {
                    Some(job) => return job.failure().map(|it| it.trouble.clone()),
                    None => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        };
        let ended = tokio::time::timeout(Duration::from_secs(60), ended).await;
        ended.unwrap()
    }
}

fn sound() -> S3Server {
    let server = S3Server::start("bucket");
    server.put("file", b"bytes".to_vec());
    server
}

/// Answers each request with the page of that number.
fn scripted(page: impl Fn(u64) -> String + Send + Sync + 'static) -> S3Server {
    let (server, count) = (S3Server::start("bucket"), AtomicU64::new(0));
    server.on_request(move |_| {
        let page = page(count.fetch_add(1, Relaxed));
        let body = format!("<ListBucketResult>{page}</ListBucketResult>");
        let head = format!("Connection: close\r\nContent-Length: {}", body.len());
        let answer = format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}");
        Some(Fault::Raw(answer.into()))
    });
    server
}

fn object(key: &str, size: u64) -> String {
    format!("<Contents><Key>{key}</Key><Size>{size}</Size><ETag>e</ETag></Contents>")
}

fn more(token: u64) -> String {
    format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>")
}

#[tokio::test]
async fn a_source_past_a_limit_is_refused_and_its_neighbour_is_listed() {
    let endless = scripted(|page| {
        let key = |number| format!("{page:09}-{number:03}{}", "/x".repeat(100));
        (0..20).map(|it| object(&key(it), 1)).collect::<String>() + &more(page)
    });
    let looping = scripted(|page| object("a", 1) + &more(page % 2));
    let huge_page = scripted(|_| " ".repeat(4 << 20));
    let long_key = scripted(|_| object(&"k".repeat(20_000), 1));
    let huge_file = scripted(|_| object("a", 1 << 60));
    let (rig, sound) = (Rig::new().await, sound());
    for (server, reason, words) in [
        (endless, Reason::TooLarge, "limits.memory"),
        (looping, Reason::ListingFailed, "never ends"),
        (huge_page, Reason::TooLarge, "limits.memory"),
        (long_key, Reason::ListingFailed, "over 16 KiB"),
        (huge_file, Reason::TooLarge, "4 PiB"),
    ] {
        let (broken, neighbour) = (rig.start(&server, 0), rig.start(&sound, 0));
        let trouble = rig.end(&broken).await.expect(words);
        assert!(
            trouble.reason == reason && trouble.message.contains(words),
            "{trouble:?}"
        );
        assert_eq!(rig.end(&neighbour).await, None);
    }
}

#[tokio::test]
async fn more_hung_sources_than_there_are_turns_do_not_keep_a_new_dataset_waiting() {
    let (rig, hung, gate) = (Rig::new().await, sound(), Gate::new());
    hung.on_request(move |request| (request.method == "GET").then(|| Fault::Hold(gate.clone())));
    let stuck: Vec<_> = (0..24).map(|number| rig.start(&hung, number)).collect();
    let last = rig.end(&stuck[23]).await.unwrap();
    assert_eq!(last.reason, Reason::ListingDeferred, "{last:?}");
    // The namespace's long turns are all taken, so a try that is slow is deferred too.
    let sound = sound();
    for tries in 0.. {
        match rig.end(&rig.start(&sound, 0)).await {
            None => break,
            Some(it) => assert!(
                it.reason == Reason::ListingDeferred && tries < 100,
                "{it:?}"
            ),
        }
    }
    assert!(rig.cx.listings.job(&stuck[0]).unwrap().running);
}
