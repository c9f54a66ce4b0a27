//! Feeds a flight from beyond the node: peers, then the regional store, then the source.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use larder_core::chunk::{BLOCK, CHUNK};

use super::feed::Feed;
use super::flight::{Failure, Flight, Origin};
use super::peers::Standing;
use super::{Object, Snapshot};

/// The tiers that have not been asked already.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub peers: Option<Standing>,
    pub store: bool,
}

impl Snapshot {
    /// `sink` sees each chunk just before the flight's readers do.
    pub(super) async fn download(
        self: &Arc<Self>,
        flight: &Flight,
        object: &Object,
        route: Route,
        mut sink: impl FnMut(&[Bytes]) + Send,
    ) -> Result<(), Failure> {
        let feed = Feed::new(flight, object, &mut sink);
        let Some(standing) = route.peers.filter(|_| self.has_peers(object.entry)) else {
            return self.past_peers(&feed, flight.span.end, route).await;
        };
        // Each block has a home of its own.
        while feed.at() < flight.span.end {
            let end = (feed.at() + 1).next_multiple_of(BLOCK).min(flight.span.end);
            flight.set_past_peers(false);
            let upstream = Box::pin(self.past_peers(&feed, end, route));
            Box::pin(self.race(&feed, end, standing, upstream)).await?;
        }
        Ok(())
    }

    async fn past_peers(
        self: &Arc<Self>,
        feed: &Feed<'_>,
        end: u64,
        route: Route,
    ) -> Result<(), Failure> {
        feed.flight.set_past_peers(true);
        if route.store && self.regional.shelf().is_some() {
            let mut at = feed.at();
            let span = at..end;
            let mut sink = |chunks: &[Bytes]| at = feed.offer(at, chunks, Origin::Store);
            // Boxed, since most flights have no store and should stay small.
            Box::pin(self.read_regional(feed.object, &span, &feed.flight.urgency, &mut sink)).await;
        }
        self.read_source(feed, end).await
    }

    async fn read_source(&self, feed: &Feed<'_>, end: u64) -> Result<(), Failure> {
        let (flight, mut at) = (feed.flight, feed.at());
        if at >= end {
            return Ok(());
        }
        let metrics = self.metrics().source(flight.purpose);
        metrics.requests.inc();
        let failed = |error| {
            metrics.errors.inc();
            Failure::Source(error)
        };
        let mut download = (self.source).read_with(
            feed.object.at_source.clone(),
            at..end,
            flight.urgency.clone(),
        );
        let mut buffer = BytesMut::with_capacity((end - at) as usize);
        let mut chunks = Vec::new();
        while let Some(frame) = download.next().await.map_err(failed)? {
            metrics.bytes.inc_by(frame.len() as u64);
            buffer.extend_from_slice(&frame);
            let mut cut = at;
            while let len @ 1.. = (end - cut).min(CHUNK)
                && buffer.len() as u64 >= len
            {
                chunks.push(buffer.split_to(len as usize).freeze());
                cut += len;
            }
            at = feed.offer(at, &chunks, Origin::Source);
            chunks.clear();
        }
        (at == end).then_some(()).ok_or(Failure::Abandoned)
    }
}
