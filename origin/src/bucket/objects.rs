//! Reads, writes and deletes the objects of a regional store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RANGE};
use http::request::Builder;
use http::{Response, StatusCode};
use hyper::body::Incoming;

use super::read::Stream;
use super::refusal::Action;
use super::retry::Tries;
use super::{Bucket, ERROR_BODY_TIMEOUT, MAX_ERROR_BODY, Patience, answer};
use crate::error::quoted;
use crate::{Error, ErrorKind, net};

/// Some stores parse a range as signed numbers.
const LAST_OFFSET: u64 = i64::MAX as u64 - 1;

/// A range of whichever version was current.
pub(crate) struct Fetch {
    pub size: u64,
    bucket: Arc<Bucket>,
    stream: Stream,
    wanted: Range<u64>,
}

impl Fetch {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.wanted.is_empty() {
            return Ok(None);
        }
        let bytes = self.stream.take(&self.wanted).await;
        let bytes = bytes.map_err(|fault| self.bucket.unreachable(fault).error)?;
        self.wanted.start += bytes.len() as u64;
        Ok(Some(bytes))
    }
}

impl Bucket {
    /// An empty range asks for the first byte, which tells the size. Unlike a HEAD's, its refusal
    /// says whether it is the key or the bucket that is missing.
    pub async fn fetch(
        self: &Arc<Self>,
        key: &str,
        range: Range<u64>,
    ) -> Result<Option<Fetch>, Error> {
        let key = self.whole_key(key);
        let range = if range.is_empty() { 0..0 } else { range };
        let [first, last] = [range.start, range.end.saturating_sub(1)].map(|n| n.min(LAST_OFFSET));
        let asking = self.insist(Action::Fetch(&key), Patience::FETCHING, |root| {
            let request = self.dialect.fetch(root, &key);
            request.header(RANGE, format!("bytes={first}-{last}"))
        });
        let Some((head, body)) = asking.await?.map(Response::into_parts) else {
            return Ok(None);
        };
        let checked = if head.status == StatusCode::RANGE_NOT_SATISFIABLE {
            // The object ends at `first` or before. Only a fetch from 0 is asked for its size.
            Some((0..0, first))
        } else {
            answer::span_and_size(head.status, &head.headers, &range)
        };
        let (span, size) = checked.ok_or_else(|| {
            let key = quoted(&key);
            self.bad_answer(&format!("answered a read of {key} with other bytes"))
        })?;
        Ok(Some(Fetch {
            size,
            bucket: self.clone(),
            stream: Stream { body, span },
            wanted: range.start..range.end.min(size),
        }))
    }

    /// The body is neither hashed nor signed. The announced length keeps a cut one from being stored.
    pub async fn put(&self, key: &str, body: Bytes) -> Result<(), Error> {
        let (key, patience) = (self.whole_key(key), Patience::writing(body.len()));
        let asking = self.insist(Action::Put(&key, &body), patience, |root| {
            (self.dialect.put(root, &key))
                .header(CONTENT_TYPE, "application/octet-stream")
                .header(CONTENT_LENGTH, body.len())
        });
        drain(asking.await?).await;
        Ok(())
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        let key = self.whole_key(key);
        let asking = self.insist(Action::Delete(&key), Patience::writing(0), |root| {
            self.dialect.delete(root, &key)
        });
        drain(asking.await?).await;
        Ok(())
    }

    fn whole_key(&self, key: &str) -> Vec<u8> {
        [&self.url.prefix, key].concat().into()
    }

    /// Tries until it has an answer. `None` says that the object is not there.
    async fn insist(
        &self,
        action: Action<'_>,
        patience: Patience,
        build: impl Fn(&str) -> Builder,
    ) -> Result<Option<Response<Incoming>>, Error> {
        let mut tries = Tries::begin(patience);
        loop {
            match self.send(action, patience, &build).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(failure) if failure.error.kind() == ErrorKind::Changed => return Ok(None),
                Err(failure) => tries.after(failure).await?,
            }
        }
    }
}

/// A connection is used again only once its answer has been read.
async fn drain(answer: Option<Response<Incoming>>) {
    if let Some(answer) = answer {
        let _ = net::collect(answer.into_body(), MAX_ERROR_BODY, ERROR_BODY_TIMEOUT).await;
    }
}
