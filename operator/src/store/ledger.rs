//! The leases on a store: what is on offer, who may still write what, and when that is over. Pure.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::blocks::{ShelfId, UPLOAD_LIMIT};
use larder_core::{Selection, SnapshotId};

use super::footprint::Part;

pub const LEASE: Duration = Duration::from_secs(30);
/// A node that waits for a lease reports often for this long.
const HURRY: Duration = Duration::from_secs(15);

pub type Place = (ShelfId, SnapshotId);

struct Offer {
    selection: Selection,
    parts: Vec<Part>,
}

struct Withdrawn {
    shelf: ShelfId,
    offer: Arc<Offer>,
    /// Since when no node can write under it.
    ended: Option<Instant>,
}

struct Lease {
    offer: Arc<Offer>,
    spent: Instant,
}

#[derive(Default)]
struct Holder {
    leases: HashMap<Place, Lease>,
    /// When it was first and last refused each.
    refused: HashMap<Place, (Instant, Instant)>,
}

/// The leases of an earlier leader are unknown, so none is given until they have ended.
enum Start {
    Draining {
        since: Instant,
        quiet: HashSet<String>,
    },
    Drained(Instant),
}

pub struct Ledger {
    start: Start,
    offers: HashMap<Place, Arc<Offer>>,
    withdrawn: Vec<Withdrawn>,
    holders: HashMap<String, Holder>,
}

impl Ledger {
    pub fn new(now: Instant) -> Self {
        let quiet = HashSet::new();
        Self {
            start: Start::Draining { since: now, quiet },
            offers: HashMap::new(),
            withdrawn: Vec::new(),
            holders: HashMap::new(),
        }
    }

    /// Since when no node has a lease that this ledger does not know.
    pub fn drained(&mut self, members: &[String], now: Instant) -> Option<Instant> {
        if let Start::Draining { since, quiet } = &self.start
            && (now >= *since + LEASE + UPLOAD_LIMIT || members.iter().all(|it| quiet.contains(it)))
        {
            self.start = Start::Drained(now);
        }
        match self.start {
            Start::Draining { .. } => None,
            Start::Drained(at) => Some(at),
        }
    }

    /// `writing` is all that the node could still write to.
    pub fn heard(&mut self, node: &str, writing: &HashSet<Place>) {
        if let Start::Draining { quiet, .. } = &mut self.start
            && writing.is_empty()
        {
            quiet.insert(node.to_owned());
        }
        if let Some(holder) = self.holders.get_mut(node) {
            holder.leases.retain(|place, _| writing.contains(place));
        }
    }

    /// What the node may write for the next `LEASE`.
    pub fn lease(&mut self, node: &str, place: Place, now: Instant) -> Option<&Selection> {
        let holder = self.holders.entry(node.to_owned()).or_default();
        // Its reports cannot tell two leases on one snapshot apart, so a wider one must end first.
        let covers = |offer: &&Arc<Offer>| {
            let held = holder.leases.get(&place).map(|it| &it.offer.selection);
            held.is_none_or(|held| offer.selection.union(held) == offer.selection)
        };
        let Some(offer) = self.offers.get(&place).filter(covers) else {
            holder.refused.entry(place).or_insert((now, now)).1 = now;
            return None;
        };
        let lease = Lease {
            offer: offer.clone(),
            spent: now + LEASE + UPLOAD_LIMIT,
        };
        holder.leases.insert(place, lease);
        holder.refused.remove(&place);
        Some(&offer.selection)
    }

    /// Whether the node's next report may free room, or get it a lease.
    pub fn awaits(&self, node: &str, now: Instant) -> bool {
        self.holders.get(node).is_some_and(|holder| {
            let is_withdrawn = |(place, lease): (&Place, &Lease)| {
                let offer = self.offers.get(place);
                offer.is_none_or(|offer| !Arc::ptr_eq(offer, &lease.offer))
            };
            holder.leases.iter().any(is_withdrawn)
                || holder
                    .refused
                    .values()
                    .any(|(first, _)| now < *first + HURRY)
        })
    }

    /// Makes `wanted` all that is on offer.
    pub fn offer(&mut self, wanted: HashMap<Place, Vec<Part>>) {
        let mut former = std::mem::take(&mut self.offers);
        for (place, parts) in wanted {
            let selections = parts.iter().map(Part::selection);
            let selection = selections.fold(Selection::default(), |all, one| all.union(&one));
            let is_same = former
                .get(&place)
                .is_some_and(|it| it.selection == selection);
            let same = is_same.then(|| former.remove(&place)).flatten();
            let offer = same.unwrap_or_else(|| Arc::new(Offer { selection, parts }));
            self.offers.insert(place, offer);
        }
        let withdraw = |((shelf, _), offer)| Withdrawn {
            shelf,
            offer,
            ended: None,
        };
        self.withdrawn.extend(former.into_iter().map(withdraw));
    }

    /// Forgets each withdrawn offer that had ended when its shelf's listing began. Returns the
    /// shelves that need such a listing, and after when.
    pub fn settle(
        &mut self,
        listed_at: impl Fn(ShelfId) -> Option<Instant>,
        now: Instant,
    ) -> Vec<(ShelfId, Instant)> {
        self.holders.retain(|_, holder| {
            holder.leases.retain(|_, lease| now < lease.spent);
            holder.refused.retain(|_, (_, last)| now < *last + LEASE);
            !holder.leases.is_empty() || !holder.refused.is_empty()
        });
        let leases = self.holders.values().flat_map(|it| it.leases.values());
        let leased: HashSet<_> = leases.map(|lease| Arc::as_ptr(&lease.offer)).collect();
        self.withdrawn.retain_mut(|it| {
            if !leased.contains(&Arc::as_ptr(&it.offer)) {
                it.ended.get_or_insert(now);
            }
            it.ended.is_none() || listed_at(it.shelf) < it.ended
        });
        let ended = self.withdrawn.iter();
        ended.filter_map(|it| Some((it.shelf, it.ended?))).collect()
    }

    /// All that may be in the store without a listing having shown it.
    pub fn promised(&self) -> Vec<(ShelfId, Part)> {
        let offered = self
            .offers
            .iter()
            .map(|((shelf, _), offer)| (*shelf, offer));
        let withdrawn = self.withdrawn.iter().map(|it| (it.shelf, &it.offer));
        let offers = offered.chain(withdrawn);
        let parts =
            offers.flat_map(|(shelf, it)| it.parts.iter().map(move |it| (shelf, it.clone())));
        parts.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::id;
    use crate::store::tests::footprint;

    const SECOND: Duration = Duration::from_secs(1);

    fn place() -> Place {
        (ShelfId::new("team", "images", b""), id(1))
    }

    fn offer(ledger: &mut Ledger, pieces: usize) {
        let footprint = footprint(1, 0..9);
        ledger.offer(HashMap::from([(place(), vec![Part { footprint, pieces }])]));
    }

    /// The node "a" has a lease on five pieces.
    fn leased() -> (Ledger, Instant) {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        offer(&mut ledger, 5);
        assert!(ledger.lease("a", place(), now).is_some());
        (ledger, now)
    }

    #[test]
    fn withdrawn_room_is_free_only_after_the_last_report_and_a_later_listing() {
        let (mut ledger, start) = leased();
        ledger.offer(HashMap::new());
        ledger.heard("a", &HashSet::from([place()]));
        assert_eq!(ledger.settle(|_| Some(start + SECOND), start + SECOND), []);
        assert!(ledger.awaits("a", start) && !ledger.awaits("b", start));

        ledger.heard("a", &HashSet::new());
        let ended = start + SECOND * 2;
        let to_list = ledger.settle(|_| Some(start + SECOND), ended);
        assert_eq!(to_list, [(place().0, ended)]);
        assert_eq!(ledger.promised().len(), 1);
        ledger.settle(|_| Some(ended), ended + SECOND);
        assert!(ledger.promised().is_empty());
    }

    #[test]
    fn a_silent_nodes_lease_ends_with_the_last_upload_that_it_allows() {
        let (mut ledger, start) = leased();
        ledger.offer(HashMap::new());
        let spent = start + LEASE + UPLOAD_LIMIT;
        assert_eq!(ledger.settle(|_| None, spent - SECOND), []);
        assert_eq!(ledger.settle(|_| None, spent), [(place().0, spent)]);
    }

    #[test]
    fn a_lease_grows_at_once_and_shrinks_only_after_it_has_ended() {
        let (mut ledger, now) = leased();
        offer(&mut ledger, 7);
        assert!(ledger.lease("a", place(), now).is_some());
        offer(&mut ledger, 3);
        assert!(ledger.lease("a", place(), now).is_none());
        assert!(ledger.lease("b", place(), now).is_some());
        ledger.heard("a", &HashSet::new());
        assert!(ledger.lease("a", place(), now).is_some());
    }

    #[test]
    fn a_node_that_is_refused_hurries_only_for_a_while() {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        for (at, expected) in [(now, true), (now + HURRY, false)] {
            assert!(ledger.lease("a", place(), at).is_none());
            assert_eq!(ledger.awaits("a", at), expected);
        }
    }

    #[test]
    fn a_new_leader_waits_until_each_member_is_quiet_or_any_lease_would_be_spent() {
        let (now, members) = (Instant::now(), ["a".to_owned(), "b".to_owned()]);
        let mut ledger = Ledger::new(now);
        ledger.heard("a", &HashSet::new());
        ledger.heard("b", &HashSet::from([place()]));
        assert_eq!(ledger.drained(&members, now), None);
        ledger.heard("b", &HashSet::new());
        assert_eq!(ledger.drained(&members, now), Some(now));

        let spent = now + LEASE + UPLOAD_LIMIT;
        assert_eq!(Ledger::new(now).drained(&members, spent - SECOND), None);
        assert_eq!(Ledger::new(now).drained(&members, spent), Some(spent));
    }
}
