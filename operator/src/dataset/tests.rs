//! The plan's promises, told as the lives of Datasets.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use larder_core::SnapshotId;
use larder_core::index::{SkipReason, SkippedKey, Summary};
use larder_crds::{
    Dataset, DatasetSpec, DatasetStatus, Group, READY, REFRESH_ANNOTATION, REFRESHED,
};

use super::plan::*;
use crate::fixtures::{at, dataset, id, index, object};
use crate::listing::{Inputs, Job, Lane};
use crate::trouble::{Reason, Trouble};

/// A Dataset and all around it. Time passes, and listings end, only when a test says so.
struct World {
    dataset: Dataset,
    seen: Seen,
    catalog: HashMap<SnapshotId, IndexState>,
    seconds: i64,
    events: Vec<String>,
    writes: usize,
}

impl World {
    fn new() -> Self {
        Self {
            dataset: dataset(),
            seen: Seen::default(),
            catalog: HashMap::new(),
            seconds: 0,
            events: Vec::new(),
            writes: 0,
        }
    }

    fn ready() -> Self {
        let mut world = Self::new();
        world.pass();
        world.listed(1);
        world.events.clear();
        world
    }

    /// One reconcile, and the one that its write causes, which must write nothing.
    fn pass(&mut self) -> Plan {
        let plan = self.apply();
        let writes = self.writes;
        assert_eq!(self.apply().notices, []);
        assert_eq!(self.writes, writes, "the status is not at rest");
        plan
    }

    fn apply(&mut self) -> Plan {
        let inputs = Inputs::of(&self.dataset);
        self.seen.job.take_if(|job| job.inputs != inputs);
        let state = |id| self.catalog.get(&id).cloned().unwrap_or(IndexState::Lost);
        self.seen.index =
            candidate(&self.dataset, self.seen.job.as_ref()).map(|id| (id, state(id)));
        let plan = plan(&self.dataset, &self.seen, self.now());
        if self.dataset.status.as_ref() != Some(&plan.status) {
            self.writes += 1;
            self.dataset.status = Some(object(serde_json::to_value(&plan.status).unwrap()));
        }
        self.events
            .extend(plan.notices.iter().map(|notice| notice.reason.clone()));
        self.seen.job = match (plan.step, self.seen.job.take()) {
            (Step::Keep, job) => job,
            (Step::Forget, _) => None,
            (Step::Start(_), job) => Some(Job {
                inputs,
                secret_version: self.seen.secret_version.clone(),
                running: true,
                last: job.and_then(|job| job.last),
            }),
        };
        plan
    }

    fn now(&self) -> jiff::Timestamp {
        at(self.seconds) + Duration::from_millis(250)
    }

    fn after(&mut self, seconds: i64) -> Plan {
        self.seconds += seconds;
        self.pass()
    }

    fn edit(&mut self, change: impl FnOnce(&mut DatasetSpec)) -> Plan {
        change(&mut self.dataset.spec);
        self.dataset.metadata.generation = self.dataset.metadata.generation.map(|old| old + 1);
        self.pass()
    }

    fn annotate(&mut self, value: &str) -> Plan {
        self.dataset
            .annotations_mut()
            .insert(REFRESH_ANNOTATION.into(), value.into());
        self.pass()
    }

    fn end_listing(&mut self, result: Result<SnapshotId, Trouble>) -> Plan {
        let now = self.now();
        let job = self.seen.job.as_mut().filter(|job| job.running);
        job.expect("no listing runs")
            .finish(result, Duration::ZERO, now);
        self.pass()
    }

    fn listed(&mut self, number: u8) -> Plan {
        self.catalog
            .entry(id(number))
            .insert_entry(IndexState::Present(summary()));
        self.end_listing(Ok(id(number)))
    }

    fn failed(&mut self, reason: Reason) -> Plan {
        self.end_listing(Err(trouble(reason)))
    }

    /// A new leader, whose catalog has `state` in place of each index.
    fn restart(&mut self, state: IndexState) -> Plan {
        self.seen.job = None;
        self.catalog
            .values_mut()
            .for_each(|held| *held = state.clone());
        self.pass()
    }

    fn status(&self) -> &DatasetStatus {
        self.dataset.status.as_ref().unwrap()
    }

    fn condition(&self, type_: &str) -> (&str, &str) {
        let Condition { status, reason, .. } = self.status().condition(type_).unwrap();
        (status, reason)
    }

    fn snapshot(&self) -> Option<SnapshotId> {
        self.status()
            .snapshot
            .as_ref()
            .map(|id| id.parse().unwrap())
    }
}

fn summary() -> Summary {
    index(3).summary().clone()
}

fn trouble(reason: Reason) -> Trouble {
    Trouble::new(reason, format!("the cause of {reason:?}. The fix."))
}

#[test]
fn a_new_dataset_is_listed_once_and_then_left_alone() {
    let mut world = World::new();
    assert_eq!(world.pass().step, Step::Start(Lane::Asked));
    assert_eq!(world.condition(READY), ("False", "Listing"));
    world.listed(1);
    assert_eq!(world.condition(READY), ("True", "SnapshotReady"));
    assert_eq!(
        (world.status().files, world.status().bytes),
        (Some(3), Some(30))
    );
    let later = world.after(1_000_000);
    assert_eq!((later.step, later.again), (Step::Keep, HEALTHY_POLL));
    assert_eq!(world.writes, 2);
    assert_eq!(world.events, ["SnapshotReady"]);
}

#[test]
fn a_failure_is_reported_once_however_often_it_is_retried_and_then_heals() {
    let mut world = World::new();
    world.pass();
    for _ in 0..5 {
        let plan = world.failed(Reason::SourceNotFound);
        assert!(plan.step == Step::Keep && plan.again <= TROUBLED_POLL);
        assert_eq!(world.after(5).step, Step::Start(Lane::Retry));
        assert_eq!(world.condition(READY), ("False", "SourceNotFound"));
    }
    assert_eq!(world.writes, 2);
    world.listed(1);
    assert_eq!(world.condition(READY), ("True", "SnapshotReady"));
    assert_eq!(world.events, ["SourceNotFound", "SnapshotReady"]);
}

#[test]
fn a_mended_secret_is_tried_at_once_but_a_rotated_one_takes_no_snapshot() {
    let mut world = World::new();
    world.pass();
    world.failed(Reason::AccessDenied);
    world.seen.secret_version = Some("2".into());
    assert_eq!(world.pass().step, Step::Start(Lane::Asked));
    world.listed(1);
    world.seen.secret_version = Some("3".into());
    assert_eq!(world.pass().step, Step::Keep);
}

#[test]
fn a_deleted_secret_stops_new_pods_and_its_return_keeps_the_snapshot() {
    let mut world = World::ready();
    world.seen.barred = Some(trouble(Reason::SecretNotFound));
    assert_eq!(world.pass().again, TROUBLED_POLL);
    assert_eq!(world.condition(READY), ("False", "SecretNotFound"));
    world.seen.barred = None;
    assert_eq!(world.pass().step, Step::Keep);
    assert_eq!(world.snapshot(), Some(id(1)));
    assert_eq!(world.events, ["SecretNotFound", "Ready"]);
}

#[test]
fn each_new_value_of_the_annotation_asks_for_one_refresh() {
    let mut world = World::ready();
    assert_eq!(world.annotate("a").step, Step::Start(Lane::Asked));
    assert_eq!(world.condition(READY), ("True", "SnapshotReady"));
    assert_eq!(world.annotate("b").step, Step::Start(Lane::Asked));
    assert_eq!(world.listed(2).step, Step::Keep);
    assert_eq!(world.status().observed_refresh.as_deref(), Some("b"));
    assert_eq!(world.snapshot(), Some(id(2)));
    world.dataset.annotations_mut().clear();
    assert_eq!(world.pass().step, Step::Keep);
}

#[test]
fn the_interval_counts_from_the_last_listing_across_a_restart() {
    for (interval, seconds) in [("90s", 90), ("1h30m", 5400), ("999999h", 999_999 * 3600)] {
        let mut world = World::ready();
        world.edit(|spec| spec.refresh_interval = Some(interval.into()));
        assert!(world.after(seconds - 1).again <= Duration::from_secs(1));
        assert_eq!(
            world.restart(IndexState::Present(summary())).step,
            Step::Forget
        );
        assert_eq!(world.after(1).step, Step::Start(Lane::Routine));
        assert_eq!(world.listed(1).step, Step::Keep);
        assert_eq!(world.events, [""; 0]);
    }
}

#[test]
fn a_failed_refresh_keeps_the_old_snapshot_usable_and_says_so() {
    let mut world = World::ready();
    world.annotate("a");
    world.failed(Reason::SourceUnreachable);
    assert_eq!(world.snapshot(), Some(id(1)));
    assert_eq!(world.condition(READY), ("True", "SnapshotReady"));
    assert_eq!(world.condition(REFRESHED), ("False", "SourceUnreachable"));
    assert_eq!(world.events, ["RefreshFailed"]);
    world.after(60);
    world.listed(2);
    assert_eq!(world.condition(REFRESHED), ("True", "Listed"));
}

#[test]
fn new_pods_wait_for_the_listing_of_a_changed_spec_and_are_told_if_it_fails() {
    let mut world = World::ready();
    let plan = world.edit(|spec| spec.include = vec!["train/**".into()]);
    assert_eq!(plan.step, Step::Start(Lane::Asked));
    assert_eq!(world.condition(READY), ("False", "Listing"));
    world.failed(Reason::SourceEmpty);
    assert_eq!(world.condition(READY), ("False", "SourceEmpty"));
    assert_eq!(world.after(60).step, Step::Start(Lane::Retry));
    assert_eq!(world.condition(READY), ("False", "SourceEmpty"));
    assert_eq!(world.edit(|spec| spec.include.clear()).step, Step::Forget);
    assert_eq!(world.condition(READY), ("True", "SnapshotReady"));
    assert_eq!(world.condition(REFRESHED), ("True", "Listed"));
}

#[test]
fn a_pin_holds_against_every_refresh_until_it_is_removed() {
    let mut world = World::ready();
    world.annotate("a");
    world.listed(2);
    world.edit(|spec| {
        spec.snapshot = Some(id(1).to_string());
        spec.refresh_interval = Some("1s".into());
    });
    world.listed(1);
    assert_eq!(world.annotate("b").step, Step::Forget);
    assert_eq!(world.after(100).step, Step::Forget);
    assert_eq!(world.snapshot(), Some(id(1)));
    assert_eq!(world.condition(READY), ("True", "Pinned"));
    assert_eq!(
        world.edit(|spec| spec.snapshot = None).step,
        Step::Start(Lane::Asked)
    );
}

#[test]
fn a_lost_pin_fails_loudly_and_heals_if_a_node_brings_it() {
    let mut world = World::ready();
    world.edit(|spec| spec.snapshot = Some(id(9).to_string()));
    world.failed(Reason::SnapshotLost);
    assert_eq!(world.condition(READY), ("False", "SnapshotLost"));
    assert_eq!(world.snapshot(), None);
    assert_eq!(world.events, ["SnapshotLost"]);
    world.catalog.insert(id(9), IndexState::Present(summary()));
    assert_eq!(world.pass().step, Step::Start(Lane::Asked));
    world.listed(9);
    assert_eq!(world.condition(READY), ("True", "Pinned"));
}

#[test]
fn a_pin_that_is_at_hand_is_not_ready_until_its_source_answers() {
    let mut world = World::ready();
    let plan = world.edit(|spec| spec.snapshot = Some(id(1).to_string()));
    assert_eq!(plan.step, Step::Start(Lane::Asked));
    world.failed(Reason::AccessDenied);
    assert_eq!(world.condition(READY), ("False", "AccessDenied"));
    assert_eq!(world.after(2).step, Step::Start(Lane::Retry));
    world.listed(1);
    assert_eq!(world.condition(READY), ("True", "Pinned"));
}

#[test]
fn a_catalog_that_the_nodes_refill_costs_no_listing_and_no_write() {
    for pin in [None, Some(id(1).to_string())] {
        let mut world = World::ready();
        if world.edit(|spec| spec.snapshot = pin).step == Step::Start(Lane::Asked) {
            world.listed(1);
        }
        let writes = world.writes;
        assert_eq!(world.restart(IndexState::Awaited).step, Step::Forget);
        assert_eq!(
            world.restart(IndexState::Present(summary())).step,
            Step::Forget
        );
        assert_eq!(world.writes, writes);
    }
}

#[test]
fn an_index_that_no_node_has_is_listed_again_and_a_different_id_is_a_warning() {
    for (number, events) in [
        (1, &["Ready"][..]),
        (2, &["SnapshotReady", "SnapshotReplaced"]),
    ] {
        let mut world = World::ready();
        assert_eq!(
            world.restart(IndexState::Lost).step,
            Step::Start(Lane::Routine)
        );
        assert_eq!(world.condition(READY), ("False", "Recovering"));
        world.listed(number);
        assert_eq!(world.snapshot(), Some(id(number)));
        assert_eq!(world.events, events);
    }
}

#[test]
fn refreshes_keep_a_few_recent_snapshots_and_every_group() {
    let mut world = World::ready();
    let groups = vec![Group {
        name: "run/a".into(),
        snapshot: id(1).to_string(),
        idle_since: None,
    }];
    world.dataset.status.as_mut().unwrap().groups = groups.clone();
    for number in 2..=9 {
        world.annotate(&number.to_string());
        world.listed(number);
    }
    let recent = world
        .status()
        .recent_snapshots
        .iter()
        .map(|recent| recent.id.clone());
    assert_eq!(
        recent.collect::<Vec<_>>(),
        [9, 8, 7, 6, 5].map(|n| id(n).to_string())
    );
    assert_eq!(world.status().groups, groups);
}

#[test]
fn skipped_keys_are_counted_and_named() {
    let mut world = World::new();
    world.pass();
    let mut summary = summary();
    summary.skipped.count = 70;
    summary.skipped.examples = vec![SkippedKey {
        key: b"a//b".to_vec(),
        reason: SkipReason::EmptyName,
    }];
    world.catalog.insert(id(1), IndexState::Present(summary));
    world.end_listing(Ok(id(1)));
    let skipped = world.status().skipped_keys.as_ref().unwrap();
    assert!(skipped.count == 70 && skipped.examples[0].contains("a//b"));
    assert_eq!(world.events, ["SnapshotReady", "KeysSkipped"]);
}

#[test]
fn a_dataset_without_its_claim_is_listed_but_not_ready() {
    let mut world = World::new();
    world.seen.claim = Some(trouble(Reason::ClaimUnavailable));
    world.pass();
    world.listed(1);
    assert_eq!(world.condition(READY), ("False", "ClaimUnavailable"));
    assert_eq!(world.snapshot(), Some(id(1)));
}
