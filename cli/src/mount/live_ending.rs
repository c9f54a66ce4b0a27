//! After the unmount of a live folder: waits for its uploads, and leaves its roster.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::bail;
use larder_core::ByteSize;
use larder_live::{Folder, Status};
use tokio::time::{sleep, timeout};

use super::live_council::Council;
use super::live_pending::Pending;

const PAUSE: Duration = Duration::from_millis(20);
/// Ctrl-C comes twice: from the terminal, and through the parent.
const ECHO_TIME: Duration = Duration::from_millis(300);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// With nothing to lose, a node waits no longer than this for a coordinator that is gone.
const LEAVE_LIMIT: Duration = Duration::from_secs(3);

pub async fn finish(
    folder: Folder,
    council: &Council,
    pending: &Pending,
    first_signal: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let second_signal = async {
        first_signal.await;
        sleep(ECHO_TIME).await;
        crate::terminated().await;
    };
    let has_left = tokio::select! {
        biased;
        () = second_signal => false,
        error = council.failed() => return Err(error),
        has_left = leave(&folder, council) => has_left,
        never = hurry(&folder) => match never {},
        never = show_progress(&folder, council) => match never {},
    };
    if has_left {
        folder.remove().await;
        return Ok(());
    }
    folder.stop().await;
    let status = folder.status();
    if status.pending_steps > 0 {
        bail!(
            "{} have not reached the bucket. {}",
            amount(&status),
            pending.advice()
        );
    }
    Ok(())
}

async fn hurry(folder: &Folder) -> Infallible {
    loop {
        folder.flush_own().await;
        sleep(PAUSE).await;
    }
}

/// Whether the roster has let it go.
async fn leave(folder: &Folder, council: &Council) -> bool {
    let mut idle_since = Instant::now();
    loop {
        if !folder.status().is_idle || council.followers() > 0 {
            idle_since = Instant::now();
        } else if timeout(LEAVE_LIMIT, folder.leave()).await == Ok(true) {
            return timeout(LEAVE_LIMIT, council.dismissed()).await.is_ok();
        } else if idle_since.elapsed() > LEAVE_LIMIT {
            return false;
        }
        sleep(PAUSE).await;
    }
}

async fn show_progress(folder: &Folder, council: &Council) -> Infallible {
    // Not before a second signal would be heard.
    sleep(ECHO_TIME * 2).await;
    loop {
        let status = folder.status();
        let awaited = match (status.pending_steps, council.followers()) {
            (1.., _) => Some(format!("{} to upload", amount(&status))),
            _ if !status.is_idle => Some("files that are still open".to_owned()),
            (_, 0) => None,
            (_, others) => Some(format!(
                "{others} other mounts to end, since this one is their coordinator"
            )),
        };
        if let Some(awaited) = awaited {
            let why = status.failure.map(|why| format!(" Held up: {why}"));
            tracing::info!(
                "waiting for {awaited}. A second Ctrl-C or SIGTERM ends the wait.{}",
                why.unwrap_or_default()
            );
        }
        sleep(PROGRESS_INTERVAL).await;
    }
}

fn amount(status: &Status) -> String {
    let size = ByteSize::new(status.pending_bytes);
    format!("{} changes ({size})", status.pending_steps)
}
