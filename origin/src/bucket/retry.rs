//! When to try again. [`Patience`] is pure: time and chance are arguments.

use std::time::Duration;

use tokio::time::Instant;

use super::traffic::Traffic;
use crate::{Error, ErrorKind};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_THROTTLED: Duration = Duration::from_secs(120);

/// A try that went wrong.
#[derive(Debug)]
pub(crate) struct Failure {
    pub error: Error,
    pub again: Again,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Again {
    Never,
    /// The cause is mended: there is a new region, or new credentials.
    Now,
    /// After a pause.
    Later,
    /// The store is throttling: with fewer requests at once, and after any pause that it named.
    Calmer(Option<Duration>),
}

impl Failure {
    /// Whether the credentials were denied or are unusable, so that only others could do.
    pub fn may_be_the_keys(&self) -> bool {
        matches!(
            self.error.kind(),
            ErrorKind::Denied | ErrorKind::InvalidSpec
        ) && self.again != Again::Now
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            again: Again::Never,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    tries: u32,
    /// No try begins later than this after the first.
    budget: Duration,
    pub first_byte: Duration,
    /// Throttling is waited out for this long from the first refusal, whoever else is served.
    throttled: Duration,
}

impl Patience {
    /// For a listing's first page. Someone waits to hear whether the spec is right.
    pub const OPENING: Self = Self::new(7, 5, 120);
    /// Some stores walk a whole folder for one page.
    pub const LISTING: Self = Self::new(12, 150, 120);
    pub const READING: Self = Self::new(12, 30, 10);
    pub const BRIEF: Self = Self::new(4, 1, 10);
    /// With no time for a pause, only a cause that was mended is tried again.
    pub const PROBING: Self = Self::new(4, 0, 10);
    /// For a read of a regional store, which has the source behind it.
    pub const FETCHING: Self = Self {
        throttled: Duration::from_secs(5),
        ..Self::new(4, 1, 5)
    };

    /// The answer to an upload comes only after its last byte, which may go at 256 KiB a second.
    pub const fn writing(len: usize) -> Self {
        Self::new(7, 30, 20 + (len as u64 >> 18))
    }

    const fn new(tries: u32, budget: u64, first_byte: u64) -> Self {
        Self {
            tries,
            budget: Duration::from_secs(budget),
            first_byte: Duration::from_secs(first_byte),
            throttled: LONGEST_THROTTLED,
        }
    }

    /// For how long a request waits on a store that does nothing for anybody.
    pub fn standstill(self) -> Duration {
        self.budget.max(self.first_byte)
    }

    /// The pause after the `failures`th failure in a row, or `None` to give up. `jitter` is 0 to 1.
    pub fn pause(
        self,
        again: Again,
        failures: u32,
        spent: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let backoff = backoff(failures, jitter);
        let pause = match again {
            Again::Never => return None,
            Again::Now => return (failures < self.tries).then_some(Duration::ZERO),
            Again::Later => backoff,
            Again::Calmer(asked) => backoff.saturating_add(asked.unwrap_or_default()),
        };
        (failures < self.tries && spent.saturating_add(pause) <= self.budget).then_some(pause)
    }
}

fn backoff(failures: u32, jitter: f64) -> Duration {
    let doubled = FIRST_PAUSE.saturating_mul(1 << failures.saturating_sub(1).min(16));
    doubled.min(LONGEST_PAUSE).mul_f64(0.5 + jitter / 2.0)
}

/// The failures in a row of one request.
pub(super) struct Tries {
    pub patience: Patience,
    failures: u32,
    began: Instant,
    /// Unlike `began`, it never moves.
    first_throttled: Option<Instant>,
}

impl Tries {
    pub fn begin(patience: Patience) -> Self {
        Self {
            patience,
            failures: 0,
            began: Instant::now(),
            first_throttled: None,
        }
    }

    pub fn was_throttled(&self) -> bool {
        self.first_throttled.is_some()
    }

    /// Takes time in our own queue, while that moved, off what has been spent.
    pub fn overlook(&mut self, queued: Duration) {
        self.began += queued;
    }

    /// Waits for the next try, or gives the failure's error if there is to be none.
    pub async fn after(&mut self, failure: Failure, traffic: &Traffic) -> Result<(), Error> {
        self.failures += 1;
        let (patience, jitter) = (self.patience, fastrand::f64());
        let mut pause = patience.pause(failure.again, self.failures, self.began.elapsed(), jitter);
        // A store that throttles this request but serves others may come to it, or never will.
        if let Again::Calmer(asked) = failure.again {
            let has_served = traffic.progress().is_some_and(|at| at >= self.began);
            if has_served {
                (self.began, self.failures) =
                    (Instant::now(), self.failures.min(patience.tries / 2));
            }
            if has_served || (traffic.is_busy() && self.began.elapsed() < patience.standstill()) {
                let asked = asked.unwrap_or_default().min(patience.standstill());
                pause = Some(backoff(self.failures, jitter) + asked);
            }
            let spent = self
                .first_throttled
                .get_or_insert_with(Instant::now)
                .elapsed();
            pause = pause.filter(|&pause| spent + pause <= patience.throttled);
        }
        match pause {
            Some(pause) => {
                tracing::debug!(error = %failure.error, ?pause, "trying again");
                tokio::time::sleep(pause).await;
                Ok(())
            }
            None => Err(failure.error),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::Urgency;

    #[tokio::test]
    async fn throttling_is_waited_out_only_so_long_however_well_others_are_served() {
        let traffic = Traffic::of("serving", "", None);
        let mut other = traffic
            .enter(&Urgency::urgent(), LONGEST_PAUSE)
            .await
            .unwrap();
        for (patience, seconds, goes_on) in [
            (Patience::FETCHING, 2, true),
            (Patience::FETCHING, 5, false),
            (Patience::READING, 100, true),
            (Patience::READING, 120, false),
            (Patience::writing(0), 120, false),
        ] {
            let mut tries = Tries::begin(patience);
            tries.first_throttled = Some(Instant::now() - Duration::from_secs(seconds));
            other.answered(None, true);
            let failure = Failure {
                error: Error::new(ErrorKind::Throttled, String::new()),
                again: Again::Calmer(None),
            };
            let has_failed = matches!(tries.after(failure, &traffic).now_or_never(), Some(Err(_)));
            assert_eq!(!has_failed, goes_on, "{patience:?} after {seconds} s");
        }
    }

    #[test]
    fn pauses_double_obey_the_store_and_end() {
        let ms = Duration::from_millis;
        let later = Again::Later;
        for (again, failures, spent, jitter, pause) in [
            (Again::Never, 1, 0, 1.0, None),
            (Again::Now, 1, 0, 1.0, Some(0)),
            (Again::Now, 12, 0, 1.0, None),
            (later, 1, 0, 0.0, Some(25)),
            (later, 1, 0, 1.0, Some(50)),
            (later, 4, 0, 1.0, Some(400)),
            (later, 11, 0, 1.0, Some(4000)),
            (later, 12, 0, 1.0, None),
            (later, 2, 30_000, 1.0, None),
            (Again::Calmer(Some(ms(2000))), 1, 0, 1.0, Some(2050)),
            (Again::Calmer(Some(Duration::MAX)), 1, 0, 1.0, None),
        ] {
            let found = Patience::READING.pause(again, failures, ms(spent), jitter);
            assert_eq!(found, pause.map(ms), "{again:?} after {failures}");
        }
    }
}
