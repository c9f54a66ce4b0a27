//! Copies one version of an object within its bucket.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::upload::Uploader;
use super::{Labels, Listed};
use crate::bucket::{Call, Reply};
use crate::dialect::writing::{Cloud, Original, Part};
use crate::dialect::written;
use crate::{Error, ErrorKind};

/// Google and Azure may take many calls over one copy, though seldom within a bucket.
const MAX_ROUNDS: u32 = 3600;
const LONGEST_POLL: Duration = Duration::from_secs(1);

impl Uploader {
    fn original<'a>(&'a self, from: &'a Listed) -> Original<'a> {
        Original {
            bucket: &self.bucket.url.bucket,
            key: self.key(&from.path),
            version: &from.version,
        }
    }

    fn copying<'a>(&self, from: &'a Original<'_>, work: u64, body: Bytes) -> Call<'a> {
        Call {
            work,
            body,
            ..Call::about("copying", &from.key, self.cloud.may_copy())
        }
    }

    pub async fn copy_part(
        &self,
        path: &str,
        upload: &str,
        number: u64,
        from: &Listed,
        range: Range<u64>,
    ) -> Result<Part, Error> {
        let _room = self.share.for_part(0).await;
        let (key, from) = (self.key(path), self.original(from));
        let call = self.copying(&from, range.end - range.start, Bytes::new());
        let build = |root: &str| from.range(self.cloud.part(root, &key, upload, number), &range);
        let reply = self.bucket.call(&call, build).await?;
        let etag = written::etag(&reply.headers, &reply.body);
        Ok(Part {
            number,
            etag: etag.ok_or_else(|| self.lacks("the ETag of a part"))?,
            crc: None,
        })
    }

    pub async fn copy(&self, path: &str, labels: &Labels, from: &Listed) -> Result<Reply, Error> {
        let _room = self.share.for_commit(0).await;
        let (key, size, from) = (self.key(path), from.size, self.original(from));
        let mut call = self.copying(&from, size, Bytes::new());
        match self.cloud {
            Cloud::S3 => (self.bucket.call(&call, |root| from.s3(root, &key, labels))).await,
            Cloud::Azure => self.copy_blob(&call, &from, &key, labels).await,
            Cloud::Google => {
                call.body = Cloud::google_resource(&key, labels).to_string().into();
                let mut token = None;
                for _ in 0..MAX_ROUNDS {
                    let build = |root: &str| from.google(root, &key, token.as_deref());
                    let reply = self.bucket.call(&call, build).await?;
                    token = written::rewrite_token(&reply.body);
                    if token.is_none() {
                        return Ok(reply);
                    }
                }
                Err(unfinished(&call, "pending"))
            }
        }
    }

    async fn copy_blob(
        &self,
        call: &Call<'_>,
        from: &Original<'_>,
        key: &[u8],
        labels: &Labels,
    ) -> Result<Reply, Error> {
        let relabel = |version: String| async move {
            let build = |root: &str| Cloud::azure_relabel(root, key, &version, labels);
            self.bucket.call(call, build).await
        };
        if from.key == key {
            return relabel(from.version.to_owned()).await;
        }
        let sas = self.bucket.azure_sas();
        let build = |root: &str| from.azure(root, key, labels, sas.as_deref());
        let mut reply = self.bucket.call(call, build).await?;
        for round in 0..MAX_ROUNDS {
            match written::header(&reply.headers, "x-ms-copy-status") {
                // With no labels of its own, a copy gets those of its original.
                Some("success") if labels.is_empty() => {
                    return relabel(written::etag(&reply.headers, &[]).unwrap_or_default()).await;
                }
                Some("success") => return Ok(reply),
                Some("pending") => {}
                _ => return Err(unfinished(call, "failed")),
            }
            tokio::time::sleep(LONGEST_POLL.min(Duration::from_millis(20) * round)).await;
            reply = (self.bucket.call(call, |root| self.cloud.head(root, key))).await?;
        }
        Err(unfinished(call, "pending"))
    }
}

fn unfinished(call: &Call<'_>, state: &str) -> Error {
    let key = crate::error::quoted(call.key);
    let message = format!("the store's copy of {key} is {state}. Check that the store is healthy.");
    Error::new(ErrorKind::Unreachable, message)
}
