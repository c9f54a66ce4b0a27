//! What a keeper knows, laid before the planner, and the plan read back. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use larder_core::blocks::ShelfId;
use larder_core::{Selection, SnapshotId};

use super::footprint::{Footprint, Part};
use super::inventory::Inventory;
use super::jobs::Change;
use super::ledger::Place;
use super::plan::{self, Claim, Facts, Plan, Reader, Seen, Shelf, Verdict};
use super::report::{self, Removal};
use super::table::Span;
use super::{Scene, Standing, StoreClaim, Tenant, shelf_of};
use crate::catalog;

/// Some of a snapshot, or else all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject(pub catalog::Key, pub Option<Selection>);

impl Subject {
    pub fn of(claim: &StoreClaim) -> Self {
        let key = catalog::Shelf::of(&claim.dataset).key(claim.snapshot);
        let is_all = claim.cache.spec.paths.is_empty();
        Self(key, (!is_all).then(|| claim.selection.clone()))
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
    pub(super) fn named(&self) -> BTreeSet<SnapshotId> {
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
    /// A claim without a footprint is not judged, and keeps what it has.
    pub fn decide(
        &mut self,
        scene: &Scene,
        claims: Vec<StoreClaim>,
        promised: Vec<(ShelfId, Part)>,
    ) -> Decision {
        let now = SystemTime::now();
        let is_measured = |claim: &StoreClaim| self.footprints.contains_key(&Subject::of(claim));
        let (claims, mut frozen): (Vec<_>, Vec<_>) = claims.into_iter().partition(is_measured);
        frozen.retain(|claim| self.admitted.contains(claim.uid()));
        let mut draft = self.draft(scene, &claims, promised, now);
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
        for (claim, id) in claims.iter().zip(claimed) {
            let part = Part::all(&self.footprints[&Subject::of(claim)]);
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
    ) -> Option<(Change, Vec<Removal>)> {
        let shelf = self.inventory.shelf(id);
        let (removals, rows): (_, Vec<_>) = work.removals.into_iter().unzip();
        let rows = rows.into_iter().flatten();
        let change = Change {
            delete: rows.filter_map(|row| shelf.table.give_up(row)).collect(),
            put_indexes: work
                .lacks_indexes
                .into_iter()
                .filter_map(index_key)
                .collect(),
        };
        shelf.is_busy = !change.is_empty() || shelf.is_due(work.is_filling, now);
        shelf.is_busy.then_some((change, removals))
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
