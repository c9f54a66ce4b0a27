//! Feeds a flight from beyond the node: the regional store for what that has, and then the source.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use larder_core::chunk::CHUNK;

use super::flight::{Failure, Flight};
use super::{Object, Snapshot};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Nearest,
    /// The store has been asked already.
    Source,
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
        let mut at = flight.span.start;
        if route == Route::Nearest {
            let mut sink = |chunks: &[Bytes]| {
                at += chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
                sink(chunks);
                flight.came_from_store();
                flight.arrived(chunks);
            };
            // Boxed, since most flights have no store and should stay small.
            if self.regional.shelf().is_some() {
                Box::pin(self.read_regional(object, &flight.span, &mut sink)).await;
            }
        }
        if at >= flight.span.end {
            return Ok(());
        }

        let metrics = self.metrics().source(flight.purpose);
        metrics.requests.inc();
        let failed = |error| {
            metrics.errors.inc();
            Failure::Source(error)
        };
        let mut download = self
            .source
            .read(object.at_source.clone(), at..flight.span.end);
        let mut buffer = BytesMut::with_capacity((flight.span.end - at) as usize);
        let mut chunks = Vec::new();
        while let Some(frame) = download.next().await.map_err(failed)? {
            metrics.bytes.inc_by(frame.len() as u64);
            buffer.extend_from_slice(&frame);
            while let len @ 1.. = (flight.span.end - at).min(CHUNK)
                && buffer.len() as u64 >= len
            {
                chunks.push(buffer.split_to(len as usize).freeze());
                at += len;
            }
            if !chunks.is_empty() {
                sink(&chunks);
                flight.arrived(&chunks);
                chunks.clear();
            }
        }
        (at == flight.span.end)
            .then_some(())
            .ok_or(Failure::Abandoned)
    }
}
