//! The keeper: holds one worker's parcels behind a socket that only its own user can reach.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::net::{SocketAddrUnix, SocketFlags};

use crate::process::{STOPPING, Signals, raise_open_file_limit};
use crate::store::Store;
use crate::wire::{self, Kind, Link, readable};

const PAUSE: Duration = Duration::from_millis(100);

/// Serves at `socket` until SIGTERM, SIGINT or SIGHUP. Its folder must be for it alone.
pub fn keep(socket: &Path) -> io::Result<()> {
    raise_open_file_limit();
    serve(socket, Signals::catch(STOPPING)?.as_fd())
}

pub(crate) fn serve(socket: &Path, stop: BorrowedFd<'_>) -> io::Result<()> {
    let folder = socket.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    // The kubelet makes it for all to read.
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    let lock = File::open(folder)?;
    // A pod that was deleted by force runs on for a while.
    while let Err(refusal) = lock.try_lock() {
        if let fs::TryLockError::Error(error) = refusal {
            return Err(error);
        }
        if readable([stop], Some(PAUSE))? == [true] {
            return Ok(());
        }
    }
    let listener = listen(socket)?;
    tracing::info!("keeping mounts at {socket:?}");
    let (mut store, mut worker) = (Store::default(), None::<Link>);
    loop {
        let link = worker.as_ref().map_or(stop, |link| link.0.as_fd());
        match (readable([stop, link, listener.as_fd()], None)?, &worker) {
            ([true, ..], _) => return Ok(()),
            // First, so that the next worker gets the last one's last word.
            ([_, true, _], Some(link)) => {
                if let Err(error) = store.hear(link) {
                    let parcels = store.0.len();
                    match error.kind() {
                        io::ErrorKind::UnexpectedEof => tracing::info!(parcels, "the daemon left"),
                        _ => tracing::warn!(parcels, "hanging up on the daemon: {error}"),
                    }
                    worker = None;
                }
            }
            ([.., true], _) => match accept(&listener) {
                Ok(link) if worker.is_some() => drop(link.try_say(Kind::BUSY)),
                Ok(link) => worker = store.give(&link).ok().map(|()| link),
                Err(error) => {
                    tracing::warn!("refused a connection: {error}");
                    std::thread::sleep(PAUSE);
                }
            },
            _ => {}
        }
    }
}

fn listen(path: &Path) -> io::Result<OwnedFd> {
    // An earlier keeper's. If it cannot be removed, binding says so.
    let _ = fs::remove_file(path);
    let listener = wire::socket()?;
    rustix::net::bind(&listener, &SocketAddrUnix::new(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    rustix::net::listen(&listener, 16)?;
    Ok(listener)
}

fn accept(listener: &OwnedFd) -> io::Result<Link> {
    Link::with_own_user(rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?)
}
