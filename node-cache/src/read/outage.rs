//! Whether a snapshot's source is down. While it is, only a few probes reach it, and every other
//! flight ends at once and gives its memory back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use larder_core::index::EntryId;
use larder_origin::Error;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// At once, for objects that have failed, and as many for others: a few objects that always fail
/// must not hide that the source is back.
const PROBES: usize = 2;
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(2);
const MAX_SUSPECTS: usize = 4096;

#[derive(Default)]
pub struct Outage {
    state: Arc<Mutex<State>>,
    /// Wakes all when it ends.
    pub ended: Notify,
    /// Wakes all when it ends, and when a probe fails.
    pub probed: Notify,
}

#[derive(Default)]
struct State {
    /// Since when, and the latest cause.
    down: Option<(Instant, Error)>,
    served: Option<Instant>,
    /// Objects whose last download failed. That they fail again says nothing of the source.
    suspects: HashSet<EntryId>,
    /// For other objects, and for suspects.
    lanes: [[Lane; PROBES]; 2],
}

#[derive(Clone, Copy, Default)]
enum Lane {
    #[default]
    Free,
    Taken,
    Resting(Instant),
}

/// The right to ask a source that is down.
pub struct Probe {
    state: Arc<Mutex<State>>,
    lane: (usize, usize),
}

impl Drop for Probe {
    fn drop(&mut self) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.lanes[self.lane.0][self.lane.1] = match &state.down {
            Some((since, _)) => Lane::Resting(now + rest(now - *since)),
            None => Lane::Free,
        };
    }
}

/// The pause between tries at something that has been failing for that long.
pub fn rest(failing: Duration) -> Duration {
    (failing / 8).clamp(SHORTEST_REST, LONGEST_REST)
}

impl Outage {
    /// `Ok(None)` while the source is up. The error is the outage's, if it has probes enough.
    pub fn admit(&self, entry: EntryId, now: Instant) -> Result<Option<Probe>, Error> {
        let state = &mut *self.state.lock();
        let Some((_, cause)) = &state.down else {
            return Ok(None);
        };
        let class = usize::from(state.suspects.contains(&entry));
        let free = state.lanes[class].iter().position(|lane| match *lane {
            Lane::Free => true,
            Lane::Taken => false,
            Lane::Resting(until) => until <= now,
        });
        let number = free.ok_or_else(|| cause.clone())?;
        state.lanes[class][number] = Lane::Taken;
        Ok(Some(Probe {
            state: self.state.clone(),
            lane: (class, number),
        }))
    }

    pub fn cause(&self) -> Option<Error> {
        Some(self.state.lock().down.as_ref()?.1.clone())
    }

    /// Whether the source has sent anybody anything since then.
    pub fn has_served_since(&self, then: Instant) -> bool {
        self.state.lock().served.is_some_and(|at| at > then)
    }

    /// It sent bytes of that object, or said that the object has changed.
    pub fn served(&self, entry: EntryId, now: Instant) {
        let mut state = self.state.lock();
        state.served = Some(now);
        state.suspects.remove(&entry);
        if state.down.take().is_some() {
            drop(state);
            self.ended.notify_waiters();
            self.probed.notify_waiters();
        }
    }

    /// A download failed that had been waiting `since` then.
    pub fn failed(&self, entry: EntryId, error: &Error, since: Instant, now: Instant) {
        let state = &mut *self.state.lock();
        if state.suspects.len() >= MAX_SUSPECTS {
            state.suspects.clear();
        }
        let is_news = state.suspects.insert(entry);
        match &mut state.down {
            Some((_, cause)) => cause.clone_from(error),
            None if is_news && state.served.is_none_or(|at| at <= since) => {
                state.down = Some((now, error.clone()));
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use larder_origin::ErrorKind;

    use super::*;

    const TICK: Duration = Duration::from_millis(1);

    fn fail(outage: &Outage, entry: u32, since: Instant) {
        let error = Error::new(ErrorKind::Denied, "no");
        outage.failed(EntryId(entry), &error, since, since + TICK);
    }

    #[test]
    fn a_source_that_is_down_gets_few_probes_and_rests_between_them() {
        let (outage, now) = (Outage::default(), Instant::now());
        fail(&outage, 0, now);
        let admit = |entry, at| outage.admit(EntryId(entry), at).ok().flatten();
        let probes: Vec<_> = (0..100).filter_map(|_| admit(0, now)).collect();
        assert_eq!(probes.len(), PROBES);
        assert!(admit(1, now).is_some(), "another object has its own chance");
        drop(probes);
        assert!(admit(0, now).is_none());
        assert!(admit(0, Instant::now() + LONGEST_REST).is_some());
    }

    #[test]
    fn an_object_that_fails_beside_others_or_again_is_no_outage() {
        let (outage, now) = (Outage::default(), Instant::now());
        outage.served(EntryId(1), now + TICK);
        fail(&outage, 0, now);
        fail(&outage, 0, now + 2 * TICK);
        assert_eq!(outage.cause(), None);
        fail(&outage, 1, now + 2 * TICK);
        assert!(outage.cause().is_some());
        outage.served(EntryId(2), now + 4 * TICK);
        assert_eq!(outage.cause(), None);
    }
}
