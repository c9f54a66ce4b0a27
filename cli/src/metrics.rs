//! Serves `/metrics` and `/healthz`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns once the address is bound, and serves in the background.
pub async fn serve(address: SocketAddr, registry: Registry) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        anyhow!("cannot serve metrics at {address}: {error}. Give --metrics a free local address.")
    })?;
    tokio::spawn(accept(listener, Arc::new(registry)));
    Ok(())
}

async fn accept(listener: TcpListener, registry: Arc<Registry>) {
    let mut connections = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // The oldest goes, so that idle connections can never lock a probe out.
        connections.retain(|task: &JoinHandle<()>| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let registry = registry.clone();
        connections.push_back(tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(respond(&request, &registry)))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            // A scraper that hangs up or stalls is its own problem.
            let _ = tokio::time::timeout(CONNECTION_LIMIT, connection).await;
        }));
    }
}

fn respond(request: &Request<Incoming>, registry: &Registry) -> Response<String> {
    let mut response = Response::new(String::new());
    match request.uri().path() {
        "/healthz" => response.body_mut().push_str("ok\n"),
        "/metrics" => {
            let content_type = HeaderValue::from_static(OPEN_METRICS);
            response.headers_mut().insert(CONTENT_TYPE, content_type);
            if encode(response.body_mut(), registry).is_err() {
                *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            }
        }
        _ => *response.status_mut() = StatusCode::NOT_FOUND,
    }
    response
}
