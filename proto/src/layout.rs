//! Where the kubelet, the CSI plugin and the daemon meet in a node's file system. The chart mounts
//! these folders at the same paths in Larder's containers, so a path means the same to all three.

use std::path::PathBuf;

pub const DRIVER_NAME: &str = "csi.larder.dev";

/// The kubelet's `--root-dir`.
#[derive(Clone, Debug)]
pub struct KubeletDir(PathBuf);

impl KubeletDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Holds a folder for each pod, named after its uid, and in those the volumes' targets.
    pub fn pods(&self) -> PathBuf {
        self.0.join("pods")
    }

    /// Larder's own folder.
    pub fn plugin(&self) -> PathBuf {
        self.0.join("plugins").join(DRIVER_NAME)
    }

    /// Holds the daemon's FUSE mounts.
    pub fn mounts(&self) -> PathBuf {
        self.plugin().join("mounts")
    }

    pub fn csi_socket(&self) -> PathBuf {
        self.plugin().join("csi.sock")
    }

    pub fn daemon_socket(&self) -> PathBuf {
        self.plugin().join("daemon.sock")
    }

    /// In a folder of its own, which is all that the keeper's pod mounts.
    pub fn keeper_socket(&self) -> PathBuf {
        self.plugin().join("keeper/keeper.sock")
    }

    /// The kubelet watches this socket's folder, and scans it when it starts.
    pub fn registration_socket(&self) -> PathBuf {
        self.0
            .join("plugins_registry")
            .join(format!("{DRIVER_NAME}-reg.sock"))
    }
}
