//! Larder's parts on a Kubernetes node, asked over their sockets.

use std::path::{Path, PathBuf};
use std::time::Duration;

use larder_proto::csi::ProbeRequest;
use larder_proto::csi::identity_client::IdentityClient;
use larder_proto::daemon::doctor_client::DoctorClient;
use larder_proto::daemon::{ExamineRequest, ExamineResponse, Finding};
use larder_proto::layout::{DRIVER_NAME, KubeletDir};
use larder_proto::socket;
use tokio::time::timeout;

pub const DAEMON: &str = "driver.daemon";
const PLUGIN: &str = "driver.plugin";
const REGISTRATION: &str = "driver.registration";
const PLUGIN_LIMIT: Duration = Duration::from_secs(5);
const DAEMON_LIMIT: Duration = Duration::from_secs(35);

/// With the daemon's answer, if it gave one.
pub async fn check(
    named: Option<PathBuf>,
    wish: ExamineRequest,
) -> (Vec<Finding>, Option<ExamineResponse>) {
    let Some(kubelet) = named.or_else(find).map(KubeletDir::new) else {
        let why = "Larder's driver is not on this machine. If it is, give --kubelet-dir";
        return (vec![Finding::skip(PLUGIN, why)], None);
    };
    let path = kubelet.daemon_socket();
    let mut client = DoctorClient::new(socket::channel(&path));
    let (mut findings, answer) = tokio::join!(
        plugin(&kubelet),
        timeout(DAEMON_LIMIT, client.examine(wish))
    );
    let answer = answer.ok().and_then(Result::ok).map(|it| it.into_inner());
    findings.push(match answer {
        Some(_) => Finding::ok(DAEMON, format!("it answers at {path:?}")),
        None => silent(DAEMON, &path, "daemon"),
    });
    (findings, answer)
}

async fn plugin(kubelet: &KubeletDir) -> Vec<Finding> {
    let path = kubelet.csi_socket();
    let mut client = IdentityClient::new(socket::channel(&path));
    let Ok(Ok(probe)) = timeout(PLUGIN_LIMIT, client.probe(ProbeRequest {})).await else {
        let unknown = Finding::skip(REGISTRATION, "only the plugin knows");
        return vec![silent(PLUGIN, &path, "csi"), unknown];
    };
    let registration = match probe.into_inner().ready {
        Some(ready) if ready.value => {
            Finding::ok(REGISTRATION, "the kubelet has accepted the plugin")
        }
        _ => Finding::fail(
            REGISTRATION,
            "the kubelet has not accepted the plugin",
            "Check that the kubelet runs, and that the chart's node.kubeletDir is its --root-dir.",
        ),
    };
    vec![
        Finding::ok(PLUGIN, format!("it answers at {path:?}")),
        registration,
    ]
}

fn silent(check: &str, path: &Path, container: &str) -> Finding {
    let fix = format!(
        "Run this as root, from the release that the node runs. If you do, read the log of the \
         container {container:?} in this node's Larder pod."
    );
    Finding::fail(check, format!("no answer at {path:?}"), &fix)
}

fn find() -> Option<PathBuf> {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let usual = || Some(PathBuf::from("/var/lib/kubelet"));
    let has_driver = |dir: &PathBuf| KubeletDir::new(dir).plugin().exists();
    among(&mounts).or_else(|| usual().filter(has_driver))
}

/// The chart mounts Larder's folder into its containers at the path that it has on the node.
fn among(mounts: &str) -> Option<PathBuf> {
    let own = format!("/plugins/{DRIVER_NAME}");
    let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    points.find_map(|point| Some(point.strip_suffix(&own)?.replace("\\040", " ").into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemons_container_shows_where_the_kubelet_is() {
        let mounts = "overlay / overlay ro 0 0\n\
                      /dev/sda1 /data/k0s/pods ext4 ro 0 0\n\
                      /dev/sda1 /data/k0s/plugins/csi.larder.dev ext4 rw 0 0\n";
        assert_eq!(among(mounts), Some("/data/k0s".into()));
        assert_eq!(among("overlay / overlay ro 0 0\n"), None);
    }
}
