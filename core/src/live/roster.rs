//! Who the members of a live folder are, and how that follows from their reports and their silence.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The least silence that loses a member. It outlasts any grant that the member may hold.
pub const MIN_LOST_AFTER: Duration = Duration::from_secs(30);
pub const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(60);
/// The silence that loses a member whose machine is known to run: its disk is probably whole.
pub const LOST_AFTER_WHILE_UP: Duration = Duration::from_secs(15 * 60);
const LOST_LIMIT: usize = 64;

/// Random, and made by a node's journal, so a wiped disk is a new member.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct MemberId(pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for MemberId {
    type Err = ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(hex, 16).map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    /// The Node's.
    pub name: String,
    /// Its peer endpoint.
    pub address: Option<SocketAddr>,
}

/// The default is the roster of a folder that has never had a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Rises with each change. Members pass the newest on to each other.
    pub revision: u64,
    /// Rises when the coordinator changes or a member is lost.
    pub epoch: u64,
    /// One of `members`, unless there are none.
    pub coordinator: MemberId,
    /// In the order of their admission.
    pub members: Vec<Member>,
    /// The latest that were given up, oldest first. They are never admitted again.
    pub lost: Vec<MemberId>,
}

/// What `close` and `fsync` promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// The file is on this node's disk.
    #[default]
    Node,
    /// It is on a second node's too.
    Peer,
    /// It is in the bucket.
    Source,
}

/// What is known of one node, as to one folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// It has the folder open.
    Open {
        id: MemberId,
        address: Option<SocketAddr>,
        is_leaving: bool,
    },
    /// It answers, and its disk is healthy and holds no journal of the folder.
    NoJournal,
    /// It has said neither for so long, of the time in which somebody listened.
    Silent { since: Duration, machine: Machine },
}

/// What others say of a silent node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Up,
    /// Or nobody can tell.
    Down,
    Deleted,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The silence that loses a member whose machine is down.
    pub lost_after: Duration,
    /// Coordinates whenever it is a member.
    pub fixed_coordinator: Option<MemberId>,
}

/// Why a member was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    JournalGone,
    Deleted,
    Silent(Duration),
}

/// The next roster, and whom it gives up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub roster: Roster,
    pub losses: Vec<(Member, Loss)>,
}

impl Rules {
    fn loss(&self, since: Duration, machine: Machine) -> Option<Loss> {
        let (limit, loss) = match machine {
            Machine::Deleted => (MIN_LOST_AFTER, Loss::Deleted),
            Machine::Down => (self.lost_after.max(MIN_LOST_AFTER), Loss::Silent(since)),
            Machine::Up => (
                self.lost_after.max(LOST_AFTER_WHILE_UP),
                Loss::Silent(since),
            ),
        };
        (since >= limit).then_some(loss)
    }
}

impl Roster {
    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// What follows from `seen`, which goes by the nodes' names, or `None` if nothing changes.
    /// A member that `seen` leaves out stays as it is.
    pub fn advance(&self, seen: &BTreeMap<String, Seen>, rules: &Rules) -> Option<Change> {
        let mut next = Self {
            members: Vec::new(),
            ..self.clone()
        };
        let mut losses = Vec::new();
        for member in &self.members {
            let mut member = member.clone();
            let loss = match seen.get(&member.name).copied() {
                None => None,
                Some(Seen::Open { id, .. }) if id != member.id => Some(Loss::JournalGone),
                Some(Seen::NoJournal) => Some(Loss::JournalGone),
                Some(Seen::Open { is_leaving, .. }) if is_leaving => continue,
                Some(Seen::Open { address, .. }) => {
                    member.address = address;
                    None
                }
                Some(Seen::Silent { since, machine }) => rules.loss(since, machine),
            };
            match loss {
                Some(loss) => losses.push((member, loss)),
                None => next.members.push(member),
            }
        }
        next.lost.extend(losses.iter().map(|(member, _)| member.id));
        next.admit(seen);
        next.lost
            .drain(..next.lost.len().saturating_sub(LOST_LIMIT));
        next.elect(seen, rules);

        let in_office = |roster: &Self| roster.member(roster.coordinator).map(|member| member.id);
        if !losses.is_empty() || in_office(&next) != in_office(self) {
            next.epoch = self.epoch.saturating_add(1);
        }
        if next == *self {
            return None;
        }
        next.revision = self.revision.saturating_add(1);
        Some(Change {
            roster: next,
            losses,
        })
    }

    fn admit(&mut self, seen: &BTreeMap<String, Seen>) {
        for (name, seen) in seen {
            if let Seen::Open {
                id,
                address,
                is_leaving: false,
            } = *seen
                && self.member(id).is_none()
                && !self.lost.contains(&id)
            {
                let name = name.clone();
                self.members.push(Member { id, name, address });
            }
        }
    }

    /// A vacant office goes to the oldest member that answers.
    fn elect(&mut self, seen: &BTreeMap<String, Seen>, rules: &Rules) {
        let answers = |member: &&Member| matches!(seen.get(&member.name), Some(Seen::Open { .. }));
        let elected = (rules.fixed_coordinator.and_then(|id| self.member(id)))
            .or_else(|| self.member(self.coordinator))
            .or_else(|| self.members.iter().find(answers))
            .or(self.members.first());
        if let Some(elected) = elected {
            self.coordinator = elected.id;
        }
    }
}

#[cfg(test)]
mod tests;
