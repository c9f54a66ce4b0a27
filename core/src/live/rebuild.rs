//! A coordinator's books, from a listing of the bucket and what the members have journalled.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::books::Books;
use super::locks::Locks;
use super::op::{Claim, Holdings};
use super::order::{Busy, Order};
use super::paths;
use super::roster::MemberId;
use super::step::{Action, Content, ContentId, Meta, Object, Pace, Stamp, Step};
use super::tree::{Entry, FILE_MODE, FOLDER_MODE, File, Tree};

/// One object of a listing.
#[derive(Clone, Debug)]
pub struct Found {
    pub object: Object,
    pub size: u64,
    /// Seconds since 1970.
    pub mtime: i64,
}

/// What a member brings to a new coordinator.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub steps: Vec<Step>,
    pub holdings: Holdings,
    /// As it last heard. So it is known what waited for a member that is lost with its coordinator.
    pub busy: Busy,
    /// The lost members whose steps are now among its own.
    pub inherited: Vec<MemberId>,
}

/// What became of the steps that waited for a lost member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub set_aside: Vec<String>,
    /// Deletes and renames.
    pub dropped: usize,
}

impl Books {
    pub fn rebuild(
        listing: Vec<Found>,
        mut accounts: BTreeMap<MemberId, Account>,
        lost: &[MemberId],
        longest_path: usize,
    ) -> (Self, Option<Loss>) {
        let loss = mourn(&mut accounts, lost, longest_path);
        let mut steps: Vec<_> = Vec::new();
        for (&member, account) in &mut accounts {
            steps.extend(account.steps.drain(..).map(|step| (member, step)));
        }
        steps.sort_by_key(|(member, step)| (step.stamp, *member));
        let mut bucket = Bucket::of(listing);
        let mut books = Self {
            tree: Tree::new(),
            entries: 0,
            order: Order::default(),
            locks: Locks::default(),
            claims: HashMap::new(),
            moved: HashMap::new(),
            clock: steps.last().map_or(Stamp(0), |(_, step)| step.stamp),
            longest_path,
        };
        for (member, mut step) in steps {
            if let Some(content) = bucket.replay(member, &mut step) {
                books.moved.insert(content, step.path.clone());
            }
            books.order.restore(member, step);
        }
        books.tree = bucket.into_tree();
        for (member, account) in accounts {
            for claim in account.holdings.claims {
                books.restore_claim(member, claim);
            }
            for lock in account.holdings.locks {
                // Only a member that missed a rename can be refused, and it keeps its own lock.
                let _ = books.locks.set(member, lock);
            }
        }
        books.count();
        (books, loss)
    }

    fn restore_claim(&mut self, member: MemberId, claim: Claim) {
        if self.tree.get(&claim.path).is_err() {
            let id = ContentId(claim.since.0);
            let file = File {
                content: Content {
                    id,
                    size: 0,
                    staged: None,
                    object: None,
                },
                meta: Meta::plain(FILE_MODE, claim.since.nanoseconds()),
                is_described: true,
                is_published: false,
                claim: None,
            };
            self.tree.plant(&claim.path, file);
        }
        if let Ok(file) = self.tree.file_mut(&claim.path)
            && file.claim.is_none()
        {
            file.claim = Some(claim.draft);
            self.clock = self.clock.max(claim.since);
            self.claims.insert(claim.draft, (member, claim));
        }
    }

    fn count(&mut self) {
        self.tree.date_folders();
        self.entries = 0;
        self.tree.walk(&mut |_, _| self.entries += 1);
    }

    /// Takes the files of a member that has come back from being lost, under a new id.
    pub fn adopt(&mut self, member: MemberId, steps: Vec<Step>) {
        for step in steps {
            if let Some(file) = file_of(member, &step) {
                self.clock = self.clock.max(step.stamp);
                self.tree.plant(&step.path, file);
            }
            self.order.restore(member, step);
        }
        self.tick(self.clock);
    }

    /// Shows what other tools have done to the bucket. The listing must be from a time in which the
    /// books were settled, and their clock stood still.
    pub fn refresh(&mut self, listing: Vec<Found>) {
        let mut tree = Bucket::of(listing).into_tree();
        self.tree.walk(&mut |path, entry| match entry {
            Entry::File(old) => {
                let is_same = |new: &mut File| new.content.object == old.content.object;
                if old.claim.is_some() || tree.file_mut(path).is_ok_and(is_same) {
                    tree.plant(path, old.clone());
                }
            }
            Entry::Folder(_) => {}
        });
        self.tree.walk(&mut |path, entry| {
            if let (Entry::Folder(old), Ok(new)) = (entry, tree.folder_mut(path)) {
                new.meta = old.meta.clone();
            }
        });
        self.tree = tree;
        self.count();
    }
}

/// Takes what waited for a lost member out of the order, so that no marker shows without its shards.
fn mourn(
    accounts: &mut BTreeMap<MemberId, Account>,
    lost: &[MemberId],
    longest: usize,
) -> Option<Loss> {
    let inherited = accounts.values().flat_map(|account| &account.inherited);
    let inherited: HashSet<_> = inherited.copied().collect();
    let mut loss = None::<Loss>;
    let mut waiting = Vec::new();
    for (&member, account) in accounts.iter_mut() {
        let gone = lost.iter().filter(|id| !inherited.contains(id));
        let Some(&first) = gone.filter_map(|id| account.busy.get(id)).min() else {
            continue;
        };
        let loss = loss.get_or_insert_default();
        let waited = |step: &mut Step| step.since > first && step.pace() != Pace::Lazy;
        waiting.extend(
            account
                .steps
                .extract_if(.., waited)
                .map(|step| (member, step)),
        );
        for claim in &mut account.holdings.claims {
            if paths::is_marker(&claim.path) {
                claim.path = paths::set_aside(&claim.path, longest, claim.draft.0);
                loss.set_aside.push(claim.path.clone());
            }
        }
    }
    let mut loss = loss?;
    waiting.sort_by_key(|(_, step)| step.stamp);
    let waited = waiting.len();
    let kept = salvage(waiting, longest);
    loss.dropped = waited - kept.len();
    for (member, step) in kept {
        loss.set_aside.push(step.path.clone());
        accounts.entry(member).or_default().steps.push(step);
    }
    Some(loss)
}

/// Of `steps`, in their order, the uploads alone: each to lost+found, by the last name that it was
/// given, and waiting for nothing. What a dropped rename would have moved stays where it is.
pub fn salvage<T>(steps: Vec<(T, Step)>, longest_path: usize) -> Vec<(T, Step)> {
    let mut kept: Vec<(T, Step)> = Vec::new();
    let mut places = HashMap::<String, usize>::new();
    for (owner, mut step) in steps {
        match &mut step.action {
            Action::Put { pace, .. } => {
                *pace = Pace::Lazy;
                places.insert(step.path.clone(), kept.len());
                kept.push((owner, step));
            }
            Action::Copy { from, .. } => {
                if let Some(place) = places.remove(from)
                    && let Some((_, put)) = kept.get_mut(place)
                {
                    put.path.clone_from(&step.path);
                    places.insert(step.path, place);
                }
            }
            Action::Delete { .. } | Action::Mark { .. } => {}
        }
    }
    for (_, step) in &mut kept {
        step.path = paths::set_aside(&step.path, longest_path, step.stamp.0);
        (step.since, step.revision) = (Stamp::default(), step.revision.saturating_add(1));
    }
    kept
}

fn file_of(member: MemberId, step: &Step) -> Option<File> {
    let Action::Put {
        content,
        blob,
        meta,
        ..
    } = &step.action
    else {
        return None;
    };
    let link = meta.link.as_ref().map_or(0, |target| target.len() as u64);
    Some(File {
        content: Content {
            id: *content,
            size: blob.map_or(link, |blob| blob.size),
            staged: blob.map(|blob| (member, blob)),
            object: None,
        },
        meta: meta.clone(),
        is_described: true,
        is_published: true,
        claim: None,
    })
}

/// The bucket as it will be.
struct Bucket {
    files: HashMap<String, File>,
    markers: HashMap<String, Meta>,
}

impl Bucket {
    /// Keys that cannot be paths are left out.
    fn of(listing: Vec<Found>) -> Self {
        let (mut files, mut markers) = (HashMap::new(), HashMap::new());
        for Found {
            object,
            size,
            mtime,
        } in listing
        {
            let mtime = mtime.saturating_mul(1_000_000_000);
            if object.path.strip_suffix('/').is_some_and(paths::is_path) {
                markers.insert(object.path, Meta::plain(FOLDER_MODE, mtime));
            } else if paths::is_path(&object.path) {
                let seed = XxHash3_64::oneshot(object.version.as_bytes());
                let id = ContentId(XxHash3_64::oneshot_with_seed(seed, object.path.as_bytes()));
                let path = object.path.clone();
                let file = File {
                    content: Content {
                        id,
                        size,
                        staged: None,
                        object: Some(object),
                    },
                    meta: Meta::plain(FILE_MODE, mtime),
                    is_described: false,
                    is_published: true,
                    claim: None,
                };
                files.insert(path, file);
            }
        }
        Self { files, markers }
    }

    /// Returns the content that the step moves.
    fn replay(&mut self, member: MemberId, step: &mut Step) -> Option<ContentId> {
        let path = step.path.clone();
        self.files
            .extend(file_of(member, step).map(|file| (path.clone(), file)));
        match &mut step.action {
            Action::Put { .. } => {}
            Action::Copy {
                content,
                from,
                meta,
            } => {
                let file = self.files.get(from)?.clone();
                *content = file.content.id;
                self.files.insert(
                    path,
                    File {
                        meta: meta.clone(),
                        is_described: true,
                        ..file
                    },
                );
                return Some(*content);
            }
            Action::Delete { .. } => {
                self.files.remove(&path);
                self.markers.remove(&path);
            }
            Action::Mark { meta } => drop(self.markers.insert(path, meta.clone())),
        }
        None
    }

    fn into_tree(self) -> Tree {
        let mut tree = Tree::new();
        for (path, meta) in self.markers {
            if let Some(folder) = tree.make_folder(path.trim_end_matches('/')) {
                (folder.meta, folder.has_marker) = (meta, true);
            }
        }
        for (path, file) in self.files {
            tree.plant(&path, file);
        }
        tree
    }
}
