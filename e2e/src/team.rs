//! One test's corner of the cluster: a namespace, a bucket and the keys to it.

use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::{Value, json};

use crate::command::{Invocation, kubectl, setting, text};
use crate::{Bucket, eventually};

/// Tests share the release, but one that restarts or removes it needs it alone.
static RELEASE: RwLock<()> = RwLock::new(());

enum Turn {
    Shared {
        _guard: RwLockReadGuard<'static, ()>,
    },
    Alone {
        _guard: RwLockWriteGuard<'static, ()>,
    },
    Guest,
}

pub struct Team {
    pub namespace: String,
    pub bucket: Bucket,
    turn: Turn,
}

impl Team {
    pub fn new(name: &str) -> Self {
        let _guard = RELEASE.read().unwrap_or_else(|poison| poison.into_inner());
        Self::create(name, Turn::Shared { _guard })
    }

    /// No other test runs while this team lives.
    pub fn alone(name: &str) -> Self {
        let _guard = RELEASE.write().unwrap_or_else(|poison| poison.into_inner());
        Self::create(name, Turn::Alone { _guard })
    }

    pub(crate) fn is_alone(&self) -> bool {
        matches!(self.turn, Turn::Alone { .. })
    }

    /// A second team in the same test.
    pub fn neighbour(&self) -> Self {
        Self::create("neighbour", Turn::Guest)
    }

    fn create(name: &str, turn: Turn) -> Self {
        let namespace = format!("e2e-{name}-{:06x}", fastrand::u32(..1 << 24));
        let team = Self {
            bucket: Bucket::new(&namespace),
            namespace,
            turn,
        };
        // Larder must serve pods that have no privilege at all.
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "e2e": "true"});
        team.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team.namespace, "labels": labels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}},
            secret(None),
        ]}));
        team
    }

    /// Puts a wrong secret key in the Secret `creds`, or with `None` the right one.
    pub fn set_secret_key(&self, wrong: Option<&str>) {
        self.apply(secret(wrong));
    }

    pub fn kubectl(&self, words: &str) -> Invocation {
        kubectl(&format!("--namespace {} {words}", self.namespace))
    }

    #[track_caller]
    pub fn apply(&self, object: Value) {
        self.kubectl("apply --server-side -f -").stdin(object).run();
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.kubectl(&format!("get {kind} {name} -o json")).json()
    }

    /// Waits for a Warning on an object whose "reason: message" holds `words`, and returns that.
    #[track_caller]
    pub fn warning(&self, kind: &str, name: &str, words: &str) -> String {
        self.event_among("type=Warning", kind, name, words)
    }

    /// As `warning`, for an event of either type.
    #[track_caller]
    pub fn event(&self, kind: &str, name: &str, words: &str) -> String {
        self.event_among("type!=", kind, name, words)
    }

    #[track_caller]
    fn event_among(&self, types: &str, kind: &str, name: &str, words: &str) -> String {
        let selector = format!("{types},involvedObject.kind={kind},involvedObject.name={name}");
        eventually(
            &format!("an event with {selector} that says {words:?}"),
            || {
                let events = self
                    .kubectl("get events --field-selector")
                    .arg(&selector)
                    .items();
                let line = |event: &Value| {
                    format!("{}: {}", text(&event["reason"]), text(&event["message"]))
                };
                let lines: Vec<_> = events.iter().map(line).collect();
                let found = lines.iter().find(|line| line.contains(words));
                found.cloned().ok_or_else(|| format!("{lines:#?}"))
            },
        )
    }
}

fn secret(wrong_key: Option<&str>) -> Value {
    let right_key = setting("RCLONE_CONFIG_MINIO_SECRET_ACCESS_KEY");
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "creds"}, "stringData": {
        "AWS_ACCESS_KEY_ID": setting("RCLONE_CONFIG_MINIO_ACCESS_KEY_ID"),
        "AWS_SECRET_ACCESS_KEY": wrong_key.unwrap_or(&right_key),
    }})
}

impl Drop for Team {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for words in ["get datasets,datasetcaches,pvc,pods -o wide", "events"] {
                let (Ok(said) | Err(said)) = self.kubectl(words).attempt();
                eprintln!("{said}");
            }
        }
        let _ = kubectl("delete --wait=false namespace")
            .arg(&self.namespace)
            .attempt();
    }
}
