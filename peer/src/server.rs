//! Takes connections, and bounds how many a node holds and for how long.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::connection::Connection;
use crate::pool::MAX_IDLE;
use crate::{Endpoint, Error, Handler, exchange, reply};

/// After a failure to accept, as when descriptors have run out.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Limits {
    /// One more ends the oldest, so that those who never finish cannot keep a peer out.
    pub handshakes: usize,
    pub handshake_within: Duration,
    /// In the last quarter, each closes after its answer, so that idle ones keep nobody out.
    pub connections: usize,
    /// For the next request. Longer than callers keep a connection, so they close first.
    pub idle: Duration,
    /// For the caller to read one batch of an answer.
    pub stall: Duration,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        handshakes: 1024,
        handshake_within: Duration::from_secs(5),
        connections: 4096,
        idle: MAX_IDLE.saturating_mul(2),
        stall: Duration::from_secs(5),
    };
}

pub async fn serve(endpoint: &Endpoint, handler: Arc<impl Handler>, limits: Limits) -> Infallible {
    let (mut handshakes, mut connections) = (JoinSet::new(), JoinSet::new());
    let mut by_age = VecDeque::<AbortHandle>::new();
    let seats = Arc::new(Semaphore::new(limits.connections));
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            Some(greeted) = handshakes.join_next() => {
                if let Ok(Some(connection)) = greeted
                    && let Ok(seat) = seats.clone().try_acquire_owned()
                {
                    let (endpoint, handler) = (endpoint.clone(), handler.clone());
                    connections.spawn(attend(endpoint, handler, connection, seat, limits));
                }
            }
            accepted = endpoint.0.listener.accept() => match accepted {
                Ok((tcp, from)) => {
                    by_age.retain(|task| !task.is_finished());
                    if by_age.len() >= limits.handshakes
                        && let Some(oldest) = by_age.pop_front()
                    {
                        oldest.abort();
                    }
                    by_age.push_back(handshakes.spawn(greet(endpoint.clone(), tcp, from, limits)));
                }
                Err(error) => {
                    tracing::warn!(%error, "a peer's connection was not accepted");
                    sleep(ACCEPT_AGAIN_AFTER).await;
                }
            },
        }
    }
}

async fn greet(
    endpoint: Endpoint,
    tcp: TcpStream,
    from: SocketAddr,
    limits: Limits,
) -> Option<Box<Connection>> {
    let accept = Connection::accept(tcp, endpoint.contact(), &endpoint.0.trust);
    (timeout(limits.handshake_within, accept).await)
        .unwrap_or(Err(Error::TimedOut("finish its handshake")))
        // Anybody can cause this line, so it is no warning. The caller gets the reason.
        .inspect_err(|error| tracing::debug!(%from, %error, "a caller was turned away"))
        .ok()
}

async fn attend(
    endpoint: Endpoint,
    handler: Arc<impl Handler>,
    mut connection: Box<Connection>,
    seat: OwnedSemaphorePermit,
    limits: Limits,
) {
    let answer_all = async {
        while let Ok(packet) = timeout(limits.idle, connection.stream.receive()).await {
            let packet = packet?;
            if !connection.is_current(&endpoint.contact(), &endpoint.0.trust) {
                break;
            }
            let stream = &mut connection.stream;
            if let Some(message) = packet.as_message() {
                exchange::answer(&endpoint.0.topics, stream, message, limits.stall).await?;
            } else {
                let request = packet.into_request()?;
                if !exchange::accept_offer(stream, &request).await? {
                    reply::answer(&mut connection, &*handler, request, limits.stall).await?;
                }
            }
            if seat.semaphore().available_permits() < limits.connections / 4 {
                break;
            }
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = answer_all.await {
        tracing::debug!(peer = %connection.peer.name, %error, "a caller's connection ended");
    }
}
