//! Endpoints on loopback, and what the tests of each topic share.

mod bounds;
mod calls;
mod exchange;
mod format;
mod trust;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::CHUNK;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::server::{self, Limits};
use crate::*;

const DEADLINE: Duration = Duration::from_secs(60);
const ANY_PORT: &str = "127.0.0.1:0";

static SECRET: LazyLock<Trust> = LazyLock::new(|| Trust::from_secret(b"secret").unwrap());

/// A want's `entry` tells the handler what to do. Any other is sent whole.
const LACKED: u32 = 101;
const REFERRED: u32 = 102;
const UNKNOWN: u32 = 103;
const BUSY: u32 = 104;
/// After `Waiting`, and once the gate lets it through.
const GATED: u32 = 105;
const LEFT_OUT: u32 = 106;
/// Only `Waiting`, for as long as the caller takes it.
const ENDLESS: u32 = 107;

struct Scripted {
    heard: Mutex<Vec<(Contact, Request)>>,
    gate: Semaphore,
    failures: AtomicUsize,
}

impl Handler for Scripted {
    async fn answer(
        &self,
        caller: &Contact,
        request: Request,
        reply: &mut Reply,
    ) -> io::Result<()> {
        self.heard.lock().push((caller.clone(), request.clone()));
        let all = async {
            for want in &request.wants {
                match want.entry {
                    LACKED => reply.send(Frame::Lacks).await?,
                    REFERRED => reply.send(Frame::Refer(caller.clone())).await?,
                    UNKNOWN => reply.send(Frame::Unknown).await?,
                    BUSY => return reply.send(Frame::Busy).await,
                    LEFT_OUT => break,
                    ENDLESS => loop {
                        reply.send(Frame::Waiting).await?;
                    },
                    GATED => {
                        reply.send(Frame::Waiting).await?;
                        self.gate.acquire().await.unwrap().forget();
                        reply.chunks(&chunks(want)).await?;
                    }
                    _ => reply.chunks(&chunks(want)).await?,
                }
            }
            Ok(())
        };
        all.await
            .inspect_err(|_| _ = self.failures.fetch_add(1, Relaxed))
    }
}

struct Server {
    endpoint: Endpoint,
    handler: Arc<Scripted>,
    task: JoinSet<std::convert::Infallible>,
}

impl Server {
    async fn start(trust: &Trust) -> Self {
        Self::on(endpoint("server", trust).await, Limits::DEFAULT)
    }

    fn on(endpoint: Endpoint, limits: Limits) -> Self {
        let handler = Arc::new(Scripted {
            heard: Mutex::default(),
            gate: Semaphore::new(0),
            failures: AtomicUsize::new(0),
        });
        let (mut task, served) = (JoinSet::new(), (endpoint.clone(), handler.clone()));
        task.spawn(async move { server::serve(&served.0, served.1, limits).await });
        Self {
            endpoint,
            handler,
            task,
        }
    }

    fn address(&self) -> SocketAddr {
        self.endpoint.address()
    }

    fn requests(&self) -> usize {
        self.handler.heard.lock().len()
    }
}

/// Passes connections on, and counts them.
struct Relay {
    address: SocketAddr,
    opened: Arc<AtomicUsize>,
}

impl Relay {
    async fn to(server: SocketAddr) -> Self {
        let listener: TcpListener = crate::socket::listen(ANY_PORT.parse().unwrap()).unwrap();
        let (address, opened) = (
            listener.local_addr().unwrap(),
            Arc::<AtomicUsize>::default(),
        );
        let count = opened.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                count.fetch_add(1, Relaxed);
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(server).await?;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                });
            }
        });
        Self { address, opened }
    }

    fn opened(&self) -> usize {
        self.opened.load(Relaxed)
    }
}

async fn endpoint(name: &str, trust: &Trust) -> Endpoint {
    Endpoint::bind(ANY_PORT.parse().unwrap(), name, trust.clone())
        .await
        .unwrap()
}

/// A whole file of `size` bytes.
fn want(entry: u32, size: u64) -> Want {
    Want {
        entry,
        object: ObjectId::from_bytes([entry as u8; 16]),
        size,
        span: 0..size,
    }
}

fn request(wants: impl Into<Vec<Want>>) -> Request {
    Request {
        wants: wants.into(),
        ..Request::ping()
    }
}

/// Each differs from its neighbours, and is unlike itself shifted.
fn chunks(want: &Want) -> Vec<Bytes> {
    static NOISE: LazyLock<Bytes> =
        LazyLock::new(|| (0..2 * CHUNK).map(|i| ((i * i) >> 7) as u8).collect());
    let chunk = |at: u64| {
        let from = ((at / CHUNK + u64::from(want.entry)) % CHUNK) as usize;
        NOISE.slice(from..from + CHUNK.min(want.span.end - at) as usize)
    };
    want.span
        .clone()
        .step_by(CHUNK as usize)
        .map(chunk)
        .collect()
}

async fn frames(mut answer: Answer) -> Result<Vec<(usize, Frame)>, Error> {
    let mut frames = Vec::new();
    while let Some(frame) = soon(answer.next()).await? {
        frames.push(frame);
    }
    Ok(frames)
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work)
        .await
        .expect("it never ended")
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !soon(condition()).await {
        assert!(start.elapsed() < DEADLINE, "it never came true");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
