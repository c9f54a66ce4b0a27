//! Finds one object to try a read on, without listing all of a source.

use std::sync::Arc;

use larder_core::PathFilter;

use crate::bucket::Bucket;
use crate::folder::{self, Folder};
use crate::list::{Entry, Query};
use crate::{Error, ObjectRef};

const MAX_PAGES: usize = 10;

pub async fn of_bucket(bucket: &Bucket, filter: &PathFilter) -> Result<Option<ObjectRef>, Error> {
    let prefix = bucket.url.prefix.as_bytes();
    let mut query = Query::all(prefix);
    for _ in 0..MAX_PAGES {
        let page = bucket.first_page(&query).await?;
        let found = (page.entries.iter()).find_map(|entry| readable(entry, prefix, filter));
        if found.is_some() || page.next.is_none() {
            return Ok(found);
        }
        query.token = page.next;
    }
    Ok(None)
}

pub async fn of_folder(root: &Arc<Folder>, filter: PathFilter) -> Result<Option<ObjectRef>, Error> {
    let kept = filter.clone();
    let wanted = move |entry: &Entry| readable(entry, b"", &kept).is_some();
    let found = folder::find(root, filter.clone(), wanted).await?;
    Ok(found.and_then(|entry| readable(&entry, b"", &filter)))
}

fn readable(entry: &Entry, prefix: &[u8], filter: &PathFilter) -> Option<ObjectRef> {
    let path = entry.key.strip_prefix(prefix)?;
    (entry.size > 0 && !entry.key.ends_with(b"/") && filter.keeps(path)).then(|| ObjectRef {
        path: path.to_vec(),
        size: entry.size,
        version: entry.version.clone(),
    })
}
