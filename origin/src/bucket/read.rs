//! Streams a range of one version of an object, and resumes where a connection broke.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http::header::RANGE;
use hyper::body::Incoming;

use super::answer::{self, Mismatch};
use super::refusal::Action;
use super::retry::{Failure, Tries};
use super::{Bucket, Patience};
use crate::error::quoted;
use crate::net::{self, Fault};
use crate::{Error, ObjectRef};

pub(crate) struct Read {
    bucket: Arc<Bucket>,
    key: Vec<u8>,
    size: u64,
    version: String,
    /// What the caller has yet to get.
    wanted: Range<u64>,
    stream: Option<Stream>,
}

/// An answer whose head has passed every check.
struct Stream {
    body: Incoming,
    /// The bytes of the object that are still to come from it.
    span: Range<u64>,
}

impl Read {
    pub fn new(bucket: &Arc<Bucket>, object: ObjectRef, wanted: Range<u64>) -> Self {
        Self {
            bucket: bucket.clone(),
            key: [bucket.url.prefix.as_bytes(), &object.path].concat(),
            size: object.size,
            version: object.version,
            wanted,
            stream: None,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.wanted.is_empty() {
            return Ok(None);
        }
        // Each call starts afresh, so a long read outlives many breaks as long as it advances.
        let mut tries = Tries::begin(Patience::READING);
        loop {
            match self.try_next().await {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(failure) => {
                    self.stream = None;
                    tries.after(failure).await?;
                }
            }
        }
    }

    async fn try_next(&mut self) -> Result<Bytes, Failure> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                // Boxed, so that the future of each further chunk stays small.
                let stream = Box::pin(self.open()).await?;
                self.stream.insert(stream)
            }
        };
        let bytes = stream.take(&self.wanted).await;
        let bytes = bytes.map_err(|fault| self.bucket.unreachable(fault))?;
        self.wanted.start += bytes.len() as u64;
        if self.wanted.is_empty() || stream.span.is_empty() {
            self.stream = None;
        }
        Ok(bytes)
    }

    async fn open(&self) -> Result<Stream, Failure> {
        let (bucket, key) = (&self.bucket, &self.key);
        let range = format!("bytes={}-{}", self.wanted.start, self.wanted.end - 1);
        let build = |root: &str| {
            bucket
                .dialect
                .read(root, key, &self.version)
                .header(RANGE, range)
        };
        let answer = bucket
            .send(Action::Read(key), Patience::READING, build)
            .await?;
        let (head, body) = answer.into_parts();
        self.check_version(&head.headers).await?;
        let span = answer::span(head.status, &head.headers, self.size, self.wanted.start);
        let span = span.map_err(|mismatch| match mismatch {
            Mismatch::Size => Error::changed(key, "has changed its size"),
            Mismatch::Malformed(what) => {
                bucket.bad_answer(&format!("answered a read of {} with {what}", quoted(key)))
            }
        })?;
        Ok(Stream { body, span })
    }

    /// A store may ignore the request's condition, so the answer has to name its version. If it
    /// names none, the object must still be listed with ours now that the answer has begun.
    async fn check_version(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let is_ours = match self.bucket.dialect.version(headers) {
            Some(version) => version == self.version,
            None => {
                let listed = self.bucket.try_find(&self.key, Patience::READING).await?;
                listed.is_some_and(|entry| entry.version == self.version)
            }
        };
        if is_ours {
            Ok(())
        } else {
            Err(Error::changed(&self.key, "has changed").into())
        }
    }
}

impl Stream {
    /// The next bytes of `wanted`, at least one. Those before it are dropped.
    async fn take(&mut self, wanted: &Range<u64>) -> Result<Bytes, Fault> {
        loop {
            let mut chunk = net::next_chunk(&mut self.body)
                .await?
                .ok_or(Fault::Closed)?;
            let (start, len) = (self.span.start, chunk.len() as u64);
            if len > self.span.end - start {
                return Err(Fault::TooLong);
            }
            self.span.start += len;
            if self.span.start > wanted.start && len > 0 {
                chunk.truncate(len.min(wanted.end - start) as usize);
                chunk.advance((wanted.start - start) as usize);
                return Ok(chunk);
            }
        }
    }
}
