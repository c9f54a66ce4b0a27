//! All that a keeper asks of its store. Each job runs beside the keeper's turns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::blocks::{Item, Key, ROOT, ShelfId};
use larder_origin::{ErrorKind, Store};

use super::footprint::Name;
use super::table::{Stock, Table};
use crate::catalog;
use crate::context::Context;
use crate::trouble::{Reason, Trouble};

/// These end a call to a folder whose server hangs. A bucket's requests time out sooner.
const PROBE_LIMIT: Duration = Duration::from_secs(60);
const CALL_LIMIT: Duration = Duration::from_secs(3600);
const DELETE_BATCH: usize = 1000;

/// Finds out early whether the credentials may list, write and delete. It takes no room.
pub async fn probe(store: &Store) -> Result<(), Trouble> {
    let key = ShelfId::new("", "probe", b"").key(Item::Used).to_string();
    let probe = async {
        store.check().await?;
        store.put(&key, Default::default()).await?;
        store.delete(std::slice::from_ref(&key)).await
    };
    within(PROBE_LIMIT, probe).await
}

/// Lists one shelf, or else all.
pub async fn list(
    store: &Store,
    only: Option<ShelfId>,
) -> Result<HashMap<ShelfId, Table>, Trouble> {
    let prefix = only.map_or_else(|| ROOT.to_owned(), ShelfId::prefix);
    let mut stocks = HashMap::<ShelfId, Stock>::new();
    let listing = store.list(&prefix, |found| {
        if let Some(Key { shelf, item }) = Key::parse(&found.key) {
            let stock = stocks.entry(shelf).or_default();
            stock.add(item.into(), found.size, found.mtime);
        }
    });
    within(CALL_LIMIT, listing).await?;
    let sort = move || {
        stocks
            .into_iter()
            .map(|(id, it)| (id, Table::new(it)))
            .collect()
    };
    let sorted = tokio::task::spawn_blocking(sort).await;
    sorted.map_err(|error| Trouble::new(Reason::StoreFailing, error))
}

/// What to change on a shelf.
#[derive(Default)]
pub struct Change {
    pub delete: Vec<Name>,
    pub put_indexes: Vec<catalog::Key>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.delete.is_empty() && self.put_indexes.is_empty()
    }
}

pub struct Outcome {
    /// The shelf after the change, and when its listing began.
    pub listed: Option<(Table, Instant)>,
    pub fault: Option<Trouble>,
}

/// Only the listing at the end frees room, so nothing counts as deleted that is still there.
pub async fn work(cx: Arc<Context>, store: Store, shelf: ShelfId, change: Change) -> Outcome {
    let deleted = delete(&store, shelf, &change.delete).await;
    let put = put_indexes(&cx, &store, shelf, &change.put_indexes).await;
    let began = Instant::now();
    let listed = list(&store, Some(shelf)).await;
    let table = |mut found: HashMap<_, _>| (found.remove(&shelf).unwrap_or_default(), began);
    Outcome {
        fault: deleted.and(put).err().or(listed.as_ref().err().cloned()),
        listed: listed.ok().map(table),
    }
}

async fn delete(store: &Store, shelf: ShelfId, names: &[Name]) -> Result<(), Trouble> {
    for batch in names.chunks(DELETE_BATCH) {
        let keys = batch.iter().map(|&name| shelf.key(name.into()).to_string());
        within(CALL_LIMIT, store.delete(&keys.collect::<Vec<_>>())).await?;
    }
    Ok(())
}

async fn put_indexes(
    cx: &Context,
    store: &Store,
    shelf: ShelfId,
    keys: &[catalog::Key],
) -> Result<(), Trouble> {
    for &key in keys {
        // One that the catalog has lost is put in a later turn, once it is recovered.
        if let Some(index) = cx.catalog.load(key).await {
            let name = shelf.key(Item::Index(key.id)).to_string();
            within(CALL_LIMIT, store.put(&name, index.as_bytes().clone())).await?;
        }
    }
    Ok(())
}

async fn within(
    limit: Duration,
    call: impl Future<Output = Result<(), larder_origin::Error>>,
) -> Result<(), Trouble> {
    let Ok(result) = tokio::time::timeout(limit, call).await else {
        let message = format!(
            "the store did not answer in {} seconds. Check its server, and spec.store.",
            limit.as_secs()
        );
        return Err(Trouble::new(Reason::StoreUnreachable, message));
    };
    result.map_err(trouble)
}

pub fn trouble(error: larder_origin::Error) -> Trouble {
    let reason = match error.kind() {
        ErrorKind::InvalidSpec => Reason::InvalidSpec,
        ErrorKind::NotFound => Reason::StoreNotFound,
        ErrorKind::Denied => Reason::AccessDenied,
        ErrorKind::Unreachable => Reason::StoreUnreachable,
        ErrorKind::Throttled
        | ErrorKind::Empty
        | ErrorKind::Changed
        | ErrorKind::BadResponse
        | ErrorKind::TooLarge => Reason::StoreFailing,
    };
    Trouble::new(reason, error)
}
