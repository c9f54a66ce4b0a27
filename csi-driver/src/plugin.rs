//! The plugin's life: serving its two sockets, and checking from outside that it does.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use larder_proto::csi::ProbeRequest;
use larder_proto::csi::identity_client::IdentityClient;
use larder_proto::csi::identity_server::IdentityServer;
use larder_proto::csi::node_server::NodeServer;
use larder_proto::layout::KubeletDir;
use larder_proto::registration::InfoRequest;
use larder_proto::registration::registration_client::RegistrationClient;
use larder_proto::registration::registration_server::RegistrationServer;
use larder_proto::socket;
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::transport::Server;
use tracing::info;

use crate::identity::Identity;
use crate::listener::Listener;
use crate::node::NodeService;

const LOCK_RETRY: Duration = Duration::from_millis(200);
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Config {
    pub node_name: String,
    pub kubelet: KubeletDir,
}

#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("cannot use {path:?}: {cause}. Run as root, with --kubelet-dir the kubelet's folder.")]
    Path { path: PathBuf, cause: io::Error },
    #[error("the gRPC server failed")]
    Serve(#[from] tonic::transport::Error),
    #[error("no plugin answers at {0:?}. Its log says why.")]
    NoAnswer(PathBuf),
    #[error(
        "the kubelet has not accepted the plugin. Check that the chart's node.kubeletDir is the \
         kubelet's --root-dir."
    )]
    NotRegistered,
}

fn unusable(path: PathBuf) -> impl FnOnce(io::Error) -> PluginError {
    |cause| PluginError::Path { path, cause }
}

/// Serves until it is dropped, which removes the sockets and so unregisters the driver. A kubelet
/// that starts, or starts again, finds the registration socket by itself.
pub async fn serve(Config { node_name, kubelet }: Config) -> Result<(), PluginError> {
    let path = kubelet.plugin().join("csi.lock");
    let _lock = be_alone(&path).await.map_err(unusable(path))?;
    let identity = Arc::new(Identity::new(&kubelet.csi_socket()));

    // This one first: the kubelet calls NodeGetInfo as soon as it sees the other.
    let path = kubelet.csi_socket();
    let listener = Listener::bind(path.clone(), || ()).map_err(unusable(path))?;
    let csi = Server::builder()
        .add_service(IdentityServer::from_arc(identity.clone()))
        .add_service(NodeServer::new(NodeService::new(node_name, &kubelet)))
        .serve_with_incoming(listener.connections());

    let path = kubelet.registration_socket();
    let service = RegistrationServer::from_arc(identity.clone());
    let listener = Listener::bind(path.clone(), move || identity.set_registered(false))
        .map_err(unusable(path))?;
    let registration = Server::builder()
        .add_service(service)
        .serve_with_incoming(listener.connections());

    info!("waiting for the kubelet to register the plugin");
    tokio::try_join!(csi, registration)?;
    Ok(())
}

/// Waits for the previous plugin to leave. If it left later, it would unregister this one.
async fn be_alone(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    let mut is_announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if is_announced => sleep(LOCK_RETRY).await,
            Err(TryLockError::WouldBlock) => {
                info!("waiting for the previous plugin on this node to end");
                is_announced = true;
            }
        }
    }
}

/// Passes if a plugin answers on both sockets, and the kubelet has accepted it.
pub async fn check(kubelet: &KubeletDir) -> Result<(), PluginError> {
    let path = kubelet.registration_socket();
    let mut registration = RegistrationClient::new(socket::channel(&path));
    answer(path, registration.get_info(InfoRequest {})).await?;

    let path = kubelet.csi_socket();
    let mut identity = IdentityClient::new(socket::channel(&path));
    let probe = answer(path, identity.probe(ProbeRequest {})).await?;
    match probe.into_inner().ready {
        Some(ready) if ready.value => Ok(()),
        _ => Err(PluginError::NotRegistered),
    }
}

async fn answer<T>(
    socket: PathBuf,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, PluginError> {
    match timeout(CHECK_TIMEOUT, call).await {
        Ok(Ok(answer)) => Ok(answer),
        _ => Err(PluginError::NoAnswer(socket)),
    }
}
