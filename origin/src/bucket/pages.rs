//! Fetches pages of listings.

use std::time::Duration;

use bytes::Bytes;
use http::Request;

use super::refusal::Action;
use super::retry::{Again, Failure, Tries};
use super::{Bucket, Patience};
use crate::Error;
use crate::dialect::{Malformed, s3_versions};
use crate::list::{Entry, Page, Query};
use crate::net;
use crate::url::Scheme;

const MAX_PAGE: usize = 64 << 20;
const PROBE_AFTER: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Bucket {
    /// A slow first page may be a huge folder or a dead endpoint. A second, cheap request tells
    /// which, so that one is waited for and the other is reported within ten seconds.
    pub async fn first_page(&self, query: &Query) -> Result<Page, Error> {
        tokio::select! {
            page = self.page(query, Patience::OPENING) => page,
            Err(dead) = self.probe() => Err(dead),
        }
    }

    async fn probe(&self) -> Result<(), Error> {
        tokio::time::sleep(PROBE_AFTER).await;
        let Ok(request) = Request::head(&self.session().root).body(Bytes::new()) else {
            return Ok(());
        };
        let answer = self.client.send(request, PROBE_TIMEOUT).await;
        answer
            .map(drop)
            .map_err(|fault| self.unreachable(fault).error)
    }

    pub async fn page(&self, query: &Query, patience: Patience) -> Result<Page, Error> {
        let mut tries = Tries::begin(patience);
        loop {
            match self.try_page(query, patience).await {
                Ok(page) => return Ok(page),
                Err(failure) => tries.after(failure, &self.traffic).await?,
            }
        }
    }

    pub(super) async fn try_page(
        &self,
        query: &Query,
        patience: Patience,
    ) -> Result<Page, Failure> {
        let action = Action::List(&query.prefix);
        let answer = self
            .send(action, patience, |root| self.dialect.list(root, query))
            .await?;
        let body = net::collect(answer.into_body(), MAX_PAGE, patience.first_byte).await;
        let body = body.map_err(|fault| self.unreachable(fault))?;
        self.dialect.page(&body).map_err(|malformed| {
            let what = match malformed {
                Malformed::Foreign => "answered with something that is not a listing".to_owned(),
                Malformed::Broken(how) => format!("sent a listing that {how}"),
            };
            self.bad_answer(&what).into()
        })
    }

    /// The object with exactly this key, which is the first of those that begin with it.
    pub(super) async fn try_find(
        &self,
        key: &[u8],
        patience: Patience,
    ) -> Result<Option<Entry>, Failure> {
        let page = self.try_page(&Query::all(key), patience).await?;
        Ok(page.entries.into_iter().find(|entry| entry.key == key))
    }

    /// The id under which S3 still has this version of a changed object. A store that keeps none,
    /// or will not say, has none. A failure that may pass says neither.
    pub(super) async fn find_old_version(
        &self,
        key: &[u8],
        etag: &str,
    ) -> Result<Option<String>, Failure> {
        if self.url.kind != Scheme::S3 {
            return Ok(None);
        }
        let patience = Patience::READING;
        let asking = self.send(Action::List(key), patience, |root| {
            s3_versions::list(root, key)
        });
        let fetching = async {
            let body = net::collect(asking.await?.into_body(), MAX_PAGE, patience.first_byte).await;
            body.map_err(|fault| self.unreachable(fault))
        };
        match fetching.await {
            Ok(body) => Ok(s3_versions::find(&body, key, etag).ok().flatten()),
            Err(failure) if failure.again == Again::Never => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Only a better message hangs on this, so a store that will not say counts as a no.
    pub async fn has_object(&self, key: &[u8]) -> bool {
        let found = tokio::time::timeout(PROBE_AFTER, self.try_find(key, Patience::OPENING));
        matches!(found.await, Ok(Ok(Some(_))))
    }
}
