//! Tells when the thread behind a request is being killed. It cannot die before it has its answer.
//!
//! `FUSE_INTERRUPT` is no help. It comes once, for harmless signals too, which must not fail a read
//! or a page fault, and never for `O_DIRECT`. So the thread's pending signals are watched instead.

use std::time::Duration;

use rustix::process::Signal;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Those that end no process by default.
const HARMLESS: [Signal; 8] = [
    Signal::CHILD,
    Signal::CONT,
    Signal::STOP,
    Signal::TSTP,
    Signal::TTIN,
    Signal::TTOU,
    Signal::URG,
    Signal::WINCH,
];

/// A thread's id, or 0 if it is outside the daemon's pid namespace.
#[derive(Clone, Copy)]
pub struct Caller(pub(super) u32);

impl Caller {
    /// Never completes for a thread that cannot be seen: a late death is better than a failed job.
    pub async fn killed(self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            // There is no thread 0, and readahead outlives its thread.
            let Ok(status) = std::fs::read(format!("/proc/{}/status", self.0)) else {
                break;
            };
            if is_doomed(&String::from_utf8_lossy(&status)) == Some(true) {
                return;
            }
        }
        std::future::pending().await
    }
}

fn bit(signal: Signal) -> u64 {
    1 << (signal.as_raw() - 1)
}

/// Whether a pending signal will end the thread before it runs any more of its program.
fn is_doomed(status: &str) -> Option<bool> {
    let field = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(value.trim(), 16).ok()
    };
    let pending = field("SigPnd:")? | field("ShdPnd:")?;
    let spared = match field("TracerPid:")? {
        0 => field("SigBlk:")? | field("SigIgn:")? | field("SigCgt:")?,
        // A debugger may swallow any other.
        _ => !bit(Signal::KILL),
    };
    let harmless: u64 = HARMLESS.into_iter().map(bit).sum();
    Some(pending & !spared & !harmless != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_signal_that_will_end_the_thread_dooms_it() {
        let [kill, term, quit] = [Signal::KILL, Signal::TERM, Signal::QUIT].map(bit);
        for (own, shared, blocked, caught, tracer, expected) in [
            (0, 0, 0, 0, 0, false),
            (kill, 0, 0, 0, 0, true),
            (0, quit, 0, term, 0, true),
            (0, term, 0, term, 0, false),
            (0, term, term, 0, 0, false),
            (0, bit(Signal::STOP) | bit(Signal::CHILD), 0, 0, 0, false),
            (0, term, 0, 0, 77, false),
            (0, kill, 0, 0, 77, true),
        ] {
            let status = format!(
                "TracerPid:\t{tracer}\nSigPnd:\t{own:016x}\nShdPnd:\t{shared:016x}\n\
                 SigBlk:\t{blocked:016x}\nSigIgn:\t0\nSigCgt:\t{caught:016x}\n"
            );
            assert_eq!(is_doomed(&status), Some(expected), "{status}");
        }
    }
}
