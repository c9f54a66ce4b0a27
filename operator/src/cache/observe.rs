//! Gathers what a turn plans from, and makes the DatasetCaches' claims on the stores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use kube::ResourceExt;
use larder_core::{Selection, SnapshotId};
use larder_crds::{DatasetCache, reason};

use super::bearings::{Bearings, Missing, was_at_work};
use super::finding::Finding;
use super::measure::{Job, Measures};
use super::plan::{Seen, Wish, Worker};
use super::request::Request;
use super::uid;
use crate::catalog::Shelf;
use crate::context::Context;
use crate::region::{Presence, StoreClaim};

/// The job is None while the index is not at hand.
type Resolved = (
    Arc<DatasetCache>,
    Result<(Request, Option<Arc<Job>>), Finding>,
);

pub struct Observer {
    measures: Measures,
    /// What each DatasetCache last claimed in its store.
    claimed: HashMap<String, (SnapshotId, Selection)>,
    bearings: Bearings,
    /// When the watches had filled.
    since: Option<Instant>,
}

impl Observer {
    pub fn new(cx: &Context) -> Self {
        Self {
            measures: Measures::new(cx.caches.wake.clone()),
            claimed: HashMap::new(),
            bearings: Bearings::default(),
            since: None,
        }
    }

    /// None until it has its bearings.
    pub fn observe(&mut self, cx: &Context, now: Timestamp) -> Option<Seen> {
        let mut caches = cx.caches.all().filter(|_| cx.regions.is_ready())?;
        let elapsed = self.since.get_or_insert_with(Instant::now).elapsed();
        caches.retain(|cache| cache.metadata.deletion_timestamp.is_none());
        caches.sort_by_cached_key(|it| (it.creation_timestamp(), it.name_any(), it.uid()));
        // The nodes first: one that is heard after this counts as unheard, not as reading nothing.
        let mut seen = nodes(cx);
        self.measures.sweep();
        let resolve = |cache| (Arc::clone(&cache), self.resolve(cx, &cache, now));
        let resolved: Vec<Resolved> = caches.into_iter().map(resolve).collect();

        let is_unheard = |node| !seen.reports.contains_key(node);
        let is_new = self.bearings < Bearings::Found;
        let lacks_index = |(cache, resolved): &Resolved| match resolved {
            Ok((request, None)) => was_at_work(cache) && index_may_come(cx, request),
            _ => false,
        };
        let mut missing = Missing {
            node: !resolved.is_empty() && seen.workers.keys().any(is_unheard),
            index: is_new && resolved.iter().any(lacks_index),
            task: true,
        };
        self.bearings.advance(elapsed, missing);
        if self.bearings == Bearings::Gathering {
            return None;
        }
        self.claim(cx, &resolved);
        let wishes = resolved.into_iter().map(|(cache, resolved)| {
            let wish = resolved.map(|(request, job)| Wish {
                measure: job.and_then(|job| job.measure.get().cloned()),
                standing: cx.regions.standing(&cache.spec.region_name, uid(&cache)),
                request,
            });
            (cache, wish)
        });
        seen.caches = wishes.collect();
        let will_settle =
            |wish: &Wish| wish.settled().is_none() && index_may_come(cx, &wish.request);
        missing.task = is_new
            && (seen.caches.iter())
                .any(|(cache, wish)| was_at_work(cache) && wish.as_ref().is_ok_and(will_settle));
        self.bearings.advance(elapsed, missing);
        (self.bearings == Bearings::Found).then_some(seen)
    }

    fn resolve(
        &mut self,
        cx: &Context,
        cache: &DatasetCache,
        now: Timestamp,
    ) -> Result<(Request, Option<Arc<Job>>), Finding> {
        let (spec, namespace) = (&cache.spec, cache.namespace().unwrap_or_default());
        let dataset = cx.cached(&namespace, &spec.dataset_name);
        let region = cx.regions.get(&spec.region_name);
        let request = Request::of(cache, dataset, region.as_deref(), now)?;
        let used = cx.regions.last_use(&spec.region_name, &request.dataset);
        let request = request.used(used.is_in_use, used.at);
        let key = Shelf::of(&request.dataset).key(request.snapshot);
        let layout = || cx.layouts.get(&request.dataset, request.snapshot);
        let job = self.measures.get(key, &spec.paths, layout).transpose();
        let job = job
            .map_err(|error| Finding::no(reason::PATH_NOT_FOUND, format!("spec.paths: {error}")))?;
        Ok((request, job))
    }

    fn claim(&mut self, cx: &Context, resolved: &[Resolved]) {
        let mut before = std::mem::take(&mut self.claimed);
        let mut claims = HashMap::<&str, Vec<_>>::new();
        for (cache, resolved) in resolved {
            let Ok((request, job)) = resolved else {
                continue;
            };
            let known = job
                .as_ref()
                .map(|job| (request.snapshot, job.selection.clone()));
            // With its index lost it still claims, so that the store knows its bytes are wanted.
            let blind = || was_at_work(cache).then(|| (request.snapshot, Selection::default()));
            let known = known.or_else(|| before.remove(uid(cache))).or_else(blind);
            let Some((snapshot, selection)) = known else {
                continue;
            };
            self.claimed
                .insert(uid(cache).to_owned(), (snapshot, selection.clone()));
            let region = claims.entry(&cache.spec.region_name).or_default();
            region.push(StoreClaim {
                cache: cache.clone(),
                dataset: request.dataset.clone(),
                rank: request.rank,
                snapshot,
                selection,
            });
        }
        for region in cx.regions.all().iter().map(|region| region.name_any()) {
            let claims = claims.remove(region.as_str()).unwrap_or_default();
            cx.regions.claim(&region, claims);
        }
    }
}

/// An index that no node offers is not waited for: no node has a Task for it either.
fn index_may_come(cx: &Context, request: &Request) -> bool {
    let (key, now) = (
        Shelf::of(&request.dataset).key(request.snapshot),
        Instant::now(),
    );
    cx.catalog.touch(key, now) || cx.recovery.awaits(key, now)
}

/// All but the DatasetCaches.
fn nodes(cx: &Context) -> Seen {
    let reports = cx.caches.reports();
    let (mut workers, mut silent) = (BTreeMap::new(), HashSet::new());
    for region in cx.regions.all().iter().map(|region| region.name_any()) {
        for member in cx.regions.members(&region) {
            if member.presence == Presence::Silent {
                silent.insert(member.name.clone());
            }
            let worker = Worker {
                region: region.clone(),
                labels: member.labels,
                disk: member.disk,
                memory: member.memory,
            };
            workers.insert(member.name, worker);
        }
    }
    cx.caches
        .keep_rates(|region, node| workers.get(node).is_some_and(|it| it.region == region));
    Seen {
        caches: Vec::new(),
        workers,
        silent,
        reports,
    }
}
