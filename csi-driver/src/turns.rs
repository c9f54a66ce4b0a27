//! One call at a time for each target. Calls for different targets never wait for each other.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::error::Error;
use crate::target::Target;

const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Turns(parking_lot::Mutex<HashMap<Target, Weak<Mutex<Target>>>>);

/// The right to change a target.
#[derive(Clone)]
pub struct Turn(Arc<OwnedMutexGuard<Target>>);

impl Turns {
    pub async fn wait(&self, target: &Target) -> Result<Turn, Error> {
        let turn = timeout(MAX_WAIT, self.lock_of(target).lock_owned()).await;
        Ok(Turn(Arc::new(turn.map_err(|_| Error::Busy)?)))
    }

    fn lock_of(&self, target: &Target) -> Arc<Mutex<Target>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks
            .get(target)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let lock = Arc::new(Mutex::new(target.clone()));
                locks.insert(target.clone(), Arc::downgrade(&lock));
                lock
            })
    }
}

impl Turn {
    /// Runs blocking `change`. The turn lasts until it ends, even if the kubelet hangs up before.
    pub async fn run(
        &self,
        change: impl FnOnce(&Target) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let turn = self.clone();
        spawn_blocking(move || change(&turn.0))
            .await
            .map_err(|cause| self.0.failed("change")(io::Error::other(cause)))?
    }
}
