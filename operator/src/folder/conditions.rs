//! The conditions that say how a folder's uploads go, and why its deletion waits.

use jiff::Timestamp;
use larder_core::live::roster::Seen;
use larder_crds::{
    DELETABLE, Dataset, DatasetStatus, UPLOADS_HEALTHY, WRITES_FINALIZER, WriteStatus,
};

use super::hearing::SILENT_AFTER;
use super::plan::Sight;
use super::record::size;
use crate::dataset::set_condition;
use crate::events::Notice;
use crate::trouble::Reason;

const NODES_NAMED: usize = 5;

/// Returns the events that the new conditions deserve.
pub fn set(
    status: &mut DatasetStatus,
    dataset: &Dataset,
    write: &WriteStatus,
    sight: &Sight,
    no_spare: Option<&String>,
    now: Timestamp,
) -> Vec<Notice> {
    let waiting = waiting(write, now);
    let uploads = match fault(write, sight, no_spare) {
        Some((reason, why)) => Some((false, reason, format!("{waiting} {why}"))),
        // A new leader leaves the condition as it is until it has heard the members.
        None if (write.members.iter()).any(|it| !sight.reports.contains_key(&it.node)) => None,
        None if write.total.is_empty() => Some((true, Reason::UpToDate, waiting.clone())),
        None => Some((true, Reason::Uploading, waiting.clone())),
    };
    let is_held = dataset.metadata.deletion_timestamp.is_some() && !write.members.is_empty();
    let deletion = is_held.then(|| held(dataset, write, &waiting));
    let mut notices = Vec::new();
    for (type_, finding) in [(UPLOADS_HEALTHY, uploads), (DELETABLE, deletion)] {
        let Some((holds, reason, message)) = finding else {
            continue;
        };
        let is_new = (status.condition(type_)).is_none_or(|old| !reason.is(&old.reason));
        if is_new && !holds {
            notices.push(Notice::warning(&reason.name(), message.clone()));
        }
        set_condition(status, dataset, type_, (holds, reason, message), now);
    }
    notices
}

fn fault(
    write: &WriteStatus,
    sight: &Sight,
    no_spare: Option<&String>,
) -> Option<(Reason, String)> {
    let nodes = || write.members.iter().map(|member| &member.node);
    let failing = nodes().find_map(|node| {
        let failure = sight.reports.get(node)?.failure.as_ref()?;
        let why = format!("The node {node} cannot upload: {failure}");
        Some((Reason::UploadFailing, why))
    });
    let is_silent = |node: &&String| matches!(sight.seen.get(*node), Some(Seen::Silent { since, .. }) if *since >= SILENT_AFTER);
    let silent = nodes().find(is_silent).map(|node| {
        let why = format!(
            "The node {node} does not report, and other nodes' writes may wait for it. Bring back \
             its daemon, or delete the Node to give up what waits there."
        );
        (Reason::NodeSilent, why)
    });
    let alone = no_spare.map(|why| (Reason::NoSecondNode, format!("Writers wait: {why}")));
    failing.or(silent).or(alone)
}

fn held(dataset: &Dataset, write: &WriteStatus, waiting: &str) -> (bool, Reason, String) {
    let has_pending = !write.total.is_empty();
    let holders = write.members.iter();
    let holders = holders.filter(|member| !has_pending || !member.pending.is_empty());
    let nodes: Vec<_> = holders.take(NODES_NAMED).map(|it| &*it.node).collect();
    let nodes = nodes.join(", ");
    let (reason, why) = match has_pending {
        true => (
            Reason::PendingWrites,
            format!("{waiting} The Dataset goes when that has arrived from {nodes}."),
        ),
        false => (
            Reason::InUse,
            format!("The Dataset goes when no pod mounts it. It waits for {nodes}."),
        ),
    };
    let meta = &dataset.metadata;
    let mut finalizers = meta.finalizers.iter().flatten();
    let place = finalizers.position(|it| it == WRITES_FINALIZER);
    let message = format!(
        "{why} To give up, and have the nodes discard what is not uploaded, remove the finalizer \
         {WRITES_FINALIZER}: kubectl -n {} patch dataset {} --type=json -p \
         '[{{\"op\":\"remove\",\"path\":\"/metadata/finalizers/{}\"}}]'",
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default(),
        place.unwrap_or_default(),
    );
    (false, reason, message)
}

/// The age is coarse, since each new text is a write.
fn waiting(write: &WriteStatus, now: Timestamp) -> String {
    let total = &write.total;
    if total.is_empty() {
        return "Nothing waits for upload.".to_owned();
    }
    let since = total.since.as_ref().map_or(now, |since| since.0);
    let age = match now.duration_since(since).as_mins() {
        ..1 => "under a minute".to_owned(),
        1 => "a minute".to_owned(),
        minutes @ 2..120 => format!("{minutes} minutes"),
        minutes => format!("{} hours", minutes / 60),
    };
    format!("{} waits for upload, the oldest for {age}.", size(total))
}
