//! The one binary: each part of Larder is a subcommand.

mod adopt;
mod csi;
mod metrics;
mod mount;
mod node;
mod operator;
mod prefetch;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use tracing::level_filters::LevelFilter;

use crate::signals::terminated;

/// It reuses download buffers, where the system allocator would map and fault in each one afresh.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A thread that is stuck on a dead disk or mount must not keep the process alive.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(1);

#[derive(Parser)]
#[command(name = "larder", version, about)]
struct Cli {
    /// How much to log: off, error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        env = "LARDER_LOG",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Mount a snapshot of a bucket, without Kubernetes. SIGTERM or Ctrl-C unmounts
    Mount(mount::Args),
    /// Cache files or folders of any Larder mount now. It needs no privilege, so it works in a pod
    Prefetch(prefetch::Args),
    /// Run the controller of Datasets. The Helm chart starts it
    Operator(operator::Args),
    /// Run a Kubernetes node's daemon. The Helm chart starts it
    Node(node::Args),
    /// Run a Kubernetes node's CSI plugin. The Helm chart starts it
    Csi(csi::Args),
    /// Give new store folders to the operator's user. The Helm chart starts it
    #[command(hide = true)]
    Adopt(adopt::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    log_to_stderr(cli.log_level);
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("larder: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Mount(args) => mount::run(args).await,
            Command::Prefetch(args) => prefetch::run(args).await,
            Command::Operator(args) => operator::run(args).await,
            Command::Node(args) => node::run(args).await,
            Command::Csi(args) => csi::run(args).await,
            Command::Adopt(args) => {
                adopt::run(&args);
                Ok(())
            }
        }
    });
    runtime.shutdown_timeout(SHUTDOWN_LIMIT);
    result
}

/// Libraries stay at `warn`: their debug output can hold credentials.
fn log_to_stderr(level: LevelFilter) {
    use tracing_subscriber::prelude::*;
    let filter = tracing_subscriber::filter::Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("larder", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(!std::io::stderr().is_terminal());
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}
