//! One thread at a time opens a folder. On a file system that hangs, each new try would otherwise
//! leave one more thread behind, until the process had none for other work.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

static OPENING: parking_lot::Mutex<BTreeMap<PathBuf, Weak<Mutex<()>>>> =
    parking_lot::Mutex::new(BTreeMap::new());

pub async fn turn(path: &Path) -> OwnedMutexGuard<()> {
    let lock = {
        let mut all = OPENING.lock();
        all.retain(|_, lock| lock.strong_count() > 0);
        let known = all.entry(path.to_owned()).or_default();
        let lock = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&lock);
        lock
    };
    lock.lock_owned().await
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_folder_that_hangs_holds_up_only_itself() {
        let take = |path: &str| turn(Path::new(path)).now_or_never();
        let stuck = take("/hung").unwrap();
        assert!(take("/hung").is_none() && take("/sound").is_some());
        drop(stuck);
        assert!(take("/hung").is_some());
    }
}
