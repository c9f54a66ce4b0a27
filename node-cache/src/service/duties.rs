//! Carries out the operator's last Plan, also while the operator is away.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::SnapshotId;
use larder_core::eviction::Rules;
use larder_proto::operator::{Grant, Peers, Plan, TaskReport};
use larder_proto::saved;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::parcel::Parcel;
use super::tasks::Tasks;
use super::{Context, tiers};
use crate::tier::Truce;

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
const TRIM_INTERVAL: Duration = Duration::from_secs(3);
const MAX_TRUCE: Duration = Duration::from_secs(600);

pub struct Duties {
    cx: Arc<Context>,
    state: Mutex<State>,
    parcel: Parcel,
}

#[derive(Default)]
struct State {
    tasks: Tasks,
    rules: Option<Rules>,
    /// As a Plan last gave them in full.
    peers: Option<Peers>,
    /// The last daemon's, until it is followed.
    inherited: Option<saved::Duties>,
    /// Until its Tasks have counted, the tiers take the bytes that those kept for ordinary cache.
    truces: Vec<Truce>,
}

impl Duties {
    pub fn new(cx: Arc<Context>) -> Self {
        let parcel = Parcel::new(&cx.node.options.holders, "service/duties");
        let inherited: Option<saved::Duties> = parcel.load(saved::unpack);
        let tiers = cx.node.tiers().filter(|_| inherited.is_some());
        let state = Mutex::new(State {
            truces: tiers.map(|(_, tier)| tier.truce()).collect(),
            inherited,
            ..State::default()
        });
        Self { cx, state, parcel }
    }

    /// Follows the Plan that the last daemon followed.
    pub async fn resume(&self) {
        let inherited = self.state.lock().inherited.clone();
        let saved::Duties { plan, grants } = inherited.unwrap_or_default();
        if let Some(plan) = plan {
            self.follow(plan, &grants, Instant::now()).await;
        }
        self.state.lock().inherited = None;
    }

    /// `sent` is from before the report that `plan` answers was put together.
    pub async fn follow(&self, plan: Plan, grants: &[Grant], sent: Instant) {
        self.carry_out(plan.clone(), grants, sent).await;
        self.parcel.save(|| Some(saved::pack(&self.record(plan))));
    }

    fn record(&self, mut plan: Plan) -> saved::Duties {
        // The next daemon could not tell when a lease ends.
        for shelf in &mut plan.shelves {
            (shelf.writable, shelf.lease_seconds) = Default::default();
        }
        let mut state = self.state.lock();
        if state.peers.as_ref().map(|it| &it.digest) != plan.peers.as_ref().map(|it| &it.digest) {
            state.peers = plan.peers.take();
        }
        plan.peers.clone_from(&state.peers);
        saved::Duties {
            plan: Some(plan),
            grants: state.tasks.grants(),
        }
    }

    async fn carry_out(&self, mut plan: Plan, grants: &[Grant], sent: Instant) {
        // First, so that a new Task has the store, its peers and the rate from its first byte.
        self.cx.shelves.follow(&plan, sent).await;
        if let Some(peers) = self.cx.peers.get() {
            match peers.follow(plan.peers.take()) {
                Some(directory) => self.cx.shelves.set_homes(&directory, sent),
                None => self.cx.shelves.clear_homes(),
            }
        }
        self.cx
            .node
            .set_hydration_rate(plan.hydration_bytes_per_second);
        let mut state = self.state.lock();
        let is_resumed = state.inherited.is_some();
        state.tasks.follow(&self.cx, plan.tasks, grants, is_resumed);
        state.rules = plan.eviction.map(tiers::rules);
    }

    pub fn reports(&self) -> Vec<TaskReport> {
        self.state.lock().tasks.reports(&self.cx)
    }

    pub fn indexes(&self) -> Vec<SnapshotId> {
        self.state.lock().tasks.indexes().collect()
    }

    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = self.keep_reviewing() => never,
            never = self.keep_trimming() => never,
        }
    }

    async fn keep_reviewing(&self) -> Infallible {
        let started = Instant::now();
        loop {
            sleep(REVIEW_INTERVAL).await;
            let mut state = self.state.lock();
            if state.tasks.review(&self.cx) {
                self.cx.outbox.hurry();
            }
            let have_counted = || state.inherited.is_none() && state.tasks.have_counted(&self.cx);
            if !state.truces.is_empty() && (started.elapsed() > MAX_TRUCE || have_counted()) {
                state.truces.clear();
            }
        }
    }

    async fn keep_trimming(&self) -> Infallible {
        loop {
            sleep(TRIM_INTERVAL).await;
            if let Some(rules) = self.rules_in_force() {
                let node = self.cx.node.clone();
                let trim = move || node.tiers().for_each(|(_, tier)| tier.trim(&rules));
                // It fails only as the runtime ends.
                let _ = spawn_blocking(trim).await;
            }
        }
    }

    fn rules_in_force(&self) -> Option<Rules> {
        let state = self.state.lock();
        state.rules.filter(|_| state.tasks.have_counted(&self.cx))
    }
}
