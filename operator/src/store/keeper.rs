//! A keeper's turn. It starts jobs and takes their results, and never waits for the store.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use larder_core::Selection;
use larder_core::blocks::ShelfId;
use larder_origin::{Credentials, SourceSpec, Store};
use larder_proto::operator as wire;
use tokio::task::{JoinError, JoinSet, spawn_blocking};

use super::books::{Books, Decision, Subject};
use super::footprint::Footprint;
use super::jobs::{self, Outcome};
use super::report::Removal;
use super::table::Table;
use super::{Desk, Scene, StoreClaim};
use crate::access::to_wire;
use crate::context::Context;
use crate::trouble::Trouble;

const SHELF_JOBS: usize = 16;
const MEASURES_AT_ONCE: usize = 2;
/// How long a snapshot whose index is not at hand is left alone.
const MEASURE_RETRY: Duration = Duration::from_secs(2);

pub struct Keeper {
    cx: Arc<Context>,
    desk: Arc<Desk>,
    store: Store,
    credentials: Credentials,
    is_probed: bool,
    books: Books,
    jobs: JoinSet<Done>,
    done: Vec<Result<Done, JoinError>>,
    measuring: HashSet<Subject>,
    unmeasurable: HashMap<Subject, Instant>,
    /// The latest plan's.
    held_and_pinned: Option<(u64, u64)>,
}

enum Done {
    Listed(Result<HashMap<ShelfId, Table>, Trouble>, Instant),
    Worked(ShelfId, Outcome),
    Measured(Subject, Option<Footprint>),
}

/// For the Region's status.
pub struct Usage {
    pub shelves: HashMap<ShelfId, u64>,
    pub used: u64,
    /// None before the first plan.
    pub reserved: Option<u64>,
    pub pinned: Option<u64>,
}

impl Keeper {
    /// Gives the store to the nodes. `admitted` has the uids of the DatasetCaches that had room.
    pub async fn open(
        cx: Arc<Context>,
        desk: Arc<Desk>,
        source: SourceSpec,
        credentials: Credentials,
        admitted: BTreeSet<String>,
    ) -> Result<Self, Trouble> {
        let location = wire::Source {
            url: source.url.to_string(),
            endpoint: source.endpoint.clone(),
            region: source.region.clone(),
            anonymous: false,
        };
        let store = Store::connect(source, credentials.clone()).await;
        let store = store.map_err(jobs::trouble)?;
        let for_nodes = wire::Store {
            location: Some(location),
            credentials: Some(to_wire(credentials.clone())),
        };
        desk.open(store.clone(), for_nodes);
        let mut books = Books::default();
        books.admitted = admitted;
        Ok(Self {
            cx,
            desk,
            store,
            credentials,
            books,
            is_probed: false,
            jobs: JoinSet::new(),
            done: Vec::new(),
            measuring: HashSet::new(),
            unmeasurable: HashMap::new(),
            held_and_pinned: None,
        })
    }

    pub fn rotate(&mut self, credentials: Credentials) {
        if credentials != self.credentials {
            self.store.set_credentials(credentials.clone());
            self.desk.rotate(to_wire(credentials.clone()));
            (self.credentials, self.is_probed) = (credentials, false);
        }
    }

    pub fn fault(&self) -> Option<&Trouble> {
        self.books.inventory.any_fault()
    }

    pub fn admitted(&self) -> &BTreeSet<String> {
        &self.books.admitted
    }

    /// None before the first listing.
    pub fn usage(&self) -> Option<Usage> {
        let inventory = &self.books.inventory;
        let shelves = inventory.shelves.iter();
        let (reserved, pinned) = self.held_and_pinned.unzip();
        inventory.listed_at.map(|_| Usage {
            shelves: shelves.map(|(id, it)| (*id, it.table.bytes())).collect(),
            used: inventory.bytes(),
            reserved,
            pinned,
        })
    }

    /// Returns when a job has ended. It may be cancelled.
    pub async fn news(&mut self) {
        match self.jobs.join_next().await {
            Some(done) => self.done.push(done),
            None => std::future::pending().await,
        }
    }

    /// After an error the keeper has lost track, and must be replaced.
    pub async fn turn(&mut self, scene: Scene) -> Result<(), JoinError> {
        self.done
            .extend(std::iter::from_fn(|| self.jobs.try_join_next()));
        for done in std::mem::take(&mut self.done) {
            self.take(done?, &scene);
        }
        let now = Instant::now();
        let drained = self
            .desk
            .ledger(|it| it.drained(&scene.members, now))
            .flatten();
        if self.books.inventory.is_due(drained, now) {
            self.list_all();
        }
        let claims = self.desk.claims();
        let is_measured = self.measure(&scene, claims.as_deref().unwrap_or_default(), now);
        let inventory = &mut self.books.inventory;
        if let Some(fault) = &inventory.fault {
            self.desk.fail(fault.message.clone());
            return Ok(());
        }
        let Some(claims) = claims.filter(|_| is_measured && inventory.listed_at.is_some()) else {
            return Ok(());
        };
        // A listing from before then may lack what an earlier leader's leases wrote.
        let may_act = drained.is_some() && inventory.listed_at >= drained;
        let settled = self.desk.ledger(|ledger| {
            let ended = ledger.settle(|id| inventory.shelf_listed_at(id), now);
            (ended, ledger.promised())
        });
        let (ended, promised) = settled.unwrap_or_default();
        let asked = may_act.then(|| self.desk.take_to_list());
        for (id, after) in ended.into_iter().chain(asked.into_iter().flatten()) {
            inventory.shelf(id).list_after(after);
        }

        let mut books = std::mem::take(&mut self.books);
        let decide = move || (books.decide(&scene, claims, promised), books, scene);
        let (mut decision, books, scene) = spawn_blocking(decide).await?;
        self.books = books;
        self.held_and_pinned = Some((decision.held, decision.pinned));
        let standings = std::mem::take(&mut decision.standings);
        if may_act {
            self.apply(decision, &scene);
        }
        self.desk.judge(standings);
        Ok(())
    }

    fn take(&mut self, done: Done, scene: &Scene) {
        let (inventory, now) = (&mut self.books.inventory, Instant::now());
        match done {
            Done::Listed(found, began) => {
                self.is_probed &= found.is_ok();
                inventory.listed(found, began, now);
            }
            Done::Worked(id, outcome) => {
                for removal in self.books.end(id, outcome, now) {
                    self.announce(scene, id, &removal);
                }
            }
            Done::Measured(subject, footprint) => {
                self.measuring.remove(&subject);
                if let Some(footprint) = footprint {
                    self.books.footprints.insert(subject, Arc::new(footprint));
                } else {
                    self.unmeasurable.insert(subject, now);
                }
            }
        }
    }

    fn announce(&self, scene: &Scene, id: ShelfId, removal: &Removal) {
        let cause = removal.names().0.to_owned();
        let labels = [("region", scene.region.name_any()), ("cause", cause)];
        let deleted = &self.cx.metrics.store_deleted_bytes;
        deleted.get_or_create(&labels).inc_by(removal.bytes);
        let notice = removal.notice(scene, id);
        if let Some(dataset) = scene.tenants.get(&id).and_then(|it| it.dataset.as_ref()) {
            self.cx.events.publish(dataset, notice.clone());
        }
        self.cx.events.publish(&scene.region, notice);
    }

    fn list_all(&mut self) {
        self.books.inventory.is_busy = true;
        let is_probed = std::mem::replace(&mut self.is_probed, true);
        let store = self.store.clone();
        self.jobs.spawn(async move {
            if !is_probed && let Err(trouble) = jobs::probe(&store).await {
                return Done::Listed(Err(trouble), Instant::now());
            }
            let began = Instant::now();
            Done::Listed(jobs::list(&store, None).await, began)
        });
    }

    /// Works out the footprints that are needed and missing. Says whether the claims have theirs:
    /// a plan without one would give its room away.
    fn measure(&mut self, scene: &Scene, claims: &[StoreClaim], now: Instant) -> bool {
        let needed = self.books.subjects(scene, claims);
        let all: HashSet<_> = needed.iter().collect();
        self.books.footprints.retain(|it, _| all.contains(it));
        self.unmeasurable.retain(|it, _| all.contains(it));
        for subject in needed
            .iter()
            .filter(|it| !self.books.footprints.contains_key(it))
        {
            let failed = self.unmeasurable.get(subject);
            if failed.is_none_or(|at| now >= *at + MEASURE_RETRY)
                && self.measuring.len() < MEASURES_AT_ONCE
                && self.measuring.insert(subject.clone())
            {
                self.jobs.spawn(measure(self.cx.clone(), subject.clone()));
            }
        }
        let is_tried =
            |it| self.books.footprints.contains_key(&it) || self.unmeasurable.contains_key(&it);
        claims.iter().filter_map(Subject::of).all(is_tried)
    }

    fn apply(&mut self, mut decision: Decision, scene: &Scene) {
        self.desk.ledger(|ledger| ledger.offer(decision.offers));
        let now = Instant::now();
        let mut free = self.books.inventory.free(now);
        // Others wait for the room that a deletion makes.
        free.sort_by_key(|id| {
            decision
                .work
                .get(id)
                .is_none_or(|it| it.removals.is_empty())
        });
        for id in free {
            if self.jobs.len() >= SHELF_JOBS {
                return;
            }
            let index_key = |snapshot| {
                let Subject(key, _) = scene.tenants.get(&id)?.subject(snapshot)?;
                self.cx.catalog.touch(key, now).then_some(key)
            };
            let work = decision.work.remove(&id).unwrap_or_default();
            if let Some(change) = self.books.begin(id, work, index_key, now) {
                let job = jobs::work(self.cx.clone(), self.store.clone(), id, change);
                self.jobs.spawn(async move { Done::Worked(id, job.await) });
            }
        }
    }
}

async fn measure(cx: Arc<Context>, subject: Subject) -> Done {
    let Subject(key, selection) = subject.clone();
    let Some(layout) = cx.layouts.load(key).await else {
        return Done::Measured(subject, None);
    };
    let selection = selection.unwrap_or_else(|| Selection::all(layout.index()));
    let memory = cx.listings.memory.clone();
    let footprint = spawn_blocking(move || {
        let Some(room) = memory.keep(Footprint::memory(&layout, &selection)) else {
            tracing::warn!(%key, "a snapshot has too many blocks for the operator's memory, and gets no room in the store");
            return None;
        };
        let mut footprint = Footprint::new(&layout, selection);
        footprint.room = Some(room);
        Some(footprint)
    });
    Done::Measured(subject, footprint.await.ok().flatten())
}
