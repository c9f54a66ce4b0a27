//! Mends a damaged cache file that is passed through. A new mapping of it would show the damage,
//! whatever its `open` was told.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::read::{Object, Snapshot};
use crate::tier::{Whole, WholeFile};

const STEP: u64 = 1 << 20;
/// Fetched bytes are stored behind their reader.
const STORE_PAUSE: Duration = Duration::from_millis(10);
const STORE_PAUSES: u32 = 500;
const BLIND_PAUSE: Duration = Duration::from_millis(100);

/// A file in a tier that is being restored, or hangs, would pass for deleted.
pub async fn await_tiers(snapshot: &Snapshot) {
    while snapshot.is_blind() {
        tokio::time::sleep(BLIND_PAUSE).await;
    }
}

/// `None` unless a tier has all of it, undamaged.
pub async fn checked(snapshot: &Arc<Snapshot>, object: &Object) -> Option<WholeFile> {
    let (snapshot, object) = (snapshot.clone(), object.clone());
    match tokio::task::spawn_blocking(move || snapshot.whole(&object))
        .await
        .ok()??
    {
        Whole::Checked(file) => Some(file),
        Whole::Unchecked(check) => check.run().await,
    }
}

/// Reads it all, which fetches each damaged chunk again and stores it where it was.
pub async fn mend(snapshot: &Arc<Snapshot>, object: &Object) -> Option<WholeFile> {
    for at in (0..object.size()).step_by(STEP as usize) {
        let (snapshot, object) = (snapshot.clone(), object.clone());
        let (done, read) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let done = |bytes| drop(done.send(bytes));
            snapshot.read(object, at..at + STEP, std::future::pending(), done);
        });
        read.await.ok()??;
    }
    for _ in 0..STORE_PAUSES {
        if let Some(file) = checked(snapshot, object).await {
            return Some(file);
        }
        tokio::time::sleep(STORE_PAUSE).await;
    }
    None
}
