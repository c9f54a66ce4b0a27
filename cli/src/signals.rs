//! The signals that ask a process to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Listens from this call on, and completes at the first SIGTERM, SIGINT or SIGHUP.
pub fn terminated() -> impl Future<Output = ()> {
    let on = |kind: Option<SignalKind>| {
        let listener = kind.and_then(|kind| signal(kind).ok());
        async {
            match listener {
                Some(mut listener) => drop(listener.recv().await),
                None => std::future::pending().await,
            }
        }
    };
    let terminate = on(Some(SignalKind::terminate()));
    let interrupt = on(Some(SignalKind::interrupt()));
    let hangup = on((!is_under_nohup()).then(SignalKind::hangup));
    async {
        tokio::select! {
            () = terminate => {}
            () = interrupt => {}
            () = hangup => {}
        }
    }
}

/// Whether SIGHUP, the lowest bit of the mask, is ignored. Listening for it would undo that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}
