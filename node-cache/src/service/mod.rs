//! The daemon in Kubernetes: mounts snapshots for the CSI plugin, as the operator resolves them, and
//! carries out its Plan. Reads never wait for the operator, so mounted jobs go on without it.

mod doctor;
mod duties;
mod error;
mod indexes;
mod job;
mod operator;
mod peers;
mod prepare;
mod shared_mount;
mod shelves;
mod sources;
mod store;
mod sync;
mod table;
mod tasks;
#[cfg(test)]
mod tests;
mod tiers;
mod volumes;

use std::fs::{self, DirBuilder};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use larder_proto::daemon::daemon_server::DaemonServer;
use larder_proto::daemon::doctor_server::DoctorServer;
use larder_proto::layout::KubeletDir;
use larder_proto::mount_point;
use larder_proto::socket::SocketFile;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tracing::{info, warn};

use self::duties::Duties;
pub use self::error::Error;
use self::indexes::Indexes;
use self::operator::Operator;
pub use self::operator::OperatorConfig;
use self::peers::Peers;
use self::shelves::Shelves;
use self::sources::Sources;
use self::sync::Outbox;
use self::volumes::Volumes;
use crate::Node;

pub struct ServiceConfig {
    pub kubelet: KubeletDir,
    /// The folder that the [`Node`] was opened on. Its lock shows that no other daemon runs here.
    pub cache_dir: PathBuf,
    pub operator: OperatorConfig,
}

/// What every part of the service works with.
struct Context {
    node: Node,
    operator: Operator,
    indexes: Indexes,
    sources: Sources,
    shelves: Shelves,
    outbox: Outbox,
    /// Unset while peers are turned off.
    peers: OnceLock<Peers>,
    mounts_dir: PathBuf,
}

pub struct Service {
    context: Arc<Context>,
    socket: SocketFile,
    listener: UnixListener,
    operator_connected: Gauge,
}

impl Service {
    /// Clears what an earlier daemon left mounted, and opens the socket for the CSI plugin.
    pub fn open(config: ServiceConfig, node: Node, registry: &mut Registry) -> Result<Self, Error> {
        let mounts_dir = config.kubelet.mounts();
        clear(&mounts_dir).map_err(Error::file(&mounts_dir))?;
        let context = Arc::new(Context {
            node,
            operator: Operator::new(config.operator)?,
            indexes: Indexes::open(config.cache_dir.join("indexes"))?,
            sources: Sources::default(),
            shelves: Shelves::default(),
            outbox: Outbox::default(),
            peers: OnceLock::new(),
            mounts_dir,
        });
        let path = config.kubelet.daemon_socket();
        let (socket, listener) = SocketFile::bind(&path).map_err(Error::file(&path))?;
        let operator_connected = Gauge::default();
        registry.register(
            "larder_node_operator_connected",
            "1 if the operator answered the daemon's last report, or else 0",
            operator_connected.clone(),
        );
        Ok(Self {
            context,
            socket,
            listener,
            operator_connected,
        })
    }

    /// Shares blocks with the nodes that the operator names. `address` has the pod's own IP, and
    /// `name` is the Node's. Only the first call counts.
    pub async fn serve_peers(&self, address: SocketAddr, name: &str) -> Result<(), Error> {
        let peers = Peers::start(&self.context.node, address, name).await?;
        self.context.peers.get_or_init(|| peers);
        Ok(())
    }

    /// Serves until `stop`, and then unmounts all that it mounted.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let volumes = Volumes::new(self.context.clone());
        let duties = Duties::new(self.context.clone());
        let doctor = doctor::Doctor {
            context: self.context.clone(),
            operator_connected: self.operator_connected.clone(),
        };
        let server = Server::builder()
            .add_service(DaemonServer::new(volumes.clone()))
            .add_service(DoctorServer::new(doctor))
            .serve_with_incoming(UnixListenerStream::new(self.listener));
        info!("serving the CSI plugin");
        let result = tokio::select! {
            result = server => result.map_err(|cause| Error::Serve(cause.to_string())),
            never = volumes.reconcile() => match never {},
            never = duties.run() => match never {},
            never = sync::run(&self.context, &volumes, &duties, &self.operator_connected) => match never {},
            () = stop => Ok(()),
        };
        drop((self.socket, duties));
        volumes.close().await;
        self.context.node.settle().await;
        result
    }
}

/// Leaves `mounts_dir` empty, and closed to the node's other users: the mounts in it are open to all.
fn clear(mounts_dir: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(mounts_dir)?;
    for entry in fs::read_dir(mounts_dir)? {
        let path = entry?.path();
        match mount_point::remove(&path) {
            Ok(()) => info!(?path, "cleared a mount of an earlier daemon"),
            Err(error) => warn!(?path, "cannot clear a mount of an earlier daemon: {error}"),
        }
    }
    Ok(())
}
