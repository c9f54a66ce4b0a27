//! A pool of HTTP/1.1 connections. It never follows a redirect, decodes a body or retries a
//! request that the server has seen.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout;

use super::connect::Connector;
use super::{Fault, Reach};

const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// S3 closes a connection after about 20 idle seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_IDLE: usize = 512;
/// Each connection keeps a buffer of up to this size.
const MAX_BUFFER: usize = 256 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Client(legacy::Client<Connector, Pieces>);

impl Client {
    pub fn new(reach: Reach) -> Self {
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE)
            .http1_max_buf_size(MAX_BUFFER)
            // An object may carry hundreds of small metadata headers.
            .http1_max_headers(400)
            .build(Connector::new(reach));
        Self(client)
    }

    pub async fn send(
        &self,
        request: Request<Bytes>,
        first_byte: Duration,
    ) -> Result<Response<Incoming>, Fault> {
        let answer = timeout(first_byte, self.0.request(request.map(Pieces))).await;
        answer
            .map_err(|_| Fault::Silent)?
            .map_err(|error| Fault::of(&error))
    }
}

/// A request's body. hyper sends all that it has been handed, even after the request is dropped. So
/// it is handed a little at a time, and an upload that is given up stays cut short.
struct Pieces(Bytes);

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let len = self.0.len().min(MAX_BUFFER);
        Poll::Ready((len > 0).then(|| Ok(Frame::data(self.0.split_to(len)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

pub(crate) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Fault> {
    loop {
        let frame = timeout(STALL_TIMEOUT, body.frame()).await;
        let Some(frame) = frame.map_err(|_| Fault::Stalled)? else {
            return Ok(None);
        };
        if let Ok(data) = frame.map_err(|error| Fault::of(&error))?.into_data() {
            return Ok(Some(data));
        }
    }
}

/// A whole body of at most `limit` bytes, which must come `within` that time.
pub(crate) async fn collect(
    mut body: Incoming,
    limit: usize,
    within: Duration,
) -> Result<Vec<u8>, Fault> {
    let promised = body.size_hint().lower();
    let mut all = Vec::with_capacity(promised.min(limit as u64) as usize);
    let reading = async {
        while let Some(chunk) = next_chunk(&mut body).await? {
            if all.len() + chunk.len() > limit {
                return Err(Fault::TooLong);
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    };
    timeout(within, reading)
        .await
        .unwrap_or(Err(Fault::Stalled))
}
