//! The worker's thread that makes the keeper hold what the worker has. Only it ever waits for the
//! keeper.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::SocketAddrUnix;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::holders::Shared;
use crate::store::Store;
use crate::wire::{self, Kind, Link, readable};

/// How long a keeper that listens may take to give back what it has.
pub const GREETING_LIMIT: Duration = Duration::from_secs(10);
const MAX_HANGUPS: u32 = 3;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Greeting {
    pub link: Link,
    pub held: Store,
}

fn dial(path: &Path, limit: Duration) -> io::Result<Greeting> {
    let socket = wire::socket()?;
    set_socket_timeout(&socket, Timeout::Send, Some(limit))?;
    let address = SocketAddrUnix::new(path)?;
    rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address))?;
    let link = Link::with_own_user(socket)?;
    link.limit(Timeout::Recv, Some(limit))?;
    let held = Store::take(&link)?;
    link.limit(Timeout::Recv, None)?;
    link.limit(Timeout::Send, None)?;
    Ok(Greeting { link, held })
}

/// Waits while an earlier daemon still runs: two must never serve one mount. Waits for a frozen
/// keeper too while `is_needed`: to start without it would end the mounts that only it holds.
pub fn take_back(path: &Path, limit: Duration, is_needed: impl Fn() -> bool) -> Option<Greeting> {
    let (mut has_waited, mut hangups) = (false, 0);
    loop {
        let error = match dial(path, limit) {
            Ok(greeting) => return Some(greeting),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::ResourceBusy => {
                if !std::mem::replace(&mut has_waited, true) {
                    tracing::info!("waiting for this node's earlier daemon to end");
                }
            }
            ErrorKind::WouldBlock if is_needed() => tracing::warn!(
                "reads wait, as the keeper holds this node's mounts and does not answer. \
                 Thaw it, or delete its pod to give those mounts up"
            ),
            // It hangs up on a worker that stalls, and still has everything.
            ErrorKind::UnexpectedEof if hangups < MAX_HANGUPS => hangups += 1,
            _ => {
                tracing::warn!("starting without the keeper at {path:?}: {error}");
                return None;
            }
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

pub struct KeeperLink {
    pub path: PathBuf,
    pub shared: Arc<Shared>,
    /// Rung at each change, and closed when the worker has no more use for the keeper.
    pub bell: UnixStream,
}

impl KeeperLink {
    pub fn run(self, mut first: Option<Greeting>) {
        loop {
            if let Some(greeting) = first
                .take()
                .or_else(|| dial(&self.path, GREETING_LIMIT).ok())
            {
                let Err(error) = self.mirror(greeting) else {
                    return;
                };
                self.shared.state.lock().is_kept = false;
                self.shared.kept.notify_all();
                tracing::warn!("until the keeper is back, mounts end with this pod: {error}");
            }
            let has_rung = readable([self.bell.as_fd()], Some(RETRY_INTERVAL));
            if has_rung.is_ok_and(|[has_rung]| has_rung) && !self.is_wanted() {
                return;
            }
        }
    }

    /// Blocks until the bell rings.
    fn is_wanted(&self) -> bool {
        !matches!((&self.bell).read(&mut [0; 256]), Ok(0))
    }

    fn mirror(&self, Greeting { link, held }: Greeting) -> io::Result<()> {
        let mut state = self.shared.state.lock();
        let names = held.0.into_keys().chain(state.parcels.keys().cloned());
        state.unsent = Some(names.collect());
        drop(state);
        tracing::info!("connected to the keeper");
        let result = self.follow(&link);
        self.shared.state.lock().unsent = None;
        result
    }

    fn follow(&self, link: &Link) -> io::Result<()> {
        loop {
            while let Some((name, parcel)) = self.shared.next_unsent() {
                link.set(&name, parcel.as_deref())?;
            }
            link.say(Kind::END)?;
            while link.receive()?.kind != Kind::END {}
            let mut state = self.shared.state.lock();
            state.is_kept = state.unsent.as_ref().is_some_and(BTreeSet::is_empty);
            drop(state);
            self.shared.kept.notify_all();
            match readable([self.bell.as_fd(), link.0.as_fd()], None)? {
                [true, _] if !self.is_wanted() => return Ok(()),
                [_, true] => drop(link.receive()?),
                _ => {}
            }
        }
    }
}
