//! Peers as a daemon meets them, with the real controllers.

use larder_peer::Trust;

use super::warming::{cluster_to_warm, eventually, idle, lead};
use super::*;

/// The daemon of the node `nN`, whose pod has the IP 127.0.0.N.
pub struct Daemon {
    node: String,
    trust: Trust,
    pub report: wire::SyncRequest,
}

impl Daemon {
    pub fn new(cluster: &Cluster, number: u8) -> Self {
        let (node, ip) = (format!("n{number}"), format!("127.0.0.{number}"));
        let pod = json!({"metadata": {}, "status": {"podIPs": [{"ip": ip}]}});
        cluster.put(&format!("/api/v1/namespaces/test/pods/{node}"), pod);
        let (trust, mut report) = (Trust::pending(), idle());
        report.peering = Some(wire::Peering {
            address: format!("{ip}:7444"),
            public_key: trust.public_key().unwrap(),
            ..Default::default()
        });
        Self {
            node,
            trust,
            report,
        }
    }

    fn peering(&mut self) -> &mut wire::Peering {
        self.report.peering.as_mut().unwrap()
    }

    pub async fn sync(&self, leader: &Leader) -> wire::SyncResponse {
        leader.sync(&self.node, self.report.clone()).await
    }

    async fn planned(&self, leader: &Leader) -> (wire::Plan, wire::SyncResponse) {
        eventually(async || {
            let answer = self.sync(leader).await;
            Some((answer.plan.clone()?, answer))
        })
        .await
    }
}

/// The names in each group of the first snapshot, in order.
fn homes(peers: &wire::Peers) -> Vec<Vec<&str>> {
    let names = |group: u32| {
        let places = peers.groups[group as usize].nodes.iter();
        Vec::from_iter(places.map(|&place| peers.nodes[place as usize].name.as_str()))
    };
    let homes = &peers.snapshots[0];
    let groups = homes.caches.iter().map(|it| it.holders);
    groups.chain([homes.readers]).map(names).collect()
}

#[tokio::test]
async fn a_daemon_gets_one_certificate_and_is_a_peer_only_at_its_pods_own_address() {
    let index = index(100);
    let cluster = cluster_to_warm(&index, json!({}));
    let (leader, _controllers) = lead(&cluster, &[&index]).await;
    let mut daemon = Daemon::new(&cluster, 2);
    leader.sync("n1", idle()).await;

    let (plan, answer) = daemon.planned(&leader).await;
    let (peers, it) = (plan.peers.unwrap(), answer.certificate.unwrap());
    assert_eq!((&*it.realm, &*peers.zone), ("default", "zone-n2"));
    let installed = daemon.trust.install(&it.authority_pem, &it.pem, &it.realm);
    installed.unwrap();

    daemon.peering().receipt = it.receipt;
    daemon.peering().peers_digest.clone_from(&peers.digest);
    let (plan, answer) = daemon.planned(&leader).await;
    let unchanged = wire::Peers {
        digest: peers.digest,
        ..Default::default()
    };
    assert_eq!((plan.peers, answer.certificate), (Some(unchanged), None));
    assert_eq!(answer.next_sync_seconds, 5);

    daemon.peering().receipt = None;
    for address in ["127.0.0.9:7444", "somewhere"] {
        daemon.peering().address = address.to_owned();
        let (plan, answer) = daemon.planned(&leader).await;
        assert_eq!((plan.peers, answer.certificate), (None, None));
    }
    let older = leader.sync("n1", idle()).await;
    assert_eq!((older.plan.unwrap().peers, older.certificate), (None, None));
}

#[tokio::test]
async fn a_node_is_a_home_from_its_resolve_on_and_a_caches_holders_come_first() {
    let index = index(100);
    let cluster = cluster_to_warm(&index, json!({}));
    let (leader, _controllers) = lead(&cluster, &[&index]).await;
    let (first, mut second) = (Daemon::new(&cluster, 1), Daemon::new(&cluster, 2));
    second.report.lingering.extend(snapshot(&index));
    second.sync(&leader).await;
    let tasked = eventually(async || {
        let (plan, _) = first.planned(&leader).await;
        plan.peers.filter(|_| !plan.tasks.is_empty())
    });
    assert_eq!(homes(&tasked.await), [["n1"], ["n2"]]);

    let reader = pod(&cluster, "team", "reader", json!({}));
    let peers = leader.resolve("n1", &reader).await.unwrap().peers.unwrap();

    assert_eq!(homes(&peers), [vec!["n1"], vec!["n1", "n2"]]);
    assert_eq!(peers.nodes[1].address, "127.0.0.2:7444");
    let told = second.planned(&leader).await.0.peers.unwrap();
    assert_eq!(homes(&told), homes(&peers));
    second.peering().peers_digest = told.digest;
    assert_eq!(second.sync(&leader).await.next_sync_seconds, 1);
}

#[tokio::test]
async fn a_new_leader_says_that_its_homes_are_partial_until_every_member_has_reported() {
    let index = index(100);
    let cluster = cluster_to_warm(&index, json!({}));
    let cache = (*cluster.caches().state()[0]).clone();
    cluster.tell_caches(kube::runtime::watcher::Event::Delete(cache));
    let (leader, _controllers) = lead(&cluster, &[&index]).await;
    let (mut first, mut second) = (Daemon::new(&cluster, 1), Daemon::new(&cluster, 2));
    first.report.lingering.extend(snapshot(&index));
    second.peering().former_mounts.push(wire::FormerMount {
        snapshot: snapshot(&index),
        seconds_ago: 60,
    });

    assert!(first.planned(&leader).await.0.peers.unwrap().is_partial);

    second.sync(&leader).await;
    let peers = first.planned(&leader).await.0.peers.unwrap();
    assert!(!peers.is_partial);
    assert_eq!(homes(&peers), [["n1", "n2"]]);
}
