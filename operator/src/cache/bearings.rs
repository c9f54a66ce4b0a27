//! How long a new leader holds its peace. Nodes go on with their last Plan meanwhile, whereas one
//! made of half the facts would move their shares or end their Tasks.

use std::time::Duration;

use larder_crds::{ADMITTED, DatasetCache, REGIONAL, reason};

use super::finding::{holds, recorded};

/// Time for every running daemon to find the new leader, several times over.
const ROLL_CALL: Duration = Duration::from_secs(20);
/// No index and no store holds up the other DatasetCaches for longer.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bearings {
    /// It is not known who reads what, or what is selected, so no claim can be made.
    #[default]
    Gathering,
    /// Some Tasks that nodes may have cannot be worked out yet.
    Settling,
    Found,
}

#[derive(Clone, Copy)]
pub struct Missing {
    /// A member's first report.
    pub node: bool,
    /// Both are of a DatasetCache that was at work.
    pub index: bool,
    pub task: bool,
}

impl Bearings {
    pub fn advance(&mut self, elapsed: Duration, missing: Missing) {
        let is_patient = elapsed < PATIENCE;
        let next = if (missing.node && elapsed < ROLL_CALL) || (missing.index && is_patient) {
            Self::Gathering
        } else if missing.task && is_patient {
            Self::Settling
        } else {
            Self::Found
        };
        *self = next.max(*self);
    }
}

/// Whether an earlier leader may have given out Tasks for it.
pub fn was_at_work(cache: &DatasetCache) -> bool {
    let filling = [reason::HYDRATING, reason::FETCH_FAILED];
    recorded(cache, ADMITTED).is_some_and(holds)
        || recorded(cache, REGIONAL).is_some_and(|it| holds(it) || filling.contains(&&*it.reason))
}

#[cfg(test)]
mod tests {
    use super::Bearings::*;
    use super::*;

    #[test]
    fn a_new_leader_waits_for_nodes_and_indexes_only_so_long_and_only_once() {
        for (mut bearings, seconds, what, expected) in [
            (Gathering, 0, "", Found),
            (Gathering, 19, "node", Gathering),
            (Gathering, 20, "node", Found),
            (Gathering, 119, "index task", Gathering),
            (Gathering, 1, "task", Settling),
            (Settling, 2, "node task", Settling),
            (Gathering, 120, "node index task", Found),
            (Found, 3, "node index task", Found),
        ] {
            let [node, index, task] = ["node", "index", "task"].map(|it| what.contains(it));
            bearings.advance(Duration::from_secs(seconds), Missing { node, index, task });
            assert_eq!(bearings, expected, "after {seconds} s");
        }
    }
}
