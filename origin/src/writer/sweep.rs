//! Aborts uploads in parts. Azure has no such call, and drops uncommitted blocks after a week.

use std::collections::HashSet;

use super::parts::are_larders;
use super::upload::{Uploader, unless_gone};
use crate::Error;
use crate::bucket::Call;
use crate::dialect::writing::Cloud;
use crate::dialect::written::{self, Unfinished};

/// A million uploads. Those beyond wait for the next sweep.
const MAX_PAGES: usize = 1000;

impl Uploader {
    pub async fn abort(&self, key: &[u8], upload: &str) -> Result<(), Error> {
        // With no id, the request would delete the object.
        if self.cloud == Cloud::Azure || upload.is_empty() {
            return Ok(());
        }
        let call = Call::about("aborting an upload of", key, self.cloud.may_abort());
        let aborting = (self.bucket).call(&call, |root| self.cloud.abort(root, key, upload));
        unless_gone(aborting.await).map(drop)
    }

    /// `until` is in seconds since 1970.
    pub async fn sweep(&self, until: i64, spare: &HashSet<String>) -> Result<usize, Error> {
        if self.cloud == Cloud::Azure {
            return Ok(0);
        }
        let prefix = self.key("");
        let call = Call::new(
            "listing the uploads in",
            &prefix,
            self.cloud.may_list_uploads(),
        );
        let (mut after, mut aborted) = (None, 0);
        for _ in 0..MAX_PAGES {
            let build = |root: &str| self.cloud.list_uploads(root, &prefix, after.as_ref());
            let reply = self.bucket.call(&call, build).await?;
            let page = written::uploads(&reply.body);
            let (mut uploads, is_truncated) = page.map_err(|_| self.lacks("a list of uploads"))?;
            for upload in &uploads {
                if upload.key.starts_with(&prefix)
                    && upload.began <= until
                    && !spare.contains(&upload.id)
                    && self.is_abandoned(upload, until).await?
                {
                    self.abort(&upload.key, &upload.id).await?;
                    aborted += 1;
                }
            }
            after = uploads.pop().filter(|_| is_truncated);
            if after.is_none() {
                break;
            }
        }
        Ok(aborted)
    }

    /// Judges by the first page of parts, so the age of a longer upload is that of its 1,000th.
    async fn is_abandoned(&self, upload: &Unfinished, until: i64) -> Result<bool, Error> {
        let key = &upload.key;
        let call = Call::about("listing the parts of", key, self.cloud.may_list_parts());
        let build = |root: &str| self.cloud.list_parts(root, key, &upload.id);
        let Some(reply) = unless_gone(self.bucket.call(&call, build).await)? else {
            return Ok(false);
        };
        let parts = written::parts(&reply.body);
        let (sizes, newest) = parts.map_err(|_| self.lacks("a list of parts"))?;
        Ok(newest <= until && are_larders(&sizes))
    }
}
