//! The steps that are pending, and which of them may reach the bucket now.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::paths;
use super::roster::MemberId;
use super::step::{Action, Grant, Pace, Stamp, Step};

/// A rename or a chmod that follows a close by less than this costs the bucket no copy.
const AMEND_TIME: Duration = Duration::from_millis(50);
/// A log that is closed after each line is uploaded this often, unless something waits for it.
const APPEND_TIME: Duration = Duration::from_secs(5);
/// A folder's deletes wait for the last of them, so that its markers can go first.
const DELETE_TIME: Duration = Duration::from_millis(500);
/// Most folders get a file within this time, and then need no marker.
const MARK_TIME: Duration = Duration::from_secs(10);
/// How many waiting steps one look passes over. The first is always ready in the end.
const LOOK_AHEAD: usize = 256;
const MAX_DELETES: usize = 4096;
const MAX_GRANTS: usize = 1024;

/// Two members can have one stamp, after one of them was given up as lost.
pub(super) type Key = (Stamp, MemberId);

/// The oldest step of each member that others wait for.
pub type Busy = BTreeMap<MemberId, Stamp>;

pub(super) struct Pending {
    pub step: Step,
    /// `Some(true)` if it is granted as void.
    grant: Option<bool>,
    /// Its member may have begun on it, under an earlier coordinator.
    is_fixed: bool,
    /// No earlier version of its path is in the bucket, or on its way.
    pub is_first: bool,
    wave: Option<Wave>,
}

/// Deletes that came together go in this order, so that no marker outlasts its shards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    Marker,
    /// Of its folder: a marker by any other name.
    Newest,
    Rest,
}

/// What has become of a folder whose marker is due.
pub(super) enum Vacancy {
    Empty,
    /// It has only files that are still being created.
    Drafts,
    NeedsNone,
}

#[derive(Default)]
struct Load {
    weight: usize,
    /// Of the steps that others wait for.
    stamps: BTreeSet<Stamp>,
    grants: BTreeMap<Stamp, Grant>,
}

#[derive(Default)]
pub(super) struct Order {
    steps: BTreeMap<Key, Pending>,
    loads: BTreeMap<MemberId, Load>,
    /// How many steps change each path.
    paths: HashMap<String, usize>,
    /// Somebody waits for the steps up to here, so none is delayed.
    hurried: Stamp,
    /// The same, for folders' markers too.
    flushed: Stamp,
}

impl Order {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn add(&mut self, member: MemberId, step: Step, is_first: bool) {
        self.insert(
            member,
            Pending {
                step,
                grant: None,
                is_fixed: false,
                is_first,
                wave: None,
            },
        );
    }

    pub fn restore(&mut self, member: MemberId, step: Step) {
        self.insert(
            member,
            Pending {
                step,
                grant: None,
                is_fixed: true,
                is_first: false,
                wave: None,
            },
        );
    }

    fn insert(&mut self, member: MemberId, pending: Pending) {
        let step = &pending.step;
        self.remove((step.stamp, member));
        let load = self.loads.entry(member).or_default();
        load.weight += step.weight();
        if step.pace() != Pace::Lazy {
            load.stamps.insert(step.stamp);
        }
        *self.paths.entry(step.path.clone()).or_default() += 1;
        self.steps.insert((step.stamp, member), pending);
    }

    pub fn remove(&mut self, key: Key) -> Option<Pending> {
        let pending = self.steps.remove(&key)?;
        let (step, load) = (&pending.step, self.loads.entry(key.1).or_default());
        load.weight -= step.weight();
        load.stamps.remove(&step.stamp);
        load.grants.remove(&step.stamp);
        if load.weight == 0 {
            self.loads.remove(&key.1);
        }
        if let Some(count) = self.paths.get_mut(&step.path) {
            *count -= 1;
            if *count == 0 {
                self.paths.remove(&step.path);
            }
        }
        Some(pending)
    }

    /// Takes out the last step, if it is `member`'s, writes `path`, and can still be changed.
    pub fn take_last(&mut self, member: MemberId, path: &str) -> Option<Pending> {
        let (&key, last) = self.steps.last_key_value()?;
        let writes = matches!(last.step.action, Action::Put { .. } | Action::Copy { .. });
        (writes && key.1 == member && last.step.path == path && last.is_open()).then_some(())?;
        self.remove(key)
    }

    /// Takes out an upload of the log at `path` that a longer one can stand in for: one that no
    /// firm step has come after.
    pub fn take_log(&mut self, member: MemberId, path: &str, pace: Pace) -> Option<Pending> {
        let recent = self.steps.iter().rev().take(4 * LOOK_AHEAD);
        let mut since_firm = recent.take_while(|(_, it)| it.step.pace() != Pace::Firm);
        let (&key, found) = since_firm.find(|(_, it)| it.step.path == path)?;
        (key.1 == member && found.is_open() && found.step.pace() == pace).then_some(())?;
        self.remove(key)
    }

    pub fn changes(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    pub fn weight(&self, member: MemberId) -> usize {
        self.loads.get(&member).map_or(0, |load| load.weight)
    }

    pub fn of(&self, member: MemberId) -> impl Iterator<Item = &Step> {
        let own = self.steps.iter().filter(move |(key, _)| key.1 == member);
        own.map(|(_, pending)| &pending.step)
    }

    pub fn busy(&self) -> Busy {
        let oldest = |(&member, load): (_, &Load)| Some((member, *load.stamps.first()?));
        self.loads.iter().filter_map(oldest).collect()
    }

    pub fn grants(&self, member: MemberId) -> Vec<Grant> {
        let load = self.loads.get(&member).into_iter();
        load.flat_map(|load| load.grants.values().copied())
            .collect()
    }

    pub fn hurry(&mut self, until: Stamp) {
        self.hurried = self.hurried.max(until);
    }

    /// Hurries all up to `until`, and counts what of it lies in `folder`.
    pub fn flush(&mut self, folder: &str, until: Stamp) -> u64 {
        self.hurry(until);
        self.flushed = self.flushed.max(until);
        let due = self.steps.values().take_while(|it| it.step.stamp <= until);
        due.filter(|it| paths::within(&it.step.path, folder).is_some())
            .count() as u64
    }

    /// Grants what is ready, and returns those steps, each with whether it is void.
    pub fn advance(&mut self, now: Stamp, vacancy: impl Fn(&str) -> Vacancy) -> Vec<(Step, bool)> {
        let deletes = self.next_deletes(now);
        let ready = self.ready(now, &deletes, vacancy);
        let grant = |(key, is_void): (Key, bool)| {
            let pending = self.steps.get_mut(&key)?;
            pending.grant = Some(is_void);
            let Step {
                stamp, revision, ..
            } = pending.step;
            let grant = Grant {
                stamp,
                revision,
                is_void,
            };
            self.loads.get_mut(&key.1)?.grants.insert(stamp, grant);
            Some((pending.step.clone(), is_void))
        };
        ready.into_iter().filter_map(grant).collect()
    }

    fn ready(
        &self,
        now: Stamp,
        deletes: &[Key],
        vacancy: impl Fn(&str) -> Vacancy,
    ) -> Vec<(Key, bool)> {
        let is_due =
            |step: &Step, delay| step.stamp <= self.hurried || now.since(step.stamp) >= delay;
        let last = self.steps.last_key_value().map(|(&key, _)| key);
        let recent = self
            .steps
            .values()
            .rev()
            .take(LOOK_AHEAD)
            .map(|it| &it.step);
        let last_firm = recent
            .filter(|it| it.pace() == Pace::Firm)
            .map(|it| it.stamp)
            .next();
        let (mut oldest, mut oldest_firm) = (None::<Stamp>, None::<Stamp>);
        let (mut ready, mut touched, mut passed, mut granted) = (Vec::new(), HashSet::new(), 0, 0);
        for (&key, pending) in &self.steps {
            let step = &pending.step;
            let follows = |first: Option<Stamp>| first.is_none_or(|first| first >= step.since);
            let verdict = match &step.action {
                _ if pending.grant.is_some() => None,
                _ if step.keys().any(|key| touched.contains(key)) => None,
                Action::Delete { .. } => deletes.binary_search(&key).is_ok().then_some(false),
                Action::Mark { .. } => match vacancy(step.path.trim_end_matches('/')) {
                    Vacancy::NeedsNone => Some(true),
                    // A later step decides on this marker.
                    _ if self.paths.get(&step.path) > Some(&1) => Some(true),
                    _ if step.stamp <= self.flushed || self.steps.len() > LOOK_AHEAD => Some(false),
                    Vacancy::Empty => (now.since(step.stamp) >= MARK_TIME).then_some(false),
                    Vacancy::Drafts => None,
                },
                _ => match step.pace() {
                    Pace::Lazy => true,
                    Pace::Append => {
                        follows(oldest_firm)
                            && (last_firm > Some(step.stamp) || is_due(step, APPEND_TIME))
                    }
                    Pace::Firm => {
                        follows(oldest) && (Some(key) != last || is_due(step, AMEND_TIME))
                    }
                }
                .then_some(false),
            };
            ready.extend(verdict.map(|is_void| (key, is_void)));
            touched.extend(step.keys());
            if step.pace() != Pace::Lazy {
                oldest.get_or_insert(step.stamp);
            }
            if step.pace() == Pace::Firm {
                oldest_firm.get_or_insert(step.stamp);
            }
            match verdict.or(pending.grant) {
                Some(_) => granted += 1,
                // The one that may go first can be anywhere among the deletes.
                None if deletes.last().is_some_and(|&last| key < last) => {}
                None => passed += 1,
            }
            if passed >= LOOK_AHEAD || granted >= MAX_GRANTS {
                break;
            }
        }
        ready
    }

    /// Of the deletes that no write is ahead of, those whose turn it is, in order.
    fn next_deletes(&mut self, now: Stamp) -> Vec<Key> {
        let hurried = self.hurried;
        let firm = self
            .steps
            .iter_mut()
            .filter(|(_, it)| it.step.pace() != Pace::Lazy);
        let run = firm.map_while(|(&key, Pending { step, wave, .. })| match step.action {
            Action::Delete { closed, is_moved } => Some((key, &step.path, closed, is_moved, wave)),
            _ => None,
        });
        let mut run: Vec<_> = run.take(MAX_DELETES).collect();
        let last_unlink = run.iter().rfind(|(.., is_moved, _)| !is_moved);
        if last_unlink.is_some_and(|((at, _), ..)| *at > hurried && now.since(*at) < DELETE_TIME) {
            return Vec::new();
        }
        // A path's second delete waits for its first, so it must not be in an earlier wave.
        let mut seen = HashSet::new();
        run.retain(|&(_, path, ..)| seen.insert(path));
        let mut newest = HashMap::<&str, Stamp>::new();
        for (_, path, closed, ..) in run.iter().filter(|(.., wave)| wave.is_none()) {
            let at = newest.entry(paths::split(path).0).or_default();
            *at = (*at).max(*closed);
        }
        let assign =
            |(key, path, closed, _, wave): (Key, &String, Stamp, bool, &mut Option<Wave>)| {
                let is_newest = newest.get(paths::split(path).0) == Some(&closed);
                let wave = wave.get_or_insert(match (paths::is_marker(path), is_newest) {
                    (true, _) => Wave::Marker,
                    (_, true) => Wave::Newest,
                    _ => Wave::Rest,
                });
                (key, *wave)
            };
        let waves: Vec<_> = run.into_iter().map(assign).collect();
        let first = waves.iter().map(|&(_, wave)| wave).min();
        let due = waves.into_iter().filter(|&(_, wave)| Some(wave) == first);
        due.map(|(key, _)| key).collect()
    }
}

impl Pending {
    fn is_open(&self) -> bool {
        self.grant.is_none() && !self.is_fixed
    }
}
