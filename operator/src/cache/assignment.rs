//! One DatasetCache's work on the nodes, and each node's Task out of it.

use std::sync::Arc;

use larder_core::blocks::Slots;
use larder_crds::Dataset;
use larder_proto::operator as wire;

use super::measure::Size;
use super::shares::{Shares, digest};
use crate::context::{snapshot_to_wire, uid};

/// The high half is a hash of what to keep and the low half one of how to fill the store. So it is
/// the same after a restart, and a node's count of its bytes outlives a change of the filling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(pub u64);

impl Revision {
    pub fn keeps_the_same(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub tier: wire::Tier,
    pub is_replicated: bool,
}

impl Keep {
    pub fn size(self, shares: &Shares, seat: usize) -> Size {
        match self.is_replicated {
            true => shares.measure.total,
            false => shares.sizes[seat],
        }
    }
}

pub struct Fill {
    /// What each node puts into the store: over the Assignment's nodes, or some of them.
    pub shares: Arc<Shares>,
    pub await_store: bool,
    pub round: u64,
}

pub struct Assignment {
    /// The DatasetCache's uid.
    pub cache: String,
    pub dataset: Arc<Dataset>,
    pub shares: Arc<Shares>,
    pub keep: Option<Keep>,
    pub fill: Option<Fill>,
    keep_digest: u32,
    fill_digest: u32,
}

impl Assignment {
    pub fn new(
        cache: &str,
        dataset: Arc<Dataset>,
        shares: Arc<Shares>,
        keep: Option<Keep>,
        fill: Option<Fill>,
    ) -> Self {
        let ranges = shares.measure.selection.ranges().iter();
        let ends = ranges.flat_map(|range| [range.start.0, range.end.0]);
        let keep_digest = digest(&[
            uid(&dataset).as_bytes(),
            shares.measure.snapshot.to_string().as_bytes(),
            &ends.flat_map(u32::to_le_bytes).collect::<Vec<_>>(),
            &keep.map_or([0; 2], |keep| [keep.tier as u8, keep.is_replicated.into()]),
        ]);
        let fill_digest = fill.as_ref().map_or(0, |fill| {
            digest(&[&[fill.await_store.into()], &fill.round.to_le_bytes()])
        });
        Self {
            cache: cache.to_owned(),
            dataset,
            shares,
            keep,
            fill,
            keep_digest,
            fill_digest,
        }
    }

    /// The nodes that have a Task. One that keeps nothing of a small selection still takes its index.
    pub fn seats(&self) -> impl Iterator<Item = (usize, &str)> {
        let nodes = self.shares.spread.nodes.iter().map(String::as_str);
        nodes.enumerate().filter(|&(seat, _)| self.has_task(seat))
    }

    pub fn seat(&self, node: &str) -> Option<usize> {
        let seat = self.shares.spread.seat(node);
        seat.filter(|&seat| self.has_task(seat))
    }

    fn has_task(&self, seat: usize) -> bool {
        self.keep.is_some() || self.bytes_to_fill(seat) > 0
    }

    pub fn bytes_to_keep(&self, seat: usize) -> u64 {
        let keep = self.keep;
        keep.map_or(0, |keep| keep.size(&self.shares, seat).bytes)
    }

    pub fn bytes_to_fill(&self, seat: usize) -> u64 {
        self.filler(seat)
            .map_or(0, |(fill, seat)| fill.shares.sizes[seat].bytes)
    }

    /// With the node's seat among the fillers.
    fn filler(&self, seat: usize) -> Option<(&Fill, usize)> {
        let fill = self.fill.as_ref()?;
        Some((
            fill,
            fill.shares.spread.seat(&self.shares.spread.nodes[seat])?,
        ))
    }

    pub fn holders(&self) -> impl Iterator<Item = &str> {
        let holders = self.seats().filter(|it| self.bytes_to_keep(it.0) > 0);
        holders.map(|(_, node)| node)
    }

    pub fn revision(&self, seat: usize) -> Revision {
        let share = self.shares.spread.digests[seat];
        let is_spread = self.keep.is_some_and(|keep| !keep.is_replicated);
        let kept = self.keep_digest ^ if is_spread { share } else { 0 };
        let filled = self
            .filler(seat)
            .map(|(fill, seat)| fill.shares.spread.digests[seat]);
        let filled = self.fill_digest ^ filled.unwrap_or(0);
        Revision(u64::from(kept) << 32 | u64::from(filled))
    }

    pub fn task(&self, seat: usize) -> wire::Task {
        let (measure, share) = (&self.shares.measure, &self.shares.spread.slots[seat]);
        let keep_slots = self.keep.map(|keep| match keep.is_replicated {
            true => Slots::all().to_bytes(),
            false => share.to_bytes(),
        });
        let fill_slots = self
            .filler(seat)
            .map(|(fill, seat)| fill.shares.spread.slots[seat].to_bytes());
        wire::Task {
            cache: self.cache.clone(),
            snapshot: Some(snapshot_to_wire(&self.dataset, measure.snapshot)),
            selection: wire::to_ranges(&measure.selection),
            tier: self.keep.map(|keep| keep.tier).unwrap_or_default().into(),
            keep_slots: keep_slots.unwrap_or_default(),
            fill_slots: fill_slots.unwrap_or_default(),
            await_store: self.fill.as_ref().is_some_and(|fill| fill.await_store),
            round: self.fill.as_ref().map_or(0, |fill| fill.round),
            revision: self.revision(seat).0,
        }
    }
}
