//! What the coordinator of `larder mount --read-write` has heard from the members, and the roster that
//! follows from it. No I/O, and time is an argument.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use larder_core::live::roster::{Change, Machine, MemberId, Roster, Rules, Seen};
use serde::{Deserialize, Serialize};

/// A shorter silence is the time between two reports.
const REPORT_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub id: MemberId,
    pub address: Option<SocketAddr>,
    pub is_leaving: bool,
    /// The newest that it has.
    pub roster: Roster,
}

pub struct Register {
    lost_after: Duration,
    /// How long each node has been silent, by its name.
    silences: BTreeMap<String, Duration>,
}

impl Register {
    pub fn new(lost_after: Duration) -> Self {
        Self {
            lost_after,
            silences: BTreeMap::new(),
        }
    }

    /// Counts `time`, in which the coordinator listened, against every member.
    pub fn pass(&mut self, time: Duration, roster: &Roster) {
        let silence = |name| self.silences.get(name).copied().unwrap_or_default() + time;
        let members = roster.members.iter();
        self.silences = members
            .map(|it| (it.name.clone(), silence(&it.name)))
            .collect();
    }

    /// `own` is the coordinator's report, and `heard` one that has just come.
    pub fn advance(&mut self, own: &Report, heard: Option<&Report>) -> Option<Change> {
        // One that it admitted now would be left with the office.
        let heard = heard.filter(|_| !own.is_leaving);
        let silent = (self.silences.iter()).filter(|&(_, &since)| since > REPORT_TIME);
        let machine = Machine::Down;
        let mut seen: BTreeMap<_, _> = silent
            .map(|(name, &since)| (name.clone(), Seen::Silent { since, machine }))
            .collect();
        for report in heard.into_iter().chain([own]) {
            self.silences.remove(&report.name);
            let open = Seen::Open {
                id: report.id,
                address: report.address,
                is_leaving: report.is_leaving,
            };
            seen.insert(report.name.clone(), open);
        }
        // A node that has lost its cache folder comes back under another name.
        let taken = heard.into_iter().chain([own]).filter_map(|it| it.address);
        for address in taken {
            let there = own
                .roster
                .members
                .iter()
                .filter(|it| it.address == Some(address));
            for member in there {
                if let Some(seen @ Seen::Silent { .. }) = seen.get_mut(&member.name) {
                    *seen = Seen::NoJournal;
                }
            }
        }
        let rules = Rules {
            lost_after: self.lost_after,
            fixed_coordinator: Some(own.id),
        };
        let merged = heard.and_then(|report| merged(&own.roster, report));
        let advanced = merged
            .as_ref()
            .unwrap_or(&own.roster)
            .advance(&seen, &rules);
        advanced.or(merged.map(|roster| Change {
            roster,
            losses: Vec::new(),
        }))
    }
}

/// A node may come with a roster that this coordinator never made: from an earlier one, or from this
/// one before it lost its disk. Those members may have uploads pending, so they are taken in.
fn merged(ours: &Roster, report: &Report) -> Option<Roster> {
    let theirs = &report.roster;
    let is_unknown = |id| ours.member(id).is_none() && !ours.lost.contains(&id);
    let is_foreign = (theirs.revision >= ours.revision && theirs != ours)
        || (theirs.member(report.id).is_some() && is_unknown(report.id) && !report.is_leaving);
    if !is_foreign {
        return None;
    }
    let mut next = ours.clone();
    next.revision = ours.revision.max(theirs.revision).saturating_add(1);
    next.epoch = ours.epoch.max(theirs.epoch).saturating_add(1);
    next.lost
        .extend(theirs.lost.iter().filter(|&&id| is_unknown(id)));
    for member in theirs.members.iter().filter(|it| is_unknown(it.id)) {
        match ours.members.iter().any(|it| it.name == member.name) {
            true => next.lost.push(member.id),
            false => next.members.push(member.clone()),
        }
    }
    Some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn report(name: &str, id: u64, roster: &Roster) -> Report {
        Report {
            name: name.into(),
            id: MemberId(id),
            address: None,
            is_leaving: false,
            roster: roster.clone(),
        }
    }

    fn ids(roster: &Roster) -> Vec<u64> {
        roster.members.iter().map(|member| member.id.0).collect()
    }

    fn pair(register: &mut Register) -> Roster {
        let none = Roster::default();
        let change = register.advance(&report("b", 1, &none), Some(&report("a", 2, &none)));
        change.unwrap().roster
    }

    #[test]
    fn a_member_is_given_up_only_after_an_unbroken_silence() {
        let mut register = Register::new(MINUTE);
        let roster = pair(&mut register);
        assert_eq!(roster.coordinator, MemberId(1));
        let (own, other) = (report("b", 1, &roster), report("a", 2, &roster));
        register.pass(MINUTE / 2, &roster);
        assert_eq!(register.advance(&own, Some(&other)), None);
        register.pass(MINUTE / 2, &roster);
        assert_eq!(register.advance(&own, None), None);
        register.pass(MINUTE / 2, &roster);
        let next = register.advance(&own, None).unwrap().roster;
        assert_eq!((ids(&next), &next.lost[..]), (vec![1], &[MemberId(2)][..]));
        assert_eq!(register.advance(&report("b", 1, &next), Some(&other)), None);
    }

    #[test]
    fn a_silent_member_whose_address_another_has_taken_is_not_waited_for() {
        let mut register = Register::new(MINUTE);
        let mut roster = pair(&mut register);
        let address = "10.0.0.2:7070".parse().ok();
        roster.members[0].address = address;
        let successor = Report {
            address,
            ..report("c", 3, &Roster::default())
        };
        register.pass(REPORT_TIME * 2, &roster);
        let next = register.advance(&report("b", 1, &roster), Some(&successor));
        assert_eq!(ids(&next.unwrap().roster), [1, 3]);
    }

    #[test]
    fn a_coordinator_that_lost_its_disk_takes_in_the_members_of_its_old_roster() {
        let mut old = pair(&mut Register::new(MINUTE));
        (old.revision, old.epoch) = (7, 4);
        let mut register = Register::new(MINUTE);
        let alone = register.advance(&report("b", 3, &Roster::default()), None);
        let own = report("b", 3, &alone.unwrap().roster);
        let next = register.advance(&own, Some(&report("a", 2, &old)));
        let next = next.unwrap().roster;
        assert_eq!((ids(&next), next.coordinator), (vec![3, 2], MemberId(3)));
        assert_eq!(next.lost, [MemberId(1)]);
        assert!(next.revision > 7 && next.epoch > 4);
    }
}
