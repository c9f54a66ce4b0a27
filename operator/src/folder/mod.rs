//! The live folders of ReadWrite Datasets: their rosters, and what their pending data holds back.
//!
//! Only `tend` changes a roster, in the Dataset's status and against its latest version. Nodes are
//! told only what the watch has brought back from there. So no node hears of a roster that is not
//! stored, and two leaders cannot give one epoch two meanings.

mod company;
mod conditions;
mod hearing;
mod keys;
mod marks;
mod plan;
mod record;
mod silence;
mod tend;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use larder_crds::Dataset;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub use hearing::{Heard, Report};
pub use record::{has_named, roster_of};
pub use tend::run;

use crate::context::{Context, uid};
use company::Site;
use hearing::Hearing;

#[derive(Default)]
pub struct Folders {
    pub keys: keys::Keys,
    hearing: RwLock<Hearing>,
    /// By the Dataset's uid.
    arrangements: Mutex<HashMap<String, Arrangement>>,
    news: Notify,
}

/// What the last turn decided for a folder, besides its status.
struct Arrangement {
    dataset: Arc<Dataset>,
    spare: Option<String>,
    /// By node.
    refusals: HashMap<String, String>,
}

impl Folders {
    pub fn heard(&self, node: &str, heard: Heard) {
        if self.hearing.write().note(node, heard) {
            self.news.notify_one();
        }
    }

    /// The Datasets that `node` is to be the spare of.
    pub fn spare_of(&self, node: &str) -> Vec<Arc<Dataset>> {
        let arrangements = self.arrangements.lock();
        let own = arrangements.values();
        let own = own.filter(|it| it.spare.as_deref() == Some(node));
        own.map(|it| it.dataset.clone()).collect()
    }

    /// Why `node`, which has reported the folder, was not admitted.
    pub fn refusal(&self, dataset: &Dataset, node: &str) -> Option<String> {
        let arrangements = self.arrangements.lock();
        arrangements.get(uid(dataset))?.refusals.get(node).cloned()
    }
}

/// Why a pod on `node` cannot mount the folder, if that is certain. Admission looks again.
pub fn obstacle(cx: &Context, dataset: &Dataset, node: &str) -> Option<String> {
    let now = Instant::now();
    let hearing = cx.folders.hearing.read();
    let sites = sites(cx, &hearing, now);
    let own = sites.get(node)?;
    let roster = roster_of(dataset);
    let members = roster.members.iter().map(|member| member.name.as_str());
    let mut others = members.filter(|name| *name != node);
    let misfit = others.find_map(|name| company::misfit(own, sites.get(name)?));
    let is_peer = dataset.spec.durability() == larder_crds::Durability::Peer;
    let is_alone = is_peer && !hearing.is_new(now) && !sites.values().any(|it| it.can_back(own));
    misfit.or_else(|| is_alone.then(|| company::no_spare(own)))
}

/// The nodes that answer. None until their Regions are known.
fn sites(cx: &Context, hearing: &Hearing, now: Instant) -> HashMap<String, Site> {
    let is_known = cx.regions.is_ready();
    let site = |(name, heard): (&String, &Heard)| {
        let region = cx.regions.region_of(name);
        let site = Site {
            name: name.clone(),
            region: region.and_then(|region| region.metadata.name.clone()),
            has_peers: heard.wants_peers,
            is_fit: heard.is_complete && heard.address.is_some(),
        };
        (name.clone(), site)
    };
    hearing.fresh(now).filter(|_| is_known).map(site).collect()
}
