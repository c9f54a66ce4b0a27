//! The address and the signer that requests use now. A change of either makes a new session.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::auth::Signer;
use crate::dialect::{Dialect, Location};
use crate::spec::Role;
use crate::{Credentials, Error};

/// How often credentials that have never worked are looked up again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Session {
    pub location: Location,
    pub credentials: Credentials,
    pub root: String,
    /// A rotation cannot fail, so its error waits here for the next request.
    pub signer: Result<Signer, Error>,
    began: Instant,
    has_worked: AtomicBool,
    /// Stands in until this one has worked, so that a bad rotation stops no job.
    fallback: Mutex<Option<Arc<Session>>>,
}

impl Session {
    pub fn new(
        dialect: &dyn Dialect,
        role: Role,
        location: Location,
        credentials: Credentials,
        anonymous: bool,
        fallback: Option<Arc<Self>>,
    ) -> Self {
        Self {
            root: dialect.root(&location),
            signer: if anonymous {
                Ok(Signer::Anonymous)
            } else {
                dialect.signer(&location, &credentials, role)
            },
            location,
            credentials,
            began: Instant::now(),
            has_worked: AtomicBool::new(false),
            fallback: Mutex::new(fallback),
        }
    }

    /// `scheme://host:port`, for messages.
    pub fn server(&self) -> &str {
        let end = self.root.match_indices('/').nth(2);
        &self.root[..end.map_or(self.root.len(), |(at, _)| at)]
    }

    pub fn worked(&self) {
        if !self.has_worked.swap(true, Relaxed) {
            *self.fallback.lock() = None;
        }
    }

    pub fn fallback(&self) -> Option<Arc<Self>> {
        self.fallback.lock().clone()
    }

    pub fn has_worked(&self) -> bool {
        self.has_worked.load(Relaxed)
    }

    /// A key in a profile file has no expiry, so only a refusal shows that it was replaced.
    pub fn may_be_stale(&self) -> bool {
        self.credentials.is_ambient()
            && (self.has_worked() || self.began.elapsed() > RELOAD_INTERVAL)
    }
}
