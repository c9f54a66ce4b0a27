//! All that a coordinator knows, and the questions that it answers. `change` has what alters it.

use std::collections::HashMap;
use std::ops::Bound;

use super::locks::Locks;
use super::op::{Answer, Claim, Holdings, Kind, Query, Refusal, Stat};
use super::order::{Busy, Order, Vacancy};
use super::roster::MemberId;
use super::step::{Action, ContentId, Done, DraftId, Grant, Meta, Object, Stamp, Step};
use super::tree::{Entry, File, Tree};

/// Files and folders. The coordinator holds them all in memory, at about 400 bytes each.
pub const MAX_ENTRIES: usize = 1_000_000;
const PAGE: usize = 4096;

pub struct Books {
    pub(super) tree: Tree,
    pub(super) entries: usize,
    pub(super) order: Order,
    pub(super) locks: Locks,
    pub(super) claims: HashMap<DraftId, (MemberId, Claim)>,
    /// Where the files are that have been renamed.
    pub(super) moved: HashMap<ContentId, String>,
    pub(super) clock: Stamp,
    pub(super) longest_path: usize,
}

impl Books {
    /// The last stamp that it gave or saw. It rises with every change.
    pub fn clock(&self) -> Stamp {
        self.clock
    }

    pub(super) fn tick(&mut self, now: Stamp) -> Stamp {
        self.clock = now.max(Stamp(self.clock.0.saturating_add(1)));
        self.clock
    }

    pub fn is_settled(&self) -> bool {
        self.order.is_empty()
    }

    pub fn answer(&mut self, member: MemberId, query: &Query) -> Result<Answer, Refusal> {
        match query {
            Query::Stat(path) => self.stat(path),
            Query::List { path, after } => self.list(path, after.as_deref()),
            Query::Locate { content, path } => self.stat(self.moved.get(content).unwrap_or(path)),
            Query::Conflict(wish) => {
                Ok(Answer::Conflict(self.locks.conflict(member, wish).cloned()))
            }
            Query::Flush { path, until } => {
                let until = until.unwrap_or(self.clock);
                let steps = self.order.flush(path, until);
                Ok(Answer::Pending { until, steps })
            }
        }
    }

    pub(super) fn stat(&self, path: &str) -> Result<Answer, Refusal> {
        let entry = self.tree.get(path)?;
        Ok(Answer::Stat(match entry {
            Entry::Folder(folder) => Stat {
                meta: folder.meta.clone(),
                content: None,
                claim: None,
            },
            Entry::File(file) => {
                described(entry)?;
                let holder = |draft| Some((self.claims.get(&draft)?.0, draft));
                Stat {
                    meta: file.meta.clone(),
                    content: Some(file.content.clone()),
                    claim: file.claim.and_then(holder),
                }
            }
        }))
    }

    fn list(&self, path: &str, after: Option<&str>) -> Result<Answer, Refusal> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let children = &self.tree.folder(path)?.children;
        let mut rest = children.range::<str, _>((start, Bound::Unbounded));
        let kind = |entry: &Entry| match entry {
            Entry::Folder(_) => Some(Kind::Folder),
            Entry::File(file) if file.meta.link.is_some() => Some(Kind::Symlink),
            Entry::File(file) => file.is_described.then_some(Kind::File),
        };
        let page = rest.by_ref().take(PAGE);
        Ok(Answer::Names {
            names: page
                .map(|(name, entry)| (name.clone(), kind(entry)))
                .collect(),
            has_more: rest.next().is_some(),
        })
    }

    pub fn describe(&mut self, object: &Object, meta: Meta) {
        if let Ok(file) = self.tree.file_mut(&object.path)
            && !file.is_described
            && file.content.object.as_ref() == Some(object)
        {
            (file.meta, file.is_described) = (meta, true);
        }
    }

    /// The object is gone from the bucket, by another's hand.
    pub fn forget(&mut self, object: &Object, now: Stamp) {
        let file = self.tree.file_mut(&object.path);
        if file.is_ok_and(|file| !file.is_described && file.content.object.as_ref() == Some(object))
        {
            let _ = self.tree.replace(&object.path, None, now.nanoseconds());
        }
    }

    /// Grants what is ready. Returns whether there was any.
    pub fn advance(&mut self, now: Stamp) -> bool {
        let vacancy = |path: &str| match self.tree.folder(path) {
            Ok(folder) if folder.children.is_empty() => Vacancy::Empty,
            Ok(folder) if !folder.is_occupied() => Vacancy::Drafts,
            _ => Vacancy::NeedsNone,
        };
        let granted = self.order.advance(now, vacancy);
        for (step, is_void) in &granted {
            if matches!(step.action, Action::Mark { .. })
                && !is_void
                && let Ok(folder) = self.tree.folder_mut(step.path.trim_end_matches('/'))
            {
                folder.has_marker = true;
            }
        }
        !granted.is_empty()
    }

    pub fn finish(&mut self, member: MemberId, done: Done) {
        let Some(pending) = self.order.remove((done.stamp, member)) else {
            return;
        };
        self.tick(self.clock);
        let Step { path, action, .. } = pending.step;
        let (Action::Put { content, .. } | Action::Copy { content, .. }, Some(version)) =
            (action, done.version)
        else {
            return;
        };
        if let Ok(file) = self
            .tree
            .file_mut(self.moved.get(&content).unwrap_or(&path))
            && file.content.id == content
        {
            file.content.object = Some(Object { path, version });
        }
    }

    /// Somebody waits for every step so far.
    pub fn hurry(&mut self) {
        self.order.hurry(self.clock);
    }

    pub fn grants(&self, member: MemberId) -> Vec<Grant> {
        self.order.grants(member)
    }

    pub fn steps(&self, member: MemberId) -> Vec<Step> {
        self.order.of(member).cloned().collect()
    }

    pub fn busy(&self) -> Busy {
        self.order.busy()
    }

    pub fn holdings(&self, member: MemberId) -> Holdings {
        let own = self.claims.values().filter(|(holder, _)| *holder == member);
        let mut claims: Vec<_> = own.map(|(_, claim)| claim.clone()).collect();
        claims.sort_by_key(|claim| claim.draft);
        let locks = self.locks.of(member).cloned().collect();
        Holdings { claims, locks }
    }

    /// Ends the claims and locks of a member that has left or rebooted.
    pub fn dismiss(&mut self, member: MemberId, now: Stamp) {
        for claim in self.holdings(member).claims {
            self.release(claim.draft, now);
        }
        self.locks.release(member);
    }

    /// Ends a claim. Returns the path of the file, if that was never published and so is gone.
    pub(super) fn release(&mut self, draft: DraftId, now: Stamp) -> Option<String> {
        let (_, Claim { path, .. }) = self.claims.remove(&draft)?;
        let file = self.tree.file_mut(&path).ok()?;
        file.claim = None;
        if file.is_published {
            return None;
        }
        self.tree.replace(&path, None, now.nanoseconds()).ok()?;
        self.entries = self.entries.saturating_sub(1);
        Some(path)
    }
}

/// Whether the metadata of `entry`, and of all below it, is known.
pub(super) fn described(entry: &Entry) -> Result<(), Refusal> {
    let mut unknown = Vec::new();
    entry.walk("", &mut |_, entry| {
        if let Entry::File(File {
            is_described: false,
            content,
            ..
        }) = entry
        {
            unknown.extend(content.object.clone());
        }
    });
    match unknown.is_empty() {
        true => Ok(()),
        false => Err(Refusal::Undescribed(unknown)),
    }
}
