//! Who the plugin is: CSI's Identity service, and the kubelet's Registration service.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use larder_proto::layout::DRIVER_NAME;
use larder_proto::{csi, registration};
use tonic::{Request, Response, Status};
use tracing::{error, info};

pub struct Identity {
    endpoint: String,
    registered: AtomicBool,
}

impl Identity {
    pub fn new(csi_socket: &Path) -> Self {
        Self {
            endpoint: csi_socket.to_string_lossy().into_owned(),
            registered: AtomicBool::new(false),
        }
    }

    pub fn set_registered(&self, registered: bool) {
        self.registered.store(registered, Ordering::Relaxed);
    }
}

#[tonic::async_trait]
impl csi::identity_server::Identity for Identity {
    async fn get_plugin_info(
        &self,
        _: Request<csi::GetPluginInfoRequest>,
    ) -> Result<Response<csi::GetPluginInfoResponse>, Status> {
        Ok(Response::new(csi::GetPluginInfoResponse {
            name: DRIVER_NAME.to_owned(),
            vendor_version: env!("CARGO_PKG_VERSION").to_owned(),
        }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<csi::GetPluginCapabilitiesRequest>,
    ) -> Result<Response<csi::GetPluginCapabilitiesResponse>, Status> {
        Ok(Response::new(csi::GetPluginCapabilitiesResponse {}))
    }

    /// Ready once the kubelet has accepted the plugin. The daemon does not count: unpublishing must
    /// go on without it.
    async fn probe(
        &self,
        _: Request<csi::ProbeRequest>,
    ) -> Result<Response<csi::ProbeResponse>, Status> {
        let value = self.registered.load(Ordering::Relaxed);
        Ok(Response::new(csi::ProbeResponse {
            ready: Some(csi::probe_response::Ready { value }),
        }))
    }
}

#[tonic::async_trait]
impl registration::registration_server::Registration for Identity {
    async fn get_info(
        &self,
        _: Request<registration::InfoRequest>,
    ) -> Result<Response<registration::PluginInfo>, Status> {
        Ok(Response::new(registration::PluginInfo {
            r#type: "CSIPlugin".to_owned(),
            name: DRIVER_NAME.to_owned(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<registration::RegistrationStatus>,
    ) -> Result<Response<registration::RegistrationStatusResponse>, Status> {
        let status = request.into_inner();
        self.set_registered(status.plugin_registered);
        if status.plugin_registered {
            info!("registered with the kubelet");
        } else {
            error!("the kubelet refused the plugin: {}", status.error);
        }
        Ok(Response::new(registration::RegistrationStatusResponse {}))
    }
}
