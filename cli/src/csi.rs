//! `larder csi`: the CSI node plugin.

use std::path::PathBuf;

use larder_csi_driver::Config;
use larder_proto::layout::KubeletDir;

#[derive(clap::Args)]
pub struct Args {
    /// The name of this Kubernetes node
    #[arg(long, value_name = "NAME", required_unless_present = "check")]
    node_name: Option<String>,

    /// The kubelet's --root-dir
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,

    /// Only check that a running plugin answers, and that the kubelet has accepted it
    #[arg(long, conflicts_with = "node_name")]
    check: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let kubelet = KubeletDir::new(args.kubelet_dir);
    let Some(node_name) = args.node_name else {
        return Ok(larder_csi_driver::check(&kubelet).await?);
    };
    tokio::select! {
        result = larder_csi_driver::serve(Config { node_name, kubelet }) => Ok(result?),
        () = crate::terminated() => Ok(()),
    }
}
