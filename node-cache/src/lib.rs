//! The node daemon: FUSE, the read path and the local tiers.

mod error;
mod fs;
pub mod fuse;
mod mapped;
mod metrics;
mod node;
mod read;
pub mod service;
mod store_metrics;
mod tier;

pub use error::Error;
pub use mapped::map_index;
pub use node::{Mount, MountSpec, Node, NodeConfig};
pub use read::{Homes, Hydration, LocalTier, Problem, Progress, Regional, StoreAccess, Work};
