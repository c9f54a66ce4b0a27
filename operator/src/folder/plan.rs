//! A folder's next roster and status. Pure, and at rest on its own output.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use larder_core::live::roster::{Loss, Member, Roster, Rules, Seen};
use larder_crds::{Dataset, DatasetStatus, Durability, Pending, WriteStatus};

use super::company::{self, Site};
use super::hearing::Report;
use super::{conditions, record};
use crate::context::uid;
use crate::events::Notice;

/// A report gives an age, so the time that follows from it wavers.
const WAVER: SignedDuration = SignedDuration::from_secs(20);

/// By node.
#[derive(Default)]
pub struct Sight {
    /// The members, and the nodes that have the folder open.
    pub seen: BTreeMap<String, Seen>,
    /// Of the nodes that answer.
    pub reports: BTreeMap<String, Report>,
}

pub struct Plan {
    pub status: DatasetStatus,
    /// Nodes wait for it. Other changes are only figures.
    pub is_new_roster: bool,
    pub notices: Vec<Notice>,
    pub spare: Option<String>,
    pub refusals: HashMap<String, String>,
}

pub fn plan(
    dataset: &Dataset,
    sight: &Sight,
    sites: &HashMap<String, Site>,
    now: Timestamp,
) -> Plan {
    let mut status = dataset.status.clone().unwrap_or_default();
    let before = status.write.take().unwrap_or_default();
    let roster = record::roster_of(dataset);
    let (seen, refusals) = screen(dataset, &roster, sight, sites);
    let rules = Rules {
        lost_after: dataset.spec.node_lost_after(),
        fixed_coordinator: None,
    };
    let change = roster.advance(&seen, &rules);
    let losses = change.iter().flat_map(|change| &change.losses);
    let losses = losses.map(|(member, loss)| lost(member, *loss, &before));
    let mut notices: Vec<_> = losses.collect();
    let is_new_roster = change.is_some();
    let roster = change.map_or(roster, |change| change.roster);

    let spare = match dataset.spec.durability() {
        Durability::Peer => company::spare(uid(dataset), &roster, &sight.reports, sites),
        _ => None,
    };
    let write = record::record(&roster, &before, |member| pending(member, sight, &before));
    let no_spare = spare.as_ref().and_then(|spare| spare.as_ref().err());
    notices.extend(conditions::set(
        &mut status,
        dataset,
        &write,
        sight,
        no_spare,
        now,
    ));
    status.write = Some(write);
    Plan {
        status,
        is_new_roster,
        notices,
        spare: spare.and_then(Result::ok),
        refusals,
    }
}

/// Leaves out the nodes that may not join, or not yet, and gives the reasons of the former.
fn screen(
    dataset: &Dataset,
    roster: &Roster,
    sight: &Sight,
    sites: &HashMap<String, Site>,
) -> (BTreeMap<String, Seen>, HashMap<String, String>) {
    let mut company: Vec<_> = roster.members.iter().map(|it| &it.name).collect();
    // Nothing could hold the Dataset for a first member: a deleted object takes no new finalizer.
    let is_closed = dataset.metadata.deletion_timestamp.is_some() && company.is_empty();
    let (mut seen, mut refusals) = (BTreeMap::new(), HashMap::new());
    for (name, word) in &sight.seen {
        if !company.contains(&name) {
            let report = sight.reports.get(name);
            let applies = report.is_some_and(|it| it.has_right && !it.is_leaving);
            let Some(site) = sites.get(name).filter(|_| applies) else {
                continue;
            };
            let mut others = company.iter().filter_map(|name| sites.get(*name));
            let refusal = match is_closed {
                true => Some("it is being deleted.".to_owned()),
                false => others.find_map(|other| company::misfit(site, other)),
            };
            if let Some(refusal) = refusal {
                refusals.insert(name.clone(), refusal);
                continue;
            }
            // Whether it fits shows only beside a member that answers. Silent ones may be lost soon.
            if !company.is_empty() && !company.iter().any(|name| sites.contains_key(*name)) {
                continue;
            }
            company.push(name);
        }
        seen.insert(name.clone(), *word);
    }
    (seen, refusals)
}

/// A member that does not say keeps its last figures.
fn pending(member: &Member, sight: &Sight, before: &WriteStatus) -> Pending {
    let old = recorded(member, before);
    let report = sight.reports.get(&member.name);
    let Some(report) = report.filter(|report| report.id == Some(member.id)) else {
        return old;
    };
    let mut new = report.pending.clone();
    if let (Some(old), Some(new)) = (old.since, &mut new.since)
        && new.0.duration_since(old.0).abs() < WAVER
    {
        *new = old;
    }
    new
}

fn recorded(member: &Member, write: &WriteStatus) -> Pending {
    let id = member.id.to_string();
    let found = write.members.iter().find(|it| it.id == id);
    found.map(|it| it.pending.clone()).unwrap_or_default()
}

fn lost(member: &Member, loss: Loss, before: &WriteStatus) -> Notice {
    let why = match loss {
        Loss::JournalGone => "its disk no longer has the folder's journal".to_owned(),
        Loss::Deleted => "its Node was deleted".to_owned(),
        Loss::Silent(time) => format!("it has been silent for {} seconds", time.as_secs()),
    };
    let message = format!(
        "the node {} is given up, since {why}. {} waited there for upload when it last reported. \
         New writes go on. Files that no other node has a copy of do not arrive, and what waited \
         on them goes to lost+found/.",
        member.name,
        record::size(&recorded(member, before)),
    );
    Notice::warning("NodeLost", message)
}
