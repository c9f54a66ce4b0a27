//! A node's port and its calls to other nodes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::exchange::Topics;
use crate::message::Progress;
use crate::pool::{MAX_IDLE, Pool};
use crate::server::{self, Limits};
use crate::wire::{MAX_TEXT, Packet};
use crate::{Answer, Contact, Error, Handler, Request, Trust, socket};

/// For TCP, TLS and the hello together.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const HANDSHAKES_PER_PEER: usize = 2;

#[derive(Clone)]
pub struct Endpoint(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub listener: TcpListener,
    pub trust: Trust,
    pub topics: Topics,
    own: Mutex<Contact>,
    idle: Mutex<Pool<Box<Connection>>>,
    doors: Mutex<HashMap<SocketAddr, Weak<Door>>>,
}

/// Where calls to one peer wait: for a connection that another has done with, or a turn to open one.
struct Door {
    turns: Semaphore,
    freed: Notify,
}

impl Endpoint {
    /// Listens at once, and answers once `serve` runs. `[::]` takes IPv4 callers too.
    pub async fn bind(address: SocketAddr, name: &str, trust: Trust) -> Result<Self, Error> {
        if name.len() > MAX_TEXT {
            return Err(Error::LongName(name.len()));
        }
        let failed = |error| Error::Listen(address, error);
        let listener = socket::listen(address).map_err(failed)?;
        let shared = Arc::new(Shared {
            own: Mutex::new(Contact {
                name: name.into(),
                zone: "".into(),
                address: listener.local_addr().map_err(failed)?,
            }),
            listener,
            trust,
            topics: Mutex::default(),
            idle: Mutex::new(Pool::new()),
            doors: Mutex::default(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Connections that were told another zone are replaced as they come up for use.
    pub fn set_zone(&self, zone: &str) {
        self.0.own.lock().zone = zone.into();
    }

    pub fn address(&self) -> SocketAddr {
        self.0.own.lock().address
    }

    /// What this node tells its peers.
    pub fn contact(&self) -> Contact {
        self.0.own.lock().clone()
    }

    /// Dropping the future closes the callers' connections.
    pub async fn serve(&self, handler: Arc<impl Handler>) -> Infallible {
        server::serve(self, handler, Limits::DEFAULT).await
    }

    /// Returns when the first frame is here. Only connecting has a time limit: the caller hedges.
    pub async fn call(&self, to: SocketAddr, request: &Request) -> Result<Answer, Error> {
        request.check()?;
        let start = |mut connection: Box<Connection>| async {
            connection.stream.send(&[Packet::request(request)]).await?;
            let first = connection.stream.receive().await?;
            let progress = Progress::of(request);
            Ok(Answer::new(self.clone(), connection, progress, first))
        };
        self.on_connection(to, start).await
    }

    /// Runs `start` on idle connections until it succeeds, or else on a new one.
    pub(crate) async fn on_connection<T, Started: Future<Output = Result<T, Error>>>(
        &self,
        to: SocketAddr,
        start: impl Fn(Box<Connection>) -> Started,
    ) -> Result<T, Error> {
        // The peer may have closed an idle connection, or started again.
        if let Some(connection) = self.take_idle(to)
            && let Ok(answer) = start(connection).await
        {
            return Ok(answer);
        }
        // A burst would otherwise keep both sides busy with handshakes that it does not need.
        let door = self.door(to);
        let turn = loop {
            let freed = door.freed.notified();
            let turn = tokio::select! {
                biased;
                turn = door.turns.acquire() => Some(turn),
                () = freed => None,
            };
            if let Some(connection) = self.take_idle(to) {
                drop(turn);
                match start(connection).await {
                    Ok(answer) => return Ok(answer),
                    Err(_) => continue,
                }
            }
            if turn.is_some() {
                break turn;
            }
        };
        let open = Connection::open(to, self.contact(), &self.0.trust);
        let opened = timeout(CONNECT_WITHIN, open).await;
        drop(turn);
        start(opened.map_err(|_| Error::TimedOut("take a connection"))??).await
    }

    fn door(&self, to: SocketAddr) -> Arc<Door> {
        let mut doors = self.0.doors.lock();
        doors.retain(|_, door| door.strong_count() > 0);
        let known = doors.entry(to).or_default();
        let door = known.upgrade().unwrap_or_else(|| {
            Arc::new(Door {
                turns: Semaphore::new(HANDSHAKES_PER_PEER),
                freed: Notify::new(),
            })
        });
        *known = Arc::downgrade(&door);
        door
    }

    /// Who answers at `to`. Like `call`, it has no time limit once connected.
    pub async fn ping(&self, to: SocketAddr) -> Result<Contact, Error> {
        let mut answer = self.call(to, &Request::ping()).await?;
        while answer.next().await?.is_some() {}
        Ok(answer.peer().clone())
    }

    pub(crate) fn take_idle(&self, to: SocketAddr) -> Option<Box<Connection>> {
        loop {
            let mut connection = self.0.idle.lock().take(to)?;
            if connection.is_current(&self.contact(), &self.0.trust) {
                return Some(connection);
            }
        }
    }

    pub(crate) fn put_idle(&self, connection: Box<Connection>) {
        let to = connection.peer.address;
        self.0.idle.lock().put(to, connection, Instant::now());
        if let Some(door) = self.0.doors.lock().get(&to).and_then(Weak::upgrade) {
            door.freed.notify_one();
        }
    }
}

async fn close_idle(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(MAX_IDLE / 4).await;
        let Some(shared) = shared.upgrade() else {
            return;
        };
        shared.idle.lock().expire(Instant::now());
    }
}
