//! A socket that the kubelet dials. It comes back if its file is removed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures::{Stream, stream};
use larder_proto::socket::SocketFile;
use tokio::io::DuplexStream;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Interval, MissedTickBehavior, interval};
use tracing::warn;

use crate::authority;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Listener {
    path: PathBuf,
    file: SocketFile,
    socket: UnixListener,
    checks: Interval,
    on_loss: Box<dyn Fn() + Send>,
}

impl Listener {
    /// `on_loss` runs when the file is found gone, before it is made again.
    pub fn bind(path: PathBuf, on_loss: impl Fn() + Send + 'static) -> io::Result<Self> {
        let (file, socket) = SocketFile::bind(&path)?;
        let mut checks = interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            path,
            file,
            socket,
            checks,
            on_loss: Box::new(on_loss),
        })
    }

    pub fn connections(self) -> impl Stream<Item = io::Result<DuplexStream>> {
        stream::unfold(self, |mut listener| async {
            let connection = authority::mend(listener.accept().await);
            Some((Ok(connection), listener))
        })
    }

    async fn accept(&mut self) -> UnixStream {
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((connection, _)) => return connection,
                    Err(error) => {
                        warn!(path = ?self.path, "cannot accept a connection: {error}");
                        self.checks.tick().await;
                    }
                },
                _ = self.checks.tick() => self.restore(),
            }
        }
    }

    fn restore(&mut self) {
        if self.file.is_intact() {
            return;
        }
        (self.on_loss)();
        match SocketFile::bind(&self.path) {
            Ok((file, socket)) => {
                warn!(path = ?self.path, "the socket was removed, and is back");
                (self.file, self.socket) = (file, socket);
            }
            Err(error) => warn!(path = ?self.path, "cannot restore the socket: {error}"),
        }
    }
}
