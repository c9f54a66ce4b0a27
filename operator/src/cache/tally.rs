//! The nodes' reports on one Assignment, added up. No node counts for more than its share.

use std::collections::HashSet;

use super::assignment::Assignment;
use super::reports::Reports;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Of one copy: with Replicate, the mean of the nodes.
    pub kept_bytes: u64,
    pub filled_bytes: u64,
    /// Nodes that have not said how much they keep.
    pub uncounted: usize,
    /// Nodes that are not known to have all that they are to keep.
    pub lacking: usize,
    /// Nodes that have yet to put some block into the store in this round.
    pub filling: usize,
    pub silent: Vec<String>,
    /// The first node whose fetches fail, and its words.
    pub failure: Option<(String, String)>,
    /// The first node whose blocks the store does not take.
    pub store_failure: Option<String>,
    /// The first node whose Plan had no room for the Task.
    pub held_back: Option<String>,
}

impl Tally {
    pub fn of(assignment: &Assignment, reports: &Reports, silent: &HashSet<String>) -> Self {
        let (mut tally, mut kept_bytes) = (Self::default(), 0u128);
        for (seat, node) in assignment.seats() {
            let revision = assignment.revision(seat);
            let heard = reports.get(node).filter(|_| !silent.contains(node));
            if silent.contains(node) {
                tally.silent.push(node.to_owned());
            }
            if heard.is_some_and(|heard| heard.held_back.contains(&assignment.cache)) {
                tally.held_back.get_or_insert_with(|| node.to_owned());
            }
            let report = heard.and_then(|heard| heard.tasks.get(&assignment.cache));
            let report = report.filter(|report| report.revision.keeps_the_same(revision));
            if assignment.keep.is_some() {
                let kept = report.and_then(|report| report.kept_bytes);
                let share = assignment.bytes_to_keep(seat);
                kept_bytes += u128::from(kept.unwrap_or(0).min(share));
                tally.uncounted += usize::from(kept.is_none());
                tally.lacking += usize::from(kept.is_none_or(|kept| kept < share));
            }
            let share = assignment.bytes_to_fill(seat);
            let filled = match report.filter(|report| report.revision == revision) {
                Some(report) if report.is_done => share,
                Some(report) => report.filled_bytes.min(share),
                None => 0,
            };
            tally.filled_bytes = tally.filled_bytes.saturating_add(filled);
            tally.filling += usize::from(filled < share);
            let Some(report) = report else { continue };
            if let Some(words) = &report.failure {
                let failure = || (node.to_owned(), words.clone());
                tally.failure.get_or_insert_with(failure);
            }
            if report.is_store_failing && share > 0 {
                tally.store_failure.get_or_insert_with(|| node.to_owned());
            }
        }
        let copies = match assignment.keep {
            Some(keep) if keep.is_replicated => assignment.shares.spread.nodes.len().max(1),
            _ => 1,
        };
        tally.kept_bytes = u64::try_from(kept_bytes / copies as u128).unwrap_or(u64::MAX);
        tally
    }
}
