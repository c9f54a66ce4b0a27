//! Which group a pod is in, and how records are added to and dropped from `status.groups`.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use larder_core::SnapshotId;
use larder_crds::{Group, RUN_LABEL};

/// Keeps the Dataset far below the size that Kubernetes allows an object.
pub const MAX_GROUPS: usize = 1000;
/// A job that is preempted or suspended has no pod for a while, and must resume on the same files.
const KEPT_IDLE: SignedDuration = SignedDuration::from_hours(24);
const JOBSET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const JOBSET_UID: &str = "jobset.sigs.k8s.io/jobset-uid";

/// None for a pod on its own.
pub fn group_of(pod: &ObjectMeta) -> Option<String> {
    let label = |key| {
        pod.labels
            .as_ref()?
            .get(key)
            .filter(|value| !value.is_empty())
    };
    if let Some(run) = label(RUN_LABEL) {
        return Some(format!("run/{run}"));
    }
    match (label(JOBSET_NAME), label(JOBSET_UID)) {
        (Some(name), Some(uid)) => return Some(format!("JobSet/{name}/{uid}")),
        // Older versions of JobSet set no uid.
        (Some(name), None) => return Some(format!("JobSet/{name}")),
        (None, _) => {}
    }
    let mut owners = pod.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    // A pod's author may write anything in an owner reference, of any length.
    let part = |text: &'_ str, limit| text[..text.floor_char_boundary(limit)].to_owned();
    Some(
        [
            part(&owner.kind, 63),
            part(&owner.name, 63),
            part(&owner.uid, 36),
        ]
        .join("/"),
    )
}

/// The records with `name` alive among them, or None if there is no room for it.
pub fn join(groups: &[Group], name: &str, snapshot: SnapshotId) -> Option<Vec<Group>> {
    let mut groups = groups.to_vec();
    if let Some(group) = groups.iter_mut().find(|group| group.name == name) {
        group.idle_since = None;
        return Some(groups);
    }
    if groups.len() >= MAX_GROUPS {
        let idle = groups.iter().enumerate();
        let idle = idle.filter_map(|(place, group)| Some((group.idle_since.as_ref()?.0, place)));
        groups.remove(idle.min()?.1);
    }
    groups.push(Group {
        name: name.to_owned(),
        snapshot: snapshot.to_string(),
        idle_since: None,
    });
    Some(groups)
}

/// Marks the groups that are not `alive`, and drops those that have not been for long.
pub fn sweep(groups: &[Group], alive: &HashSet<String>, now: Timestamp) -> Vec<Group> {
    let swept = groups.iter().cloned().filter_map(|mut group| {
        if alive.contains(&group.name) {
            group.idle_since = None;
            return Some(group);
        }
        let since = group.idle_since.get_or_insert(Time(now)).0;
        (now.duration_since(since) < KEPT_IDLE).then_some(group)
    });
    swept.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, id, object};

    const DAY: i64 = 86_400;

    #[test]
    fn the_run_label_outranks_the_jobset_which_outranks_the_controller() {
        let job = |controller| json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u", "controller": controller}]);
        #[rustfmt::skip]
        let cases = [
            (json!({}), json!([]), None),
            (json!({}), job(false), None),
            (json!({}), job(true), Some("Job/j/u")),
            (json!({RUN_LABEL: ""}), job(true), Some("Job/j/u")),
            (json!({JOBSET_NAME: "s"}), job(true), Some("JobSet/s")),
            (json!({JOBSET_NAME: "s", JOBSET_UID: "v"}), job(true), Some("JobSet/s/v")),
            (json!({RUN_LABEL: "r", JOBSET_NAME: "s"}), job(true), Some("run/r")),
        ];
        for (labels, owners, expected) in cases {
            let pod = object(json!({"labels": labels, "ownerReferences": owners}));
            assert_eq!(group_of(&pod).as_deref(), expected);
        }
    }

    #[test]
    fn a_late_pod_revives_its_group_and_does_not_change_its_snapshot() {
        let first = join(&[], "a", id(1)).unwrap();
        let idle = sweep(&first, &HashSet::new(), at(0));
        assert_eq!(join(&idle, "a", id(2)).unwrap(), first);
    }

    #[test]
    fn a_record_outlives_its_last_pod_by_a_day() {
        let groups = join(&[], "a", id(1)).unwrap();
        let (alive, nobody) = (HashSet::from(["a".to_owned()]), HashSet::new());
        let idle = sweep(&groups, &nobody, at(0));
        assert_eq!(sweep(&idle, &nobody, at(DAY - 1)), idle);
        assert_eq!(sweep(&idle, &nobody, at(DAY)), []);
        assert_eq!(sweep(&idle, &alive, at(DAY * 9)), groups);
    }

    #[test]
    fn a_full_list_drops_the_longest_idle_group_and_never_a_live_one() {
        let add = |groups: Vec<Group>, n: usize| join(&groups, &n.to_string(), id(1)).unwrap();
        let mut groups = (0..MAX_GROUPS).fold(Vec::new(), add);
        assert_eq!(join(&groups, "new", id(2)), None);
        groups[3].idle_since = Some(Time(at(5)));
        groups[7].idle_since = Some(Time(at(1)));
        let joined = join(&groups, "new", id(2)).unwrap();
        let has = |name| joined.iter().any(|group| group.name == name);
        assert!(joined.len() == MAX_GROUPS && has("new") && has("3") && !has("7"));
    }
}
