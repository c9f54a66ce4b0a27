//! Turns reports, and their absence, into what the roster's policy goes by. Pure.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use larder_core::live::roster::{Machine, Roster, Seen};

use super::hearing::{Hearing, Report};
use super::plan::Sight;

/// Since when this leader has been in a position to judge.
#[derive(Clone, Copy)]
pub struct Vigil {
    /// It has run, and reached the API server.
    pub awake_since: Instant,
    pub now: Instant,
}

/// When each member of one folder last said whether it has its journal.
#[derive(Default)]
pub struct Silences(HashMap<String, Instant>);

impl Silences {
    /// `machine` is `None` for a Node that has not been looked at.
    pub fn sight(
        &mut self,
        roster: &Roster,
        reports: BTreeMap<String, Report>,
        hearing: &Hearing,
        machine: impl Fn(&str) -> Option<Machine>,
        vigil: Vigil,
    ) -> Sight {
        let mut seen = BTreeMap::new();
        for (node, report) in &reports {
            if let (Some(id), Some(heard)) = (report.id, hearing.get(node)) {
                let open = Seen::Open {
                    id,
                    address: heard.address,
                    is_leaving: report.is_leaving,
                };
                seen.insert(node.clone(), open);
            }
        }
        let mut before = std::mem::take(&mut self.0);
        for node in roster.members.iter().map(|member| &member.name) {
            let heard = hearing.get(node);
            if heard.is_some_and(|heard| heard.is_complete) && !reports.contains_key(node) {
                seen.insert(node.clone(), Seen::NoJournal);
            }
            let spoke = heard.filter(|_| seen.contains_key(node)).map(|it| it.at);
            let spoke = spoke.or(before.remove(node)).unwrap_or(vigil.now);
            self.0.insert(node.clone(), spoke);
            let silent = || silence(spoke, machine(node), hearing, vigil);
            seen.entry(node.clone()).or_insert_with(silent);
        }
        Sight { seen, reports }
    }
}

fn silence(spoke: Instant, machine: Option<Machine>, hearing: &Hearing, vigil: Vigil) -> Seen {
    let mut from = spoke.max(vigil.awake_since);
    // While no node at all gets through, it may be this leader that is cut off from those that run.
    if machine == Some(Machine::Up) {
        from = from.max(hearing.spell_since(vigil.now).unwrap_or(vigil.now));
    }
    Seen::Silent {
        since: vigil.now.saturating_duration_since(from),
        machine: machine.unwrap_or(Machine::Up),
    }
}
