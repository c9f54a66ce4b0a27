//! A coordinator, its members' journals and a bucket, with no I/O between them.

mod locks;
mod model;
mod promises;

use std::collections::BTreeMap;

use super::roster::MemberId;
use super::*;

const A: MemberId = MemberId(1);
const B: MemberId = MemberId(2);
const SECOND: u64 = 1_000_000;

#[derive(Clone, Debug)]
struct Stored {
    /// A file's stands for its bytes.
    size: u64,
    meta: Meta,
    version: String,
}

struct World {
    books: Books,
    now: Stamp,
    accounts: BTreeMap<MemberId, Account>,
    bucket: BTreeMap<String, Stored>,
    /// Each change of the bucket: `+path` or `-path`.
    history: Vec<String>,
    drafts: u64,
}

impl World {
    fn new() -> Self {
        Self {
            books: Books::rebuild(Vec::new(), BTreeMap::new(), &[], 1024).0,
            now: Stamp(1000 * SECOND),
            accounts: [A, B].map(|id| (id, Account::default())).into(),
            bucket: BTreeMap::new(),
            history: Vec::new(),
            drafts: 0,
        }
    }

    /// Asks as the coordinator does: again, once the objects are described.
    fn consult<T>(&mut self, ask: impl Fn(&mut Books) -> Result<T, Refusal>) -> Result<T, Refusal> {
        match ask(&mut self.books) {
            Err(Refusal::Undescribed(objects)) => {
                for object in objects {
                    let meta = self.bucket[&object.path].meta.clone();
                    self.books.describe(&object, meta);
                }
                ask(&mut self.books)
            }
            answer => answer,
        }
    }

    fn apply(&mut self, member: MemberId, op: Op) -> Result<Answer, Refusal> {
        self.now.0 += 100;
        let now = self.now;
        let (answer, steps) = self.consult(|books| books.apply(member, &op, now))?;
        let journal = &mut self.accounts.get_mut(&member).unwrap().steps;
        for step in steps {
            journal.retain(|it| it.stamp != step.stamp);
            journal.push(step);
        }
        self.poll();
        Ok(answer)
    }

    fn poll(&mut self) {
        for (&member, account) in &mut self.accounts {
            (account.holdings, account.busy) = (self.books.holdings(member), self.books.busy());
        }
    }

    fn stat(&mut self, path: &str) -> Result<Stat, Refusal> {
        match self.consult(|books| books.answer(A, &Query::Stat(path.into())))? {
            Answer::Stat(stat) => Ok(stat),
            other => panic!("{other:?}"),
        }
    }

    fn open(&mut self, member: MemberId, path: &str) -> Result<DraftId, Refusal> {
        self.drafts += 1;
        let (path, draft) = (path.to_owned(), DraftId(self.drafts));
        let create = Op::Create {
            path: path.clone(),
            mode: 0o644,
            draft,
        };
        match self.apply(member, create) {
            Err(Refusal::Exists) => self.apply(member, Op::Claim { path, draft }),
            made => made,
        }
        .map(|_| draft)
    }

    fn close(&mut self, member: MemberId, draft: DraftId, size: u64, pace: Pace) {
        let blob = Blob {
            id: BlobId(size),
            size,
            tail: 0,
        };
        self.apply(
            member,
            Op::Publish {
                draft,
                blob,
                mode: 0o644,
                mtime: 0,
                pace,
            },
        )
        .unwrap();
        self.apply(member, Op::Release(draft)).unwrap();
    }

    fn write(&mut self, member: MemberId, path: &str) {
        let draft = self.open(member, path).unwrap();
        self.close(member, draft, draft.0, Pace::Firm);
    }

    fn mkdir(&mut self, path: &str) {
        self.apply(
            A,
            Op::Mkdir {
                path: path.into(),
                mode: 0o755,
            },
        )
        .unwrap();
    }

    fn rename(&mut self, member: MemberId, from: &str, to: &str) -> Result<Answer, Refusal> {
        self.apply(
            member,
            Op::Rename {
                from: from.into(),
                to: to.into(),
                may_replace: true,
            },
        )
    }

    /// The steps that are granted after some time.
    fn granted(&mut self, seconds: u64) -> Vec<(MemberId, Step, bool)> {
        self.now.0 += seconds * SECOND;
        self.books.advance(self.now);
        let mut granted = Vec::new();
        for (&member, account) in &self.accounts {
            for grant in self.books.grants(member) {
                let is_meant =
                    |it: &&Step| (it.stamp, it.revision) == (grant.stamp, grant.revision);
                granted.push((
                    member,
                    account.steps.iter().find(is_meant).unwrap().clone(),
                    grant.is_void,
                ));
            }
        }
        granted
    }

    fn granted_paths(&mut self) -> Vec<String> {
        let needed = self.granted(1).into_iter().filter(|(.., is_void)| !is_void);
        let mut paths: Vec<_> = needed.map(|(_, step, _)| step.path).collect();
        paths.sort();
        paths
    }

    /// Changes the bucket, and tells nobody.
    fn commit(&mut self, step: &Step) -> Option<String> {
        let (size, meta) = match &step.action {
            Action::Put { blob, meta, .. } => (blob.map_or(0, |it| it.size), meta),
            Action::Copy { from, meta, .. } => (self.bucket[from].size, meta),
            Action::Mark { meta } => (0, meta),
            Action::Delete { .. } => {
                self.history.extend(
                    self.bucket
                        .remove(&step.path)
                        .map(|_| format!("-{}", step.path)),
                );
                return None;
            }
        };
        self.history.push(format!("+{}", step.path));
        let (meta, version) = (meta.clone(), self.history.len().to_string());
        self.bucket.insert(
            step.path.clone(),
            Stored {
                size,
                meta,
                version: version.clone(),
            },
        );
        Some(version)
    }

    fn finish(&mut self, (member, step, is_void): (MemberId, Step, bool)) {
        let version = (!is_void).then(|| self.commit(&step)).flatten();
        self.accounts
            .get_mut(&member)
            .unwrap()
            .steps
            .retain(|it| it.stamp != step.stamp);
        self.books.finish(
            member,
            Done {
                stamp: step.stamp,
                version,
            },
        );
        self.poll();
    }

    /// Carries out all, and of those that are granted together, the newest first.
    fn drain(&mut self) {
        while !self.books.is_settled() {
            let granted = self
                .granted(20)
                .into_iter()
                .max_by_key(|(_, step, _)| step.stamp);
            self.finish(granted.expect("the order is stuck"));
        }
    }

    fn listing(&self) -> Vec<Found> {
        let found = |(path, it): (&String, &Stored)| Found {
            object: Object {
                path: path.clone(),
                version: it.version.clone(),
            },
            size: it.size,
            mtime: 0,
        };
        self.bucket.iter().map(found).collect()
    }

    fn replace_coordinator(&mut self, lost: &[MemberId]) -> Option<Loss> {
        self.accounts.retain(|member, _| !lost.contains(member));
        let loss;
        (self.books, loss) = Books::rebuild(self.listing(), self.accounts.clone(), lost, 1024);
        for (&member, account) in &mut self.accounts {
            account.steps = self.books.steps(member);
        }
        self.poll();
        loss
    }
}
