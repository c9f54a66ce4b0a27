//! One request beyond the node: its bytes as they arrive, shared by all who wait for any of them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::{self, CHUNK};
use larder_core::eviction::Holder;
use larder_origin::{Error, Urgency};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::metrics::Metrics;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Demand,
    Readahead,
    /// Behind a job that reads at random.
    Hydration,
    /// Announced by its reader.
    Prefetch,
    /// Whole blocks, for a DatasetCache, `larder prefetch` or the regional store.
    Warming,
    /// For a peer, as the block's home.
    Home,
    /// For a peer, in place of the block's home.
    Deputy,
}

impl Purpose {
    pub const ALL: [Self; 7] = [
        Self::Demand,
        Self::Readahead,
        Self::Hydration,
        Self::Prefetch,
        Self::Warming,
        Self::Home,
        Self::Deputy,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Demand => "demand",
            Self::Readahead => "readahead",
            Self::Hydration => "hydration",
            Self::Prefetch => "prefetch",
            Self::Warming => "warming",
            Self::Home => "home",
            Self::Deputy => "deputy",
        }
    }

    /// The memory that a node's flights of this purpose may hold.
    pub const fn budget(self) -> u64 {
        match self {
            Self::Demand | Self::Deputy => 32 << 20,
            Self::Readahead => 192 << 20,
            Self::Hydration | Self::Home => 96 << 20,
            Self::Prefetch | Self::Warming => 128 << 20,
        }
    }

    fn max_requests(self) -> u64 {
        match self {
            Self::Demand => 512,
            Self::Readahead | Self::Home => 384,
            Self::Hydration | Self::Deputy => 128,
            Self::Prefetch | Self::Warming => 256,
        }
    }

    /// What a flight counts as. The floor limits the flights, mostly to as many as can have a request.
    pub fn charge(self, bytes: u64) -> u64 {
        let max_flights = match self {
            // Most of these have landed, and wait for their reader.
            Self::Prefetch => 4096,
            _ => self.max_requests(),
        };
        bytes.clamp(self.budget() / max_flights, self.budget())
    }
}

pub struct Pool {
    purpose: Purpose,
    room: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    pub writers: Semaphore,
    held: Gauge,
    /// How many leases each snapshot waits for.
    queued: Mutex<HashMap<Holder, usize>>,
}

/// A place in a pool's queue.
struct Queued<'a>(&'a Pool, Holder);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut queued = self.0.queued.lock();
        match queued.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(queued.remove(&self.1)),
        }
    }
}

/// The right to a buffer.
pub struct Lease {
    _permit: OwnedSemaphorePermit,
    /// For a pool with more flights than requests. It is held until the download ends.
    pub request: Option<OwnedSemaphorePermit>,
    bytes: i64,
    held: Gauge,
}

impl Pool {
    pub fn new(purpose: Purpose, metrics: &Metrics) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            purpose,
            // Writers of one file take turns in the kernel, and more of them only spin.
            writers: Semaphore::new((cores / 2).clamp(1, 8)),
            room: Arc::new(Semaphore::new(purpose.budget() as usize)),
            requests: Arc::new(Semaphore::new(purpose.max_requests() as usize)),
            held: metrics.source(purpose).buffered.clone(),
            queued: Mutex::default(),
        }
    }

    /// The bytes that flights hold now.
    pub fn held(&self) -> u64 {
        self.held.get().unsigned_abs()
    }

    pub async fn request(&self) -> Option<OwnedSemaphorePermit> {
        self.requests.clone().acquire_owned().await.ok()
    }

    pub fn try_lease(&self, bytes: u64) -> Option<Lease> {
        let charge = self.purpose.charge(bytes) as u32;
        let permit = self.room.clone().try_acquire_many_owned(charge).ok()?;
        Some(self.grant(permit, bytes))
    }

    pub fn is_awaited_by_other_than(&self, holder: Holder) -> bool {
        self.queued.lock().keys().any(|&it| it != holder)
    }

    pub async fn lease(&self, holder: Holder, bytes: u64) -> Option<Lease> {
        if let Some(lease) = self.try_lease(bytes) {
            return Some(lease);
        }
        *self.queued.lock().entry(holder).or_default() += 1;
        let _queued = Queued(self, holder);
        let charge = self.purpose.charge(bytes) as u32;
        let permit = self.room.clone().acquire_many_owned(charge).await.ok()?;
        Some(self.grant(permit, bytes))
    }

    fn grant(&self, permit: OwnedSemaphorePermit, bytes: u64) -> Lease {
        self.held.inc_by(bytes as i64);
        Lease {
            _permit: permit,
            request: None,
            bytes: bytes as i64,
            held: self.held.clone(),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.held.dec_by(self.bytes);
    }
}

/// Why a read has no bytes.
#[derive(Clone, Debug)]
pub enum Failure {
    Source(Error),
    /// The fetch ended early with no error: its prefetch was cancelled, or the daemon is stopping.
    Abandoned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    Peer,
    Store,
    #[default]
    Source,
}

#[derive(Default)]
struct Progress {
    chunks: Vec<Bytes>,
    failure: Option<Failure>,
    lease: Option<Lease>,
    origin: Origin,
    is_past_peers: bool,
    has_landed: bool,
}

pub struct Flight {
    pub object: ObjectId,
    /// Whole chunks.
    pub span: Range<u64>,
    pub purpose: Purpose,
    pub urgency: Urgency,
    progress: Mutex<Progress>,
    pass_peers: Notify,
    advanced: Notify,
}

impl Flight {
    pub fn new(object: ObjectId, span: Range<u64>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self {
            object,
            span,
            purpose,
            urgency: Urgency::default(),
            progress: Mutex::default(),
            pass_peers: Notify::new(),
            advanced: Notify::new(),
        })
    }

    pub fn len(&self) -> u64 {
        self.span.end - self.span.start
    }

    /// The lease ends when the last reader lets go of the flight.
    pub fn hold(&self, lease: Option<Lease>) {
        self.progress.lock().lease = lease;
    }

    pub fn arrived(&self, chunks: &[Bytes], origin: Origin) {
        let mut progress = self.progress.lock();
        progress.chunks.extend_from_slice(chunks);
        progress.origin = origin;
        drop(progress);
        self.advanced.notify_waiters();
    }

    /// Of the latest chunk.
    pub fn origin(&self) -> Origin {
        self.progress.lock().origin
    }

    /// A reader waits for it.
    pub fn hurry(&self) {
        self.urgency.raise();
    }

    /// A reader waits for it, or soon will. A peer cannot be told that later.
    pub fn is_urgent(&self) -> bool {
        matches!(
            self.purpose,
            Purpose::Demand | Purpose::Readahead | Purpose::Prefetch
        ) || self.urgency.is_raised()
    }

    pub fn set_past_peers(&self, is_past: bool) {
        self.progress.lock().is_past_peers = is_past;
    }

    /// Whether `wanted` will come without the help of any peer.
    pub fn is_past_peers(&self, wanted: &Range<u64>) -> bool {
        let progress = self.progress.lock();
        progress.is_past_peers
            || self.span.start + progress.chunks.len() as u64 * CHUNK >= wanted.end
    }

    /// A peer has found that those who rank higher do not deliver.
    pub fn pass_peers(&self) {
        self.pass_peers.notify_one();
    }

    pub async fn told_to_pass_peers(&self) {
        self.pass_peers.notified().await;
    }

    pub fn land(&self) {
        self.progress.lock().has_landed = true;
        self.advanced.notify_waiters();
    }

    /// Waits until the tiers have had their chance at it. Not so for a block's member: that lands
    /// with its whole block, and two blocks could wait for each other.
    pub async fn stored(&self) {
        loop {
            let advanced = self.advanced.notified();
            if self.purpose == Purpose::Warming || self.progress.lock().has_landed {
                return;
            }
            advanced.await;
        }
    }

    /// Fails the reads of chunks that have not arrived.
    pub fn fail(&self, failure: Failure) {
        self.progress.lock().failure.get_or_insert(failure);
        self.advanced.notify_waiters();
    }

    /// `None` while `wanted` is still on its way.
    pub fn take(&self, wanted: &Range<u64>) -> Option<Result<Vec<Bytes>, Failure>> {
        let wanted = wanted.start - self.span.start..wanted.end - self.span.start;
        let numbers = chunk::numbers(&wanted);
        let progress = self.progress.lock();
        let Some(chunks) = progress
            .chunks
            .get(numbers.start as usize..numbers.end as usize)
        else {
            return progress.failure.clone().map(Err);
        };
        let trim = |(chunk, number): (&Bytes, u64)| {
            let within = |at: u64| (at.saturating_sub(number * CHUNK) as usize).min(chunk.len());
            chunk.slice(within(wanted.start)..within(wanted.end))
        };
        Some(Ok(chunks.iter().zip(numbers).map(trim).collect()))
    }

    /// Waits for the first chunk of `wanted`, and gives as many as have arrived.
    pub async fn wait_for_some(&self, wanted: &Range<u64>) -> Result<Vec<Bytes>, Failure> {
        self.wait_for(&(wanted.start..wanted.end.min(wanted.start + CHUNK)))
            .await?;
        let arrived = self.span.start + self.progress.lock().chunks.len() as u64 * CHUNK;
        self.wait_for(&(wanted.start..wanted.end.min(arrived)))
            .await
    }

    /// Waits for `wanted` alone, not for the rest of the flight.
    pub async fn wait_for(&self, wanted: &Range<u64>) -> Result<Vec<Bytes>, Failure> {
        loop {
            let advanced = self.advanced.notified();
            match self.take(wanted) {
                Some(result) => return result,
                None => advanced.await,
            }
        }
    }
}
