//! A ReadWrite Dataset, and pods that write to it.

use std::path::Path;
use std::sync::Once;

use serde_json::{Value, json};

use crate::command::{condition, kubectl, program, setting, text};
use crate::{Dataset, Node, PodSpec, Team, eventually, require};

impl Team {
    /// A ReadWrite Dataset of the folder `name` in the team's bucket.
    pub fn folder(&self, name: &str, write: Value) -> Dataset<'_> {
        program("rclone", &format!("mkdir minio:{}", self.bucket.name)).run();
        let source = json!({"url": format!("{}/{name}", self.bucket.url())});
        let spec = json!({"source": source, "access": "ReadWrite", "write": write});
        self.dataset_with(name, spec)
    }
}

impl Dataset<'_> {
    /// Waits until a condition has this reason, and returns its message.
    #[track_caller]
    pub fn condition(&self, type_: &str, reason: &str) -> String {
        eventually(&format!("{type_} to have the reason {reason}"), || {
            let dataset = self.get();
            let found = condition(&dataset, type_);
            require(found["reason"] == reason, &dataset["status"])?;
            Ok(text(&found["message"]))
        })
    }
}

impl Node {
    /// Waits until autoscalers are told to keep it, or no longer are.
    #[track_caller]
    pub fn await_kept(self, is_kept: bool) {
        eventually(&format!("the node's mark to be {is_kept}"), || {
            let node = kubectl("get node -o json").arg(self.name()).json();
            let keys = [
                "cluster-autoscaler.kubernetes.io/scale-down-disabled",
                "karpenter.sh/do-not-disrupt",
            ];
            let annotations = &node["metadata"]["annotations"];
            let expected = json!(is_kept.then_some("true"));
            require(
                keys.iter().all(|key| annotations[key] == expected),
                annotations,
            )
        });
    }
}

impl PodSpec {
    pub fn as_user(self, uid: u32) -> Self {
        let ids = json!({"runAsUser": uid, "runAsGroup": uid, "fsGroup": null});
        self.with(json!({"spec": {"securityContext": ids}}))
    }

    /// Gives it `/python/bin/python`, which has torch. Its namespace must allow host paths.
    pub fn with_torch(self) -> Self {
        static SHARED: Once = Once::new();
        SHARED.call_once(|| {
            let prefix = python("import sys; print(sys.prefix, end='')", Path::new(""));
            // Hard links, since the nodes see only this folder. An image would take minutes to load.
            let link = r#"rm -rf "$1" && cp --archive --link "$0" "$1""#;
            let shared = format!("{}/python", setting("LARDER_E2E_SHARED"));
            program("sh", "-c").arg(link).arg(prefix).arg(shared).run();
        });
        let env = [("USER", "trainer"), ("TMPDIR", "/dev/shm")];
        let env = env.map(|(name, value)| json!({"name": name, "value": value}));
        self.with_container(json!({"env": env}))
            .with_host_path("python", "/mnt/shared/python")
            // The shell's image has no C library.
            .with_host_path("lib", "/lib")
            .with_host_path("lib64", "/lib64")
    }
}

/// Runs a script on this machine, with the Python that has torch.
#[track_caller]
pub fn python(script: &str, argument: &Path) -> String {
    program("larder-python", "-c")
        .arg(script)
        .arg(argument)
        .run()
}
