//! The one read path: a range comes from the tiers, from a fetch that is under way, or from a new
//! one. Demand reads, readahead and hydration all start their fetches here.

mod fetch;
mod flight;
mod flights;
mod foresee;
mod hydrate;
mod snapshot;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use larder_core::ObjectId;
use larder_core::eviction::Holder;
use larder_core::index::EntryId;
use larder_origin::ObjectRef;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

pub use self::flight::Purpose;
use self::flight::{Flight, Pool};
use self::flights::Flights;
pub use self::snapshot::{Problem, Snapshot};
use crate::metrics::Metrics;
use crate::tier::Tier;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A file of a snapshot, ready to be looked for in the cache or asked of the source.
#[derive(Clone)]
pub struct Object {
    entry: EntryId,
    id: ObjectId,
    at_source: ObjectRef,
}

impl Object {
    pub fn size(&self) -> u64 {
        self.at_source.size
    }
}

/// Where the start of a range is.
enum Whereabouts {
    Flight(Arc<Flight>),
    Tier(Arc<Tier>),
    Nowhere,
}

/// What all the mounts of a node share.
pub struct Cache {
    /// In the order that they are filled.
    tiers: Vec<Arc<Tier>>,
    /// A flight leaves only after its bytes are in a tier, so whoever holds this lock and finds
    /// them in neither is the only one to fetch them.
    flights: Mutex<Flights>,
    /// Each purpose has memory, requests and writers of its own: no reader queues behind a guess.
    demand: Pool,
    readahead: Pool,
    hydration: Pool,
    background_checks: Semaphore,
    checks_at_open: Arc<Semaphore>,
    /// Each fetch holds a receiver.
    fetching: watch::Sender<()>,
    next_holder: AtomicU64,
    metrics: Metrics,
    runtime: Handle,
}

impl Cache {
    pub fn start(tiers: Vec<Arc<Tier>>, metrics: Metrics) -> Arc<Self> {
        let cache = Arc::new(Self {
            tiers,
            flights: Mutex::default(),
            demand: Pool::new(Purpose::Demand, &metrics),
            readahead: Pool::new(Purpose::Readahead, &metrics),
            hydration: Pool::new(Purpose::Hydration, &metrics),
            checks_at_open: Arc::new(Semaphore::new(4)),
            background_checks: Semaphore::new(1),
            fetching: watch::Sender::new(()),
            next_holder: AtomicU64::new(0),
            metrics,
            runtime: Handle::current(),
        });
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while let Some(cache) = weak.upgrade() {
                cache.flights.lock().drop_expired(Instant::now());
                drop(cache);
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        });
        cache
    }

    /// Waits until every fetch has ended and been stored.
    pub async fn settled(&self) {
        self.fetching.closed().await;
    }

    fn pool(&self, purpose: Purpose) -> &Pool {
        match purpose {
            Purpose::Demand => &self.demand,
            Purpose::Readahead => &self.readahead,
            Purpose::Hydration => &self.hydration,
        }
    }

    fn new_holder(&self) -> Holder {
        Holder(self.next_holder.fetch_add(1, Relaxed))
    }

    /// Where the first byte of `span` is, and how far that stays so.
    fn locate(
        flights: &Flights,
        tiers: &[Arc<Tier>],
        object: ObjectId,
        span: &Range<u64>,
    ) -> (Whereabouts, u64) {
        let mut end = match flights.first_from(object, span.start) {
            Some(flight) if flight.span.start <= span.start => {
                return (
                    Whereabouts::Flight(flight.clone()),
                    flight.span.end.min(span.end),
                );
            }
            Some(later) => later.span.start.min(span.end),
            None => span.end,
        };
        for tier in tiers {
            let is_here;
            (is_here, end) = tier.run(object, &(span.start..end));
            if is_here {
                return (Whereabouts::Tier(tier.clone()), end);
            }
        }
        (Whereabouts::Nowhere, end)
    }

    /// The first part of `span` that would have to be fetched.
    fn first_gap(
        &self,
        flights: &Flights,
        object: ObjectId,
        mut span: Range<u64>,
    ) -> Option<Range<u64>> {
        while !span.is_empty() {
            match Self::locate(flights, &self.tiers, object, &span) {
                (Whereabouts::Nowhere, end) => return Some(span.start..end),
                (_, end) => span.start = end,
            }
        }
        None
    }
}
