//! Puts the homes of one node's snapshots into a message of bounded size. Pure.

use std::collections::{HashMap, HashSet};

use larder_core::{Selection, SnapshotId};
use larder_proto::operator as wire;
use prost::Message;

use super::Roll;

/// Fits beside what `server::budget` gives to grants and Tasks. A thousand nodes take about 100 KB.
pub(super) const BUDGET: usize = 768 << 10;
/// A list item's tag and length.
const FRAMING: usize = 5;

/// What one admitted DatasetCache keeps on the nodes.
pub struct Holding<'a> {
    pub dataset_uid: &'a str,
    pub snapshot: SnapshotId,
    pub selection: &'a Selection,
    /// Those that its slots were spread over.
    pub nodes: &'a [String],
}

/// `zone_of` gives None for a node outside the asker's Region. Such a node, and one that does not
/// listen, is left out: rendezvous hashing then moves its slots and no others.
pub fn describe<'a>(
    roll: &'a Roll,
    snapshots: impl Iterator<Item = &'a wire::Snapshot>,
    holdings: &'a [Holding<'a>],
    zone_of: impl Fn(&str) -> Option<String>,
) -> wire::Peers {
    let mut by_snapshot = HashMap::<_, Vec<_>>::new();
    for holding in holdings {
        let key = (holding.dataset_uid, holding.snapshot);
        by_snapshot.entry(key).or_default().push(holding);
    }
    let mut writer = Writer {
        peers: wire::Peers::default(),
        places: HashMap::new(),
        holders: HashMap::new(),
        size: 0,
        roll,
        zone_of,
    };
    let mut named = HashSet::new();
    for snapshot in snapshots.filter(|&it| named.insert(it)) {
        let uid = snapshot.dataset.as_ref().map(|it| it.uid.as_str());
        let held = (uid.zip(snapshot.id.parse().ok())).and_then(|key| by_snapshot.get(&key));
        if !writer.add(snapshot, held.map_or(&[], Vec::as_slice)) {
            break;
        }
    }
    writer.peers
}

struct Writer<'a, Z> {
    roll: &'a Roll,
    zone_of: Z,
    peers: wire::Peers,
    /// Each node's place in the message, if it has one.
    places: HashMap<&'a str, Option<u32>>,
    /// The group of each list of holders, by its address: DatasetCaches on the same nodes share one.
    holders: HashMap<*const String, u32>,
    size: usize,
}

impl<'a, Z: Fn(&str) -> Option<String>> Writer<'a, Z> {
    /// False if it does not fit. Nothing may be added after that.
    fn add(&mut self, snapshot: &'a wire::Snapshot, held: &[&'a Holding<'a>]) -> bool {
        let before = (self.peers.nodes.len(), self.peers.groups.len());
        let homes = wire::SnapshotHomes {
            snapshot: Some(snapshot.clone()),
            caches: held.iter().filter_map(|it| self.cache(it)).collect(),
            readers: self.group(self.roll.readers(snapshot)),
        };
        self.size += homes.encoded_len() + FRAMING;
        let fits = self.size <= BUDGET;
        if fits {
            self.peers.snapshots.push(homes);
        } else {
            self.peers.nodes.truncate(before.0);
            self.peers.groups.truncate(before.1);
        }
        fits
    }

    /// None if no holder is a peer, as with another Region's DatasetCache.
    fn cache(&mut self, holding: &Holding<'a>) -> Option<wire::CacheHomes> {
        let holders = match self.holders.get(&holding.nodes.as_ptr()) {
            Some(&group) => group,
            None => self.group(holding.nodes.iter().map(String::as_str)),
        };
        self.holders.insert(holding.nodes.as_ptr(), holders);
        let is_empty = self.peers.groups.get(holders as usize)?.nodes.is_empty();
        (!is_empty).then(|| wire::CacheHomes {
            selection: wire::to_ranges(holding.selection),
            holders,
        })
    }

    fn group(&mut self, nodes: impl Iterator<Item = &'a str>) -> u32 {
        let nodes = nodes.filter_map(|node| self.place(node)).collect();
        let group = wire::PeerGroup { nodes };
        self.size += group.encoded_len() + FRAMING;
        self.peers.groups.push(group);
        self.peers.groups.len() as u32 - 1
    }

    fn place(&mut self, node: &'a str) -> Option<u32> {
        *self.places.entry(node).or_insert_with(|| {
            let peer = wire::Peer {
                address: self.roll.address(node)?.to_string(),
                zone: (self.zone_of)(node)?,
                name: node.to_owned(),
            };
            self.size += peer.encoded_len() + FRAMING;
            self.peers.nodes.push(peer);
            Some(self.peers.nodes.len() as u32 - 1)
        })
    }
}
