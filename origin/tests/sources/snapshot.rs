//! Connects, lists and reads as a mount does.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use larder_core::PathFilter;
use larder_core::index::{Index, Kind};
use larder_origin::{Credentials, Error, ErrorKind, ObjectRef, Source, SourceSpec};
use larder_testbed::S3Server;

/// Names that each differ from the others only in what a careless client loses.
pub const ODD_NAMES: [&str; 12] = [
    "a b",
    "a+b",
    "a%20b",
    "a%2Bb",
    " lead",
    "trail ",
    "q?x=1&y#z",
    "<&>\"'",
    "é",
    "e\u{301}",
    "猫/🐈",
    "~!*(),;:@=$",
];

pub fn spec(url: &str, endpoint: &str) -> SourceSpec {
    // These tests count requests, and a busy machine would bring about hedges.
    larder_origin::turn_off_hedging();
    let endpoint = (!endpoint.is_empty()).then(|| endpoint.to_owned());
    SourceSpec {
        url: url.parse().unwrap(),
        endpoint,
        region: None,
        anonymous: false,
    }
}

pub fn keys(pairs: &[(&str, &str)]) -> Credentials {
    Credentials::Keys(
        pairs
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
    )
}

pub fn aws_keys(id: &str, secret: &str) -> Credentials {
    keys(&[("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", secret)])
}

#[derive(Debug)]
pub struct Snapshot {
    pub source: Source,
    pub files: BTreeMap<String, ObjectRef>,
    pub folders: Vec<String>,
    pub skipped: u64,
}

impl Snapshot {
    pub async fn take(spec: SourceSpec, credentials: Credentials) -> Result<Self, Error> {
        let source = Source::connect(spec, credentials).await?;
        let index = Index::open(source.snapshot(PathFilter::default()).await?.into()).unwrap();
        let (mut files, mut folders) = (BTreeMap::new(), Vec::new());
        for entry in index.entries(index.all()) {
            let path = index.path(&entry).unwrap();
            let name = String::from_utf8_lossy(&path).into_owned();
            match entry.kind {
                Kind::File(file) => {
                    files.insert(
                        name,
                        ObjectRef {
                            path,
                            size: file.size,
                            version: file.version,
                        },
                    );
                }
                Kind::Folder(_) => folders.push(name),
            }
        }
        Ok(Self {
            source,
            files,
            folders,
            skipped: index.summary().skipped.count,
        })
    }

    /// Of the light server, which takes any key.
    pub async fn of(server: &S3Server, prefix: &str) -> Result<Self, Error> {
        Self::take(
            spec(&server.url(prefix), &server.endpoint()),
            aws_keys("id", "secret"),
        )
        .await
    }

    pub fn names(&self) -> Vec<&str> {
        self.files.keys().map(String::as_str).collect()
    }

    pub async fn read(&self, name: &str) -> Result<Vec<u8>, Error> {
        self.read_range(name, 0..self.files[name].size).await
    }

    pub async fn read_range(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let mut download = self.source.read(self.files[name].clone(), range);
        let mut all = Vec::new();
        while let Some(bytes) = download.next().await? {
            assert!(!bytes.is_empty());
            all.extend_from_slice(&bytes);
        }
        Ok(all)
    }

    /// Each of these files must hold its own name.
    pub async fn assert_holds(&self, names: &[&str]) {
        for name in names {
            assert!(
                self.files.contains_key(*name),
                "{name:?} is not in {:?}",
                self.names()
            );
            assert_eq!(self.read(name).await.unwrap(), name.as_bytes());
        }
    }
}

/// The work must fail within the promised ten seconds, with this kind and all of these words.
pub async fn assert_fails<T: Debug>(
    work: impl Future<Output = Result<T, Error>>,
    kind: ErrorKind,
    words: &[&str],
) -> String {
    let ended = tokio::time::timeout(Duration::from_secs(10), work).await;
    let error = ended
        .unwrap_or_else(|_| panic!("no word of {words:?} in time"))
        .unwrap_err();
    let message = error.to_string();
    println!("{message}");
    assert_eq!(error.kind(), kind, "{message}");
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{words:?} not in: {message}"
    );
    message
}
