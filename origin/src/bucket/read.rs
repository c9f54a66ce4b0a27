//! Streams a range of one version of an object, and resumes where a connection broke.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::header::{ACCEPT_ENCODING, RANGE};
use http::request::Builder;
use http::{HeaderMap, HeaderValue};
use hyper::body::Incoming;

use super::answer::{self, Mismatch};
use super::refusal::Action;
use super::retry::{Again, Failure, Tries};
use super::{Bucket, Patience};
use crate::dialect::s3_versions;
use crate::error::quoted;
use crate::net::{self, Fault};
use crate::{Error, ErrorKind, ObjectRef};

pub(crate) struct Read {
    bucket: Arc<Bucket>,
    key: Vec<u8>,
    size: u64,
    version: String,
    /// What the caller has yet to get.
    wanted: Range<u64>,
    stream: Option<Stream>,
    /// S3's id for our version, once it is no longer the current one.
    old_id: Option<String>,
    /// Some stores inflate a gzipped object unless the request accepts gzip. Others then compress
    /// a plain one, so it is accepted only after an answer came recoded.
    accepts_gzip: bool,
}

/// An answer whose head has passed every check.
pub(super) struct Stream {
    pub body: Incoming,
    /// The bytes of the object that are still to come from it.
    pub span: Range<u64>,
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
            old_id: None,
            accepts_gzip: false,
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

    async fn open(&mut self) -> Result<Stream, Failure> {
        let mut opened = self.request().await;
        if let Err(failure) = &mut opened
            && failure.error.kind() == ErrorKind::Changed
            && self.old_id.is_none()
        {
            self.old_id = self
                .bucket
                .find_old_version(&self.key, &self.version)
                .await?;
            if self.old_id.is_some() {
                failure.again = Again::Now;
            }
        }
        opened
    }

    async fn request(&mut self) -> Result<Stream, Failure> {
        let (bucket, key) = (&self.bucket, &self.key);
        let answer = bucket.send(Action::Read(key), Patience::READING, |root| {
            self.build(root)
        });
        let (head, body) = answer.await?.into_parts();
        self.check_version(&head.headers).await?;
        let (what, again) =
            match answer::span(head.status, &head.headers, self.size, self.wanted.start) {
                Ok(span) => return Ok(Stream { body, span }),
                Err(Mismatch::Malformed(what)) => (what, Again::Never),
                Err(Mismatch::Recoded) => {
                    let has_tried = std::mem::replace(&mut self.accepts_gzip, true);
                    let again = if has_tried { Again::Never } else { Again::Now };
                    ("a body that is recoded or not of the listed size", again)
                }
            };
        let error = bucket.bad_answer(&format!("answered a read of {} with {what}", quoted(key)));
        Err(Failure { error, again })
    }

    fn build(&self, root: &str) -> Builder {
        let mut request = match &self.old_id {
            Some(id) => s3_versions::read(root, &self.key, &self.version, id),
            None => self.bucket.dialect.read(root, &self.key, &self.version),
        };
        if let Some(headers) = request.headers_mut().filter(|_| self.accepts_gzip) {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        request.header(
            RANGE,
            format!("bytes={}-{}", self.wanted.start, self.wanted.end - 1),
        )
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
    pub async fn take(&mut self, wanted: &Range<u64>) -> Result<Bytes, Fault> {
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
