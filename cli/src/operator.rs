//! `larder operator`: the controller of Larder's resources, which the Helm chart runs.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use larder_operator::{Config, HostPath, Metrics, Options, Policy, RegionFields};
use prometheus_client::registry::Registry;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace that Larder is installed in
    #[arg(long, value_name = "NAME")]
    namespace: String,

    /// The start of the names of the chart's objects, as in PREFIX-operator
    #[arg(long, value_name = "PREFIX")]
    name_prefix: String,

    /// This pod's name, which identifies it in the election
    #[arg(long, value_name = "NAME")]
    pod_name: String,

    /// This pod's address, where nodes and other replicas reach it
    #[arg(long)]
    ip: IpAddr,

    /// The port of the gRPC service
    #[arg(long, default_value_t = 7443)]
    port: u16,

    /// The folder that keeps snapshot indexes
    #[arg(long, value_name = "DIR")]
    catalog_dir: PathBuf,

    /// Let this namespace's Datasets use Larder's own cloud identity (repeatable)
    #[arg(long, value_name = "NAMESPACE")]
    allow_ambient_identity: Vec<String>,

    /// Let this namespace also write with that identity (repeatable, or joined by ",")
    #[arg(
        long,
        env = "LARDER_AMBIENT_WRITES",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    allow_ambient_writes: Vec<String>,

    /// Let a namespace's file:// sources lie under a folder (repeatable)
    #[arg(long, value_name = "NAMESPACE=DIR")]
    allow_host_path: Vec<HostPath>,

    /// Let a Region's file:// store lie under this folder (repeatable, or joined by ":")
    #[arg(
        long,
        env = "LARDER_STORE_PATHS",
        value_name = "DIR",
        value_delimiter = ':'
    )]
    store_path: Vec<PathBuf>,

    /// Make the Region "default", and set these fields of its spec
    #[arg(long, env = "LARDER_DEFAULT_REGION", value_name = "JSON")]
    default_region: Option<RegionFields>,

    /// The container's memory limit. Listings and indexes stay within it [default: 4Gi]
    #[arg(long, env = "LARDER_MEMORY_LIMIT", value_name = "SIZE")]
    memory_limit: Option<larder_core::ByteSize>,

    /// Serve /metrics and /healthz at this address
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut registry = Registry::default();
    let metrics = Metrics::register(&mut registry);
    if let Some(address) = args.metrics {
        crate::metrics::serve(address, registry).await?;
    }
    let config = Config {
        namespace: args.namespace,
        release: args.name_prefix,
        pod_name: args.pod_name,
        address: SocketAddr::new(args.ip, args.port),
        catalog_dir: args.catalog_dir,
        policy: Policy {
            ambient_identity_namespaces: args.allow_ambient_identity,
            host_paths: args.allow_host_path,
        },
    };
    let mut options = Options::default();
    options.store_paths = args.store_path;
    options.ambient_write_namespaces = args.allow_ambient_writes;
    options.default_region = args.default_region;
    options.memory_limit = args.memory_limit;
    Ok(larder_operator::run_with(config, options, metrics, crate::terminated()).await?)
}
