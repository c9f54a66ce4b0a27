//! The life of a flight: download, checksum, hand to its readers, store.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use larder_core::chunk::{CHUNK, Sum, checksum};
use larder_core::eviction::Need;
use larder_origin::ErrorKind;

use super::flight::{Failure, Flight, Lease, Purpose};
use super::flights::Flights;
use super::upstream::Route;
use super::{Object, Snapshot};
use crate::tier::{Chunks, Stored};

/// Takes the flight off the list however its task ends, so that no reader waits for ever.
struct Fetch {
    snapshot: Arc<Snapshot>,
    flight: Arc<Flight>,
    outcome: Result<Stored, Failure>,
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let mut flights = self.snapshot.cache.flights.lock();
        match self.outcome.clone() {
            Ok(stored) => flights.landed(&self.flight, stored != Stored::Refused, Instant::now()),
            // Off the list first: a reader that tries again must get a new request.
            Err(failure) => {
                flights.remove(&self.flight);
                self.flight.fail(failure);
            }
        }
        self.flight.land();
    }
}

impl Snapshot {
    /// Starts to fetch `span`, which nobody has. A flight with no lease waits for one first.
    pub(super) fn launch(
        self: &Arc<Self>,
        flights: &mut Flights,
        object: &Object,
        span: Range<u64>,
        purpose: Purpose,
        lease: Option<Lease>,
    ) -> Arc<Flight> {
        let flight = Flight::new(object.id, span, purpose);
        flights.add(flight.clone(), Instant::now());
        let (snapshot, object, ours) = (self.clone(), object.clone(), flight.clone());
        let fetching = self.cache.fetching.subscribe();
        self.cache.runtime.spawn(async move {
            let mut fetch = Fetch {
                snapshot: snapshot.clone(),
                flight: ours,
                outcome: Err(Failure::Abandoned),
            };
            fetch.flight.hold(match lease {
                Some(lease) => Some(lease),
                None => snapshot.cache.pool(purpose).lease(fetch.flight.len()).await,
            });
            fetch.outcome = fetch.run(&object).await;
            let is_whole = matches!(fetch.outcome, Ok(Stored::MadeWhole));
            drop((fetch, fetching));
            if is_whole {
                snapshot.check_ahead_of_open(object).await;
            }
        });
        flight
    }
}

impl Fetch {
    async fn run(&self, object: &Object) -> Result<Stored, Failure> {
        let (snapshot, flight) = (&self.snapshot, &self.flight);
        let (mut bytes, mut sums) = (Vec::new(), Vec::new());
        // Checksums are taken as the bytes arrive, while they are in the processor's cache.
        let sink = |chunks: &[Bytes]| {
            for chunk in chunks {
                let number = flight.span.start / CHUNK + bytes.len() as u64;
                sums.push(checksum(object.id, number, chunk));
                bytes.push(chunk.clone());
            }
        };
        let request = snapshot.cache.pool(flight.purpose).request().await;
        let downloaded = snapshot
            .download(flight, object, Route::Nearest, sink)
            .await;
        drop(request);
        let is_guess = flight.purpose == Purpose::Hydration;
        if is_guess
            && matches!(&downloaded, Err(Failure::Source(it)) if it.kind() != ErrorKind::Changed)
        {
            snapshot.stop_hydrating();
        }
        downloaded?;
        let stored = self.store(object.size(), bytes, sums).await;
        if is_guess && stored == Stored::Refused {
            snapshot.stop_hydrating();
        }
        Ok(stored)
    }

    async fn store(&self, size: u64, bytes: Vec<Bytes>, sums: Vec<Sum>) -> Stored {
        let (snapshot, flight) = (self.snapshot.clone(), self.flight.clone());
        let need = match flight.purpose {
            Purpose::Hydration => Need::Guess,
            _ => Need::Read,
        };
        let write = move || {
            let chunks = Chunks {
                object: flight.object,
                size,
                span: flight.span.clone(),
                bytes: &bytes,
                sums: &sums,
            };
            snapshot.store_in(&snapshot.cache.tiers, &chunks, need)
        };
        let stored = self.snapshot.write(self.flight.purpose, write).await;
        stored.unwrap_or(Stored::Refused)
    }
}
