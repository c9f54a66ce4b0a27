//! What the operator and a daemon must agree on about who reads a snapshot.

use std::time::Duration;

use crate::operator::{Snapshot, SyncRequest};

/// How long a node stays a home of a snapshot that it has unmounted. It still serves what it holds.
pub const FORMER_MOUNT_TIME: Duration = Duration::from_secs(600);
/// The most that one report names.
pub const FORMER_MOUNT_LIMIT: usize = 256;

impl SyncRequest {
    /// Those that are mounted or linger.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        let mounted = self.mounts.iter().flat_map(|mount| &mount.snapshot);
        mounted.chain(&self.lingering)
    }
}
