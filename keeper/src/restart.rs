//! Whether and when a parent starts another worker.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// Starts in a row that may fail: about a minute of them. Readers must not wait for ever.
const MAX_FAILED: u32 = 20;
/// The same before any worker has been ready, or once the process has been asked to stop.
const MAX_FAILED_BRIEFLY: u32 = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Restart(Duration),
    Exit(u8),
}

#[derive(Default)]
pub struct Restarts {
    pub count: u64,
    pub is_stopping: bool,
    has_served: bool,
    failed: u32,
}

impl Restarts {
    pub fn after(&mut self, status: ExitStatus, was_ready: bool) -> Next {
        self.has_served |= was_ready;
        self.failed = match was_ready && !self.is_stopping {
            true => 0,
            false => self.failed + 1,
        };
        let is_brief = self.is_stopping || !self.has_served;
        let limit = if is_brief {
            MAX_FAILED_BRIEFLY
        } else {
            MAX_FAILED
        };
        let by_signal = || 128 + status.signal().unwrap_or(0);
        match status.code() {
            Some(code) if code == 0 || is_brief => Next::Exit(code as u8),
            None if self.is_stopping && !self.has_served => Next::Exit(0),
            code if self.failed > limit => Next::Exit(code.unwrap_or_else(by_signal) as u8),
            _ => {
                self.count += 1;
                let doublings = self.failed.checked_sub(2);
                let pause = doublings.map_or(Duration::ZERO, |n| FIRST_PAUSE * (1 << n));
                Next::Restart(pause.min(MAX_PAUSE))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Next = Next::Restart(Duration::ZERO);

    fn killed() -> ExitStatus {
        ExitStatus::from_raw(9)
    }

    fn exited(code: i32) -> ExitStatus {
        ExitStatus::from_raw(code << 8)
    }

    #[test]
    fn a_worker_that_served_is_replaced_at_once_however_often() {
        let mut restarts = Restarts::default();
        for status in [killed(), exited(101)].repeat(50) {
            assert_eq!(restarts.after(status, true), AT_ONCE);
        }
        assert_eq!(restarts.after(exited(0), true), Next::Exit(0));
    }

    #[test]
    fn a_first_start_that_fails_ends_with_its_code() {
        assert_eq!(Restarts::default().after(exited(2), false), Next::Exit(2));
    }

    #[test]
    fn starts_that_keep_failing_slow_down_and_end() {
        let mut restarts = Restarts::default();
        restarts.after(killed(), true);
        let next: Vec<_> = (0..=MAX_FAILED)
            .map(|_| restarts.after(exited(1), false))
            .collect();
        assert_eq!(next[..2], [AT_ONCE, Next::Restart(FIRST_PAUSE)]);
        assert_eq!(next[19..], [Next::Restart(MAX_PAUSE), Next::Exit(1)]);
    }

    #[test]
    fn a_worker_that_crashes_while_it_stops_is_replaced_to_unmount() {
        let mut restarts = Restarts {
            is_stopping: true,
            ..Restarts::default()
        };
        assert_eq!(restarts.after(killed(), true), AT_ONCE);
        restarts.after(killed(), true);
        assert_eq!(restarts.after(killed(), true), Next::Exit(137));
    }
}
