//! What a keeper knows, laid before the planner, and the plan read back. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use larder_core::blocks::ShelfId;
use larder_core::{Selection, SnapshotId};

use super::footprint::{Footprint, Name, Part};
use super::inventory::Inventory;
use super::jobs::{Change, Outcome};
use super::ledger::Place;
use super::plan::{self, Claim, Facts, Plan, Reader, Seen, Shelf, Verdict};
use super::report::{self, Removal};
use super::table::{Span, sum};
use super::{Scene, Standing, StoreClaim, Tenant, shelf_of};
use crate::catalog;

/// Some of a snapshot, or else all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject(pub catalog::Key, pub Option<Selection>);

impl Subject {
    /// None for a claim that does not know what it selects.
    pub fn of(claim: &StoreClaim) -> Option<Self> {
        let selection = claim.selection.as_ref()?;
        let key = catalog::Shelf::of(&claim.dataset).key(claim.snapshot);
        let is_all = claim.cache.spec.paths.is_empty();
        Some(Self(key, (!is_all).then(|| selection.clone())))
    }
}

impl Tenant {
    pub(super) fn subject(&self, snapshot: SnapshotId) -> Option<Subject> {
        let key = catalog::Shelf::of(self.dataset.as_ref()?).key(snapshot);
        Some(Subject(key, None))
    }

    fn current(&self) -> Option<SnapshotId> {
        let status = self.dataset.as_ref()?.status.as_ref()?;
        status.snapshot.as_ref()?.parse().ok()
    }

    /// The snapshots that are current, mounted, or held by a group.
    fn named(&self) -> BTreeSet<SnapshotId> {
        let statuses = self.dataset.iter().flat_map(|dataset| &dataset.status);
        let groups = statuses.flat_map(|status| &status.groups);
        let held = groups.filter_map(|group| group.snapshot.parse().ok());
        let mounted = self.mounted.iter().map(|(snapshot, _)| *snapshot);
        held.chain(mounted).chain(self.current()).collect()
    }
}

#[derive(Default)]
pub struct Books {
    pub inventory: Inventory,
    pub footprints: HashMap<Subject, Arc<Footprint>>,
    /// The uids of the DatasetCaches that hold room, and of those that lost it to another.
    pub admitted: BTreeSet<String>,
    displaced: BTreeSet<String>,
    is_trimming: bool,
    /// The deletions that have begun, until a listing shows how far each got.
    begun: HashMap<ShelfId, Vec<Begun>>,
}

struct Begun {
    removal: Removal,
    sizes: Vec<(Name, u64)>,
}

#[derive(Default)]
pub struct Decision {
    pub standings: Vec<(StoreClaim, Standing)>,
    pub offers: HashMap<Place, Vec<Part>>,
    pub work: BTreeMap<ShelfId, Work>,
    pub held: u64,
    pub pinned: u64,
}

#[derive(Default)]
pub struct Work {
    pub is_filling: bool,
    pub lacks_indexes: BTreeSet<SnapshotId>,
    pub removals: Vec<(Removal, Vec<usize>)>,
}

/// The planner's input, but for the tables.
#[derive(Default)]
struct Draft {
    ids: Vec<ShelfId>,
    facts: Vec<Facts>,
    claims: Vec<Claim>,
    readers: Vec<(SnapshotId, Reader)>,
}

impl Books {
    /// What needs a footprint, the most urgent first.
    pub fn subjects(&self, scene: &Scene, claims: &[StoreClaim]) -> Vec<Subject> {
        let (mut mounted, mut named) = (Vec::new(), Vec::new());
        for (id, tenant) in &scene.tenants {
            mounted.extend(tenant.mounted.iter().filter_map(|it| tenant.subject(it.0)));
            // An empty shelf has nothing to collect, and each listing of the store forgets it.
            let shelf = self.inventory.shelves.get(id);
            if shelf.is_some_and(|it| it.table.keys() > 0) {
                let snapshots = tenant.named().into_iter();
                named.extend(snapshots.filter_map(|it| tenant.subject(it)));
            }
        }
        let claimed = claims.iter().filter_map(Subject::of);
        claimed.chain(mounted).chain(named).collect()
    }

    /// A claim without a footprint is not judged, and keeps what it has.
    pub fn decide(
        &mut self,
        scene: &Scene,
        claims: Vec<StoreClaim>,
        promised: Vec<(ShelfId, Part)>,
    ) -> Decision {
        let now = SystemTime::now();
        let (mut measured, mut frozen) = (Vec::new(), Vec::new());
        for claim in claims {
            match Subject::of(&claim).and_then(|it| self.footprints.get(&it)) {
                Some(footprint) => measured.push((claim, Part::all(footprint))),
                None if self.admitted.contains(claim.uid()) => frozen.push(claim),
                None => {}
            }
        }
        let (claims, parts): (Vec<_>, _) = measured.into_iter().unzip();
        let mut draft = self.draft(scene, &claims, parts, promised, now);
        for claim in &frozen {
            if let Ok(at) = draft.ids.binary_search(&shelf_of(&claim.dataset)) {
                draft.facts[at].is_frozen = true;
            }
        }
        let (ids, tables) = (draft.ids, self.inventory.shelves.values());
        let shelves = tables.zip(draft.facts).map(|(shelf, facts)| Shelf {
            table: &shelf.table,
            facts,
        });
        let (snapshots, readers): (Vec<_>, _) = draft.readers.into_iter().unzip();
        let seen = Seen {
            rules: scene.rules,
            shelves: shelves.collect(),
            claims: draft.claims,
            is_trimming: self.is_trimming,
            readers,
            now,
        };
        let plan = plan::plan(&seen);

        let mut decision = Decision::default();
        let judged = || claims.iter().zip(&seen.claims).zip(&plan.verdicts);
        for ((claim, it), verdict) in judged() {
            if let Verdict::Held {
                is_leased: true, ..
            } = verdict
            {
                decision.offer(
                    &seen.shelves[it.shelf],
                    (ids[it.shelf], claim.snapshot),
                    &it.span,
                );
            }
            let standing = self.standing(scene, claim, ids[it.shelf], *verdict);
            decision.standings.push((claim.clone(), standing));
        }
        for ((snapshot, it), share) in snapshots.iter().zip(&seen.readers).zip(&plan.shares) {
            decision.offer(&seen.shelves[it.shelf], (ids[it.shelf], *snapshot), share);
        }
        // A pin that has outgrown the store still keeps what it has.
        let admitted = judged().filter(|((_, it), verdict)| {
            it.rank.is_fixed() || matches!(verdict, Verdict::Held { .. })
        });
        let admitted = admitted.map(|((claim, _), _)| claim).chain(&frozen);
        self.admitted = admitted.map(|it| it.uid().to_owned()).collect();
        let displaced = decision
            .standings
            .iter()
            .filter(|(_, it)| report::is_displaced(it));
        self.displaced = displaced.map(|(it, _)| it.uid().to_owned()).collect();
        self.is_trimming = plan.is_trimming;
        decision.finish(plan, &seen, &ids)
    }

    fn draft(
        &mut self,
        scene: &Scene,
        claims: &[StoreClaim],
        parts: Vec<Part>,
        promised: Vec<(ShelfId, Part)>,
        now: SystemTime,
    ) -> Draft {
        let claimed: Vec<_> = claims.iter().map(|it| shelf_of(&it.dataset)).collect();
        let read = scene
            .tenants
            .iter()
            .filter(|(_, it)| !it.mounted.is_empty());
        let leased = promised.iter().map(|(id, _)| id);
        for id in read.map(|(id, _)| id).chain(&claimed).chain(leased) {
            self.inventory.shelf(*id);
        }
        let (mut draft, mut readers) = (Draft::default(), Vec::new());
        for (at, (id, shelf)) in self.inventory.shelves.iter_mut().enumerate() {
            let (tenant, written_at) = (scene.tenants.get(id), shelf.table.written_at().min(now));
            let mut span_of = |snapshot| {
                let footprint = self.footprints.get(&tenant?.subject(snapshot)?)?;
                Some(shelf.table.place(Part::all(footprint)))
            };
            for &(snapshot, since) in tenant.iter().flat_map(|it| &it.mounted) {
                let reader = span_of(snapshot).map(|span| Reader { shelf: at, span });
                readers.extend(reader.map(|reader| (since, snapshot, reader)));
            }
            let named = tenant
                .filter(|it| it.current().is_some())
                .map(Tenant::named);
            let used_at = tenant.and_then(|it| it.last_use).map(SystemTime::from);
            draft.ids.push(*id);
            draft.facts.push(Facts {
                is_abandoned: tenant.is_some_and(|it| it.is_abandoned),
                in_use: tenant.is_some_and(|it| it.in_use),
                last_use: used_at.map_or(written_at, |at| at.max(written_at)),
                live: named.and_then(|named| named.into_iter().map(&mut span_of).collect()),
                current: tenant.and_then(Tenant::current).and_then(span_of),
                is_frozen: false,
                promised: Vec::new(),
            });
        }
        readers.sort_by_key(|(since, ..)| *since);
        draft.readers = readers.into_iter().map(|(_, id, it)| (id, it)).collect();

        let place_of = |id| draft.ids.partition_point(|other| *other < id);
        for (id, part) in promised {
            let span = self.inventory.shelf(id).table.place(part);
            draft.facts[place_of(id)].promised.push(span);
        }
        for ((claim, part), id) in claims.iter().zip(parts).zip(claimed) {
            let span = self.inventory.shelf(id).table.place(part);
            let facts = &mut draft.facts[place_of(id)];
            facts.live.iter_mut().for_each(|it| it.push(span.clone()));
            facts.last_use = facts.last_use.max(claim.rank.last_use);
            let mut rank = claim.rank;
            rank.is_admitted = self.admitted.contains(claim.uid());
            draft.claims.push(Claim {
                shelf: place_of(id),
                expire_after_idle: claim.cache.spec.expire_after_idle().ok().flatten(),
                span,
                rank,
            });
        }
        draft
    }

    fn standing(
        &self,
        scene: &Scene,
        claim: &StoreClaim,
        id: ShelfId,
        verdict: Verdict,
    ) -> Standing {
        let Verdict::Held { fill, is_leased } = verdict else {
            let had_room = self.admitted.contains(claim.uid()) && !claim.rank.pin;
            let is_displaced = had_room || self.displaced.contains(claim.uid());
            return report::refusal(scene, claim, verdict, is_displaced);
        };
        let fault = match is_leased {
            true => self
                .inventory
                .shelves
                .get(&id)
                .and_then(|it| it.fault.as_ref()),
            // The room that it waits for may never come.
            false => self.inventory.any_fault(),
        };
        if let Some(fault) = fault.filter(|_| !fill.is_whole()) {
            return Standing::Failing(fault.message.clone());
        }
        let age = self.inventory.shelf_listed_at(id).map(|at| at.elapsed());
        let listed_at = age.and_then(|age| jiff::Timestamp::now().checked_sub(age).ok());
        Standing::Held {
            stored_bytes: fill.stored,
            total_bytes: fill.total,
            is_whole: fill.is_whole(),
            listed_at: listed_at.unwrap_or_default(),
        }
    }

    /// What a free shelf's job is to do now, if it needs one.
    pub fn begin(
        &mut self,
        id: ShelfId,
        work: Work,
        index_key: impl Fn(SnapshotId) -> Option<catalog::Key>,
        now: Instant,
    ) -> Option<Change> {
        let (shelf, mut delete) = (self.inventory.shelf(id), Vec::new());
        for (removal, rows) in work.removals {
            let sizes = rows.into_iter().filter_map(|row| shelf.table.give_up(row));
            let sizes: Vec<_> = sizes.collect();
            delete.extend(sizes.iter().map(|(name, _)| *name));
            let begun = self.begun.entry(id).or_default();
            begun.push(Begun { removal, sizes });
        }
        let change = Change {
            delete,
            put_indexes: work
                .lacks_indexes
                .into_iter()
                .filter_map(index_key)
                .collect(),
        };
        shelf.is_busy = !change.is_empty() || shelf.is_due(work.is_filling, now);
        shelf.is_busy.then_some(change)
    }

    /// Ends a shelf's job, and gives what its listing shows to be deleted.
    pub fn end(&mut self, id: ShelfId, outcome: Outcome, now: Instant) -> Vec<Removal> {
        let begun = outcome.listed.as_ref().and_then(|_| self.begun.remove(&id));
        let shelf = self.inventory.shelf(id);
        shelf.worked(outcome.listed, outcome.fault, now);
        let done = |mut begun: Begun| {
            begun.sizes.retain(|(name, _)| !shelf.table.lists(*name));
            begun.removal.bytes = sum(begun.sizes.iter().map(|(_, size)| *size));
            (!begun.sizes.is_empty()).then_some(begun.removal)
        };
        begun.into_iter().flatten().filter_map(done).collect()
    }
}

impl Decision {
    fn offer(&mut self, shelf: &Shelf, place: Place, span: &Span) {
        if span.part.pieces == 0 {
            return;
        }
        self.offers
            .entry(place)
            .or_default()
            .push(span.part.clone());
        let work = self.work.entry(place.0).or_default();
        work.is_filling |= !shelf.table.fill(span).is_whole();
        if !shelf.table.has_index(span) {
            work.lacks_indexes.insert(place.1);
        }
    }

    fn finish(mut self, plan: Plan, seen: &Seen, ids: &[ShelfId]) -> Self {
        for deletion in plan.deletions {
            let shelf = &seen.shelves[deletion.shelf];
            let removal = Removal {
                cause: deletion.cause,
                bytes: deletion.bytes,
                out_of: shelf.table.bytes(),
                last_use: shelf.facts.last_use,
                rules: seen.rules,
            };
            let work = self.work.entry(ids[deletion.shelf]).or_default();
            work.removals.push((removal, deletion.rows));
        }
        (self.held, self.pinned) = (plan.held, plan.pinned);
        self
    }
}
