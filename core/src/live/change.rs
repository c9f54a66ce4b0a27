//! What each operation does to the names, and which steps it leaves for the bucket.

use super::books::{Books, MAX_ENTRIES, described};
use super::op::{Answer, Claim, Op, Refusal};
use super::order::Pending;
use super::paths;
use super::roster::MemberId;
use super::step::{Action, Blob, Content, ContentId, DraftId, Meta, Pace, Span, Stamp, Step};
use super::tree::{Entry, File, Folder};

/// A member's pending steps must fit one message, with those that it may inherit.
const MAX_WEIGHT: usize = 6 << 20;
const MAX_DRAFTS_OF_ONE: usize = 4096;
pub const LONGEST_LINK: usize = 4095;

/// One operation under way. It checks all before it changes anything.
pub(super) struct Change<'a> {
    pub books: &'a mut Books,
    pub member: MemberId,
    pub now: Stamp,
    pub steps: Vec<Step>,
}

impl Books {
    /// Also gives the steps that `member` must journal: new ones, and new revisions.
    pub fn apply(
        &mut self,
        member: MemberId,
        op: &Op,
        now: Stamp,
    ) -> Result<(Answer, Vec<Step>), Refusal> {
        let adds_steps = !matches!(op, Op::Claim { .. } | Op::Release(_) | Op::Lock(_));
        if adds_steps && self.order.weight(member) > MAX_WEIGHT {
            return Err(Refusal::Backlog);
        }
        let mut change = Change {
            now: self.tick(now),
            books: self,
            member,
            steps: Vec::new(),
        };
        let shown = change.make(op)?;
        let steps = change.steps;
        Ok((
            shown.map_or(Ok(Answer::Done), |path| self.stat(&path))?,
            steps,
        ))
    }
}

impl Change<'_> {
    /// Returns the path that the answer describes.
    fn make(&mut self, op: &Op) -> Result<Option<String>, Refusal> {
        let shown = |path: &String| Some(path.clone());
        match op {
            Op::Create { path, mode, draft } => {
                self.create(path, *mode, *draft).map(|()| shown(path))
            }
            Op::Claim { path, draft } => self.claim(path, *draft).map(|()| shown(path)),
            &Op::Publish {
                draft,
                blob,
                mode,
                mtime,
                pace,
            } => self
                .publish(draft, blob, Meta::plain(mode, mtime), pace)
                .map(Some),
            Op::Release(draft) => {
                if self.claim_of(*draft).is_ok()
                    && let Some(path) = self.books.release(*draft, self.now)
                {
                    self.mark(paths::split(&path).0);
                }
                Ok(None)
            }
            Op::Mkdir { path, mode } => {
                let folder = Folder::new(Meta::plain(*mode, self.now.nanoseconds()));
                self.add(path, Entry::Folder(folder))?;
                self.mark(path);
                Ok(shown(path))
            }
            Op::Symlink { path, target } => self.symlink(path, target).map(|()| shown(path)),
            Op::Unlink(path) => self.unlink(path).map(|()| None),
            Op::Rmdir(path) => self.rmdir(path).map(|()| None),
            Op::Rename {
                from,
                to,
                may_replace,
            } => self.rename(from, to, *may_replace).map(|()| None),
            Op::Change { path, mode, mtime } => {
                self.set_meta(path, *mode, *mtime).map(|()| shown(path))
            }
            Op::Lock(wish) => self
                .books
                .locks
                .set(self.member, wish.clone())
                .map(|()| None),
        }
    }

    pub fn stamp(&mut self) -> Stamp {
        self.books.tick(self.now)
    }

    pub fn enter(&mut self, step: Step, is_first: bool) {
        self.books.order.add(self.member, step.clone(), is_first);
        self.steps.push(step);
    }

    pub fn push(&mut self, path: &str, action: Action, is_first: bool) {
        let step = Step::new(self.stamp(), path.to_owned(), action);
        self.enter(step, is_first);
    }

    /// Puts back a step that was taken out and changed.
    pub fn amend(
        &mut self,
        Pending {
            mut step, is_first, ..
        }: Pending,
    ) {
        step.revision = step.revision.saturating_add(1);
        self.enter(step, is_first);
    }

    /// Sees that an empty folder does not vanish from the bucket.
    pub fn mark(&mut self, path: &str) {
        if let Ok(folder) = self.books.tree.folder(path)
            && !(path.is_empty() || folder.has_marker || folder.is_occupied())
        {
            let meta = folder.meta.clone();
            self.push(&paths::marker_of(path), Action::Mark { meta }, false);
        }
    }

    pub fn unmark(&mut self, path: &str, has_marker: bool, is_moved: bool) {
        let marker = paths::marker_of(path);
        if has_marker || self.books.order.changes(&marker) {
            let closed = Stamp::default();
            self.push(&marker, Action::Delete { closed, is_moved }, false);
        }
    }

    pub fn check_path(&self, path: &str, is_folder: bool) -> Result<(), Refusal> {
        match paths::split(path).1.len() > 255
            || path.len() + usize::from(is_folder) > self.books.longest_path
        {
            true => Err(Refusal::TooLong),
            false if paths::is_path(path) => Ok(()),
            false => Err(Refusal::Invalid),
        }
    }

    fn add(&mut self, path: &str, entry: Entry) -> Result<(), Refusal> {
        match self.books.tree.get(path) {
            Ok(_) => return Err(Refusal::Exists),
            Err(_) => self.check_path(path, matches!(entry, Entry::Folder(_)))?,
        }
        if self.books.entries >= MAX_ENTRIES {
            return Err(Refusal::Full);
        }
        self.books
            .tree
            .replace(path, Some(entry), self.now.nanoseconds())?;
        self.books.entries += 1;
        Ok(())
    }

    /// Forgets what points at an entry that has left the tree for good.
    pub fn removed(&mut self, path: &str, entry: &Entry) {
        self.books.entries = self.books.entries.saturating_sub(1);
        self.books.locks.unlinked(path);
        if let Entry::File(file) = entry {
            self.books.moved.remove(&file.content.id);
            file.claim.map(|draft| self.books.claims.remove(&draft));
        }
    }

    fn new_file(&self, size: u64, meta: Meta, is_published: bool) -> File {
        let content = Content {
            id: ContentId(self.now.0),
            size,
            staged: None,
            object: None,
        };
        File {
            content,
            meta,
            is_described: true,
            is_published,
            claim: None,
        }
    }

    fn check_drafts(&self) -> Result<(), Refusal> {
        let own = self
            .books
            .claims
            .values()
            .filter(|(holder, _)| *holder == self.member);
        (own.count() < MAX_DRAFTS_OF_ONE)
            .then_some(())
            .ok_or(Refusal::TooManyDrafts)
    }

    fn create(&mut self, path: &str, mode: u32, draft: DraftId) -> Result<(), Refusal> {
        self.check_drafts()?;
        let meta = Meta::plain(mode, self.now.nanoseconds());
        self.add(path, Entry::File(self.new_file(0, meta, false)))?;
        self.claim(path, draft)
    }

    fn claim(&mut self, path: &str, draft: DraftId) -> Result<(), Refusal> {
        self.check_drafts()?;
        let file = self.books.tree.file_mut(path)?;
        match file.claim {
            Some(holder) if holder == draft => return Ok(()),
            Some(_) => return Err(Refusal::Claimed),
            None => described(&Entry::File(file.clone()))?,
        }
        if file.meta.link.is_some() || self.books.claims.contains_key(&draft) {
            return Err(Refusal::Invalid);
        }
        file.claim = Some(draft);
        let (path, since) = (path.to_owned(), self.now);
        self.books
            .claims
            .insert(draft, (self.member, Claim { draft, path, since }));
        Ok(())
    }

    fn claim_of(&self, draft: DraftId) -> Result<Claim, Refusal> {
        match self.books.claims.get(&draft) {
            Some((holder, claim)) if *holder == self.member => Ok(claim.clone()),
            _ => Err(Refusal::Unclaimed),
        }
    }

    fn publish(
        &mut self,
        draft: DraftId,
        blob: Blob,
        meta: Meta,
        pace: Pace,
    ) -> Result<String, Refusal> {
        let Claim { path, since, .. } = self.claim_of(draft)?;
        let is_marker = paths::is_marker(&path);
        let pace = if is_marker && pace == Pace::Append {
            Pace::Firm
        } else {
            pace
        };
        // A marker that was opened early still vouches for all that was closed before it.
        let opened = if is_marker { self.now } else { since };
        let meta = Meta {
            span: Some(Span {
                opened,
                closed: self.now,
            }),
            ..meta
        };
        let (content, staged) = (ContentId(self.now.0), Some((self.member, blob)));
        let file = self.books.tree.file_mut(&path)?;
        let is_first = !std::mem::replace(&mut file.is_published, true);
        self.books.moved.remove(&file.content.id);
        file.content = Content {
            id: content,
            size: blob.size,
            staged,
            object: None,
        };
        (file.meta, file.is_described) = (meta.clone(), true);

        let action = Action::Put {
            content,
            blob: Some(blob),
            meta,
            pace,
        };
        let earlier = match pace {
            Pace::Firm => self.books.order.take_last(self.member, &path),
            _ => self.books.order.take_log(self.member, &path, pace),
        };
        let since = if pace == Pace::Lazy {
            Stamp::default()
        } else {
            opened
        };
        match earlier {
            Some(mut earlier) => {
                earlier.step.action = action;
                earlier.step.since = earlier.step.since.max(since).min(earlier.step.stamp);
                self.amend(earlier);
            }
            None => {
                let step = Step::new(self.now, path.clone(), action);
                self.enter(Step { since, ..step }, is_first);
            }
        }
        Ok(path)
    }

    fn symlink(&mut self, path: &str, target: &str) -> Result<(), Refusal> {
        if target.len() > LONGEST_LINK {
            return Err(Refusal::TooLong);
        }
        let meta = Meta {
            link: Some(target.to_owned()),
            span: Some(Span {
                opened: self.now,
                closed: self.now,
            }),
            ..Meta::plain(0o777, self.now.nanoseconds())
        };
        let file = self.new_file(target.len() as u64, meta.clone(), true);
        let content = file.content.id;
        self.add(path, Entry::File(file))?;
        self.push(
            path,
            Action::Put {
                content,
                blob: None,
                meta,
                pace: Pace::Firm,
            },
            true,
        );
        Ok(())
    }

    fn unlink(&mut self, path: &str) -> Result<(), Refusal> {
        let file = self.books.tree.file_mut(path)?.clone();
        self.books
            .tree
            .replace(path, None, self.now.nanoseconds())?;
        if file.is_published {
            let closed = file.meta.age().closed;
            self.push(
                path,
                Action::Delete {
                    closed,
                    is_moved: false,
                },
                false,
            );
        }
        self.removed(path, &Entry::File(file));
        self.mark(paths::split(path).0);
        Ok(())
    }

    fn rmdir(&mut self, path: &str) -> Result<(), Refusal> {
        let folder = self.books.tree.folder(path)?;
        match (path.is_empty(), folder.children.is_empty()) {
            (true, _) => return Err(Refusal::Invalid),
            (_, false) => return Err(Refusal::NotEmpty),
            _ => self.unmark(path, folder.has_marker, false),
        }
        if let Some(entry) = self
            .books
            .tree
            .replace(path, None, self.now.nanoseconds())?
        {
            self.removed(path, &entry);
        }
        self.mark(paths::split(path).0);
        Ok(())
    }

    fn set_meta(
        &mut self,
        path: &str,
        mode: Option<u32>,
        mtime: Option<i64>,
    ) -> Result<(), Refusal> {
        let entry = self.books.tree.get_mut(path)?;
        if matches!(entry, Entry::File(_)) {
            described(entry)?;
        }
        let meta = entry.meta_mut();
        let before = meta.clone();
        meta.mode = mode.map_or(meta.mode, |mode| mode & 0o7777);
        meta.mtime = mtime.unwrap_or(meta.mtime);
        let meta = meta.clone();
        let (
            Entry::File(File {
                is_published: true,
                content,
                ..
            }),
            true,
        ) = (entry, meta != before)
        else {
            return Ok(());
        };
        let (content, from) = (content.id, path.to_owned());
        match self.books.order.take_last(self.member, path) {
            Some(mut last) => {
                if let Action::Put { meta: old, .. } | Action::Copy { meta: old, .. } =
                    &mut last.step.action
                {
                    *old = meta;
                }
                self.amend(last);
            }
            None => self.push(
                path,
                Action::Copy {
                    content,
                    from,
                    meta,
                },
                false,
            ),
        }
        Ok(())
    }
}
