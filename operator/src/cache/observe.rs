//! Gathers what a turn plans from, and makes the DatasetCaches' claims on the stores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use kube::ResourceExt;
use larder_core::{PathError, Selection, SnapshotId};
use larder_crds::{DatasetCache, reason};

use super::bearings::{Bearings, Missing, Overdue, PATIENCE, has_store_room, was_at_work};
use super::finding::Finding;
use super::measure::{Job, Measures};
use super::plan::{Seen, Wish, Worker};
use super::request::Request;
use super::uid;
use crate::catalog::Shelf;
use crate::context::Context;
use crate::region::{Presence, StoreClaim};

type Resolved = (Arc<DatasetCache>, Result<Found, Finding>);

struct Found {
    request: Request,
    /// None while the index is not at hand.
    job: Option<Result<Arc<Job>, PathError>>,
}

pub struct Observer {
    measures: Measures,
    /// What each DatasetCache last claimed in its store.
    claimed: HashMap<String, (SnapshotId, Option<Selection>)>,
    bearings: Bearings,
    overdue: Overdue,
    /// When the watches had filled.
    since: Option<Instant>,
}

impl Observer {
    pub fn new(cx: &Context) -> Self {
        Self {
            measures: Measures::new(cx.caches.wake.clone()),
            claimed: HashMap::new(),
            bearings: Bearings::default(),
            overdue: Overdue::default(),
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
        let lacks_index = |(cache, found): &Resolved| match found {
            Ok(it) if it.job.is_none() => was_at_work(cx, cache) && index_may_come(cx, &it.request),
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
        missing.task = false;
        let wishes = resolved.into_iter().map(|(cache, found)| {
            let wish = found.and_then(|Found { request, job }| {
                let job = job.transpose().map_err(|error| {
                    Finding::no(reason::PATH_NOT_FOUND, format!("spec.paths: {error}"))
                })?;
                let is_awaited = is_new && was_at_work(cx, &cache);
                if is_awaited && job.is_some() && elapsed >= PATIENCE {
                    self.overdue.add(&cache);
                }
                let standing = cx.regions.standing(&cache.spec.region_name, uid(&cache));
                let wish = Wish {
                    measure: job.and_then(|job| job.measure.get().cloned()),
                    standing: self.overdue.review(&cache, standing),
                    request,
                };
                missing.task |=
                    is_awaited && wish.settled().is_none() && index_may_come(cx, &wish.request);
                Ok(wish)
            });
            (cache, wish)
        });
        seen.caches = wishes.collect();
        self.bearings.advance(elapsed, missing);
        (self.bearings == Bearings::Found).then_some(seen)
    }

    fn resolve(
        &mut self,
        cx: &Context,
        cache: &DatasetCache,
        now: Timestamp,
    ) -> Result<Found, Finding> {
        let (spec, namespace) = (&cache.spec, cache.namespace().unwrap_or_default());
        let dataset = cx.cached(&namespace, &spec.dataset_name);
        let region = cx.regions.get(&spec.region_name);
        let request = Request::of(cache, dataset, region.as_deref(), now)?;
        let used = cx.regions.last_use(&spec.region_name, &request.dataset);
        let request = request.used(used.is_in_use, used.at);
        let key = Shelf::of(&request.dataset).key(request.snapshot);
        let layout = || cx.layouts.get(&request.dataset, request.snapshot);
        Ok(Found {
            job: self.measures.get(key, &spec.paths, layout),
            request,
        })
    }

    fn claim(&mut self, cx: &Context, resolved: &[Resolved]) {
        let mut before = std::mem::take(&mut self.claimed);
        let mut claims = HashMap::<&str, Vec<_>>::new();
        for (cache, found) in resolved {
            let Ok(Found { request, job }) = found else {
                continue;
            };
            let blind = (request.snapshot, None);
            let before = before.remove(uid(cache));
            let known = match job {
                Some(Ok(job)) => Some((request.snapshot, Some(job.selection.clone()))),
                // A path that a refresh has removed does not cost a pin what it has.
                Some(Err(_)) => {
                    (cache.spec.pin && has_store_room(cx, cache)).then(|| before.unwrap_or(blind))
                }
                // With its index lost it still claims, so that the store knows its bytes are wanted.
                None => before.or_else(|| was_at_work(cx, cache).then_some(blind)),
            };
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

#[cfg(test)]
mod tests;
