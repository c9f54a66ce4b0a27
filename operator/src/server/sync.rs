//! A node's periodic report: it gets fresh credentials, and is asked for lost indexes.

use std::sync::Arc;
use std::time::Instant;

use larder_crds::Dataset;
use larder_proto::operator::{self as wire, problem::Kind};
use tonic::Status;

use super::auth::Node;
use super::{Service, grant};
use crate::catalog::Shelf;
use crate::context::uid;
use crate::events::Notice;
use crate::trouble::clip;

/// Well within the time that a recovery waits for offers.
const NEXT_SYNC_SECONDS: u32 = 5;
const MAX_PROBLEMS: usize = 64;

impl Service {
    pub(super) async fn sync_node(
        &self,
        node: &Node,
        request: wire::SyncRequest,
    ) -> Result<wire::SyncResponse, Status> {
        let mut grants = Vec::new();
        for mount in &request.mounts {
            let snapshot = mount.snapshot.clone().unwrap_or_default();
            let Some(dataset) = self.readable(node, &snapshot, &mount.pods).await? else {
                continue;
            };
            if let Ok(id) = snapshot.id.parse() {
                self.cx
                    .catalog
                    .touch(Shelf::of(&dataset).key(id), Instant::now());
            }
            let granted = |grant: &wire::Grant| grant.dataset == snapshot.dataset;
            if !grants.iter().any(granted)
                && let Ok(access) = self.cx.gate.open_recent(&dataset).await?
            {
                grants.push(grant(&dataset, access));
            }
        }
        for problem in request.problems.iter().take(MAX_PROBLEMS) {
            let snapshot = problem.snapshot.clone().unwrap_or_default();
            if let Some(dataset) = self.readable(node, &snapshot, &[]).await? {
                self.cx.events.publish(&dataset, notice(problem, node));
            }
        }
        let held = request.held_indexes.iter().filter_map(|id| id.parse().ok());
        let wanted = self.cx.recovery.ask(held, Instant::now());
        Ok(wire::SyncResponse {
            grants,
            wanted_indexes: wanted.iter().map(ToString::to_string).collect(),
            next_sync_seconds: NEXT_SYNC_SECONDS,
            ..Default::default()
        })
    }

    /// The snapshot's Dataset, if it still exists and the node has a right to it.
    pub(super) async fn readable(
        &self,
        node: &Node,
        snapshot: &wire::Snapshot,
        pods: &[wire::Pod],
    ) -> Result<Option<Arc<Dataset>>, Status> {
        let Some(named) = &snapshot.dataset else {
            return Ok(None);
        };
        match self.cx.cached(&named.namespace, &named.name) {
            Some(dataset) if uid(&dataset) == named.uid => Ok(self
                .auth
                .may_read(node, named, pods)
                .await?
                .then_some(dataset)),
            _ => Ok(None),
        }
    }
}

fn notice(problem: &wire::Problem, node: &Node) -> Notice {
    let (path, cause) = (clip(problem.path.clone(), 400), &problem.message);
    let id = problem
        .snapshot
        .as_ref()
        .map_or("", |snapshot| &snapshot.id);
    let failed = || format!("the node {} cannot read {path:?}: {cause}", node.name());
    match problem.kind() {
        // No node is named, so that a thousand which meet the same object make one event.
        Kind::ObjectChanged => Notice::warning(
            "ObjectChanged",
            format!(
                "the object {path:?} was overwritten or deleted after the snapshot {id} was \
                 taken, so reading it fails. Give the annotation larder.dev/refresh a new value, \
                 then start a new job."
            ),
        ),
        Kind::Denied => Notice::warning("ReadDenied", failed()),
        Kind::Unspecified => Notice::warning("ReadFailed", failed()),
    }
}
