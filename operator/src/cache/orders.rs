//! Where the controller meets the nodes' calls: their reports come in, and their Tasks go out.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kube::runtime::reflector::Store;
use larder_core::SnapshotId;
use larder_crds::{Dataset, DatasetCache};
use larder_proto::operator as wire;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::assignment::Assignment;
use super::rates::Rates;
use super::reports::{Heard, Reports};
use super::review::Review;
use crate::context::uid;

/// Longer than a silent node stays a member.
const REPORTS_KEPT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Caches {
    /// Set once the watch has filled.
    pub(super) watched: OnceLock<Store<DatasetCache>>,
    /// Asks for a turn now.
    pub(super) wake: Arc<Notify>,
    reports: Mutex<Reports>,
    /// Oldest DatasetCache first. None until the controller has its bearings.
    assignments: Mutex<Option<Arc<[Arc<Assignment>]>>>,
    /// By the DatasetCache's uid.
    reviews: Mutex<HashMap<String, Review>>,
    /// By Region.
    rates: Mutex<HashMap<String, Rates>>,
}

pub struct Order {
    pub dataset: Arc<Dataset>,
    pub snapshot: SnapshotId,
    pub task: wire::Task,
    /// The node has said so of this very Task.
    pub is_done: bool,
    /// It has a use for the Region's rate.
    pub is_fetching: bool,
}

impl Caches {
    /// None until the watch has filled.
    pub fn all(&self) -> Option<Vec<Arc<DatasetCache>>> {
        self.watched.get().map(Store::state)
    }

    /// The nodes that are to keep some of the DatasetCache's bytes, by name.
    pub fn holders(&self, cache_uid: &str) -> Vec<String> {
        let all = self.assignments().unwrap_or_default();
        let its = all.iter().filter(|it| it.cache == cache_uid);
        its.flat_map(|it| it.holders()).map(str::to_owned).collect()
    }

    pub fn review(&self, cache_uid: &str) -> Review {
        let review = self.reviews.lock().get(cache_uid).cloned();
        review.unwrap_or_default()
    }

    /// By its last report, whatever the Tasks were.
    pub fn is_fetching(&self, node: &str) -> bool {
        let heard = self.reports.lock().get(node).cloned();
        heard.is_some_and(|heard| heard.tasks.values().any(|it| !it.is_done && !it.is_stuck()))
    }

    /// Takes the uids of all the DatasetCaches whose Tasks did not fit into the node's Plan.
    pub fn hold_back(&self, node: &str, caches: HashSet<String>) {
        let mut reports = self.reports.lock();
        if let Some(heard) = reports.get_mut(node).filter(|it| *it.held_back != caches) {
            Arc::make_mut(heard).held_back = Arc::new(caches);
        }
    }

    pub fn heard(&self, node: &str, tasks: &[wire::TaskReport]) {
        let before = self.reports.lock().get(node).cloned();
        let heard = Arc::new(Heard::new(tasks, before.as_deref(), Instant::now()));
        self.reports.lock().insert(node.to_owned(), heard);
    }

    /// None until the controller has its bearings.
    pub fn orders(&self, node: &str) -> Option<Vec<Order>> {
        let (all, heard) = (self.assignments()?, self.reports.lock().get(node).cloned());
        let orders = all.iter().filter_map(|assignment| {
            let task = assignment.task(assignment.seat(node)?);
            let report = heard.as_ref().and_then(|it| it.tasks.get(&task.cache));
            let is_done = report.is_some_and(|it| it.is_done && it.revision.0 == task.revision);
            Some(Order {
                dataset: assignment.dataset.clone(),
                snapshot: assignment.shares.measure.snapshot,
                is_fetching: !is_done && report.is_none_or(|it| !it.is_stuck()),
                is_done,
                task,
            })
        });
        Some(orders.collect())
    }

    pub fn has_task(&self, node: &str, dataset: &Dataset, snapshot: SnapshotId) -> bool {
        self.assignments().unwrap_or_default().iter().any(|it| {
            (it.shares.measure.snapshot, uid(&it.dataset)) == (snapshot, uid(dataset))
                && it.seat(node).is_some()
        })
    }

    pub fn has_bearings(&self) -> bool {
        self.assignments.lock().is_some()
    }

    /// The node's part of the Region's `rate`, which is booked as its own.
    pub fn part_of_rate(&self, region: &str, node: &str, has_work: bool, rate: u64) -> u64 {
        let mut rates = self.rates.lock();
        let rates = rates.entry(region.to_owned()).or_default();
        rates.part(node, has_work, rate)
    }

    pub(super) fn assign(
        &self,
        assignments: Vec<Arc<Assignment>>,
        reviews: HashMap<String, Review>,
    ) {
        *self.assignments.lock() = Some(assignments.into());
        // Second, so that whoever finds a status confirmed finds its holders too.
        *self.reviews.lock() = reviews;
    }

    pub(super) fn reports(&self) -> Reports {
        let mut reports = self.reports.lock();
        reports.retain(|_, heard| heard.at.elapsed() < REPORTS_KEPT);
        reports.clone()
    }

    /// Takes back the rates of nodes that have left their Region.
    pub(super) fn keep_rates(&self, is_member: impl Fn(&str, &str) -> bool) {
        let mut all = self.rates.lock();
        all.retain(|region, rates| rates.retain(|node| is_member(region, node)));
    }

    /// Oldest DatasetCache first. None until the controller has its bearings.
    pub fn assignments(&self) -> Option<Arc<[Arc<Assignment>]>> {
        self.assignments.lock().clone()
    }
}
