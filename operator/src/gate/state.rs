//! How warm each of a pod's Datasets is, and what could make it warmer. Pure.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeSelectorTerm;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use larder_crds::{ADMITTED, Dataset, DatasetCache, READY, REFRESHED, REGIONAL, Tier, reason};

use super::pod::Wants;
use super::world::{Cache, Region, World};
use super::{made, nodes, spread};
use crate::trouble::Reason;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// On the nodes, or where its DatasetCache asks for it.
    Warm,
    /// The nodes cannot hold it, and the store does.
    Stored,
    /// To wait would not help.
    Cold,
    /// It has no room, by a decision that may be older than this pod's claim on it.
    Crowded {
        is_stored: bool,
    },
    Listing,
    Scheduled(Timestamp),
    /// Being fetched, or about to be.
    Coming,
    /// Somebody must mend something.
    Broken,
}

/// One Dataset's or DatasetCache's part in the decision.
#[derive(Clone, Debug)]
pub struct Finding {
    pub state: State,
    /// Whole sentences, which do not change with each byte that arrives.
    pub why: String,
    pub term: Option<NodeSelectorTerm>,
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    /// Which cache it is of.
    pub cache: String,
    /// The spec and the snapshot that it is towards.
    pub goal: (Option<i64>, Option<String>),
    /// Millionths on the nodes, plus millionths in the store.
    pub parts: u64,
}

impl Finding {
    fn new(state: State, why: String) -> Self {
        Self {
            state,
            why,
            term: None,
            progress: None,
        }
    }
}

/// All that is known for the pods that have the same `Wants`.
#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    /// The DatasetCaches that they lack.
    pub missing: Vec<DatasetCache>,
    /// The gate's own Spread caches that the store refuses.
    pub to_replicate: Vec<Arc<DatasetCache>>,
}

pub fn survey(wants: &Wants, world: &World) -> Survey {
    let mut survey = Survey::default();
    let mut datasets = Vec::new();
    for name in wants.names() {
        let key = (wants.namespace.clone(), name.clone());
        if !wants.inline.contains(name) && world.claims.get(&key) == Some(&false) {
            continue;
        }
        let Some(dataset) = world.datasets.get(&key) else {
            let why = format!("There is no Dataset {name:?} in this namespace. Make it.");
            let why = match wants.inline.contains(name) {
                true => why,
                false => format!("There is no Dataset or claim {name:?}. Make one of them."),
            };
            survey.findings.push(Finding::new(State::Broken, why));
            continue;
        };
        match obstacle(dataset, wants) {
            Some(finding) => survey.findings.push(finding),
            None => datasets.push(dataset),
        }
    }

    // A pod runs in one Region, so all its Datasets must be warm in the same one.
    let regions = world.regions_for(&wants.nodes).into_iter();
    let by_region = regions.map(|region| {
        let mut here = Survey::default();
        for dataset in &datasets {
            let caches = world.serving(wants, dataset, region);
            if caches.is_empty() {
                let cache = made::cache(dataset, region, &wants.nodes);
                let (name, of) = (cache.name_any(), dataset.name_any());
                let why = format!("The Dataset {of:?} gets the DatasetCache {name:?}.");
                here.findings.push(Finding::new(State::Coming, why));
                here.missing.push(cache);
            }
            let findings = caches.iter().map(|cache| judge(cache, dataset, region));
            here.findings.extend(findings);
            let refused = caches
                .iter()
                .filter(|it| spread::is_to_replicate(it, dataset, region));
            here.to_replicate
                .extend(refused.map(|it| it.object.clone()));
        }
        here
    });
    let best = by_region.min_by_key(|here| {
        let worst = here.findings.iter().map(|finding| match finding.state {
            State::Warm => 0,
            State::Stored | State::Crowded { is_stored: true } => 1,
            State::Coming | State::Listing => 2,
            State::Scheduled(_) | State::Broken => 3,
            State::Cold | State::Crowded { is_stored: false } => 4,
        });
        (here.missing.len(), worst.max())
    });
    match best {
        Some(best) => {
            survey.findings.extend(best.findings);
            survey.missing = best.missing;
            survey.to_replicate = best.to_replicate;
        }
        None if datasets.is_empty() => {}
        None => {
            let why = "No Region takes the nodes that this pod can run on. Make one that does.";
            let finding = Finding::new(State::Cold, why.to_owned());
            survey.findings.push(finding);
        }
    }
    survey
}

/// Why the Dataset's caches are beside the point, if they are.
fn obstacle(dataset: &Dataset, wants: &Wants) -> Option<Finding> {
    let name = dataset.name_any();
    let listing = || {
        Finding::new(
            State::Listing,
            format!("The Dataset {name:?} is being listed."),
        )
    };
    let status = dataset.status.as_ref();
    let status = status.filter(|status| status.observed_generation == dataset.metadata.generation);
    let Some((status, ready)) = status.and_then(|status| Some((status, status.condition(READY)?)))
    else {
        return Some(listing());
    };
    let mut groups = status.groups.iter();
    let held = groups.find(|group| Some(&group.name) == wants.group.as_ref());
    if let Some(group) = held.filter(|group| Some(&group.snapshot) != status.snapshot.as_ref()) {
        let why = format!(
            "This pod's group reads the snapshot {} of the Dataset {name:?}, and DatasetCaches \
             follow the newest.",
            group.snapshot
        );
        return Some(Finding::new(State::Cold, why));
    }
    // An inline volume has no need of the claim.
    let is_claim_alone = Reason::ClaimUnavailable.is(&ready.reason) && wants.inline.contains(&name);
    // A pod that is made along with a refresh must find the new files warm.
    let refreshed = status.condition(REFRESHED);
    let is_refreshing = held.is_none() && refreshed.is_some_and(|c| c.status == "Unknown");
    if ready.status == "True" || is_claim_alone {
        let live = dataset.spec.is_live().then(|| {
            let why = format!("The Dataset {name:?} is ReadWrite, and has nothing to warm.");
            Finding::new(State::Warm, why)
        });
        live.or_else(|| is_refreshing.then(listing))
    } else if Reason::passes(&ready.reason) {
        Some(listing())
    } else {
        let why = format!("The Dataset {name:?} is not Ready: {}", ready.message);
        Some(Finding::new(State::Broken, why))
    }
}

fn judge(cache: &Cache, dataset: &Dataset, region: &Region) -> Finding {
    let object = &cache.object;
    let (state, why) = match cache.is_confirmed {
        true => state(object, dataset, region),
        false => coming(),
    };
    let is_on_nodes = object.spec.tier != Tier::Regional;
    let term = match state {
        State::Warm if is_on_nodes => {
            let holds = |node: &&nodes::Node| cache.holders.binary_search(&node.name).is_ok();
            let holders: Vec<_> = region.nodes.iter().filter(holds).collect();
            let mut selector = region.selector.clone();
            selector.extend(object.spec.node_selector.clone());
            nodes::term(&holders, &selector)
        }
        State::Warm | State::Stored | State::Crowded { is_stored: true } => {
            nodes::term(&[], &region.selector)
        }
        _ => None,
    };
    // After the term: the pod does best on a node with a share all the same.
    let (state, why) = spread::correct(cache, dataset, region, state, why);
    let progress = object.status.as_ref().map(|status| {
        let bytes = |bytes: Option<i64>| bytes.and_then(|bytes| u128::try_from(bytes).ok());
        let done = bytes(status.cached_bytes).unwrap_or(0) + u128::from(cache.stored_bytes);
        let parts = (done * 1_000_000).checked_div(bytes(status.total_bytes).unwrap_or(0));
        Progress {
            cache: object.name_any(),
            goal: (status.observed_generation, status.snapshot.clone()),
            parts: parts.unwrap_or(0).min(2_000_000) as u64,
        }
    });
    Finding {
        state,
        why: format!("The DatasetCache {:?} {why}", object.name_any()),
        term,
        progress,
    }
}

pub fn coming() -> (State, String) {
    (State::Coming, "is being filled.".to_owned())
}

/// With the rest of a sentence that begins with the cache's name.
fn state(cache: &DatasetCache, dataset: &Dataset, region: &Region) -> (State, String) {
    let snapshot = dataset.status.as_ref().and_then(|s| s.snapshot.as_ref());
    let status = cache.status.as_ref();
    let status = status.filter(|status| status.observed_generation == cache.metadata.generation);
    let Some(status) = status else {
        return coming();
    };
    let is_current = status.snapshot.as_ref() == snapshot;
    let holds = |type_| is_current && status.condition(type_).is_some_and(|c| c.status == "True");
    let failed = |type_| status.condition(type_).filter(|c| c.status == "False");
    if holds(READY) {
        return (State::Warm, "is Ready.".to_owned());
    }
    let Some(refused) = failed(ADMITTED) else {
        let faults = [reason::FETCH_FAILED, reason::NODE_SILENT];
        return match failed(READY).filter(|ready| faults.contains(&ready.reason.as_str())) {
            Some(ready) => (State::Broken, format!("is not Ready {}", cause(ready))),
            None => coming(),
        };
    };
    let why = format!("is not admitted {}", cause(refused));
    match refused.reason.as_str() {
        reason::SCHEDULED => match cache.spec.start_at() {
            Ok(Some(start)) => (State::Scheduled(start), format!("starts at {start}.")),
            _ => coming(),
        },
        reason::INVALID_SPEC | reason::NO_STORE => (State::Cold, why),
        reason::PATH_NOT_FOUND if is_current || status.snapshot.is_none() => (State::Cold, why),
        reason::NO_ELIGIBLE_NODE | reason::TOO_LARGE | reason::NO_ROOM | reason::DISPLACED => {
            let regional = failed(REGIONAL).filter(|_| cache.spec.tier != Tier::Regional);
            let is_stored = holds(REGIONAL);
            let (state, store) = match regional.filter(|_| region.has_store) {
                _ if is_stored => (State::Stored, " The Region's store has it all.".to_owned()),
                _ if !region.has_store => (State::Cold, " The Region has no store.".to_owned()),
                _ if cache.spec.tier == Tier::Regional => (State::Cold, String::new()),
                _ if region.nodes.is_empty() => {
                    let store = " The Region has no node that could fill its store.";
                    (State::Cold, store.to_owned())
                }
                Some(regional) => store_state(regional),
                None => (State::Coming, FILLING_STORE.to_owned()),
            };
            let state = match state {
                State::Stored | State::Cold if is_crowded(refused) => State::Crowded { is_stored },
                state => state,
            };
            (state, why + &store)
        }
        // This pod's wait revives an expired one, and the other reasons lag behind what we see.
        _ => coming(),
    }
}

const FILLING_STORE: &str = " The Region's store is being filled instead.";

/// For a cache that only the store can hold, and does not yet.
fn store_state(regional: &Condition) -> (State, String) {
    let lacking = format!(" Nor does the Region's store have it {}", cause(regional));
    match regional.reason.as_str() {
        reason::NO_STORE | reason::TOO_LARGE => (State::Cold, lacking),
        reason::STORE_FAILING | reason::FETCH_FAILED => (State::Broken, lacking),
        _ if is_crowded(regional) => (State::Crowded { is_stored: false }, lacking),
        _ => (State::Coming, FILLING_STORE.to_owned()),
    }
}

pub fn is_crowded(condition: &Condition) -> bool {
    [reason::NO_ROOM, reason::DISPLACED].contains(&condition.reason.as_str())
}

pub fn cause(condition: &Condition) -> String {
    format!("({}): {}", condition.reason, condition.message)
}
