//! How many requests a store gets at once, from its throttling and its latency.
//!
//! The limit starts wide, so a healthy store is never waited for. Each throttled request takes one
//! off it, which leaves as many as the store accepted, but a stray one changes nothing. It then
//! tries one more now and then, and grows faster the longer that goes well.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

/// All of a hydration, and the readers beside it.
pub const START: usize = 320;
const MOST: usize = 2048;
/// Latency alone takes the limit no lower, since the delay may be this node's own.
const LEAST_BY_LATENCY: usize = 64;
/// Beyond this many at once, a burst opens one request each [`SPACING`].
const UNSPACED: usize = 8;
const SPACING: Duration = Duration::from_micros(250);
/// The fewest answers between two tries of a higher limit, each of which may be throttled.
const ROUND: usize = 64;
/// The store has a queue if even a round's quickest answer takes this much longer than four times
/// the best.
const QUEUEING: Duration = Duration::from_millis(250);
/// For how long after a throttled request the store counts as throttling.
const WARY: Duration = Duration::from_secs(5);
/// After this long with no reason to lower it, the limit is at least [`START`] again.
const MEMORY: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(5);

/// The caller pairs each [`Self::try_start`] that succeeds, and each [`Self::start`], with a
/// [`Self::finish`]. In between it says how the store answered, if it did.
#[derive(Clone, Debug)]
pub struct Limit {
    limit: usize,
    /// Where the last first refusal left the limit, or [`MOST`] if none is remembered.
    accepted: usize,
    running: usize,
    growth: Growth,
    round: Round,
    /// The most that ran at once in the round before.
    last_peak: usize,
    best_wait: Option<Duration>,
    lowered: Option<Instant>,
    throttled: Option<Instant>,
    resting_until: Option<Instant>,
    spaced_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
enum Growth {
    /// No ceiling is known: one more for each answer.
    Free,
    /// A step for each round, which doubles with these rounds in a row that went well.
    Careful(u32),
}

#[derive(Clone, Debug, Default)]
struct Round {
    answers: usize,
    peak: usize,
    quickest: Option<Duration>,
}

impl Default for Limit {
    fn default() -> Self {
        Self::new()
    }
}

impl Limit {
    pub fn new() -> Self {
        Self {
            limit: START,
            accepted: MOST,
            running: 0,
            growth: Growth::Free,
            round: Round::default(),
            last_peak: 0,
            best_wait: None,
            lowered: None,
            throttled: None,
            resting_until: None,
            spaced_until: None,
        }
    }

    pub fn get(&self) -> usize {
        self.limit
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// How long a request that nobody waits for should hold off before it asks for room. A burst to
    /// more than has lately run at once is spread over some milliseconds, about what connecting
    /// costs anyway, so that the first refusals stop the rest of it.
    pub fn spacing(&mut self, now: Instant) -> Duration {
        if self.running < self.peak().max(UNSPACED) || self.running >= self.limit {
            return Duration::ZERO;
        }
        let turn = self.spaced_until.map_or(now, |last| last.max(now)) + SPACING;
        self.spaced_until = Some(turn);
        turn - now
    }

    /// Counts one more request as running, if there is room for it.
    pub fn try_start(&mut self, now: Instant) -> bool {
        let is_old = |at: &mut Instant| now.duration_since(*at) >= MEMORY;
        if self.lowered.take_if(is_old).is_some() {
            (self.limit, self.growth) = (self.limit.max(START), Growth::Free);
            self.accepted = MOST;
        }
        let has_room = self.running < self.limit;
        if has_room {
            self.start();
        }
        has_room
    }

    /// Counts one more whatever the limit: a hedge, which has a budget of its own.
    pub fn start(&mut self) {
        self.running += 1;
        self.round.peak = self.round.peak.max(self.running);
    }

    pub fn finish(&mut self) {
        self.running = self.running.saturating_sub(1);
    }

    /// The store accepted a request. `wait` is the time to the head of its answer, where that says
    /// something of the store: an upload's does not.
    pub fn answered(&mut self, wait: Option<Duration>, now: Instant) {
        self.round.answers += 1;
        self.round.quickest = self.round.quickest.into_iter().chain(wait).min();
        if matches!(self.growth, Growth::Free) && self.limit < 2 * self.peak() {
            self.limit = MOST.min(self.limit + 1);
        }
        if self.round.answers >= self.limit.min(self.peak()).max(ROUND) {
            self.end_round(now);
        }
    }

    /// The store refused a request as one too many, and had not refused that one before.
    pub fn throttled(&mut self, retry_after: Option<Duration>, now: Instant) {
        let mut reached = self.limit.min(self.peak());
        if self.lowered.is_none() {
            // Healthy stores refuse one now and then, so it counts only once a second follows.
            if !self.is_throttling(now) {
                self.throttled = Some(now);
                return;
            }
            reached = reached.saturating_sub(1);
        }
        self.limit = reached.saturating_sub(1).max(1);
        self.accepted = self.limit;
        (self.lowered, self.throttled) = (Some(now), Some(now));
        self.growth = Growth::Careful(0);
        self.round.answers = 0;
        if reached <= 1 && self.running <= 1 {
            // It refuses even one, so this tells nothing of how many it will take afterwards.
            self.growth = Growth::Free;
            self.resting_until = retry_after.map(|rest| now + rest.min(LONGEST_REST));
        }
    }

    /// The store refused a request once more. That may be about its object and not the load, so it
    /// only takes back growth, which a queue full of retries would otherwise never check.
    pub fn throttled_again(&mut self) {
        if self.limit > self.accepted {
            self.limit -= 1;
            self.growth = Growth::Careful(0);
            self.round.answers = 0;
        }
    }

    /// While it is, a second request for the same bytes would only add to the trouble.
    pub fn is_throttling(&self, now: Instant) -> bool {
        (self.throttled).is_some_and(|at| now.duration_since(at) < WARY)
    }

    /// How long a request that has started must wait before it is sent. `Retry-After` holds back
    /// all only if the store refuses even one: while it serves some, it holds back the refused.
    pub fn rest(&self, now: Instant) -> Duration {
        (self.resting_until).map_or(Duration::ZERO, |until| until.duration_since(now))
    }

    fn peak(&self) -> usize {
        self.round.peak.max(self.last_peak)
    }

    fn end_round(&mut self, now: Instant) {
        let round = std::mem::take(&mut self.round);
        (self.last_peak, self.round.peak) = (round.peak, self.running);
        self.best_wait = self.best_wait.into_iter().chain(round.quickest).min();
        let has_queue = (round.quickest.zip(self.best_wait))
            .is_some_and(|(wait, best)| wait.saturating_sub(QUEUEING) / 4 > best);
        let reached = self.limit.min(round.peak);
        if has_queue && reached > LEAST_BY_LATENCY {
            self.limit = LEAST_BY_LATENCY.max(reached * 3 / 4);
            (self.lowered, self.growth) = (Some(now), Growth::Careful(0));
        } else if has_queue {
            // It is slow with few requests too, so this is its latency now.
            self.best_wait = round.quickest;
        } else if let Growth::Careful(rounds) = self.growth
            && reached == self.limit
        {
            // The first step's refusal may come a round late, so the second is no larger.
            let step = (self.limit / ROUND).max(1) << rounds.saturating_sub(1).min(16);
            self.limit = MOST.min(self.limit + step.min(self.limit));
            self.growth = Growth::Careful(rounds.saturating_add(1));
        }
    }
}
