//! Advisory locks, `fcntl` and `flock`, over all members.

use serde::{Deserialize, Serialize};

use super::op::Refusal;
use super::paths;
use super::roster::MemberId;

const MAX_LOCKS: usize = 16_384;
const MAX_LOCKS_OF_ONE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Hold {
    Shared,
    Exclusive,
    Free,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lock {
    /// What others meet it at. It follows renames.
    pub path: String,
    /// What its own mount knows the file by, whatever it is called by then.
    pub file: u64,
    pub owner: u64,
    /// The two families do not see each other.
    pub is_flock: bool,
    pub first: u64,
    pub last: u64,
    pub hold: Hold,
}

impl Lock {
    fn overlaps(&self, other: &Self) -> bool {
        self.is_flock == other.is_flock && self.first <= other.last && other.first <= self.last
    }
}

#[derive(Default)]
pub struct Locks(Vec<(MemberId, Lock)>);

impl Locks {
    pub fn conflict(&self, member: MemberId, wish: &Lock) -> Option<&Lock> {
        let conflicts = |(holder, held): &&(MemberId, Lock)| {
            (*holder, held.owner) != (member, wish.owner)
                && held.path == wish.path
                && held.overlaps(wish)
                && wish.hold != Hold::Free
                && (wish.hold == Hold::Exclusive || held.hold == Hold::Exclusive)
        };
        self.0.iter().find(conflicts).map(|(_, held)| held)
    }

    pub fn set(&mut self, member: MemberId, wish: Lock) -> Result<(), Refusal> {
        if wish.first > wish.last {
            return Err(Refusal::Invalid);
        }
        if self.conflict(member, &wish).is_some() {
            return Err(Refusal::Locked);
        }
        let is_full = self.0.len() >= MAX_LOCKS || self.of(member).count() >= MAX_LOCKS_OF_ONE;
        let is_replaced = |(holder, held): &mut (MemberId, Lock)| {
            (*holder, held.owner) == (member, wish.owner)
                && (held.file == wish.file || held.path == wish.path)
                && held.overlaps(&wish)
        };
        // Freeing the middle of a lock makes two of it.
        let splits = |it: &mut (MemberId, Lock)| {
            is_replaced(it) && it.1.first < wish.first && wish.last < it.1.last
        };
        if is_full && (wish.hold != Hold::Free || self.0.iter_mut().any(splits)) {
            return Err(Refusal::TooManyLocks);
        }
        let replaced: Vec<_> = self.0.extract_if(.., is_replaced).collect();
        for (_, held) in replaced {
            if held.first < wish.first {
                let last = wish.first - 1;
                self.0.push((
                    member,
                    Lock {
                        last,
                        ..held.clone()
                    },
                ));
            }
            if wish.last < held.last {
                let first = wish.last + 1;
                self.0.push((member, Lock { first, ..held }));
            }
        }
        if wish.hold != Hold::Free {
            self.0.push((member, wish));
        }
        Ok(())
    }

    pub fn of(&self, member: MemberId) -> impl Iterator<Item = &Lock> {
        let own = self.0.iter().filter(move |(holder, _)| *holder == member);
        own.map(|(_, lock)| lock)
    }

    pub fn release(&mut self, member: MemberId) {
        self.0.retain(|(holder, _)| *holder != member);
    }

    /// A new file of that name is another file.
    pub fn unlinked(&mut self, path: &str) {
        self.0.retain(|(_, lock)| lock.path != path);
    }

    pub fn renamed(&mut self, from: &str, to: &str) {
        self.unlinked(to);
        for (_, lock) in &mut self.0 {
            if let Some(rest) = paths::within(&lock.path, from) {
                lock.path = paths::join(to, rest);
            }
        }
    }
}
