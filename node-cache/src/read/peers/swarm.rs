//! The nodes that share one snapshot, and this node's place among them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use larder_core::Selection;
use larder_core::blocks::Slot;
use larder_core::homes::{NodeSeed, ranked};
use larder_core::index::EntryId;
use larder_peer::{Ask, Contact};

use super::Peers;
use super::route::{self, RANKS, Situation, Standing};
use crate::read::{Object, Snapshot};

/// A node that has just mounted the snapshot calls before the operator has told of it.
const GUEST_TIME: Duration = Duration::from_secs(15);
const MAX_GUESTS: usize = 4096;
/// After this many blocks that no probe found, only the next in rank is probed, and the others rarely.
const FRUITLESS_PROBES: u32 = 64;

/// The nodes that are the homes of some files of a snapshot.
#[derive(Clone, Debug, PartialEq)]
pub struct Homes {
    /// `None` is every file, with the nodes that mount the snapshot.
    pub selection: Option<Selection>,
    /// This node too, if it is one.
    pub nodes: Vec<Contact>,
}

type Members = Arc<Vec<(NodeSeed, Contact)>>;

#[derive(Default)]
pub struct Swarm {
    told: Vec<Homes>,
    guests: Vec<(Contact, Instant)>,
    groups: Vec<(Option<Selection>, Members)>,
    fruitless: u32,
}

impl Swarm {
    pub fn set(&mut self, homes: Vec<Homes>) {
        let guests = self.guests.len();
        self.guests
            .retain(|(_, since)| since.elapsed() < GUEST_TIME);
        if homes != self.told || guests != self.guests.len() {
            self.told = homes;
            self.regroup();
        }
    }

    fn regroup(&mut self) {
        let group = |homes: &Homes| {
            let guests = self
                .guests
                .iter()
                .map(|(guest, _)| guest)
                .filter(|_| homes.selection.is_none());
            // A guest comes first: the address that it has just called from is the newer.
            let mut nodes: Vec<_> = guests.chain(&homes.nodes).collect();
            nodes.sort_by_key(|node| &node.name);
            nodes.dedup_by_key(|node| &node.name);
            let seeded = nodes
                .into_iter()
                .map(|node| (NodeSeed::of(&node.name), node.clone()));
            (homes.selection.clone(), Arc::new(seeded.collect()))
        };
        (self.groups, self.fruitless) = (self.told.iter().map(group).collect(), 0);
    }

    fn group(&self, entry: EntryId) -> Option<&(Option<Selection>, Members)> {
        let mut groups = self.groups.iter();
        groups.find(|(selection, _)| selection.as_ref().is_none_or(|it| it.contains(entry)))
    }

    /// Whoever reads a file that no DatasetCache holds has mounted the snapshot.
    pub(super) fn called_by(&mut self, caller: &Contact, entry: EntryId) {
        let Some((None, members)) = self.group(entry) else {
            return;
        };
        let is_known = members
            .binary_search_by_key(&&caller.name, |(_, node)| &node.name)
            .is_ok();
        if !is_known && self.guests.len() < MAX_GUESTS {
            self.guests.push((caller.clone(), Instant::now()));
            self.regroup();
        }
    }

    pub(super) fn probed(&mut self, was_found: bool) {
        self.fruitless = if was_found {
            0
        } else {
            self.fruitless.wrapping_add(1)
        };
    }

    fn probes(&self) -> usize {
        match self.fruitless < FRUITLESS_PROBES || self.fruitless.is_multiple_of(16) {
            true => RANKS - 1,
            false => 1,
        }
    }
}

impl Snapshot {
    /// The homes of a file, unless this node is alone with it.
    fn members(&self, entry: EntryId) -> Option<(&Peers, Members)> {
        let peers = self.cache.peers.get()?;
        let members = self.regional.swarm().group(entry)?.1.clone();
        members
            .iter()
            .any(|(_, node)| !peers.is_me(node))
            .then_some((peers, members))
    }

    pub(in crate::read) fn has_peers(&self, entry: EntryId) -> bool {
        self.members(entry).is_some()
    }

    pub(in crate::read) async fn slot(&self, object: &Object, offset: u64) -> Option<Slot> {
        let layout = self.regional.layout(self.index()).await?;
        layout.slot(layout.start_of(object.entry, object.size(), offset)?)
    }

    /// The live nodes that rank above this one for a slot, and those below.
    fn neighbours(&self, entry: EntryId, slot: Slot) -> (Vec<Contact>, Vec<Contact>) {
        let Some((peers, members)) = self.members(entry) else {
            return Default::default();
        };
        let best = ranked(&members, |(seed, _)| *seed, slot, 2 * RANKS).into_iter();
        let is_live = |node: &&Contact| match peers.is_me(node) {
            true => self.cache.can_be_home(),
            false => !peers.health.is_down(node),
        };
        let mut best = best
            .map(|(_, node)| node)
            .filter(is_live)
            .take(RANKS)
            .cloned();
        let above = best
            .by_ref()
            .take_while(|node| !peers.is_me(node))
            .collect();
        (above, best.collect())
    }

    pub(super) fn steps(
        &self,
        entry: EntryId,
        slot: Slot,
        standing: Standing,
    ) -> VecDeque<(Contact, Ask)> {
        let (above, below) = self.neighbours(entry, slot);
        let situation = Situation {
            standing,
            is_full: self.is_full.load(Relaxed),
            probes: self.regional.swarm().probes(),
        };
        route::steps(above, below, situation)
    }

    /// Whether another node is the home of the byte at `offset`.
    pub(in crate::read) async fn is_away(&self, object: &Object, offset: u64) -> bool {
        self.has_peers(object.entry)
            && (self.slot(object, offset).await)
                .is_some_and(|slot| !self.neighbours(object.entry, slot).0.is_empty())
    }

    /// How much of the snapshot this node is the home of, if the others of `entry` are its peers.
    pub(in crate::read) fn home_bytes(&self, entry: EntryId) -> u64 {
        let bytes = self.index().summary().bytes;
        match self.members(entry) {
            None => bytes,
            Some((peers, members)) if members.iter().any(|(_, it)| peers.is_me(it)) => {
                bytes / members.len() as u64
            }
            Some(_) => 0,
        }
    }

    /// With some room for the tiers' own records.
    pub(in crate::read) fn fits(&self) -> bool {
        self.index().summary().bytes <= self.cache.capacity() / 20 * 19
    }

    /// Where not all fits, other nodes' blocks get only the room that this node's own will not need.
    /// They would be written just to be evicted.
    pub(in crate::read) fn may_keep_away(&self, entry: EntryId, bytes: u64) -> bool {
        let (capacity, at_home) = (self.cache.capacity(), self.home_bytes(entry));
        let room = capacity.saturating_sub(at_home.saturating_add(at_home / 3));
        self.fits() || self.away_bytes.load(Relaxed) + bytes <= room
    }
}

impl Peers {
    pub(super) fn is_me(&self, node: &Contact) -> bool {
        node.name == self.name
    }
}
