//! `larder keeper`: holds a node's mounts while its daemon's pod restarts.

use std::path::PathBuf;

use anyhow::anyhow;
use larder_proto::layout::KubeletDir;

#[derive(clap::Args)]
pub struct Args {
    /// The kubelet's --root-dir
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let socket = KubeletDir::new(&args.kubelet_dir).keeper_socket();
    larder_keeper::keep(&socket).map_err(|error| {
        anyhow!("cannot serve at {socket:?}: {error}. Check --kubelet-dir, and run as root.")
    })
}
