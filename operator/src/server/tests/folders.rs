//! Live folders as daemons meet them, with the real controllers.

use larder_crds::WRITES_FINALIZER;
use tokio::task::JoinSet;

use super::peers::Daemon;
use super::warming::{cluster_to_warm, eventually, lead};
use super::*;
use crate::folder;

const VAULT: &str = "/api/v1/namespaces/test/secrets/vault";

fn live_cluster(durability: &str) -> Cluster {
    let cluster = cluster_to_warm(&index(1), json!({}));
    cluster.change_dataset(|dataset| {
        dataset["spec"]["access"] = json!("ReadWrite");
        dataset["spec"]["write"] = json!({"durability": durability});
    });
    cluster.put(VAULT, json!({"metadata": {"name": "vault"}}));
    cluster
}

async fn lead_folders(cluster: &Cluster) -> (Leader, JoinSet<()>) {
    let (leader, mut tasks) = lead(cluster, &[]).await;
    let cx = leader.cx.clone();
    tasks.spawn(async move { match folder::run(&cx, ("test", "vault".into())).await {} });
    (leader, tasks)
}

impl Daemon {
    fn has(&mut self, folder: Option<wire::FolderReport>) {
        self.report.folders = Some(wire::FolderReports {
            folders: folder.into_iter().collect(),
            is_complete: true,
        });
    }

    async fn roster_of(&self, leader: &Leader, members: usize) -> wire::Roster {
        eventually(async || {
            let roster = self.sync(leader).await.folders.pop()?.roster;
            roster.filter(|roster| roster.members.len() == members)
        })
        .await
    }
}

fn open(member: u64, pods: &[wire::Pod]) -> wire::FolderReport {
    wire::FolderReport {
        dataset: Some(to_wire(&dataset())),
        member: Some(member),
        pods: pods.to_vec(),
        ..Default::default()
    }
}

#[tokio::test]
async fn two_leaders_give_out_only_the_stored_roster_and_only_a_chosen_spare_gets_keys() {
    let cluster = live_cluster("Peer");
    let (first, second) = tokio::join!(lead_folders(&cluster), lead_folders(&cluster));
    let (leader, other) = (&first.0, &second.0);
    let writer = pod(&cluster, "team", "writer", json!({}));
    let refusal = leader.resolve("n1", &writer).await.unwrap_err();
    assert!(refusal.message().contains("cannot write"), "{refusal}");
    let [mut one, mut two] = [1, 2].map(|number| Daemon::new(&cluster, number));
    two.has(Some(open(2, std::slice::from_ref(&writer))));
    assert_eq!(two.sync(leader).await.grants, []);
    two.has(None);
    two.sync(leader).await;

    one.has(Some(open(1, &[writer])));
    let told = tokio::join!(one.roster_of(leader, 1), one.roster_of(other, 1));
    let stored = cluster.dataset();
    assert_eq!((told.0.epoch, &told.0), (1, &told.1));
    assert_eq!(told.0, folder::roster_of(&stored).into());
    assert_eq!(stored.metadata.finalizers.unwrap(), [WRITES_FINALIZER]);

    let is_asked = |it: &wire::SyncResponse| it.folders.iter().any(|it| it.is_spare);
    let asked = eventually(async || Some(two.sync(leader).await).filter(is_asked)).await;
    assert_eq!(asked.grants.len(), 1);
    two.has(Some(open(2, &[])));
    let roster = two.roster_of(leader, 2).await;
    assert_eq!((roster.epoch, roster.coordinator), (1, 1));
    assert_eq!(roster.members[1].address, "127.0.0.2:7444");
}

#[tokio::test]
async fn a_member_gets_its_keys_after_its_pod_its_secret_and_the_leader_are_gone() {
    let cluster = live_cluster("Node");
    let (leader, tasks) = lead_folders(&cluster).await;
    let mut daemon = Daemon::new(&cluster, 1);
    daemon.has(Some(open(1, &[pod(&cluster, "team", "writer", json!({}))])));
    daemon.roster_of(&leader, 1).await;
    cluster
        .change_dataset(|it| it["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z"));
    let kept = || cluster.get(VAULT).unwrap()["data"].get("uid-1").cloned();
    eventually(async || kept()).await;
    drop((leader, tasks));
    cluster.change_dataset(|it| it["spec"]["source"]["secretRef"]["name"] = json!("deleted"));

    let (leader, _tasks) = lead_folders(&cluster).await;
    let mut found_on_disk = wire::FolderReport::default();
    found_on_disk.dataset.get_or_insert_default().uid = "uid-1".into();
    daemon.has(Some(found_on_disk));
    let grant = eventually(async || daemon.sync(&leader).await.grants.pop()).await;
    assert_eq!(grant.credentials.unwrap().keys["KEY"], "one");

    daemon.has(Some(wire::FolderReport {
        is_leaving: true,
        ..open(1, &[])
    }));
    assert_eq!(daemon.roster_of(&leader, 0).await.lost, [0; 0]);
    let is_free = || cluster.dataset().metadata.finalizers.unwrap().is_empty();
    eventually(async || (is_free() && kept().is_none()).then_some(())).await;
}
