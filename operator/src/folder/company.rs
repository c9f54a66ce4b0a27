//! Which nodes can be members of one folder, and which one holds a lone writer's copies. Pure.

use std::collections::{BTreeMap, HashMap};

use larder_core::live::roster::Roster;

use super::hearing::Report;

/// A node that answers.
#[derive(Clone, Debug)]
pub struct Site {
    pub name: String,
    pub region: Option<String>,
    pub has_peers: bool,
    /// It takes folders, has a healthy disk, and can be reached.
    pub is_fit: bool,
}

impl Site {
    pub fn can_back(&self, writer: &Self) -> bool {
        self.is_fit && self.name != writer.name && misfit(self, writer).is_none()
    }

    fn isolation(&self) -> Option<String> {
        let name = &self.name;
        if !self.has_peers {
            Some(format!(
                "the node {name} has peers turned off. Set the chart value peers.enabled"
            ))
        } else if self.region.is_none() {
            Some(format!(
                "the node {name} is in no Region, so it has no peers. Make a Region that selects it"
            ))
        } else {
            None
        }
    }
}

/// Why `node` cannot share a folder with `member`.
pub fn misfit(node: &Site, member: &Site) -> Option<String> {
    let other = &member.name;
    if let Some(why) = node.isolation().or_else(|| member.isolation()) {
        return Some(format!(
            "it is in use on the node {other}, and nodes share a ReadWrite Dataset as peers, but \
             {why}, or run all its pods on one node."
        ));
    }
    let (here, there) = (node.region.as_ref()?, member.region.as_ref()?);
    (here != there).then(|| {
        format!(
            "it is in use on the node {other} of the Region {there:?}, and the node {} is in \
             {here:?}. Run all pods of a ReadWrite Dataset in one Region at a time.",
            node.name
        )
    })
}

pub fn no_spare(writer: &Site) -> String {
    let why = writer.isolation().unwrap_or_else(|| {
        let name = &writer.name;
        format!("the Region of {name} has no other with a daemon and a healthy disk. Add one")
    });
    format!(
        "the durability Peer needs a second node, but {why}, or set spec.write.durability to Node \
         or Source."
    )
}

/// For the durability Peer: the node that a lone writer's copies go to, or why there is none.
/// `None` if no node writes alone. Every leader makes the same choice.
pub fn spare(
    folder: &str,
    roster: &Roster,
    reports: &BTreeMap<String, Report>,
    sites: &HashMap<String, Site>,
) -> Option<Result<String, String>> {
    let is_member = |name: &str| roster.members.iter().any(|member| member.name == name);
    let members_that = |test: fn(&Report) -> bool| -> Vec<_> {
        let members = reports.iter().filter(|(name, _)| is_member(name));
        members.filter(|(_, report)| test(report)).collect()
    };
    let mut writers = members_that(|report| report.is_mounted);
    if writers.is_empty() {
        writers = members_that(|report| !report.pending.is_empty());
    }
    let [(writer, _)] = writers[..] else {
        return None;
    };
    let writer = sites.get(writer)?;
    let cannot_open = |report: &Report| report.id.is_none() && report.failure.is_some();
    let candidates = sites.values().filter(|site| site.can_back(writer));
    let candidates = candidates.filter(|site| !reports.get(&site.name).is_some_and(cannot_open));
    let chosen = candidates.max_by_key(|site| {
        let lot = blake3::hash(format!("{folder}/{}", site.name).as_bytes());
        (is_member(&site.name), *lot.as_bytes())
    });
    let name = chosen.map(|site| site.name.clone());
    Some(name.ok_or_else(|| no_spare(writer)))
}
