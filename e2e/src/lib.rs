//! What the end-to-end tests share. They act as a user does, through Helm, kubectl and pods, on
//! the cluster that `e2e/cluster` makes.

// Only tests use this crate, and a panic is how they fail.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bucket;
mod cache;
mod command;
mod dataset;
mod node;
mod pod;
mod region;
mod relay;
pub mod release;
mod team;
mod wait;

pub use bucket::{Bucket, Hashes};
pub use cache::Cache;
pub use command::{helm, kubectl};
pub use dataset::Dataset;
pub use node::{CONTROL_PLANE, FIRST, Node, Pool, SECOND, share};
pub use pod::{Pod, PodSpec};
pub use region::Region;
pub use relay::{Fault, Traffic};
pub use team::Team;
pub use wait::{eventually, require};
