//! When to try again. Pure: time and chance are arguments.

use std::time::Duration;

use crate::{Error, ErrorKind};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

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
    /// After a pause, which the store may have named.
    Later(Option<Duration>),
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
}

impl Patience {
    /// For a listing's first page. Someone waits to hear whether the spec is right.
    pub const OPENING: Self = Self::new(7, 5, 120);
    /// Some stores walk a whole folder for one page.
    pub const LISTING: Self = Self::new(12, 150, 120);
    pub const READING: Self = Self::new(12, 30, 10);
    /// For a read of a regional store, which has the source behind it.
    pub const FETCHING: Self = Self::new(4, 1, 5);

    /// The answer to an upload comes only after its last byte, which may go at 256 KiB a second.
    pub const fn writing(len: usize) -> Self {
        Self::new(7, 30, 20 + (len as u64 >> 18))
    }

    const fn new(tries: u32, budget: u64, first_byte: u64) -> Self {
        Self {
            tries,
            budget: Duration::from_secs(budget),
            first_byte: Duration::from_secs(first_byte),
        }
    }

    /// The pause after the `failures`th failure in a row, or `None` to give up. `jitter` is 0 to 1.
    pub fn pause(
        self,
        again: Again,
        failures: u32,
        spent: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let doubled = FIRST_PAUSE.saturating_mul(1 << failures.saturating_sub(1).min(16));
        let backoff = doubled.min(LONGEST_PAUSE).mul_f64(0.5 + jitter / 2.0);
        let pause = match again {
            Again::Never => return None,
            Again::Now => return (failures < self.tries).then_some(Duration::ZERO),
            Again::Later(asked) => backoff.saturating_add(asked.unwrap_or_default()),
        };
        (failures < self.tries && spent.saturating_add(pause) <= self.budget).then_some(pause)
    }
}

/// The failures in a row of one request.
pub(crate) struct Tries {
    patience: Patience,
    failures: u32,
    began: tokio::time::Instant,
}

impl Tries {
    pub fn begin(patience: Patience) -> Self {
        Self {
            patience,
            failures: 0,
            began: tokio::time::Instant::now(),
        }
    }

    /// Waits for the next try, or gives the failure's error if there is to be none.
    pub async fn after(&mut self, failure: Failure) -> Result<(), Error> {
        self.failures += 1;
        let spent = self.began.elapsed();
        match self
            .patience
            .pause(failure.again, self.failures, spent, fastrand::f64())
        {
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
    use super::*;

    #[test]
    fn pauses_double_obey_the_store_and_end() {
        let ms = Duration::from_millis;
        let later = Again::Later(None);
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
            (Again::Later(Some(ms(2000))), 1, 0, 1.0, Some(2050)),
            (Again::Later(Some(Duration::MAX)), 1, 0, 1.0, None),
        ] {
            let found = Patience::READING.pause(again, failures, ms(spent), jitter);
            assert_eq!(found, pause.map(ms), "{again:?} after {failures}");
        }
    }
}
