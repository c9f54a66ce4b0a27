//! This daemon among its peers: its key and certificate, and the homes that the operator last told.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_peer::{Contact, Endpoint, Trust};
use larder_proto::operator::{
    self as proto, FORMER_MOUNT_LIMIT, FORMER_MOUNT_TIME, Snapshot, SyncRequest, from_ranges,
};
use larder_proto::saved;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::Error;
use super::parcel::Parcel;
use crate::{Homes, Node};

/// The operator signs once the API server shows the pod's IP, which the kubelet reports a moment late.
const EAGER_FOR: Duration = Duration::from_secs(30);

pub struct Peers {
    endpoint: Endpoint,
    trust: Trust,
    public_key: Vec<u8>,
    parcel: Parcel,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    receipt: Option<proto::Receipt>,
    /// The last Plan's.
    told: Arc<Directory>,
    /// When each was last mounted.
    mounted: HashMap<Snapshot, Instant>,
}

/// The homes of some snapshots.
#[derive(Default)]
pub struct Directory {
    message: proto::Peers,
    /// By their places in the message. None for one whose address cannot be read.
    contacts: Vec<Option<Contact>>,
}

impl Peers {
    pub async fn start(node: &Node, address: SocketAddr, name: &str) -> Result<Self, Error> {
        let failed = |error: larder_peer::Error| Error::Peers(error.to_string());
        let parcel = Parcel::new(&node.options.holders, "service/peer");
        let saved::PeerIdentity { key, certificate } =
            parcel.load(saved::unpack).unwrap_or_default();
        let trust = Trust::with_key(&key).unwrap_or_else(|_| Trust::pending());
        let public_key = trust.public_key().map_err(failed)?;
        let endpoint = Endpoint::bind(address, name, trust.clone()).await;
        let endpoint = endpoint.map_err(failed)?;
        node.serve_peers(endpoint.clone());
        let peers = Self {
            endpoint,
            trust,
            public_key,
            parcel,
            started: Instant::now(),
            state: Mutex::default(),
        };
        if let Some(certificate) = certificate {
            peers.install(certificate);
        }
        Ok(peers)
    }

    fn save(&self, certificate: Option<proto::Certificate>) {
        self.parcel.save(|| {
            let key = self.trust.private_key().ok()?;
            Some(saved::pack(&saved::PeerIdentity { key, certificate }))
        });
    }

    /// The last part of `report`.
    pub fn peering(&self, report: &SyncRequest) -> proto::Peering {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let mounted = &mut state.mounted;
        mounted.extend(report.snapshots().map(|it| (it.clone(), now)));
        mounted.retain(|_, at| now - *at < FORMER_MOUNT_TIME);
        let former = mounted.iter().filter(|&(_, &at)| at < now);
        let former = former.map(|(snapshot, &at)| proto::FormerMount {
            snapshot: Some(snapshot.clone()),
            seconds_ago: (now - at).as_secs() as u32,
        });
        let mut former_mounts: Vec<_> = former.collect();
        former_mounts.sort_by_key(|it| it.seconds_ago);
        former_mounts.truncate(FORMER_MOUNT_LIMIT);
        proto::Peering {
            address: self.endpoint.address().to_string(),
            public_key: self.public_key.clone(),
            receipt: state.receipt.clone(),
            peers_digest: state.told.message.digest.clone(),
            former_mounts,
        }
    }

    /// This node's endpoint, and the other nodes that it was last told of.
    pub fn others(&self) -> (Endpoint, Vec<Contact>) {
        let (own, told) = (self.endpoint.contact().name, self.state.lock().told.clone());
        let others = told.contacts.iter().flatten().filter(|it| it.name != own);
        (self.endpoint.clone(), others.cloned().collect())
    }

    pub fn endpoint(&self) -> Endpoint {
        self.endpoint.clone()
    }

    pub fn awaits_certificate(&self) -> bool {
        self.state.lock().receipt.is_none() && self.started.elapsed() < EAGER_FOR
    }

    pub fn install(&self, it: proto::Certificate) {
        match self.trust.install(&it.authority_pem, &it.pem, &it.realm) {
            Ok(()) => {
                info!(region = it.realm, "got a certificate for peers");
                self.state.lock().receipt.clone_from(&it.receipt);
                self.save(Some(it));
            }
            Err(error) => warn!("{error}"),
        }
    }

    /// Takes a Plan's part, and gives the homes that now hold. None: this node has no peers.
    pub fn follow(&self, peers: Option<proto::Peers>) -> Option<Arc<Directory>> {
        let Some(peers) = peers else {
            self.trust.withdraw();
            self.save(None);
            let state = &mut *self.state.lock();
            (state.receipt, state.told) = Default::default();
            return None;
        };
        let mut state = self.state.lock();
        if peers.digest != state.told.message.digest {
            self.endpoint.set_zone(&peers.zone);
            state.told = Arc::new(Directory::new(peers));
        }
        Some(state.told.clone())
    }
}

impl Directory {
    pub fn new(mut message: proto::Peers) -> Self {
        let contact = |peer: proto::Peer| {
            Some(Contact {
                address: peer.address.parse().ok()?,
                name: peer.name.into(),
                zone: peer.zone.into(),
            })
        };
        let contacts = message.nodes.drain(..).map(contact).collect();
        Self { message, contacts }
    }

    pub fn is_partial(&self) -> bool {
        self.message.is_partial
    }

    pub fn homes(&self) -> impl Iterator<Item = (&Snapshot, Vec<Homes>)> {
        self.message.snapshots.iter().filter_map(|told| {
            let caches = told.caches.iter().map(|cache| Homes {
                selection: Some(from_ranges(&cache.selection)),
                nodes: self.group(cache.holders),
            });
            let readers = Homes {
                selection: None,
                nodes: self.group(told.readers),
            };
            Some((told.snapshot.as_ref()?, caches.chain([readers]).collect()))
        })
    }

    fn group(&self, place: u32) -> Vec<Contact> {
        let group = self.message.groups.get(place as usize);
        let places = group.iter().flat_map(|group| &group.nodes);
        let contacts = places.filter_map(|&place| self.contacts.get(place as usize)?.clone());
        contacts.collect()
    }
}
