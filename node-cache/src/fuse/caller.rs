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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Normal,
    Killed,
}

impl Caller {
    fn read(self, file: &str) -> Option<String> {
        let bytes = std::fs::read(format!("/proc/{}/{file}", self.0)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// How its process is ending, if it is, and can be seen.
    pub fn exit(self) -> Option<Exit> {
        // A process gives up its memory before its files. Of one that is in `exec`, reading `stat`
        // would wait for the very request that is being answered.
        if self.read("status")?.contains("\nVmSize:") {
            return None;
        }
        // The exit code is the 52nd field, and the name in brackets the 2nd.
        let stat = self.read("stat")?;
        let code: u32 = stat
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(49)?
            .parse()
            .ok()?;
        Some(if code & 0x7f == 0 {
            Exit::Normal
        } else {
            Exit::Killed
        })
    }

    /// Whether a handler waits to run, as for the timeout of a wait for a lock.
    pub fn is_signalled(self) -> bool {
        let caught = |status: String| {
            let field = |name| field(&status, name);
            Some((field("SigPnd:")? | field("ShdPnd:")?) & field("SigCgt:")? & !field("SigBlk:")?)
        };
        let harmless: u64 = HARMLESS.into_iter().map(bit).sum();
        self.read("status")
            .and_then(caught)
            .is_some_and(|it| it & !harmless != 0)
    }

    /// Never completes for a thread that cannot be seen: a late death is better than a failed job.
    pub async fn killed(self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            // There is no thread 0, and readahead outlives its thread.
            let Some(status) = self.read("status") else {
                break;
            };
            if is_doomed(&status) == Some(true) {
                return;
            }
        }
        std::future::pending().await
    }
}

fn bit(signal: Signal) -> u64 {
    1 << (signal.as_raw() - 1)
}

fn field(status: &str, name: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    u64::from_str_radix(value.trim(), 16).ok()
}

/// Whether a pending signal will end the thread before it runs any more of its program.
fn is_doomed(status: &str) -> Option<bool> {
    let field = |name| field(status, name);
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
