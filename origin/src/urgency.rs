//! Whether anybody waits for a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

/// Starts as background. Its clones are raised with it.
#[derive(Clone, Debug, Default)]
pub struct Urgency(Arc<Flag>);

#[derive(Debug, Default)]
struct Flag {
    is_raised: AtomicBool,
    raised: Notify,
}

impl Urgency {
    pub fn urgent() -> Self {
        let urgency = Self::default();
        urgency.raise();
        urgency
    }

    /// A reader now waits, so the request goes first in the store's queue and is hedged soon.
    pub fn raise(&self) {
        if !self.0.is_raised.swap(true, Ordering::SeqCst) {
            self.0.raised.notify_waiters();
        }
    }

    pub fn is_raised(&self) -> bool {
        self.0.is_raised.load(Ordering::SeqCst)
    }

    /// Ends once it is raised.
    pub async fn raised(&self) {
        let raised = self.0.raised.notified();
        if !self.is_raised() {
            raised.await;
        }
    }
}
