//! What befalls a node: its kubelet restarts or stops, it is drained, it reboots.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::command::{kubectl, program, setting};
use crate::node::Later;
use crate::{CONTROL_PLANE, Node, eventually, release, require};

impl Node {
    pub fn kubelet(self) -> u32 {
        let pid = eventually("a kubelet", || self.attempt("pgrep -x kubelet"));
        pid.lines().next().unwrap().parse().unwrap()
    }

    /// Returns once the new kubelet has registered the driver.
    pub fn restart_kubelet(self) {
        let old = self.kubelet();
        self.sh(&format!("kill -9 {old}"));
        eventually("a new kubelet", || require(self.kubelet() != old, old));
        eventually("the kubelet to answer", || {
            let path = format!("/api/v1/nodes/{}/proxy/healthz", self.name());
            kubectl("get --raw").arg(path).attempt()
        });
        self.settle();
    }

    /// Waits until Larder can mount on the node, and the keeper holds what is mounted.
    pub fn settle(self) {
        eventually("the driver and the keeper", || {
            let node = kubectl("get csinode -o json").arg(self.name()).run();
            require(node.contains("csi.larder.dev"), "no driver")?;
            let metrics = release::metrics(&release::node_pod(self))?;
            let is_kept = metrics.contains("\nlarder_node_keeper_connected 1");
            require(is_kept, "no keeper")
        });
    }

    /// Evicts all pods but those of DaemonSets, and lets others come again.
    pub fn drain(self) {
        let words = "drain --ignore-daemonsets --delete-emptydir-data --force --timeout 120s";
        let drained = kubectl(words).arg(self.name()).attempt();
        kubectl("uncordon").arg(self.name()).run();
        drained.unwrap();
    }

    /// Cuts the power and turns it on again. Returns as the node boots.
    pub fn reboot(self) {
        self.reboot_after(|| {});
    }

    /// As `reboot`, with the power off while `meanwhile` runs.
    pub fn reboot_after(self, meanwhile: impl FnOnce()) {
        // Later tests need the node, even if this one fails.
        let meanwhile = || catch_unwind(AssertUnwindSafe(meanwhile));
        let engine = setting("LARDER_ENGINE");
        let engine = |words: &str| program(&engine, words).arg(self.name()).run();
        if setting("LARDER_ENGINE") == "docker" {
            engine("stop -t 0");
            let outcome = meanwhile();
            engine("start");
            return outcome.unwrap_or_else(|panic| resume_unwind(panic));
        }
        // Podman would give the node new addresses, and `e2e/node/create` made its routes.
        let routes = self.sh("ip route | grep '^10.* via '");
        let of_kind = |field| {
            engine(&format!(
                "inspect -f {{{{.NetworkSettings.Networks.kind.{field}}}}}"
            ))
        };
        let [ip, ip6, mac] = ["IPAddress", "GlobalIPv6Address", "MacAddress"].map(of_kind);
        engine("stop -t 0");
        let outcome = meanwhile();
        engine("network disconnect kind");
        engine(&format!(
            "network connect --ip {ip} --ip6 {ip6} --mac-address {mac} kind"
        ));
        engine("start");
        for route in routes.lines() {
            self.sh(&format!("ip route replace {route}"));
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Waits until the node has neither a mount nor a folder of that pod.
    #[track_caller]
    pub fn forgets(self, pod_uid: &str) {
        eventually("the pod's mounts and folder to go", || {
            let all = self.sh("cat /proc/mounts; ls /var/lib/kubelet/pods");
            let left = all.lines().find(|line| line.contains(pod_uid));
            left.map_or(Ok(()), |line| Err(line.to_owned()))
        });
    }
}

/// The API server is down while this lives.
pub struct ApiOutage(Option<Later>);

impl ApiOutage {
    pub fn begin() -> Self {
        let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
        CONTROL_PLANE.sh(&format!("mv {manifest} /root/"));
        let back = CONTROL_PLANE.later(format!("mv /root/kube-apiserver.yaml {manifest}"));
        let outage = Self(Some(back));
        // Left alone, it would take half a minute to close its connections.
        CONTROL_PLANE.sh("kill -9 $(pgrep -x kube-apiserver) || true");
        eventually("the API server to stop", || {
            require(Self::ask().is_err(), "it answers")
        });
        outage
    }

    pub fn ask() -> Result<String, String> {
        kubectl("get --raw /readyz --request-timeout 5s").attempt()
    }
}

impl Drop for ApiOutage {
    fn drop(&mut self) {
        self.0 = None;
        eventually("the API server to return", Self::ask);
    }
}
