//! Admission on the nodes' tiers: a DatasetCache gets its room on all of its nodes, or on none.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use larder_core::ByteSize;
use larder_core::admission::{self, Rank};
use larder_crds::{ADMITTED, Dataset, DatasetCache, reason};
use larder_proto::operator::Tier;

use super::assignment::Keep;
use super::finding::{Finding, current, holds};
use super::shares::Shares;
use crate::context::namespace;

const MAX_NAMED: usize = 3;

pub struct Claim<'a> {
    pub cache: &'a DatasetCache,
    pub dataset: &'a Dataset,
    pub shares: Arc<Shares>,
    pub keep: Keep,
    pub rank: Rank,
}

pub enum Verdict {
    Admitted,
    /// It depends on this node, whose capacity is not known.
    Undecided(String),
    Refused(Finding),
}

/// `claims` are oldest first, and the verdicts are in their order.
pub fn admit(claims: &[Claim], capacity: impl Fn(&str, Tier) -> Option<u64>) -> Vec<Verdict> {
    let mut book = Book::default();
    for claim in claims.iter().filter(|claim| claim.is_fixed()) {
        book.enter(claim, book.needs(claim));
    }
    let claims: Vec<_> = claims.iter().collect();
    admission::admit(&claims, |it| it.rank, |it| book.take(it, &capacity))
}

impl Claim<'_> {
    /// A pin keeps its room when nodes come and go. One that asks for other bytes must fit again.
    fn is_fixed(&self) -> bool {
        let status = self.cache.status.as_ref();
        let snapshot = status.and_then(|status| status.snapshot.as_ref()?.parse().ok());
        self.rank.is_fixed()
            && current(self.cache, ADMITTED).is_some()
            && snapshot == Some(self.shares.measure.snapshot)
    }

    fn room(&self, seat: usize) -> u64 {
        self.keep.size(&self.shares, seat).room
    }

    /// Whether its files are all of `other`'s, and go into the same tier.
    fn selects_all_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.shares.measure, &other.shares.measure);
        let (source, other_source) = (&self.dataset.spec.source, &other.dataset.spec.source);
        (ours.snapshot, self.keep.tier) == (theirs.snapshot, other.keep.tier)
            && namespace(self.dataset) == namespace(other.dataset)
            && (&source.url, &source.endpoint) == (&other_source.url, &other_source.endpoint)
            && ours.selection.union(&theirs.selection) == ours.selection
    }

    /// Whether, on one node, its slots are all of `other`'s.
    fn has_slots_of(&self, seat: usize, other: &Self, other_seat: usize) -> bool {
        let (ours, theirs) = (&self.shares.spread, &other.shares.spread);
        if self.keep.is_replicated || ours.nodes.len() == 1 {
            return true;
        }
        let (ours, theirs) = (&ours.slots[seat], &theirs.slots[other_seat]);
        !other.keep.is_replicated
            && (ours == theirs || theirs.iter().all(|slot| ours.contains(slot)))
    }
}

#[derive(Default)]
struct Book<'a> {
    taken: HashMap<(&'a str, Tier), u64>,
    /// Each admitted claim, and what it added on each of its nodes.
    entries: Vec<(&'a Claim<'a>, Vec<u64>)>,
}

impl<'a> Book<'a> {
    fn take(
        &mut self,
        claim: &'a Claim<'a>,
        capacity: impl Fn(&str, Tier) -> Option<u64>,
    ) -> Verdict {
        if claim.is_fixed() {
            return Verdict::Admitted;
        }
        let (needs, tier) = (self.needs(claim), claim.keep.tier);
        let (mut unknown, mut short) = (None, None);
        for (seat, node) in claim.shares.spread.nodes.iter().enumerate() {
            let Some(capacity) = capacity(node, tier) else {
                unknown.get_or_insert(node);
                continue;
            };
            if claim.room(seat) > capacity {
                return Verdict::Refused(too_large(claim, seat, capacity));
            }
            let taken = self.taken.get(&(node, tier)).copied().unwrap_or(0);
            let free = capacity.saturating_sub(taken);
            if needs[seat] > free {
                short.get_or_insert((node, needs[seat], free, capacity));
            }
        }
        if let Some((node, need, free, capacity)) = short {
            let [need, free, capacity] = [need, free, capacity].map(ByteSize::new);
            let (tier, holders) = (tier_name(tier), self.holders(claim, node));
            let message = format!(
                "it needs {need} of the {tier} tier on the node {node}, where {free} of \
                 {capacity} is free. The room is held by {holders}. Raise spec.priority, delete \
                 one of those, or wait until they are idle or expire."
            );
            let was = current(claim.cache, ADMITTED);
            let is_displaced = was.is_some_and(|was| holds(was) || was.reason == reason::DISPLACED);
            let reason = [reason::NO_ROOM, reason::DISPLACED][usize::from(is_displaced)];
            return Verdict::Refused(Finding::no(reason, message));
        }
        match unknown {
            Some(node) if !claim.rank.is_admitted => Verdict::Undecided(node.clone()),
            _ => {
                self.enter(claim, needs);
                Verdict::Admitted
            }
        }
    }

    /// By seat. Where one claim's bytes lie within another's, they are counted once.
    fn needs(&self, claim: &Claim) -> Vec<u64> {
        let nodes = &claim.shares.spread.nodes;
        let mut needs: Vec<_> = (0..nodes.len()).map(|seat| claim.room(seat)).collect();
        for (other, added) in &self.entries {
            let (is_within, is_around) = (other.selects_all_of(claim), claim.selects_all_of(other));
            if !is_within && !is_around {
                continue;
            }
            for (seat, node) in nodes.iter().enumerate() {
                let Some(other_seat) = other.shares.spread.seat(node) else {
                    continue;
                };
                if is_within && other.has_slots_of(other_seat, claim, seat) {
                    needs[seat] = 0;
                } else if is_around && claim.has_slots_of(seat, other, other_seat) {
                    needs[seat] = needs[seat].saturating_sub(added[other_seat]);
                }
            }
        }
        needs
    }

    fn enter(&mut self, claim: &'a Claim<'a>, needs: Vec<u64>) {
        for (node, need) in claim.shares.spread.nodes.iter().zip(&needs) {
            let taken = self.taken.entry((node, claim.keep.tier)).or_default();
            *taken = taken.saturating_add(*need);
        }
        self.entries.push((claim, needs));
    }

    /// In an order that no change of rank alters, so that the message stays as it is.
    fn holders(&self, claim: &Claim, node: &str) -> String {
        let (mut own, mut foreign) = (Vec::new(), 0);
        for (other, _) in &self.entries {
            let seat = other.shares.spread.seat(node);
            let room = ByteSize::new(seat.map_or(0, |seat| other.room(seat)));
            if other.keep.tier != claim.keep.tier || room.bytes() == 0 {
                continue;
            }
            if other.cache.metadata.namespace != claim.cache.metadata.namespace {
                foreign += 1;
                continue;
            }
            let rank = match other.rank.pin {
                true => "pinned".to_owned(),
                false => format!("priority {}", other.rank.priority),
            };
            own.push(format!("{:?} ({room}, {rank})", other.cache.name_any()));
        }
        own.sort();
        let unnamed = own.len().saturating_sub(MAX_NAMED);
        own.truncate(MAX_NAMED);
        own.extend((unnamed > 0).then(|| format!("{unnamed} more of this namespace")));
        own.extend((foreign > 0).then(|| format!("DatasetCaches of other namespaces ({foreign})")));
        own.join(", ")
    }
}

fn too_large(claim: &Claim, seat: usize, capacity: u64) -> Finding {
    let (node, tier) = (&claim.shares.spread.nodes[seat], tier_name(claim.keep.tier));
    let sizes = [claim.shares.measure.total.bytes, claim.room(seat), capacity];
    let [total, need, capacity] = sizes.map(ByteSize::new);
    let fix = match claim.keep.is_replicated {
        true => "use placement Spread",
        false => "add nodes",
    };
    let message = format!(
        "its {total} can never fit: the node {node} would need {need}, and its {tier} tier holds \
         {capacity}. Select fewer paths, {fix}, use tier Regional, or raise the chart value \
         node.{tier}Size."
    );
    Finding::no(reason::TOO_LARGE, message)
}

pub fn tier_name(tier: Tier) -> &'static str {
    match tier {
        Tier::Memory => "memory",
        Tier::Disk | Tier::Unspecified => "disk",
    }
}
