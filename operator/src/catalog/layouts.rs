//! Snapshots cut into blocks, built from the catalog when they are asked for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::SnapshotId;
use larder_core::blocks::Layout;
use larder_crds::Dataset;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Catalog, Key, Shelf};

/// A layout holds its whole index in memory.
const KEPT_UNUSED: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Layouts(Arc<Shared>);

struct Shared {
    catalog: Arc<Catalog>,
    entries: Mutex<HashMap<Key, Entry>>,
    builds: Semaphore,
}

/// When it was last asked for. It has no layout while that is being built.
type Entry = (Instant, Option<Arc<Layout>>);

impl Layouts {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self(Arc::new(Shared {
            catalog,
            entries: Mutex::default(),
            builds: Semaphore::new(2),
        }))
    }

    /// None while it is built in the background, and while the catalog lacks the index.
    pub fn get(&self, dataset: &Dataset, id: SnapshotId) -> Option<Arc<Layout>> {
        let (key, now) = (Shelf::of(dataset).key(id), Instant::now());
        let is_in_catalog = self.0.catalog.touch(key, now);
        let mut entries = self.0.entries.lock();
        if let Some((asked, layout)) = entries.get_mut(&key) {
            *asked = now;
            return layout.clone();
        }
        if is_in_catalog {
            entries.insert(key, (now, None));
            let layouts = self.clone();
            tokio::spawn(async move {
                let built = layouts.load(key).await;
                let mut entries = layouts.0.entries.lock();
                match built {
                    Some(_) => entries.insert(key, (Instant::now(), built)),
                    None => entries.remove(&key),
                };
            });
        }
        None
    }

    /// Waits for the layout, and does not keep it. None too while others fill the memory.
    pub async fn load(&self, key: Key) -> Option<Arc<Layout>> {
        let kept = || self.0.entries.lock().get(&key)?.1.clone();
        if let Some(layout) = kept() {
            return Some(layout);
        }
        let _turn = self.0.builds.acquire().await;
        self.0.catalog.has_room_for(key).then_some(())?;
        let index = self.0.catalog.load(key).await?;
        spawn_blocking(|| Arc::new(Layout::new(index))).await.ok()
    }

    pub fn collect(&self, now: Instant) {
        let mut entries = self.0.entries.lock();
        entries.retain(|_, (asked, layout)| layout.is_none() || now < *asked + KEPT_UNUSED);
    }
}
