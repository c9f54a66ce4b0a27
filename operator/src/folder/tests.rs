//! Rosters and statuses, for nodes that are described and a clock that is set.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use larder_core::live::roster::{Machine, MemberId};
use larder_crds::{DELETABLE, Dataset, Durability, UPLOADS_HEALTHY, Write, WriteStatus};
use larder_proto::operator as wire;

use super::company::Site;
use super::hearing::{Heard, Hearing, Report};
use super::plan::{Plan, plan};
use super::record::{roster_of, stored};
use super::silence::{Silences, Vigil};
use crate::fixtures::{at, live_dataset};

/// A node's Region is the part of its name before the dash. Those of "off" have no peers.
struct World {
    dataset: Dataset,
    /// Those that answer, with what they say of the folder.
    nodes: BTreeMap<&'static str, Option<wire::FolderReport>>,
    machine: Machine,
    hearing: Hearing,
    silences: Silences,
    vigil: Vigil,
    second: i64,
    events: Vec<String>,
}

fn mounting(id: u64, pending_bytes: u64) -> Option<wire::FolderReport> {
    Some(wire::FolderReport {
        member: Some(id),
        pods: vec![wire::Pod::default()],
        pending_bytes,
        ..Default::default()
    })
}

impl World {
    fn new(nodes: impl IntoIterator<Item = (&'static str, Option<wire::FolderReport>)>) -> Self {
        let now = Instant::now();
        let awake_since = now;
        Self {
            dataset: live_dataset(),
            nodes: nodes.into_iter().collect(),
            machine: Machine::Down,
            hearing: Hearing::default(),
            silences: Silences::default(),
            vigil: Vigil { awake_since, now },
            second: 0,
            events: Vec::new(),
        }
    }

    fn turn(&mut self) -> Plan {
        self.second += 1;
        self.vigil.now += Duration::from_secs(1);
        let (now, mut reports, mut sites) = (self.vigil.now, BTreeMap::new(), HashMap::new());
        for (name, report) in &self.nodes {
            let report = report
                .iter()
                .map(|it| Report::new(it, true, at(self.second)));
            let heard = Heard {
                at: now,
                wants_peers: !name.starts_with("off"),
                address: None,
                is_complete: true,
                folders: report.map(|it| ("uid-1".to_owned(), it)).collect(),
            };
            self.hearing.note(name, heard);
        }
        self.hearing.sweep(now);
        for (name, heard) in self.hearing.fresh(now) {
            reports.extend(heard.folders.values().map(|it| (name.clone(), it.clone())));
            let site = Site {
                name: name.clone(),
                region: name.split('-').next().map(str::to_owned),
                has_peers: heard.wants_peers,
                is_fit: true,
            };
            sites.insert(name.clone(), site);
        }
        let (roster, machine) = (roster_of(&self.dataset), |_: &str| Some(self.machine));
        let sight = (self.silences).sight(&roster, reports, &self.hearing, machine, self.vigil);
        let plan = plan(&self.dataset, &sight, &sites, at(self.second));
        self.dataset.status = Some(plan.status.clone());
        (self.events).extend(plan.notices.iter().map(|it| it.reason.clone()));
        plan
    }

    fn pass(&mut self, seconds: usize) {
        (0..seconds).for_each(|_| drop(self.turn()));
    }

    fn new_leader(&mut self) {
        (self.hearing, self.silences) = Default::default();
        self.vigil.awake_since = self.vigil.now;
    }

    fn write(&self) -> &WriteStatus {
        stored(&self.dataset).unwrap()
    }

    fn members(&self) -> Vec<&str> {
        self.write().members.iter().map(|it| &*it.node).collect()
    }

    fn condition(&self, type_: &str) -> (&str, &str) {
        let condition = self.dataset.status.as_ref().unwrap().condition(type_);
        condition.map(|it| (&*it.reason, &*it.message)).unwrap()
    }
}

#[test]
fn a_silent_member_keeps_its_figures_until_it_is_lost() {
    for (machine, seconds) in [
        (Machine::Deleted, 30),
        (Machine::Down, 60),
        (Machine::Up, 900),
    ] {
        let mut world = World::new([("a-1", mounting(1, 4096)), ("a-2", mounting(2, 0))]);
        world.pass(2);
        world.machine = machine;
        world.nodes.remove("a-1");
        world.pass(seconds - 1);
        assert_eq!((world.write().epoch, world.write().total.bytes), (1, 4096));
        assert_eq!(world.condition(UPLOADS_HEALTHY).0, "NodeSilent");
        world.pass(1);
        assert_eq!((world.write().epoch, world.members()), (2, vec!["a-2"]));
        assert_eq!(world.events, ["NodeSilent", "NodeLost"]);
        assert_eq!(roster_of(&world.dataset).lost, [MemberId(1)]);
        assert!(super::has_named(&world.dataset, "a-1"));
    }
}

#[test]
fn a_leader_that_was_away_or_cut_off_first_gives_nodes_time() {
    let mut world = World::new([("a-1", mounting(1, 1)), ("a-2", None)]);
    world.pass(2);
    let nodes = std::mem::take(&mut world.nodes);
    world.pass(50);
    world.new_leader();
    world.pass(59);
    world.machine = Machine::Up;
    world.pass(2000);
    world.nodes.insert("a-2", None);
    world.pass(10);
    world.nodes = nodes;
    world.pass(1);
    assert_eq!((world.write().revision, world.members()), (1, vec!["a-1"]));
}

#[test]
fn a_journal_that_does_not_open_is_not_taken_for_a_wiped_disk() {
    let mut world = World::new([("a-1", mounting(1, 1))]);
    world.machine = Machine::Up;
    world.pass(1);
    world.nodes.insert("a-1", Some(Default::default()));
    world.pass(100);
    assert_eq!(world.members(), ["a-1"]);
    world.nodes.insert("a-1", None);
    world.pass(1);
    assert_eq!((world.members().len(), world.write().lost.len()), (0, 1));
}

#[test]
fn a_node_that_cannot_reach_the_members_is_told_why() {
    for (first, second, words) in [
        ("a-1", "b-1", "one Region"),
        ("a-1", "off-1", "peers.enabled"),
        ("off-1", "off-2", "peers.enabled"),
    ] {
        let mut world = World::new([(first, mounting(1, 0)), (second, mounting(2, 0))]);
        let refusals = world.turn().refusals;
        assert!(refusals[second].contains(words), "{refusals:?}");
        assert_eq!(world.members(), [first]);
    }
}

#[test]
fn a_lone_writer_gets_a_spare_of_its_region_and_keeps_it() {
    let mut world = World::new([("a-1", mounting(1, 0)), ("b-1", None)]);
    world.dataset.spec.write = Some(Write {
        durability: Durability::Peer,
        node_lost_after: None,
    });
    assert_eq!(world.turn().spare, None);
    assert_eq!(world.condition(UPLOADS_HEALTHY).0, "NoSecondNode");
    world.nodes.insert("a-2", None);
    assert_eq!(world.turn().spare.unwrap(), "a-2");
    let mut holding = mounting(2, 0);
    holding.as_mut().unwrap().pods.clear();
    world.nodes.insert("a-2", holding);
    (world.nodes).extend(["a-3", "a-4", "a-5", "a-6"].map(|it| (it, None)));
    assert_eq!(world.turn().spare.unwrap(), "a-2");
    world.nodes.insert("a-3", mounting(3, 0));
    assert_eq!(world.turn().spare, None);
}

#[test]
fn a_failing_upload_shows_its_bytes_and_age_and_holds_a_deletion() {
    let mut world = World::new([("a-1", mounting(1, 3 << 20))]);
    world.dataset.metadata.finalizers = Some(vec![larder_crds::WRITES_FINALIZER.into()]);
    let mut statuses = Vec::new();
    for second in 0..150 {
        let report = world.nodes.get_mut("a-1").unwrap().as_mut().unwrap();
        report.failure = "the bucket denied it.".into();
        report.oldest_pending_seconds = second + second % 2;
        statuses.push(world.turn().status);
    }
    statuses.dedup();
    assert_eq!(statuses.len(), 3, "one a minute");
    let (reason, message) = world.condition(UPLOADS_HEALTHY);
    assert_eq!(reason, "UploadFailing");
    for words in ["3Mi ", "2 minutes", "a-1", "denied"] {
        assert!(message.contains(words), "{message}");
    }
    world.dataset.metadata.deletion_timestamp = Some(Time(at(0)));
    world.pass(1);
    assert!(
        world
            .condition(DELETABLE)
            .1
            .contains("patch dataset images")
    );
    assert_eq!(world.events, ["UploadFailing", "PendingWrites"]);
}
