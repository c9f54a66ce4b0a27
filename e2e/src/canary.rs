//! Looks for a [`crate::Source`]'s credentials wherever none may be.

use crate::command::kubectl;
use crate::{CONTROL_PLANE, FIRST, SECOND, release};

/// Each credential starts with this.
pub(crate) const CANARY: &str = "canary";
const IN_BASE64: &str = "Y2FuYXJ5";

/// Searches the logs of all containers and kubelets, and the arguments of all processes. The kubelet
/// deletes the logs of dead containers, so call this between faults.
#[track_caller]
pub fn assert_not_on_nodes() {
    // The brackets keep the search from finding its own arguments.
    let pattern = [CANARY, IN_BASE64].map(|word| format!("[{}]{}", &word[..1], &word[1..]));
    let pattern = pattern.join("|");
    let script = format!(
        "ls /var/log/pods/*/*/*.log > /dev/null
        grep -rsaE '{pattern}' /var/log /proc/[0-9]*/cmdline || true"
    );
    for node in [FIRST, SECOND, CONTROL_PLANE] {
        assert_eq!(node.sh(&script), "", "a credential is on {node:?}");
    }
}

/// Also searches events, objects with their statuses, and metrics.
#[track_caller]
pub fn assert_nowhere() {
    assert_not_on_nodes();
    let kinds = "events,datasets,datasetcaches,regions,pods,pv,pvc,nodes,configmaps,leases";
    let mut texts = vec![kubectl("get --all-namespaces -o json").arg(kinds).run()];
    for pod in [release::pods("node"), release::pods("operator")].concat() {
        texts.push(release::metrics(&pod).unwrap());
    }
    for text in texts {
        assert!(text.contains("larder"), "{text}");
        let leaks = |line: &&str| line.contains(CANARY) || line.contains(IN_BASE64);
        assert_eq!(text.lines().find(leaks), None, "a credential has leaked");
    }
}
