//! The life of a flight: download, checksum, hand to its readers, store.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use larder_core::chunk::CHUNK;
use larder_core::eviction::Need;
use larder_origin::ErrorKind;

use super::flight::{Failure, Flight, Lease, Purpose};
use super::flights::Flights;
use super::{Object, Snapshot};
use crate::tier::{Chunks, Stored, Sum, Whole, checksum};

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
                None => snapshot.cache.demand.lease(fetch.flight.len()).await,
            });
            fetch.outcome = fetch.run(&object).await;
            let is_whole = matches!(fetch.outcome, Ok(Stored::MadeWhole));
            drop((fetch, fetching));
            if is_whole {
                snapshot.check_ahead_of_open(&object).await;
            }
        });
        flight
    }

    /// While the file is still in the page cache, and so that the next `open` need not wait.
    async fn check_ahead_of_open(&self, object: &Object) {
        if !self.may_pass_through {
            return;
        }
        let _turn = self.cache.background_checks.acquire().await;
        if let Some(Whole::Unchecked(check)) = self.whole(object) {
            check.run().await;
        }
    }
}

impl Fetch {
    async fn run(&self, object: &Object) -> Result<Stored, Failure> {
        let (snapshot, purpose) = (&self.snapshot, self.flight.purpose);
        let downloaded = self.download(object).await;
        if let Err(Failure::Source(error)) = &downloaded {
            snapshot.metrics().source(purpose).errors.inc();
            if purpose == Purpose::Hydration && error.kind() != ErrorKind::Changed {
                snapshot.stop_hydrating();
            }
        }
        let (bytes, sums) = downloaded?;
        let stored = self.store(object.size(), bytes, sums).await;
        if purpose == Purpose::Hydration && stored == Stored::Refused {
            snapshot.stop_hydrating();
        }
        Ok(stored)
    }

    async fn download(&self, object: &Object) -> Result<(Vec<Bytes>, Vec<Sum>), Failure> {
        let Self {
            snapshot, flight, ..
        } = self;
        let metrics = snapshot.metrics().source(flight.purpose);
        metrics.requests.inc();
        let mut download = snapshot
            .source
            .read(object.at_source.clone(), flight.span.clone());
        let mut buffer = BytesMut::with_capacity(flight.len() as usize);
        let (mut chunks, mut sums) = (Vec::new(), Vec::new());
        let mut at = flight.span.start;
        while let Some(frame) = download.next().await.map_err(Failure::Source)? {
            metrics.bytes.inc_by(frame.len() as u64);
            buffer.extend_from_slice(&frame);
            let known = chunks.len();
            while let len @ 1.. = (flight.span.end - at).min(CHUNK)
                && buffer.len() as u64 >= len
            {
                let chunk = buffer.split_to(len as usize).freeze();
                sums.push(checksum(object.id, at / CHUNK, &chunk));
                chunks.push(chunk);
                at += len;
            }
            if chunks.len() > known {
                flight.arrived(&chunks[known..]);
            }
        }
        (at == flight.span.end)
            .then_some((chunks, sums))
            .ok_or(Failure::Abandoned)
    }

    async fn store(&self, size: u64, bytes: Vec<Bytes>, sums: Vec<Sum>) -> Stored {
        let (snapshot, flight) = (self.snapshot.clone(), self.flight.clone());
        let need = match flight.purpose {
            Purpose::Demand | Purpose::Readahead => Need::Read,
            Purpose::Hydration => Need::Guess,
        };
        let write = move || {
            let chunks = Chunks {
                object: flight.object,
                size,
                span: flight.span.clone(),
                bytes: &bytes,
                sums: &sums,
            };
            // An object that is split between tiers can never be passed through.
            let mut tiers: Vec<_> = snapshot.cache.tiers.iter().collect();
            tiers.sort_by_cached_key(|tier| !tier.has_part_of(chunks.object));
            let mut attempts = tiers
                .iter()
                .map(|tier| tier.store(snapshot.holder, &chunks, need));
            attempts.find(|&stored| stored != Stored::Refused)
        };
        let _turn = self
            .snapshot
            .cache
            .pool(self.flight.purpose)
            .writers
            .acquire()
            .await;
        let stored = tokio::task::spawn_blocking(write).await;
        stored.ok().flatten().unwrap_or(Stored::Refused)
    }
}
