//! The scheduling gate `larder.dev/warm`: observe, plan, apply, once a second.
//!
//! Nothing is stored: a new leader finds the gated pods again, and their waits begin anew.

mod apply;
mod awaited;
mod made;
mod nodes;
mod observe;
mod plan;
mod pod;
mod spread;
mod state;
#[cfg(test)]
mod tests;
mod watch;
mod world;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use larder_crds::{DatasetCache, PATIENCE_ANNOTATION};

pub use awaited::Awaited;

use crate::context::Context;
use crate::events::Notice;
use apply::Call;
use awaited::Place;
use observe::Claims;
use plan::{Step, Wait};
use pod::{GatedPod, Wants};
use watch::{GatedPods, Watch};
use world::{Name, World};

const EVERY: Duration = Duration::from_secs(1);
/// A DatasetCache that is applied along with the pod may come a moment after it.
const GRACE: SignedDuration = SignedDuration::from_secs(3);
/// Data stays awaited while a pod that was let go is scheduled and mounts it.
const LINGER: SignedDuration = SignedDuration::from_secs(30);
/// After a call that the API server refused.
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// Kubernetes drops an event after an hour.
const REPEAT_AFTER: SignedDuration = SignedDuration::from_mins(30);
const MAX_CALLS_A_TURN: usize = 512;
const MAX_NOTICES_A_TURN: usize = 64;
const CALLS_AT_ONCE: usize = 16;

/// Returns only if the watch of pods ends.
pub async fn run(cx: &Context) {
    let (watch, mut gate) = (Watch::default(), Gatekeeper::default());
    let turns = async {
        loop {
            if let Some(pods) = watch.pods() {
                gate.turn(cx, &watch, pods).await;
            }
            tokio::time::sleep(EVERY).await;
        }
    };
    tokio::select! {
        () = watch.run(cx.client.clone()) => {}
        () = turns => {}
    }
}

#[derive(Default)]
struct Gatekeeper {
    /// By the pod's uid.
    waiters: HashMap<String, Waiter>,
    /// When a pod last waited for each Dataset, in each Region.
    awaited: HashMap<Place, Timestamp>,
    /// When each call that failed may be made again, by `Call::key`.
    resting: HashMap<String, Timestamp>,
    claims: Claims,
}

struct Waiter {
    wait: Wait,
    said: Option<(Notice, Timestamp)>,
}

impl Gatekeeper {
    async fn turn(&mut self, cx: &Context, watch: &Watch, pods: GatedPods) {
        let wants: HashSet<_> = pods.values().map(|pod| &pod.wants).collect();
        let mut world = World::default();
        if !wants.is_empty() {
            world.regions = observe::regions(cx);
        }
        // First, since the cache controller's first decisions must count these uses.
        self.note_awaited(cx, &wants, &world, Timestamp::now());
        cx.metrics.gated_pods.set(pods.len() as i64);
        let Some(caches) = cx.caches.all().filter(|_| cx.caches.has_bearings()) else {
            return;
        };
        let names: HashSet<_> = wants.iter().flat_map(|wants| names(wants)).collect();
        observe::datasets(cx, &mut world, &names, &caches, &mut self.claims).await;

        let now = Timestamp::now();
        let mut calls = self.decide(cx, &pods, &world, now);
        calls.extend(self.spent(&caches, now).map(Call::Delete));
        self.resting.retain(|_, until| now < *until);
        let mut keys = HashSet::new();
        calls.retain(|call| !self.resting.contains_key(&call.key()) && keys.insert(call.key()));
        calls.truncate(MAX_CALLS_A_TURN);

        let calls = calls.into_iter().map(|call| call.make(cx, watch));
        let failed = futures::stream::iter(calls.collect::<Vec<_>>());
        let failed: Vec<_> = failed.buffer_unordered(CALLS_AT_ONCE).collect().await;
        let until = Timestamp::now().saturating_add(RETRY_AFTER).unwrap_or(now);
        let resting = failed.into_iter().flatten().map(|key| (key, until));
        self.resting.extend(resting);
    }

    fn note_awaited(&mut self, cx: &Context, all: &HashSet<&Wants>, world: &World, now: Timestamp) {
        for wants in all {
            for region in world.regions_for(&wants.nodes) {
                let places = names(wants).map(|name| ((region.name.clone(), name), now));
                self.awaited.extend(places);
            }
        }
        self.awaited
            .retain(|_, at| now.duration_since(*at) < LINGER);
        cx.awaited.replace(self.awaited.keys().cloned().collect());
    }

    /// Says why pods wait, and returns the calls that are due.
    fn decide(
        &mut self,
        cx: &Context,
        pods: &GatedPods,
        world: &World,
        now: Timestamp,
    ) -> Vec<Call> {
        self.waiters.retain(|uid, _| pods.contains_key(uid));
        let (mut surveys, mut calls, mut notices) = (HashMap::new(), Vec::new(), 0);
        for (uid, pod) in pods {
            let survey = surveys
                .entry(&pod.wants)
                .or_insert_with(|| state::survey(&pod.wants, world));
            let waiter = self.waiters.entry(uid.clone());
            let waiter = waiter.or_insert_with(|| Waiter::greet(cx, pod, now));
            match plan::plan(&survey.findings, &mut waiter.wait, pod.patience, now) {
                Step::Open(notice, preferred) => {
                    calls.push(Call::Open(pod.clone(), notice, preferred));
                }
                Step::Wait(_) if waiter.wait.age(now) < GRACE => {}
                Step::Wait(notice) => {
                    let missing = survey.missing.drain(..);
                    calls.extend(missing.map(|cache| Call::Create(pod.clone(), Box::new(cache))));
                    // The pod's wait may yet win them room in the store.
                    if waiter.wait.age(now) >= plan::SETTLE {
                        let caches = survey.to_replicate.drain(..);
                        calls.extend(caches.map(Call::Replicate));
                    }
                    if notices < MAX_NOTICES_A_TURN && waiter.is_news(&notice, now) {
                        notices += 1;
                        waiter.said = Some((notice.clone(), now));
                        cx.events.publish(&pod.reference, notice);
                    }
                }
            }
        }
        calls
    }

    fn spent(
        &self,
        caches: &[Arc<DatasetCache>],
        now: Timestamp,
    ) -> impl Iterator<Item = Arc<DatasetCache>> {
        let spent = caches
            .iter()
            .filter(move |cache| made::is_spent(cache, now));
        let place = |it: &DatasetCache| (it.spec.region_name.clone(), observe::dataset_of(it));
        let unwanted = spent.filter(move |cache| !self.awaited.contains_key(&place(cache)));
        unwanted.cloned()
    }
}

impl Waiter {
    fn greet(cx: &Context, pod: &GatedPod, now: Timestamp) -> Self {
        if pod.is_patience_invalid {
            let message = format!(
                "The annotation {PATIENCE_ANNOTATION} is ignored. Write a duration above zero, \
                 such as 90s, 30m or 2h."
            );
            let notice = Notice::warning("InvalidPatience", message);
            cx.events.publish(&pod.reference, notice);
        }
        Self {
            wait: Wait::new(now),
            said: None,
        }
    }

    fn is_news(&self, notice: &Notice, now: Timestamp) -> bool {
        let said = self.said.as_ref();
        said.is_none_or(|(said, at)| said != notice || now.duration_since(*at) > REPEAT_AFTER)
    }
}

fn names(wants: &Wants) -> impl Iterator<Item = Name> {
    wants
        .names()
        .map(|name| (wants.namespace.clone(), name.clone()))
}
