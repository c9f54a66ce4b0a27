//! Work on a disk that may hang, for callers that must not.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

#[derive(Default)]
pub struct DiskJobs {
    /// Each lives as long as a job that was given up on.
    overdue: Mutex<Vec<Weak<()>>>,
}

impl DiskJobs {
    /// A job that outlasts `patience` goes on by itself, and no other starts until it has ended.
    pub async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let hung = || io::Error::new(io::ErrorKind::TimedOut, "the disk is slow or hung");
        if self.is_hung() {
            return Err(hung());
        }
        let running = Arc::new(());
        let overdue = Arc::downgrade(&running);
        let job = spawn_blocking(move || {
            let _running = running;
            job()
        });
        timeout(patience, job).await.map_err(|_| {
            self.overdue.lock().push(overdue);
            hung()
        })??
    }

    fn is_hung(&self) -> bool {
        let mut overdue = self.overdue.lock();
        overdue.retain(|job| job.strong_count() > 0);
        !overdue.is_empty()
    }
}
