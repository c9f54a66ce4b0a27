//! The peers' part of a call: where a daemon listens, its certificate, and its snapshots' homes.

use std::net::SocketAddr;
use std::time::Instant;

use jiff::Timestamp;
use kube::ResourceExt;
use larder_proto::operator as wire;
use prost::Message;
use tonic::Status;

use super::Service;
use super::auth::Node;
use crate::context::{Context, uid};
use crate::peers::{Holding, describe};

impl Service {
    /// A node's word is enough for what it reads: that gives it no credentials, and a new leader
    /// could not check what has been unmounted.
    pub(super) async fn note_peering(
        &self,
        node: &Node,
        report: &wire::SyncRequest,
    ) -> Result<(), Status> {
        let claimed = report.peering.as_ref().map(|it| it.address.parse());
        let mut address: Option<SocketAddr> = claimed.and_then(Result::ok);
        let known = self.cx.peers.read().address(node.name());
        if let Some(new) = address.filter(|_| address != known)
            && !self.auth.has_ip(node, new.ip()).await?
        {
            address = None;
        }
        let mut roll = self.cx.peers.write();
        roll.heard(node.name(), address, report, Instant::now());
        Ok(())
    }

    pub(super) fn certificate(
        &self,
        node: &str,
        peering: &wire::Peering,
    ) -> Option<wire::Certificate> {
        self.cx.peers.read().address(node)?;
        let realm = self.cx.regions.region_of(node)?.name_any();
        let renewed = self.signer.renew(node, &realm, peering, Timestamp::now());
        let warn = |error: &_| tracing::warn!(node, %error, "a daemon's key was not signed");
        renewed.inspect_err(warn).ok()?
    }
}

/// For the answer to a Resolve. The node counts from now on, so the next one to ask learns of it.
pub fn join(cx: &Context, node: &str, snapshot: &wire::Snapshot) -> Option<wire::Peers> {
    cx.peers.write().reads(node, snapshot, Instant::now());
    homes(cx, node, [snapshot].into_iter())
}

/// Completes a Plan. Returns whether the homes may change again soon.
pub fn add_to_plan(
    cx: &Context,
    node: &str,
    report: &wire::SyncRequest,
    plan: &mut wire::Plan,
) -> bool {
    let hydrated = plan.tasks.iter().flat_map(|task| &task.snapshot);
    let found = homes(cx, node, report.snapshots().chain(hydrated));
    let Some((mut peers, peering)) = found.zip(report.peering.as_ref()) else {
        return false;
    };
    let (roll, now) = (cx.peers.read(), Instant::now());
    let is_unsettled = report.snapshots().any(|it| roll.is_unsettled(it, now));
    drop(roll);
    let is_partial = peers.is_partial;
    let digest = blake3::hash(&peers.encode_to_vec()).as_bytes().to_vec();
    let is_news = digest != peering.peers_digest;
    if !is_news {
        peers = wire::Peers::default();
    }
    plan.peers = Some(wire::Peers { digest, ..peers });
    is_news || is_unsettled || is_partial
}

/// None for a node that is in no Region, or does not listen.
fn homes<'a>(
    cx: &Context,
    node: &str,
    snapshots: impl Iterator<Item = &'a wire::Snapshot>,
) -> Option<wire::Peers> {
    let region = cx.regions.region_of(node)?.name_any();
    let zone_of = |node: &str| cx.regions.zone_within(&region, node);
    // Before the roll is read, which hears of a daemon first.
    let has_unheard = cx.regions.has_unheard();
    let assignments = cx.caches.assignments();
    let kept = assignments.iter().flat_map(|all| all.iter());
    let holdings = kept.filter(|it| it.keep.is_some()).map(|it| Holding {
        dataset_uid: uid(&it.dataset),
        snapshot: it.shares.measure.snapshot,
        selection: &it.shares.measure.selection,
        nodes: &it.shares.spread.nodes,
    });
    let holdings: Vec<_> = holdings.collect();
    let snapshots: Vec<_> = snapshots.collect();
    let roll = cx.peers.read();
    roll.address(node)?;
    Some(wire::Peers {
        zone: zone_of(node)?,
        is_partial: assignments.is_none() || (has_unheard && roll.is_new(Instant::now())),
        ..describe(&roll, snapshots.into_iter(), &holdings, zone_of)
    })
}
