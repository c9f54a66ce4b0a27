//! The Tasks of the last Plan. They go on, and keep their bytes, until a Plan says otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;

use larder_core::SnapshotId;
use larder_core::blocks::Slots;
use larder_proto::operator::{self as proto, Grant, TaskReport, from_ranges};

use super::job::{self, Job};
use super::sources::Terms;
use super::table::Key;
use super::{Context, Error, tiers};
use crate::Work;

/// By the DatasetCache's uid.
#[derive(Default)]
pub struct Tasks(BTreeMap<String, Task>);

#[derive(Default)]
struct Task {
    order: proto::Task,
    /// The last one, since a grant is left out while its Secret cannot be read.
    grant: Option<Grant>,
    /// Why no job can be started for the order.
    obstacle: Option<Error>,
    job: Option<Job>,
    /// The job of an earlier snapshot or tier. It holds its bytes until `job` has counted its own.
    former: Option<Job>,
    mood: Mood,
}

/// What the operator must hear of at once.
#[derive(Default, PartialEq)]
struct Mood {
    done_revision: Option<u64>,
    is_failing: bool,
    is_store_failing: bool,
}

impl Tasks {
    /// `is_resumed` if the orders are those that the last daemon followed.
    pub fn follow(
        &mut self,
        cx: &Arc<Context>,
        orders: Vec<proto::Task>,
        grants: &[Grant],
        is_resumed: bool,
    ) {
        let mut before = std::mem::take(&mut self.0);
        for order in orders {
            let mut task = before.remove(&order.cache).unwrap_or_default();
            task.order = order;
            task.obstacle = task.follow(cx, grants, is_resumed).err();
            self.0.insert(task.order.cache.clone(), task);
        }
    }

    /// Ends the jobs that have been relieved. Returns whether there is news for the operator.
    pub fn review(&mut self, cx: &Context) -> bool {
        let mut has_news = false;
        for task in self.0.values_mut() {
            let report = task.report(cx);
            if report.is_counted {
                task.former = None;
            }
            let mood = Mood {
                done_revision: report.is_done.then_some(report.revision),
                is_failing: !report.failure.is_empty(),
                is_store_failing: report.is_store_failing,
            };
            has_news |= mood != task.mood;
            task.mood = mood;
        }
        has_news
    }

    pub fn reports(&self, cx: &Context) -> Vec<TaskReport> {
        self.0.values().map(|task| task.report(cx)).collect()
    }

    /// Each Dataset's once.
    pub fn grants(&self) -> Vec<Grant> {
        let grants = self.0.values().filter_map(|task| task.grant.as_ref());
        let by_uid = grants.filter_map(|it| Some((&it.dataset.as_ref()?.uid, it)));
        let by_uid: BTreeMap<_, _> = by_uid.collect();
        by_uid.into_values().cloned().collect()
    }

    pub fn indexes(&self) -> impl Iterator<Item = SnapshotId> {
        let jobs = self.0.values().flat_map(|task| [&task.job, &task.former]);
        jobs.flatten().map(|job| job.key().id)
    }

    /// Until then, bytes that a Task is to keep may look like ordinary cache. One that fails may never
    /// count, and is not waited for.
    pub fn have_counted(&self, cx: &Context) -> bool {
        let mut keeping = self
            .0
            .values()
            .filter(|task| tiers::local(task.order.tier()).is_some());
        keeping.all(|task| {
            let report = task.report(cx);
            report.is_counted || !report.failure.is_empty()
        })
    }
}

impl Task {
    fn follow(
        &mut self,
        cx: &Arc<Context>,
        grants: &[Grant],
        is_resumed: bool,
    ) -> Result<(), Error> {
        let snapshot = self.order.snapshot.clone().unwrap_or_default();
        let mut grants = grants.iter().chain(&self.grant);
        self.grant = grants.find(|it| it.dataset == snapshot.dataset).cloned();
        let grant = self.grant.clone().ok_or(Error::NoGrant)?;
        let key = Key::parse(snapshot, grant.source.clone())?;
        let work = Work {
            selection: from_ranges(&self.order.selection),
            tier: tiers::local(self.order.tier()),
            keep: Slots::from_bytes(&self.order.keep_slots),
            fill: Slots::from_bytes(&self.order.fill_slots),
            await_store: self.order.await_store,
            round: self.order.round,
        };
        let fits = |job: &Job| *job.key() == key && job.update(&work);
        if self.job.as_ref().is_some_and(fits) {
            return Ok(());
        }
        let job = Job::start(cx, key, Terms::of(&grant), work, is_resumed);
        let replaced = self.job.replace(job);
        // If there is a former one still, the one that is replaced has never counted.
        self.former = self.former.take().or(replaced);
        Ok(())
    }

    fn report(&self, cx: &Context) -> TaskReport {
        let mut report = match &self.obstacle {
            Some(error) => job::failed(error),
            None => self.job.as_ref().map(Job::report).unwrap_or_default(),
        };
        let has_fills = self.order.fill_slots.iter().any(|&bits| bits != 0);
        if let Some(error) = cx.shelves.store_failure().filter(|_| has_fills) {
            report.is_store_failing = true;
            if report.failure.is_empty() {
                report.failure = error.to_string();
            }
        }
        TaskReport {
            cache: self.order.cache.clone(),
            revision: self.order.revision,
            ..report
        }
    }
}
