//! Takes lost indexes back from the regional stores, which serve when no node has them.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::StreamExt;
use larder_core::SnapshotId;
use larder_core::blocks::Item;
use larder_core::index::Index;
use larder_crds::Dataset;
use larder_origin::{Meter, Store};

use super::{Key, Shelf};
use crate::context::Context;
use crate::listing::Account;
use crate::memo::Memo;
use crate::store::shelf_of;

const EVERY: Duration = Duration::from_secs(1);
/// How long a store that lacked an index is not asked for it again.
const REST: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 4;
/// A store takes no larger object in one request, so Larder did not write it.
const MAX_BYTES: u64 = 5 << 30;

pub async fn run(cx: &Context) -> Infallible {
    let asked = Memo::new(REST, 65_536);
    loop {
        tokio::time::sleep(EVERY).await;
        let (missing, now) = (cx.recovery.missing(), Instant::now());
        let mut wanted = Vec::new();
        for (region, store) in cx.regions.stores().iter().filter(|_| !missing.is_empty()) {
            for dataset in cx.datasets.state() {
                let lost = Key::recorded(&dataset).filter(|key| missing.contains(key));
                for key in lost.collect::<HashSet<_>>() {
                    let ask = (region.clone(), shelf_of(&dataset), key.id);
                    if asked.get(&ask, now).is_none() {
                        asked.put(ask, (), now);
                        wanted.push((store.clone(), dataset.clone(), key.id));
                    }
                }
            }
        }
        let take = |(store, dataset, id): (_, std::sync::Arc<_>, _)| async move {
            take(cx, &store, &dataset, id).await;
        };
        futures::stream::iter(wanted)
            .for_each_concurrent(AT_ONCE, take)
            .await;
    }
}

/// Puts the index into the catalog, if the store has it and its hash is right.
pub async fn take(cx: &Context, store: &Store, dataset: &Dataset, id: SnapshotId) {
    let key = Shelf::of(dataset).key(id);
    if cx.catalog.touch(key, Instant::now()) {
        return;
    }
    let name = shelf_of(dataset).key(Item::Index(id)).to_string();
    let account = cx.listings.memory.open(false);
    let bytes = match download(cx, store, &name, id, &account).await {
        Ok(Some(bytes)) => bytes,
        Ok(None) => return,
        Err(error) => return tracing::warn!(%id, %error, "an index was not read from a store"),
    };
    let opened = tokio::task::spawn_blocking(|| Index::open(bytes.into()).ok()).await;
    let Some(index) = opened.ok().flatten().filter(|index| index.id() == id) else {
        return tracing::warn!(%id, store = %store.url(), "a store's copy of an index is damaged");
    };
    if let Err(error) = cx.catalog.put(key, &index).await {
        return tracing::warn!(%id, %error, "an index from a store was not kept");
    }
    tracing::info!(%id, store = %store.url(), "an index was recovered from a store");
    cx.metrics.indexes_recovered.inc();
    cx.wake(dataset);
}

async fn download(
    cx: &Context,
    store: &Store,
    name: &str,
    id: SnapshotId,
    account: &Account,
) -> Result<Option<Vec<u8>>, larder_origin::Error> {
    let Some(mut body) = store.get(name, 0..MAX_BYTES).await? else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next().await? {
        cx.recovery.arriving(id, Instant::now());
        // Twice, since a buffer that grows is copied.
        if account.take(2 * chunk.len() as u64).is_err() || bytes.try_reserve(chunk.len()).is_err()
        {
            tracing::warn!(%id, "there is no memory to take an index back from a store");
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(bytes))
}
