//! A worker, as its administrator sees it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::command::{Invocation, kubectl, program, setting, text};
use crate::{Pod, release};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node(&'static str);

pub const FIRST: Node = Node("worker");
pub const SECOND: Node = Node("worker2");
pub const CONTROL_PLANE: Node = Node("control-plane");

impl Node {
    pub fn name(self) -> String {
        format!("{}-{}", setting("LARDER_CLUSTER"), self.0)
    }

    pub fn selector(self) -> Value {
        json!({"kubernetes.io/hostname": self.name()})
    }

    /// Runs a script on the node, as root.
    #[track_caller]
    pub fn sh(self, script: &str) -> String {
        self.script(script).run()
    }

    pub fn attempt(self, script: &str) -> Result<String, String> {
        self.script(script).attempt()
    }

    fn script(self, script: &str) -> Invocation {
        let words = format!("exec {} bash -euo pipefail -c", self.name());
        program(&setting("LARDER_ENGINE"), &words).arg(script)
    }

    pub(crate) fn later(self, script: String) -> Later {
        Later(self, script)
    }

    /// Ends one of a pod's containers as a crash would.
    pub fn kill(self, pod: &Value, container: &str) {
        let statuses = pod["status"]["containerStatuses"].as_array().unwrap();
        let status = statuses
            .iter()
            .find(|status| status["name"] == container)
            .unwrap();
        let id = text(&status["containerID"]).replace("containerd://", "");
        self.sh(&format!(
            "ctr --namespace k8s.io task kill --signal SIGKILL {id}"
        ));
    }

    /// The node's Larder mounts, as lines of /proc/mounts.
    pub fn mounts(self) -> Vec<String> {
        let all = self.sh("cat /proc/mounts");
        let ours = all.lines().filter(|line| line.contains(" fuse.larder "));
        ours.map(str::to_owned).collect()
    }

    /// Drops the pages of the files in a pod's volume and in the disk tier. `drop_caches` would
    /// reach beyond the cluster, to the whole machine.
    pub fn drop_page_cache(self, pod: &Pod) {
        let uid = pod.uid();
        self.sh(&format!(
            r#"drop() {{ xargs -0 -P2 -I@ dd if=@ iflag=nocache count=0 status=none; }}
            find /var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/*/mount -type f -print0 | drop
            # Other tests' blocks come and go meanwhile.
            sync --file-system /var/lib/larder
            find /var/lib/larder/blocks -type f -print0 | drop || true"#
        ));
    }

    /// Deletes the files of the disk tier, behind the daemon's back.
    pub fn wipe_disk_tier(self) {
        self.sh("find /var/lib/larder/blocks -type f -delete || true");
    }

    /// Whether the disk tier has a file of `size` bytes whole.
    pub fn has_on_disk(self, size: usize, hash: &str) -> bool {
        let find = format!("find /var/lib/larder/blocks -type f -size {size}c");
        let sums = self.sh(&format!("{find} -exec sha256sum {{}} + || true"));
        sums.contains(hash)
    }

    /// Since its daemon started.
    pub fn bytes_served_to_peers(self) -> usize {
        let metrics = release::metrics(&release::node_pod(self)).unwrap();
        let mut lines = metrics.lines();
        let value = lines.find_map(|line| line.strip_prefix("larder_peer_served_bytes_total "));
        value.unwrap().parse().unwrap()
    }

    /// The kubelet's summary of its pods and their volumes.
    pub fn stats(self) -> Value {
        kubectl(&format!(
            "get --raw /api/v1/nodes/{}/proxy/stats/summary",
            self.name()
        ))
        .json()
    }
}

/// Runs a script on a node when it is dropped, however the test ends.
pub(crate) struct Later(Node, String);

impl Drop for Later {
    fn drop(&mut self) {
        let _ = self.0.attempt(&self.1);
    }
}

/// A label that one test gives to nodes. It is taken off again however the test ends.
pub struct Pool {
    key: String,
}

impl Pool {
    pub fn of(nodes: &[Node]) -> Self {
        let key = format!("e2e.larder.dev/pool-{:08x}", fastrand::u32(..));
        let pool = Self { key };
        nodes.iter().for_each(|node| pool.add(*node));
        pool
    }

    pub fn selector(&self) -> Value {
        json!({&self.key: "yes"})
    }

    pub fn add(&self, node: Node) {
        kubectl(&format!("label node {} {}=yes", node.name(), self.key)).run();
    }

    pub fn remove(&self, node: Node) {
        kubectl(&format!("label node {} {}-", node.name(), self.key)).run();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let _ = kubectl(&format!("label nodes -l {0} {0}-", self.key)).attempt();
    }
}

/// Writes a file that every node sees under /mnt/shared.
pub fn share(path: &str, content: &str) {
    let path = Path::new(&setting("LARDER_E2E_SHARED")).join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
