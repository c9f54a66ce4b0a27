//! Where each daemon listens, and which snapshots it reads or lately did. Pure.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use larder_proto::operator::{self as wire, FORMER_MOUNT_LIMIT, FORMER_MOUNT_TIME};
use prost::Message;

use crate::cache::ROLL_CALL;
use crate::region::GONE_AFTER;

/// The pods of a job start within about this long of each other.
const UNSETTLED_FOR: Duration = Duration::from_secs(20);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const MAX_SNAPSHOTS: usize = 65_536;
/// More than any real names take.
const MAX_SNAPSHOT_LEN: usize = 512;

#[derive(Default)]
pub struct Roll {
    daemons: HashMap<String, Daemon>,
    snapshots: HashMap<wire::Snapshot, Readers>,
    first_heard: Option<Instant>,
    swept: Option<Instant>,
}

struct Daemon {
    /// None until the API server has confirmed it.
    address: Option<SocketAddr>,
    wants_peers: bool,
    heard: Instant,
}

struct Readers {
    /// Until when each one counts.
    nodes: BTreeMap<String, Instant>,
    changed: Instant,
}

impl Roll {
    pub fn heard(
        &mut self,
        node: &str,
        address: Option<SocketAddr>,
        report: &wire::SyncRequest,
        now: Instant,
    ) {
        self.first_heard.get_or_insert(now);
        let daemon = Daemon {
            address,
            wants_peers: report.peering.is_some(),
            heard: now,
        };
        self.daemons.insert(node.to_owned(), daemon);
        if let Some(peering) = &report.peering {
            for snapshot in report.snapshots() {
                self.reads(node, snapshot, now);
            }
            for former in peering.former_mounts.iter().take(FORMER_MOUNT_LIMIT) {
                let left =
                    FORMER_MOUNT_TIME.checked_sub(Duration::from_secs(former.seconds_ago.into()));
                if let Some((snapshot, left)) = former.snapshot.as_ref().zip(left) {
                    self.count(node, snapshot, now + left, now);
                }
            }
        }
        if self.swept.is_none_or(|at| now >= at + SWEEP_EVERY) {
            self.sweep(now);
        }
    }

    /// It counts for a while after its last word of it: a daemon that restarts keeps its place.
    pub fn reads(&mut self, node: &str, snapshot: &wire::Snapshot, now: Instant) {
        self.count(node, snapshot, now + FORMER_MOUNT_TIME, now);
    }

    fn count(&mut self, node: &str, snapshot: &wire::Snapshot, until: Instant, now: Instant) {
        let has_room =
            self.snapshots.len() < MAX_SNAPSHOTS && snapshot.encoded_len() <= MAX_SNAPSHOT_LEN;
        if !has_room && !self.snapshots.contains_key(snapshot) {
            return;
        }
        let readers = self.snapshots.entry(snapshot.clone()).or_insert(Readers {
            nodes: BTreeMap::new(),
            changed: now,
        });
        let known = readers.nodes.entry(node.to_owned()).or_insert_with(|| {
            readers.changed = now;
            until
        });
        *known = until.max(*known);
    }

    fn sweep(&mut self, now: Instant) {
        self.swept = Some(now);
        self.daemons.retain(|_, it| now < it.heard + GONE_AFTER);
        self.snapshots.retain(|_, readers| {
            readers.nodes.retain(|_, until| now < *until);
            !readers.nodes.is_empty()
        });
    }

    pub fn address(&self, node: &str) -> Option<SocketAddr> {
        self.daemons.get(node)?.address
    }

    /// Its daemon has reported, and is an older one or has peers turned off.
    pub fn stands_alone(&self, node: &str) -> bool {
        self.daemons.get(node).is_some_and(|it| !it.wants_peers)
    }

    /// By name, and of all Regions.
    pub fn readers(&self, snapshot: &wire::Snapshot) -> impl Iterator<Item = &str> {
        let readers = self.snapshots.get(snapshot).into_iter();
        readers.flat_map(|it| it.nodes.keys().map(String::as_str))
    }

    /// A node has just joined it, so more may follow.
    pub fn is_unsettled(&self, snapshot: &wire::Snapshot, now: Instant) -> bool {
        let readers = self.snapshots.get(snapshot);
        readers.is_some_and(|it| now < it.changed + UNSETTLED_FOR)
    }

    /// Running daemons may not have found this leader yet.
    pub fn is_new(&self, now: Instant) -> bool {
        self.first_heard.is_none_or(|at| now < at + ROLL_CALL)
    }
}
